use proptest::prelude::*;

use super::*;
use crate::fleet::{DownBudget, RolloutStatus};

const POLICY: RolloutPolicy = RolloutPolicy {
    max_unavailable: 3,
    node_timeout: SignedDuration::from_secs(600),
    reboot_timeout: SignedDuration::from_secs(1800),
    reboots_cluster_api_nodes: false,
    soak: SignedDuration::ZERO,
    windows: Vec::new(),
    budget: None,
};

struct Fleet {
    nodes: Vec<FleetNode>,
    now: Timestamp,
    policy: RolloutPolicy,
}

impl Fleet {
    /// Every node asks for the same bundle.
    fn wanting(size: usize, drain: bool) -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let wants = Some(RolloutChange {
            name: "bundle-2".into(),
            generation: None,
            drain,
            reboot: false,
            refusal: None,
        });
        let status = Some(RolloutStatus {
            started: now,
            version: Some("1".into()),
            boot_id: Some("first".into()),
            bundle: Some(1),
            wants,
            last: None,
        });

        let nodes = (0..size).map(|index| FleetNode {
            name: format!("n{index:02}"),
            version: String::new(),
            status: status.clone(),
            grant: None,
            unschedulable: false,
            ready: true,
            boot_id: "first".into(),
            is_cluster_apis: false,
            hardware_kind: String::new(),
            failure: None,
            heard_at: None,
        });
        Self {
            nodes: nodes.collect(),
            now,
            policy: POLICY,
        }
    }

    /// Each write takes effect only if `works` says so.
    fn round(&mut self, mut works: impl FnMut() -> bool) {
        self.now += SignedDuration::from_secs(1);
        for (index, step) in plan_round(&self.nodes, &self.policy, self.now) {
            if !works() {
                continue;
            }

            let node = &mut self.nodes[index];
            let (grant, cordon) = match step {
                FleetStep::Write { grant, cordon } => (grant, cordon),
                FleetStep::Drain { then } => (Some(then), None),
            };
            node.grant = grant;
            node.unschedulable = cordon.unwrap_or(node.unschedulable);
        }
    }

    /// Gives the nodes that are changing afterwards.
    fn rounds(&mut self, count: usize) -> Vec<usize> {
        (0..count).for_each(|_| self.round(|| true));
        self.changing()
    }

    /// The agent acts on its grant, if it has one.
    fn attempt(&mut self, index: usize, failure: Option<Failure>) {
        let FleetNode {
            status: Some(status),
            grant: Some(grant),
            unschedulable,
            ..
        } = &mut self.nodes[index]
        else {
            return;
        };

        if let Some(change) = status.wants.take_if(|change| grant.allows(change)) {
            assert!(*unschedulable || !change.drain);
            if change.reboot {
                status.boot_id = Some("second".into());
            }
            status.last = Some(ChangeAttempt {
                change: change.name,
                grant: grant.at,
                failure,
            });
        }
    }

    fn changing(&self) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|index| change_under_way(&self.nodes[*index]).is_some())
            .collect()
    }

    fn halts(&self) -> Vec<String> {
        halts(&self.nodes)
            .map(|(name, failure)| format!("{name} {}", failure.reason))
            .collect()
    }

    fn resume(&mut self) {
        for node in &mut self.nodes {
            node.grant = node.grant.take().and_then(Grant::resumed);
        }
    }
}

#[test]
fn a_canary_goes_first_and_only_our_own_cordon_is_undone() {
    let mut fleet = Fleet::wanting(6, true);
    fleet.nodes[1].unschedulable = true;
    assert_eq!(fleet.rounds(3), [0]);

    fleet.attempt(0, None);
    assert_eq!(fleet.rounds(3), [1, 2, 3]);

    (1..4).for_each(|index| fleet.attempt(index, None));
    assert_eq!(fleet.rounds(3), [4, 5]);
    assert_eq!(
        Vec::from_iter(fleet.nodes.iter().map(|it| it.unschedulable)),
        [false, true, false, false, true, true]
    );
}

