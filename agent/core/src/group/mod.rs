//! Decides how a Magnum node group may change. Callers pass a [`Cluster`] as they read it, the
//! [`ClusterRecord`] that they stored and the time; what to send comes back as a value.
//! Magnum accepts any count, fails later, and lets the count decide who is deleted. So a size is
//! always worked out from the members that exist, and every member that goes is named.
//!
//! Start at [`ClusterRecord::step`], which `group serve`, `group resize` and `group replace` run.

mod answer;
mod check;
mod cluster;
mod controller;
mod fence;
mod flavor;
mod hardware;
mod headroom;
mod intent;
mod machine;
mod member;
mod members;
mod offer;
mod orders;
mod outline;
mod plan;
mod policy;
mod pool;
mod provider_id;
mod quota;
mod record;
mod removal;
mod repair;
mod resize_order;
#[cfg(test)]
mod scenarios;
mod settings;
#[cfg(test)]
mod simulation;
mod strangers;
mod target;
mod template;
mod upkeep;

use jiff::Timestamp;

pub use self::answer::ActionAnswer;
pub use self::cluster::{Cluster, Driver, Group, GroupStatus};
pub use self::controller::{ControllerAction, ControllerOutcome, Duty};
pub use self::fence::FenceStep;
pub use self::flavor::{Flavor, PlacementRequest, Properties, RequestGroup};
pub use self::hardware::{Candidates, HARDWARE, IronicNode, PoolServers, pool_usage, whole_pool};
pub use self::headroom::{Headroom, LimitGauge};
pub use self::intent::SendFailure;
pub use self::machine::{Launch, MachineFacts, NodeReading};
pub use self::member::{
    FailureCause, JoinVerdict, Member, MemberNode, MemberProblem, MemberState, Server,
    ServerLookup, StackMember,
};
pub use self::members::Members;
pub use self::offer::{GroupOffer, InstancePhase, Offer, OfferedInstance};
pub use self::outline::GroupOutline;
pub use self::plan::{Resize, ResizePlan, Victim};
pub use self::policy::{ControllerPolicy, NodeGroupPolicy};
pub use self::pool::{DeletedServer, Pool};
pub use self::provider_id::ProviderIdCache;
pub use self::quota::{
    NodeNeeds, Quota, QuotaLimit, QuotaReadings, QuotaUsage, ServiceReading, Volume,
};
pub use self::record::{ClusterRecord, Decision};
pub use self::removal::Route;
pub use self::repair::{
    CALLED_OFF, CORDONED_FOR, Cordon, FOR_REPAIR, FOR_RESIZE, LocalVolume, NodeHealth, NodeMark,
    OUT_OF_SERVICE, RepairPolicy, ReplaceOptions, ReplaceOrder, ReplaceOutcome,
};
pub use self::resize_order::{
    OrderStatus, ResizeOptions, ResizeOrder, ResizeOutcome, ResizeReport,
};
pub use self::settings::GroupSettings;
pub use self::template::NodeTemplate;

/// Either way round, so that a clock that jumps back cannot hold anything for ever.
fn seconds_between(then: Timestamp, now: Timestamp) -> u64 {
    now.as_second().abs_diff(then.as_second())
}

/// Whether `seconds` have passed since something was last done, or it never was.
fn is_due(last: Option<Timestamp>, seconds: u64, now: Timestamp) -> bool {
    last.is_none_or(|last| seconds_between(last, now) >= seconds)
}
