//! Reads a Magnum cluster into [`plimsoll_core::group::Cluster`], and carries out what was decided.
//! A reading goes Magnum, Heat, Nova, Kubernetes, quota: a server made meanwhile is then counted
//! twice, never missed. It costs requests by group and by page, not by member.

mod cluster_api;
mod hardware;
mod join_nodes;
mod labels;
mod leave;
mod management;
mod node_group;
mod quota;
mod stack;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use plimsoll_core::group::{
    Cluster, Driver, GroupStatus, NodeReading, Resize, Route, SendFailure, Victim,
};
use plimsoll_core::{Failure, Reason};

use self::cluster_api::KnownServers;
use self::management::{MachineList, Management, MarkFailure};
use self::node_group::GroupDraft;
use super::Session;
use super::cinder::Cinder;
use super::glance::Glance;
use super::heat::StackLocator;
use super::ironic::Ironic;
use super::magnum::{ClusterBody, Magnum, WorkerGroup};
use super::nova::{Nova, ServerIndex};
use super::placement::Placement;
use crate::http::{ErrorKind, HttpError};
use crate::kube::{Kube, NodeSource};

const PARALLEL_READS: usize = 8;

/// One cluster of one cloud. Between readings it keeps only what is slow to ask and hardly changes.
pub struct MagnumCluster {
    session: Session,
    magnum: Magnum,
    nova: Nova,
    cinder: Cinder,
    glance: Glance,
    ironic: Ironic,
    placement: Placement,
    stacks: StackLocator,
    known_servers: KnownServers,
    management: Option<Management>,
    /// When each unanswered leave deployment was first seen, by its id.
    leaving_since: Mutex<HashMap<String, Instant>>,
}

/// One reading of a cluster. A group that could not be read whole says so in its own `unread`.
pub struct ClusterSnapshot {
    pub cluster: Cluster,
    /// Why the members may lack their Nodes. `WrongCluster` is among the reasons.
    pub nodes_unread: Option<Failure>,
}

/// What Magnum says of the whole cluster, which the reading of each group starts from.
struct ClusterOverview {
    cluster: ClusterBody,
    driver: Driver,
    workers: Vec<WorkerGroup>,
}

impl MagnumCluster {
    /// Finds the cluster by name or UUID.
    pub async fn open(session: Session, cluster: &str) -> Result<Self, Failure> {
        Ok(Self {
            magnum: Magnum::open(&session, cluster).await?,
            session,
            nova: Nova::new(),
            cinder: Cinder::new(),
            glance: Glance::new(),
            ironic: Ironic::new(),
            placement: Placement::default(),
            stacks: StackLocator::default(),
            known_servers: KnownServers::default(),
            management: None,
            leaving_since: Mutex::default(),
        })
    }

    /// From now on the members are the Machines of this management cluster.
    pub fn use_management(&mut self, kube: Kube) {
        self.management = Some(Management::new(kube));
    }

    /// The cluster's, even if it was opened by name.
    pub fn uuid(&self) -> &str {
        self.magnum.uuid()
    }

    /// Whether waiting is no use, because Keystone keeps refusing the credential.
    pub fn is_locked_out(&self) -> bool {
        self.session.is_locked_out()
    }

    /// The name of the worker group with this name or UUID; without one, of the default.
    pub async fn find_group(&self, wanted: Option<&str>) -> Result<String, Failure> {
        let groups = self.magnum.node_groups(&self.session).await?;
        node_group::choose(&groups, wanted)
    }

    /// Never retries: after a failure that may have acted, read again first.
    pub async fn resize(&self, group: &str, resize: &Resize) -> Result<(), SendFailure> {
        if resize.route == Route::Marks {
            Box::pin(self.mark_only(group, &resize.remove)).await?;
        }

        let answer = self.magnum.resize(&self.session, group, resize).await;
        answer.map_err(send_failure)
    }

    /// Leaves a delete mark on the Machines of these members, and on no other of the group.
    pub async fn mark_only(&self, group: &str, victims: &[Victim]) -> Result<(), SendFailure> {
        let marked = match &self.management {
            Some(management) => management.mark_only(group, victims).await,
            None => Err(MarkFailure::NoManagement),
        };
        marked.map_err(MarkFailure::into_send_failure)
    }