#[test]
fn a_failed_canary_halts_until_resumed_and_the_next_is_a_canary_again() {
    let mut fleet = Fleet::wanting(6, true);
    fleet.rounds(2);
    fleet.attempt(0, Some(Failure::new(Reason::RolledBack, "")));
    assert_eq!(fleet.rounds(5), [0]);
    assert_eq!(fleet.halts(), ["n00 RolledBack"]);

    fleet.resume();
    assert_eq!(fleet.rounds(3), [1]);
    assert!(!fleet.nodes[0].unschedulable);
}

#[test]
fn a_drain_that_never_ends_is_undone_and_tried_again_on_resuming() {
    let mut fleet = Fleet::wanting(2, true);
    fleet.rounds(1);
    (0..700).for_each(|_| fleet.round(|| false));
    assert_eq!(fleet.rounds(2), [0]);
    assert_eq!(fleet.halts(), ["n00 DrainTimedOut"]);
    assert!(!fleet.nodes[0].unschedulable);

    fleet.resume();
    assert_eq!(fleet.rounds(1), [0]);
}

#[test]
fn a_node_that_a_change_broke_can_take_the_next_one() {
    let mut fleet = Fleet::wanting(1, true);
    fleet.rounds(2);
    fleet.attempt(0, Some(Failure::new(Reason::RollbackFailed, "")));
    fleet.nodes[0].ready = false;
    fleet.rounds(1);
    fleet.resume();
    assert!(fleet.rounds(2).is_empty() && fleet.nodes[0].unschedulable);

    fleet.nodes[0].status.as_mut().unwrap().wants = Some(RolloutChange {
        name: "bundle-3".into(),
        generation: None,
        drain: false,
        reboot: false,
        refusal: None,
    });
    assert_eq!(fleet.rounds(1), [0]);

    fleet.attempt(0, None);
    assert!(fleet.rounds(1).is_empty() && !fleet.nodes[0].unschedulable);
}

#[test]
fn a_silent_node_is_named_and_left_out_until_its_agent_returns() {
    let mut fleet = Fleet::wanting(2, false);
    assert_eq!(fleet.rounds(700), [0]);
    assert_eq!(fleet.halts(), ["n00 NodeSilent"]);

    fleet.resume();
    assert_eq!(fleet.rounds(2), [1]);

    fleet.attempt(1, None);
    assert!(fleet.rounds(3).is_empty());

    fleet.nodes[0].status.as_mut().unwrap().started = fleet.now;
    assert_eq!(fleet.rounds(3), [0]);
}

#[test]
fn a_canary_that_reports_success_but_is_not_ready_proves_nothing() {
    let mut fleet = Fleet::wanting(3, false);
    fleet.rounds(1);
    fleet.attempt(0, None);
    fleet.nodes[0].ready = false;
    assert_eq!(fleet.rounds(700), [0]);
    assert_eq!(fleet.halts(), ["n00 NodeNotReady"]);

    fleet.resume();
    assert_eq!(fleet.rounds(3), [1]);
}

#[test]
fn each_kind_of_hardware_has_its_own_canary() {
    let mut fleet = Fleet::wanting(8, false);
    for node in &mut fleet.nodes[5..] {
        node.hardware_kind = "with GPUs".into();
    }
    assert_eq!(fleet.rounds(2), [0]);

    fleet.attempt(0, None);
    assert_eq!(fleet.rounds(2), [1, 2, 5]);

    fleet.attempt(1, None);
    fleet.attempt(2, None);
    assert_eq!(fleet.rounds(2), [3, 4, 5]);

    fleet.attempt(5, Some(Failure::new(Reason::RolledBack, "")));
    (3..5).for_each(|index| fleet.attempt(index, None));
    assert_eq!(fleet.rounds(3), [5]);
    assert_eq!(fleet.halts(), ["n05 RolledBack"]);
}

/// Its canary has just made the change.
fn soaking() -> Fleet {
    let mut fleet = Fleet::wanting(3, true);
    fleet.policy.soak = SignedDuration::from_secs(1000);
    fleet.rounds(2);
    fleet.attempt(0, None);
    fleet
}

