//! Magnum: one cluster, its node groups, and the two writes.
//! It is asked in API 1.10, or else in 1.9, which has node groups but no size of zero.

use std::sync::atomic::{AtomicBool, Ordering};

use plimsoll_core::group::{GroupStatus, Resize};
use plimsoll_core::{Failure, Reason};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Session;
use super::fields::{JsonTable, LooseInt};
use super::paging::Pager;
use super::session::is_unavailable;
use crate::http::{HttpError, Method, Reply, Request, escape};

const SERVICE_TYPES: &[&str] = &[
    "container-infra",
    "container-infrastructure-management",
    "container-infrastructure",
];

/// Magnum's API for one cluster.
pub(super) struct Magnum {
    /// Its UUID. Until [`Magnum::open`] has returned it may be a name.
    cluster: String,
    speaks_1_10: AtomicBool,
}

/// A cluster, as Magnum describes it.
#[derive(Deserialize)]
pub(super) struct ClusterBody {
    uuid: String,
    pub name: Option<String>,
    status: Option<String>,
    pub status_reason: Option<String>,
    pub project_id: Option<String>,
    /// Under the Cluster API drivers this is no Heat stack, but the prefix of the servers' names.
    pub stack_id: Option<String>,
    pub flavor_id: Option<String>,
    pub floating_ip_enabled: Option<Value>,
    #[serde(default)]
    pub docker_volume_size: LooseInt,
    labels: Option<JsonTable>,
    /// Those of its template that it does not have itself.
    labels_skipped: Option<JsonTable>,
    cluster_template_id: Option<String>,
}

#[derive(Deserialize)]
struct TemplateBody {
    labels: Option<JsonTable>,
}

/// A node group. A listing leaves out the bounds, the labels, the volume size, the reason and the
/// time.
#[derive(Deserialize)]
pub(super) struct NodeGroupBody {
    pub name: String,
    pub uuid: Option<String>,
    pub role: Option<String>,
    pub is_default: Option<bool>,
    status: Option<String>,
    pub status_reason: Option<String>,
    pub updated_at: Option<String>,
    pub stack_id: Option<String>,
    /// An id or a name.
    pub flavor_id: Option<String>,
    #[serde(default)]
    node_count: LooseInt,
    #[serde(default)]
    pub min_node_count: LooseInt,
    #[serde(default)]
    pub max_node_count: LooseInt,
    #[serde(default)]
    pub docker_volume_size: LooseInt,
    /// An id or a name.
    pub image_id: Option<String>,
    labels: Option<JsonTable>,
    /// These two are Kubernetes' own. Magnum has them from API 1.14, and shows them in any version.
    pub node_labels: Option<JsonTable>,
    pub node_taints: Option<Vec<JsonTable>>,
}

/// A group of workers, whose size is known.
pub(super) struct WorkerGroup {
    pub node_count: u32,
    pub body: NodeGroupBody,
}

/// A cluster's node groups, in Magnum's order.
#[derive(Default)]
pub(super) struct NodeGroups {
    pub masters: Vec<NodeGroupBody>,
    pub workers: Vec<WorkerGroup>,
}

#[derive(Deserialize)]
struct NodeGroupPage {
    nodegroups: Vec<NodeGroupBody>,
    next: Option<String>,
}

impl Magnum {
    /// Finds the cluster by name or UUID, and keeps to its UUID from then on.
    pub async fn open(session: &Session, cluster: &str) -> Result<Self, Failure> {
        let mut magnum = Self {
            cluster: cluster.to_owned(),
            speaks_1_10: AtomicBool::new(true),
        };

        magnum.cluster = magnum.cluster(session).await?.uuid;
        Ok(magnum)
    }

    /// The cluster's.
    pub fn uuid(&self) -> &str {
        &self.cluster
    }

    /// Whether a group may be resized to zero.
    pub fn takes_zero(&self) -> bool {
        self.speaks_1_10.load(Ordering::Relaxed)
    }

    /// Reads the cluster afresh.
    pub async fn cluster(&self, session: &Session) -> Result<ClusterBody, Failure> {
        let reply = self.read(session, "").await;
        let cluster = reply.and_then(|reply| reply.json());
        cluster.map_err(|error| cluster_failure(&self.cluster, &error))
    }

    /// Reads the template's labels, unless Magnum gave them with the cluster.
    pub async fn add_template_labels(
        &self,
        session: &Session,
        cluster: &mut ClusterBody,
    ) -> Result<(), Failure> {
        let (None, Some(template)) = (&cluster.labels_skipped, &cluster.cluster_template_id) else {
            return Ok(());
        };
        let failed = |error: HttpError| error.cannot("read cluster template", template);

        let root = root(session).await.map_err(failed)?;
        match session
            .get(&format!("{root}/clustertemplates/{}", escape(template)))
            .await
        {
            Err(error) if is_unavailable(&error) => {}
            reply => {
                let body: TemplateBody = reply.and_then(|it| it.json()).map_err(failed)?;
                cluster.labels_skipped = body.labels;
            }
        }
        Ok(())
    }

    /// Lists every page.
    pub async fn node_groups(&self, session: &Session) -> Result<NodeGroups, Failure> {
        let groups = self.list_node_groups(session).await;
        groups.map_err(|error| error.cannot("list the node groups of", &self.cluster))
    }

    async fn list_node_groups(&self, session: &Session) -> Result<NodeGroups, HttpError> {
        let mut pager = Pager::new("/nodegroups".to_owned());
        let mut groups = NodeGroups::default();

        loop {
            let reply = self.read(session, pager.url()).await?;
            let page: NodeGroupPage = reply.json()?;
            for body in page.nodegroups {
                match body.role.as_deref() {
                    Some("master") => groups.masters.push(body),
                    _ => groups.workers.push(WorkerGroup::new(body, &reply)?),
                }
            }

            if !pager.advance(&reply, page.next.as_deref())? {
                return Ok(groups);
            }
        }
    }

