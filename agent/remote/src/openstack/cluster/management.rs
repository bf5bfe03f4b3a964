//! The management cluster, for those who have a credential for it. Its Machines are a group's exact
//! members, and a mark on one chooses it under either driver. Only fields that `v1beta1` and
//! `v1beta2` share are read.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use plimsoll_core::group::{Driver, Group, Member, MemberState, SendFailure, Victim};
use plimsoll_core::{Failure, Reason};
use serde::Deserialize;
use serde_json::json;

use super::cluster_api::kubernetes_name;
use super::{ClusterOverview, send_failure};
use crate::http::{HttpError, escape};
use crate::kube::{Kube, PatchType};
use crate::openstack::nova::ServerIndex;

/// Cluster API has served the first since 1.11.
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Only its presence counts.
const DELETE_MARK: &str = "cluster.x-k8s.io/delete-machine";

/// A client of the management cluster, and what it has learnt of one cluster there.
pub(super) struct Management {
    kube: Kube,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// Known once the Machines have been matched with this project's servers.
    home: Option<Home>,
    /// Each member's Machine at the last reading, by the member's id.
    machine_names: HashMap<String, String>,
}

/// Where the cluster's Machines are.
#[derive(Clone)]
struct Home {
    version: &'static str,
    /// Empty for every namespace.
    namespace: String,
    stack_id: String,
    driver: Driver,
}

/// One listing of the cluster's Machines.
pub(super) struct MachineList {
    home: Home,
    machines: Vec<Machine>,
}

#[derive(Deserialize)]
struct Machine {
    metadata: MachineMetadata,
    #[serde(default)]
    spec: MachineSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineMetadata {
    name: String,
    #[serde(default)]
    namespace: String,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    /// The OpenStackMachine, whose name the server has.
    infrastructure_ref: Option<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    name: Option<String>,
}

impl Management {
    pub fn new(kube: Kube) -> Self {
        Self {
            kube,
            memory: Mutex::default(),
        }
    }

    /// Fails with `WrongCluster` if the management cluster does not hold this cluster.
    pub async fn machines(&self, overview: &ClusterOverview) -> Result<MachineList, Failure> {
        let home = self.memory().home.clone();
        let found = match home {
            Some(home) => self.list(home).await.map(Some),
            None if overview.driver == Driver::Heat => {
                return Err(wrong_cluster(
                    "Heat made this cluster, so it has no Machines",
                ));
            }
            None => self.search(overview).await,
        };

        match found.map_err(|error| error.cannot("list", "the management cluster's Machines"))? {
            Some(list) if !list.machines.is_empty() => Ok(list),
            Some(list) => Err(wrong_cluster(&format!(
                "it has no Machine of {}",
                list.home.stack_id
            ))),
            None => Err(wrong_cluster("it does not serve Cluster API's Machines")),
        }
    }

    /// Looks in every namespace, or where that is forbidden, in the driver's own.
    async fn search(&self, overview: &ClusterOverview) -> Result<Option<MachineList>, HttpError> {
        for version in VERSIONS {
            let mut home = Home {
                version,
                namespace: String::new(),
                stack_id: overview.cluster.stack_id.clone().unwrap_or_default(),
                driver: overview.driver,
            };

            let mut listed = self.list(home.clone()).await;
            if listed.as_ref().is_err_and(|it| it.status() == Some(403)) {
                let named = self.kube.namespace().filter(|name| name != "default");
                home.namespace = named.unwrap_or_else(|| usual_namespace(overview));
                listed = self.list(home).await;
            }

            match listed {
                Err(error) if error.status() == Some(404) => {}
                listed => return listed.map(Some),
            }
        }
        Ok(None)
    }

    async fn list(&self, home: Home) -> Result<MachineList, HttpError> {
        let selector = format!("{CLUSTER_LABEL}={}", home.stack_id);
        let query = [("labelSelector", selector.as_str())];

        let mut machines = Vec::new();
        let mut keep = |machine: Machine| {
            if machine.label(CLUSTER_LABEL) == Some(&home.stack_id) {
                machines.push(machine);
            }
        };
        self.kube.for_each(&home.path(), &query, &mut keep).await?;

        machines.sort_by(|a, b| {
            a.metadata
                .creation_timestamp
                .cmp(&b.metadata.creation_timestamp)
        });
        Ok(MachineList { home, machines })
    }

    /// Another cloud's cluster may have the same name, so one Machine must have a server here.
    pub fn confirm(&self, list: &mut MachineList, servers: &ServerIndex) -> Result<(), Failure> {
        let mut memory = self.memory();
        memory.machine_names.clear();

        if memory.home.is_none() {
            let is_here = |it: &&Machine| it.server_id().and_then(|id| servers.by_id(id)).is_some();
            let Some(machine) = list.machines.iter().find(is_here) else {
                // No Machine has a server yet while the cluster is being made.
                return match list.machines.iter().any(|it| it.server_id().is_some()) {
                    true => Err(wrong_cluster(
                        "no Machine there has a server of this project",
                    )),
                    false => Ok(()),
                };
            };

            let namespace = machine.metadata.namespace.clone();
            list.machines
                .retain(|it| it.metadata.namespace == namespace);
            list.home.namespace = namespace;
            memory.home = Some(list.home.clone());
        }
        Ok(())
    }

    /// Makes a member of each of the group's Machines, oldest first.
    pub fn add_members(&self, list: &MachineList, group: &mut Group, servers: &ServerIndex) {
        let mut memory = self.memory();
        for machine in list.of_group(&group.name) {
            let member = machine.as_member(servers);
            let name = machine.metadata.name.clone();
            memory.machine_names.insert(member.id.clone(), name);
            group.members.push(member);
        }
        group.has_exact_members = true;
    }

