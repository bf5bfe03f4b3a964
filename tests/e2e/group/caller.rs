//! Starts the provider, and calls it as the autoscaler does.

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
pub const NOTHING: [&str; 0] = [];

/// A running `group serve`, and a client of it.
pub struct Autoscaler<'a> {
    pub site: &'a Site,
    pub serving: Serving,
    pub client: Client,
}

impl<'a> Autoscaler<'a> {
    /// Returns once the controller has read the cloud.
    pub async fn start(site: &'a Site) -> Self {
        Self::start_with(site, &[]).await
    }

    /// Likewise, with more flags for `group serve`.
    pub async fn start_with(site: &'a Site, flags: &[&str]) -> Self {
        let authority = Authority::new();
        authority.install(site.home.path());
        let serving = Serving::start(site.command(&format!("serve demo {FLAGS}")).args(flags));
        let client = serving
            .connect(&authority, Some(authority.issue(4000)))
            .await
            .unwrap();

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

    /// Refreshes, as each loop of the autoscaler does, until this holds.
    pub async fn until(&mut self, holds: impl AsyncFn(&mut Self) -> bool) {
        for _ in 0..600 {
            if holds(self).await {
                return;
            }
            let _ = self.client.refresh(Empty {}).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }

        panic!(
            "it never held; Magnum was sent {:?}",
            self.site.cloud.resizes()
        );
    }

    /// Lets the controller go through one more whole pass.
    pub async fn pass(&mut self) {
        let before = self.passes_begun();
        self.until(async |it| it.passes_begun() >= before + 2).await;
    }

    fn passes_begun(&self) -> usize {
        self.site
            .count_requests(|it| it.path.ends_with("/nodegroups"))
    }

    /// Asserts that Magnum is sent these resizes, and no more in the pass after.
    pub async fn sent(&mut self, expected: &[&str]) {
        self.until(async |it| it.site.cloud.resizes().len() >= expected.len())
            .await;
        self.pass().await;
        assert_eq!(self.site.cloud.resizes(), expected);
    }

    pub async fn group(&mut self, name: &str) -> NodeGroup {
        let listed = self.client.node_groups(Empty {}).await.unwrap();
        let mut groups = listed.into_inner().groups.into_iter();
        groups.find(|it| it.id == name).unwrap()
    }

    /// The id of the node's group, which is empty if it has none.
    pub async fn group_of(&mut self, node: NodeReference) -> String {
        let query = wire::NodeQuery { node: Some(node) };
        let answer = self.client.node_group_for_node(query).await.unwrap();
        answer.into_inner().group.unwrap().id
    }

    /// The target size of the default workers.
    pub async fn size(&mut self) -> i32 {
        let answer = self.client.node_group_target_size(workers()).await;
        answer.unwrap().into_inner().size
    }

    /// The default workers, each by its id.
    pub async fn instances(&mut self) -> Vec<(String, wire::InstanceStatus)> {
        let listed = self.client.node_group_nodes(workers()).await.unwrap();
        let instances = listed.into_inner().instances.into_iter();
        instances.map(|it| (it.id, it.status.unwrap())).collect()
    }

    pub async fn metrics(&self) -> String {
        let client = http::Client::new(&Default::default()).unwrap();
        let request = http::Request::get(&self.serving.metrics_url);
        let page = client.send(&request).await.unwrap().body;
        String::from_utf8(page.into()).unwrap()
    }

    /// Raises or lowers the target size.
    pub async fn change(&mut self, group: &str, delta: i32) -> Result<(), Status> {
        let change = SizeChange {
            id: group.into(),
            delta,
        };
        let answer = match delta {
            0.. => self.client.node_group_increase_size(change).await,
            _ => self.client.node_group_decrease_target_size(change).await,
        };
        answer.map(drop)
    }

    /// Deletes by provider ID. Every node is given member 1's name, which must choose nothing.
    pub async fn delete(&mut self, ids: &[String]) -> Result<(), Status> {
        self.delete_nodes(ids.iter().map(|id| node("name-s0-node-1", id)).collect())
            .await
    }

    pub async fn delete_nodes(&mut self, nodes: Vec<NodeReference>) -> Result<(), Status> {
        self.client
            .node_group_delete_nodes(wire::Deletion {
                id: WORKERS.into(),
                nodes,
            })
            .await
            .map(drop)
    }
}

pub fn workers() -> GroupQuery {
    GroupQuery { id: WORKERS.into() }
}

/// Of the default worker at this index.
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
