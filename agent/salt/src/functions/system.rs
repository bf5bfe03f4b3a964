//! Functions that look at the machine.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::{ContentSource, FileKind, Machine, SysctlName};
use plimsoll_core::systemd::UnitName;

use super::{CommandOptions, RenderSession, accounts, inspect_target};
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{CallArgs, Dict, Value, json};
use crate::tree::decode_utf8;

pub const NAMES: &str = "cmd.run cmd.shell cmd.run_stdout cmd.run_stderr cmd.run_all cmd.retcode cmd.which cmd.has_exec \
    file.file_exists file.directory_exists file.is_link file.readlink file.read file.readdir file.search file.contains \
    file.get_hash file.get_mode hashutil.digest_file hashutil.base64_encodefile user.info user.list_users \
    user.list_groups user.primary_group group.info pkg.version pkg.list_pkgs service.available service.missing \
    service.status service.enabled service.disabled sysctl.get kmod.is_loaded mount.is_mounted environ.get \
    environ.has_value cmd.which_bin file.get_user file.get_group file.get_uid file.get_gid file.user_to_uid \
    file.group_to_gid";

pub fn call(session: &mut RenderSession<'_>, name: &str, args: &CallArgs) -> Result<Value> {
    let (machine, tree) = (session.machine()?, session.tree);
    let (module, function) = name.split_once('.').unwrap_or_default();
    let subject = || args.bind(["name"]).and_then(|[name]| name.text());
    Ok(match (module, function) {
        ("cmd", "which" | "has_exec") => {
            let found = which(machine, args.bind(["cmd"])?[0].str()?)?;
            if function == "which" {
                found.into()
            } else {
                found.is_some().into()
            }
        }
        ("cmd", "which_bin") => {
            let found = args.bind(["cmds"])?[0]
                .items()?
                .into_iter()
                .map(|name| which(machine, name.str()?));
            found
                .filter_map(Result::transpose)
                .next()
                .transpose()?
                .into()
        }
        ("cmd", _) => run(session, function, args)?,
        ("file", "user_to_uid") => accounts::user(machine, &args.bind(["user"])?[0].text()?)?
            .map_or("".into(), |user| user.uid.into()),
        ("file", "group_to_gid") => accounts::group(machine, &args.bind(["group"])?[0].text()?)?
            .map_or("".into(), |group| group.gid.into()),
        ("environ", "has_value") => {
            let [key, wanted] = args.bind(["key", "value"])?;
            let found = tree.input.environment.get(key.str()?);
            found
                .is_some_and(|found| {
                    wanted
                        .given()
                        .is_none_or(|wanted| wanted.as_str() == Some(found))
                })
                .into()
        }
        ("file" | "hashutil", _) => inspect_file(machine, function, args)?,
        ("user", "list_users") => accounts::read_database(machine, "passwd")?
            .into_iter()
            .map(|mut row| row.swap_remove(0))
            .collect(),
        ("user", _) => describe_user(machine, function, &subject()?)?,
        ("group", _) => Value::Dict(accounts::group(machine, &subject()?)?.map_or_else(
            Dict::default,
            |group| {
                let members = group.members.into_iter().collect();
                Dict::from_iter([
                    ("name", group.name.into()),
                    ("passwd", "x".into()),
                    ("gid", Value::from(group.gid)),
                    ("members", members),
                ])
            },
        )),
        ("pkg", "version") => machine
            .packages()?
            .remove(&subject()?)
            .unwrap_or_default()
            .into(),
        ("pkg", _) => args
            .bind([])
            .and(Ok(machine.packages()?))?
            .into_iter()
            .collect::<Dict>()
            .into(),
        ("service", _) => {
            let unit = machine.unit(&UnitName::try_from(subject()?)?)?;
            Value::Bool(match function {
                "available" | "missing" => unit.found == (function == "available"),
                "status" => unit.active,
                _ => {
                    (unit.found && !unit.masked && unit.enabled != Some(false))
                        == (function == "enabled")
                }
            })
        }
        ("sysctl", _) => machine
            .read_text(&SysctlName::try_from(subject()?)?.path())?
            .map(|value| value.trim_end().to_owned())
            .unwrap_or_default()
            .into(),
        ("kmod", _) => has_row(
            machine,
            "/proc/modules",
            0,
            &args.bind(["mod"])?[0].text()?.replace('-', "_"),
        )?
        .into(),
        ("mount", _) => has_row(machine, "/proc/self/mounts", 1, &subject()?)?.into(),
        _ => {
            let [key, default] = args.bind(["key", "default"])?;
            tree.input
                .environment
                .get(key.str()?)
                .cloned()
                .map_or_else(|| default.or(""), Value::from)
        }
    })
}

