//! The node's side of Heat's software deployments: where to poll, what to run, and what to answer.
//! Start with [`Ledger::plan`]. Heat lists deployments without their status and takes the first
//! answer to a resource's name, so only the node's own record can tell new work from old.

mod answer;
mod deployment;
mod ledger;
mod pace;
mod settings;

pub use answer::Answer;
pub use deployment::{Deployment, Signal, listed};
pub use ledger::{Ledger, Plan, Work};
pub use pace::Pace;
pub use settings::{StackResource, Transport};

/// The only deployment group that plimsoll runs or answers.
pub const GROUP: &str = "plimsoll";

/// Heat writes null, and its INI rendering an empty value, for what is not set.
fn text(value: &serde_json::Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
