//! Starts the provider, and calls it as cluster-autoscaler does.

use std::time::Duration;

use plimsoll_proto::externalgrpc::{
    self as wire, Empty, GroupQuery, NodeGroup, NodeReference, SizeChange,
};
use plimsoll_remote::http;
use tonic::Status;

use super::Site;
use crate::fakes::autoscaler::{Authority, Client, FLAGS, Serving};
use crate::fakes::openstack::server_id;

pub const WORKERS: &str = "default-worker";
/// No resize at all.
pub const NOTHING: [&str; 0] = [];

/// Dropping it kills the provider.
pub struct Autoscaler<'a> {
    pub site: &'a Site,
    pub serving: Serving,
    pub client: Client,
}

impl<'a> Autoscaler<'a> {
    /// Returns once the provider has read the cloud.
    pub async fn start(site: &'a Site) -> Self {
        Self::start_with(site, &[]).await
    }

    /// Like [`Self::start`], with more flags for `group serve`.
    pub async fn start_with(site: &'a Site, flags: &[&str]) -> Self {
        let authority = Authority::new();
        authority.install(site.home.path());

        let serving = Serving::start(site.command(&format!("serve demo {FLAGS}")).args(flags));
        let identity = authority.issue(4000);
        let client = serving.connect(&authority, Some(identity)).await.unwrap();

        let mut autoscaler = Self {
            site,
            serving,
            client,
        };
        autoscaler
            .until(async |it| it.client.node_groups(Empty {}).await.is_ok())
            .await;
        autoscaler
    }

    /// Keeps calling `Refresh`, which wakes the controller, until the condition holds.
    pub async fn until(&mut self, holds: impl AsyncFn(&mut Self) -> bool) {
        for _ in 0..600 {
            if holds(self).await {
                return;
            }
            let _ = self.client.refresh(Empty {}).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }

        let sent = self.site.cloud.resizes();
        panic!("it never held; Magnum was sent {sent:?}");
    }

    /// Asserts that Magnum is sent these resizes, each as `count [ids]`, and then no other.
    pub async fn expect_resizes(&mut self, expected: &[&str]) {
        self.until(async |it| it.site.cloud.resizes().len() >= expected.len())
            .await;
        self.wait_for_whole_round().await;

        assert_eq!(self.site.cloud.resizes(), expected);
    }

    /// Each round lists the node groups, so between two listings lies a whole one.
    async fn wait_for_whole_round(&mut self) {
        let before = self.listings();
        self.until(async |it| it.listings() >= before + 2).await;
    }

    fn listings(&self) -> usize {
        self.site
            .count_requests(|request| request.path.ends_with("/nodegroups"))
    }

    pub async fn group(&mut self, name: &str) -> NodeGroup {
        let reply = self.client.node_groups(Empty {}).await.unwrap();
        let groups = reply.into_inner().groups;
        groups.into_iter().find(|group| group.id == name).unwrap()
    }

    /// The group of a Node, or the empty name if it has none.
    pub async fn group_of(&mut self, node: NodeReference) -> String {
        let query = wire::NodeQuery { node: Some(node) };
        let reply = self.client.node_group_for_node(query).await.unwrap();
        reply.into_inner().group.unwrap().id
    }

    /// Of the default workers.
    pub async fn target_size(&mut self) -> i32 {
        let query = GroupQuery { id: WORKERS.into() };
        let reply = self.client.node_group_target_size(query).await.unwrap();
        reply.into_inner().size
    }

    /// The ID and status of each default worker.
    pub async fn instances(&mut self) -> Vec<(String, wire::InstanceStatus)> {
        let query = GroupQuery { id: WORKERS.into() };
        let reply = self.client.node_group_nodes(query).await.unwrap();

        let instances = reply.into_inner().instances.into_iter();
        instances
            .map(|instance| (instance.id, instance.status.unwrap()))
            .collect()
    }

    pub async fn metrics(&self) -> String {
        let client = http::Client::new(&Default::default()).unwrap();
        let request = http::Request::get(&self.serving.metrics_url);
        let reply = client.send(&request).await.unwrap();
        String::from_utf8(reply.body.into()).unwrap()
    }

    /// Increases the size, or decreases the target if `delta` is negative.
    pub async fn change_size(&mut self, group: &str, delta: i32) -> Result<(), Status> {
        let change = SizeChange {
            id: group.into(),
            delta,
        };
        let reply = match delta {
            0.. => self.client.node_group_increase_size(change).await,
            _ => self.client.node_group_decrease_target_size(change).await,
        };
        reply.map(drop)
    }

    /// Deletes by provider ID. Every Node is given member 1's name, which must choose nothing.
    pub async fn delete(&mut self, ids: &[String]) -> Result<(), Status> {
        let nodes = ids.iter().map(|id| node("name-s0-node-1", id)).collect();
        self.delete_nodes(nodes).await
    }

    pub async fn delete_nodes(&mut self, nodes: Vec<NodeReference>) -> Result<(), Status> {
        let id = WORKERS.into();
        let deletion = wire::Deletion { id, nodes };
        let reply = self.client.node_group_delete_nodes(deletion).await;
        reply.map(drop)
    }
}

/// Of the default worker with this index.
pub fn provider_id(index: u32) -> String {
    format!("openstack:///{}", server_id(0, index))
}

pub fn node(name: &str, provider_id: &str) -> NodeReference {
    NodeReference {
        name: name.into(),
        provider_id: provider_id.into(),
        ..Default::default()
    }
}
