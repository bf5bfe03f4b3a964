//! Decides how a Magnum node group may change. Callers pass a [`Cluster`] as they read it, the
//! [`ClusterRecord`] that they stored and the time; what to send comes back as a value.
//! Magnum accepts any count, fails later, and lets the count decide who is deleted. So a size is
//! always worked out from the members that exist, and every member that goes is named.
//!
//! Start at [`ClusterRecord::step`], which both `group serve` and `group resize` run.

mod check;
mod cluster;
mod controller;
mod headroom;
mod intent;
mod member;
mod offer;
mod orders;
mod plan;
mod policy;
mod provider_id;
mod quota;
mod record;
mod resize_order;
mod safeguard;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod simulation;
mod template;
mod upkeep;

use jiff::Timestamp;

pub use cluster::{Cluster, Driver, Group, GroupStatus};
pub use controller::{ControllerAction, Duty, StepResult};
pub use headroom::{Headroom, LimitGauge};
pub use intent::SendFailure;
pub use member::{
    FailureCause, JoinVerdict, Member, MemberNode, MemberProblem, MemberState, Server,
    ServerLookup, StackMember,
};
pub use offer::{GroupOffer, InstancePhase, Offer, OfferedInstance};
pub use plan::{Resize, ResizePlan, Victim};
pub use policy::{ControllerPolicy, NodeGroupPolicy, Taint};
pub use provider_id::ProviderIdCache;
pub use quota::{Flavor, NodeNeeds, Quota, QuotaLimit, QuotaReadings, QuotaUsage, ServiceReading};
pub use record::{ClusterRecord, Decision};
pub use resize_order::{OrderStatus, ResizeOptions, ResizeOrder, ResizeOutcome, ResizeReport};
pub use template::NodeTemplate;

pub use cluster::GroupStatus as Status; // OLD-NAME
pub use member::JoinVerdict as Verdict; // OLD-NAME
pub use member::MemberNode as Node; // OLD-NAME
pub use member::MemberState as State; // OLD-NAME
pub use member::ServerLookup as Found; // OLD-NAME
pub use policy::ControllerPolicy as Policy; // OLD-NAME
pub use quota::NodeNeeds as Needs; // OLD-NAME
pub use quota::QuotaReadings as Readings; // OLD-NAME
pub use quota::QuotaUsage as Usage; // OLD-NAME
pub use quota::ServiceReading as Reading; // OLD-NAME
pub use template::NodeTemplate as Template; // OLD-NAME

/// Either way round, so that a clock that jumps back cannot hold anything for ever.
fn seconds_between(then: Timestamp, now: Timestamp) -> u64 {
    now.as_second().abs_diff(then.as_second())
}

/// Whether `seconds` have passed since something was last done, or it never was.
fn is_due(last: Option<Timestamp>, seconds: u64, now: Timestamp) -> bool {
    last.is_none_or(|last| seconds_between(last, now) >= seconds)
}