#[test]
fn only_a_canary_soaks_and_it_does_so_in_service() {
    let mut fleet = soaking();
    assert_eq!(fleet.rounds(1000), [0]);
    assert!(!fleet.nodes[0].unschedulable && fleet.halts().is_empty());
    assert_eq!(fleet.rounds(3), [1, 2]);

    fleet.attempt(1, None);
    assert_eq!(fleet.rounds(1), [2]);
}

#[test]
fn a_canary_that_goes_wrong_while_it_soaks_proves_nothing() {
    for is_down in [true, false] {
        let mut fleet = soaking();
        fleet.rounds(900);
        fleet.nodes[0].ready = !is_down;
        fleet.nodes[0].failure = (!is_down).then(|| Failure::new(Reason::Unhealthy, ""));
        assert_eq!(fleet.rounds(500), [0]);
        assert_eq!(fleet.halts().len(), 1);

        fleet.resume();
        assert_eq!(fleet.rounds(3), [1]);
    }
}

#[test]
fn a_window_that_closes_calls_off_a_drain_and_the_next_takes_it_up() {
    let mut fleet = Fleet::wanting(2, true);
    fleet.policy.windows = vec!["00:01-00:02".parse().unwrap()];
    assert!(fleet.rounds(59).is_empty());
    let waiting = waits(&fleet.nodes, &fleet.policy, fleet.now);
    assert_eq!(waiting, ["waiting for a maintenance window"]);
    assert_eq!(fleet.rounds(1), [0]);

    fleet.now += SignedDuration::from_secs(60);
    assert!(fleet.rounds(2).is_empty() && !fleet.nodes[0].unschedulable);

    fleet.now += SignedDuration::from_hours(24) - SignedDuration::from_secs(60);
    assert_eq!(fleet.rounds(1), [0]);
}

#[test]
fn nodes_that_are_down_for_other_reasons_use_up_the_budget() {
    let mut fleet = Fleet::wanting(11, true);
    fleet.policy.budget = Some(DownBudget::Percent(10));
    fleet.nodes[9].unschedulable = true;
    fleet.nodes[10].ready = false;
    for node in &mut fleet.nodes[9..] {
        node.status = None;
    }
    assert!(fleet.rounds(2).is_empty());
    assert_eq!(waits(&fleet.nodes, &fleet.policy, fleet.now).len(), 1);

    fleet.nodes[10].ready = true;
    fleet.rounds(2);
    fleet.attempt(0, None);
    assert_eq!(fleet.rounds(3), [1]);
}

#[test]
fn no_node_is_drained_that_would_refuse_or_whose_agent_has_died() {
    let mut fleet = Fleet::wanting(3, true);
    let wanted = fleet.nodes[0].status.as_mut().unwrap().wants.as_mut();
    wanted.unwrap().refusal = Some(Failure::new(Reason::RemovedFlag, "no such flag"));
    fleet.nodes[1].heard_at = Some(fleet.now);
    fleet.now += SignedDuration::from_mins(26);

    assert_eq!(fleet.rounds(1), [2]);
    let waiting = waits(&fleet.nodes, &fleet.policy, fleet.now);
    assert_eq!(waiting, ["n00 would refuse bundle-2: no such flag"]);

    // An earlier release sends no heartbeat.
    fleet.nodes[1].status.as_mut().unwrap().version = None;
    assert_eq!(fleet.nodes[1].silent_since(fleet.now), None);
}

/// Each of its nodes asks for a reboot.
fn rebooting(size: usize) -> Fleet {
    let mut fleet = Fleet::wanting(size, true);
    for node in &mut fleet.nodes {
        node.status.as_mut().unwrap().wants.as_mut().unwrap().reboot = true;
    }
    fleet
}

#[test]
fn a_rebooted_node_is_back_only_once_its_kubelet_reports_the_new_boot() {
    let mut fleet = rebooting(2);
    assert_eq!(fleet.rounds(1000), [0]);
    fleet.attempt(0, None);
    assert_eq!(fleet.rounds(10), [0]);
    assert!(fleet.nodes[0].unschedulable && fleet.halts().is_empty());

    fleet.nodes[0].boot_id = "second".into();
    assert_eq!(fleet.rounds(2), [1]);
    assert!(!fleet.nodes[0].unschedulable);

    fleet.rounds(1810);
    assert_eq!(fleet.halts(), ["n01 NodeSilent"]);
}

