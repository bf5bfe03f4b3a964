//! cluster-autoscaler's `externalgrpc` calls. Each must be answered within its limit of 5 s, so a
//! write is acknowledged once it is stored, and sent later.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use plimsoll_core::Reason;
use plimsoll_core::group::{Group, ProviderIdCache};
use plimsoll_proto::externalgrpc::cloud_provider_server::CloudProvider;
use plimsoll_proto::externalgrpc::{
    Deletion, Empty, GpuLabel, GroupList, GroupOfNode, GroupQuery, InstanceList, NodeQuery,
    OptionsAnswer, OptionsQuery, SizeChange, TargetSize, TemplateNode,
};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::controller::{ClusterView, GroupController, PlaceOrder};
use super::wire;

const TIME_LIMIT: Duration = Duration::from_secs(4);
/// Past this, `Refresh` starts another read.
const FRESH: Duration = Duration::from_secs(1);
/// Past this, `Refresh` fails, which ends the autoscaler's loop before it acts on old numbers.
const STALE: Duration = Duration::from_secs(300);

type Answer<T> = Result<Response<T>, Status>;

/// The gRPC service.
pub struct Provider {
    controller: Arc<GroupController>,
    provider_ids: Mutex<ProviderIdCache>,
}

impl Provider {
    /// It answers only while the controller leads.
    pub fn new(controller: Arc<GroupController>) -> Self {
        Self {
            controller,
            provider_ids: Mutex::default(),
        }
    }

    fn provider_ids(&self) -> MutexGuard<'_, ProviderIdCache> {
        self.provider_ids
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits briefly for a new leader's first read.
    async fn view(&self) -> Result<Arc<ClusterView>, Status> {
        let _ = timeout(TIME_LIMIT, self.controller.has_view()).await;
        if !self.controller.is_leading() {
            return Err(Status::unavailable("this plimsoll is not the leader"));
        }

        let view = self.controller.latest_view();
        view.ok_or_else(|| Status::unavailable("the cloud has not been read yet"))
    }

    async fn order(&self, id: &str, place: &PlaceOrder<'_>) -> Answer<Empty> {
        match timeout(TIME_LIMIT, Box::pin(self.store_order(id, place))).await {
            Ok(answer) => answer,
            Err(_) => Err(Status::unavailable("the order could not be stored in time")),
        }
    }

    async fn store_order(&self, id: &str, place: &PlaceOrder<'_>) -> Answer<Empty> {
        group(&*self.view().await?, id)?;

        match self.controller.order(id, place).await {
            Ok(()) => Ok(Response::new(Empty {})),
            Err(failure) if failure.reason == Reason::QuotaExceeded => {
                Err(Status::resource_exhausted(failure.message))
            }
            Err(failure) => Err(Status::failed_precondition(failure.message)),
        }
    }
}

#[tonic::async_trait]
impl CloudProvider for Provider {
    async fn refresh(&self, _: Request<Empty>) -> Answer<Empty> {
        let age = self.view().await?.read_at.elapsed();
        if age > FRESH {
            self.controller.wake();
        }

        if age > STALE + Duration::from_secs(self.controller.policy.refresh_seconds()) {
            let seconds = age.as_secs();
            let message = format!("the cloud was last read {seconds} s ago; see plimsoll's log");
            return Err(Status::unavailable(message));
        }

        self.provider_ids().begin_loop();
        Ok(Response::new(Empty {}))
    }

    async fn cleanup(&self, _: Request<Empty>) -> Answer<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn gpu_label(&self, _: Request<Empty>) -> Answer<GpuLabel> {
        let label = self.controller.policy.gpu_label().to_owned();
        Ok(Response::new(GpuLabel { label }))
    }

    async fn get_available_gpu_types(&self, _: Request<Empty>) -> Answer<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn node_groups(&self, _: Request<Empty>) -> Answer<GroupList> {
        let view = self.view().await?;
        let groups = view.offer.listed().map(wire::node_group).collect();
        Ok(Response::new(GroupList { groups }))
    }

