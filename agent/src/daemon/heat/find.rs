//! Finds the server's Heat settings in the files where Heat and os-collect-config leave them.

use std::io;
use std::path::{Path, PathBuf};

use plimsoll_core::heat::Transport;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::text;

/// First, because os-collect-config's hooks keep it up to date.
const INI_FILE: &str = "etc/os-collect-config.conf";
const LOCAL_DATA: &str = "var/lib/os-collect-config/local-data";
const FIRST_BOOT_FILES: [&str; 2] = [
    "var/lib/heat-cfntools/cfn-init-data",
    "var/lib/cloud/data/cfn-init-data",
];

type Parser = fn(&str, &str) -> Result<Option<Transport>, Failure>;

/// A file that cannot be used is an error only if no other can.
pub fn transport(root: &Path) -> Result<Option<Transport>, Failure> {
    let mut first_failure = None;
    let mut candidates: Vec<(PathBuf, Parser)> = vec![(root.join(INI_FILE), Transport::from_ini)];

    let mut json_files = local_data_files(&root.join(LOCAL_DATA)).unwrap_or_else(|failure| {
        first_failure = Some(failure);
        Vec::new()
    });
    json_files.extend(FIRST_BOOT_FILES.map(|file| root.join(file)));
    for path in json_files {
        candidates.push((path, Transport::from_json));
    }

    for (path, parse) in candidates {
        match read(&path, parse) {
            Ok(Some(transport)) => return Ok(Some(transport)),
            Ok(None) => {}
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    first_failure.map_or(Ok(None), Err)
}

fn read(path: &Path, parse: Parser) -> Result<Option<Transport>, Failure> {
    match text::read_if_present(path)? {
        Some(contents) => parse(&path.to_string_lossy(), &contents),
        None => Ok(None),
    }
}

/// Last name first, since that one wins in os-collect-config.
fn local_data_files(directory: &Path) -> Result<Vec<PathBuf>, Failure> {
    let listed: io::Result<Vec<PathBuf>> = std::fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files = match listed {
        Ok(files) => files,
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Vec::new()
        }
        Err(error) => {
            return Err(Failure::cannot(
                Reason::ReadFailed,
                "list",
                directory.display(),
                error,
            ));
        }
    };

    files.retain(|path| path.is_file());
    files.sort();
    files.reverse();
    Ok(files)
}
