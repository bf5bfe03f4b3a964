//! The `file` states, and what they share: owners, modes and parents.

mod block;
mod cleaning;
mod directory;
pub mod edit;
mod entries;
mod lines;
mod managed;
mod placement;
mod recurse;
mod serialize;

use std::path::Path;

use plimsoll_core::machine::{Action, Attributes, Entry, Kind};
use plimsoll_core::resource::{Change, Context, Plan, describe, diff, missing_parents};
use plimsoll_core::{Failure, Reason};

pub(super) use block::blockreplace;
pub(super) use cleaning::walk;
pub(super) use directory::directory;
pub(super) use entries::{absent, copy, presence, rename, symlink, touch};
pub(super) use lines::{keyvalue, line};
pub(super) use managed::managed;
use placement::Placement;
pub(super) use recurse::recurse;
pub(super) use serialize::serialize;

use super::DeclaredState;
use crate::functions::{accounts, is_directory};
use crate::python::Value;

type Outcome<T> = std::result::Result<T, Failure>;

const HIDDEN: &str = "<contents hidden>";

#[derive(Clone, Default)]
pub struct FileOwner {
    user: Value,
    group: Value,
    is_privileged: bool,
}

impl FileOwner {
    pub(super) fn read(state: &DeclaredState<'_, '_>) -> Self {
        let user = state.params.take("user");
        let user = if user.given().is_some() {
            user
        } else {
            state.params.take("owner")
        };
        Self {
            user,
            group: state.params.take("group"),
            is_privileged: state.tree.input.uid == 0,
        }
    }

    /// Only root can give files away, and an offline root is to need no privileges.
    pub fn resolve(&self, context: &Context<'_>, mode: Option<u32>) -> Outcome<Attributes> {
        let machine = context.machine;
        let id = |kind: &str, name: &Value| {
            let Some(name) = name
                .given()
                .filter(|name| name.as_str() != Some(""))
                .filter(|_| self.is_privileged || machine.is_live())
            else {
                return Ok(None);
            };
            let key = name.to_string();
            let known = match (key.parse().ok(), kind) {
                (Some(id), _) => Some(id),
                (_, "user") => accounts::user(machine, &key)?.map(|user| user.uid),
                _ => accounts::group(machine, &key)?.map(|group| group.gid),
            };
            // In a dry run an earlier state may have been about to make it.
            known
                .or(context.dry_run.then_some(u32::MAX))
                .map(Some)
                .ok_or_else(|| accounts::not_found(kind, &key))
        };
        Ok(Attributes {
            mode,
            uid: id("user", &self.user)?,
            gid: id("group", &self.group)?,
        })
    }

    /// For links and copies, whose user is root unless one is named, and whose group is then that user's own.
    fn resolve_whole(&self, context: &Context<'_>, mode: Option<u32>) -> Outcome<Attributes> {
        let named = self.resolve(context, mode)?;
        let gid = match (named.gid, named.uid) {
            (None, Some(uid)) => {
                accounts::user(context.machine, &uid.to_string())?.map(|user| user.gid)
            }
            (gid, _) => gid,
        };
        let root = self.is_privileged.then_some(0);
        Ok(Attributes {
            mode,
            uid: named.uid.or(root),
            gid: gid.or(root),
        })
    }
}

/// The directories to make above a path. Only a real run fails for want of them.
pub fn parents(
    context: &Context<'_>,
    path: &Path,
    make_with: Option<Attributes>,
) -> Outcome<Vec<Action>> {
    let parent = path.parent().unwrap_or(path);
    match make_with {
        _ if is_directory(context.machine, parent)? => Ok(Vec::new()),
        Some(attributes) => missing_parents(context.machine, path, attributes),
        None if context.dry_run => Ok(Vec::new()),
        None => Err(Failure::cannot(
            Reason::ParentMissing,
            "create",
            path.display(),
            format!(
                "there is no directory {}; set `makedirs: True`",
                parent.display()
            ),
        )),
    }
}

/// Whoever may do anything with a file may enter the directories made for it.
fn directory_mode_for(file_mode: u32) -> u32 {
    [0, 3, 6]
        .into_iter()
        .filter(|shift| (file_mode >> shift) & 7 != 0)
        .fold(file_mode & 0o777, |mode, shift| mode | 1 << shift)
}

pub fn set_attributes(path: &Path, wanted: Attributes, found: &Entry) -> Plan {
    let wanted = Attributes {
        mode: wanted.mode.filter(|_| !matches!(found.kind, Kind::Link(_))),
        ..wanted
    };
    let lacking = wanted.lacking_in(found);
    if lacking == Attributes::default() {
        return Plan::Holds(format!("{} is as declared", path.display()));
    }
    // The mode is set again too, because a change of owner clears its set-id bits.
    let actions = vec![Action::SetAttributes {
        path: path.to_owned(),
        attributes: Attributes {
            mode: wanted.mode,
            ..lacking
        },
    }];
    Plan::Change(Change {
        summary: format!("set the mode and owner of {}", path.display()),
        changes: describe(lacking),
        actions,
    })
}

fn wrong_kind(path: &Path, wanted: &str) -> Failure {
    Failure::cannot(
        Reason::WrongFileType,
        "manage",
        path.display(),
        format!("it is not {wanted}; move it aside"),
    )
}

/// The diff of a file that others may not read is kept out of reports.
fn shown_diff(visible: bool, mode: u32, old: &[u8], new: &[u8]) -> String {
    if visible && mode & 0o004 != 0 {
        diff(old, new)
    } else {
        HIDDEN.to_owned()
    }
}
