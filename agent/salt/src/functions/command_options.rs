//! How Salt starts a command: its shell, user, directory, environment and time limit.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::machine::{Command, CommandOutput, Machine};
use plimsoll_core::{Failure, Reason};

use super::accounts::{self, User};
use super::is_directory;
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::string_list;
use crate::tree::Tree;

/// Salt has none, so this is far longer than a command should need.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(3600);
const LOCALE: [&str; 6] = [
    "LC_CTYPE",
    "LC_NUMERIC",
    "LC_TIME",
    "LC_COLLATE",
    "LC_MESSAGES",
    "LANGUAGE",
];

#[derive(Clone, Default)]
pub struct CommandOptions {
    pub directory: Option<PathBuf>,
    user: Option<String>,
    shell: Option<String>,
    environment: Vec<(String, String)>,
    path_prefix: Option<String>,
    umask: Option<u32>,
    time_limit: Option<Duration>,
    pub input: Option<String>,
    /// Besides 0.
    pub success_codes: Vec<i32>,
}

impl CommandOptions {
    pub fn read(params: &StateParams) -> Result<Self> {
        let environment = params.mapping("env")?.entries().into_iter();
        let Ok(success_codes) = string_list(&params.take("success_retcodes"))
            .iter()
            .map(|code| code.parse())
            .collect()
        else {
            bail!("`success_retcodes` must be whole numbers");
        };
        Ok(Self {
            directory: params.nonempty("cwd").map(PathBuf::from),
            user: params.nonempty("runas"),
            shell: params.nonempty("shell"),
            environment: environment
                .map(|(name, value)| {
                    (
                        name.to_string(),
                        value.given().map(ToString::to_string).unwrap_or_default(),
                    )
                })
                .collect(),
            path_prefix: params.nonempty("prepend_path"),
            umask: params.mode("umask")?,
            time_limit: params.seconds("timeout")?,
            input: params.text("stdin").map(|text| text.replace("\\n", "\n")),
            success_codes,
        })
    }

    pub fn succeeded(&self, code: i32) -> bool {
        code == 0 || self.success_codes.contains(&code)
    }

    pub fn shell_words(&self, tree: &Tree, line: &str) -> Vec<String> {
        vec![
            self.shell
                .clone()
                .unwrap_or_else(|| tree.shell().to_owned()),
            "-c".into(),
            line.into(),
        ]
    }

    pub fn line(
        &self,
        machine: &dyn Machine,
        tree: &Tree,
        line: &str,
    ) -> std::result::Result<Command, Failure> {
        self.command(machine, tree, self.shell_words(tree, line))
    }

    /// Runs a line that only looks. One of plain words needs no shell, which would double its cost.
    pub fn query(
        &self,
        machine: &dyn Machine,
        tree: &Tree,
        line: &str,
    ) -> std::result::Result<CommandOutput, Failure> {
        let is_plain = line
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || " _-./:,+@".contains(c));
        if is_plain && self.shell.is_none() && self.user.is_none() && self.umask.is_none() {
            match machine.query(&self.command(
                machine,
                tree,
                line.split_whitespace().map(str::to_owned).collect(),
            )?) {
                // It may be one of the shell's own words.
                Err(failure) if failure.reason == Reason::CommandNotRun => {}
                ended => return ended,
            }
        }
        machine.query(&self.line(machine, tree, line)?)
    }

    pub fn account(&self, machine: &dyn Machine) -> std::result::Result<Option<User>, Failure> {
        self.user
            .as_deref()
            .map(|name| {
                accounts::user(machine, name)?.ok_or_else(|| accounts::not_found("user", name))
            })
            .transpose()
    }

    pub fn command(
        &self,
        machine: &dyn Machine,
        tree: &Tree,
        mut words: Vec<String>,
    ) -> std::result::Result<Command, Failure> {
        let inherited = &tree.input.environment;
        let mut environment: Vec<(String, String)> =
            LOCALE.map(|name| (name.into(), "C".into())).into();
        let mut home = inherited.get("HOME").cloned();
        if let Some(mask) = self.umask {
            words.splice(
                ..0,
                [
                    "/bin/sh".into(),
                    "-c".into(),
                    format!("umask {mask:o} && exec \"$@\""),
                    "sh".into(),
                ],
            );
        }
        if let Some(user) = self.account(machine)? {
            if user.uid != tree.input.uid {
                words.splice(
                    ..0,
                    [
                        "setpriv".into(),
                        format!("--reuid={}", user.uid),
                        format!("--regid={}", user.gid),
                        "--init-groups".into(),
                        "--".into(),
                    ],
                );
            }
            environment.extend(
                [
                    ("HOME", &user.home),
                    ("USER", &user.name),
                    ("LOGNAME", &user.name),
                ]
                .map(|(name, value)| (name.into(), value.clone())),
            );
            home = Some(user.home);
        }
        environment.extend(self.environment.iter().cloned());
        if let Some(prefix) = &self.path_prefix {
            let own = self
                .environment
                .iter()
                .find(|(name, _)| name == "PATH")
                .map(|(_, path)| path);
            environment.push((
                "PATH".into(),
                format!(
                    "{prefix}:{}",
                    own.or(inherited.get("PATH"))
                        .map_or("/usr/bin:/bin", String::as_str)
                ),
            ));
        }
        let directory = match (&self.directory, home.map(PathBuf::from)) {
            (Some(named), _) if named.is_absolute() && is_directory(machine, named)? => {
                named.clone()
            }
            (Some(named), _) => {
                return Err(Failure::cannot(
                    Reason::CommandNotRun,
                    "work in",
                    named.display(),
                    "there is no such directory",
                ));
            }
            (None, Some(home)) if is_directory(machine, &home)? => home,
            (None, _) => Path::new("/").to_owned(),
        };
        let mut words = words.into_iter();
        let command = Command::new(words.next().unwrap_or_default(), words);
        let time_limit = self.time_limit.unwrap_or(DEFAULT_TIME_LIMIT);
        Ok(Command {
            environment,
            directory: Some(directory),
            time_limit,
            input: self.input.clone(),
            ..command
        })
    }
}
