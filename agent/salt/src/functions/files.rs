//! The functions and filters that look at a file of the machine.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::{ContentSource, Entry, FileKind, Machine};

use super::{accounts, cmd, inspect_target};
use crate::error::Result;
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{CallArgs, Value};
use crate::tree::decode_utf8;

/// Calls a function of `file` or `hashutil` whose first argument is a path.
pub fn call(machine: &dyn Machine, function: &str, args: &CallArgs) -> Result<Value> {
    let operand_name = match function {
        "search" => "pattern",
        "contains" => "text",
        "digest_file" => "checksum",
        _ => "form",
    };
    let [path, operand, flags, ignore_missing, _] = args.bind([
        "path",
        operand_name,
        "flags",
        "ignore_if_missing",
        "multiline",
    ])?;

    let path = Path::new(path.str()?);
    let source = ContentSource::Inside(path.to_owned());
    let found = inspect_target(machine, path)?.filter(|_| path != "");

    Ok(match function {
        "file_exists" => found
            .is_some_and(|found| found.kind == FileKind::File)
            .into(),
        "directory_exists" => found
            .is_some_and(|found| found.kind == FileKind::Directory)
            .into(),
        "is_link" => link_target(machine, path)?.is_some().into(),
        "readlink" => {
            let target = link_target(machine, path)?.ok_or("it is not a link")?;
            target.display().to_string().into()
        }
        "get_mode" | "get_uid" | "get_gid" | "get_user" | "get_group" => {
            attribute(machine, function, &found.ok_or("there is no such file")?)?
        }
        "read" => read_text(machine, path)?.into(),
        "readdir" => {
            let dots = [".".to_owned(), "..".to_owned()];
            dots.into_iter().chain(machine.list(path)?).collect()
        }
        "contains" if found.is_none() => false.into(),
        "contains" => read_text(machine, path)?
            .contains(operand.text()?.trim())
            .into(),
        "search" if found.is_none() && ignore_missing.is_true() => false.into(),
        "search" => {
            let regex = Regex::new(operand.str()?, RegexFlags::parse(&flags.or("MULTILINE"))?)?;
            regex.is_match(&read_text(machine, path)?)?.into()
        }
        "base64_encodefile" => mime_base64(&machine.sources()?.load(&source)?).into(),
        _ => {
            let usual = if function == "get_hash" {
                "sha256"
            } else {
                "md5"
            };
            let algorithm = Algorithm::named(operand.or(usual).str()?)?;
            machine.sources()?.digest(&source, algorithm)?.into()
        }
    })
}

fn read_text(machine: &dyn Machine, path: &Path) -> Result<String> {
    let source = ContentSource::Inside(path.to_owned());
    decode_utf8(path, machine.sources()?.load(&source)?)
}

fn link_target(machine: &dyn Machine, path: &Path) -> Result<Option<PathBuf>> {
    match machine.inspect(path)?.map(|found| found.kind) {
        Some(FileKind::Link(target)) => Ok(Some(target)),
        _ => Ok(None),
    }
}

/// An owner that has no name is given by its number.
fn attribute(machine: &dyn Machine, function: &str, file: &Entry) -> Result<Value> {
    Ok(match function {
        "get_mode" => format!("{:04o}", file.mode).into(),
        "get_uid" => file.uid.into(),
        "get_gid" => file.gid.into(),
        "get_user" => match accounts::user(machine, &file.uid.to_string())? {
            Some(user) => user.name.into(),
            None => file.uid.into(),
        },
        _ => match accounts::group(machine, &file.gid.to_string())? {
            Some(group) => group.name.into(),
            None => file.gid.into(),
        },
    })
}

/// Applies one of the Jinja filters that look at the machine.
pub fn filter(machine: &dyn Machine, name: &str, args: &CallArgs) -> Result<Value> {
    let [subject, _] = args.bind(["path", "form"])?;
    let subject = subject.str()?;
    let path = Path::new(subject);

    Ok(match name {
        "which" => cmd::which(machine, subject)?.into(),
        "get_uid" => accounts::user(machine, subject)?
            .map(|user| user.uid)
            .into(),
        "file_hashsum" => call(machine, "get_hash", args)?,
        "is_empty" => (size(machine, path)? == Some(0)).into(),
        // A file that is missing is neither text nor binary.
        _ if size(machine, path)?.is_none() => false.into(),
        _ => {
            let is_binary = machine
                .read(path)?
                .is_some_and(|bytes| looks_binary(&bytes));
            (is_binary == (name == "is_bin_file")).into()
        }
    })
}

fn size(machine: &dyn Machine, path: &Path) -> Result<Option<u64>> {
    Ok(machine
        .sources()?
        .size(&ContentSource::Inside(path.to_owned()))?)
}

/// Whether the first block has a NUL, or is less than seven tenths text.
fn looks_binary(bytes: &[u8]) -> bool {
    let block = &bytes[..bytes.len().min(512)];

    // The block may end in the middle of a character.
    let is_utf8 = match str::from_utf8(block) {
        Ok(_) => true,
        Err(error) => error.error_len().is_none(),
    };
    let text_bytes = block
        .iter()
        .filter(|&&byte| matches!(byte, 8..=10 | 12 | 13 | 32..=126) || (is_utf8 && byte > 127))
        .count();

    block.contains(&0) || text_bytes * 10 < block.len() * 7
}

/// In lines of 76 characters.
pub fn mime_base64(bytes: &[u8]) -> String {
    bytes
        .chunks(57)
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect()
}