#[test]
fn a_node_of_cluster_apis_is_rebooted_only_if_the_operator_allows_it() {
    let mut fleet = rebooting(1);
    fleet.nodes[0].is_cluster_apis = true;
    assert!(fleet.rounds(3).is_empty() && !fleet.nodes[0].unschedulable);
    assert!(waits(&fleet.nodes, &fleet.policy, fleet.now)[0].contains("health check"));

    fleet.policy.reboots_cluster_api_nodes = true;
    assert_eq!(fleet.rounds(1), [0]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nodes_that_reboot_stay_within_the_budget_however_late_their_kubelets_are(
        script: Vec<(u8, u32)>,
    ) {
        let mut fleet = rebooting(8);
        fleet.policy.budget = Some(DownBudget::Count(2));
        let is_away = |node: &&FleetNode| {
            node.status.as_ref().unwrap().boot_id.as_ref() != Some(&node.boot_id)
        };

        for (choice, mut lost) in script {
            fleet.round(|| {
                lost = lost.rotate_left(1);
                lost & 3 != 0
            });
            for index in fleet.changing() {
                fleet.attempt(index, None);
            }

            let node = &mut fleet.nodes[usize::from(choice) % 8];
            node.boot_id = node.status.as_ref().unwrap().boot_id.clone().unwrap();

            prop_assert!(fleet.nodes.iter().filter(is_away).count() <= 2);
            prop_assert!(fleet.nodes.iter().filter(is_away).all(|it| it.unschedulable));
        }
    }

    #[test]
    fn no_grant_goes_past_the_budget_a_window_or_a_canary(drain: bool, script: Vec<(u8, u32)>) {
        let mut fleet = Fleet::wanting(12, drain);
        fleet.policy.budget = Some(DownBudget::Count(2));
        fleet.policy.windows = vec!["00:00-00:02".parse().unwrap()];
        for node in &mut fleet.nodes[8..] {
            node.hardware_kind = "other".into();
        }

        for (choice, mut lost) in script {
            let before = fleet.nodes.clone();
            fleet.now += SignedDuration::from_secs(3);
            fleet.round(|| {
                lost = lost.rotate_left(1);
                lost & 3 != 0
            });

            for (old, new) in before.iter().zip(&fleet.nodes) {
                if old.grant.is_some() || new.grant.is_none() {
                    continue;
                }
                let down = fleet.nodes.iter().filter(|it| is_down(it)).count();
                prop_assert!(down <= 2 || is_down(old));
                prop_assert!(fleet.now.as_second() < 120);

                let alike = || fleet.nodes.iter().filter(|it| it.hardware_kind == new.hardware_kind);
                let is_alone = alike().filter(|it| it.grant.is_some()).count() == 1;
                prop_assert!(is_alone || alike().any(|it| it.wants().is_none()));
            }

            let index = usize::from(choice) % 12;
            match choice % 8 {
                0 => fleet.nodes[index].ready ^= true,
                _ => fleet.changing().into_iter().take(1).for_each(|it| fleet.attempt(it, None)),
            }
        }
    }

    #[test]
    fn the_limit_holds_whatever_writes_are_lost(drain: bool, script: Vec<(u8, u32)>) {
        let mut fleet = Fleet::wanting(10, drain);
        for (agent, mut lost) in script {
            fleet.round(|| {
                lost = lost.rotate_left(1);
                lost & 1 == 0
            });
            let acting = fleet.changing().get(usize::from(agent) % 4).copied();
            fleet.attempt(acting.unwrap_or(0), None);

            let is_proven = fleet.nodes.iter().any(|node| node.wants().is_none());
            let limit = if is_proven { POLICY.max_unavailable } else { 1 };
            prop_assert!(fleet.changing().len() <= limit);
        }

        for _ in 0..40 {
            for index in fleet.rounds(1) {
                fleet.attempt(index, None);
            }
        }
        for node in &fleet.nodes {
            prop_assert!(node.wants().is_none() && node.grant.is_none() && !node.unschedulable);
        }
    }
}
