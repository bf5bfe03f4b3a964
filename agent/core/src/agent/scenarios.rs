//! Short histories, with a shell that answers every effect at once.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::heat::{Deployment, Ledger, test_deployment};
use crate::status::Managed;
use crate::systemd::Activity;
use crate::{Observed, Reason};

struct Scenario {
    agent: Agent,
    now: Moment,
    policy: AgentPolicy,
    pause: Result<Option<PauseRecord>, Failure>,
    rollout: StoredRollout,
    deployments: Vec<Deployment>,
    /// What systemd says of every unit.
    activity: Result<Activity, Failure>,
    /// How every pass and trial ends.
    outcome: PassSummary,
    /// The test ends each trial itself.
    is_trial_slow: bool,
    transcript: Vec<String>,
}

impl Scenario {
    /// An agent under a rollout controller, after a first pass that ended with these failures.
    fn started(causes: Vec<Failure>) -> Self {
        let now = Moment {
            wall: Timestamp::UNIX_EPOCH,
            uptime: Duration::ZERO,
            chance: 0.5,
        };
        let policy = AgentPolicy {
            manage: true,
            dry_run: false,
            has_systemd: true,
            controller_paces_rollouts: true,
            pass_interval: Duration::from_secs(1800),
            patience: Duration::from_secs(600),
            heat_poll: Duration::from_secs(45),
            bundle_poll: None,
        };
        let managed = Managed {
            files: Vec::new(),
            units: vec!["kubelet.service".into()],
        };

        let mut scenario = Self {
            agent: Agent::new(policy, Ok(None), now),
            now,
            policy,
            pause: Ok(None),
            rollout: StoredRollout {
                boot_id: None,
                active_bundle: None,
                staged_bundle: None,
                record: RolloutRecord::default(),
                has_applied: Observed::Known(false),
            },
            deployments: Vec::new(),
            activity: Ok(Activity::Running),
            outcome: PassSummary {
                managed: Some(managed),
                pending: 1,
                causes,
                ..PassSummary::default()
            },
            is_trial_slow: false,
            transcript: Vec::new(),
        };
        assert_eq!(scenario.send(Event::Tick), ["pass Apply"]);
        scenario
    }

    /// Gives what the agent did to the node and said to Heat, until it had nothing more to do.
    fn send(&mut self, event: Event) -> Vec<String> {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.agent.handle(event, self.now) {
                self.perform(effect, &mut events);
            }
        }
        std::mem::take(&mut self.transcript)
    }

    fn wait(&mut self, seconds: u64) -> Vec<String> {
        self.now.uptime += Duration::from_secs(seconds);
        self.now.wall += Duration::from_secs(seconds);
        self.send(Event::Tick)
    }

    fn stage(&mut self, serial: u64) -> Vec<String> {
        self.rollout.staged_bundle = Some(serial);
        self.send(Event::BundlePolled(Contact::Fine))
    }

    fn pause_for(&mut self, seconds: u64) {
        let length = Duration::from_secs(seconds);
        self.pause = Ok(Some(PauseRecord::lasting(length, self.now.wall)));
    }

    fn progressing(&self) -> String {
        self.agent.status(self.now).conditions.progressing.message
    }

    fn failing(&self) -> Reason {
        self.agent.status(self.now).conditions.failing.reason
    }

    fn perform(&mut self, effect: Effect, events: &mut VecDeque<Event>) {
        let summary = Box::new(self.outcome.clone());
        match effect {
            Effect::Inspect { units } => {
                events.push_back(Event::Inspected(Box::new(self.inspect(units))))
            }
            Effect::Store(RecordWrite::FirstChange) => {
                self.rollout.has_applied = Observed::Known(true)
            }
            Effect::Prepare(preparation) => {
                self.prepare(preparation);
                events.push_back(Event::Prepared(Ok(())));
            }
            Effect::StartPass(mode) => {
                self.transcript.push(format!("pass {mode:?}"));
                events.push_back(Event::PassProgressed(Progress::default()));
                let units = UnitActivities::from([("kubelet.service".into(), Activity::Running)]);
                events.push_back(Event::PassEnded {
                    summary,
                    units: Some(Ok(units)),
                });
            }
            Effect::StartTrial { serial } => {
                self.transcript.push(format!("try {serial}"));
                if !self.is_trial_slow {
                    events.push_back(Event::TrialEnded { serial, summary });
                }
            }
            Effect::StopUnits(units) => {
                self.transcript.push(format!("stop {} units", units.len()));
                events.push_back(Event::UnitsStopped(Ok(())));
            }
            Effect::LoadLedger => events.push_back(Event::LedgerLoaded(Ok(Ledger::default()))),
            Effect::PollHeat { .. } => events.push_back(Event::HeatPolled(HeatPoll::Listed {
                deployments: self.deployments.clone(),
                unsupported_transport: None,
            })),
            Effect::SignalHeat(signals) => {
                let mut receipts = Vec::new();
                for signal in signals {
                    self.transcript
                        .push(signal.body["deploy_stdout"].as_str().unwrap().into());
                    receipts.push((signal.deployment, Ok(())));
                }
                events.push_back(Event::HeatSignalled(receipts));
            }
            _ => {}
        }
    }

    fn inspect(&self, units: Option<Vec<String>>) -> Inspection {
        let systemd = units.map(|units| SystemdState {
            is_shutting_down: Ok(false),
            units: self
                .activity
                .clone()
                .map(|activity| units.into_iter().map(|unit| (unit, activity)).collect()),
        });
        Inspection {
            policy: self.policy,
            pause: self.pause.clone(),
            rollout: Ok(self.rollout.clone()),
            systemd,
        }
    }

    fn prepare(&mut self, preparation: Preparation) {
        let line = match preparation {
            Preparation::HeatInputs(_) => "store inputs".into(),
            Preparation::Rejoin { units } => format!("start {}", units.join(" ")),
            Preparation::Bundle(_) | Preparation::GrantedChange { .. } => {
                self.rollout.active_bundle = self.rollout.staged_bundle.take();
                "use the bundle".into()
            }
        };
        self.transcript.push(line);
    }
}

