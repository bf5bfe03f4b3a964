//! Finds the server's Heat settings in the files where Heat and os-collect-config leave them.

use std::path::{Path, PathBuf};

use plimsoll_core::Failure;
use plimsoll_core::heat::Transport;
use plimsoll_host::text;

/// First, because os-collect-config's hooks keep it up to date.
const INI_FILE: &str = "etc/os-collect-config.conf";
const LOCAL_DATA: &str = "var/lib/os-collect-config/local-data";
const FIRST_BOOT_FILES: [&str; 2] = [
    "var/lib/heat-cfntools/cfn-init-data",
    "var/lib/cloud/data/cfn-init-data",
];

/// A file that cannot be used is an error only if no other can.
pub fn transport(root: &Path) -> Result<Option<Transport>, Failure> {
    let entries = std::fs::read_dir(root.join(LOCAL_DATA))
        .into_iter()
        .flatten()
        .flatten();
    let mut local: Vec<PathBuf> = entries
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
        .collect();
    local.sort();
    let json_files = local
        .into_iter()
        .rev()
        .chain(FIRST_BOOT_FILES.map(|file| root.join(file)));
    let mut first_failure = None;
    for (path, is_ini) in [(root.join(INI_FILE), true)]
        .into_iter()
        .chain(json_files.map(|path| (path, false)))
    {
        let parse = if is_ini {
            Transport::from_ini
        } else {
            Transport::from_json
        };
        let contents = text::read_if_present(&path).map(Option::unwrap_or_default);
        match contents.and_then(|contents| parse(&path.to_string_lossy(), &contents)) {
            Ok(Some(transport)) => return Ok(Some(transport)),
            Ok(None) => {}
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    first_failure.map_or(Ok(None), Err)
}
