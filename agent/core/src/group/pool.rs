//! Bounds a group's hardware where Placement will not count it: by the pool that the operator
//! declared, by what a "No valid host" has taught, and by the machines that may still be cleaning.
//! Nova frees a deleted server's quota at once, while Ironic takes minutes to wipe its machine.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Cluster, ClusterRecord, ControllerPolicy, FailureCause, Flavor, Group, HARDWARE, Member,
    MemberState, QuotaLimit, QuotaUsage, Resize, seconds_between,
};
use crate::{Failure, Reason};

const CEILING_SECONDS: u64 = 30 * 60;
const MAX_RELEASES: usize = 1000;
/// How often the record notes that a slow deletion is still going on.
const RENEW_SECONDS: u64 = 60;

/// What a reading found out about the machines that a group draws on.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// The names of the flavors that are known to share them.
    pub flavors: Vec<String>,
    /// The project's servers that gave one up lately, whoever deleted them.
    pub deleted: Vec<DeletedServer>,
    /// Ironic has counted them. It does not know which of Nova's hosts are disabled.
    pub is_from_ironic: bool,
}

/// A server that Nova remembers having deleted.
#[derive(Clone, Debug)]
pub struct DeletedServer {
    pub id: String,
    pub at: Timestamp,
}

/// How many machines the project had when Nova found no host for one more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct HardwareCeiling {
    servers: u32,
    learnt_at: Timestamp,
}

/// A machine that one of our own requests gives up. Nova may forget a deleted server at any time,
/// so these are recorded too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Release {
    server: String,
    group: String,
    pool: String,
    /// When the server was first seen to be gone; until then, when it was last seen leaving.
    at: Timestamp,
    is_gone: bool,
}

impl Release {
    /// The member that still has the server, as far as this read shows.
    fn holder<'a>(&self, cluster: &'a Cluster) -> Option<&'a Member> {
        let mut members = cluster.group(&self.group)?.members.iter();
        members.find(|member| member.server_id.as_ref() == Some(&self.server))
    }

    fn follow(&mut self, cluster: &Cluster, now: Timestamp) {
        if self.is_gone || cluster.readable_group(&self.group).is_err() {
            return;
        }

        let holder = self.holder(cluster);
        let is_leaving = holder.is_some_and(|member| member.state == MemberState::Deleting);
        self.is_gone = holder.is_none();

        if self.is_gone || (is_leaving && seconds_between(self.at, now) >= RENEW_SECONDS) {
            self.at = now;
        }
    }
}

impl ClusterRecord {
    /// Notes the machines that this request will give up.
    pub(super) fn expect_releases(&mut self, group: &Group, resize: &Resize, now: Timestamp) {
        let Some(pool) = group.flavor.as_ref().and_then(Flavor::custom_class) else {
            return;
        };

        for member in &group.members {
            let has_machine =
                !member.is_vacant() && !member.cause().is_some_and(FailureCause::is_shortage);
            if let Some(server) = &member.server_id
                && has_machine
                && resize.names(member)
            {
                self.releases.retain(|release| release.server != *server);
                self.releases.push(Release {
                    server: server.clone(),
                    group: group.name.clone(),
                    pool: pool.clone(),
                    at: now,
                    is_gone: false,
                });
            }
        }

        let excess = self.releases.len().saturating_sub(MAX_RELEASES);
        self.releases.drain(..excess);
    }

    /// Forgets the ceilings and the releases that have run out, and notes which servers have gone.
    pub(super) fn age_pools(
        &mut self,
        cluster: &Cluster,
        policy: &ControllerPolicy,
        now: Timestamp,
    ) {
        self.ceilings
            .retain(|_, ceiling| seconds_between(ceiling.learnt_at, now) < CEILING_SECONDS);

        self.releases
            .retain(|release| seconds_between(release.at, now) < policy.cleaning_seconds());
        for release in &mut self.releases {
            release.follow(cluster, now);
        }
    }

    /// How many of the group's pool of machines were given up too lately to be free again. Zero
    /// where Placement or Ironic has said which are.
    pub(super) fn cleaning(
        &self,
        cluster: &Cluster,
        group: &Group,
        policy: &ControllerPolicy,
        now: Timestamp,
    ) -> u32 {
        let class = group.flavor.as_ref().and_then(Flavor::custom_class);
        let Some(pool) = class.filter(|_| group.quota.is_unchecked(HARDWARE)) else {
            return 0;
        };

        let mut servers = Vec::new();
        for release in &self.releases {
            if release.pool == pool && release.holder(cluster).is_none() {
                servers.push(&release.server);
            }
        }
        for deleted in &group.quota.pool.deleted {
            let is_recent = seconds_between(deleted.at, now) < policy.cleaning_seconds();
            if is_recent && !servers.contains(&&deleted.id) {
                servers.push(&deleted.id);
            }
        }
        servers.len() as u32
    }

    /// Nova found no host. The machines that are `cleaning` will be free again, so they count.
    pub(super) fn learn_ceiling(&mut self, group: &Group, cleaning: u32, now: Timestamp) {
        let (Some(flavor), Some(servers)) = (&group.flavor, group.flavor_servers) else {
            return;
        };

        // There is nothing to learn where the count had said so.
        let mut limits = group.quota.limits.iter();
        if limits.any(|limit| limit.name == HARDWARE && limit.left() <= 0) {
            return;
        }

        let ceiling = HardwareCeiling {
            servers: servers.saturating_add(cleaning),
            learnt_at: now,
        };
        self.ceilings.insert(flavor.pool(), ceiling);
    }