    /// Sets a group's `max_node_count`, or with `None` removes it. Never retries.
    pub async fn set_max(&self, group: &str, max: Option<u32>) -> Result<(), SendFailure> {
        let answer = self.magnum.set_max(&self.session, group, max).await;
        answer.map_err(send_failure)
    }

    /// Has Nova switch a server off. Only a later reading shows that it has.
    pub async fn stop_server(&self, id: &str) -> Result<(), Failure> {
        let answer = self.nova.stop(&self.session, id).await;
        answer.map_err(|error| error.cannot("switch off the server", id))
    }

    /// With a `focus`, leaves out the other groups that cannot have servers on order.
    /// Without `kube`, no member has its Node.
    pub async fn read(
        &self,
        focus: Option<&str>,
        kube: Option<&Kube>,
    ) -> Result<ClusterSnapshot, Failure> {
        self.read_with(focus, kube.map(NodeSource::ApiServer)).await
    }

    /// The same, with Nodes that may come from a watch.
    pub async fn read_with(
        &self,
        focus: Option<&str>,
        nodes: Option<NodeSource<'_>>,
    ) -> Result<ClusterSnapshot, Failure> {
        let overview = self.read_overview().await?;
        let mut drafts = self.read_groups(&overview, focus).await;

        let machines = Box::pin(self.read_machines(&overview)).await?;
        let mut servers = self.nova.servers(&self.session).await;
        match machines {
            Some((management, list)) => add_machines(management, list, &mut drafts, &servers)?,
            None => {
                for draft in &mut drafts {
                    self.add_members(&overview, draft, &mut servers).await;
                }
            }
        }
        let servers = servers.as_ref().ok();

        let nodes_unread = match nodes {
            Some(nodes) => Box::pin(self.join_nodes(nodes, &overview, &mut drafts, servers))
                .await
                .err(),
            None => None,
        };
        for draft in &mut drafts {
            draft.group.nodes = match (nodes, &nodes_unread) {
                (None, _) => NodeReading::Unasked,
                (Some(_), None) => NodeReading::Read,
                (Some(_), Some(_)) => NodeReading::Failed,
            };
            cluster_api::require_nodes_if_ambiguous(draft, &overview.workers);
            draft.group.reconcile(draft.stack.is_busy);
        }

        self.add_quotas(&overview, &mut drafts, servers).await;

        let cluster = Cluster {
            uuid: self.uuid().to_owned(),
            name: overview.cluster.name.unwrap_or_default(),
            takes_zero: self.magnum.takes_zero(),
            groups: drafts.into_iter().map(|draft| draft.group).collect(),
        };
        Ok(ClusterSnapshot {
            cluster,
            nodes_unread,
        })
    }

    async fn read_overview(&self) -> Result<ClusterOverview, Failure> {
        let mut cluster = self.magnum.cluster(&self.session).await?;
        let workers = self.magnum.node_groups(&self.session).await?.workers;
        let driver = self.detect_driver(&cluster).await?;
        if driver == Driver::CapiHelm {
            self.magnum
                .add_template_labels(&self.session, &mut cluster)
                .await?;
        }

        Ok(ClusterOverview {
            cluster,
            driver,
            workers,
        })
    }

    /// Magnum does not say which driver made a cluster, but each leaves its own kind of `stack_id`.
    async fn detect_driver(&self, cluster: &ClusterBody) -> Result<Driver, Failure> {
        let stack_id = cluster.stack_id.as_deref().unwrap_or_default();

        if is_uuid(stack_id) || stack_id.is_empty() {
            return Ok(Driver::Heat);
        }
        if let Some(driver) = cluster_api::driver_that_named(stack_id) {
            return Ok(driver);
        }

        // Only Heat's own word that it has no such stack rules Heat out.
        match self.stacks.locate(&self.session, stack_id).await {
            Ok(_) => Ok(Driver::Heat),
            Err(error) if error.kind == ErrorKind::NoEndpoint || error.status() == Some(404) => {
                Ok(Driver::CapiHelm)
            }
            Err(error) => Err(error.cannot("read stack", stack_id)),
        }
    }