    /// One group, with all that a listing leaves out.
    pub async fn worker_group(
        &self,
        session: &Session,
        name: &str,
    ) -> Result<WorkerGroup, Failure> {
        let reply = self.read(session, &node_group_path(name)).await;
        let group = reply.and_then(|reply| WorkerGroup::new(reply.json()?, &reply));
        group.map_err(|error| error.cannot("read node group", name))
    }

    /// Always names the group: without it Magnum would resize the default one.
    pub async fn resize(
        &self,
        session: &Session,
        group: &str,
        resize: &Resize,
    ) -> Result<(), HttpError> {
        let ids = resize.nodes_to_remove();
        let body = json!({"node_count": resize.count, "nodes_to_remove": ids, "nodegroup": group});

        self.write(session, Method::POST, "/actions/resize", &body)
            .await
    }

    /// Sets a group's `max_node_count`.
    pub async fn set_max(
        &self,
        session: &Session,
        group: &str,
        max: Option<u32>,
    ) -> Result<(), HttpError> {
        // Magnum refuses to replace a field with null.
        let patch = match max {
            Some(max) => json!([{"op": "replace", "path": "/max_node_count", "value": max}]),
            None => json!([{"op": "remove", "path": "/max_node_count"}]),
        };
        self.write(session, Method::PATCH, &node_group_path(group), &patch)
            .await
    }

    /// Falls back to API 1.9 for good, if Magnum refuses 1.10 or says that it has nothing newer.
    async fn read(&self, session: &Session, path: &str) -> Result<Reply, HttpError> {
        loop {
            let request = self.request(session, Method::GET, path).await?;
            let reply = match session.read(request).await {
                Err(error) if error.status() == Some(406) && self.fall_back() => continue,
                reply => reply?,
            };

            let newest = reply.header("openstack-api-maximum-version");
            if newest.is_some_and(|version| version.ends_with("1.9")) {
                self.fall_back();
            }
            return Ok(reply);
        }
    }

    /// `false` if it had fallen back already.
    fn fall_back(&self) -> bool {
        self.speaks_1_10.swap(false, Ordering::Relaxed)
    }

    async fn write(
        &self,
        session: &Session,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<(), HttpError> {
        let request = self.request(session, method, path).await?;
        session.send(request.json(body)).await?.success()?;
        Ok(())
    }

    /// `path` starts from the cluster's own URL.
    async fn request(
        &self,
        session: &Session,
        method: Method,
        path: &str,
    ) -> Result<Request, HttpError> {
        let root = root(session).await?;
        let microversion = if self.takes_zero() {
            "container-infra 1.10"
        } else {
            "container-infra 1.9"
        };
        let url = format!("{root}/clusters/{}{path}", escape(&self.cluster));
        Ok(Request::new(method, url).header("openstack-api-version", microversion))
    }
}

async fn root(session: &Session) -> Result<String, HttpError> {
    let mut root = session.endpoint(SERVICE_TYPES).await?;
    if !root.ends_with("/v1") && !root.contains("/v1/") {
        root += "/v1";
    }
    Ok(root)
}

fn node_group_path(name: &str) -> String {
    format!("/nodegroups/{}", escape(name))
}

fn cluster_failure(cluster: &str, error: &HttpError) -> Failure {
    match error.status() {
        Some(404) => Failure::cannot(Reason::UnknownCluster, "find cluster", cluster, error),
        Some(409) => Failure::cannot(Reason::AmbiguousCluster, "find cluster", cluster, error),
        Some(406) => {
            let cause = "node groups need Magnum API 1.9";
            Failure::cannot(Reason::MagnumTooOld, "read cluster", cluster, cause)
        }
        _ => error.cannot("read cluster", cluster),
    }
}

impl ClusterBody {
    /// It sums up all of the cluster's groups.
    pub fn status(&self) -> GroupStatus {
        GroupStatus::parse(self.status.as_deref())
    }

    /// One of Magnum's labels, which are settings, and not those of Kubernetes.
    pub fn label(&self, name: &str) -> Option<&Value> {
        self.labels.as_ref()?.get(name)
    }

    /// A label that the cluster did not take over from its template.
    pub fn template_label(&self, name: &str) -> Option<&Value> {
        self.labels_skipped.as_ref()?.get(name)
    }
}

impl NodeGroupBody {
    /// In Magnum's own words.
    pub fn status_text(&self) -> Option<String> {
        self.status.clone()
    }

    /// The group's own, which may lag behind the cluster's.
    pub fn status(&self) -> GroupStatus {
        GroupStatus::parse(self.status.as_deref())
    }

    /// Magnum copies the cluster's labels to a group that is given none.
    pub fn label(&self, name: &str) -> Option<&Value> {
        self.labels.as_ref()?.get(name)
    }

    pub fn has_labels(&self) -> bool {
        self.labels
            .as_ref()
            .is_some_and(|labels| !labels.is_empty())
    }

    /// Whether this is its name or its UUID.
    pub fn is_called(&self, wanted: &str) -> bool {
        self.name == wanted || self.uuid.as_deref() == Some(wanted)
    }
}

impl WorkerGroup {
    fn new(body: NodeGroupBody, reply: &Reply) -> Result<Self, HttpError> {
        match body.node_count.count() {
            Some(node_count) => Ok(Self { node_count, body }),
            None => Err(reply.lacks("node_count")),
        }
    }
}
