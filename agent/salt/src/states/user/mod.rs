//! `user.present` and `user.absent`.
//!
//! Copies `present`, `_changes` and `absent` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/user.py>

mod shadow;

use std::path::Path;

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::Machine;
use plimsoll_core::{Failure, Reason};

use self::shadow::ShadowSettings;
use super::accounts::{account_name, account_names, account_tool, defer_if_offline, removal};
use super::plan::PlanBuilder;
use super::resource::closure_resource;
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::bail;
use crate::functions::accounts::{self, User};
use crate::functions::is_directory;

/// The parts of a user's comment, which commas separate.
const GECOS_FIELDS: [&str; 5] = ["fullname", "roomnumber", "workphone", "homephone", "other"];

struct UserState {
    name: String,
    uid: Option<String>,
    /// Salt's `gid`: a name or a number.
    primary_group: Option<String>,
    groups: Option<Vec<String>>,
    /// Joined only if they exist.
    optional_groups: Vec<String>,
    remove_groups: bool,
    home: Option<String>,
    create_home: bool,
    shell: Option<String>,
    /// Those of [`GECOS_FIELDS`] that the state gives.
    gecos: [Option<String>; GECOS_FIELDS.len()],
    shadow: ShadowSettings,
    unique: bool,
    allow_uid_change: bool,
    allow_gid_change: bool,
    system: bool,
    no_log_init: bool,
    /// Whether a new user gets a group of its own name. With `None`, `useradd` decides.
    user_group: Option<bool>,
}

/// A long option of `useradd` and `usermod`, and its value.
type UserOption = (&'static str, String);

/// Builds `user.present`.
pub fn present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("local win_homedrive win_profile win_logonscript win_description");

    let user = UserState {
        user_group: params.switch("usergroup").filter(|_| !params.has("gid")),
        create_home: params.flag("createhome", true),
        system: params.flag("system", false),
        no_log_init: params.flag("nologinit", false),
        name: account_name(&state.name)?,
        uid: params.int("uid")?.map(|uid| uid.to_string()),
        primary_group: params.text("gid"),
        groups: account_names(params, "groups")?,
        optional_groups: account_names(params, "optional_groups")?.unwrap_or_default(),
        remove_groups: params.flag("remove_groups", true),
        home: params.nonempty("home"),
        shell: params.nonempty("shell"),
        gecos: GECOS_FIELDS.map(|field| params.text(field)),
        shadow: ShadowSettings::read(state)?,
        unique: params.flag("unique", true),
        allow_uid_change: params.flag("allow_uid_change", false),
        allow_gid_change: params.flag("allow_gid_change", false),
    };

    let [parts @ .., _other] = &user.gecos;
    if parts.iter().flatten().any(|part| part.contains(',')) {
        bail!("`fullname`, `roomnumber` and the phone numbers cannot hold a comma");
    }
    closure_resource(move |context| user.plan(context))
}

/// Builds `user.absent`.
pub fn absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("local");

    let mut options = Vec::new();
    if params.flag("purge", false) {
        options.push("--remove".into());
    }
    if params.flag("force", false) {
        options.push("--force".into());
    }
    removal(account_name(&state.name)?, "passwd", "userdel", options)
}

