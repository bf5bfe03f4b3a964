//! Puts contents at a path, for `file.managed`, `serialize` and `recurse`.
//!
//! Copies `manage_file` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>, and `mod_run_check_cmd` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::{Path, PathBuf};

use plimsoll_core::Reason;
use plimsoll_core::engine::{Changes, PlanContext, PlannedChange, ResourcePlan};
use plimsoll_core::machine::{
    Action, Attachment, Attributes, Command, ContentSource, Contents, Entry, FileKind, Machine,
    SourceReader,
};
use plimsoll_core::resource::attribute_changes;

use super::attributes::{FileOwner, directory_mode_for, set_attributes};
use super::edit::reported_diff;
use super::paths::{is_link, parents, wrong_kind};
use crate::error::Result;
use crate::functions::{inspect_target, is_directory};
use crate::states::{DeclaredState, PlanResult, RunResult};

const MAX_DIFFED_BYTES: u64 = 512 << 10;

/// How a regular file is to be put in place.
#[derive(Clone)]
pub struct Placement {
    pub owner: FileOwner,
    pub mode: Option<u32>,
    pub dir_mode: Option<u32>,
    pub make_parents: bool,
    /// The caller makes the parents, earlier in the same plan.
    pub parents_are_planned: bool,
    /// The caller removes what is at the path, likewise.
    pub is_cleared: bool,
    pub backs_up: bool,
    /// If false, a link at the path is replaced by the file.
    pub follow_symlinks: bool,
    pub show_changes: bool,
    pub check_cmd: Option<ContentsCheck>,
}

/// A `check_cmd`, which is given the new contents in a temporary file before they are put in place.
#[derive(Clone)]
pub struct ContentsCheck {
    command: Command,
    tmp_dir: Option<PathBuf>,
    tmp_ext: String,
}

impl Placement {
    /// The caller reads the mode, whose argument differs from state to state.
    pub fn read(state: &DeclaredState<'_, '_>, mode: Option<u32>) -> Result<Self> {
        let params = state.params;
        params.require_utf8()?;
        let tmp_dir = params.nonempty("tmp_dir").map(PathBuf::from);
        let tmp_ext = params.text("tmp_ext").unwrap_or_default();

        Ok(Self {
            owner: FileOwner::read(state),
            mode,
            dir_mode: params.mode("dir_mode")?,
            make_parents: params.flag("makedirs", false),
            parents_are_planned: false,
            is_cleared: false,
            backs_up: matches!(params.text("backup").as_deref(), Some("minion" | "both")),
            follow_symlinks: params.flag("follow_symlinks", true),
            show_changes: params.flag("show_changes", true) && params.flag("show_diff", true),
            check_cmd: params
                .nonempty("check_cmd")
                .map(|line| ContentsCheck::new(state.tree.shell(), &line, tmp_dir, tmp_ext)),
        })
    }

    /// With no contents, a file that exists keeps its own and a new one is empty.
    pub fn plan(
        &self,
        context: &PlanContext<'_>,
        path: &Path,
        contents: Option<Contents>,
    ) -> PlanResult {
        let machine = context.machine;
        let mut attributes = self.owner.resolve(context, self.mode)?;
        let (path, found) = self.destination(machine, path)?;

        if let Some(found) = &found {
            let is_current = match &contents {
                Some(contents) => {
                    found.kind == FileKind::File && has_contents(machine, &path, contents)?
                }
                None => true,
            };
            if is_current {
                return Ok(set_attributes(&path, attributes, found));
            }
            if is_link(found) {
                attributes = attributes.or(self.inherited_through_link(machine, &path)?);
            }
        }

        let contents = contents.unwrap_or(Contents::Bytes(Vec::new()));
        self.plan_write(context, path, found, contents, attributes)
    }

    /// The path to write, and the file or link that is there.
    fn destination(
        &self,
        machine: &dyn Machine,
        path: &Path,
    ) -> RunResult<(PathBuf, Option<Entry>)> {
        let mut destination = path.to_owned();
        let mut found = machine.inspect(path)?.filter(|_| !self.is_cleared);

        if found.as_ref().is_some_and(is_link) {
            if self.follow_symlinks {
                destination = machine.resolve(path)?;
                found = inspect_target(machine, path)?;
            } else if is_directory(machine, path)? {
                return Err(wrong_kind(path, "a regular file"));
            }
        }

        match found.as_ref().map(|found| &found.kind) {
            Some(FileKind::Directory | FileKind::Special) => {
                Err(wrong_kind(&destination, "a regular file"))
            }
            _ => Ok((destination, found)),
        }
    }

    /// A file that replaces a link is readable by those who could read what the link led to.
    fn inherited_through_link(&self, machine: &dyn Machine, link: &Path) -> RunResult<Attributes> {
        Ok(match inspect_target(machine, link)? {
            Some(target) if self.owner.is_privileged => Attributes::of(&target),
            Some(target) => Attributes::mode(target.mode),
            None => Attributes::default(),
        })
    }

