//! The record of what a machine had when the agent first ran on it. It names its machine, so that a
//! disk image taken from one node expects nothing of the next.

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{Hardware, HardwarePart, PartAmounts};
use serde::{Deserialize, Serialize};

use super::sysroot::Sysroot;
use crate::state::StateDir;

const RECORD: &str = "first-boot";
const IDENTIFIERS: [&str; 2] = [
    "sys/class/dmi/id/product_uuid",
    "sys/firmware/devicetree/base/serial-number",
];

#[derive(Serialize, Deserialize)]
struct FirstBootRecord {
    /// `None` where the firmware gives no identifier, or gives it only to root.
    machine: Option<String>,
    parts: PartAmounts,
}

/// What this machine had; `None` if there is no record, or only that of another machine.
pub fn load(state: &StateDir, sysroot: Option<&Path>) -> Result<Option<PartAmounts>, Failure> {
    let Some(record) = state.load::<FirstBootRecord>(RECORD)? else {
        return Ok(None);
    };

    let is_ours = match machine_id(sysroot) {
        Ok(id) => id == record.machine,
        Err(_) if record.machine.is_none() => true,
        // Were the record taken for another machine's, the agent would replace it.
        Err(failure) => return Err(failure),
    };
    Ok(is_ours.then_some(record.parts))
}

/// Expects from now on what the machine has now.
pub fn save(state: &StateDir, sysroot: Option<&Path>, hardware: &Hardware) -> Result<(), Failure> {
    let record = FirstBootRecord {
        machine: machine_id(sysroot).ok().flatten(),
        parts: HardwarePart::all_measured(hardware),
    };
    state.save(RECORD, &record)
}

/// The first identifier that can be read. It fails only if there is one and none can be.
fn machine_id(sysroot: Option<&Path>) -> Result<Option<String>, Failure> {
    let sysroot = Sysroot::new(sysroot);

    let mut none_found = Ok(None);
    for path in IDENTIFIERS {
        match sysroot.text(path) {
            // Kernels differ in the case that they print a UUID in.
            Ok(Some(id)) => return Ok(Some(id.to_ascii_lowercase())),
            Ok(None) => {}
            Err(failure) => none_found = Err(failure),
        }
    }
    none_found
}
