//! What the target in `fuzz/` calls.

use std::fs;

use plimsoll_core::Reason;

use crate::capacity::{InventoryPaths, measure};

const FILES: [&str; 8] = [
    "proc/meminfo",
    "proc/cpuinfo",
    "proc/swaps",
    "sys/devices/system/cpu/online",
    "sys/devices/system/cpu/cpu0/topology/thread_siblings_list",
    "sys/devices/system/node/node0/meminfo",
    "sys/devices/system/node/node0/cpumap",
    "sys/block/sda/size",
];

/// Files of a captured machine, divided by lines of `@@`.
#[allow(
    clippy::unwrap_used,
    reason = "a target that cannot write its files must not pass"
)]
pub fn sysroot(text: &str) {
    let captured = tempfile::tempdir().unwrap();
    for (file, contents) in FILES.into_iter().zip(text.split("\n@@\n")) {
        let path = captured.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    let places = InventoryPaths {
        sysroot: Some(captured.path()),
        ..InventoryPaths::default()
    };
    if let Err(failure) = measure(places) {
        assert_eq!(failure.reason, Reason::NoInventory);
    }
}

#[cfg(test)]
#[path = "../../../fuzz/mutations.rs"]
mod mutations;

#[cfg(test)]
mutations::seeded_tests!(sysroot);