#[test]
fn a_node_whose_passes_have_all_failed_still_waits_for_its_grant() {
    let mut node = Scenario::started(vec![Failure::new(Reason::CommandFailed, "it always does")]);

    assert_eq!(node.stage(1), ["try 1"]);
    assert_eq!(
        node.progressing(),
        "Waiting on the rollout; bundle-1 is ready"
    );
}

#[test]
fn what_an_upgrade_would_change_in_a_tree_waits_for_a_drained_grant() {
    let mut node = Scenario::started(Vec::new());
    node.outcome.withheld = Some("new".into());
    assert_eq!(node.send(Event::PassRequested), ["pass Apply"]);
    assert_eq!(
        node.progressing(),
        "Waiting on the rollout; upgrade-new needs a drain"
    );

    let change = node.agent.rollout.queued_change(&node.policy).unwrap();
    assert!(change.drain);
}

#[test]
fn a_pause_holds_a_bundle_and_a_join_even_if_no_event_announces_it() {
    let mut node = Scenario::started(Vec::new());
    node.policy.controller_paces_rollouts = false;
    node.pause_for(100);
    node.deployments
        .push(test_deployment("1", "CREATE", "join"));

    assert!(node.stage(1).is_empty());
    assert!(node.wait(99).is_empty());
    assert_eq!(
        node.wait(1)[..3],
        ["store inputs", "try 1", "use the bundle"]
    );
    assert_eq!(node.rollout.active_bundle, Some(1));
}

#[test]
fn a_pause_that_cannot_be_read_holds_the_node_and_says_so() {
    let mut node = Scenario::started(Vec::new());
    node.pause = Err(Failure::new(Reason::StateCorrupt, "pause.json"));

    assert!(node.send(Event::PassRequested).is_empty());
    assert_eq!(node.failing(), Reason::StateCorrupt);

    node.pause = Ok(None);
    assert_eq!(node.wait(30), ["pass Apply"]);
}

#[test]
fn a_leave_that_cannot_ask_systemd_says_so_and_stops_every_unit() {
    let mut node = Scenario::started(Vec::new());
    node.activity = Err(Failure::new(Reason::CommandTimedOut, "no answer in 10 s"));
    node.deployments
        .push(test_deployment("1", "DELETE", "leave"));

    let transcript = node.wait(5);

    assert_eq!(transcript[0], "stop 6 units");
    assert!(transcript[1].contains("could not tell what was running (no answer in 10 s)"));
    assert_eq!(
        node.wait(600),
        ["start kubelet.service containerd.service", "pass Apply"]
    );
}

