//! The record of what a machine had when the agent first ran on it. It names its machine, so that a
//! disk image taken from one node expects nothing of the next.

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{Hardware, Part, Parts};
use serde::{Deserialize, Serialize};

use super::sysroot::Sysroot;
use crate::state::StateDir;

const RECORD: &str = "first-boot";
const IDENTIFIERS: [&str; 2] = [
    "sys/class/dmi/id/product_uuid",
    "sys/firmware/devicetree/base/serial-number",
];

#[derive(Serialize, Deserialize)]
struct Record {
    machine: Option<String>,
    parts: Parts,
}

/// `None` if this machine has no record.
pub fn load(state: &StateDir, sysroot: Option<&Path>) -> Result<Option<Parts>, Failure> {
    let record: Option<Record> = state.load(RECORD)?;
    Ok(record
        .filter(|record| record.machine == machine(sysroot))
        .map(|record| record.parts))
}

pub fn save(state: &StateDir, sysroot: Option<&Path>, hardware: &Hardware) -> Result<(), Failure> {
    state.save(
        RECORD,
        &Record {
            machine: machine(sysroot),
            parts: Part::all_measured(hardware),
        },
    )
}

fn machine(sysroot: Option<&Path>) -> Option<String> {
    let sysroot = Sysroot::new(sysroot);
    // Kernels differ in the case that they print a UUID in.
    IDENTIFIERS
        .iter()
        .find_map(|path| sysroot.text(path))
        .map(|id| id.to_ascii_lowercase())
}
