//! Times each member's fault, and stops all repairs when many members have one together: that is
//! more likely a network, a bad image or a wrong signal than so many broken machines.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::RepairPolicy;
use crate::group::controller::ControllerStep;
use crate::group::{ControllerPolicy, Group, Member, NodeReading, Victim, is_due, seconds_between};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// Noting the time more often would store the record on every pass.
const NOTE_EVERY_SECONDS: u64 = 60;

/// A member that has something wrong with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Suspect {
    group: String,
    member: Victim,
    fault: Option<Spell>,
    silence: Option<Spell>,
    /// A replacement was tried. No other is, until the member has been sound again.
    pub is_given_up: bool,
    /// What was last said of it.
    pub status: Option<Failure>,
}

/// A time for which the controller has seen something be wrong without a break.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Spell {
    since: Timestamp,
    /// When the Node says that it began. Another time shows a break that no read saw.
    began: Option<Timestamp>,
}

impl Spell {
    fn continued(earlier: Option<Self>, began: Option<Timestamp>, now: Timestamp) -> Self {
        let is_same = |it: &Self| it.began == began || !Safeguard::FlapRestartsClock.is_on();
        earlier
            .filter(is_same)
            .unwrap_or(Self { since: now, began })
    }

    fn has_lasted(spell: Option<Self>, seconds: u64, now: Timestamp) -> bool {
        spell.is_some_and(|spell| seconds_between(spell.since, now) >= seconds)
    }
}

impl Suspect {
    fn new(group: &Group, member: &Member) -> Self {
        Self {
            group: group.name.clone(),
            member: Victim::of(member),
            fault: None,
            silence: None,
            is_given_up: false,
            status: None,
        }
    }

    pub(super) fn is(&self, group: &Group, member: &Member) -> bool {
        self.group == group.name && self.member.is(member)
    }

    /// Whether it has been faulty, or silent, for long enough to be replaced.
    pub(super) fn has_lasted(&self, policy: &RepairPolicy, now: Timestamp) -> bool {
        Spell::has_lasted(self.fault, policy.fault_seconds(), now)
            || Spell::has_lasted(self.silence, policy.silence_seconds(), now)
    }

    /// Whether its Node has been silent for so long that its server may be switched off.
    pub(super) fn is_dead(&self, policy: &RepairPolicy, now: Timestamp) -> bool {
        Spell::has_lasted(self.silence, policy.fault_seconds(), now)
    }

    fn restart_clocks(&mut self) {
        self.fault = None;
        self.silence = None;
    }

    fn take_in(&mut self, group: &Group, member: &Member, policy: &RepairPolicy, now: Timestamp) {
        let faulty_since = member.health().and_then(|health| health.faulty_since);
        let unready_since = member.health().and_then(|health| health.unready_since);

        let fault = Spell::continued(self.fault, faulty_since, now);
        self.fault = member.fault(policy).map(|_| fault);
        let silence = Spell::continued(self.silence, unready_since, now);
        self.silence = group.silence(member).map(|_| silence);
    }
}

impl ControllerStep<'_> {
    /// Whether the read shows the health of every worker.
    pub(super) fn sees_every_node(&self) -> bool {
        let mut groups = self.cluster.groups.iter();
        groups.all(|group| group.unread.is_none() && group.nodes == NodeReading::Read)
    }

    /// Brings the list of suspects up to date.
    pub(in crate::group) fn watch_health(&mut self, policy: &ControllerPolicy) {
        let (cluster, now) = (self.cluster, self.now);
        if !policy.repair.is_watching() {
            let notes = &mut self.record.repairs;
            (notes.suspects, notes.watched_at, notes.halt) = Default::default();
            return;
        }
        if !self.sees_every_node() {
            return;
        }

        let halt = self.too_many_faults(&policy.repair);
        if let (Some(halt), None) = (&halt, &self.record.repairs.halt)
            && let Some(group) = cluster.groups.first()
        {
            self.warn(group, halt.clone());
        }

        // Nodes come back from an outage one by one, and the last must not pass for dead. One may
        // also have been and gone while nobody looked.
        let notes = &mut self.record.repairs;
        let longest_gap = 2 * NOTE_EVERY_SECONDS + 3 * policy.refresh_seconds();
        let was_away = is_due(notes.watched_at, longest_gap, now);
        let is_restart =
            (was_away || notes.halt.is_some()) && Safeguard::OutageRestartsClock.is_on();
        notes.halt = halt;

        let earlier = std::mem::take(&mut notes.suspects);
        for (group, member) in cluster.workers() {
            if group.ailment(member, &policy.repair).is_none() || member.is_in_other_hands() {
                continue;
            }

            let known = earlier.iter().find(|it| it.is(group, member)).cloned();
            if known.is_none() && notes.halt.is_some() {
                continue;
            }
            let mut suspect = known.unwrap_or_else(|| Suspect::new(group, member));
            if is_restart {
                suspect.restart_clocks();
            }
            if notes.halt.is_none() {
                suspect.take_in(group, member, &policy.repair, now);
            }
            notes.suspects.push(suspect);
        }

        if notes.suspects.is_empty() {
            notes.watched_at = None;
        } else if is_due(notes.watched_at, NOTE_EVERY_SECONDS, now) {
            notes.watched_at = Some(now);
        }
    }

    /// The members that a replacement has just added are not counted: it judges those itself.
    fn too_many_faults(&self, policy: &RepairPolicy) -> Option<Failure> {
        let in_hand = self.record.repairs.in_hand.as_ref();
        let in_hand = in_hand.filter(|it| !it.uses_spare);
        let (mut workers, mut faulty) = (0, 0);
        for (group, member) in self.cluster.workers() {
            if member.is_in_other_hands() || in_hand.is_some_and(|it| it.is_new(group, member)) {
                continue;
            }
            workers += 1;
            faulty += usize::from(group.ailment(member, policy).is_some());
        }

        let bound = match policy.max_faulty() {
            _ if !Safeguard::StopWhenManyFail.is_on() => return None,
            most if faulty > most => format!("more than max_faulty, which is {most}"),
            _ if faulty > 1 && faulty * 2 > workers => "more than half".to_owned(),
            _ => return None,
        };
        let message = format!(
            "{faulty} of {workers} workers are faulty or silent, {bound}, so none is repaired; \
             look for a common cause, or use `plimsoll group replace`"
        );
        Some(Failure::new(Reason::TooManyFaults, message))
    }
}
