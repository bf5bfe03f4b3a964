//! What the profile keeps back from pods when it is given no values. `MemTotal` moves a little
//! between boots, and a changed reservation restarts the kubelet, so memory counts only by its size
//! class.

use std::collections::BTreeMap;

use super::{Hardware, spell_bytes, spell_millis};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

// The bands are GKE's:
// <https://cloud.google.com/kubernetes-engine/docs/concepts/plan-node-sizes>

/// Each band: where it ends, and the part of it that is reserved, in ten-thousandths.
const CPU_BANDS: [(u64, u64); 4] = [(1000, 600), (2000, 100), (4000, 50), (u64::MAX, 25)];
const MEMORY_BANDS_MIB: [(u64, u64); 5] = [
    (4096, 2500),
    (8192, 2000),
    (16384, 1000),
    (131_072, 600),
    (u64::MAX, 200),
];

/// The values of `kubeReserved` and `systemReserved`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservations {
    pub kube: BTreeMap<String, String>,
    pub system: BTreeMap<String, String>,
}

/// CPU follows the bands that GKE and EKS share. Memory is the smaller of GKE's share of the
/// machine and EKS's allowance for the pods: a large machine needs no more than its pods cost.
pub fn default_reservations(hardware: &Hardware, max_pods: u64) -> Reservations {
    let class_mib = size_class(hardware.memory_bytes) / MIB;
    let for_pods_mib = max_pods.saturating_mul(11).saturating_add(255);
    let kube_mib = banded(class_mib, &MEMORY_BANDS_MIB).clamp(255, for_pods_mib);
    let kube_millis = banded(hardware.cpus.online.len() as u64 * 1000, &CPU_BANDS);
    let mut kube = cpu_and_memory(kube_millis, kube_mib);

    let filesystem = hardware.filesystems.kubelet.as_ref();
    if filesystem.is_none_or(|filesystem| filesystem.size_bytes > 4 * GIB) {
        kube.insert("ephemeral-storage".into(), spell_bytes(GIB));
    }

    let system_mib = (class_mib / 64).clamp(64, 1024);
    Reservations {
        kube,
        system: cpu_and_memory(50, system_mib),
    }
}

fn cpu_and_memory(millis: u64, mib: u64) -> BTreeMap<String, String> {
    BTreeMap::from([
        ("cpu".into(), spell_millis(millis)),
        ("memory".into(), spell_bytes(mib * MIB)),
    ])
}

/// Sums each band's share of the part of `size` that lies in it, as income tax is summed.
fn banded(size: u64, bands: &[(u64, u64)]) -> u64 {
    let mut reserved = 0;
    let mut start = 0;
    for &(end, share) in bands {
        reserved += size.min(end).saturating_sub(start) * share / 10_000;
        start = end;
    }
    reserved
}

/// The next of 1, 1.5, 2, 3, 4, 6… GiB. Machines report a little under such a size, so each
/// boundary lies a little over it, where none is.
fn size_class(memory_bytes: u64) -> u64 {
    let mut classes =
        (0..20).flat_map(|doublings| [GIB << doublings, (GIB + GIB / 2) << doublings]);
    classes
        .find(|class| memory_bytes <= class + class / 32)
        .unwrap_or(GIB << 20)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::capacity::allocate;

    fn kube(cpus: u32, memory_bytes: u64, pods: u64) -> [String; 2] {
        let kube = default_reservations(&Hardware::sized(cpus, memory_bytes), pods).kube;
        [kube["cpu"].clone(), kube["memory"].clone()]
    }

    #[test]
    fn the_published_formulas_hold() {
        assert_eq!(kube(4, 15_917_356 << 10, 110), ["80m", "1465Mi"]);
        assert_eq!(kube(64, 264_110_532 << 10, 250), ["230m", "3005Mi"]);
        assert_eq!(kube(2, 2_989_844 << 10, 110), ["70m", "768Mi"]);
        assert_eq!(kube(1, 15 * GIB, 500), ["60m", "2662Mi"]);
    }

    #[test]
    fn memory_that_moves_between_boots_changes_nothing() {
        let sizes_gib = [
            1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 192, 1024,
        ];
        let at = |memory| default_reservations(&Hardware::sized(8, memory), 250);

        for installed in sizes_gib.map(|gib| gib * GIB) {
            for reported in [installed, installed / 1000 * 984, installed / 100 * 95] {
                assert_eq!(
                    at(reported - 16 * MIB),
                    at(reported + 16 * MIB),
                    "{reported}"
                );
            }
        }
    }

    #[test]
    fn every_machine_from_1_gib_keeps_about_half_its_memory_or_more_for_pods() {
        for mib in (900..300_000).step_by(97) {
            let hardware = Hardware::sized(1, mib * MIB);
            let Reservations { kube, system } = default_reservations(&hardware, 1000);
            let config = json!({"kubeReserved": kube, "systemReserved": system});

            let left = allocate(&hardware, &config).unwrap().allocatable;

            let percent = left.memory_bytes * 100 / hardware.memory_bytes;
            assert!(percent >= 48, "{mib} MiB");
        }
    }
}
