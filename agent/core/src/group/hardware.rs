//! Counts the servers that could still be placed: from Placement's candidates, or from Ironic's
//! machines. Where neither can be read, [`super::pool`] takes over.

use std::collections::BTreeMap;

use super::{PlacementRequest, QuotaUsage};

/// The name of the limit.
pub const HARDWARE: &str = "hardware";

/// Amounts by resource class.
type Resources = BTreeMap<String, i64>;

/// Placement's answer: the ways to place one server. Many of them may draw on one provider, such
/// as a host's memory beside each of its GPUs, or a disk pool that hosts share.
#[derive(Clone, Debug, Default)]
pub struct Candidates {
    /// What each provider has left.
    pub free: Vec<Resources>,
    /// For each way: the position of each provider that it uses, and what it takes there.
    pub ways: Vec<Vec<(usize, Resources)>>,
}

/// An Ironic node.
#[derive(Clone, Debug, Default)]
pub struct IronicNode {
    /// As its operator wrote it, such as `baremetal.gold`.
    pub resource_class: String,
    pub traits: Vec<String>,
    pub provision_state: String,
    pub power_state: Option<String>,
    pub in_maintenance: bool,
    pub server: Option<String>,
    /// We see it only because it is leased to our project.
    pub is_leased: bool,
}

/// The project's servers of one pool that hold a machine, or are about to.
#[derive(Clone, Debug, Default)]
pub struct PoolServers {
    pub count: u32,
    /// The ids of those that Nova is still building.
    pub building: Vec<String>,
}

impl Candidates {
    /// Places servers until no way has room for another.
    pub fn servers_that_fit(mut self) -> i64 {
        let mut total: i64 = 0;
        loop {
            let before = total;

            // Half at a time, so that an early way does not use up what later ones need.
            for way in &self.ways {
                let room = room_for(way, &self.free);
                let servers = room - room / 2;
                take(way, servers, &mut self.free);
                total = total.saturating_add(servers);
            }

            if total == before {
                return total;
            }
        }
    }
}

/// Zero if it takes nothing that is counted.
fn room_for(way: &[(usize, Resources)], free: &[Resources]) -> i64 {
    let mut fewest = None;
    for (provider, taken) in way {
        for (class, amount) in taken {
            if let Some(left) = free[*provider].get(class)
                && *amount > 0
            {
                let room = (left / amount).max(0);
                fewest = Some(room.min(fewest.unwrap_or(room)));
            }
        }
    }
    fewest.unwrap_or(0)
}

fn take(way: &[(usize, Resources)], servers: i64, free: &mut [Resources]) {
    for (provider, taken) in way {
        for (class, amount) in taken {
            if let Some(left) = free[*provider].get_mut(class) {
                *left = left.saturating_sub(amount.max(&0).saturating_mul(servers));
            }
        }
    }
}

impl IronicNode {
    /// Nova's name for its class, by `normalize_rc_name`:
    /// <https://opendev.org/openstack/nova/src/tag/34.0.0/nova/utils.py>
    fn placement_class(&self) -> String {
        let mut name = String::new();
        for c in self.resource_class.chars() {
            if c.is_ascii_alphanumeric() {
                name.push(c.to_ascii_uppercase());
            } else if !name.ends_with('_') {
                name.push('_');
            }
        }
        format!("CUSTOM_{name}")
    }

    /// The opposite of `_node_resources_unavailable`:
    /// <https://opendev.org/openstack/nova/src/tag/34.0.0/nova/virt/ironic/driver.py>
    fn is_available(&self) -> bool {
        let has_power_state = !matches!(self.power_state.as_deref(), None | Some("error"));
        self.provision_state == "available" && has_power_state && !self.in_maintenance
    }

    fn suits(&self, required: &[String], forbidden: &[String]) -> bool {
        // Nova itself adds the traits that start so, and Ironic does not know of them.
        let has = |name: &String| self.traits.contains(name) || name.starts_with("COMPUTE_");
        required.iter().all(has) && !forbidden.iter().any(|name| self.traits.contains(name))
    }
}

/// The machines of a class that Ironic lists for a credential, if they are the project's whole
/// pool. Ironic shows a project only what it owns or leases, and by default leases it each machine
/// for as long as it has a server there: such a list would always say that none is free.
pub fn whole_pool<'a>(
    listed: &'a [IronicNode],
    class: &str,
    servers: &PoolServers,
) -> Option<Vec<&'a IronicNode>> {
    let pool: Vec<_> = listed
        .iter()
        .filter(|machine| machine.placement_class() == class)
        .collect();

    let shows_only_our_servers = pool.iter().all(|it| it.is_leased && it.server.is_some());
    let running = (servers.count as usize).saturating_sub(servers.building.len());
    (!shows_only_our_servers && running <= pool.len()).then_some(pool)
}

