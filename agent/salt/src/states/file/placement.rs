//! Puts contents at a path, for `file.managed`, `serialize` and `recurse`.

use std::path::{Path, PathBuf};

use plimsoll_core::Reason;
use plimsoll_core::machine::{
    Action, Attachment, Attributes, Command, Contents, Entry, Kind, Machine,
};
use plimsoll_core::resource::{Change, Changes, Context, Plan, describe};

use super::{
    FileOwner, Outcome, directory_mode_for, parents, set_attributes, shown_diff, wrong_kind,
};
use crate::error::Result;
use crate::functions::{inspect_target, is_directory};
use crate::states::{DeclaredState, PlanResult};

const MAX_DIFFED_BYTES: u64 = 512 << 10;

/// How a regular file is to be put in place.
#[derive(Clone, Default)]
pub struct Placement {
    pub owner: FileOwner,
    pub mode: Option<u32>,
    pub directory_mode: Option<u32>,
    pub make_parents: bool,
    /// The caller makes the parents, earlier in the same plan.
    pub parents_are_planned: bool,
    /// The caller removes what is at the path, likewise.
    pub is_cleared: bool,
    pub backs_up: bool,
    pub replaces_links: bool,
    pub shows_changes: bool,
    pub check: Option<(Command, Option<PathBuf>, String)>,
}

impl Placement {
    /// The mode is left to the caller.
    pub(super) fn read(state: &DeclaredState<'_, '_>) -> Result<Self> {
        let params = state.params;
        params.require_utf8()?;
        let (directory, suffix) = (
            params.nonempty("tmp_dir").map(PathBuf::from),
            params.text("tmp_ext").unwrap_or_default(),
        );
        let check = |line| {
            Command::new(
                state.tree.shell(),
                [
                    "-c".to_owned(),
                    format!("{line} \"${}\"", Attachment::VARIABLE),
                ],
            )
        };
        Ok(Self {
            owner: FileOwner::read(state),
            mode: None,
            directory_mode: params.mode("dir_mode")?,
            make_parents: params.flag("makedirs", false),
            parents_are_planned: false,
            is_cleared: false,
            backs_up: matches!(params.text("backup").as_deref(), Some("minion" | "both")),
            replaces_links: !params.flag("follow_symlinks", true),
            shows_changes: params.flag("show_changes", true) && params.flag("show_diff", true),
            check: params
                .nonempty("check_cmd")
                .map(|line| (check(line.trim_end().to_owned()), directory, suffix)),
        })
    }

    /// The path to write, and what is there.
    fn target(&self, machine: &dyn Machine, path: &Path) -> Outcome<(PathBuf, Option<Entry>)> {
        let found = machine.inspect(path)?.filter(|_| !self.is_cleared);
        let (path, found) = match found {
            Some(Entry {
                kind: Kind::Link(_),
                ..
            }) if !self.replaces_links => (machine.resolve(path)?, inspect_target(machine, path)?),
            Some(Entry {
                kind: Kind::Link(_),
                ..
            }) if is_directory(machine, path)? => {
                return Err(wrong_kind(path, "a regular file"));
            }
            _ => (path.to_owned(), found),
        };
        if found
            .as_ref()
            .is_some_and(|found| matches!(found.kind, Kind::Directory | Kind::Special))
        {
            return Err(wrong_kind(&path, "a regular file"));
        }
        Ok((path, found))
    }

    /// With no contents, a file that exists keeps its own and a new one is empty.
    pub fn plan(
        &self,
        context: &Context<'_>,
        path: &Path,
        contents: Option<Contents>,
    ) -> PlanResult {
        let machine = context.machine;
        let mut attributes = self.owner.resolve(context, self.mode)?;
        let (path, found) = self.target(machine, path)?;
        if let Some(found) = &found
            && contents
                .as_ref()
                .map_or(Ok(true), |contents| holds(machine, &path, found, contents))?
        {
            return Ok(set_attributes(&path, attributes, found));
        }
        if found.as_ref().is_some_and(|found| found.kind != Kind::File)
            && let Some(target) = inspect_target(machine, &path)?
        {
            // A file that replaces a link is readable by those who could read what the link led to.
            let owner = if self.owner.is_privileged {
                Attributes::of(&target)
            } else {
                Attributes::default()
            };
            attributes = attributes.or(Attributes {
                mode: Some(target.mode),
                ..owner
            });
        }
        let contents = contents.unwrap_or(Contents::Bytes(Vec::new()));
        let for_parents = Attributes {
            mode: self.directory_mode.or(self.mode.map(directory_mode_for)),
            ..attributes
        };
        let mut actions = if self.parents_are_planned {
            Vec::new()
        } else {
            parents(context, &path, self.make_parents.then_some(for_parents))?
        };
        if let Some((command, directory, suffix)) = self.check.clone().filter(|_| !context.dry_run)
        {
            if !machine.is_live() {
                return Ok(Plan::Deferred(
                    "its `check_cmd` needs the running machine".into(),
                ));
            }
            let attachment = Some(Attachment {
                contents: contents.clone(),
                directory,
                suffix,
                owner: None,
            });
            machine
                .query(&Command {
                    attachment,
                    ..command
                })?
                .or_failure(
                    Reason::CheckFailed,
                    "accept the new",
                    &path.to_string_lossy(),
                )?;
        }
        let mut changes: Changes = found
            .as_ref()
            .map(|found| describe(attributes.lacking_in(found)))
            .unwrap_or_default();
        changes.insert(
            "diff".into(),
            self.difference(context, &path, found.as_ref(), &contents)?
                .into(),
        );
        let summary = format!(
            "{} {}",
            if found.is_some() { "update" } else { "create" },
            path.display()
        );
        if self.backs_up && found.is_some_and(|found| found.kind == Kind::File) {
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
        Ok(Plan::Change(Change {
            summary,
            changes,
            actions,
        }))
    }

    fn difference(
        &self,
        context: &Context<'_>,
        path: &Path,
        found: Option<&Entry>,
        contents: &Contents,
    ) -> Outcome<String> {
        let Some(found) = found.filter(|found| found.kind == Kind::File) else {
            return Ok("New file".into());
        };
        let sources = context.machine.sources()?;
        let small = |contents: &Contents| match contents {
            Contents::Bytes(bytes) => Ok(Some(bytes.clone())),
            Contents::Of(source) => sources
                .size(source)?
                .filter(|size| *size <= MAX_DIFFED_BYTES)
                .map(|_| sources.load(source))
                .transpose(),
        };
        Ok(match (small(&inside(path))?, small(contents)?) {
            (Some(old), Some(new)) => shown_diff(
                self.shows_changes,
                found.mode & self.mode.unwrap_or(found.mode),
                &old,
                &new,
            ),
            _ => "<a large file is replaced>".into(),
        })
    }
}

fn inside(path: &Path) -> Contents {
    Contents::Of(plimsoll_core::machine::Source::Inside(path.to_owned()))
}

fn holds(machine: &dyn Machine, path: &Path, found: &Entry, contents: &Contents) -> Outcome<bool> {
    match contents {
        _ if found.kind != Kind::File => Ok(false),
        Contents::Of(source) => machine.sources()?.same_contents(source, path),
        // A file too large to read cannot be the same as a template's output.
        Contents::Bytes(bytes) => Ok(machine
            .read(path)
            .is_ok_and(|old| old.as_ref() == Some(bytes))),
    }
}
