//! The parts of a machine that can be expected of it, and how each is counted and written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AcceleratorKind, Hardware, Quantity, rounded_size};

/// Below this, a size is surely a count of MiB or GiB that lacks its unit.
const SMALLEST_SIZE: u64 = 16 << 20;

/// What can be missing.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum HardwarePart {
    Cpus,
    Sockets,
    Memory,
    NumaNodes,
    Disks,
    DiskSize,
    Nics,
    Gpus,
    Accelerators,
}

/// Counts, and bytes for the two sizes.
pub type PartAmounts = BTreeMap<HardwarePart, u64>;

impl HardwarePart {
    /// In the order that reports list them.
    pub const ALL: [Self; 9] = [
        Self::Cpus,
        Self::Sockets,
        Self::Memory,
        Self::NumaNodes,
        Self::Disks,
        Self::DiskSize,
        Self::Nics,
        Self::Gpus,
        Self::Accelerators,
    ];

    /// As the configuration, the JSON and the metrics spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpus => "cpus",
            Self::Sockets => "sockets",
            Self::Memory => "memory",
            Self::NumaNodes => "numa_nodes",
            Self::Disks => "disks",
            Self::DiskSize => "disk_size",
            Self::Nics => "nics",
            Self::Gpus => "gpus",
            Self::Accelerators => "accelerators",
        }
    }

    /// How much of it the machine has. Memory that is kept for a crash kernel counts.
    pub fn measured(self, hardware: &Hardware) -> u64 {
        match self {
            Self::Cpus => hardware.cpus.threads,
            Self::Sockets => hardware.cpus.sockets,
            Self::Memory => hardware
                .memory_bytes
                .saturating_add(hardware.crash_kernel_bytes),
            // A kernel built without NUMA lists none.
            Self::NumaNodes => hardware.numa_nodes.len().max(1) as u64,
            Self::Disks => hardware.disks.len() as u64,
            Self::DiskSize => hardware
                .disks
                .iter()
                .map(|disk| disk.size_bytes)
                .fold(0, u64::saturating_add),
            Self::Nics => hardware.nics.len() as u64,
            Self::Gpus => hardware.accelerators_of(AcceleratorKind::Gpu),
            Self::Accelerators => hardware.accelerators_of(AcceleratorKind::Other),
        }
    }

    /// [`Self::measured`] for every part.
    pub fn all_measured(hardware: &Hardware) -> PartAmounts {
        Self::ALL
            .into_iter()
            .map(|part| (part, part.measured(hardware)))
            .collect()
    }

    /// An amount of it, for people.
    pub fn spell(self, amount: u64) -> String {
        if self.is_size() {
            rounded_size(amount)
        } else {
            amount.to_string()
        }
    }

    /// From a number or its text: Heat hands every input over as text unless told otherwise.
    pub(super) fn parse_amount(self, value: &Value) -> Result<u64, String> {
        let text = match value.as_str() {
            Some(text) => text.trim().to_owned(),
            None => value.to_string(),
        };

        if self.is_size() {
            parse_size(&text)
        } else {
            text.parse()
                .map_err(|_| format!("`{text}` is not a whole number"))
        }
    }

    fn is_size(self) -> bool {
        matches!(self, Self::Memory | Self::DiskSize)
    }
}

fn parse_size(text: &str) -> Result<u64, String> {
    let quantity = text.parse::<Quantity>().map_err(|bad| bad.to_string())?;
    if quantity.is_negative() {
        return Err(format!("`{text}` is negative"));
    }

    match quantity.value() {
        1..SMALLEST_SIZE => Err(format!(
            "`{text}` would be only that many bytes; add a unit, as in \"256Gi\""
        )),
        bytes => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_has_one_name_everywhere() {
        for part in HardwarePart::ALL {
            assert_eq!(serde_json::to_value(part).unwrap(), part.name());
        }
    }
}
