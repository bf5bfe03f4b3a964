//! Turns what each service reports into the limits that one more node of a group is charged to.
//! Nova has two systems of quota, and a cloud may enforce either while it reports both.

use std::collections::BTreeMap;

use super::{Flavor, Pool};
use crate::Failure;

/// A service that is absent or closed to us is a fact; one that failed to answer is not.
#[derive(Clone, Debug)]
pub enum ServiceReading<T> {
    Read(T),
    Unavailable,
    Failed(Failure),
}

/// How much of a limit the project has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QuotaUsage {
    /// Negative for no limit.
    pub limit: i64,
    pub used: i64,
    pub reserved: i64,
}

/// The project's quotas, by each service's own names.
#[derive(Clone, Debug)]
pub struct QuotaReadings {
    pub nova: ServiceReading<BTreeMap<String, QuotaUsage>>,
    pub cinder: ServiceReading<BTreeMap<String, QuotaUsage>>,
    pub neutron: ServiceReading<BTreeMap<String, QuotaUsage>>,
    /// Keystone's limits for Nova: the project's own over the registered ones.
    pub unified: ServiceReading<BTreeMap<String, i64>>,
    /// Placement's usage by resource class.
    pub placement: ServiceReading<BTreeMap<String, i64>>,
}

/// What one node takes, beside its flavor and a port.
#[derive(Clone, Debug, Default)]
pub struct NodeNeeds {
    pub boot_volume: Volume,
    pub docker_volume: Volume,
    pub floating_ip: bool,
    /// One on each further network.
    pub extra_ports: i64,
}

/// A volume that each node gets, if its size is above zero.
#[derive(Clone, Debug, Default)]
pub struct Volume {
    pub gib: i64,
    /// Cinder has limits for each type too. `None` for the cloud's default.
    pub volume_type: Option<String>,
}

/// A limit that each new node of a group takes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaLimit {
    pub name: String,
    /// Groups whose limits have the same name and scope draw on the same stock.
    pub scope: String,
    pub usage: QuotaUsage,
    pub spare: i64,
    /// Held back for machines that may still be cleaning.
    pub cleaning: i64,
    /// For one node; above zero.
    pub cost: i64,
}

/// All the limits of one group.
#[derive(Clone, Debug, Default)]
pub struct Quota {
    pub limits: Vec<QuotaLimit>,
    /// The limits that this cloud lacks, or that this credential may not read.
    pub unchecked: Vec<String>,
    /// Why others failed to read. Any of these stops growth.
    pub unread: Vec<Failure>,
    /// What an operator should know of how the limits were read.
    pub remarks: Vec<String>,
    pub pool: Pool,
}

impl<T> ServiceReading<T> {
    /// Goes on from a value that was read, and otherwise keeps why there is none.
    pub fn and_then<U>(&self, next: impl FnOnce(&T) -> ServiceReading<U>) -> ServiceReading<U> {
        match self {
            Self::Read(value) => next(value),
            Self::Unavailable => ServiceReading::Unavailable,
            Self::Failed(failure) => ServiceReading::Failed(failure.clone()),
        }
    }

    /// The value; `None` if it is unavailable; or the failure.
    pub fn available(&self) -> Result<Option<&T>, Failure> {
        match self {
            Self::Failed(failure) => Err(failure.clone()),
            _ => Ok(self.known()),
        }
    }

    /// The value, if it was read.
    pub fn known(&self) -> Option<&T> {
        if let Self::Read(value) = self {
            Some(value)
        } else {
            None
        }
    }
}

impl<T: Copy> ServiceReading<BTreeMap<String, T>> {
    fn get(&self, name: &str) -> ServiceReading<T> {
        self.and_then(|all| {
            all.get(name).map_or(ServiceReading::Unavailable, |found| {
                ServiceReading::Read(*found)
            })
        })
    }
}

