//! Takes the action that a step of `group serve` or `group replace` asked for.

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::group::{ClusterRecord, ControllerAction, SendFailure};
use plimsoll_remote::kube::{Drain, Kube};
use plimsoll_remote::openstack::MagnumCluster;

/// An answer that belongs in the record.
pub(super) enum Answer {
    /// Magnum did not accept the resize of this group.
    NotAccepted(String, SendFailure),
    /// With the pods that are still in the way.
    Drained(Vec<String>),
}

impl Answer {
    /// Whether a drain has finished, so that the next step has something to send.
    pub fn is_drained(&self) -> bool {
        matches!(self, Self::Drained(obstacles) if obstacles.is_empty())
    }

    /// Fails if the action did.
    pub fn note_in(self, record: &mut ClusterRecord, now: Timestamp) -> Result<(), Failure> {
        match self {
            Self::NotAccepted(group, error) => {
                record.send_failed(&error);
                Err(error.cannot("resize", &group))
            }
            Self::Drained(obstacles) => {
                record.repair_drained(&obstacles, now);
                Ok(())
            }
        }
    }
}

/// The record must have been stored first. Without `kube` no member has a Node, so no action is
/// for one.
pub(super) async fn carry_out(
    action: &ControllerAction,
    cloud: &MagnumCluster,
    kube: Option<&Kube>,
) -> Result<Option<Answer>, Failure> {
    match (action, kube) {
        (ControllerAction::Resize { group, resize }, _) => {
            let error = cloud.resize(group, resize).await.err();
            return Ok(error.map(|error| Answer::NotAccepted(group.clone(), error)));
        }
        (ControllerAction::Drain { nodes, .. }, Some(kube)) => {
            let names: Vec<&str> = nodes.iter().map(String::as_str).collect();
            let obstacles = Drain::for_repair(kube).round(&names).await?;
            return Ok(Some(Answer::Drained(obstacles)));
        }
        (ControllerAction::SetMax { group, max }, _) => {
            let answer = cloud.set_max(group, Some(*max)).await;
            answer.map_err(|error| error.cannot("set the maximum of", group))?
        }
        (ControllerAction::MoveFence { group, max }, _) => {
            let answer = cloud.set_max(group, *max).await;
            answer.map_err(|error| error.cannot("move the fence of", group))?
        }
        (ControllerAction::ClearMarks { group }, _) => {
            let answer = cloud.mark_only(group, &[]).await;
            answer.map_err(|error| error.cannot("clear the delete marks of", group))?
        }
        (ControllerAction::StopServer { server_id, .. }, _) => cloud.stop_server(server_id).await?,
        (ControllerAction::MarkNode { node, mark, .. }, Some(kube)) => {
            kube.mark_node(node, *mark).await?
        }
        (ControllerAction::Drain { .. } | ControllerAction::MarkNode { .. }, None) => {}
    }
    Ok(None)
}
