//! How Salt starts a command: its shell, user, directory, environment and time limit.
//!
//! `_run` in <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/cmdmod.py>

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::machine::{Command, CommandOutput, Machine};
use plimsoll_core::{Failure, Reason};

use super::accounts::{self, User};
use super::is_directory;
use crate::error::{self, bail};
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

/// The arguments that `cmd` states, `cmd` functions and guards share.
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
    /// Takes its arguments from `params`, and leaves the rest.
    pub fn read(params: &StateParams) -> error::Result<Self> {
        let mut environment = Vec::new();
        for (name, value) in params.mapping("env")?.entries() {
            let value = value.given().map(ToString::to_string).unwrap_or_default();
            environment.push((name.to_string(), value));
        }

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
            environment,
            path_prefix: params.nonempty("prepend_path"),
            umask: params.mode("umask")?,
            time_limit: params.seconds("timeout")?,
            input: params.text("stdin").map(|text| text.replace("\\n", "\n")),
            success_codes,
        })
    }

    /// Whether an exit code counts as success.
    pub fn succeeded(&self, code: i32) -> bool {
        code == 0 || self.success_codes.contains(&code)
    }

    /// The words that give a line to the shell.
    pub fn shell_words(&self, tree: &Tree, line: &str) -> Vec<String> {
        let shell = self.shell.as_deref().unwrap_or_else(|| tree.shell());
        vec![shell.into(), "-c".into(), line.into()]
    }

    /// The command that gives a line to the shell.
    pub fn line(&self, machine: &dyn Machine, tree: &Tree, line: &str) -> Result<Command, Failure> {
        self.command(machine, tree, self.shell_words(tree, line))
    }

    /// Runs a line that only looks. One of plain words needs no shell, which would double its cost.
    pub fn query(
        &self,
        machine: &dyn Machine,
        tree: &Tree,
        line: &str,
    ) -> Result<CommandOutput, Failure> {
        let is_plain = line
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || " _-./:,+@".contains(c));
        if is_plain && self.shell.is_none() && self.user.is_none() && self.umask.is_none() {
            let words = line.split_whitespace().map(str::to_owned).collect();
            match machine.query(&self.command(machine, tree, words)?) {
                // It may be one of the shell's own words.
                Err(failure) if failure.reason == Reason::CommandNotRun => {}
                ended => return ended,
            }
        }

        machine.query(&self.line(machine, tree, line)?)
    }

    /// The user of `runas`, if one was named. It is an error if there is no such user.
    pub fn account(&self, machine: &dyn Machine) -> Result<Option<User>, Failure> {
        let Some(name) = &self.user else {
            return Ok(None);
        };
        match accounts::user(machine, name)? {
            Some(user) => Ok(Some(user)),
            None => Err(accounts::not_found("user", name)),
        }
    }

    /// The command that runs these words as the user, in the directory and with the environment.
    pub fn command(
        &self,
        machine: &dyn Machine,
        tree: &Tree,
        words: Vec<String>,
    ) -> Result<Command, Failure> {
        let user = self.account(machine)?;
        let home = match &user {
            Some(user) => Some(&user.home),
            None => tree.input.environment.get("HOME"),
        };
        let directory = self.working_directory(machine, home.map(Path::new))?;

        let mut words = self.wrappers(tree, user.as_ref()).into_iter().chain(words);
        let program = words.next().unwrap_or_default();
        Ok(Command {
            environment: self.variables(tree, user.as_ref()),
            directory: Some(directory),
            time_limit: self.time_limit.unwrap_or(DEFAULT_TIME_LIMIT),
            input: self.input.clone(),
            ..Command::new(program, words)
        })
    }

    /// The words that go before the command, to change the user and then the umask.
    fn wrappers(&self, tree: &Tree, user: Option<&User>) -> Vec<String> {
        let mut words: Vec<String> = Vec::new();
        if let Some(user) = user
            && user.uid != tree.input.uid
        {
            words.extend([
                "setpriv".into(),
                format!("--reuid={}", user.uid),
                format!("--regid={}", user.gid),
                "--init-groups".into(),
                "--".into(),
            ]);
        }
        if let Some(mask) = self.umask {
            let script = format!("umask {mask:o} && exec \"$@\"");
            words.extend(["/bin/sh".into(), "-c".into(), script, "sh".into()]);
        }
        words
    }

    /// What is added to the environment. Of two with one name, the later wins.
    fn variables(&self, tree: &Tree, user: Option<&User>) -> Vec<(String, String)> {
        let mut variables: Vec<(String, String)> =
            LOCALE.map(|name| (name.into(), "C".into())).into();
        if let Some(user) = user {
            variables.push(("HOME".into(), user.home.clone()));
            variables.push(("USER".into(), user.name.clone()));
            variables.push(("LOGNAME".into(), user.name.clone()));
        }
        variables.extend(self.environment.iter().cloned());

        if let Some(prefix) = &self.path_prefix {
            let path = match self.environment.iter().find(|(name, _)| name == "PATH") {
                Some((_, own)) => Some(own),
                None => tree.input.environment.get("PATH"),
            };
            let path = path.map_or("/usr/bin:/bin", String::as_str);
            variables.push(("PATH".into(), format!("{prefix}:{path}")));
        }
        variables
    }

    fn working_directory(
        &self,
        machine: &dyn Machine,
        home: Option<&Path>,
    ) -> Result<PathBuf, Failure> {
        match (&self.directory, home) {
            (Some(named), _) if named.is_absolute() && is_directory(machine, named)? => {
                Ok(named.clone())
            }
            (Some(named), _) => Err(Failure::cannot(
                Reason::CommandNotRun,
                "work in",
                named.display(),
                "there is no such directory",
            )),
            (None, Some(home)) if is_directory(machine, home)? => Ok(home.to_owned()),
            (None, _) => Ok("/".into()),
        }
    }
}
