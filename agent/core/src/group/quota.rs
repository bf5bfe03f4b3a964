//! Turns what each service reports into the limits that one more node of a group is charged to.

use std::collections::BTreeMap;

use crate::Failure;

/// A service that is absent or closed to us is a fact; one that failed to answer is not.
#[derive(Clone, Debug)]
pub enum Reading<T> {
    Read(T),
    Unavailable,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Negative for no limit.
    pub limit: i64,
    pub used: i64,
    pub reserved: i64,
}

/// The project's quotas, by each service's own names.
#[derive(Clone, Debug)]
pub struct Readings {
    pub nova: Reading<BTreeMap<String, Usage>>,
    pub cinder: Reading<BTreeMap<String, Usage>>,
    pub neutron: Reading<BTreeMap<String, Usage>>,
    /// Keystone's limits for Nova: the project's own over the registered ones.
    pub unified: Reading<BTreeMap<String, i64>>,
    /// Placement's usage by resource class.
    pub placement: Reading<BTreeMap<String, i64>>,
}

#[derive(Clone, Debug, Default)]
pub struct Flavor {
    pub id: String,
    pub name: String,
    pub vcpus: i64,
    pub ram_mib: i64,
    pub disk_gib: i64,
    /// Ephemeral disk and swap.
    pub scratch_gib: i64,
    pub extra_specs: BTreeMap<String, String>,
}

/// What one node takes, beside its flavor and a port.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub boot_volume_gib: i64,
    pub docker_volume_gib: i64,
    pub floating_ip: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub name: String,
    /// Groups whose limits have the same name and scope draw on the same stock.
    pub scope: String,
    pub usage: Usage,
    pub spare: i64,
    /// For one node; above zero.
    pub cost: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Quota {
    pub limits: Vec<Limit>,
    pub unchecked: Vec<String>,
    pub unread: Vec<Failure>,
}

impl<T> Reading<T> {
    pub fn and_then<U>(&self, next: impl FnOnce(&T) -> Reading<U>) -> Reading<U> {
        match self {
            Self::Read(value) => next(value),
            Self::Unavailable => Reading::Unavailable,
            Self::Failed(failure) => Reading::Failed(failure.clone()),
        }
    }

    pub fn known(&self) -> Option<&T> {
        if let Self::Read(value) = self {
            Some(value)
        } else {
            None
        }
    }
}

impl<T: Copy> Reading<BTreeMap<String, T>> {
    fn get(&self, name: &str) -> Reading<T> {
        self.and_then(|all| {
            all.get(name)
                .map_or(Reading::Unavailable, |found| Reading::Read(*found))
        })
    }
}

impl Flavor {
    /// What Nova asks of Placement for one server. A bare-metal flavor sets the usual classes to zero.
    pub fn classes(&self, needs: &Needs) -> BTreeMap<String, i64> {
        let pinned = self
            .extra_specs
            .get("hw:cpu_policy")
            .is_some_and(|policy| policy == "dedicated");
        let cpu = if pinned || self.extra_specs.contains_key("resources:PCPU") {
            "PCPU"
        } else {
            "VCPU"
        };
        let disk = self.scratch_gib
            + if needs.boot_volume_gib > 0 {
                0
            } else {
                self.disk_gib
            };
        let usual = [
            (cpu, self.vcpus),
            ("MEMORY_MB", self.ram_mib),
            ("DISK_GB", disk),
        ];
        let asked = self.extra_specs.iter();
        let asked = asked.filter_map(|(key, amount)| {
            Some((key.strip_prefix("resources:")?, amount.parse().ok()?))
        });
        let mut classes: BTreeMap<_, _> = usual
            .into_iter()
            .chain(asked)
            .map(|(class, n)| (class.to_owned(), n))
            .collect();
        classes.retain(|_, amount| *amount > 0);
        classes
    }
}

