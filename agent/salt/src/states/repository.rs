//! `pkgrepo.managed` and `pkgrepo.absent`: apt's one-line sources and dnf's `.repo` files.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_core::Failure;
use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::packages::Manager;
use plimsoll_core::machine::{Action, Attributes, Machine};
use plimsoll_core::resource::{Context, Plan, missing_parents};

use super::file_source::FileSource;
use super::ini::Ini;
use super::kernel::{persist, with_line};
use super::{BuildResult, DeclaredState, PlanBuilder, PlanResult, closure_resource};
use crate::error::{Error, Result, bail};
use crate::python::{Value, string_list};
use crate::tree::Tree;

type Outcome<T> = std::result::Result<T, Failure>;

const APT_MAIN: &str = "/etc/apt/sources.list";
const APT_FOLDER: &str = "/etc/apt/sources.list.d";
const DNF_FOLDER: &str = "/etc/yum.repos.d";

pub(super) fn build(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    state.params.accept("aptkey");
    let refreshes = state
        .params
        .flag("refresh", state.params.flag("refresh_db", true));
    let present = *state.chunk.function == *"managed";
    let enabled = state
        .params
        .lenient_switch("enabled")
        .or(state
            .params
            .lenient_switch("disabled")
            .map(|disabled| !disabled))
        .unwrap_or(true);
    match AptSource::parse(&state.name) {
        Some(source) => apt(state, source, present, enabled, refreshes),
        None => dnf(state, present, enabled),
    }
}

fn finish(tree: &Rc<Tree>, work: PlanBuilder, name: &str) -> PlanResult {
    let plan = work.into_plan("set up the repository", name);
    if matches!(plan, Plan::Change(_)) {
        tree.package_lists_are_fresh.set(false);
    }
    Ok(plan)
}

fn files_in(machine: &dyn Machine, folder: &str, suffix: &str) -> Outcome<Vec<PathBuf>> {
    Ok(machine
        .list(Path::new(folder))?
        .into_iter()
        .filter(|name| name.ends_with(suffix))
        .map(|name| Path::new(folder).join(name))
        .collect())
}

#[derive(Clone, PartialEq)]
struct AptSource {
    kind: String,
    options: Vec<String>,
    address: String,
    suite: String,
    components: Vec<String>,
}

impl AptSource {
    /// A line that is commented out is read too.
    fn parse(line: &str) -> Option<Self> {
        let line = line
            .trim_start_matches(['#', ' ', '\t'])
            .split('#')
            .next()?;
        let (kind, rest) = line
            .split_once([' ', '\t'])
            .filter(|(kind, _)| matches!(*kind, "deb" | "deb-src"))?;
        let (options, rest) = rest
            .trim_start()
            .strip_prefix('[')
            .map_or(Some(("", rest)), |rest| rest.split_once(']'))?;
        let mut words = rest.split_whitespace().map(str::to_owned);
        let options = options.split_whitespace().map(str::to_owned).collect();
        Some(Self {
            kind: kind.to_owned(),
            options,
            address: words.next()?,
            suite: words.next()?,
            components: words.collect(),
        })
    }

    fn is_match(&self, line: &str) -> bool {
        Self::parse(line).is_some_and(|other| {
            (
                &other.kind,
                other.address.trim_end_matches('/'),
                &other.suite,
            ) == (&self.kind, self.address.trim_end_matches('/'), &self.suite)
        })
    }

    fn set_option(&mut self, name: &str, values: &[String]) {
        if !values.is_empty() {
            self.options
                .retain(|option| option.split('=').next() != Some(name));
            self.options.push(format!("{name}={}", values.join(",")));
        }
    }

    fn line(&self) -> String {
        let options = (!self.options.is_empty()).then(|| format!("[{}]", self.options.join(" ")));
        [
            Some(self.kind.clone()),
            options,
            Some(self.address.clone()),
            Some(self.suite.clone()),
        ]
        .into_iter()
        .flatten()
        .chain(self.components.clone())
        .collect::<Vec<_>>()
        .join(" ")
    }
}

