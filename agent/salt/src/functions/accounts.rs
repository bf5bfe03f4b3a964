//! Users and groups, from the machine's own files.

use std::path::Path;

use plimsoll_core::machine::{Command, Machine};
use plimsoll_core::{Failure, Reason};

/// A line of `/etc/passwd`.
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub gecos: String,
    pub home: String,
    pub shell: String,
}

/// A line of `/etc/group`.
pub struct UnixGroup {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

/// The lines of `/etc/passwd`, `/etc/group` or `/etc/shadow`, cut into fields.
/// A file that does not exist has none.
pub fn read_database(machine: &dyn Machine, database: &str) -> Result<Vec<Vec<String>>, Failure> {
    let bytes = machine
        .read(&Path::new("/etc").join(database))?
        .unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .map(fields)
        .collect())
}

fn fields(line: &str) -> Vec<String> {
    line.split(':').map(str::to_owned).collect()
}

/// By name or number. A directory service is asked only about what the files lack.
fn find(machine: &dyn Machine, database: &str, key: &str) -> Result<Option<Vec<String>>, Failure> {
    for row in read_database(machine, database)? {
        if row[0] == key || row.get(2).is_some_and(|id| id == key) {
            return Ok(Some(row));
        }
    }
    if let Some(row) = getent(machine, database, key)? {
        return Ok(Some(row));
    }

    // Even an empty image has root.
    Ok(match (database, key) {
        ("passwd", "root") => Some(fields("root:x:0:0::/root:/bin/sh")),
        (_, "root") => Some(fields("root:x:0:")),
        _ => None,
    })
}

/// An image, or a machine without `getent`, has only its files. Any other failure to ask, such as
/// a directory service that hangs, does not show that the account is missing.
fn getent(
    machine: &dyn Machine,
    database: &str,
    key: &str,
) -> Result<Option<Vec<String>>, Failure> {
    match machine.query(&Command::new("getent", [database, "--", key])) {
        Ok(answer) => Ok((answer.code == 0).then(|| fields(answer.stdout.trim_end()))),
        Err(failure) if !machine.is_live() || failure.reason == Reason::CommandNotRun => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// By name or number; `None` if there is no such user.
pub fn user(machine: &dyn Machine, key: &str) -> Result<Option<User>, Failure> {
    Ok(find(machine, "passwd", key)?.and_then(to_user))
}

fn to_user(row: Vec<String>) -> Option<User> {
    let [name, _, uid, gid, gecos, home, shell] = row.try_into().ok()?;
    Some(User {
        name,
        uid: uid.parse().ok()?,
        gid: gid.parse().ok()?,
        gecos,
        home,
        shell,
    })
}

/// By name or number; `None` if there is no such group.
pub fn group(machine: &dyn Machine, key: &str) -> Result<Option<UnixGroup>, Failure> {
    Ok(find(machine, "group", key)?.and_then(to_group))
}

fn to_group(row: Vec<String>) -> Option<UnixGroup> {
    let [name, _, gid, members] = row.try_into().ok()?;
    let members = members
        .split(',')
        .filter(|member| !member.is_empty())
        .map(str::to_owned)
        .collect();
    Some(UnixGroup {
        name,
        gid: gid.parse().ok()?,
        members,
    })
}

/// The primary group too.
pub fn groups_of(machine: &dyn Machine, user: &User) -> Result<Vec<UnixGroup>, Failure> {
    let groups = read_database(machine, "group")?
        .into_iter()
        .filter_map(to_group);
    Ok(groups
        .filter(|group| group.gid == user.gid || group.members.contains(&user.name))
        .collect())
}

/// `kind` is `user` or `group`.
pub fn not_found(kind: &str, name: &str) -> Failure {
    Failure::new(
        Reason::UnknownAccount,
        format!("there is no {kind} `{name}`; declare it with `{kind}.present` and require that"),
    )
}
