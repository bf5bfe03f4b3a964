//! Capacity and allocatable, to the byte that the kubelet will put on its Node, with each subtraction named.
//! Soft eviction thresholds do not count, and huge pages come out of memory whether or not a pod uses them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::settings::Settings;
use super::{BadSetting, Hardware, Quantity, spell_bytes, spell_millis};
use crate::{Failure, Reason};

/// What can be reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Cpu,
    Memory,
    EphemeralStorage,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    /// `None` if the filesystem is unknown, or the kubelet is set not to offer it.
    pub ephemeral_storage_bytes: Option<u64>,
    pub pods: u64,
    /// By resource name: `hugepages-2Mi`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub huge_pages_bytes: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Subtraction {
    pub resource: Resource,
    pub cause: String,
    /// Millicores or bytes.
    pub amount: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub subtractions: Vec<Subtraction>,
    /// Reservations that this machine cannot meet. The kubelet does not start with any of them.
    pub unmet: Vec<Failure>,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::EphemeralStorage];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::EphemeralStorage => "ephemeral-storage",
        }
    }

    /// Millicores or bytes, as `kubectl` would show them.
    pub fn spell(self, amount: u64) -> String {
        if self == Self::Cpu {
            spell_millis(amount)
        } else {
            spell_bytes(amount)
        }
    }

    pub(super) fn amount(self, quantity: Quantity) -> u64 {
        if self == Self::Cpu {
            quantity.millis()
        } else {
            quantity.value()
        }
    }
}

impl Resources {
    /// Millicores or bytes.
    pub fn of(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => Some(self.cpu_millis),
            Resource::Memory => Some(self.memory_bytes),
            Resource::EphemeralStorage => self.ephemeral_storage_bytes,
        }
    }
}

/// `config` is a KubeletConfiguration; null stands for the kubelet's defaults.
pub fn allocate(hardware: &Hardware, config: &Value) -> Result<Allocation, BadSetting> {
    let settings = Settings::read(config)?;
    let capacity = capacity(hardware, &settings);
    let mut ledger = Ledger {
        settings: &settings,
        subtractions: Vec::new(),
        unmet: Vec::new(),
    };
    let cpu_millis = ledger.left_of(Resource::Cpu, Quantity::from_millis(capacity.cpu_millis));
    let mut memory_bytes = ledger.left_of(
        Resource::Memory,
        Quantity::from_value(capacity.memory_bytes),
    );
    for pages in hardware.huge_pages.iter().filter(|pages| pages.count > 0) {
        memory_bytes = memory_bytes.saturating_sub(pages.bytes());
        ledger.note(Resource::Memory, pages.resource_name(), pages.bytes());
    }
    let storage = capacity.ephemeral_storage_bytes.map(Quantity::from_value);
    let ephemeral_storage_bytes =
        storage.map(|size| ledger.left_of(Resource::EphemeralStorage, size));

    let (absent, online) = (
        settings.reserved_cpus.without(&hardware.cpus.online),
        &hardware.cpus.online,
    );
    if !absent.is_empty() {
        let message = format!(
            "reservedSystemCPUs names CPU {absent}, but only {online} are online; name only those"
        );
        ledger
            .unmet
            .push(Failure::new(Reason::ReservedCpusOffline, message));
    }
    let allocatable = Resources {
        cpu_millis,
        memory_bytes,
        ephemeral_storage_bytes,
        ..capacity.clone()
    };
    Ok(Allocation {
        capacity,
        allocatable,
        subtractions: ledger.subtractions,
        unmet: ledger.unmet,
    })
}

fn capacity(hardware: &Hardware, settings: &Settings) -> Resources {
    let cpus = hardware.cpus.online.len() as u64;
    let filesystem = hardware
        .filesystems
        .kubelet
        .as_ref()
        .filter(|_| settings.offers_storage);
    Resources {
        cpu_millis: cpus * 1000,
        memory_bytes: hardware.memory_bytes,
        ephemeral_storage_bytes: filesystem.map(|filesystem| filesystem.size_bytes),
        pods: match settings.pods_per_core {
            0 => settings.max_pods,
            each => settings.max_pods.min(each * cpus),
        },
        huge_pages_bytes: hardware
            .huge_pages
            .iter()
            .map(|pages| (pages.resource_name(), pages.bytes()))
            .collect(),
    }
}

struct Ledger<'a> {
    settings: &'a Settings,
    subtractions: Vec<Subtraction>,
    unmet: Vec<Failure>,
}