impl Readings {
    /// `server_group` is the number of servers in the group's server group, if it has one.
    pub fn quota(
        &self,
        group: &str,
        flavor: &Flavor,
        needs: &Needs,
        server_group: &Reading<Option<i64>>,
    ) -> Quota {
        let mut quota = Quota::default();
        self.charge_compute(&mut quota, flavor, needs);
        let volumes = [needs.boot_volume_gib, needs.docker_volume_gib];
        quota.charge(
            "volumes",
            "",
            self.cinder.get("volumes"),
            volumes.iter().filter(|size| **size > 0).count() as i64,
        );
        quota.charge(
            "gigabytes",
            "",
            self.cinder.get("gigabytes"),
            volumes.iter().sum(),
        );
        quota.charge("port", "", self.neutron.get("port"), 1);
        quota.charge(
            "floatingip",
            "",
            self.neutron.get("floatingip"),
            needs.floating_ip.into(),
        );

        // Nova always reports this one as unused.
        let limit = match self.unified.get("server_group_members") {
            Reading::Read(limit) => Reading::Read(limit),
            _ => self
                .nova
                .get("server_group_members")
                .and_then(|usage| Reading::Read(usage.limit)),
        };
        let usage = limit.and_then(|&limit| match server_group {
            Reading::Read(Some(used)) => Reading::Read(Usage {
                limit,
                used: *used,
                reserved: 0,
            }),
            _ if limit < 0 => Reading::Read(UNLIMITED),
            other => other.and_then(|_| Reading::Read(UNLIMITED)),
        });
        quota.charge("server_group_members", group, usage, 1);
        quota
    }

    fn charge_compute(&self, quota: &mut Quota, flavor: &Flavor, needs: &Needs) {
        if let Reading::Failed(failure) = &self.unified {
            quota.unread.push(failure.clone());
        }
        let is_unified = self
            .unified
            .known()
            .is_some_and(|limits| !limits.is_empty());
        let mut classes = flavor.classes(needs);
        for (name, unified_name, legacy_cost, unified_cost) in [
            ("instances", "servers", 1, 1),
            (
                "cores",
                "class:VCPU",
                flavor.vcpus,
                classes.remove("VCPU").unwrap_or(0),
            ),
            (
                "ram",
                "class:MEMORY_MB",
                flavor.ram_mib,
                classes.remove("MEMORY_MB").unwrap_or(0),
            ),
        ] {
            // Under unified limits Nova's own quota API repeats them, with 0 for one that is not set.
            let (legacy, unified) = (
                self.nova.get(name),
                self.unified.get(unified_name).known().copied(),
            );
            let repeats = is_unified
                && legacy
                    .known()
                    .is_some_and(|usage| usage.limit == unified.unwrap_or(0));
            match unified {
                None if repeats && unified_cost == 0 => {}
                None if repeats => quota.unchecked.push(name.to_owned()),
                None => quota.charge(name, "", legacy, legacy_cost),
                Some(limit) => {
                    let used = match unified_name
                        .strip_prefix("class:")
                        .map(|class| self.used(class))
                    {
                        None | Some(Reading::Unavailable) => {
                            legacy.and_then(|usage| Reading::Read(usage.used))
                        }
                        Some(used) => used,
                    };
                    quota.charge(name, "unified", against(limit, &used), unified_cost);
                    if !repeats && legacy.known().is_some() {
                        quota.charge(name, "", legacy, legacy_cost);
                    }
                }
            }
        }
        for (class, cost) in classes
            .iter()
            .filter(|(class, _)| is_unified || class.starts_with("CUSTOM_"))
        {
            let name = format!("class:{class}");
            quota.charge(
                &name,
                "",
                self.unified
                    .get(&name)
                    .and_then(|&limit| against(limit, &self.used(class))),
                *cost,
            );
        }
    }

    /// Placement leaves out a class that the project does not use.
    fn used(&self, class: &str) -> Reading<i64> {
        self.placement
            .and_then(|usages| Reading::Read(usages.get(class).copied().unwrap_or(0)))
    }
}

