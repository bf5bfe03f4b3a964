//! A group's members under the two Cluster API drivers. No OpenStack service lists them, so they
//! are told by their servers' names: `<stack_id>-<group>-<random>`, cut if that is too long.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use plimsoll_core::group::{Driver, Member, NodeReading};
use plimsoll_core::{Failure, Reason};

use super::MagnumCluster;
use super::node_group::GroupDraft;
use crate::openstack::magnum::WorkerGroup;
use crate::openstack::nova::ServerIndex;

/// Cluster API cuts a name to this length before it adds its random end. See
/// <https://github.com/kubernetes-sigs/cluster-api/blob/v1.14.0/internal/topology/names/names.go>.
const LONGEST_PREFIX: usize = 58;
const RANDOM_LENGTH: usize = 5;
/// Of the random end of a Helm release's name.
const RELEASE_ID_LENGTH: usize = 12;

pub(super) const NO_SUCH_NAMES: &str = "none of the cluster's servers could be found by name; give a \
                             kubeconfig, so that their Nodes can be";
const NOT_LISTED: &str = "Nova does not list a server that it has not said to be gone";

/// The ids of each group's servers at the last reading. A member must not pass for an order that
/// has no server just because it was renamed, or because its cell is down.
#[derive(Default)]
pub(super) struct KnownServers(Mutex<HashMap<String, Vec<String>>>);

impl KnownServers {
    fn by_group(&self) -> MutexGuard<'_, HashMap<String, Vec<String>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// magnum-cluster-api calls a cluster `kube-<5 characters>`, and capi-helm `<name>-<12 of base32>`.
pub(super) fn driver_that_named(stack_id: &str) -> Option<Driver> {
    let (name, random) = stack_id.rsplit_once('-')?;
    let is_base32 = random.chars().all(|c| matches!(c, 'a'..='z' | '2'..='7'));

    match random.len() {
        RANDOM_LENGTH if name == "kube" => Some(Driver::ClusterApi),
        RELEASE_ID_LENGTH if is_base32 => Some(Driver::CapiHelm),
        _ => None,
    }
}

impl MagnumCluster {
    /// Makes a member of each of the group's servers, oldest first.
    pub(super) async fn add_named_servers(
        &self,
        draft: &mut GroupDraft,
        all_groups: &[WorkerGroup],
        servers: &mut ServerIndex,
    ) {
        let name = &draft.group.name;
        let known = self.known_servers.by_group().get(name).cloned();
        let known = known.unwrap_or_default();
        let known: Vec<&str> = known.iter().map(String::as_str).collect();
        self.nova
            .confirm_missing(&self.session, servers, &known)
            .await;

        let prefixes = Prefixes::of(draft, all_groups);
        let known_ids: HashSet<&str> = known.iter().copied().collect();
        for server in servers.oldest_first() {
            if prefixes.claims(&server.name) || known_ids.contains(server.id.as_str()) {
                draft.group.members.push(Member::of_server(server));
            }
        }

        let mut to_keep: Vec<_> = draft.group.members.iter().map(|it| it.id.clone()).collect();
        for id in known {
            if servers.by_id(id).is_none() && !servers.is_gone(id) {
                draft.group.may_hide_members = Some(NOT_LISTED);
                to_keep.push(id.to_owned());
            }
        }
        self.known_servers
            .by_group()
            .insert(draft.group.name.clone(), to_keep);

        // Even an empty group has a control plane, which is named in the same way.
        let cluster_prefix = format!("{}-", draft.stack_id);
        if !servers
            .oldest_first()
            .any(|server| server.name.starts_with(&cluster_prefix))
        {
            draft.group.may_hide_members = Some(NO_SUCH_NAMES);
        }
    }
}

/// Where the names cannot tell two groups' servers apart, only the Nodes can.
pub(super) fn require_nodes_if_ambiguous(draft: &mut GroupDraft, all_groups: &[WorkerGroup]) {
    let group = &draft.group;
    if group.driver == Driver::Heat || group.has_exact_members || group.nodes == NodeReading::Read {
        return;
    }

    if let Some(other) = Prefixes::of(draft, all_groups).shared_with {
        let cause = format!(
            "Cluster API cuts its servers' names, so that they look like those of {other}; \
             give a kubeconfig, so that their Nodes tell them apart"
        );
        let action = "list the members of";
        let failure = Failure::cannot(Reason::AmbiguousServers, action, &group.name, cause);
        draft.group.unread.get_or_insert(failure);
    }
}

/// How the names of one group's servers start.
pub(super) struct Prefixes<'a> {
    own: String,
    /// Those of other groups. The longest wins, so that `gpu` does not claim the servers of
    /// `gpu-large`.
    longer: Vec<String>,
    /// A group whose servers may have the very same names.
    shared_with: Option<&'a str>,
}

impl<'a> Prefixes<'a> {
    pub(super) fn of(draft: &GroupDraft, all_groups: &'a [WorkerGroup]) -> Self {
        let mut prefixes = Self {
            own: server_prefix(&draft.stack_id, &draft.group.name),
            longer: Vec::new(),
            shared_with: None,
        };

        let names = all_groups.iter().map(|group| group.body.name.as_str());
        for name in names.chain(["control-plane"]) {
            let theirs = server_prefix(&draft.stack_id, name);
            if name != draft.group.name && are_alike(&prefixes.own, &theirs) {
                prefixes.shared_with = Some(name);
            } else if theirs.len() > prefixes.own.len() {
                prefixes.longer.push(theirs);
            }
        }
        prefixes
    }

    fn fits(&self, name: &str) -> bool {
        name.starts_with(&self.own) && !self.longer.iter().any(|it| name.starts_with(it))
    }

    /// Whether a server of this name is the group's.
    fn claims(&self, name: &str) -> bool {
        self.shared_with.is_none() && self.fits(name)
    }

    /// Whether a server of this name may be the group's, or another's.
    pub(super) fn is_contested(&self, name: &str) -> bool {
        self.shared_with.is_some() && self.fits(name)
    }
}

/// Whether they are equal, or the longer was cut so that the random end of the other can spell it.
fn are_alike(one: &str, other: &str) -> bool {
    let (shorter, longer) = if one.len() <= other.len() {
        (one, other)
    } else {
        (other, one)
    };

    longer
        .strip_prefix(shorter)
        .is_some_and(|rest| rest.len() <= RANDOM_LENGTH && !rest.contains('-'))
}

fn server_prefix(stack_id: &str, group: &str) -> String {
    let prefix = format!("{stack_id}-{}-", kubernetes_name(group));
    prefix.chars().take(LONGEST_PREFIX).collect()
}

/// A group's name as the drivers spell it in Kubernetes.
pub(super) fn kubernetes_name(name: &str) -> String {
    let words: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();

    words.join("-").to_ascii_lowercase()
}
