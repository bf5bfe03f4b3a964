//! Users and groups, from the machine's own files.

use std::path::Path;

use plimsoll_core::machine::{Command, Machine};
use plimsoll_core::{Failure, Reason};

pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub gecos: String,
    pub home: String,
    pub shell: String,
}

pub struct Group {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

/// The lines of `/etc/passwd`, `/etc/group` or `/etc/shadow`, cut into fields.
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
    let is_wanted = |row: &Vec<String>| row[0] == key || row.get(2).is_some_and(|id| id == key);
    if let Some(row) = read_database(machine, database)?
        .into_iter()
        .find(is_wanted)
    {
        return Ok(Some(row));
    }
    let answer = machine
        .query(&Command::new("getent", [database, "--", key]))
        .ok()
        .filter(|answer| answer.code == 0);
    let root = if database == "passwd" {
        "root:x:0:0::/root:/bin/sh"
    } else {
        "root:x:0:"
    };
    Ok(answer
        .map(|answer| fields(answer.stdout.trim_end()))
        .or_else(|| (key == "root").then(|| fields(root))))
}

pub fn user(machine: &dyn Machine, key: &str) -> Result<Option<User>, Failure> {
    Ok(find(machine, "passwd", key)?.and_then(|row| {
        let [name, _, uid, gid, gecos, home, shell] = row.try_into().ok()?;
        Some(User {
            name,
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            gecos,
            home,
            shell,
        })
    }))
}

pub fn group(machine: &dyn Machine, key: &str) -> Result<Option<Group>, Failure> {
    Ok(find(machine, "group", key)?.and_then(to_group))
}

fn to_group(row: Vec<String>) -> Option<Group> {
    let [name, _, gid, members] = row.try_into().ok()?;
    let members = members
        .split(',')
        .filter(|member| !member.is_empty())
        .map(str::to_owned)
        .collect();
    Some(Group {
        name,
        gid: gid.parse().ok()?,
        members,
    })
}

/// The primary group too.
pub fn groups_of(machine: &dyn Machine, user: &User) -> Result<Vec<Group>, Failure> {
    let groups = read_database(machine, "group")?
        .into_iter()
        .filter_map(to_group);
    Ok(groups
        .filter(|group| group.gid == user.gid || group.members.contains(&user.name))
        .collect())
}

pub fn not_found(kind: &str, name: &str) -> Failure {
    Failure::new(
        Reason::UnknownAccount,
        format!("there is no {kind} `{name}`; declare it with `{kind}.present` and require that"),
    )
}
