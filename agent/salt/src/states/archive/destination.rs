//! Compares an archive's members with the directory that they go into.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use plimsoll_core::machine::{
    Action, Archive, ArchiveMember, Attributes, FileKind, Machine, missing_parents,
};
use plimsoll_core::{Failure, Reason};

use crate::functions::is_directory;
use crate::states::RunResult;
use crate::states::file::{set_attributes, walk};
use crate::states::plan::PlanBuilder;

/// The key in `changes` that shows that the archive is extracted.
pub const EXTRACTED_FILES: &str = "extracted_files";

/// The directory to extract into, and what may be done to it.
pub struct Destination {
    pub path: PathBuf,
    /// The only path that gets the state's `user` and `group`, with all that is below it.
    pub enforce_ownership_on: Option<PathBuf>,
    /// The archive must hold a single directory.
    pub enforce_toplevel: bool,
    /// It is extracted even if all its paths exist.
    pub overwrite: bool,
    /// Something of another kind at a member's path is removed.
    pub force: bool,
    /// The archive's top-level paths are removed before it is extracted.
    pub clean: bool,
    /// The whole directory is.
    pub clean_parent: bool,
}

/// How the directory differs from the archive, by paths and kinds alone.
#[derive(Default)]
struct Comparison {
    lacks_a_member: bool,
    wrong_kind: Vec<PathBuf>,
}

impl Destination {
    /// Extracts the archive if need be, and otherwise only mends owners.
    pub fn plan(
        &self,
        machine: &dyn Machine,
        archive: Archive,
        is_outdated: bool,
    ) -> RunResult<PlanBuilder> {
        let members = machine.sources()?.members(&archive)?;
        if members.is_empty() || (self.enforce_toplevel && !has_one_top_directory(&members)) {
            let cause = "the archive has no single top directory; set `enforce_toplevel: False`";
            return Err(Failure::cannot(
                Reason::ArchiveHasNoTop,
                "extract into",
                self.path.display(),
                cause,
            ));
        }

        let comparison = self.compare(machine, &members)?;
        let is_complete = !comparison.lacks_a_member && comparison.wrong_kind.is_empty();
        if is_complete && !self.overwrite && !is_outdated {
            return self.plan_owners(machine, &members, archive.owner);
        }

        let removed = if self.clean_parent {
            vec![self.path.clone()]
        } else if self.clean {
            self.top_level_paths(&members)
        } else {
            comparison.wrong_kind
        };
        self.plan_extraction(machine, archive, members.len(), removed)
    }

    fn plan_extraction(
        &self,
        machine: &dyn Machine,
        archive: Archive,
        member_count: usize,
        removed: Vec<PathBuf>,
    ) -> RunResult<PlanBuilder> {
        let path = &self.path;
        let owner = archive.owner;
        let mut actions: Vec<Action> = removed
            .into_iter()
            .map(|path| Action::Remove { path })
            .collect();

        if self.clean_parent || !is_directory(machine, path)? {
            // Salt gives these directories the state's user, and not its group.
            let attributes = Attributes { gid: None, ..owner };
            actions.extend(missing_parents(machine, path, attributes)?);
            actions.push(Action::MakeDirectory {
                path: path.clone(),
                attributes,
            });
        }

        actions.push(Action::Extract {
            archive,
            path: path.clone(),
        });
        if owner != Attributes::default() && self.enforce_ownership_on.as_ref() == Some(path) {
            actions.push(Action::SetAttributes {
                path: path.clone(),
                attributes: owner,
            });
        }

        let mut plan = PlanBuilder::default();
        plan.add(EXTRACTED_FILES, member_count, actions);
        Ok(plan)
    }

    fn compare(&self, machine: &dyn Machine, members: &[ArchiveMember]) -> RunResult<Comparison> {
        let mut comparison = Comparison::default();
        for member in members {
            let path = self.path.join(&member.path);
            match machine.inspect(&path)? {
                None => comparison.lacks_a_member = true,
                Some(found) if is_of_kind(member, &found.kind) => {}
                Some(_) => {
                    self.check_removable(machine, &path)?;
                    comparison.wrong_kind.push(path);
                }
            }
        }
        Ok(comparison)
    }

    fn check_removable(&self, machine: &dyn Machine, path: &Path) -> RunResult<()> {
        let parent = machine.resolve(path.parent().unwrap_or(path))?;
        if !parent.starts_with(machine.resolve(&self.path)?) {
            let cause = "a link leads it out of the destination";
            return Err(Failure::cannot(
                Reason::UnsafeArchive,
                "extract",
                path.display(),
                cause,
            ));
        }

        if !self.force && !self.clean {
            let cause = "something of another kind is there; set `force: True`";
            return Err(Failure::cannot(
                Reason::WrongFileType,
                "extract",
                path.display(),
                cause,
            ));
        }
        Ok(())
    }

    fn plan_owners(
        &self,
        machine: &dyn Machine,
        members: &[ArchiveMember],
        owner: Attributes,
    ) -> RunResult<PlanBuilder> {
        let mut plan = PlanBuilder::default();
        if owner == Attributes::default() {
            return Ok(plan);
        }

        let tops = match &self.enforce_ownership_on {
            Some(only) => vec![only.clone()],
            None => self.top_level_paths(members),
        };
        for top in tops {
            let Some(found) = machine.inspect(&top)? else {
                continue;
            };
            let below = if found.kind == FileKind::Directory {
                walk(machine, &top, usize::MAX)?
            } else {
                Vec::new()
            };

            for (path, found) in [(top, found)].into_iter().chain(below) {
                plan.include("updated ownership", set_attributes(&path, owner, &found));
            }
        }
        Ok(plan)
    }

    /// Sorted, and each once.
    fn top_level_paths(&self, members: &[ArchiveMember]) -> Vec<PathBuf> {
        let paths: BTreeSet<PathBuf> = members
            .iter()
            .filter_map(|member| member.path.iter().next())
            .map(|top| self.path.join(top))
            .collect();
        paths.into_iter().collect()
    }
}

/// As in Salt, links and members written as `./name` are not counted.
fn has_one_top_directory(members: &[ArchiveMember]) -> bool {
    let mut tops = members
        .iter()
        .filter(|member| !member.is_dotted && !member.is_link && member.path.iter().count() == 1);
    tops.next().is_none_or(|first| first.is_directory) && tops.next().is_none()
}

fn is_of_kind(member: &ArchiveMember, kind: &FileKind) -> bool {
    member.is_directory == (*kind == FileKind::Directory)
        && member.is_link == matches!(kind, FileKind::Link(_))
}
