//! The functions that read the tree's own files, where Salt would ask its file server.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/cp.py>
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/slsutil.py>

use plimsoll_core::machine::FileKind;

use super::Serializer;
use crate::error::Result;
use crate::python::{CallArgs, Value, nested};
use crate::tree::{RootKind, Tree, salt_url_path};

/// Calls a function of `cp`, or one of the three of `slsutil` that ask whether a path exists.
pub fn call(tree: &Tree, function: &str, args: &CallArgs) -> Result<Value> {
    if matches!(function, "list_master" | "list_master_dirs") {
        return list_master(tree, function.ends_with("dirs"), args);
    }

    let [path, _] = args.bind(["path", "saltenv"])?;
    Ok(match function {
        // Salt answers `False` for a file that is not there.
        "get_file_str" => read_url(tree, &path)?.map_or(Value::Bool(false), Value::from),
        "file_exists" => exists(tree, &path, &FileKind::File)?.into(),
        "dir_exists" => exists(tree, &path, &FileKind::Directory)?.into(),
        _ => (exists(tree, &path, &FileKind::File)? || exists(tree, &path, &FileKind::Directory)?)
            .into(),
    })
}

fn exists(tree: &Tree, path: &Value, kind: &FileKind) -> Result<bool> {
    Ok(tree.locate(RootKind::States, path.str()?, kind)?.is_some())
}

/// The text at a `salt://` address, or `None` if no root has it.
pub fn read_url(tree: &Tree, address: &Value) -> Result<Option<String>> {
    let path = salt_url_path(address.str()?)?.ok_or("only salt:// paths are supported")?;
    let place = tree.locate(RootKind::States, path, &FileKind::File)?;
    place.map(|place| tree.read(&place)).transpose()
}

fn list_master(tree: &Tree, lists_folders: bool, args: &CallArgs) -> Result<Value> {
    let [_, prefix] = args.bind(["saltenv", "prefix"])?;
    let prefix = prefix.or("").text()?;
    let prefix = prefix.trim_matches('/');

    Ok(tree
        .walk(RootKind::States, "")?
        .into_iter()
        .filter(|(path, is_folder)| path.starts_with(prefix) && *is_folder == lists_folders)
        .map(|(path, _)| path)
        .collect())
}

/// `defaults.get`: a key of a formula's `defaults.yaml`, or else of its `defaults.json`.
///
/// <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/defaults.py>
pub fn defaults_get(tree: &Tree, args: &CallArgs) -> Result<Value> {
    let [path, default] = args.bind(["key", "default"])?;
    let path = path.str()?;
    let (formula, key) = path.split_once(':').unwrap_or((path, ""));

    let mut defaults = Value::None;
    for format in ["json", "yaml"] {
        let file = format!("{formula}/defaults.{format}");
        if let Some(place) = tree.locate(RootKind::States, &file, &FileKind::File)? {
            defaults = Serializer::named(format)?.read(&tree.read(&place)?)?;
        }
    }

    if key.is_empty() {
        return Ok(defaults);
    }
    Ok(nested::traverse(&defaults, &key.into(), ":").unwrap_or_else(|| default.or("")))
}
