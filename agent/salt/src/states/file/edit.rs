//! Opens a text file and plans its rewriting, for every state that changes only part of one.

use std::path::{Path, PathBuf};

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Action, Attributes, Entry};
use plimsoll_core::resource::diff;
use plimsoll_core::{Failure, Reason};

use super::paths::parents;
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::Dict;
use crate::states::file_source::FileSource;
use crate::states::plan::unchanged;
use crate::states::{DeclaredState, PlanResult, RunResult};
use crate::tree::decode_utf8;

/// A NUL this near its start makes a file binary.
const SNIFFED_BYTES: usize = 512;
const DEFAULT_MODE: u32 = 0o644;
const READABLE_BY_OTHERS: u32 = 0o004;

/// A text file as it is now.
pub struct OriginalFile {
    /// With links followed.
    pub path: PathBuf,
    /// `None` if it has yet to be made.
    pub found: Option<Entry>,
    /// Empty if it has yet to be made.
    pub text: String,
}

/// What is done with an edit, besides making it.
#[derive(Clone, Default)]
pub struct SaveOptions {
    pub backup_suffix: Option<String>,
    pub hides_changes: bool,
    pub make_parents: bool,
    /// For a file that is new.
    pub attributes: Attributes,
}

impl SaveOptions {
    /// For a state that takes `show_changes`, and keeps no backup.
    pub fn read(params: &StateParams) -> Self {
        Self {
            hides_changes: !params.flag("show_changes", true),
            ..Self::default()
        }
    }

    /// For a state that also takes `backup`, and keeps a `.bak` unless that says otherwise.
    pub fn with_backup(params: &StateParams) -> Self {
        let backup_suffix = if params.has("backup") {
            params.nonempty("backup")
        } else {
            Some(".bak".into())
        };
        Self {
            backup_suffix,
            ..Self::read(params)
        }
    }
}

impl OriginalFile {
    /// A file that is absent opens as empty. One that cannot be read, or is not UTF-8, fails.
    pub fn open(context: &PlanContext<'_>, path: &Path) -> RunResult<Self> {
        let path = context.machine.resolve(path)?;
        let text = decode_utf8(&path, context.machine.read(&path)?.unwrap_or_default())?;
        Ok(Self {
            found: context.machine.inspect(&path)?,
            path,
            text,
        })
    }

    pub fn exists(&self) -> bool {
        self.found.is_some()
    }

    /// Fails unless the file exists and is text.
    pub fn existing(self) -> RunResult<Self> {
        if !self.exists() {
            return Err(self.failure(Reason::FileNotFound, "there is no such file"));
        }
        if self.text.bytes().take(SNIFFED_BYTES).any(|byte| byte == 0) {
            return Err(self.failure(Reason::WrongFileType, "it is not text"));
        }
        Ok(self)
    }

    /// Says that this file cannot be edited, and why.
    pub fn failure(&self, reason: Reason, cause: impl std::fmt::Display) -> Failure {
        Failure::cannot(reason, "edit", self.path.display(), cause)
    }

    pub fn unchanged(&self) -> ResourcePlan {
        unchanged(&self.path.display())
    }

    /// Replaces the text, if it differs. A file that is absent is made, even if it is to be empty.
    pub fn rewrite(
        &self,
        context: &PlanContext<'_>,
        new: String,
        options: &SaveOptions,
    ) -> PlanResult {
        if self.exists() && new == self.text {
            return Ok(self.unchanged());
        }

        let make_with = options.make_parents.then(Attributes::default);
        let mut actions = parents(context, &self.path, make_with)?;
        if let (Some(_), Some(suffix)) = (&self.found, &options.backup_suffix) {
            actions.push(Action::Duplicate {
                from: self.path.clone(),
                path: with_suffix(&self.path, suffix),
            });
        }

        let mode = match &self.found {
            Some(found) => found.mode,
            None => options.attributes.mode.unwrap_or(DEFAULT_MODE),
        };
        let diff = reported_diff(
            !options.hides_changes,
            mode,
            self.text.as_bytes(),
            new.as_bytes(),
        );

        actions.push(Action::Write {
            path: self.path.clone(),
            contents: new.into_bytes(),
            attributes: options.attributes,
        });
        let summary = format!("edit {}", self.path.display());
        Ok(ResourcePlan::change(
            summary,
            [("diff", diff.into())],
            actions,
        ))
    }
}

/// The diff of a file that others may not read is kept out of reports.
pub fn reported_diff(show_changes: bool, mode: u32, old: &[u8], new: &[u8]) -> String {
    if show_changes && mode & READABLE_BY_OTHERS != 0 {
        diff(old, new)
    } else {
        "<contents hidden>".to_owned()
    }
}

/// The name of a file's backup.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    format!("{}{suffix}", path.display()).into()
}

/// The text, ready for another line to follow it. Empty text stays empty.
pub fn with_final_newline(text: &str, newline: &str) -> String {
    if text.is_empty() || text.ends_with(newline) {
        text.to_owned()
    } else {
        [text, newline].concat()
    }
}

/// The `source` or `sources` of a state that adds text. They are Jinja unless it says otherwise.
pub fn text_sources(state: &mut DeclaredState<'_, '_>) -> Result<Vec<FileSource>> {
    let params = state.params;
    params.accept("template context defaults source_hash");

    let one = params.take("source");
    let many = params.take("sources");
    if one.is_true() && many.is_true() {
        bail!("give `source` or `sources`, not both");
    }
    let written = if one.is_true() {
        vec![one]
    } else {
        many.as_sequence().unwrap_or_default()
    };

    let mut sources = Vec::new();
    for item in &written {
        let source = if params.has("source_hash") {
            FileSource::read(state, item)?
        } else {
            FileSource::unverified(state, item)?
        };
        sources.push(source.templated(state, Some("jinja"), Dict::default())?);
    }
    Ok(sources)
}
