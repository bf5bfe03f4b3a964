//! Decides how a Magnum node group may change. Callers pass a [`Cluster`] as they read it, the
//! [`Record`] that they stored and the time; what to send comes back as a value.
//! Magnum accepts any count, fails later, and lets the count decide who is deleted. So a size is
//! always worked out from the members that exist, and every member that goes is named.

mod check;
mod cluster;
mod controller;
mod headroom;
mod intent;
mod member;
mod orders;
mod plan;
mod policy;
mod quota;
mod record;
mod safeguard;
#[cfg(test)]
mod scenarios;
mod sightings;
#[cfg(test)]
mod simulation;
mod template;

pub use check::check;
pub use cluster::{Cluster, Driver, Group, Status};
pub use controller::{Action, Step};
pub use headroom::{Gauge, Headroom};
pub use intent::{Intent, Progress};
pub use member::{Cause, Found, Member, Node, Problem, Server, StackMember, State, Verdict};
pub use orders::{group_of_placeholder, instance_id};
pub use plan::{Plan, Request, Resize, Victim, plan};
pub use policy::{GroupPolicy, Policy, Taint};
pub use quota::{Flavor, Limit, Needs, Quota, Reading, Readings, Usage};
pub use record::{Decision, Record};
pub use sightings::Sightings;
pub use template::Template;

use jiff::Timestamp;

/// Either way round, so that a clock that jumps back cannot hold anything for ever.
fn seconds_between(then: Timestamp, now: Timestamp) -> u64 {
    now.as_second().abs_diff(then.as_second())
}
