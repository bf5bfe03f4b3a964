//! Functions that look at the machine.

use std::path::Path;

use plimsoll_core::machine::{Machine, SysctlName};
use plimsoll_core::systemd::UnitName;

use super::{RenderSession, accounts, cmd, dig, files};
use crate::error::Result;
use crate::python::{CallArgs, Dict, Value};
use crate::tree::Tree;

/// Parted by spaces.
pub const NAMES: &str = "cmd.run cmd.shell cmd.run_stdout cmd.run_stderr cmd.run_all cmd.retcode cmd.which cmd.has_exec \
    file.file_exists file.directory_exists file.is_link file.readlink file.read file.readdir file.search file.contains \
    file.get_hash file.get_mode hashutil.digest_file hashutil.base64_encodefile user.info user.list_users \
    user.list_groups user.primary_group group.info pkg.version pkg.list_pkgs service.available service.missing \
    service.status service.enabled service.disabled sysctl.get kmod.is_loaded mount.is_mounted environ.get \
    environ.has_value cmd.which_bin file.get_user file.get_group file.get_uid file.get_gid file.user_to_uid \
    file.group_to_gid";

/// Calls one of [`NAMES`], or of [`dig::NAMES`].
pub fn call(session: &mut RenderSession<'_>, name: &str, args: &CallArgs) -> Result<Value> {
    let machine = session.machine()?;
    let (module, function) = name.split_once('.').unwrap_or_default();

    Ok(match (module, function) {
        ("cmd", _) => cmd::call(session, function, args)?,
        ("dig", _) => dig::call(machine, function, args)?,
        // Salt answers `''` for an account that does not exist.
        ("file", "user_to_uid") => accounts::user(machine, &sole_text(args, "user")?)?
            .map_or("".into(), |user| user.uid.into()),
        ("file", "group_to_gid") => accounts::group(machine, &sole_text(args, "group")?)?
            .map_or("".into(), |group| group.gid.into()),
        ("file" | "hashutil", _) => files::call(machine, function, args)?,
        ("user", "list_users") => {
            let rows = accounts::read_database(machine, "passwd")?;
            rows.into_iter().map(|mut row| row.swap_remove(0)).collect()
        }
        ("user", _) => describe_user(machine, function, &sole_text(args, "name")?)?,
        ("group", _) => group_info(machine, &sole_text(args, "name")?)?.into(),
        ("pkg", "version") => {
            // Salt answers `''` for a package that is not installed.
            let version = machine.packages()?.remove(&sole_text(args, "name")?);
            version.unwrap_or_default().into()
        }
        ("pkg", _) => {
            let packages = machine.packages()?;
            args.bind([])?;
            packages.into_iter().collect::<Dict>().into()
        }
        ("service", _) => service_is(machine, function, sole_text(args, "name")?)?.into(),
        ("sysctl", _) => {
            // A key that the kernel lacks has no value; a failed read is an error.
            let key = SysctlName::try_from(sole_text(args, "name")?)?;
            let value = machine.read_text(&key.path())?.unwrap_or_default();
            value.trim_end().into()
        }
        ("kmod", _) => {
            let module = sole_text(args, "mod")?.replace('-', "_");
            has_row(machine, "/proc/modules", 0, &module)?.into()
        }
        ("mount", _) => has_row(machine, "/proc/self/mounts", 1, &sole_text(args, "name")?)?.into(),
        _ => environ(session.tree, function, args)?,
    })
}

/// The one argument of a function that takes no other.
fn sole_text(args: &CallArgs, parameter: &'static str) -> Result<String> {
    let [value] = args.bind([parameter])?;
    value.text()
}

fn service_is(machine: &dyn Machine, function: &str, name: String) -> Result<bool> {
    let unit = machine.unit(&UnitName::try_from(name)?)?;
    let is_enabled = unit.found && !unit.masked && unit.enabled != Some(false);

    Ok(match function {
        "available" => unit.found,
        "missing" => !unit.found,
        "status" => unit.active,
        "enabled" => is_enabled,
        _ => !is_enabled,
    })
}

fn environ(tree: &Tree, function: &str, args: &CallArgs) -> Result<Value> {
    let environment = &tree.input.environment;
    if function == "has_value" {
        let [key, wanted] = args.bind(["key", "value"])?;
        let Some(found) = environment.get(key.str()?) else {
            return Ok(false.into());
        };
        return Ok(wanted
            .given()
            .is_none_or(|wanted| wanted.as_str() == Some(found))
            .into());
    }

    let [key, default] = args.bind(["key", "default"])?;
    let found = environment.get(key.str()?).cloned();
    Ok(found.map_or_else(|| default.or(""), Value::from))
}

/// A table that does not exist, as in an image, has no rows. One that cannot be read is an error.
fn has_row(machine: &dyn Machine, table: &str, column: usize, wanted: &str) -> Result<bool> {
    let rows = machine.read_text(Path::new(table))?.unwrap_or_default();
    Ok(rows
        .lines()
        .any(|row| row.split(' ').nth(column) == Some(wanted)))
}

/// Empty for a group that does not exist, as in Salt.
fn group_info(machine: &dyn Machine, name: &str) -> Result<Dict> {
    let Some(group) = accounts::group(machine, name)? else {
        return Ok(Dict::default());
    };

    let members = group.members.into_iter().collect();
    Ok(Dict::from_iter([
        ("name", group.name.into()),
        ("passwd", "x".into()),
        ("gid", Value::from(group.gid)),
        ("members", members),
    ]))
}

/// <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/useradd.py>
fn describe_user(machine: &dyn Machine, function: &str, name: &str) -> Result<Value> {
    let Some(user) = accounts::user(machine, name)? else {
        return Ok(if function == "info" {
            Dict::default().into()
        } else {
            Vec::new().into()
        });
    };

    let mut groups = accounts::groups_of(machine, &user)?;
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    let names: Value = groups.iter().map(|group| group.name.as_str()).collect();

    Ok(match function {
        "list_groups" => names,
        "primary_group" => {
            let primary = groups.into_iter().find(|group| group.gid == user.gid);
            primary.map(|group| group.name).into()
        }
        _ => user_info(&user, names).into(),
    })
}

fn user_info(user: &accounts::User, groups: Value) -> Dict {
    const GECOS_FIELDS: [&str; 5] = ["fullname", "roomnumber", "workphone", "homephone", "other"];

    let info = Dict::from_iter([
        ("name", &*user.name),
        ("home", &user.home),
        ("shell", &user.shell),
        ("passwd", "x"),
    ]);

    let gecos = user.gecos.splitn(5, ',').chain(std::iter::repeat(""));
    info.update(&GECOS_FIELDS.into_iter().zip(gecos).collect());

    info.set("uid", user.uid);
    info.set("gid", user.gid);
    info.set("groups", groups);
    info
}
