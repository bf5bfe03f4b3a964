//! The `user` states and `group.absent`, through the shadow tools.

use plimsoll_core::machine::{Action, Command, Machine};
use plimsoll_core::resource::{Context, Plan};
use plimsoll_core::{Failure, Reason};

use super::{BuildResult, DeclaredState, PlanBuilder, PlanResult, closure_resource, deferred};
use crate::error::{Result, bail};
use crate::functions::accounts::{self, User};
use crate::functions::is_directory;
use crate::lowstate::StateParams;
use crate::python::string_list;

type Outcome<T> = std::result::Result<T, Failure>;

/// Each argument, its flag for `chage`, and its field in `/etc/shadow`.
const AGING: [(&str, &str, usize); 5] = [
    ("mindays", "-m", 3),
    ("maxdays", "-M", 4),
    ("warndays", "-W", 5),
    ("inactdays", "-I", 6),
    ("expire", "-E", 7),
];

pub(super) fn checked(name: &str) -> Result<String> {
    if name.is_empty()
        || name.starts_with('-')
        || name.contains(|c: char| c.is_whitespace() || c.is_control() || ":,/".contains(c))
    {
        bail!("{name:?} cannot name a user or a group");
    }
    Ok(name.to_owned())
}

pub(super) fn names(params: &StateParams, key: &'static str) -> Result<Option<Vec<String>>> {
    params
        .take(key)
        .given()
        .map(|names| {
            string_list(names)
                .iter()
                .map(|name| checked(name))
                .collect()
        })
        .transpose()
}

pub(super) fn tool(program: &str, options: impl IntoIterator<Item = String>, name: &str) -> Action {
    Action::Tool(Command::new(
        program,
        options.into_iter().chain([name.to_owned()]),
    ))
}

/// An offline root's accounts can be read, but not changed.
pub(super) fn conclude(context: &Context<'_>, work: PlanBuilder, verb: &str, name: &str) -> Plan {
    if context.machine.is_live() || work.actions.is_empty() {
        work.into_plan(verb, name)
    } else {
        deferred()
    }
}