/// The filters that look at the machine.
pub fn filter(machine: &dyn Machine, name: &str, args: &CallArgs) -> Result<Value> {
    let [subject, _] = args.bind(["path", "form"])?;
    let path = Path::new(subject.str()?);
    let is_binary = |bytes: Vec<u8>| {
        let start = &bytes[..bytes.len().min(512)];
        let is_utf8 = str::from_utf8(start)
            .err()
            .is_none_or(|error| error.error_len().is_none());
        let is_text =
            |byte: &&u8| matches!(byte, 8..=10 | 12 | 13 | 32..=126) || (is_utf8 && **byte > 127);
        start.contains(&0) || start.iter().filter(is_text).count() * 10 < start.len() * 7
    };
    let size = || {
        machine
            .sources()?
            .size(&ContentSource::Inside(path.to_owned()))
    };
    Ok(match name {
        "which" => which(machine, subject.str()?)?.into(),
        "get_uid" => accounts::user(machine, subject.str()?)?
            .map(|user| user.uid)
            .into(),
        "file_hashsum" => inspect_file(machine, "get_hash", args)?,
        "is_empty" => (size()? == Some(0)).into(),
        _ if size()?.is_none() => false.into(),
        _ => (machine.read(path)?.is_some_and(is_binary) == (name == "is_bin_file")).into(),
    })
}

fn has_row(machine: &dyn Machine, table: &str, column: usize, wanted: &str) -> Result<bool> {
    Ok(machine
        .read_text(Path::new(table))?
        .unwrap_or_default()
        .lines()
        .any(|row| row.split(' ').nth(column) == Some(wanted)))
}

fn which(machine: &dyn Machine, program: &str) -> Result<Option<String>> {
    for folder in [
        "/usr/local/sbin",
        "/usr/local/bin",
        "/usr/sbin",
        "/usr/bin",
        "/sbin",
        "/bin",
    ] {
        let path = Path::new(folder).join(program);
        if inspect_target(machine, &path)?
            .is_some_and(|found| found.kind == FileKind::File && found.mode & 0o111 != 0)
        {
            return Ok(Some(path.display().to_string()));
        }
    }
    Ok(None)
}

fn run(session: &mut RenderSession<'_>, function: &str, args: &CallArgs) -> Result<Value> {
    let (machine, tree, named) = (session.machine()?, session.tree, args.named.copy());
    args.positional
        .get(1)
        .inspect(|directory| named.set("cwd", (*directory).clone()));
    let options = StateParams::from_dict(&named);
    let line = args
        .positional
        .first()
        .cloned()
        .unwrap_or_else(|| options.take("cmd"));
    let (uses_shell, strip) = (
        options.flag("python_shell", function == "shell"),
        options.flag("rstrip", true),
    );
    options.accept("ignore_retcode output_loglevel quiet");
    let launch = CommandOptions::read(&options)?;
    if let Some(unused) = options
        .unused()
        .first()
        .map(|arg| arg.key.clone())
        .or_else(|| args.positional.get(2).map(|_| "stdin".into()))
    {
        bail!("the argument `{unused}` is not supported, or must be passed by name");
    }
    let words = match line.as_sequence() {
        Some(words) => words.iter().map(Value::text).collect::<Result<_>>()?,
        None if uses_shell && matches!(function, "run" | "shell") => {
            launch.shell_words(tree, &format!("exec 2>&1\n{}", line.str()?))
        }
        None if uses_shell => launch.shell_words(tree, line.str()?),
        None => crate::python::shell_words::split(line.str()?)?,
    };
    let finished = machine.query(&launch.command(machine, tree, words)?)?;
    session.command_failed = !launch.succeeded(finished.code);
    let text = |text: &str| Value::from(if strip { text.trim_end() } else { text });
    Ok(match function {
        "retcode" => Value::Int(finished.code.into()),
        "run_stdout" => text(&finished.stdout),
        "run_stderr" => text(&finished.stderr),
        "run_all" => json::from_object(&finished.as_changes()).into(),
        _ => text(&(finished.stdout + &finished.stderr)),
    })
}