    async fn node_group_for_node(&self, request: Request<NodeQuery>) -> Answer<GroupOfNode> {
        let node = request.into_inner().node.unwrap_or_default();
        if !wire::is_made_up(&node) {
            self.provider_ids().note(&node.name, &node.provider_id);
        }

        // A group with an empty id says that the node is not ours.
        let view = self.view().await?;
        let owner = view.offer.owner(&node.provider_id).map(wire::node_group);
        let group = Some(owner.unwrap_or_default());
        Ok(Response::new(GroupOfNode { group }))
    }

    async fn node_group_target_size(&self, request: Request<GroupQuery>) -> Answer<TargetSize> {
        let view = self.view().await?;
        let id = &request.get_ref().id;
        let offer = view.offer.groups.iter().find(|group| group.name == *id);
        let size = wire::size(offer.ok_or_else(|| no_such_group(id))?.target_size);
        Ok(Response::new(TargetSize { size }))
    }

    async fn node_group_nodes(&self, request: Request<GroupQuery>) -> Answer<InstanceList> {
        let view = self.view().await?;
        let group = group(&view, &request.get_ref().id)?;

        // An error would end the autoscaler's loop. A group that was never read is not listed, so
        // nothing is made of its empty answer.
        let offered = group.instances(&self.provider_ids());
        let instances = offered.into_iter().map(wire::instance).collect();
        Ok(Response::new(InstanceList { instances }))
    }

    async fn node_group_template_node_info(
        &self,
        request: Request<GroupQuery>,
    ) -> Answer<TemplateNode> {
        let view = self.view().await?;
        let group = group(&view, &request.get_ref().id)?;
        let Some(template) = view.record.template(group, &self.controller.policy) else {
            // With this code the autoscaler skips the group. Older ones end their loop on any other.
            return Err(Status::unimplemented(
                "the group's flavor could not be read",
            ));
        };

        let node = wire::template_node(&group.name, template);
        Ok(Response::new(TemplateNode {
            node_info: Some(node.clone()),
            node_bytes: Some(node),
        }))
    }

    /// An answer replaces every default, so there is none unless the group overrides one.
    async fn node_group_get_options(
        &self,
        request: Request<OptionsQuery>,
    ) -> Answer<OptionsAnswer> {
        let OptionsQuery { id, defaults } = request.into_inner();
        let policy = self.controller.policy.nodegroups.get(&id);
        let minutes = policy.and_then(|policy| policy.provision_minutes);
        let (Some(minutes), Some(defaults)) = (minutes, defaults) else {
            return Err(Status::unimplemented("this group overrides no option"));
        };

        let options = Some(wire::options(defaults, minutes.get()));
        Ok(Response::new(OptionsAnswer { options }))
    }

    async fn node_group_increase_size(&self, request: Request<SizeChange>) -> Answer<Empty> {
        let SizeChange { id, delta } = request.into_inner();
        if delta <= 0 {
            return Err(Status::invalid_argument("the increase must be positive"));
        }

        self.order(&id, &|record, cluster, group, now| {
            record.increase(cluster, group, delta.unsigned_abs(), now)
        })
        .await
    }

    async fn node_group_decrease_target_size(&self, request: Request<SizeChange>) -> Answer<Empty> {
        let SizeChange { id, delta } = request.into_inner();
        if delta >= 0 {
            return Err(Status::invalid_argument("the decrease must be negative"));
        }

        self.order(&id, &|record, cluster, group, now| {
            record.decrease(cluster, group, delta.unsigned_abs(), now)
        })
        .await
    }

    async fn node_group_delete_nodes(&self, request: Request<Deletion>) -> Answer<Empty> {
        let Deletion { id, nodes } = request.into_inner();
        let named: Vec<_> = nodes
            .iter()
            .map(|node| (node.name.as_str(), node.provider_id.as_str()))
            .collect();

        self.order(&id, &|record, cluster, group, now| {
            for node in nodes.iter().filter(|node| wire::is_made_up(node)) {
                self.provider_ids()
                    .check_unregistered(group, &node.provider_id)?;
            }
            record.delete(cluster, group, &named, now)
        })
        .await
    }
}

fn group<'a>(view: &'a ClusterView, id: &str) -> Result<&'a Group, Status> {
    let found = view.offer.cluster.group(id);
    found.ok_or_else(|| no_such_group(id))
}

fn no_such_group(id: &str) -> Status {
    Status::not_found(format!("there is no node group {id}"))
}