    fn plan_write(
        &self,
        context: &PlanContext<'_>,
        path: PathBuf,
        found: Option<Entry>,
        contents: Contents,
        attributes: Attributes,
    ) -> PlanResult {
        let machine = context.machine;
        let mut actions = Vec::new();
        if !self.parents_are_planned {
            let mode = self.dir_mode.or(self.mode.map(directory_mode_for));
            let for_parents = Attributes { mode, ..attributes };
            actions = parents(context, &path, self.make_parents.then_some(for_parents))?;
        }

        if let Some(check) = &self.check_cmd
            && !context.dry_run
        {
            if !machine.is_live() {
                let why = "its `check_cmd` needs the running machine";
                return Ok(ResourcePlan::Deferred(why.into()));
            }
            check.run(machine, &path, &contents)?;
        }

        let (verb, mut changes) = match &found {
            Some(found) => ("update", attribute_changes(attributes.lacking_in(found))),
            None => ("create", Changes::new()),
        };
        let summary = format!("{verb} {}", path.display());

        let old_file = found.filter(|found| found.kind == FileKind::File);
        let diff = match &old_file {
            Some(old) => self.diff(machine.sources()?, &path, old, &contents)?,
            None => "New file".into(),
        };
        changes.insert("diff".into(), diff.into());

        if self.backs_up && old_file.is_some() {
            actions.push(Action::BackUp(path.clone()));
        }
        actions.push(match contents {
            Contents::Bytes(contents) => Action::Write {
                path,
                contents,
                attributes,
            },
            Contents::Of(source) => Action::Copy {
                source,
                path,
                attributes,
            },
        });
        Ok(ResourcePlan::Change(PlannedChange {
            summary,
            changes,
            actions,
        }))
    }

    fn diff(
        &self,
        sources: &dyn SourceReader,
        path: &Path,
        found: &Entry,
        contents: &Contents,
    ) -> RunResult<String> {
        let old = load_if_small(sources, &ContentSource::Inside(path.to_owned()))?;
        let new = match contents {
            Contents::Bytes(bytes) => Some(bytes.clone()),
            Contents::Of(source) => load_if_small(sources, source)?,
        };
        let (Some(old), Some(new)) = (old, new) else {
            return Ok("<a large file is replaced>".into());
        };

        // It is shown only if others may read the file both before and after.
        let mode = found.mode & self.mode.unwrap_or(found.mode);
        Ok(reported_diff(self.show_changes, mode, &old, &new))
    }
}

impl ContentsCheck {
    fn new(shell: &str, line: &str, tmp_dir: Option<PathBuf>, tmp_ext: String) -> Self {
        let line = format!("{} \"${}\"", line.trim_end(), Attachment::VARIABLE);
        Self {
            command: Command::new(shell, ["-c".to_owned(), line]),
            tmp_dir,
            tmp_ext,
        }
    }

    fn run(&self, machine: &dyn Machine, path: &Path, contents: &Contents) -> RunResult<()> {
        let mut command = self.command.clone();
        command.attachment = Some(Attachment {
            contents: contents.clone(),
            directory: self.tmp_dir.clone(),
            suffix: self.tmp_ext.clone(),
            owner: None,
        });

        let finished = machine.query(&command)?;
        finished.or_failure(
            Reason::CheckFailed,
            "accept the new",
            &path.to_string_lossy(),
        )?;
        Ok(())
    }
}

/// The answer for a file that is absent, under `create: False`.
pub fn not_created(path: &Path) -> ResourcePlan {
    ResourcePlan::Holds(format!(
        "{} is absent, and is not to be created",
        path.display()
    ))
}

fn load_if_small(sources: &dyn SourceReader, file: &ContentSource) -> RunResult<Option<Vec<u8>>> {
    match sources.size(file)? {
        Some(size) if size <= MAX_DIFFED_BYTES => sources.load(file).map(Some),
        _ => Ok(None),
    }
}

fn has_contents(machine: &dyn Machine, path: &Path, contents: &Contents) -> RunResult<bool> {
    let wanted = match contents {
        Contents::Of(source) => return machine.sources()?.same_contents(source, path),
        Contents::Bytes(bytes) => bytes,
    };

    match machine.read(path) {
        Ok(found) => Ok(found.as_ref() == Some(wanted)),
        // A file may be too large to read, and then its size shows that it differs.
        Err(failure) => match machine
            .sources()?
            .size(&ContentSource::Inside(path.to_owned()))?
        {
            Some(size) if size > MAX_DIFFED_BYTES && size != wanted.len() as u64 => Ok(false),
            _ => Err(failure),
        },
    }
}