fn inspect_file(machine: &dyn Machine, function: &str, args: &CallArgs) -> Result<Value> {
    let second = match function {
        "search" => "pattern",
        "contains" => "text",
        "digest_file" => "checksum",
        _ => "form",
    };
    let [path, second, flags, ignore_missing, _] =
        args.bind(["path", second, "flags", "ignore_if_missing", "multiline"])?;
    let path = Path::new(path.str()?);
    let (source, found) = (
        ContentSource::Inside(path.to_owned()),
        inspect_target(machine, path)?.filter(|_| path != ""),
    );
    let text = || decode_utf8(path, machine.sources()?.load(&source)?);
    let link = || {
        Ok::<_, crate::error::Error>(machine.inspect(path)?.and_then(|found| {
            if let FileKind::Link(target) = found.kind {
                Some(target)
            } else {
                None
            }
        }))
    };
    Ok(match function {
        "file_exists" => found
            .is_some_and(|found| found.kind == FileKind::File)
            .into(),
        "directory_exists" => found
            .is_some_and(|found| found.kind == FileKind::Directory)
            .into(),
        "is_link" => link()?.is_some().into(),
        "readlink" => link()?
            .ok_or("it is not a link")?
            .display()
            .to_string()
            .into(),
        "get_mode" => format!("{:04o}", found.ok_or("there is no such file")?.mode).into(),
        "get_uid" | "get_gid" | "get_user" | "get_group" => {
            let found = found.ok_or("there is no such file")?;
            let name = match function {
                "get_user" => {
                    accounts::user(machine, &found.uid.to_string())?.map(|user| user.name)
                }
                "get_group" => {
                    accounts::group(machine, &found.gid.to_string())?.map(|group| group.name)
                }
                _ => None,
            };
            name.map_or(
                if function.starts_with("get_u") {
                    found.uid
                } else {
                    found.gid
                }
                .into(),
                Value::from,
            )
        }
        "read" => text()?.into(),
        "readdir" => [".".to_owned(), "..".to_owned()]
            .into_iter()
            .chain(machine.list(path)?)
            .collect(),
        "contains" => (found.is_some() && text()?.contains(second.text()?.trim())).into(),
        "search" if found.is_none() && ignore_missing.is_true() => false.into(),
        "search" => Regex::new(second.str()?, RegexFlags::parse(&flags.or("MULTILINE"))?)?
            .is_match(&text()?)?
            .into(),
        "base64_encodefile" => mime_base64(&machine.sources()?.load(&source)?).into(),
        _ => {
            let algorithm = Algorithm::named(
                second
                    .or(if function == "get_hash" {
                        "sha256"
                    } else {
                        "md5"
                    })
                    .str()?,
            )?;
            machine.sources()?.digest(&source, algorithm)?.into()
        }
    })
}

/// In lines of 76 characters.
pub fn mime_base64(bytes: &[u8]) -> String {
    bytes
        .chunks(57)
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect()
}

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
        "primary_group" => groups
            .into_iter()
            .find(|group| group.gid == user.gid)
            .map(|group| group.name)
            .into(),
        _ => {
            let gecos = user.gecos.splitn(5, ',').chain(std::iter::repeat(""));
            let info = Dict::from_iter([
                ("name", &*user.name),
                ("home", &user.home),
                ("shell", &user.shell),
                ("passwd", "x"),
            ]);
            info.update(
                &["fullname", "roomnumber", "workphone", "homephone", "other"]
                    .into_iter()
                    .zip(gecos)
                    .collect(),
            );
            info.update(&Dict::from_iter([
                ("uid", user.uid.into()),
                ("gid", user.gid.into()),
                ("groups", names),
            ]));
            info.into()
        }
    })
}