    async fn read_groups(
        &self,
        overview: &ClusterOverview,
        focus: Option<&str>,
    ) -> Vec<GroupDraft> {
        let mut reads = Vec::new();
        for worker in &overview.workers {
            let is_in_focus = focus.is_none_or(|name| name == worker.body.name);
            let may_have_orders =
                overview.driver != Driver::Heat || !worker.body.status().is_quiet();

            if is_in_focus || may_have_orders {
                reads.push(self.read_group(overview, worker));
            }
        }

        stream::iter(reads).buffered(PARALLEL_READS).collect().await
    }

    async fn read_group(&self, overview: &ClusterOverview, listed: &WorkerGroup) -> GroupDraft {
        let mut draft = GroupDraft::new(listed, overview.driver);

        // Boxed, as there is one of these futures for each group.
        if let Err(failure) = Box::pin(self.fill_group(overview, &mut draft)).await {
            // A stack that is still being made, or is being deleted, has no members to read.
            // Nor has a group whose stack was never made, and no resize can mend that.
            if draft.group.status == GroupStatus::CreateFailed && failure.reason == Reason::NotFound
            {
                draft.group.status = GroupStatus::Closed("CREATE_FAILED".to_owned());
            }
            let is_closed = matches!(draft.group.status, GroupStatus::Closed(_));
            if !(is_closed && failure.reason == Reason::NotFound) {
                draft.group.unread = Some(failure);
            }
        }
        draft
    }

    async fn fill_group(
        &self,
        overview: &ClusterOverview,
        draft: &mut GroupDraft,
    ) -> Result<(), Failure> {
        let detail = self
            .magnum
            .worker_group(&self.session, &draft.group.name)
            .await?;
        draft.apply_detail(overview, &detail);
        draft.group.stored_max = detail.body.max_node_count.count().filter(|max| *max > 0);

        if overview.driver == Driver::Heat {
            self.read_stack(draft).await?;
        }
        Ok(())
    }

    /// `None` without a management cluster. Only the wrong one fails the whole reading.
    async fn read_machines(
        &self,
        overview: &ClusterOverview,
    ) -> Result<Option<(&Management, Result<MachineList, Failure>)>, Failure> {
        let Some(management) = &self.management else {
            return Ok(None);
        };

        match management.machines(overview).await {
            Err(failure) if failure.reason == Reason::WrongCluster => Err(failure),
            list => Ok(Some((management, list))),
        }
    }

    /// Heat knows the members even when Nova cannot be read. Under Cluster API only Nova does.
    async fn add_members(
        &self,
        overview: &ClusterOverview,
        draft: &mut GroupDraft,
        servers: &mut Result<ServerIndex, Failure>,
    ) {
        match (overview.driver, servers) {
            (Driver::Heat, servers) => self.add_stack_members(draft, servers.as_mut().ok()).await,
            (_, Ok(servers)) => {
                self.add_named_servers(draft, &overview.workers, servers)
                    .await
            }
            (_, Err(failure)) => draft.group.unread = Some(failure.clone()),
        }
    }
}

fn add_machines(
    management: &Management,
    list: Result<MachineList, Failure>,
    drafts: &mut [GroupDraft],
    servers: &Result<ServerIndex, Failure>,
) -> Result<(), Failure> {
    let failure = match (list, servers) {
        (Ok(mut list), Ok(servers)) => {
            management.confirm(&mut list, servers)?;
            for draft in drafts {
                management.add_members(&list, &mut draft.group, servers);
            }
            return Ok(());
        }
        (Err(failure), _) => failure,
        (_, Err(failure)) => failure.clone(),
    };

    for draft in drafts {
        draft.group.unread = Some(failure.clone());
    }
    Ok(())
}

fn send_failure(error: HttpError) -> SendFailure {
    SendFailure {
        status: error.status(),
        may_have_acted: error.may_have_acted(),
        is_transient: error.is_transient(),
        cause: error.into(),
    }
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}
