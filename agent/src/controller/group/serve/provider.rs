//! cluster-autoscaler's `externalgrpc` calls. Each must be answered within its limit of 5 s, so a
//! write is acknowledged once it is stored, and sent later.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use plimsoll_core::Reason;
use plimsoll_core::group::{Group, Sightings};
use plimsoll_proto::externalgrpc::cloud_provider_server::CloudProvider;
use plimsoll_proto::externalgrpc::{self as wire, Empty, GroupQuery, SizeChange};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::controller::{Controller, Placement};
use super::view::{self, View};

const TIME_LIMIT: Duration = Duration::from_secs(4);
const FRESH: Duration = Duration::from_secs(1);
/// Past this, `Refresh` fails, which ends the autoscaler's loop before it acts on old numbers.
const STALE: Duration = Duration::from_secs(300);
/// The autoscaler's own, for a client that sends none.
const USUAL_UNNEEDED_MINUTES: i64 = 10;
const USUAL_UNREADY_MINUTES: i64 = 20;

type Answer<T> = Result<Response<T>, Status>;

pub struct Provider {
    controller: Arc<Controller>,
    sightings: Mutex<Sightings>,
}

impl Provider {
    pub fn new(controller: Arc<Controller>) -> Self {
        Self {
            controller,
            sightings: Mutex::default(),
        }
    }

    fn sightings(&self) -> MutexGuard<'_, Sightings> {
        self.sightings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits briefly for a new leader's first read.
    async fn view(&self) -> Result<Arc<View>, Status> {
        let mut views = self.controller.view.subscribe();
        let view = timeout(TIME_LIMIT, views.wait_for(Option::is_some))
            .await
            .ok()
            .and_then(|view| view.ok()?.clone());
        match view {
            _ if !self.controller.is_leading() => {
                Err(Status::unavailable("this plimsoll is not the leader"))
            }
            view => view.ok_or_else(|| Status::unavailable("the cloud has not been read yet")),
        }
    }