const UNLIMITED: Usage = Usage {
    limit: -1,
    used: 0,
    reserved: 0,
};

fn against(limit: i64, used: &Reading<i64>) -> Reading<Usage> {
    if limit < 0 {
        Reading::Read(UNLIMITED)
    } else {
        used.and_then(|&used| {
            Reading::Read(Usage {
                limit,
                used,
                reserved: 0,
            })
        })
    }
}

impl Quota {
    pub fn charge(&mut self, name: &str, scope: &str, usage: Reading<Usage>, cost: i64) {
        match usage {
            Reading::Read(usage) if usage.limit >= 0 && cost > 0 => {
                self.limits.push(Limit {
                    name: name.into(),
                    scope: scope.into(),
                    usage,
                    spare: 0,
                    cost,
                });
            }
            Reading::Unavailable => self.unchecked.push(name.into()),
            Reading::Failed(failure) if cost > 0 && !self.unread.contains(&failure) => {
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

    fn table<T: Copy>(rows: &[(&str, T)]) -> Reading<BTreeMap<String, T>> {
        Reading::Read(
            rows.iter()
                .map(|(name, value)| (name.to_string(), *value))
                .collect(),
        )
    }

    fn readings(cores: i64, unified: &[(&str, i64)]) -> Readings {
        let usage = |limit| Usage {
            limit,
            used: 2,
            reserved: 0,
        };
        Readings {
            nova: table(&[
                ("cores", usage(cores)),
                ("instances", usage(9)),
                ("ram", usage(-1)),
            ]),
            cinder: Reading::Failed(Failure::new(Reason::ServerError, "cinder")),
            neutron: Reading::Unavailable,
            unified: table(unified),
            placement: table(&[("CUSTOM_GOLD", 3)]),
        }
    }

    fn charged(readings: &Readings, needs: &Needs) -> (Vec<(String, i64)>, Quota) {
        let specs = [
            ("VCPU", "0"),
            ("MEMORY_MB", "0"),
            ("DISK_GB", "0"),
            ("CUSTOM_GOLD", "1"),
        ];
        let extra_specs = specs
            .map(|(class, amount)| (format!("resources:{class}"), amount.to_owned()))
            .into();
        let metal = Flavor {
            vcpus: 64,
            ram_mib: 1024,
            disk_gib: 9,
            extra_specs,
            ..Flavor::default()
        };
        let quota = readings.quota("g", &metal, needs, &Reading::Read(None));
        (
            quota
                .limits
                .iter()
                .map(|limit| (limit.name.clone(), limit.cost))
                .collect(),
            quota,
        )
    }

    #[test]
    fn legacy_quota_charges_a_bare_metal_flavor_for_its_cores() {
        let (costs, quota) = charged(&readings(100, &[]), &Needs::default());
        assert_eq!(costs, [("instances".into(), 1), ("cores".into(), 64)]);
        assert!(quota.unchecked.contains(&"class:CUSTOM_GOLD".into()));
    }

    #[test]
    fn unified_limits_charge_it_for_its_class_alone() {
        let (costs, quota) = charged(
            &readings(0, &[("servers", 9), ("class:CUSTOM_GOLD", 5)]),
            &Needs::default(),
        );
        assert_eq!(
            costs,
            [("instances".into(), 1), ("class:CUSTOM_GOLD".into(), 1)]
        );
        assert_eq!(
            quota.limits[1].usage,
            Usage {
                limit: 5,
                used: 3,
                reserved: 0
            }
        );
    }

    #[test]
    fn a_failed_read_matters_only_if_the_node_is_charged_there() {
        assert!(
            charged(&readings(100, &[]), &Needs::default())
                .1
                .unread
                .is_empty()
        );
        assert_eq!(
            charged(
                &readings(100, &[]),
                &Needs {
                    boot_volume_gib: 20,
                    ..Needs::default()
                }
            )
            .1
            .unread
            .len(),
            1
        );
    }
}