/// A limit that Nova has under both systems, by different names and at different costs.
/// <https://docs.openstack.org/nova/2023.2/user/unified-limits.html>
struct ComputeLimit {
    legacy_name: &'static str,
    legacy_cost: i64,
    unified_name: &'static str,
    unified_cost: i64,
}

impl QuotaReadings {
    /// The limits on one more node of `group`. `server_group` is the number of servers in its
    /// server group, if it has one.
    pub fn quota(
        &self,
        group: &str,
        flavor: &Flavor,
        needs: &NodeNeeds,
        server_group: &ServiceReading<Option<i64>>,
    ) -> Quota {
        let mut quota = Quota::default();
        self.charge_compute(&mut quota, flavor, needs);

        self.charge_volumes(&mut quota, needs);

        let addresses = needs.floating_ip.into();
        quota.charge("port", "", self.neutron.get("port"), 1 + needs.extra_ports);
        quota.charge("floatingip", "", self.neutron.get("floatingip"), addresses);

        let usage = self.server_group_usage(server_group);
        quota.charge("server_group_members", group, usage, 1);
        quota
    }

    fn charge_volumes(&self, quota: &mut Quota, needs: &NodeNeeds) {
        let mut costs = BTreeMap::new();
        for kind in ["volumes", "gigabytes"] {
            costs.insert(kind.to_owned(), 0);
        }

        for volume in [&needs.boot_volume, &needs.docker_volume] {
            if volume.gib <= 0 {
                continue;
            }

            for (kind, amount) in [("volumes", 1), ("gigabytes", volume.gib)] {
                // A type that is given by its id has no limit under that name.
                let by_type = volume.volume_type.as_ref().map(|it| format!("{kind}_{it}"));
                let by_type = by_type.filter(|name| self.cinder.get(name).known().is_some());

                for name in by_type.into_iter().chain([kind.to_owned()]) {
                    let before: i64 = costs.get(&name).copied().unwrap_or(0);
                    costs.insert(name, before.saturating_add(amount));
                }
            }
        }

        for (name, cost) in &costs {
            quota.charge(name, "", self.cinder.get(name), *cost);
        }
    }

    /// Nova always reports this limit as unused, so the members are counted.
    fn server_group_usage(
        &self,
        members: &ServiceReading<Option<i64>>,
    ) -> ServiceReading<QuotaUsage> {
        let legacy = self.nova.get("server_group_members");
        let limit = match self.unified.get("server_group_members") {
            ServiceReading::Read(limit) => ServiceReading::Read(limit),
            // Nova reports 0 for a limit that Keystone lacks, and by default does not enforce it:
            // <https://opendev.org/openstack/nova/src/tag/34.0.0/nova/limit/utils.py>
            _ if self.has_unified_limits() && legacy.known().is_some_and(|it| it.limit == 0) => {
                ServiceReading::Unavailable
            }
            _ => legacy.and_then(|usage| ServiceReading::Read(usage.limit)),
        };

        limit.and_then(|&limit| match members {
            ServiceReading::Read(None) => ServiceReading::Read(UNLIMITED),
            ServiceReading::Read(Some(used)) => against(limit, &ServiceReading::Read(*used)),
            ServiceReading::Unavailable => against(limit, &ServiceReading::Unavailable),
            ServiceReading::Failed(failure) => {
                against(limit, &ServiceReading::Failed(failure.clone()))
            }
        })
    }

    fn has_unified_limits(&self) -> bool {
        self.unified
            .known()
            .is_some_and(|limits| !limits.is_empty())
    }

