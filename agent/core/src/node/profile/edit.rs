//! One file that the profile keeps, as a resource for the engine.

use std::path::{Path, PathBuf};

use super::directories::note_as_made;
use crate::Failure;
use crate::engine::{PlanContext, Resource, ResourcePlan};
use crate::machine::{Attributes, Verb};
use crate::node::Component;
use crate::resource::{Absent, File};

/// What a file is to hold, and who must hear of a change to it.
#[derive(Clone)]
pub(super) struct FileEdit {
    pub path: PathBuf,
    /// `None` removes the file.
    pub contents: Option<Vec<u8>>,
    pub mode: Option<u32>,
    pub diff: DiffStyle,
    /// The program that must take up a change.
    pub reader: Option<Component>,
    /// How it does so: `Restart` or `Reload`.
    pub on_change: Verb,
    /// A directory that is made for it is to go again once it is empty.
    pub owns_directory: bool,
}

/// What the report shows of a change.
#[derive(Clone)]
pub(super) enum DiffStyle {
    Lines,
    /// Only this text. Another program's file may hold a password next to the key that changes.
    Keys(String),
    Hidden,
}

impl FileEdit {
    /// A file whose changes are shown line by line, and restart its reader.
    pub fn new(
        path: impl Into<PathBuf>,
        contents: Option<String>,
        reader: Option<Component>,
    ) -> Self {
        Self {
            path: path.into(),
            contents: contents.map(String::into_bytes),
            mode: None,
            diff: DiffStyle::Lines,
            reader,
            on_change: Verb::Restart,
            owns_directory: false,
        }
    }

    /// For root's eyes only, and never shown.
    pub fn secret(self) -> Self {
        Self {
            mode: Some(0o600),
            diff: DiffStyle::Hidden,
            ..self
        }
    }
}

impl Resource for FileEdit {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let path = self.path.clone();
        let Some(contents) = self.contents.clone() else {
            return Absent { path }.plan(context);
        };

        let file = File {
            path,
            contents,
            attributes: Attributes {
                mode: self.mode,
                ..Attributes::default()
            },
            parents: Some(Attributes::mode(0o755)),
            secret: !matches!(self.diff, DiffStyle::Lines),
        };
        let mut plan = file.plan(context)?;

        if let (ResourcePlan::Change(change), DiffStyle::Keys(diff)) = (&mut plan, &self.diff) {
            change.changes.insert("diff".into(), diff.as_str().into());
        }
        if let ResourcePlan::Change(change) = &mut plan
            && let Some(directory) = self.path.parent().filter(|_| self.owns_directory)
            && !context.machine.exists(directory)?
        {
            let note = note_as_made(context.machine, directory)?;
            change.actions.insert(0, note);
        }
        Ok(plan)
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}
