//! A unit file and its drop-ins, as one list of assignments that each know their file and line.
//!
//! Which files count, and what `[Install]` means, is in
//! <https://www.freedesktop.org/software/systemd/man/latest/systemd.unit.html>.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::Failure;
use crate::machine::{
    Action, Attributes, Files, UNIT_DIRECTORIES, UnitName, UnitState, find_unit_file, is_masked,
    missing_parents,
};

/// Whether systemd must be reloaded to notice a change at this path.
pub fn is_unit_path(path: &Path) -> bool {
    UNIT_DIRECTORIES
        .iter()
        .any(|directory| path.starts_with(directory))
}

/// One `Key=value` of a unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    section: String,
    key: String,
    pub value: String,
    pub file: PathBuf,
    /// Where it begins, counted from 1.
    pub line: usize,
}

/// A unit as its files describe it, which systemd may not have read yet.
#[derive(Clone, Debug)]
pub struct Unit {
    pub name: UnitName,
    /// Its main file.
    pub path: PathBuf,
    pub masked: bool,
    assignments: Vec<Assignment>,
}

impl Unit {
    /// `None` if there is no such unit.
    pub fn load(files: &dyn Files, name: &UnitName) -> Result<Option<Self>, Failure> {
        let Some(path) = find_unit_file(files, name)? else {
            return Ok(None);
        };

        let mut assignments = read_assignments(files, &path)?;
        for drop_in in drop_ins(files, name)? {
            assignments.extend(read_assignments(files, &drop_in)?);
        }

        Ok(Some(Self {
            name: name.clone(),
            masked: is_masked(&files.resolve(&path)?),
            path,
            assignments,
        }))
    }

    /// The assignments of a list-valued key since the last empty one, which clears the list.
    pub fn values(&self, section: &str, key: &str) -> Vec<&Assignment> {
        let mut values = Vec::new();
        for assignment in &self.assignments {
            if assignment.section != section || assignment.key != key {
                continue;
            }

            if assignment.value.is_empty() {
                values.clear();
            } else {
                values.push(assignment);
            }
        }
        values
    }

    /// Whether it has several `ExecStart=` commands, which only a one-shot service may have.
    pub fn has_too_many_exec_starts(&self) -> bool {
        let service_type = self.values("Service", "Type").pop();
        let is_oneshot = service_type.is_some_and(|found| found.value == "oneshot");

        !is_oneshot && self.values("Service", "ExecStart").len() > 1
    }

    /// The state of a unit in a root where no systemd runs.
    pub fn offline_state(files: &dyn Files, name: &UnitName) -> Result<UnitState, Failure> {
        let Some(unit) = Self::load(files, name)? else {
            return Ok(UnitState::default());
        };

        Ok(UnitState {
            found: true,
            masked: unit.masked,
            enabled: unit.is_enabled(files)?,
            ..UnitState::default()
        })
    }

    /// What `systemctl enable` or `disable` would do, for a root where no systemd runs.
    pub fn install_actions(&self, files: &dyn Files, enable: bool) -> Result<Vec<Action>, Failure> {
        let mut actions = Vec::new();
        for path in self.install_links() {
            if !enable {
                actions.push(Action::Remove { path });
                continue;
            }

            for parent in missing_parents(files, &path, Attributes::mode(0o755))? {
                if !actions.contains(&parent) {
                    actions.push(parent);
                }
            }
            let target = self.path.clone();
            actions.push(Action::Link { path, target });
        }
        Ok(actions)
    }

    /// One of its links is enough. `None` if `[Install]` asks for none.
    fn is_enabled(&self, files: &dyn Files) -> Result<Option<bool>, Failure> {
        let links = self.install_links();
        if links.is_empty() {
            return Ok(None);
        }

        for link in links {
            if files.inspect(&link)?.is_some() {
                return Ok(Some(true));
            }
        }
        Ok(Some(false))
    }

    /// The links that enabling it makes.
    fn install_links(&self) -> BTreeSet<PathBuf> {
        let directory = Path::new("/etc/systemd/system");
        let mut links = BTreeSet::new();

        for (key, suffix) in [("WantedBy", "wants"), ("RequiredBy", "requires")] {
            for target in self.units_under_install(key) {
                links.insert(directory.join(format!("{target}.{suffix}/{}", self.name)));
            }
        }
        for alias in self.units_under_install("Alias") {
            links.insert(directory.join(alias.as_str()));
        }
        links
    }

    /// Skips a word that is no unit's name, since it is to go into a path.
    fn units_under_install(&self, key: &str) -> Vec<UnitName> {
        self.values("Install", key)
            .into_iter()
            .flat_map(|list| list.value.split_whitespace())
            .filter_map(|word| UnitName::try_from(word).ok())
            .collect()
    }
}

/// In the order of their file names; of two with one name, only the one in the stronger directory
/// counts.
fn drop_ins(files: &dyn Files, name: &UnitName) -> Result<Vec<PathBuf>, Failure> {
    // `service.d` holds drop-ins for every service.
    let unit_type = name.as_str().rsplit('.').next();
    let mut owners = name.file_names();
    owners.extend(unit_type.map(str::to_owned));

    let mut by_file_name = BTreeMap::new();
    for owner in owners {
        for directory in UNIT_DIRECTORIES {
            let directory = Path::new(directory).join(format!("{owner}.d"));
            for file in files.list(&directory)? {
                if file.ends_with(".conf") && !file.starts_with('.') {
                    let path = directory.join(&file);
                    by_file_name.entry(file).or_insert(path);
                }
            }
        }
    }
    Ok(by_file_name.into_values().collect())
}

/// None for a file that is masked, or a link that leads nowhere.
fn read_assignments(files: &dyn Files, file: &Path) -> Result<Vec<Assignment>, Failure> {
    if is_masked(&files.resolve(file)?) {
        return Ok(Vec::new());
    }
    let Some(bytes) = files.read(file)? else {
        return Ok(Vec::new());
    };

    // systemd lets a comment be in any encoding.
    let text = String::from_utf8_lossy(&bytes);
    Ok(parse(file, text.trim_start_matches('\u{feff}')))
}

/// Like systemd, skips lines that it cannot read. See
/// <https://www.freedesktop.org/software/systemd/man/latest/systemd.syntax.html>.
fn parse(file: &Path, text: &str) -> Vec<Assignment> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // A comment may stand even in the middle of a continued line.
    let mut lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim_start().starts_with(['#', ';']));

    let mut assignments = Vec::new();
    let mut section = String::new();
    while let Some((line, first)) = lines.next() {
        let mut whole = first.to_owned();
        while is_continued(&whole) {
            whole.pop();
            whole.push(' ');
            whole.push_str(lines.next().map_or("", |(_, next)| next));
        }

        if let Some(name) = section_name(&whole) {
            section = name.to_owned();
        } else if let Some((key, value)) = whole.split_once('=') {
            assignments.push(Assignment {
                section: section.clone(),
                key: key.trim().to_owned(),
                value: value.trim().to_owned(),
                file: file.to_owned(),
                line,
            });
        }
    }
    assignments
}

/// Whether it ends in a backslash that is not itself escaped.
fn is_continued(line: &str) -> bool {
    let backslashes = line.chars().rev().take_while(|c| *c == '\\').count();
    backslashes % 2 == 1
}

fn section_name(line: &str) -> Option<&str> {
    line.trim().strip_prefix('[')?.strip_suffix(']')
}
