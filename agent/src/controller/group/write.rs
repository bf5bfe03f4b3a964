//! Takes the action that a step of `group serve` or `group replace` asked for.

use plimsoll_core::Failure;
use plimsoll_core::group::{ActionAnswer, ControllerAction, NodeMark};
use plimsoll_remote::kube::{Drain, Kube};
use plimsoll_remote::openstack::MagnumCluster;

/// The record must have been stored first. Without `kube` no member has a Node, so no action is
/// for one.
pub(super) async fn carry_out(
    action: &ControllerAction,
    cloud: &MagnumCluster,
    kube: Option<&Kube>,
) -> Result<Option<ActionAnswer>, Failure> {
    match (action, kube) {
        (ControllerAction::Resize { group, resize }, _) => {
            let error = cloud.resize(group, resize).await.err();
            let group = group.clone();
            return Ok(error.map(|error| ActionAnswer::NotAccepted { group, error }));
        }
        (ControllerAction::Drain { nodes, .. }, Some(kube)) => {
            let names: Vec<&str> = nodes.iter().map(String::as_str).collect();
            let obstacles = Drain::for_repair(kube).round(&names).await?;
            return Ok(Some(ActionAnswer::Drained { obstacles }));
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
        (
            ControllerAction::MarkNode {
                group,
                member,
                node,
                mark,
            },
            Some(kube),
        ) => {
            kube.mark_node(node, *mark).await?;
            if *mark == NodeMark::Cordoned {
                let (group, member) = (group.clone(), member.clone());
                return Ok(Some(ActionAnswer::Cordoned { group, member }));
            }
        }
        (ControllerAction::Drain { .. } | ControllerAction::MarkNode { .. }, None) => {}
    }
    Ok(None)
}
