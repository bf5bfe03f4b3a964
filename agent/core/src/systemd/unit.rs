//! A unit file and its drop-ins, as one list of assignments that each know their file and line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{UnitName, UnitState};
use crate::Failure;
use crate::machine::{Action, Attributes, Files};

/// Strongest first. See systemd.unit(5), "Unit File Load Path".
const UNIT_DIRECTORIES: [&str; 6] = [
    "/etc/systemd/system.control",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// Whether systemd must be reloaded to notice a change at this path.
pub fn is_unit_path(path: &Path) -> bool {
    UNIT_DIRECTORIES
        .iter()
        .any(|directory| path.starts_with(directory))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    section: String,
    key: String,
    pub value: String,
    pub file: PathBuf,
    pub line: usize,
}

#[derive(Clone, Debug)]
pub struct Unit {
    pub name: UnitName,
    pub path: PathBuf,
    pub masked: bool,
    assignments: Vec<Assignment>,
}

impl Unit {
    pub fn load(files: &dyn Files, name: &UnitName) -> Result<Option<Self>, Failure> {
        let Some(path) = find(files, name)? else {
            return Ok(None);
        };
        let masked = files.resolve(&path)? == Path::new("/dev/null");
        let mut assignments = Vec::new();
        for file in [path.clone()].into_iter().chain(drop_ins(files, name)?) {
            if files.resolve(&file)? != Path::new("/dev/null") {
                // systemd lets a comment be in any encoding.
                let bytes = files.read(&file)?.unwrap_or_default();
                assignments.extend(parse(
                    &file,
                    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'),
                ));
            }
        }
        Ok(Some(Self {
            name: name.clone(),
            path,
            masked,
            assignments,
        }))
    }

    /// The assignments of a list-valued key since the last empty one, which clears the list.
    pub fn values(&self, section: &str, key: &str) -> Vec<&Assignment> {
        let mut values = Vec::new();
        for assignment in self
            .assignments
            .iter()
            .filter(|found| found.section == section && found.key == key)
        {
            if assignment.value.is_empty() {
                values.clear();
            } else {
                values.push(assignment);
            }
        }
        values
    }

    /// Only a one-shot service may have several commands.
    pub fn has_rival_starts(&self) -> bool {
        let is_oneshot = self
            .values("Service", "Type")
            .last()
            .is_some_and(|kind| kind.value == "oneshot");
        !is_oneshot && self.values("Service", "ExecStart").len() > 1
    }

    /// The state of a unit in a root where no systemd runs.
    pub fn offline_state(files: &dyn Files, name: &UnitName) -> Result<UnitState, Failure> {
        let Some(unit) = Self::load(files, name)? else {
            return Ok(UnitState::default());
        };
        let mut enabled = None;
        for link in unit.install_links() {
            enabled = Some(enabled.unwrap_or(false) || files.inspect(&link)?.is_some());
        }
        Ok(UnitState {
            found: true,
            masked: unit.masked,
            enabled,
            ..UnitState::default()
        })
    }

    /// What `systemctl enable` or `disable` would do, for a root where no systemd runs.
    pub fn install_actions(&self, files: &dyn Files, enable: bool) -> Result<Vec<Action>, Failure> {
        let mut actions = Vec::new();
        for path in self.install_links() {
            if enable {
                let mut parents =
                    crate::resource::missing_parents(files, &path, Attributes::mode(0o755))?;
                parents.retain(|parent| !actions.contains(parent));
                actions.extend(parents);
                actions.push(Action::Link {
                    path,
                    target: self.path.clone(),
                });
            } else {
                actions.push(Action::Remove { path });
            }
        }
        Ok(actions)
    }

    fn install_links(&self) -> BTreeSet<PathBuf> {
        let named = |key| {
            let words = self
                .values("Install", key)
                .into_iter()
                .flat_map(|list| list.value.split_whitespace());
            words.filter_map(|word| UnitName::try_from(word).ok())
        };
        let wants = named("WantedBy").map(|target| format!("{target}.wants/{}", self.name));
        let requires = named("RequiredBy").map(|target| format!("{target}.requires/{}", self.name));
        let aliases = named("Alias").map(|alias| alias.to_string());
        wants
            .chain(requires)
            .chain(aliases)
            .map(|link| Path::new("/etc/systemd/system").join(link))
            .collect()
    }
}

/// `getty@.service` for `getty@tty1.service`.
fn template_of(name: &UnitName) -> Option<String> {
    let (prefix, rest) = name.as_str().split_once('@')?;
    Some(format!("{prefix}@.{}", rest.rsplit_once('.')?.1))
}

fn find(files: &dyn Files, name: &UnitName) -> Result<Option<PathBuf>, Failure> {
    for candidate in [Some(name.to_string()), template_of(name)]
        .into_iter()
        .flatten()
    {
        for directory in UNIT_DIRECTORIES {
            let path = Path::new(directory).join(&candidate);
            let target = files.resolve(&path)?;
            if target == Path::new("/dev/null") || files.inspect(&target)?.is_some() {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}

/// In the order of their file names; of two with one name, only the one in the stronger directory counts.
fn drop_ins(files: &dyn Files, name: &UnitName) -> Result<Vec<PathBuf>, Failure> {
    let kind = name.as_str().rsplit('.').next().map(str::to_owned);
    let mut found = BTreeMap::new();
    for owner in [Some(name.to_string()), template_of(name), kind]
        .into_iter()
        .flatten()
    {
        for directory in
            UNIT_DIRECTORIES.map(|directory| Path::new(directory).join(format!("{owner}.d")))
        {
            for file in files.list(&directory)? {
                if file.ends_with(".conf") && !file.starts_with('.') {
                    found
                        .entry(file.clone())
                        .or_insert_with(|| directory.join(file));
                }
            }
        }
    }
    Ok(found.into_values().collect())
}

/// Like systemd, skips lines that it cannot read.
fn parse(file: &Path, text: &str) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    let mut section = String::new();
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim_start().starts_with(['#', ';']));
    while let Some((line, first)) = lines.next() {
        let mut whole = first.to_owned();
        while whole.chars().rev().take_while(|c| *c == '\\').count() % 2 == 1 {
            whole.pop();
            whole.push(' ');
            whole.push_str(lines.next().map_or("", |(_, next)| next));
        }
        if let Some(name) = whole
            .trim()
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            section = name.to_owned();
        } else if let Some((key, value)) = whole.split_once('=') {
            let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
            assignments.push(Assignment {
                section: section.clone(),
                key,
                value,
                file: file.to_owned(),
                line,
            });
        }
    }
    assignments
}