struct Wanted {
    name: String,
    uid: Option<String>,
    primary: Option<String>,
    groups: Option<Vec<String>>,
    optional_groups: Vec<String>,
    removes_groups: bool,
    home: Option<String>,
    makes_home: bool,
    shell: Option<String>,
    full_name: Option<String>,
    password: Option<String>,
    enforces_password: bool,
    aging: Vec<(&'static str, usize, String)>,
    shares_uid: bool,
    may_change: [bool; 2],
    /// For `useradd`.
    creation_flags: Vec<String>,
}

pub(super) fn user(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("local win_homedrive win_profile win_logonscript win_description");
    let (own_group, makes_home) = (
        params.switch("usergroup").filter(|_| !params.has("gid")),
        params.flag("createhome", true),
    );
    let flags = [
        (params.flag("system", false), "--system"),
        (params.flag("nologinit", false), "--no-log-init"),
        (own_group == Some(true), "--user-group"),
        (own_group == Some(false), "--no-user-group"),
        (
            true,
            if makes_home {
                "--create-home"
            } else {
                "--no-create-home"
            },
        ),
    ];
    let wanted = Wanted {
        name: checked(&state.name)?,
        uid: params.int("uid")?.map(|uid| uid.to_string()),
        primary: params.text("gid"),
        groups: names(params, "groups")?,
        optional_groups: names(params, "optional_groups")?.unwrap_or_default(),
        removes_groups: params.flag("remove_groups", true),
        home: params.nonempty("home"),
        makes_home,
        shell: params.nonempty("shell"),
        full_name: params.text("fullname"),
        password: params.nonempty("password"),
        enforces_password: params.flag("enforce_password", true),
        aging: AGING
            .into_iter()
            .filter_map(|(key, flag, field)| Some((flag, field, params.text(key)?)))
            .collect(),
        shares_uid: !params.flag("unique", true),
        may_change: ["allow_uid_change", "allow_gid_change"].map(|key| params.flag(key, false)),
        creation_flags: flags
            .into_iter()
            .filter(|(set, _)| *set)
            .map(|(_, flag)| flag.to_owned())
            .collect(),
    };
    if wanted
        .password
        .as_ref()
        .is_some_and(|hash| hash.contains([':', '\n']))
    {
        bail!("`password` must be a hash as in /etc/shadow");
    }
    closure_resource(move |context| wanted.plan(context))
}

impl Wanted {
    fn plan(&self, context: &Context<'_>) -> PlanResult {
        let (machine, mut work) = (context.machine, PlanBuilder::default());
        let found = accounts::user(machine, &self.name)?;
        let options = self.differences(machine, found.as_ref())?;
        let spelled = |(option, value): &(&str, String)| match *option {
            "home" if found.is_none() => format!("--home-dir={value}"),
            _ => format!("--{option}={value}"),
        };
        let mut described: Vec<String> = options.iter().map(spelled).collect();
        if self.shares_uid && options.iter().any(|(option, _)| *option == "uid") {
            described.push("--non-unique".into());
        }
        for (option, allowed) in ["uid", "gid"].into_iter().zip(self.may_change) {
            if found.is_some() && !allowed && options.iter().any(|(changed, _)| *changed == option)
            {
                let cause =
                    format!("its files would keep the old one; set `allow_{option}_change: True`");
                return Err(Failure::cannot(
                    Reason::AccountConflict,
                    &format!("change the {option} of"),
                    &self.name,
                    cause,
                ));
            }
        }
        match &found {
            None => work.add(
                "user",
                "new",
                [tool(
                    "useradd",
                    described.into_iter().chain(self.creation_flags.clone()),
                    &self.name,
                )],
            ),
            Some(_) if !described.is_empty() => work.add(
                "user",
                described.clone(),
                [tool("usermod", described, &self.name)],
            ),
            Some(_) => {}
        }
        if let Some(user) = found.as_ref().filter(|_| self.makes_home) {
            let home = std::path::Path::new(self.home.as_ref().unwrap_or(&user.home));
            if home.is_absolute() && !is_directory(machine, home)? {
                let install = [
                    "-d".to_owned(),
                    format!("--owner={}", self.name),
                    format!("--group={}", user.gid),
                    "--".into(),
                ];
                work.add(
                    "home",
                    "new",
                    [tool("install", install, &home.to_string_lossy())],
                );
            }
        }
        self.plan_shadow(machine, found.is_none(), &mut work)?;
        Ok(conclude(
            context,
            work,
            if found.is_some() {
                "update the user"
            } else {
                "add the user"
            },
            &self.name,
        ))
    }

    /// As long options of `useradd` and `usermod`.
    fn differences(
        &self,
        machine: &dyn Machine,
        found: Option<&User>,
    ) -> Outcome<Vec<(&'static str, String)>> {
        // `useradd` would fail to make a group of the user's name.
        let joins_own = found.is_none()
            && self
                .groups
                .iter()
                .flatten()
                .any(|group| *group == self.name);
        let gid = self
            .primary
            .as_ref()
            .or(Some(&self.name)
                .filter(|_| joins_own && !self.creation_flags.contains(&"--user-group".into())))
            .map(|key| {
                accounts::group(machine, key)
                    .map(|group| group.map_or(key.clone(), |group| group.gid.to_string()))
            })
            .transpose()?;
        let (groups, had) = self.memberships(machine, found)?;
        let fields = [
            (
                "uid",
                self.uid.clone(),
                found.map(|user| user.uid.to_string()),
            ),
            ("gid", gid, found.map(|user| user.gid.to_string())),
            (
                "home",
                self.home.clone(),
                found.map(|user| user.home.clone()),
            ),
            (
                "shell",
                self.shell.clone(),
                found.map(|user| user.shell.clone()),
            ),
            (
                "comment",
                self.full_name.clone(),
                found
                    .and_then(|user| user.gecos.split(',').next())
                    .map(str::to_owned),
            ),
            ("groups", Some(groups.join(",")), Some(had.join(","))),
        ];
        Ok(fields
            .into_iter()
            .filter_map(|(option, wanted, found)| {
                Some((
                    option,
                    wanted.filter(|wanted| Some(wanted) != found.as_ref())?,
                ))
            })
            .collect())
    }

