//! The autoscaler deletes, undrained, each instance whose ID is on no Node.

use plimsoll_proto::externalgrpc::{Empty, NodeReference};

use super::Site;
use super::autoscaler::{Autoscaler, NOTHING, WORKERS, node, provider_id};
use crate::fakes::openstack::{Member, RUNNING, server_id};
use crate::support::assert_ends_with;

/// The Node that the autoscaler makes up for a member that it takes to have none.
fn unregistered(index: u32) -> NodeReference {
    let id = provider_id(index);
    let mut node = node(&id, &id);
    node.annotations.insert(
        "k8s.io/cluster-autoscaler/fake-node-reason".into(),
        "unregistered".into(),
    );
    node
}

/// The start of the autoscaler's loop. Gives the group of each Node.
async fn begin_loop(autoscaler: &mut Autoscaler<'_>, nodes: &[NodeReference]) -> Vec<String> {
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
    let nodes = [node("any", &provider_id(0)), node("any", &regional)];

    assert_eq!(begin_loop(&mut autoscaler, &nodes).await, [WORKERS; 2]);
    let instances = autoscaler.instances().await;
    let listed: Vec<_> = instances.into_iter().map(|(id, _)| id).collect();
    assert_eq!(listed, [provider_id(0), regional]);

    // The autoscaler's own list can be two minutes old.
    let from_stale_list = autoscaler.delete_nodes(vec![unregistered(1)]).await;
    assert!(from_stale_list.is_err());

    autoscaler.delete_nodes(nodes[1..].to_vec()).await.unwrap();
    autoscaler.expect_resizes(&["1 [1]"]).await;
}

#[tokio::test]
async fn a_member_whose_node_lacks_its_id_is_kept_for_as_long_as_the_node_exists() {
    for (name, id) in [
        ("name-s0-node-1", ""),
        ("Name-s0-node-1.novalocal", "k3s://name-s0-node-1"),
    ] {
        let site = Site::new(&[RUNNING; 3], 0);
        let mut autoscaler = Autoscaler::start(&site).await;
        let nodes = [node(name, id), unregistered(2)];
        assert_eq!(begin_loop(&mut autoscaler, &nodes).await, ["", WORKERS]);

        // One loop that ends early does not make it forget.
        let unpaired = vec![unregistered(1), unregistered(2)];
        for _ in 0..2 {
            let refusal = autoscaler.delete_nodes(unpaired.clone()).await.unwrap_err();
            let advice = format!("the provider ID {}", provider_id(1));
            assert_ends_with(refusal.message(), &advice);
            begin_loop(&mut autoscaler, &[]).await;
        }
        autoscaler.expect_resizes(&NOTHING).await;

        autoscaler.delete_nodes(unpaired).await.unwrap();
        autoscaler.expect_resizes(&["1 [1,2]"]).await;
    }
}

#[tokio::test]
async fn a_member_that_failed_its_join_goes_although_it_has_a_node() {
    let not_joined = Member {
        status: "CREATE_FAILED",
        ..RUNNING
    };
    let site = Site::new(&[RUNNING, not_joined], 0);
    let mut autoscaler = Autoscaler::start(&site).await;
    begin_loop(&mut autoscaler, &[node("name-s0-node-1", "")]).await;

    autoscaler
        .delete_nodes(vec![unregistered(1)])
        .await
        .unwrap();

    autoscaler.expect_resizes(&["1 [1]"]).await;
}