fn apt(
    state: &mut DeclaredState<'_, '_>,
    mut source: AptSource,
    present: bool,
    enabled: bool,
    refreshes: bool,
) -> BuildResult {
    let params = state.params;
    params.accept("humanname");
    source.suite = params.nonempty("dist").unwrap_or(source.suite);
    source.components = params.nonempty("comps").map_or(source.components, |_| {
        string_list(&params.take("comps"))
            .join(" ")
            .replace(',', " ")
            .split_whitespace()
            .map(str::to_owned)
            .collect()
    });
    source.set_option("arch", &string_list(&params.take("architectures")));
    source.set_option("signed-by", &string_list(&params.take("signedby")));
    let key = match (
        params.nonempty("key_url").or(params.nonempty("gpgkey")),
        params.nonempty("key_text"),
    ) {
        (Some(_), Some(_)) => bail!("give `key_url` or `key_text`, not both"),
        (Some(address), None) => Some(Key::At(FileSource::unverified(state, &address.into())?)),
        (None, text) => text.map(Key::Text),
    };
    let (own_file, alone, tree) = (
        params.nonempty("file").map(PathBuf::from),
        params.flag("clean_file", false),
        state.tree.clone(),
    );
    if present
        && own_file
            .as_ref()
            .is_some_and(|file| file.extension().is_some_and(|it| it == "sources"))
    {
        return Err(Error::unsupported(
            "a `.sources` file is not supported; name a `.list` file",
        ));
    }
    let line = format!("{}{}", if enabled { "" } else { "# " }, source.line());
    if line.contains(char::is_control) || AptSource::parse(&line).as_ref() != Some(&source) {
        bail!("`dist`, `comps`, `architectures` and `signedby` must be single words");
    }
    closure_resource(move |context| {
        let (machine, mut work) = (context.machine, PlanBuilder::default());
        let mut holders = Vec::new();
        for file in files_in(machine, APT_FOLDER, ".list")?
            .into_iter()
            .chain([APT_MAIN.into()])
        {
            holders.extend(
                machine
                    .read_text(&file)?
                    .is_some_and(|text| text.lines().any(|line| source.is_match(line)))
                    .then_some(file),
            );
        }
        if !present {
            for file in holders {
                work.include(
                    file.display(),
                    persist(context, &file, |text| {
                        text.split_inclusive('\n')
                            .filter(|line| !source.is_match(line))
                            .collect()
                    })?,
                );
            }
            return finish(&tree, work, &source.suite);
        }
        key.as_ref()
            .map_or(Ok(()), |key| key.plan(context, &source, &mut work))?;
        let file = own_file
            .clone()
            .or(holders.into_iter().next())
            .unwrap_or(APT_MAIN.into());
        let is_right = |old: &str| {
            old.trim_start().starts_with('#') != enabled
                && AptSource::parse(old).as_ref() == Some(&source)
        };
        // Another line may carry the same suite's other components.
        let is_ours = |old: &str| {
            source.is_match(old)
                && AptSource::parse(old).is_some_and(|old| {
                    old.components.is_empty()
                        || old
                            .components
                            .iter()
                            .any(|part| source.components.contains(part))
                })
        };
        work.include(
            file.display(),
            persist(context, &file, |text| {
                with_line(if alone { "" } else { text }, &line, is_ours, is_right)
            })?,
        );
        // Commands that follow may count on it, and so may `pkg` states with `refresh: False`.
        if refreshes && machine.is_live() && !work.actions.is_empty() {
            work.actions.push(Action::Tool(Manager::Apt.refresh()));
        }
        finish(&tree, work, &file.to_string_lossy())
    })
}

enum Key {
    At(FileSource),
    Text(String),
}

impl Key {
    /// It is fetched only if its file is missing.
    fn plan(
        &self,
        context: &Context<'_>,
        source: &AptSource,
        work: &mut PlanBuilder,
    ) -> Outcome<()> {
        let named = source
            .options
            .iter()
            .find_map(|option| option.strip_prefix("signed-by="))
            .map(PathBuf::from);
        let path = named.unwrap_or_else(|| {
            format!(
                "/etc/apt/trusted.gpg.d/plimsoll-{}.gpg",
                &Algorithm::Sha256.hex(source.address.as_bytes())[..12]
            )
            .into()
        });
        if context.machine.exists(&path)? {
            return Ok(());
        }
        let mut contents = match self {
            Self::At(_) if context.dry_run => Vec::new(),
            Self::At(file_source) => context
                .machine
                .sources()?
                .load(file_source.source(context.machine)?)?,
            Self::Text(text) => text.clone().into_bytes(),
        };
        if path.extension().is_none_or(|extension| extension != "asc")
            && contents.trim_ascii_start().starts_with(b"-----")
        {
            contents = unarmored(&String::from_utf8_lossy(&contents))?;
        }
        let mut actions = missing_parents(context.machine, &path, Attributes::default())?;
        actions.push(Action::Write {
            path: path.clone(),
            contents,
            attributes: Attributes::mode(0o644),
        });
        work.add("key", path.display().to_string(), actions);
        Ok(())
    }
}

