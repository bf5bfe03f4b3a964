//! Replaces members whose hardware has failed, one at a time, and only by one that works.
//! `watch` decides which members have been faulty for long enough, `start` whether one may be
//! replaced now, and `replacement` what the next write is. `by_hand` is `group replace`.

mod by_hand;
mod health;
mod policy;
mod replacement;
mod start;
mod watch;

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::by_hand::{ReplaceOptions, ReplaceOrder, ReplaceOutcome};
pub use self::health::{
    CALLED_OFF, CORDONED_FOR, Cordon, FOR_REPAIR, FOR_RESIZE, LocalVolume, NodeHealth, NodeMark,
    OUT_OF_SERVICE,
};
pub use self::policy::RepairPolicy;
use self::replacement::Replacement;
use self::watch::Suspect;
use super::{ClusterRecord, ControllerAction, Group, Member, Victim};
use crate::Failure;
use crate::safeguard::Safeguard;

/// What repairs add to a cluster's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RepairNotes {
    suspects: Vec<Suspect>,
    /// When the suspects were last seen, to the minute.
    watched_at: Option<Timestamp>,
    /// Why nothing is repaired, while many members are faulty together.
    halt: Option<Failure>,
    in_hand: Option<Replacement>,
    /// When each of the last day's replacements began.
    begun: Vec<Timestamp>,
    /// By group: the members that were added for one that then stayed. The next repair uses them.
    spares: BTreeMap<String, Vec<String>>,
    /// Oldest first.
    removed_machines: VecDeque<RemovedMachine>,
}

/// A machine whose removal was sent because of a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RemovedMachine {
    system_uuid: String,
    server_id: String,
    at: Timestamp,
}

impl RemovedMachine {
    fn of(member: &Member, now: Timestamp) -> Option<Self> {
        let uuid = &member.health()?.system_uuid;
        Some(Self {
            system_uuid: Some(uuid.clone()).filter(|it| !it.is_empty())?,
            server_id: member.server_id.clone()?,
            at: now,
        })
    }

    fn is_back_as(&self, member: &Member) -> bool {
        member
            .health()
            .is_some_and(|it| it.system_uuid == self.system_uuid)
            && member.server_id.as_ref() != Some(&self.server_id)
    }
}

/// What one look at a repair comes to.
enum Turn {
    Act(ControllerAction),
    /// With what it waits for.
    Wait(Failure),
    /// With how it ended.
    End(Failure),
}

impl RepairNotes {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a replacement is under way.
    pub(super) fn is_replacing(&self) -> bool {
        self.in_hand.is_some()
    }

    /// The server that is being replaced.
    #[cfg(test)]
    pub(super) fn old_server(&self) -> Option<&str> {
        self.in_hand.as_ref()?.old.server_id.as_deref()
    }

    /// Whether the request with this serial is a replacement's.
    pub(super) fn has_sent(&self, serial: u64) -> bool {
        self.in_hand.as_ref().and_then(|it| it.serial) == Some(serial)
    }

    /// If this member is being replaced, an open cordon means from now on that somebody has called
    /// that off. The next step may be a long time in coming.
    pub(super) fn cordoned(&mut self, group: &str, member: &Victim) {
        if let Some(replacement) = &mut self.in_hand
            && replacement.group == group
            && replacement.old == *member
        {
            replacement.has_cordoned = true;
        }
    }

    /// Somebody else has chosen the group's size, so none of its members is spare now.
    pub(super) fn forget_spares(&mut self, group: &str) {
        self.spares.remove(group);
    }

    /// When the member's machine was last removed for a fault, under another server.
    fn earlier_removal(&self, member: &Member) -> Option<&RemovedMachine> {
        let mut removed = self.removed_machines.iter();
        removed.rfind(|it| it.is_back_as(member) && Safeguard::RememberMachines.is_on())
    }

    fn suspect(&self, group: &Group, member: &Member) -> Option<&Suspect> {
        self.suspects.iter().find(|it| it.is(group, member))
    }

    fn suspect_mut(&mut self, group: &Group, member: &Member) -> Option<&mut Suspect> {
        self.suspects.iter_mut().find(|it| it.is(group, member))
    }

    fn replacement_of(&self, group: &Group, member: &Member) -> Option<&Replacement> {
        let in_hand = self.in_hand.as_ref();
        in_hand.filter(|it| it.group == group.name && it.old.is(member))
    }
}

impl ClusterRecord {
    /// How far the repair of this member has got, if the controller has begun to watch it.
    pub fn repair_status(&self, group: &Group, member: &Member) -> Option<&Failure> {
        match self.repairs.replacement_of(group, member) {
            Some(replacement) => replacement.status.as_ref(),
            None => self.repairs.suspect(group, member)?.status.as_ref(),
        }
    }

    /// Whether a replacement is under way, the controller's or a command's.
    pub fn is_replacing(&self) -> bool {
        self.repairs.is_replacing()
    }

    /// Why the controller repairs nothing for now.
    pub fn repair_halt(&self) -> Option<&Failure> {
        self.repairs.halt.as_ref()
    }

    /// Takes in what is still in the way after a [`ControllerAction::Drain`] of a repair.
    pub(super) fn repair_drained(&mut self, obstacles: &[String], now: Timestamp) {
        if let Some(replacement) = &mut self.repairs.in_hand {
            replacement.drained(obstacles, now);
        }
    }
}