    fn charge_compute(&self, quota: &mut Quota, flavor: &Flavor, needs: &NodeNeeds) {
        if let ServiceReading::Failed(failure) = &self.unified {
            quota.unread.push(failure.clone());
        }

        let mut classes = flavor.classes(needs);
        let limits = [
            ComputeLimit {
                legacy_name: "instances",
                legacy_cost: 1,
                unified_name: "servers",
                unified_cost: 1,
            },
            ComputeLimit {
                legacy_name: "cores",
                legacy_cost: flavor.vcpus,
                unified_name: "class:VCPU",
                unified_cost: classes.remove("VCPU").unwrap_or(0),
            },
            ComputeLimit {
                legacy_name: "ram",
                legacy_cost: flavor.ram_mib,
                unified_name: "class:MEMORY_MB",
                unified_cost: classes.remove("MEMORY_MB").unwrap_or(0),
            },
        ];
        for limit in &limits {
            self.charge_both_systems(quota, limit);
        }

        // The other classes have only unified limits.
        for (class, cost) in &classes {
            if self.has_unified_limits() || class.starts_with("CUSTOM_") {
                let name = format!("class:{class}");
                let limit = self.unified.get(&name);
                let usage = limit.and_then(|&limit| against(limit, &self.used(class)));
                quota.charge(&name, "", usage, *cost);
            }
        }

        // Extra specs that we may not read could ask for any of the other classes.
        if flavor.extra_specs.is_none() {
            for name in self.unified.known().into_iter().flat_map(BTreeMap::keys) {
                if let Some(class) = name.strip_prefix("class:")
                    && !matches!(class, "VCPU" | "MEMORY_MB" | "DISK_GB")
                {
                    quota.unchecked.push(name.clone());
                }
            }
        }
    }

    fn charge_both_systems(&self, quota: &mut Quota, limit: &ComputeLimit) {
        let name = limit.legacy_name;
        let legacy = self.nova.get(name);
        let unified = self.unified.get(limit.unified_name).known().copied();

        // Under unified limits Nova's own quota API repeats them, with 0 for one that is not set.
        let legacy_repeats = self.has_unified_limits()
            && legacy
                .known()
                .is_some_and(|usage| usage.limit == unified.unwrap_or(0));

        let Some(unified) = unified else {
            if !legacy_repeats {
                quota.charge(name, "", legacy, limit.legacy_cost);
            } else if limit.unified_cost != 0 {
                quota.unchecked.push(name.to_owned());
            }
            return;
        };

        let class = limit.unified_name.strip_prefix("class:");
        let used = match class.map(|class| self.used(class)) {
            None | Some(ServiceReading::Unavailable) => {
                legacy.and_then(|usage| ServiceReading::Read(usage.used))
            }
            Some(used) => used,
        };
        quota.charge(name, "unified", against(unified, &used), limit.unified_cost);

        if !legacy_repeats && legacy.known().is_some() {
            quota.charge(name, "", legacy, limit.legacy_cost);
        }
    }

    /// Placement leaves out a class that the project does not use.
    fn used(&self, class: &str) -> ServiceReading<i64> {
        self.placement
            .and_then(|usages| ServiceReading::Read(usages.get(class).copied().unwrap_or(0)))
    }
}

const UNLIMITED: QuotaUsage = QuotaUsage {
    limit: -1,
    used: 0,
    reserved: 0,
};

/// The usage of a limit. Where there is no limit, it does not matter whether `used` was read.
fn against(limit: i64, used: &ServiceReading<i64>) -> ServiceReading<QuotaUsage> {
    if limit < 0 {
        ServiceReading::Read(UNLIMITED)
    } else {
        used.and_then(|&used| {
            ServiceReading::Read(QuotaUsage {
                limit,
                used,
                reserved: 0,
            })
        })
    }
}

impl QuotaLimit {
    /// What the service itself would still grant.
    pub(super) fn left(&self) -> i64 {
        let usage = self.usage;
        usage
            .limit
            .saturating_sub(usage.used)
            .saturating_sub(usage.reserved)
    }
}

impl Quota {
    pub(super) fn is_unchecked(&self, name: &str) -> bool {
        self.unchecked.iter().any(|unchecked| unchecked == name)
    }