#[test]
fn a_leave_is_answered_during_a_pause_and_stops_nothing() {
    let mut node = Scenario::started(Vec::new());
    node.pause_for(100);
    node.deployments
        .push(test_deployment("1", "DELETE", "leave"));

    assert_eq!(
        node.wait(5),
        ["Leaving: stopped nothing, because the agent is paused"]
    );
}

#[test]
fn a_unit_that_someone_stopped_is_left_for_five_minutes_whatever_the_wall_clock_does() {
    let mut node = Scenario::started(Vec::new());
    node.activity = Ok(Activity::StoppedCleanly);
    node.send(Event::Touched("kubelet.service".into()));

    assert!(node.wait(1).is_empty());
    assert!(node.progressing().contains("which someone stopped"));

    node.now.wall += Duration::from_secs(86_400);
    assert!(node.wait(299).is_empty());
    assert_eq!(node.wait(1), ["pass Apply"]);
}

#[test]
fn a_join_waits_for_the_trial_of_the_node_s_first_bundle() {
    let mut node = Scenario::started(Vec::new());
    node.policy.controller_paces_rollouts = false;
    node.is_trial_slow = true;
    node.deployments
        .push(test_deployment("1", "CREATE", "join"));

    assert_eq!(node.stage(1), ["try 1"]);
    assert_eq!(node.wait(5), ["store inputs"]);

    let summary = Box::new(node.outcome.clone());
    let transcript = node.send(Event::TrialEnded { serial: 1, summary });
    assert_eq!(transcript[..2], ["use the bundle", "pass Apply"]);
}

#[test]
fn a_reload_is_not_settled_until_its_bundle_has_been_tried() {
    let mut node = Scenario::started(Vec::new());
    node.rollout.active_bundle = Some(1);
    node.policy.bundle_poll = Some(Duration::from_secs(300));
    node.is_trial_slow = true;

    assert_eq!(node.send(Event::Reload(node.policy)), ["pass Apply"]);
    assert_eq!(node.stage(2), ["try 2"]);

    node.wait(700);
    assert_eq!(node.progressing(), "Waiting on the bundle server");
}

#[test]
fn a_bundle_server_that_is_no_longer_configured_is_no_longer_blamed() {
    let mut node = Scenario::started(Vec::new());
    node.policy.bundle_poll = Some(Duration::from_secs(300));
    node.send(Event::Reload(node.policy));
    let unsigned = Failure::new(Reason::BundleUnsigned, "");
    node.send(Event::BundlePolled(Contact::Broken(unsigned)));
    assert_eq!(node.failing(), Reason::BundleUnsigned);

    node.policy.bundle_poll = None;
    node.send(Event::PassRequested);

    assert_eq!(node.failing(), Reason::AsExpected);
}

#[test]
fn a_trial_that_a_pass_overlapped_cannot_excuse_a_bundle_from_its_grant() {
    let mut node = Scenario::started(Vec::new());
    node.rollout.active_bundle = Some(0);
    node.is_trial_slow = true;
    assert_eq!(node.stage(1), ["try 1"]);
    assert_eq!(node.send(Event::PassRequested), ["pass Apply"]);

    let summary = Box::new(PassSummary {
        pending: 0,
        ..node.outcome.clone()
    });

    assert_eq!(
        node.send(Event::TrialEnded { serial: 1, summary }),
        ["try 1"]
    );
}

#[test]
fn a_damaged_bundle_is_used_or_tried_again_as_soon_as_it_has_been_fetched_again() {
    let damaged = Failure::new(Reason::BundleDamaged, "");
    let mut node = Scenario::started(vec![damaged.clone()]);
    node.rollout.active_bundle = Some(1);
    node.outcome.causes.clear();
    assert_eq!(
        node.send(Event::BundlePolled(Contact::Fine)),
        ["pass Apply"]
    );
    assert!(node.send(Event::BundlePolled(Contact::Fine)).is_empty());

    node.outcome = PassSummary::broken(damaged);
    assert_eq!(node.stage(2), ["try 2"]);
    assert_eq!(node.send(Event::BundlePolled(Contact::Fine)), ["try 2"]);
}