/// The machines that suit the request, as a limit. Those that are cleaning, in maintenance or
/// otherwise out of service count as reserved.
pub fn pool_usage(
    pool: &[&IronicNode],
    request: &PlacementRequest,
    servers: &PoolServers,
) -> QuotaUsage {
    let wanted = request.merged();
    let mut usage = QuotaUsage::default();

    for machine in pool {
        if !machine.suits(&wanted.required, &wanted.forbidden) {
            continue;
        }

        usage.limit += 1;
        if machine.server.is_some() {
            usage.used += 1;
        } else if !machine.is_available() {
            usage.reserved += 1;
        }
    }

    // Nova chooses a machine some time before it tells Ironic.
    for id in &servers.building {
        if !pool.iter().any(|it| it.server.as_ref() == Some(id)) {
            usage.used += 1;
        }
    }
    usage
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::flavor::tests::gold;
    use crate::group::{NodeNeeds, Properties};

    fn amount(class: &str, amount: i64) -> Resources {
        Resources::from([(class.to_owned(), amount)])
    }

    #[test]
    fn ways_that_share_a_provider_are_not_counted_twice() {
        let with_gpu = |gpu| vec![(0, amount("VCPU", 2)), (gpu, amount("VGPU", 1))];
        let host_with = |cpus| Candidates {
            free: vec![amount("VCPU", cpus), amount("VGPU", 4), amount("VGPU", 4)],
            ways: vec![with_gpu(1), with_gpu(2)],
        };

        assert_eq!(host_with(100).servers_that_fit(), 8);
        assert_eq!(host_with(11).servers_that_fit(), 5);
        assert_eq!(host_with(-3).servers_that_fit(), 0);
    }

    #[test]
    fn pairs_of_isolated_devices_are_spread() {
        let pair = |a, b| vec![(a, amount("VGPU", 1)), (b, amount("VGPU", 1))];
        let candidates = Candidates {
            free: vec![amount("VGPU", 2); 3],
            ways: vec![pair(0, 1), pair(0, 2), pair(1, 2)],
        };
        assert_eq!(candidates.servers_that_fit(), 3);
    }

    fn free() -> IronicNode {
        IronicNode {
            resource_class: "gold".into(),
            provision_state: "available".into(),
            power_state: Some("power off".into()),
            ..IronicNode::default()
        }
    }

    fn holding(server: &str, is_leased: bool) -> IronicNode {
        IronicNode {
            provision_state: "active".into(),
            server: Some(server.into()),
            is_leased,
            ..free()
        }
    }

    fn room(listed: &[IronicNode], specs: &str, count: u32, building: &[&str]) -> Option<i64> {
        let building = building.iter().map(|id| id.to_string()).collect();
        let servers = PoolServers { count, building };
        let request = gold(specs).placement_request(&NodeNeeds::default(), &Properties::new());

        let pool = whole_pool(listed, "CUSTOM_GOLD", &servers)?;
        let usage = pool_usage(&pool, &request, &servers);
        Some(usage.limit - usage.used - usage.reserved)
    }

    #[test]
    fn only_a_machine_that_nova_would_take_is_free() {
        let spoilers: [fn(&mut IronicNode); 6] = [
            |it| it.provision_state = "clean wait".into(),
            |it| it.in_maintenance = true,
            |it| it.power_state = None,
            |it| it.server = Some("another project's".into()),
            |it| it.resource_class = "gold.2".into(),
            |it| it.traits = vec!["CUSTOM_OLD".into()],
        ];

        for spoil in spoilers {
            let mut listed = [free(), free()];
            assert_eq!(room(&listed, "trait:CUSTOM_OLD=forbidden", 0, &[]), Some(2));
            spoil(&mut listed[0]);
            assert_eq!(room(&listed, "trait:CUSTOM_OLD=forbidden", 0, &[]), Some(1));
        }
    }

    #[test]
    fn a_server_that_is_being_built_takes_one_machine() {
        let listed = [holding("a", false), free(), free()];
        assert_eq!(room(&listed, "", 2, &["a", "b"]), Some(1));
    }

    #[test]
    fn a_list_that_is_not_the_whole_pool_says_nothing() {
        assert_eq!(room(&[], "", 0, &[]), None);
        assert_eq!(room(&[holding("a", true)], "", 1, &[]), None);
        assert_eq!(room(&[holding("a", false)], "", 2, &[]), None);
        assert_eq!(room(&[holding("a", false)], "", 1, &[]), Some(0));
    }
}