impl UserState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let machine = context.machine;
        let name = &self.name;
        let found = accounts::user(machine, name)?;
        let differences = self.differences(machine, found.as_ref())?;
        let mut options = self.command_line(&differences, found.is_none());

        let mut plan = PlanBuilder::default();
        let verb = if let Some(user) = &found {
            self.check_renumbering(&differences)?;
            if !options.is_empty() {
                let usermod = account_tool("usermod", options.clone(), name);
                plan.add("user", options, [usermod]);
            }
            self.plan_home(machine, user, &mut plan)?;
            "update the user"
        } else {
            options.extend(self.creation_flags());
            plan.add("user", "new", [account_tool("useradd", options, name)]);
            "add the user"
        };

        self.shadow
            .plan(machine, name, found.is_none(), &mut plan)?;
        Ok(defer_if_offline(context, plan, verb, name))
    }

    /// What the state gives and the user lacks.
    fn differences(
        &self,
        machine: &dyn Machine,
        found: Option<&User>,
    ) -> RunResult<Vec<UserOption>> {
        let gid = self.desired_gid(machine, found.is_none())?;
        let groups = self.changed_groups(machine, found)?;
        let comment = self.changed_comment(found.map_or("", |user| &user.gecos));

        let fields = [
            ("uid", &self.uid, found.map(|user| user.uid.to_string())),
            ("gid", &gid, found.map(|user| user.gid.to_string())),
            ("home", &self.home, found.map(|user| user.home.clone())),
            ("shell", &self.shell, found.map(|user| user.shell.clone())),
            ("comment", &comment, None),
        ];
        let mut differences = Vec::new();
        for (option, desired, current) in fields {
            if let Some(desired) = desired
                && Some(desired) != current.as_ref()
            {
                differences.push((option, desired.clone()));
            }
        }

        if let Some(groups) = groups {
            differences.push(("groups", groups.join(",")));
        }
        Ok(differences)
    }

    /// The whole comment, if a part of it is to change. The parts that the state leaves out stay.
    fn changed_comment(&self, current: &str) -> Option<String> {
        let mut old: Vec<&str> = current.splitn(GECOS_FIELDS.len(), ',').collect();
        old.resize(GECOS_FIELDS.len(), "");

        let parts = self.gecos.iter().zip(&old);
        let new: Vec<&str> = parts
            .map(|(given, old)| given.as_deref().unwrap_or(old))
            .collect();
        (new != old).then(|| new.join(",").trim_end_matches(',').to_owned())
    }

    /// A group that does not exist stays a name, since an earlier state may be about to make it.
    fn desired_gid(&self, machine: &dyn Machine, is_new: bool) -> RunResult<Option<String>> {
        // `useradd` would fail to make a group of the user's name that is there already.
        let joins_own = is_new
            && self.user_group != Some(true)
            && self
                .groups
                .as_ref()
                .is_some_and(|groups| groups.contains(&self.name));
        let group = match &self.primary_group {
            Some(group) => group,
            None if joins_own => &self.name,
            None => return Ok(None),
        };

        Ok(Some(match accounts::group(machine, group)? {
            Some(found) => found.gid.to_string(),
            None => group.clone(),
        }))
    }

    /// The supplementary groups to have, if they are not those that it has.
    fn changed_groups(
        &self,
        machine: &dyn Machine,
        found: Option<&User>,
    ) -> RunResult<Option<Vec<String>>> {
        let mut primary = None;
        let mut current = Vec::new();
        if let Some(user) = found {
            for group in accounts::groups_of(machine, user)? {
                if group.gid == user.gid && primary.is_none() {
                    primary = Some(group.name.clone());
                }
                if group.members.contains(&self.name) {
                    current.push(group.name);
                }
            }
        }

        let mut desired = self.groups.clone().unwrap_or_default();
        for name in &self.optional_groups {
            desired.extend(accounts::group(machine, name)?.map(|group| group.name));
        }
        let names_none = self.groups.is_none() && desired.is_empty();
        if names_none || !self.remove_groups {
            desired.extend(current.clone());
        }

        for names in [&mut desired, &mut current] {
            names.sort();
            names.dedup();
        }

        // As in Salt, it makes no difference whether the primary group is listed.
        let is_supplementary = |name: &&String| Some(*name) != primary.as_ref();
        let current = current.iter().filter(is_supplementary);
        let is_same = current.eq(desired.iter().filter(is_supplementary));
        Ok((!is_same).then_some(desired))
    }

    fn command_line(&self, differences: &[UserOption], is_new: bool) -> Vec<String> {
        let mut words = Vec::new();
        for (option, value) in differences {
            words.push(match *option {
                // The one option that the two tools spell differently.
                "home" if is_new => format!("--home-dir={value}"),
                _ => format!("--{option}={value}"),
            });
        }

        if !self.unique && differences.iter().any(|(option, _)| *option == "uid") {
            words.push("--non-unique".into());
        }
        words
    }

    /// The options that only `useradd` has.
    fn creation_flags(&self) -> impl Iterator<Item = String> {
        let flags = [
            (self.system, "--system"),
            (self.no_log_init, "--no-log-init"),
            (self.user_group == Some(true), "--user-group"),
            (self.user_group == Some(false), "--no-user-group"),
            (self.create_home, "--create-home"),
            (!self.create_home, "--no-create-home"),
        ];
        flags
            .into_iter()
            .filter(|(is_set, _)| *is_set)
            .map(|(_, flag)| flag.to_owned())
    }

    fn check_renumbering(&self, differences: &[UserOption]) -> RunResult<()> {
        for (id, is_allowed) in [
            ("uid", self.allow_uid_change),
            ("gid", self.allow_gid_change),
        ] {
            if !is_allowed && differences.iter().any(|(option, _)| *option == id) {
                let action = format!("change the {id} of");
                let cause =
                    format!("its files would keep the old one; set `allow_{id}_change: True`");
                return Err(Failure::cannot(
                    Reason::AccountConflict,
                    &action,
                    &self.name,
                    cause,
                ));
            }
        }
        Ok(())
    }

    /// Makes the home of a user that exists. `useradd` makes that of a new one.
    fn plan_home(
        &self,
        machine: &dyn Machine,
        user: &User,
        plan: &mut PlanBuilder,
    ) -> RunResult<()> {
        let home = self.home.as_ref().unwrap_or(&user.home);
        let path = Path::new(home);
        if !self.create_home || !path.is_absolute() || is_directory(machine, path)? {
            return Ok(());
        }

        let options = vec![
            "-d".to_owned(),
            format!("--owner={}", self.name),
            format!("--group={}", user.gid),
            "--".to_owned(),
        ];
        plan.add("home", "new", [account_tool("install", options, home)]);
        Ok(())
    }
}