    /// Takes this limit in place of the one of its name, unless that leaves less.
    pub(super) fn tighten(&mut self, limit: QuotaLimit) {
        self.unchecked.retain(|name| *name != limit.name);

        match self.limits.iter_mut().find(|it| it.name == limit.name) {
            Some(known) if known.left() <= limit.left() => {}
            Some(known) => *known = limit,
            None => self.limits.push(limit),
        }
    }

    /// Notes that a node takes `cost` of a limit. One that cannot bind is left out.
    pub fn charge(
        &mut self,
        name: &str,
        scope: &str,
        usage: ServiceReading<QuotaUsage>,
        cost: i64,
    ) {
        match usage {
            ServiceReading::Read(usage) if usage.limit >= 0 && cost > 0 => {
                self.limits.push(QuotaLimit {
                    name: name.into(),
                    scope: scope.into(),
                    usage,
                    spare: 0,
                    cleaning: 0,
                    cost,
                });
            }
            ServiceReading::Unavailable => self.unchecked.push(name.into()),
            ServiceReading::Failed(failure) if cost > 0 && !self.unread.contains(&failure) => {
                self.unread.push(failure)
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reason;
    use crate::group::flavor::tests::gold;

    fn table<T: Copy>(rows: &[(&str, T)]) -> ServiceReading<BTreeMap<String, T>> {
        let rows = rows.iter().map(|(name, value)| (name.to_string(), *value));
        ServiceReading::Read(rows.collect())
    }

    fn two_of(limit: i64) -> QuotaUsage {
        QuotaUsage {
            limit,
            used: 2,
            reserved: 0,
        }
    }

    /// A cloud whose Cinder is down, and that has no Neutron.
    fn readings(cores: i64, unified: &[(&str, i64)]) -> QuotaReadings {
        QuotaReadings {
            nova: table(&[
                ("cores", two_of(cores)),
                ("instances", two_of(9)),
                ("ram", two_of(-1)),
            ]),
            cinder: ServiceReading::Failed(Failure::new(Reason::ServerError, "cinder")),
            neutron: ServiceReading::Unavailable,
            unified: table(unified),
            placement: table(&[("CUSTOM_GOLD", 3)]),
        }
    }

    fn bare_metal_quota(readings: &QuotaReadings, needs: &NodeNeeds) -> Quota {
        readings.quota("g", &gold(""), needs, &ServiceReading::Read(None))
    }

    fn costs(quota: &Quota) -> Vec<(&str, i64)> {
        quota.limits.iter().map(|it| (&*it.name, it.cost)).collect()
    }

    #[test]
    fn legacy_quota_charges_a_bare_metal_flavor_for_its_cores() {
        let quota = bare_metal_quota(&readings(100, &[]), &NodeNeeds::default());

        assert_eq!(costs(&quota), [("instances", 1), ("cores", 8)]);
        assert!(quota.unchecked.contains(&"class:CUSTOM_GOLD".into()));
    }

    #[test]
    fn unified_limits_charge_it_for_its_class_alone() {
        let readings = readings(0, &[("servers", 9), ("class:CUSTOM_GOLD", 5)]);

        let quota = bare_metal_quota(&readings, &NodeNeeds::default());

        assert_eq!(costs(&quota), [("instances", 1), ("class:CUSTOM_GOLD", 1)]);
        assert_eq!(
            quota.limits[1].usage,
            QuotaUsage {
                limit: 5,
                used: 3,
                reserved: 0
            }
        );
    }

    #[test]
    fn a_failed_read_matters_only_if_the_node_is_charged_there() {
        let readings = readings(100, &[]);
        let with_volume = NodeNeeds {
            boot_volume: Volume {
                gib: 20,
                volume_type: None,
            },
            ..NodeNeeds::default()
        };

        assert_eq!(
            bare_metal_quota(&readings, &NodeNeeds::default()).unread,
            []
        );
        assert_eq!(bare_metal_quota(&readings, &with_volume).unread.len(), 1);
    }
}