    /// Leaves a delete mark on the Machines of these members, and on no other of the group.
    pub async fn mark_only(&self, group: &str, victims: &[Victim]) -> Result<(), MarkFailure> {
        let (home, names) = self.machines_of(victims).ok_or(MarkFailure::Gone)?;
        let list = self.list(home).await?;

        let is_victim = |machine: &&Machine| names.contains(&machine.metadata.name);
        let (going, staying): (Vec<_>, Vec<_>) = list.of_group(group).partition(is_victim);
        if going.len() < names.len() {
            return Err(MarkFailure::Gone);
        }

        for machine in staying.into_iter().filter(|it| it.is_marked()) {
            self.set_mark(&list.home, machine, false).await?;
        }
        for machine in going.into_iter().filter(|it| !it.is_marked()) {
            self.set_mark(&list.home, machine, true).await?;
        }
        Ok(())
    }

    fn machines_of(&self, victims: &[Victim]) -> Option<(Home, Vec<String>)> {
        let memory = self.memory();
        let names = victims
            .iter()
            .map(|it| memory.machine_names.get(&it.id).cloned());
        Some((memory.home.clone()?, names.collect::<Option<_>>()?))
    }

    async fn set_mark(
        &self,
        home: &Home,
        machine: &Machine,
        is_set: bool,
    ) -> Result<(), HttpError> {
        let name = &machine.metadata.name;
        let path = format!("{}/{}", home.path(), escape(name));
        let patch = json!({"metadata": {"annotations": {DELETE_MARK: is_set.then_some("yes")}}});
        self.kube.patch(&path, PatchType::Merge, &patch).await?;

        let action = if is_set {
            "put a delete mark on"
        } else {
            "took the delete mark off"
        };
        tracing::info!("{action} {}", escape(name));
        Ok(())
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Why the marks are not as they should be. The count must then stay as it is.
pub(super) enum MarkFailure {
    /// The request was planned by a plimsoll that had a management cluster, and this one has none.
    NoManagement,
    /// A Machine that was chosen no longer exists, so the count would take another.
    Gone,
    Http(HttpError),
}

impl From<HttpError> for MarkFailure {
    fn from(error: HttpError) -> Self {
        Self::Http(error)
    }
}

impl MarkFailure {
    /// Whatever became of the marks, Magnum was sent nothing.
    pub fn into_send_failure(self) -> SendFailure {
        let (reason, message) = match self {
            Self::NoManagement => (Reason::RemovalUnsupported, "give --management-kubeconfig"),
            Self::Gone => (Reason::Conflict, "a Machine that was chosen has gone"),
            Self::Http(error) => {
                return SendFailure {
                    may_have_acted: false,
                    ..send_failure(error)
                };
            }
        };

        SendFailure {
            cause: Failure::new(reason, message),
            status: None,
            may_have_acted: false,
            is_transient: false,
        }
    }
}

impl Home {
    fn path(&self) -> String {
        let root = format!("/apis/cluster.x-k8s.io/{}", self.version);
        match self.namespace.as_str() {
            "" => format!("{root}/machines"),
            namespace => format!("{root}/namespaces/{}/machines", escape(namespace)),
        }
    }
}

impl MachineList {
    fn of_group(&self, group: &str) -> impl Iterator<Item = &Machine> {
        let label = match self.home.driver {
            Driver::CapiHelm => Driver::CapiHelm.group_label(),
            Driver::ClusterApi | Driver::Heat => "topology.cluster.x-k8s.io/deployment-name",
        };

        let wanted = kubernetes_name(group);
        let is_member = move |it: &&Machine| {
            it.label(label)
                .is_some_and(|name| kubernetes_name(name) == wanted)
        };
        self.machines.iter().filter(is_member)
    }
}

impl Machine {
    fn label(&self, key: &str) -> Option<&String> {
        self.metadata.labels.as_ref()?.get(key)
    }

    fn is_marked(&self) -> bool {
        let annotations = self.metadata.annotations.as_ref();
        annotations.is_some_and(|all| all.contains_key(DELETE_MARK))
    }

    fn server_id(&self) -> Option<&str> {
        Member::server_in(self.spec.provider_id.as_deref()?)
    }

    /// Until it has a provider ID, its server is known by its name.
    fn as_member(&self, servers: &ServerIndex) -> Member {
        let name = &self.metadata.name;
        let reference = self.spec.infrastructure_ref.as_ref();
        let server_name = reference.and_then(|it| it.name.as_ref()).unwrap_or(name);
        let server = match self.server_id() {
            Some(id) => servers.by_id(id),
            None => servers.by_name(server_name),
        };

        let mut member = match server {
            Some(server) => Member::of_server(server),
            None => Member::of_machine(name, self.server_id()),
        };
        member.machine.may_be_marked = self.is_marked();
        if self.metadata.deletion_timestamp.is_some() {
            member.state = MemberState::Deleting;
        }
        member
    }
}

/// Where each driver keeps its clusters, unless the cloud's operator says otherwise.
fn usual_namespace(overview: &ClusterOverview) -> String {
    if overview.driver != Driver::CapiHelm {
        return "magnum-system".to_owned();
    }

    let project = overview.cluster.project_id.as_deref().unwrap_or_default();
    format!("magnum-{}", kubernetes_name(project).replace('-', ""))
}

fn wrong_cluster(cause: &str) -> Failure {
    Failure::cannot(Reason::WrongCluster, "use", "the management cluster", cause)
}
