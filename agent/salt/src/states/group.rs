//! `group.present` and `group.absent`.
//!
//! Copies `present` and `absent` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/group.py>

use std::collections::BTreeSet;

use plimsoll_core::engine::PlanContext;

use super::accounts::{account_name, account_names, account_tool, defer_if_offline, removal};
use super::plan::PlanBuilder;
use super::resource::closure_resource;
use super::{BuildResult, DeclaredState, PlanResult};
use crate::error::bail;
use crate::functions::accounts;

struct GroupState {
    name: String,
    gid: Option<i64>,
    /// All that it is to have.
    members: Option<Vec<String>>,
    add_users: Vec<String>,
    remove_users: Vec<String>,
    system: bool,
    non_unique: bool,
}

/// Builds `group.present`.
pub fn present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("local");

    let group = GroupState {
        name: account_name(&state.name)?,
        gid: params.int("gid")?,
        members: account_names(params, "members")?,
        add_users: account_names(params, "addusers")?.unwrap_or_default(),
        remove_users: account_names(params, "delusers")?.unwrap_or_default(),
        system: params.flag("system", false),
        non_unique: params.flag("non_unique", false),
    };
    if group.contradicts_itself() {
        bail!("give `members`, or `addusers` and `delusers` with no name in both");
    }

    closure_resource(move |context| group.plan(context))
}

/// Builds `group.absent`.
pub fn absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    state.params.accept("local");
    removal(account_name(&state.name)?, "group", "groupdel", Vec::new())
}

impl GroupState {
    fn contradicts_itself(&self) -> bool {
        if self.members.is_some() {
            return !self.add_users.is_empty() || !self.remove_users.is_empty();
        }
        self.add_users
            .iter()
            .any(|user| self.remove_users.contains(user))
    }

    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let name = &self.name;
        let found = accounts::group(context.machine, name)?;

        let mut plan = PlanBuilder::default();
        match &found {
            None => {
                let mut options = self.gid_options();
                if self.system {
                    options.push("--system".into());
                }
                plan.add("group", "new", [account_tool("groupadd", options, name)]);
            }
            Some(found) if self.gid.is_some_and(|gid| gid != i64::from(found.gid)) => {
                let renumber = account_tool("groupmod", self.gid_options(), name);
                plan.add("gid", self.gid, [renumber]);
            }
            Some(_) => {}
        }

        let current: BTreeSet<String> = found.into_iter().flat_map(|group| group.members).collect();
        let desired = self.desired_members(&current);
        if desired != current {
            let desired = Vec::from_iter(desired);
            let options = vec!["--members".to_owned(), desired.join(",")];
            plan.add("members", desired, [account_tool("gpasswd", options, name)]);
        }

        Ok(defer_if_offline(context, plan, "set up the group", name))
    }

    fn gid_options(&self) -> Vec<String> {
        let mut options = Vec::new();
        if let Some(gid) = self.gid {
            options.push(format!("--gid={gid}"));
        }
        if self.non_unique {
            options.push("--non-unique".into());
        }
        options
    }

    fn desired_members(&self, current: &BTreeSet<String>) -> BTreeSet<String> {
        match &self.members {
            Some(members) => members.iter().cloned().collect(),
            None => current
                .iter()
                .chain(&self.add_users)
                .filter(|user| !self.remove_users.contains(user))
                .cloned()
                .collect(),
        }
    }
}