    async fn order(&self, id: &str, place: &Placement<'_>) -> Answer<Empty> {
        let placed = async {
            group(&*self.view().await?, id)?;
            self.controller
                .order(id, place)
                .await
                .map_err(|failure| match failure.reason {
                    Reason::QuotaExceeded => Status::resource_exhausted(failure.message),
                    _ => Status::failed_precondition(failure.message),
                })
        };
        let placed = timeout(TIME_LIMIT, Box::pin(placed)).await;
        placed
            .map_err(|_| Status::unavailable("the order could not be stored in time"))?
            .map(|()| Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl CloudProvider for Provider {
    async fn refresh(&self, _: Request<Empty>) -> Answer<Empty> {
        let age = self.view().await?.read_at.elapsed();
        if age > FRESH {
            self.controller.wake.notify_one();
        }
        if age > STALE + Duration::from_secs(self.controller.policy.refresh_seconds()) {
            return Err(Status::unavailable(format!(
                "the cloud was last read {} s ago; see plimsoll's log",
                age.as_secs()
            )));
        }
        self.sightings().begin_loop();
        Ok(Response::new(Empty {}))
    }

    async fn cleanup(&self, _: Request<Empty>) -> Answer<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn gpu_label(&self, _: Request<Empty>) -> Answer<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn get_available_gpu_types(&self, _: Request<Empty>) -> Answer<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn node_groups(&self, _: Request<Empty>) -> Answer<wire::GroupList> {
        Ok(Response::new(wire::GroupList {
            groups: self.view().await?.bounds.clone(),
        }))
    }

    async fn node_group_for_node(
        &self,
        request: Request<wire::NodeQuery>,
    ) -> Answer<wire::GroupOfNode> {
        let node = request.into_inner().node.unwrap_or_default();
        if !is_made_up(&node) {
            self.sightings().note(&node.name, &node.provider_id);
        }
        let group = self.view().await?.owner(&node.provider_id).cloned();
        Ok(Response::new(wire::GroupOfNode {
            group: Some(group.unwrap_or_default()),
        }))
    }

    async fn node_group_target_size(
        &self,
        request: Request<GroupQuery>,
    ) -> Answer<wire::TargetSize> {
        let size = group(&*self.view().await?, &request.get_ref().id)?.size();
        Ok(Response::new(wire::TargetSize {
            size: view::wire(size),
        }))
    }

    async fn node_group_nodes(&self, request: Request<GroupQuery>) -> Answer<wire::InstanceList> {
        let view = self.view().await?;
        match group(&view, &request.get_ref().id)? {
            Group {
                unread: Some(failure),
                members,
                ..
            } if members.is_empty() => Err(Status::unavailable(&failure.message)),
            group => Ok(Response::new(wire::InstanceList {
                instances: view::instances(group, &self.sightings()),
            })),
        }
    }

    async fn node_group_template_node_info(
        &self,
        request: Request<GroupQuery>,
    ) -> Answer<wire::TemplateNode> {
        let view = self.view().await?;
        let group = group(&view, &request.get_ref().id)?;
        let template = view.record.template(group, &self.controller.policy);
        let node = view::template_node(
            group,
            template.ok_or_else(|| Status::unavailable("the group's flavor could not be read"))?,
        );
        Ok(Response::new(wire::TemplateNode {
            node_info: Some(node.clone()),
            node_bytes: Some(node),
        }))
    }

    /// An answer replaces every default, so there is none unless the group overrides one.
    async fn node_group_get_options(
        &self,
        request: Request<wire::OptionsQuery>,
    ) -> Answer<wire::OptionsAnswer> {
        let wire::OptionsQuery { id, defaults } = request.into_inner();
        let minutes = self
            .controller
            .policy
            .nodegroups
            .get(&id)
            .and_then(|policy| policy.provision_minutes);
        let (Some(minutes), Some(mut options)) = (minutes, defaults) else {
            return Err(Status::unimplemented("this group overrides no option"));
        };
        (options.old_max_node_provision, options.max_node_provision) =
            both(None, None, minutes.get().into());
        (options.old_scale_down_unneeded, options.scale_down_unneeded) = both(
            options.old_scale_down_unneeded,
            options.scale_down_unneeded,
            USUAL_UNNEEDED_MINUTES,
        );
        (options.old_scale_down_unready, options.scale_down_unready) = both(
            options.old_scale_down_unready,
            options.scale_down_unready,
            USUAL_UNREADY_MINUTES,
        );
        Ok(Response::new(wire::OptionsAnswer {
            options: Some(options),
        }))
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

    async fn node_group_delete_nodes(&self, request: Request<wire::Deletion>) -> Answer<Empty> {
        let wire::Deletion { id, nodes } = request.into_inner();
        let named: Vec<_> = nodes
            .iter()
            .map(|node| (node.name.as_str(), node.provider_id.as_str()))
            .collect();
        self.order(&id, &|record, cluster, group, now| {
            for node in nodes.iter().filter(|node| is_made_up(node)) {
                self.sightings()
                    .check_unregistered(group, &node.provider_id)?;
            }
            record.delete(cluster, group, &named, now)
        })
        .await
    }
}

/// The autoscaler makes up a Node for an instance that failed or never registered, and drains nothing.
fn is_made_up(node: &wire::NodeReference) -> bool {
    node.annotations
        .contains_key("k8s.io/cluster-autoscaler/fake-node-reason")
}

fn group<'a>(view: &'a View, id: &str) -> Result<&'a Group, Status> {
    view.cluster
        .group(id)
        .ok_or_else(|| Status::not_found(format!("there is no node group {id}")))
}

/// One duration in its old field and its new one. An older autoscaler crashes on a missing old one.
fn both(
    old: Option<wire::OldDuration>,
    new: Option<wire::Duration>,
    or_minutes: i64,
) -> (Option<wire::OldDuration>, Option<wire::Duration>) {
    const SECOND: i64 = 1_000_000_000;
    let new = new.map(|new| {
        new.seconds
            .saturating_mul(SECOND)
            .saturating_add(new.nanos.into())
    });
    let nanoseconds = new
        .or(old.map(|old| old.nanoseconds))
        .unwrap_or(or_minutes * 60 * SECOND);
    let split = wire::Duration {
        seconds: nanoseconds / SECOND,
        nanos: (nanoseconds % SECOND) as i32,
    };
    (Some(wire::OldDuration { nanoseconds }), Some(split))
}