/// apt reads an armored key only from a file named `.asc`.
fn unarmored(text: &str) -> Result<Vec<u8>> {
    let is_data = |line: &&str| !line.starts_with(['-', '=']) && !line.contains(':');
    let blocks = text.split("-----BEGIN").skip(1).map(|block| {
        BASE64_STANDARD.decode(
            block
                .lines()
                .skip(1)
                .map(str::trim)
                .filter(is_data)
                .collect::<String>(),
        )
    });
    Ok(blocks
        .collect::<std::result::Result<Vec<_>, _>>()
        .map_err(|_| "the repository's key is not an OpenPGP key")?
        .concat())
}

fn dnf(state: &mut DeclaredState<'_, '_>, present: bool, enabled: bool) -> BuildResult {
    let (params, name, tree) = (state.params, state.name.clone(), state.tree.clone());
    let own_file = params.nonempty("file").map(PathBuf::from);
    let mut options = vec![
        (
            "name".to_owned(),
            params.nonempty("humanname").unwrap_or(name.clone()),
        ),
        ("enabled".to_owned(), u8::from(enabled).to_string()),
    ];
    options.extend(
        params
            .nonempty("key_url")
            .map(|address| ("gpgkey".to_owned(), address)),
    );
    params.accept("comments");
    let written = |value: &Value| {
        if let Value::Bool(flag) = value {
            u8::from(*flag).to_string()
        } else {
            string_list(value)
                .join(" ")
                .lines()
                .map(str::trim)
                .collect::<Vec<_>>()
                .join(" ")
        }
    };
    options.extend(
        params
            .rest()
            .entries()
            .iter()
            .map(|(key, value)| (key.to_string(), written(value))),
    );
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
        || options.iter().any(|(key, value)| {
            key.contains(['\n', '\r', '[', '=']) || value.contains(['\n', '\r'])
        })
    {
        bail!("the name must be a `deb` line or a repository ID, and each option one line");
    }
    // One way to find the packages takes the place of the others.
    let ways = ["baseurl", "mirrorlist", "metalink"];
    let is_given = |way: &&str| {
        options
            .iter()
            .any(|(key, value)| key == way && !value.is_empty())
    };
    let replaced: Vec<_> = ways
        .iter()
        .filter(|way| ways.iter().any(is_given) && !is_given(way))
        .collect();
    options.extend(
        replaced
            .into_iter()
            .map(|way| (way.to_string(), String::new())),
    );
    closure_resource(move |context| {
        let (mut file, mut work) = (
            own_file
                .clone()
                .unwrap_or_else(|| Path::new(DNF_FOLDER).join(format!("{name}.repo"))),
            PlanBuilder::default(),
        );
        for other in files_in(context.machine, DNF_FOLDER, ".repo")? {
            if Ini::parse(&context.machine.read_text(&other)?.unwrap_or_default(), "=")
                .sections
                .contains_key(&name)
            {
                file = other;
            }
        }
        let edit = |text: &str| {
            let old = Ini::parse(text, "=");
            let mut new = old.clone();
            if present {
                for (key, value) in &options {
                    if value.is_empty() {
                        new.sections
                            .entry(name.clone())
                            .or_default()
                            .shift_remove(key);
                    } else {
                        new.set(&name, key, value);
                    }
                }
            } else {
                drop(new.sections.shift_remove(&name))
            }
            if new == old {
                text.to_owned()
            } else {
                new.write(false)
            }
        };
        work.include(file.display(), persist(context, &file, edit)?);
        finish(&tree, work, &name)
    })
}
