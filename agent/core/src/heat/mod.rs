//! The node's side of Heat's software deployments: where to poll, what to run, and what to answer.
//! Start with [`Ledger::plan`]. Heat lists deployments without their status and takes the first
//! answer to a resource's name, so only the node's own record can tell new work from old.

mod answer;
mod deployment;
mod ledger;
mod pace;
mod settings;

pub use self::answer::Answer;
pub use self::deployment::{Deployment, HeatInputs, ServerMetadata, Signal};
pub use self::ledger::{DeploymentWork, Ledger, ListingPlan, OwedSignal};
pub use self::pace::PollPace;
pub use self::settings::{StackResource, Transport};

/// The only deployment group that plimsoll runs or answers.
pub const GROUP: &str = "plimsoll";

/// Heat writes null, and its INI rendering an empty value, for what is not set.
fn text(value: &serde_json::Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// A deployment that has the input `from`, set to its id, and the error output `why`.
#[cfg(test)]
pub(crate) fn test_deployment(id: &str, action: &str, resource: &str) -> Deployment {
    Deployment {
        id: id.into(),
        action: action.into(),
        resource: resource.into(),
        signal: Ok(Signal::SignedUrl {
            url: "url".into(),
            put: false,
        }),
        inputs: HeatInputs::from_iter([("from".into(), id.into())]),
        error_outputs: vec!["why".into()],
    }
}
