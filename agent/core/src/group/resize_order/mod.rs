//! An operator's order to resize one group, from `group resize`, and what has become of it.
//! The step carries it out (`review`), and the caller reports how each action went (`events`).
//!
//! Unlike the autoscaler's orders it is not queued in the record, which gets only the request that
//! it becomes. Otherwise a controller that shares the record would send it undrained, or long after
//! the operator had interrupted it.

mod events;
mod review;

use serde::Serialize;

use super::intent::ResizeIntent;
use super::{Group, NodeReading, Resize};
use crate::{Failure, Reason};

/// What the operator asks for.
#[derive(Clone, Default)]
pub struct ResizeOptions {
    /// The final size. Without one, whoever is not named stays.
    pub to: Option<u32>,
    /// Members as they were typed: stack indices, server UUIDs, provider IDs or node names.
    pub remove: Vec<String>,
    /// Grant what fits, rather than all or nothing.
    pub partial: bool,
    /// Empty the Nodes of the members that go, before anything is sent.
    pub drain: bool,
    /// Refuse if a name in `remove` is no member.
    pub strict: bool,
    /// Put up the fence before sending.
    pub fence: bool,
    /// End with a prediction where it would drain or send.
    pub dry_run: bool,
}

/// How an order ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ResizeOutcome {
    Resized,
    Unchanged,
    /// Nothing was sent, or Magnum turned it away.
    Refused,
    /// The wait ended first.
    Progressing,
    /// It was sent, and did not come about.
    Failed,
}

/// Where an order stands, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderStatus {
    /// It needs another step.
    Waiting(Failure),
    Ended(ResizeOutcome, Failure),
    /// It could not be judged at all, and nothing was sent.
    Aborted(Failure),
}

/// The document of `group resize`.
#[derive(Serialize)]
pub struct ResizeReport {
    pub requested: u32,
    /// The total size that was sent, or else the present one.
    pub granted: u32,
    pub outcome: ResizeOutcome,
    #[serde(flatten)]
    pub explanation: Failure,
    /// The limits that refused or trimmed the order.
    pub limited_by: Vec<String>,
    /// What was named for removal and is no member.
    pub not_members: Vec<String>,
    /// The ids of the members that go.
    pub removed: Vec<String>,
}

/// An order on its way. See the module's header.
#[derive(Clone)]
pub struct ResizeOrder {
    group: String,
    options: ResizeOptions,
    status: OrderStatus,
    stage: OrderStage,
    /// Why the latest read has no Nodes.
    nodes_unread: Option<Failure>,
    /// The Nodes that were just found empty. It counts for the next step only.
    drained: Option<Vec<String>>,
    /// The request whose place in the record ours took. It gets that back if ours is turned away,
    /// since reads may still lag behind it.
    pub(super) displaced: Option<ResizeIntent>,
    /// How often Magnum has turned the request away for now.
    deferrals: u32,
    /// The plan in hand removes only the members that keep the others from being named.
    is_first_step: bool,
    /// The members that such a step has removed, once it is done.
    removed_earlier: Option<Vec<String>>,
    requested: u32,
    granted: u32,
    limited_by: Vec<String>,
    not_members: Vec<String>,
    removed: Vec<String>,
}

#[derive(Clone)]
enum OrderStage {
    /// Nothing is decided, or the last read gave no plan.
    Unplanned,
    /// What the latest read calls for. Each step plans again.
    Planned(Result<Option<Resize>, Failure>),
    /// This order sent the request, or took it over.
    Sent(SentRequest),
}

#[derive(Clone)]
struct SentRequest {
    /// The record's serial while this is the request in flight.
    serial: u64,
    /// A copy to watch, should a later request take its place in the record.
    intent: ResizeIntent,
    /// It failed with every member that it named still in place, and left no mark on them.
    has_spared_all: bool,
}

impl ResizeOrder {
    /// An order for the group of this name, on which no step has been taken.
    pub fn new(group: String, options: ResizeOptions) -> Self {
        Self {
            status: OrderStatus::Waiting(Failure::new(
                Reason::Starting,
                format!("reading {group}"),
            )),
            group,
            options,
            stage: OrderStage::Unplanned,
            nodes_unread: None,
            drained: None,
            displaced: None,
            deferrals: 0,
            is_first_step: false,
            removed_earlier: None,
            requested: 0,
            granted: 0,
            limited_by: Vec::new(),
            not_members: Vec::new(),
            removed: Vec::new(),
        }
    }

    /// The name of the group that it resizes.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// Where the latest step or answer left it.
    pub fn status(&self) -> &OrderStatus {
        &self.status
    }

    /// Whether Magnum may have its request.
    pub fn is_sent(&self) -> bool {
        matches!(self.stage, OrderStage::Sent(_))
    }

    /// Whether the members that were drained may go. If not, their Nodes must be uncordoned.
    pub fn keeps_cordons(&self) -> bool {
        matches!(&self.stage, OrderStage::Sent(sent) if !sent.has_spared_all)
    }

    /// The Nodes that its request may take. `None` until it has one, or while they are unknown.
    pub fn nodes_at_stake(&self, group: &Group) -> Option<Vec<String>> {
        let OrderStage::Sent(sent) = &self.stage else {
            return None;
        };
        (group.nodes == NodeReading::Read).then(|| sent.intent.resize.nodes_at_stake(group))
    }

    /// Whether anything of it may have reached Magnum, in this step or an earlier one.
    fn has_acted(&self) -> bool {
        self.is_sent() || self.removed_earlier.is_some()
    }

    /// The final document, or why there is none.
    pub fn into_report(self) -> Result<ResizeReport, Failure> {
        let (outcome, explanation) = match self.status {
            OrderStatus::Waiting(awaited) => (ResizeOutcome::Progressing, awaited),
            OrderStatus::Ended(outcome, why) => (outcome, why),
            OrderStatus::Aborted(failure) => return Err(failure),
        };

        Ok(ResizeReport {
            requested: self.requested,
            granted: self.granted,
            outcome,
            explanation,
            limited_by: self.limited_by,
            not_members: self.not_members,
            removed: self.removed,
        })
    }

    pub(super) fn wants_fence(&self) -> bool {
        self.options.fence
    }

    pub(super) fn wait(&mut self, awaited: Failure) {
        self.status = OrderStatus::Waiting(awaited);
    }

    fn end(&mut self, outcome: ResizeOutcome, why: Failure) {
        self.status = OrderStatus::Ended(outcome, why);
    }

    fn grant(&mut self, resize: &Resize) {
        self.granted = resize.count;
        self.removed = self.removed_earlier.clone().unwrap_or_default();
        self.removed
            .extend(resize.remove.iter().map(|victim| victim.id.clone()));
    }
}

fn progressing(message: String) -> Failure {
    Failure::new(Reason::Progressing, message)
}
