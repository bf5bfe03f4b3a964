//! Capacity and allocatable, to the byte that the kubelet will put on its Node, with each
//! subtraction named. Soft eviction thresholds do not count, and huge pages come out of memory
//! whether or not a pod uses them.
//!
//! This follows the kubelet's `MachineInfo`:
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/nodestatus/setters.go#L194>

use serde::Serialize;
use serde_json::Value;

use super::kubelet_settings::KubeletSettings;
use super::{BadKubeletSetting, CpuSet, Hardware, Quantity, Resource, Resources};
use crate::{Failure, Reason};

/// One term of the difference between capacity and allocatable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Subtraction {
    pub resource: Resource,
    /// The kubelet's setting, or the pool of huge pages.
    pub cause: String,
    /// Millicores or bytes.
    pub amount: u64,
}

/// What one kubelet configuration makes of one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub subtractions: Vec<Subtraction>,
    /// Reservations that this machine cannot meet. The kubelet does not start with any of them.
    pub unmet: Vec<Failure>,
}

/// Works out capacity and allocatable. `config` is a KubeletConfiguration; null stands for the
/// kubelet's defaults.
pub fn allocate(hardware: &Hardware, config: &Value) -> Result<Allocation, BadKubeletSetting> {
    let settings = KubeletSettings::read(config)?;
    let capacity = capacity(hardware, &settings);
    let mut allocation = Allocation {
        allocatable: capacity.clone(),
        capacity,
        subtractions: Vec::new(),
        unmet: Vec::new(),
    };

    let cpu = Quantity::from_millis(allocation.capacity.cpu_millis);
    allocation.allocatable.cpu_millis = allocation.reserve(Resource::Cpu, cpu, &settings);

    let memory = Quantity::from_value(allocation.capacity.memory_bytes);
    allocation.allocatable.memory_bytes = allocation.reserve(Resource::Memory, memory, &settings);
    allocation.subtract_huge_pages(hardware);

    if let Some(bytes) = allocation.capacity.ephemeral_storage_bytes {
        let storage = Quantity::from_value(bytes);
        let left = allocation.reserve(Resource::EphemeralStorage, storage, &settings);
        allocation.allocatable.ephemeral_storage_bytes = Some(left);
    }

    let offline = reserved_but_offline(&settings.reserved_cpus, &hardware.cpus.online);
    allocation.unmet.extend(offline);
    Ok(allocation)
}

/// As `CapacityFromMachineInfo`, with the pods and the storage that the kubelet adds to it:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/cadvisor/util.go#L41>
fn capacity(hardware: &Hardware, settings: &KubeletSettings) -> Resources {
    let cpus = hardware.cpus.online.len() as u64;
    let pods = match settings.pods_per_core {
        0 => settings.max_pods,
        each => settings.max_pods.min(each * cpus),
    };

    let ephemeral_storage_bytes = match &hardware.filesystems.kubelet {
        Some(filesystem) if settings.offers_storage => Some(filesystem.size_bytes),
        _ => None,
    };
    let huge_pages_bytes = hardware
        .huge_pages
        .iter()
        .map(|pool| (pool.resource_name(), pool.bytes()))
        .collect();

    Resources {
        cpu_millis: cpus * 1000,
        memory_bytes: hardware.memory_bytes,
        ephemeral_storage_bytes,
        pods,
        huge_pages_bytes,
    }
}

/// As `getReservedCPUs`:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kubelet/app/server.go#L586>
fn reserved_but_offline(reserved: &CpuSet, online: &CpuSet) -> Option<Failure> {
    let absent = reserved.without(online);
    if absent.is_empty() {
        return None;
    }

    let message = format!(
        "reservedSystemCPUs names CPU {absent}, but only {online} are online; name only those"
    );
    Some(Failure::new(Reason::ReservedCpusOffline, message))
}

impl Allocation {
    /// Notes all that the settings keep back of one resource, and gives what is left.
    /// Fractions of a byte or a millicore are kept until the end.
    ///
    /// As `GetNodeAllocatableReservation` and `validateNodeAllocatable`:
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/cm/node_container_manager_linux.go#L279>
    fn reserve(
        &mut self,
        resource: Resource,
        capacity: Quantity,
        settings: &KubeletSettings,
    ) -> u64 {
        let mut left = capacity;
        let mut terms = Vec::new();

        for deduction in &settings.deductions {
            if deduction.resource != resource {
                continue;
            }

            let quantity = deduction.size.out_of(capacity);
            left = left.minus(quantity);

            let amount = resource.amount(quantity);
            terms.push(format!(
                "{} ({})",
                resource.spell(amount),
                deduction.setting
            ));
            self.subtractions.push(Subtraction {
                resource,
                cause: deduction.setting.clone(),
                amount,
            });
        }

        if left.is_negative() {
            let message = format!(
                "{} of {} is reserved, but this machine has {}; reserve less",
                terms.join(" + "),
                resource.name(),
                resource.spell(resource.amount(capacity))
            );
            self.unmet
                .push(Failure::new(Reason::ReservationExceedsCapacity, message));
        }
        resource.amount(left)
    }

    fn subtract_huge_pages(&mut self, hardware: &Hardware) {
        for pool in hardware.huge_pages.iter().filter(|pool| pool.count > 0) {
            let left = self.allocatable.memory_bytes.saturating_sub(pool.bytes());
            self.allocatable.memory_bytes = left;

            self.subtractions.push(Subtraction {
                resource: Resource::Memory,
                cause: pool.resource_name(),
                amount: pool.bytes(),
            });
        }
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

    /// From nodes reported in kubernetes/kubernetes#64691, #64309 and #109766, as are the next
    /// test's.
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
            let hardware = Hardware {
                huge_pages,
                ..machine(memory_kib, 1 << 20)
            };

            let allocation = allocate(&hardware, &config).unwrap();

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
        let system = json!({"cpu": "1500u", "memory": "0.4Gi"});

        let left = allocatable(json!({"kubeReserved": kube, "systemReserved": system}));

        assert_eq!(left.cpu_millis, 3989);
        assert_eq!(left.memory_bytes, (7680 - 100) << 20);
    }

    #[test]
    fn thresholds_can_be_switched_off() {
        for hard in [
            json!({}),
            json!({"memory.available": "0%", "nodefs.available": "100%"}),
        ] {
            let left = allocatable(json!({"evictionHard": hard}));

            assert_eq!(left.memory_bytes, 8 << 30);
            assert_eq!(left.ephemeral_storage_bytes, Some(100 << 30));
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

        let unmet: Vec<_> = allocation.unmet.iter().map(ToString::to_string).collect();
        assert_eq!(allocation.allocatable.memory_bytes, 0);
        assert_eq!(
            unmet,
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
            let bad = allocate(&machine(1 << 20, 1 << 20), &config).unwrap_err();
            assert_eq!(bad.keys.join("."), key);
        }
    }
}
