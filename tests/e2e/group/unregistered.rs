//! The autoscaler deletes, undrained, each instance whose ID is on no Node.

use plimsoll_proto::externalgrpc::{Empty, NodeReference};

use super::Site;
use super::caller::{Autoscaler, NOTHING, WORKERS, node, provider_id};
use crate::fakes::openstack::{NOT_JOINED, RUNNING, server_id};

/// The Node that the autoscaler makes up for such an instance.
fn made_up(id: &str) -> NodeReference {
    let key = "k8s.io/cluster-autoscaler/fake-node-reason";
    let annotations = [(key.into(), "unregistered".into())].into();
    NodeReference {
        annotations,
        ..node(id, id)
    }
}

/// The start of the autoscaler's loop. Gives the group of each Node.
async fn show(autoscaler: &mut Autoscaler<'_>, nodes: &[NodeReference]) -> Vec<String> {
    autoscaler.client.refresh(Empty {}).await.unwrap();
    let mut groups = Vec::new();
    for node in nodes {
        groups.push(autoscaler.group_of(node.clone()).await);
    }
    groups
}

#[tokio::test]
async fn a_member_is_listed_as_its_node_writes_the_id() {
    let site = Site::new(&[RUNNING; 2], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    let regional = format!("openstack://RegionOne/{}", server_id(0, 1));
    let ids = [provider_id(0), regional];
    assert_eq!(
        show(&mut autoscaler, &ids.each_ref().map(|id| node("any", id))).await,
        [WORKERS; 2]
    );
    let listed: Vec<_> = autoscaler
        .instances()
        .await
        .into_iter()
        .map(|(id, _)| id)
        .collect();
    assert_eq!(listed, ids);

    // The autoscaler's own list can be two minutes old.
    assert!(
        autoscaler
            .delete_nodes(vec![made_up(&provider_id(1))])
            .await
            .is_err()
    );

    autoscaler
        .delete_nodes(vec![node("any", &ids[1])])
        .await
        .unwrap();
    autoscaler.sent(&["1 [1]"]).await;
}

#[tokio::test]
async fn a_member_whose_node_lacks_its_id_is_kept_for_as_long_as_the_node_exists() {
    for (name, id) in [
        ("name-s0-node-1", ""),
        ("Name-s0-node-1.novalocal", "k3s://name-s0-node-1"),
    ] {
        let site = Site::new(&[RUNNING; 3], 0);
        let mut autoscaler = Autoscaler::start(&site).await;

        let unpaired = [made_up(&provider_id(1)), made_up(&provider_id(2))];
        assert_eq!(
            show(&mut autoscaler, &[node(name, id), unpaired[1].clone()]).await,
            ["", WORKERS]
        );

        // One loop that ends early does not make it forget.
        for _ in 0..2 {
            let refusal = autoscaler
                .delete_nodes(unpaired.to_vec())
                .await
                .unwrap_err();
            assert!(
                refusal
                    .message()
                    .ends_with(&format!("the provider ID {}", provider_id(1))),
                "{refusal}"
            );
            show(&mut autoscaler, &[]).await;
        }
        autoscaler.sent(&NOTHING).await;

        autoscaler.delete_nodes(unpaired.to_vec()).await.unwrap();
        autoscaler.sent(&["1 [1,2]"]).await;
    }
}

#[tokio::test]
async fn a_member_that_failed_its_join_goes_although_it_has_a_node() {
    let site = Site::new(&[RUNNING, NOT_JOINED], 0);
    let mut autoscaler = Autoscaler::start(&site).await;
    show(&mut autoscaler, &[node("name-s0-node-1", "")]).await;

    autoscaler
        .delete_nodes(vec![made_up(&provider_id(1))])
        .await
        .unwrap();
    autoscaler.sent(&["1 [1]"]).await;
}