    /// The supplementary groups to have, and those that it has.
    fn memberships(
        &self,
        machine: &dyn Machine,
        found: Option<&User>,
    ) -> Outcome<(Vec<String>, Vec<String>)> {
        let all = found
            .map(|user| accounts::groups_of(machine, user))
            .transpose()?
            .unwrap_or_default();
        let primary = all
            .iter()
            .find(|group| Some(group.gid) == found.map(|user| user.gid))
            .map(|group| group.name.clone());
        let mut had: Vec<String> = all
            .into_iter()
            .filter(|group| group.members.contains(&self.name))
            .map(|group| group.name)
            .collect();
        let mut wanted = self.groups.clone().unwrap_or_default();
        for name in &self.optional_groups {
            wanted.extend(accounts::group(machine, name)?.map(|group| group.name));
        }
        if wanted.is_empty() && self.groups.is_none() || !self.removes_groups {
            wanted.extend(had.clone());
        }
        for names in [&mut wanted, &mut had] {
            names.sort();
            names.dedup();
        }
        // As in Salt, it makes no difference whether the primary group is listed.
        let secondary = |names: &[String]| {
            names
                .iter()
                .filter(|name| Some(*name) != primary.as_ref())
                .cloned()
                .collect::<Vec<_>>()
        };
        Ok((
            if secondary(&wanted) == secondary(&had) {
                had.clone()
            } else {
                wanted
            },
            had,
        ))
    }

    fn plan_shadow(
        &self,
        machine: &dyn Machine,
        is_new: bool,
        work: &mut PlanBuilder,
    ) -> Outcome<()> {
        if self.password.is_none() && self.aging.is_empty() {
            return Ok(());
        }
        let row = accounts::read_database(machine, "shadow")?
            .into_iter()
            .find(|row| row[0] == self.name)
            .unwrap_or_default();
        let is_unset = is_new || row.get(1).is_none_or(|hash| hash.is_empty() || hash == "!");
        if let Some(hash) = self
            .password
            .as_ref()
            .filter(|hash| row.get(1) != Some(hash) && (self.enforces_password || is_unset))
        {
            // On standard input, where other users cannot see it.
            work.add(
                "password",
                "<hidden>",
                [Action::Tool(Command {
                    input: Some(format!("{}:{hash}\n", self.name)),
                    ..Command::new("chpasswd", ["-e"])
                })],
            );
        }
        let differs = |(_, field, days): &&(&str, usize, String)| {
            row.get(*field)
                .map(|old| if old.is_empty() { "-1" } else { old })
                != Some(days)
        };
        let options: Vec<String> = self
            .aging
            .iter()
            .filter(differs)
            .flat_map(|(flag, _, days)| [(*flag).to_owned(), days.clone()])
            .collect();
        if !options.is_empty() {
            work.add(
                "aging",
                options.clone(),
                [tool("chage", options, &self.name)],
            );
        }
        Ok(())
    }
}

pub(super) fn absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (params, name, is_user) = (
        state.params,
        checked(&state.name)?,
        *state.chunk.module == *"user",
    );
    params.accept("local");
    let flags = [("purge", "--remove"), ("force", "--force")]
        .into_iter()
        .filter(|(key, _)| is_user && params.flag(key, false));
    let flags: Vec<String> = flags.map(|(_, flag)| flag.to_owned()).collect();
    closure_resource(move |context| {
        let mut work = PlanBuilder::default();
        if accounts::read_database(context.machine, if is_user { "passwd" } else { "group" })?
            .iter()
            .any(|row| row[0] == name)
        {
            work.add(
                &name,
                "removed",
                [tool(
                    if is_user { "userdel" } else { "groupdel" },
                    flags.clone(),
                    &name,
                )],
            );
        }
        Ok(conclude(context, work, "remove", &name))
    })
}
