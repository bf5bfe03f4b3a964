//! A file's user, group and mode.
//!
//! Copies `check_perms` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>

use std::path::Path;

use plimsoll_core::engine::{PlanContext, PlannedChange, ResourcePlan};
use plimsoll_core::machine::{Action, Attributes, Entry};
use plimsoll_core::resource::attribute_changes;

use super::paths::is_link;
use crate::functions::accounts;
use crate::python::Value;
use crate::states::plan::unchanged;
use crate::states::{DeclaredState, RunResult};

/// In a dry run, stands for an account that an earlier state may have been about to make.
const ID_TO_COME: u32 = u32::MAX;

/// A state's `user` and `group`, as names or numbers. They are looked up when it runs.
#[derive(Clone, Default)]
pub struct FileOwner {
    user: Value,
    group: Value,
    /// plimsoll itself runs as root.
    pub is_privileged: bool,
}

impl FileOwner {
    /// `owner` is the older name of `user`.
    pub fn read(state: &DeclaredState<'_, '_>) -> Self {
        let mut user = state.params.take("user");
        if user.given().is_none() {
            user = state.params.take("owner");
        }

        Self {
            user,
            group: state.params.take("group"),
            is_privileged: state.tree.input.uid == 0,
        }
    }

    /// The IDs that the state names, together with `mode`. What it does not name is `None`.
    pub fn resolve(&self, context: &PlanContext<'_>, mode: Option<u32>) -> RunResult<Attributes> {
        Ok(Attributes {
            mode,
            uid: self.id(context, "user", &self.user)?,
            gid: self.id(context, "group", &self.group)?,
        })
    }

    /// For links and copies, whose user is root unless one is named, and whose group is then that
    /// user's own.
    pub fn resolve_with_defaults(
        &self,
        context: &PlanContext<'_>,
        mode: Option<u32>,
    ) -> RunResult<Attributes> {
        let Attributes { uid, mut gid, .. } = self.resolve(context, mode)?;
        if let (Some(uid), None) = (uid, gid) {
            gid = accounts::user(context.machine, &uid.to_string())?.map(|user| user.gid);
        }

        let root = self.is_privileged.then_some(0);
        Ok(Attributes {
            mode,
            uid: uid.or(root),
            gid: gid.or(root),
        })
    }

    fn id(&self, context: &PlanContext<'_>, kind: &str, name: &Value) -> RunResult<Option<u32>> {
        let machine = context.machine;
        if name.given().is_none() || name.as_str() == Some("") {
            return Ok(None);
        }
        // Only root can give files away, and an offline root is to need no privileges.
        if !self.is_privileged && !machine.is_live() {
            return Ok(None);
        }

        let name = name.to_string();
        let id = match name.parse() {
            Ok(id) => Some(id),
            Err(_) if kind == "user" => accounts::user(machine, &name)?.map(|user| user.uid),
            Err(_) => accounts::group(machine, &name)?.map(|group| group.gid),
        };

        match id {
            Some(id) => Ok(Some(id)),
            None if context.dry_run => Ok(Some(ID_TO_COME)),
            None => Err(accounts::not_found(kind, &name)),
        }
    }
}

/// Whoever may do anything with a file may enter the directories made for it.
pub fn directory_mode_for(file_mode: u32) -> u32 {
    let mut mode = file_mode & 0o777;
    for (any_right, search) in [(0o700, 0o100), (0o070, 0o010), (0o007, 0o001)] {
        if file_mode & any_right != 0 {
            mode |= search;
        }
    }
    mode
}

/// Gives `found`, which is at `path`, what it lacks of `wanted`. A link has no mode to set.
pub fn set_attributes(path: &Path, mut wanted: Attributes, found: &Entry) -> ResourcePlan {
    if is_link(found) {
        wanted.mode = None;
    }

    let lacking = wanted.lacking_in(found);
    if lacking == Attributes::default() {
        return unchanged(&path.display());
    }

    // The mode is set again too, because a change of owner clears its set-id bits.
    let attributes = Attributes {
        mode: wanted.mode,
        ..lacking
    };
    ResourcePlan::Change(PlannedChange {
        summary: format!("set the mode and owner of {}", path.display()),
        changes: attribute_changes(lacking),
        actions: vec![Action::SetAttributes {
            path: path.to_owned(),
            attributes,
        }],
    })
}
