//! Puts the profile's labels on this machine's Node. They go in a write of their own, so that a
//! cluster whose policy refuses a label still hears the agent's status.

use std::time::Duration;

use plimsoll_core::capacity::own_node::means_no_node;
use plimsoll_core::capacity::{CapacityPolicy, LABELS_RECORD, Labels, label_patch};
use plimsoll_core::kubernetes::NodeObject;
use plimsoll_core::node::KubeletSetup;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::StateDir;

use super::{CapacitySurvey, OwnNodeClient};

/// A person is waiting, and the agent will try again.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Those of the profile in force. `None` if no profile has ever had any, and so none is touched.
pub fn declared(state: &StateDir) -> Result<Option<Labels>, Failure> {
    state.load(LABELS_RECORD)
}

/// `node` is as it was just read.
pub(super) async fn keep(
    own: &OwnNodeClient,
    node: &NodeObject,
    declared: &Labels,
    kubelet: &KubeletSetup,
) -> Result<(), Failure> {
    if let Some(patch) = label_patch(declared, &kubelet.labels, node) {
        own.patch_status(&patch).await?;
    }
    Ok(())
}

/// For a pass on this machine that no agent follows up. A kubelet that has no Node yet will give it
/// the labels itself.
pub async fn publish_once(policy: &CapacityPolicy, declared: &Labels) -> Result<(), Failure> {
    if !policy.publish {
        let message = "`publish` is off under [capacity]";
        return Err(Failure::new(Reason::InvalidConfig, message));
    }

    let kubelet = CapacitySurvey::begin(None, None, None)?.kubelet;
    let publishing = async {
        let own = OwnNodeClient::find(policy, &kubelet)?;
        keep(&own, &own.read().await?, declared, &kubelet).await
    };

    match tokio::time::timeout(TIME_LIMIT, publishing).await {
        Ok(Err(failure)) if means_no_node(&failure) => Ok(()),
        Ok(result) => result,
        Err(_) => Err(Failure::new(
            Reason::Unreachable,
            "the API server did not answer",
        )),
    }
}
