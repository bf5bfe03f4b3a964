//! Files and directories. A link at the path is followed, so that what it points to is what
//! changes.

use std::path::{Path, PathBuf};

use super::diff;
use crate::engine::{Changes, PlanContext, PlannedChange, Resource, ResourcePlan};
use crate::machine::{Action, Attributes, Entry, FileKind, Files, missing_parents};
use crate::{Failure, Reason};

/// A regular file with exactly these contents.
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
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let machine = context.machine;
        let path = machine.resolve(&self.path)?;
        let found = existing(machine, &path, &FileKind::File)?;
        let old = machine.read(&path)?;

        if let Some(entry) = &found
            && old.as_ref() == Some(&self.contents)
        {
            return Ok(plan_attributes(path, self.attributes, entry));
        }

        let mut changes = match &found {
            Some(entry) => attribute_changes(self.attributes.lacking_in(entry)),
            None => Changes::new(),
        };
        let shown = if self.secret {
            "<contents hidden>".into()
        } else {
            diff(&old.unwrap_or_default(), &self.contents)
        };
        changes.insert("diff".into(), shown.into());

        let mut actions = parents_to_make(machine, &path, self.parents)?;
        actions.push(Action::Write {
            path,
            contents: self.contents.clone(),
            attributes: self.attributes,
        });

        let verb = if found.is_some() { "update" } else { "create" };
        Ok(ResourcePlan::Change(PlannedChange {
            summary: format!("{verb} {}", self.path.display()),
            changes,
            actions,
        }))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

/// A directory, whatever is in it.
pub struct Directory {
    pub path: PathBuf,
    pub attributes: Attributes,
    /// For the directories above it, if they are to be made.
    pub parents: Option<Attributes>,
}

impl Resource for Directory {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let machine = context.machine;
        let path = machine.resolve(&self.path)?;
        if let Some(entry) = existing(machine, &path, &FileKind::Directory)? {
            return Ok(plan_attributes(path, self.attributes, &entry));
        }

        let mut actions = parents_to_make(machine, &path, self.parents)?;
        actions.push(Action::MakeDirectory {
            path,
            attributes: self.attributes,
        });

        let summary = format!("create {}", self.path.display());
        let changes = [("directory", "new".into())];
        Ok(ResourcePlan::change(summary, changes, actions))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

/// Nothing at this path. A link there is removed, not followed; a directory goes with all that is
/// in it.
pub struct Absent {
    pub path: PathBuf,
}

impl Resource for Absent {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let shown = self.path.display().to_string();
        if context.machine.inspect(&self.path)?.is_none() {
            return Ok(ResourcePlan::Holds(format!("{shown} is absent")));
        }

        let summary = format!("remove {shown}");
        let changes = [("removed", shown.into())];
        let remove = Action::Remove {
            path: self.path.clone(),
        };
        Ok(ResourcePlan::change(summary, changes, vec![remove]))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

fn parents_to_make(
    files: &dyn Files,
    path: &Path,
    wanted: Option<Attributes>,
) -> Result<Vec<Action>, Failure> {
    match wanted {
        Some(attributes) => missing_parents(files, path, attributes),
        None => Ok(Vec::new()),
    }
}

/// What is at the path. Something of another kind is a failure, since replacing it could lose data.
fn existing(files: &dyn Files, path: &Path, wanted: &FileKind) -> Result<Option<Entry>, Failure> {
    let found = files.inspect(path)?;
    if found.as_ref().is_none_or(|entry| entry.kind == *wanted) {
        return Ok(found);
    }

    let noun = match wanted {
        FileKind::File => "a regular file",
        _ => "a directory",
    };
    let cause = format!("it is not {noun}; move it aside");
    Err(Failure::cannot(
        Reason::WrongFileType,
        "manage",
        path.display(),
        cause,
    ))
}

/// For a path where only the mode or the owner can still be wrong.
fn plan_attributes(path: PathBuf, wanted: Attributes, found: &Entry) -> ResourcePlan {
    let attributes = wanted.lacking_in(found);
    if attributes == Attributes::default() {
        return ResourcePlan::Holds(format!("{} is as declared", path.display()));
    }

    ResourcePlan::Change(PlannedChange {
        summary: format!("set the mode and owner of {}", path.display()),
        changes: attribute_changes(attributes),
        actions: vec![Action::SetAttributes { path, attributes }],
    })
}

/// The attributes that are given, under Salt's names for them.
pub fn attribute_changes(attributes: Attributes) -> Changes {
    let mut changes = Changes::new();
    if let Some(mode) = attributes.mode {
        changes.insert("mode".into(), format!("{mode:04o}").into());
    }
    if let Some(uid) = attributes.uid {
        changes.insert("user".into(), uid.into());
    }
    if let Some(gid) = attributes.gid {
        changes.insert("group".into(), gid.into());
    }
    changes
}