    /// Gives the group the `hardware` limit that the policy or a failure states, and keeps the
    /// machines that are `cleaning` from being offered.
    pub(super) fn bound_hardware(
        &self,
        group: &mut Group,
        policy: &ControllerPolicy,
        cleaning: u32,
    ) {
        let Some(flavor) = &group.flavor else { return };
        let quota = &mut group.quota;
        if !quota.is_unchecked(HARDWARE) && !quota.pool.is_from_ironic {
            return;
        }

        // An older record has its ceilings by flavor.
        let pool = flavor.pool();
        let learnt = self.ceilings.get(&pool).or(self.ceilings.get(&flavor.name));
        let declared = declared_size(flavor, &quota.pool, policy);
        let size = declared
            .into_iter()
            .chain(learnt.map(|it| it.servers))
            .min();

        if learnt.is_some_and(|it| Some(it.servers) == size) {
            quota.remarks.push(format!(
                "hardware is not measured: for 30 minutes after a \"No valid host\", it is what \
                 the project then had of {pool}, masters included"
            ));
        }

        match (size, group.flavor_servers) {
            (Some(size), Some(used)) => quota.tighten(QuotaLimit {
                name: HARDWARE.into(),
                scope: pool,
                usage: QuotaUsage {
                    limit: size.into(),
                    used: used.into(),
                    reserved: 0,
                },
                spare: 0,
                cleaning: cleaning.into(),
                cost: 1,
            }),
            (Some(_), None) => {
                let cause = "Nova did not list them";
                let failure =
                    Failure::cannot(Reason::QuotaUnknown, "count servers of", pool, cause);
                quota.unchecked.retain(|name| name != HARDWARE);
                quota.unread.push(failure);
            }
            // The quota is all that there is to go by, and may be cut to the size of the pool.
            (None, _) if flavor.is_bare_metal() => {
                for limit in &mut quota.limits {
                    limit.cleaning = limit.cost.saturating_mul(cleaning.into());
                }
            }
            (None, _) => {}
        }
    }
}

/// A pool is declared by its class, or by any flavor of that class. The nearest name wins.
fn declared_size(flavor: &Flavor, pool: &Pool, policy: &ControllerPolicy) -> Option<u32> {
    let own_names = [&flavor.pool(), &flavor.name, &flavor.id];
    let mut names = own_names.into_iter().chain(&pool.flavors);
    names.find_map(|name| policy.pools.get(name).copied())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::flavor::tests::gold;
    use crate::group::{Headroom, MemberProblem, Victim};

    const HOLD: i64 = 20 * 60;

    /// A pool of 3 machines, of which the group holds all, as a project member sees it.
    struct Site {
        cluster: Cluster,
        record: ClusterRecord,
        policy: ControllerPolicy,
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    impl Site {
        fn new() -> Self {
            let mut group = Group {
                flavor: Some(gold("")),
                flavor_servers: Some(3),
                ..Group::default()
            };
            group.quota.unchecked.push(HARDWARE.into());
            for id in ["a", "b", "c"] {
                group.members.push(Member {
                    id: id.into(),
                    server_id: Some(id.into()),
                    ..Member::default()
                });
            }

            let mut policy = ControllerPolicy::default();
            policy.pools.insert("CUSTOM_GOLD".into(), 3);
            Self {
                cluster: Cluster {
                    uuid: String::new(),
                    name: String::new(),
                    takes_zero: true,
                    groups: vec![group],
                },
                record: ClusterRecord::default(),
                policy,
            }
        }

        fn ask_to_remove_the_last(&mut self) {
            let group = &self.cluster.groups[0];
            let resize = Resize {
                count: 2,
                remove: vec![Victim::of(&group.members[2])],
                route: Default::default(),
                at_risk: Vec::new(),
            };
            self.record.expect_releases(group, &resize, at(0));
        }

        fn delete_the_last(&mut self) {
            self.cluster.groups[0].members.pop();
            self.cluster.groups[0].flavor_servers = Some(2);
        }

        fn room(&mut self, second: i64) -> Option<u32> {
            let mut cluster = self.cluster.clone();
            self.record.inform(&mut cluster, &self.policy, at(second));
            Headroom::of(&cluster, &cluster.groups[0]).nodes()
        }
    }

    #[test]
    fn the_hold_begins_when_a_slow_deletion_ends() {
        let mut site = Site::new();
        site.ask_to_remove_the_last();
        site.cluster.groups[0].members[2].state = MemberState::Deleting;
        assert_eq!([1000, 2000].map(|it| site.room(it)), [Some(0); 2]);

        site.delete_the_last();
        let rooms = [2010, 2009 + HOLD, 2010 + HOLD].map(|it| site.room(it));
        assert_eq!(rooms, [Some(0), Some(0), Some(1)]);
        assert_eq!(site.record.releases, []);
    }

    #[test]
    fn a_server_is_held_once_and_only_if_it_has_gone() {
        let mut site = Site::new();
        site.policy.pools.insert("CUSTOM_GOLD".into(), 5);
        site.ask_to_remove_the_last();
        assert_eq!(site.room(1), Some(2));

        site.delete_the_last();
        site.cluster.groups[0]
            .quota
            .pool
            .deleted
            .push(DeletedServer {
                id: "c".into(),
                at: at(2),
            });
        assert_eq!(site.room(3), Some(2));
    }

    #[test]
    fn a_failure_during_cleaning_does_not_outlast_it() {
        let mut site = Site::new();
        site.policy.pools.clear();
        site.ask_to_remove_the_last();
        site.delete_the_last();

        site.cluster.groups[0].members.push(Member {
            state: MemberState::Failed,
            problem: Some(MemberProblem {
                cause: FailureCause::NoValidHost,
                message: String::new(),
                vacant: true,
            }),
            ..Member::default()
        });
        assert_eq!([0, HOLD].map(|it| site.room(it)), [Some(0), Some(1)]);
    }
}
