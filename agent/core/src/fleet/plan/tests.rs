use crate::Reason;
use proptest::prelude::*;

use super::*;

const POLICY: Policy = Policy {
    max_unavailable: 3,
    node_timeout: SignedDuration::from_secs(600),
};

struct Fleet {
    members: Vec<Member>,
    now: Timestamp,
}

impl Fleet {
    fn wanting(size: usize, drain: bool) -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let wants = Some(Change {
            name: "bundle-2".into(),
            generation: None,
            drain,
        });
        let standing = Some(Standing {
            started: now,
            bundle: Some(1),
            wants,
            last: None,
        });
        let member = |index| Member {
            name: format!("n{index:02}"),
            version: String::new(),
            standing: standing.clone(),
            grant: None,
            unschedulable: false,
            ready: true,
        };
        Self {
            members: (0..size).map(member).collect(),
            now,
        }
    }

    /// Each write takes effect only if `works` says so.
    fn round(&mut self, mut works: impl FnMut() -> bool) {
        self.now += SignedDuration::from_secs(1);
        for (index, step) in plan(&self.members, POLICY, self.now)
            .into_iter()
            .filter(|_| works())
        {
            let member = &mut self.members[index];
            let (grant, cordon) = match step {
                Step::Write { grant, cordon } => (grant, cordon),
                Step::Drain { then } => (Some(then), None),
            };
            (member.grant, member.unschedulable) = (grant, cordon.unwrap_or(member.unschedulable));
        }
    }

    fn rounds(&mut self, count: usize) -> Vec<usize> {
        (0..count).for_each(|_| self.round(|| true));
        self.changing()
    }

    /// The agent acts on its grant, if it has one.
    fn attempt(&mut self, index: usize, failure: Option<Failure>) {
        let Member {
            standing: Some(standing),
            grant: Some(grant),
            unschedulable,
            ..
        } = &mut self.members[index]
        else {
            return;
        };
        if let Some(change) = standing.wants.take_if(|change| grant.allows(change)) {
            assert!(*unschedulable || !change.drain);
            standing.last = Some(Attempt {
                change: change.name,
                grant: grant.at,
                failure,
            });
        }
    }

    fn changing(&self) -> Vec<usize> {
        let holds_a_slot = |member: &Member| {
            member
                .grant
                .as_ref()
                .is_some_and(|it| it.phase != Phase::Excused)
        };
        (0..self.members.len())
            .filter(|index| holds_a_slot(&self.members[*index]))
            .collect()
    }

    fn halts(&self) -> Vec<String> {
        halts(&self.members)
            .map(|(name, failure)| format!("{name} {}", failure.reason))
            .collect()
    }

    fn resume(&mut self) {
        for member in &mut self.members {
            member.grant = member.grant.take().and_then(Grant::resumed);
        }
    }
}

#[test]
fn a_canary_goes_first_and_only_our_own_cordon_is_undone() {
    let mut fleet = Fleet::wanting(6, true);
    fleet.members[1].unschedulable = true;
    assert_eq!(fleet.rounds(3), [0]);
    fleet.attempt(0, None);
    assert_eq!(fleet.rounds(3), [1, 2, 3]);
    (1..4).for_each(|index| fleet.attempt(index, None));
    assert_eq!(fleet.rounds(3), [4, 5]);
    assert_eq!(
        Vec::from_iter(fleet.members.iter().map(|it| it.unschedulable)),
        [false, true, false, false, true, true]
    );
}

#[test]
fn a_failed_canary_halts_until_resumed_and_the_next_is_a_canary_again() {
    let mut fleet = Fleet::wanting(6, true);
    fleet.rounds(2);
    fleet.attempt(0, Some(Failure::new(Reason::RolledBack, "")));
    assert_eq!(
        (fleet.rounds(5), fleet.halts()),
        (vec![0], vec!["n00 RolledBack".into()])
    );
    fleet.resume();
    assert_eq!(fleet.rounds(3), [1]);
    assert!(!fleet.members[0].unschedulable);
}

#[test]
fn a_drain_that_never_ends_is_undone_and_tried_again_on_resuming() {
    let mut fleet = Fleet::wanting(2, true);
    fleet.rounds(1);
    (0..700).for_each(|_| fleet.round(|| false));
    assert_eq!(
        (fleet.rounds(2), fleet.halts()),
        (vec![0], vec!["n00 DrainTimedOut".into()])
    );
    assert!(!fleet.members[0].unschedulable);
    fleet.resume();
    assert_eq!(fleet.rounds(1), [0]);
}

#[test]
fn a_node_that_a_change_broke_can_take_the_next_one() {
    let mut fleet = Fleet::wanting(1, true);
    fleet.rounds(2);
    fleet.attempt(0, Some(Failure::new(Reason::RollbackFailed, "")));
    fleet.members[0].ready = false;
    fleet.rounds(1);
    fleet.resume();
    assert!(fleet.rounds(2).is_empty() && fleet.members[0].unschedulable);
    fleet.members[0].standing.as_mut().unwrap().wants = Some(Change {
        name: "bundle-3".into(),
        generation: None,
        drain: false,
    });
    assert_eq!(fleet.rounds(1), [0]);
    fleet.attempt(0, None);
    assert!(fleet.rounds(1).is_empty() && !fleet.members[0].unschedulable);
}

#[test]
fn a_silent_node_is_named_and_left_out_until_its_agent_returns() {
    let mut fleet = Fleet::wanting(2, false);
    assert_eq!(
        (fleet.rounds(700), fleet.halts()),
        (vec![0], vec!["n00 NodeSilent".into()])
    );
    fleet.resume();
    assert_eq!(fleet.rounds(2), [1]);
    fleet.attempt(1, None);
    assert!(fleet.rounds(3).is_empty());
    fleet.members[0].standing.as_mut().unwrap().started = fleet.now;
    assert_eq!(fleet.rounds(3), [0]);
}

#[test]
fn a_canary_that_reports_success_but_is_not_ready_proves_nothing() {
    let mut fleet = Fleet::wanting(3, false);
    fleet.rounds(1);
    fleet.attempt(0, None);
    fleet.members[0].ready = false;
    assert_eq!(
        (fleet.rounds(700), fleet.halts()),
        (vec![0], vec!["n00 NodeNotReady".into()])
    );
    fleet.resume();
    assert_eq!(fleet.rounds(3), [1]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_limit_holds_whatever_writes_are_lost(drain: bool, script: Vec<(u8, u32)>) {
        let mut fleet = Fleet::wanting(10, drain);
        for (agent, mut lost) in script {
            fleet.round(|| { lost = lost.rotate_left(1); lost & 1 == 0 });
            fleet.attempt(fleet.changing().get(usize::from(agent) % 4).map_or(0, |index| *index), None);
            let is_proven = fleet.members.iter().any(|member| member.wants().is_none());
            let limit = if is_proven { POLICY.max_unavailable } else { 1 };
            prop_assert!(fleet.changing().len() <= limit);
        }
        for _ in 0..40 {
            fleet.rounds(1).into_iter().for_each(|index| fleet.attempt(index, None));
        }
        prop_assert!(fleet.members.iter().all(|it| it.wants().is_none() && it.grant.is_none() && !it.unschedulable));
    }
}
