//! Files and directories. A link at the path is followed, so that what it points to is what changes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Change, Changes, Context, Plan, Resource};
use crate::machine::{Action, Attributes, Entry, Files, Kind};
use crate::{Failure, Reason};

const MAX_DIFF_BYTES: usize = 1 << 20;

pub struct File {
    pub path: PathBuf,
    pub contents: Vec<u8>,
    pub attributes: Attributes,
    /// For the directories above it, if they are to be made.
    pub parents: Option<Attributes>,
    /// Keeps the contents out of diffs.
    pub secret: bool,
}

impl Resource for File {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let machine = context.machine;
        let path = machine.resolve(&self.path)?;
        let found = existing(machine, &path, &Kind::File)?;
        let old = machine.read(&path)?;
        if let Some(entry) = found
            .as_ref()
            .filter(|_| old.as_ref() == Some(&self.contents))
        {
            return Ok(plan_attributes(path, self.attributes, entry));
        }
        let mut changes = found
            .as_ref()
            .map(|entry| describe(self.attributes.lacking_in(entry)))
            .unwrap_or_default();
        let shown = if self.secret {
            "<contents hidden>".into()
        } else {
            diff(&old.unwrap_or_default(), &self.contents)
        };
        changes.insert("diff".into(), shown.into());
        let mut actions = self.parents.map_or(Ok(Vec::new()), |wanted| {
            missing_parents(machine, &path, wanted)
        })?;
        actions.push(Action::Write {
            path,
            contents: self.contents.clone(),
            attributes: self.attributes,
        });
        let verb = if found.is_some() { "update" } else { "create" };
        Ok(Plan::Change(Change {
            summary: format!("{verb} {}", self.path.display()),
            changes,
            actions,
        }))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

pub struct Directory {
    pub path: PathBuf,
    pub attributes: Attributes,
    pub parents: Option<Attributes>,
}

impl Resource for Directory {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let machine = context.machine;
        let path = machine.resolve(&self.path)?;
        if let Some(entry) = existing(machine, &path, &Kind::Directory)? {
            return Ok(plan_attributes(path, self.attributes, &entry));
        }
        let mut actions = self.parents.map_or(Ok(Vec::new()), |wanted| {
            missing_parents(machine, &path, wanted)
        })?;
        actions.push(Action::MakeDirectory {
            path,
            attributes: self.attributes,
        });
        Ok(Plan::change(
            format!("create {}", self.path.display()),
            [("directory", "new".into())],
            actions,
        ))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

pub struct Absent {
    pub path: PathBuf,
}

impl Resource for Absent {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let shown = self.path.display().to_string();
        if context.machine.inspect(&self.path)?.is_none() {
            return Ok(Plan::Holds(format!("{shown} is absent")));
        }
        let actions = vec![Action::Remove {
            path: self.path.clone(),
        }];
        Ok(Plan::change(
            format!("remove {shown}"),
            [("removed", shown.into())],
            actions,
        ))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

/// Makes each missing directory above the path, from the top down.
pub fn missing_parents(
    files: &dyn Files,
    path: &Path,
    attributes: Attributes,
) -> Result<Vec<Action>, Failure> {
    let mut actions = Vec::new();
    for parent in path.ancestors().skip(1) {
        if files.inspect(parent)?.is_some() {
            break;
        }
        actions.insert(
            0,
            Action::MakeDirectory {
                path: parent.to_owned(),
                attributes,
            },
        );
    }
    Ok(actions)
}

fn existing(files: &dyn Files, path: &Path, wanted: &Kind) -> Result<Option<Entry>, Failure> {
    match files.inspect(path)? {
        Some(entry) if entry.kind != *wanted => {
            let noun = if *wanted == Kind::File {
                "a regular file"
            } else {
                "a directory"
            };
            Err(Failure::cannot(
                Reason::WrongFileType,
                "manage",
                path.display(),
                format!("it is not {noun}; move it aside"),
            ))
        }
        found => Ok(found),
    }
}

fn plan_attributes(path: PathBuf, wanted: Attributes, found: &Entry) -> Plan {
    let attributes = wanted.lacking_in(found);
    if attributes == Attributes::default() {
        return Plan::Holds(format!("{} is as declared", path.display()));
    }
    let summary = format!("set the mode and owner of {}", path.display());
    Plan::Change(Change {
        summary,
        changes: describe(attributes),
        actions: vec![Action::SetAttributes { path, attributes }],
    })
}

pub fn describe(attributes: Attributes) -> Changes {
    let mode = attributes
        .mode
        .map(|mode| ("mode".into(), format!("{mode:04o}").into()));
    let user = attributes.uid.map(|uid| ("user".into(), uid.into()));
    let group = attributes.gid.map(|gid| ("group".into(), gid.into()));
    [mode, user, group].into_iter().flatten().collect()
}

pub fn diff(old: &[u8], new: &[u8]) -> String {
    match (str::from_utf8(old), str::from_utf8(new)) {
        (Ok(old), Ok(new)) if old.len() + new.len() <= MAX_DIFF_BYTES => {
            let lines = similar::TextDiff::configure()
                .timeout(Duration::from_millis(200))
                .diff_lines(old, new);
            lines.unified_diff().context_radius(2).to_string()
        }
        _ => format!("<{} bytes replace {}>", new.len(), old.len()),
    }
}
