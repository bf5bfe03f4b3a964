//! `plimsoll bundle`: packs a profile, Salt trees and pillar into one file.

use std::fmt::Display;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use jiff::Timestamp;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::bundle::{self, PILLAR, PROFILE, TREE};
use plimsoll_host::durable;
use serde_json::json;

use crate::config::{BundledProfile, GlobalArgs};
use crate::exit::{CommandError, Exit};

#[derive(Args, Debug)]
pub struct Arguments {
    /// Holds any of profile.toml, salt/ and pillar/
    directory: PathBuf,
    /// The file to write
    file: PathBuf,
    /// Nodes accept only a serial above their last [default: the time, in seconds since 1970]
    #[arg(long, value_name = "N")]
    serial: Option<u64>,
}

/// Writes the bundle, which is then minisign's to sign.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let Arguments {
        directory,
        file,
        serial,
    } = arguments;
    let serial = serial.unwrap_or(Timestamp::now().as_second().unsigned_abs());
    let packed = pack(directory, serial).map_err(CommandError::bad_input)?;

    // Pillar is where secrets go.
    let mode = if directory.join(PILLAR).exists() {
        0o600
    } else {
        0o644
    };
    write(file, &packed, mode).map_err(CommandError::failed)?;

    let file = file.display().to_string();
    let document = json!({"file": file, "serial": serial, "bytes": packed.len()});
    global.output.print(&document, |_| {
        format!("Wrote bundle {serial}. Sign it with: minisign -Sm {file}")
    });
    Ok(Exit::Holds)
}

fn pack(directory: &Path, serial: u64) -> Result<Vec<u8>, Failure> {
    if BundledProfile::read(directory)?.is_none() && !directory.join(TREE).is_dir() {
        return Err(invalid(
            directory,
            format!("it has neither {PROFILE} nor {TREE}/"),
        ));
    }
    bundle::pack(directory, serial).map_err(|error| invalid(directory, error))
}

fn invalid(directory: &Path, cause: impl Display) -> Failure {
    Failure::cannot(Reason::BundleInvalid, "bundle", directory.display(), cause)
}

fn write(file: &Path, contents: &[u8], mode: u32) -> Result<(), Failure> {
    let written = durable::replace(file, |draft| {
        draft.write_all(contents)?;
        draft.set_permissions(Permissions::from_mode(mode))
    });
    written.map_err(|error| Failure::cannot(Reason::WriteFailed, "write", file.display(), error))
}