impl Ledger<'_> {
    /// Fractions of a byte or a millicore are kept until the end, as the kubelet keeps them.
    fn left_of(&mut self, resource: Resource, capacity: Quantity) -> u64 {
        let mut left = capacity;
        let mut parts = Vec::new();
        for claim in self
            .settings
            .claims
            .iter()
            .filter(|claim| claim.resource == resource)
        {
            let claimed = claim.amount.of(capacity);
            left = left.minus(claimed);
            parts.push(format!(
                "{} ({})",
                resource.spell(resource.amount(claimed)),
                claim.setting
            ));
            self.note(resource, claim.setting.clone(), resource.amount(claimed));
        }
        if left.is_negative() {
            let (name, has) = (resource.name(), resource.spell(resource.amount(capacity)));
            let message = format!(
                "{} of {name} is reserved, but this machine has {has}; reserve less",
                parts.join(" + ")
            );
            self.unmet
                .push(Failure::new(Reason::ReservationExceedsCapacity, message));
        }
        resource.amount(left)
    }

    fn note(&mut self, resource: Resource, cause: String, amount: u64) {
        self.subtractions.push(Subtraction {
            resource,
            cause,
            amount,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::capacity::{Filesystem, HugePages};

    fn machine(memory_kib: u64, disk_kib: u64) -> Hardware {
        let mut hardware = Hardware::sized(4, memory_kib << 10);
        hardware.filesystems.kubelet = Some(Filesystem {
            size_bytes: disk_kib << 10,
            ..Filesystem::default()
        });
        hardware
    }

    fn allocatable(config: Value) -> Resources {
        allocate(&machine(8 << 20, 100 << 20), &config)
            .unwrap()
            .allocatable
    }

    /// From nodes reported in kubernetes/kubernetes#64691, #64309 and #109766, as are the next test's.
    #[test]
    fn ten_percent_of_a_disk_is_rounded_as_the_kubelet_rounds_it() {
        for (disk_kib, left) in [
            (39269648, 36190907537),
            (960317832, 885028912506),
            (83873772, 77298068148),
        ] {
            let allocation = allocate(&machine(8 << 20, disk_kib), &Value::Null).unwrap();
            assert_eq!(allocation.allocatable.ephemeral_storage_bytes, Some(left));
        }
    }

    #[test]
    fn huge_pages_come_out_of_memory() {
        let reserved = json!({"systemReserved": {"memory": "6144Mi"}});
        for (memory_kib, count, config, left_kib) in [
            (2937344, 1, Value::Null, 1786368),
            (15917356, 6, reserved, 3232044),
        ] {
            let huge_pages = vec![HugePages {
                size_bytes: 1 << 30,
                count,
            }];
            let allocation = allocate(
                &Hardware {
                    huge_pages,
                    ..machine(memory_kib, 1 << 20)
                },
                &config,
            )
            .unwrap();
            assert_eq!(allocation.allocatable.memory_bytes, left_kib << 10);
            assert_eq!(
                allocation.allocatable.huge_pages_bytes["hugepages-1Gi"],
                count << 30
            );
        }
    }

    #[test]
    fn fractions_are_summed_before_they_are_rounded() {
        let kube = json!({"cpu": "0.0104", "memory": "0.1Gi"});
        let left = allocatable(
            json!({"kubeReserved": kube, "systemReserved": {"cpu": "1500u", "memory": "0.4Gi"}}),
        );
        assert_eq!(
            (left.cpu_millis, left.memory_bytes),
            (3989, (7680 - 100) << 20)
        );
    }

    #[test]
    fn thresholds_can_be_switched_off() {
        for hard in [
            json!({}),
            json!({"memory.available": "0%", "nodefs.available": "100%"}),
        ] {
            let left = allocatable(json!({"evictionHard": hard}));
            assert_eq!(
                (left.memory_bytes, left.ephemeral_storage_bytes),
                (8 << 30, Some(100 << 30))
            );
        }
    }

    #[test]
    fn zero_pods_means_the_default_and_storage_can_be_withheld() {
        let left = allocatable(
            json!({"maxPods": 0, "podsPerCore": 0, "localStorageCapacityIsolation": false}),
        );
        assert_eq!((left.pods, left.ephemeral_storage_bytes), (110, None));
    }

    #[test]
    fn a_reservation_that_cannot_be_met_is_named_and_leaves_nothing() {
        let config = json!({"kubeReserved": {"memory": "8Gi"}, "reservedSystemCPUs": "3-4"});
        let allocation = allocate(&machine(8 << 20, 1 << 20), &config).unwrap();
        assert_eq!(allocation.allocatable.memory_bytes, 0);
        assert_eq!(
            allocation
                .unmet
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>(),
            [
                "8Gi (kubeReserved) + 100Mi (default evictionHard memory.available<100Mi) of memory is reserved, \
                 but this machine has 8Gi; reserve less",
                "reservedSystemCPUs names CPU 4, but only 0-3 are online; name only those"
            ]
        );
    }

    #[test]
    fn what_stops_the_kubelet_is_refused_by_key() {
        let refused = [
            (json!({"kubeReserved": {"cpu": 1}}), "kubeReserved.cpu"),
            (
                json!({"kubeReserved": {"memory": "1GB"}}),
                "kubeReserved.memory",
            ),
            (
                json!({"systemReserved": {"memory": "-1"}}),
                "systemReserved.memory",
            ),
            (
                json!({"systemReserved": {"pods": "1"}}),
                "systemReserved.pods",
            ),
            (json!({"kubeReserved": "cpu=1"}), "kubeReserved"),
            (
                json!({"evictionHard": {"memory.available": "0"}}),
                "evictionHard.memory.available",
            ),
            (
                json!({"evictionHard": {"nodefs.available": "101%"}}),
                "evictionHard.nodefs.available",
            ),
            (
                json!({"evictionHard": {"memory.free": "1Gi"}}),
                "evictionHard.memory.free",
            ),
            (json!({"maxPods": "30"}), "maxPods"),
            (json!({"podsPerCore": -1}), "podsPerCore"),
            (json!({"reservedSystemCPUs": 0}), "reservedSystemCPUs"),
        ];
        for (config, key) in refused {
            assert_eq!(
                allocate(&machine(1 << 20, 1 << 20), &config)
                    .unwrap_err()
                    .keys
                    .join("."),
                key
            );
        }
    }
}
