//! The autoscaler pairs instances with Nodes by the exact text of the provider ID. An instance that
//! it cannot pair counts as unregistered, and is deleted undrained when its provisioning time ends.
//! So the Nodes that it asks about are remembered, if their ID is not written as plimsoll writes
//! it.

use std::collections::HashMap;

use super::{Group, Member, MemberState};
use crate::{Failure, Reason};

/// Starts the ID of a member that has no server: `plimsoll:///GROUP/INDEX`.
const PLACEHOLDER: &str = "plimsoll:///";
/// Starts the index of a Machine that is not listed, as it has no server.
const UNMET: &str = "unmet-";
/// Four times the Nodes that Kubernetes supports.
const MAX_REMEMBERED: usize = 20_000;

/// What the autoscaler calls a member: its provider ID, or until it has a server a name of our own.
pub(super) fn instance_id(group: &Group, member: &Member) -> String {
    match member.known_server() {
        Some(server) => format!("openstack:///{server}"),
        None => format!("{PLACEHOLDER}{}/{}", group.name, member.id),
    }
}

/// What the autoscaler calls one of the group's overdue orders, which are numbered from 0.
pub(super) fn unmet_order_id(group: &Group, number: u32) -> String {
    format!("{PLACEHOLDER}{}/{UNMET}{number}", group.name)
}

/// The number in an [`unmet_order_id`] of this group.
pub(super) fn unmet_order_in(group: &Group, id: &str) -> Option<u32> {
    index_in(group, id)?.strip_prefix(UNMET)?.parse().ok()
}

pub(super) fn group_of_placeholder(id: &str) -> Option<&str> {
    let (group, _index) = id.strip_prefix(PLACEHOLDER)?.rsplit_once('/')?;
    Some(group)
}

/// The member id in a bare stack index, or in a placeholder of this group.
pub(super) fn index_in<'a>(group: &Group, id: &'a str) -> Option<&'a str> {
    if id.parse::<u32>().is_ok() {
        return Some(id);
    }

    id.strip_prefix(PLACEHOLDER)?
        .strip_prefix(&group.name)?
        .strip_prefix('/')
}

/// The unusual provider IDs that the autoscaler has asked about lately, by server or else by host
/// name.
#[derive(Default)]
pub struct ProviderIdCache {
    this_loop: HashMap<String, String>,
    /// Kept, because a loop of the autoscaler may end before it has asked about every Node.
    last_loop: HashMap<String, String>,
}

impl ProviderIdCache {
    /// The autoscaler has begun another loop. Forgets the Nodes of the one before last.
    pub fn begin_loop(&mut self) {
        self.last_loop = std::mem::take(&mut self.this_loop);
    }

    /// The autoscaler has asked about a real Node of this name.
    pub fn note(&mut self, name: &str, provider_id: &str) {
        let key = match Member::server_in(provider_id).map(str::to_ascii_lowercase) {
            Some(server) if provider_id.strip_prefix("openstack:///") == Some(&server) => return,
            Some(server) => server,
            None => host_name(name),
        };

        if self.this_loop.len() < MAX_REMEMBERED {
            self.this_loop.insert(key, provider_id.to_owned());
        }
    }

    /// The member's provider ID as its Node writes it.
    pub(super) fn instance_id(&self, group: &Group, member: &Member) -> String {
        match member.known_server().and_then(|server| self.find(server)) {
            Some(written) => written.to_owned(),
            None => instance_id(group, member),
        }
    }

    /// Refuses to let an instance go for want of a Node, when it has one and has not failed.
    pub fn check_unregistered(&self, group: &Group, id: &str) -> Result<(), Failure> {
        let Some(server) = Member::server_in(id) else {
            return Ok(());
        };
        let Some(member) = group.staying().find(|member| member.has_server(server)) else {
            return Ok(());
        };

        let has_node = member.node.is_some()
            || self.find(&server.to_ascii_lowercase()).is_some()
            || self.find(&host_name(&member.name)).is_some();
        if member.state == MemberState::Failed || !has_node {
            return Ok(());
        }

        let object = format!("{} from {}", member.name, group.name);
        let cause = format!(
            "the autoscaler takes it for a server that never joined, but it has a Node; \
             if this repeats, give that Node the provider ID {}",
            instance_id(group, member)
        );
        Err(Failure::cannot(
            Reason::NodeRegistered,
            "remove",
            object,
            cause,
        ))
    }

    fn find(&self, key: &str) -> Option<&str> {
        let written = self.this_loop.get(key).or(self.last_loop.get(key))?;
        Some(written)
    }
}

/// A Node's name may have a domain that its server's lacks, such as `.novalocal`.
fn host_name(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::MemberNode;

    fn group(node: Option<MemberNode>) -> Group {
        let member = Member {
            server_id: Some("ab".into()),
            name: "w-0".into(),
            node,
            ..Member::default()
        };
        Group {
            members: vec![member].into(),
            ..Group::default()
        }
    }

    #[test]
    fn a_server_id_in_capitals_is_listed_so() {
        let group = group(None);
        let mut cache = ProviderIdCache::default();

        cache.note("w-0", "openstack:///AB");

        assert_eq!(
            cache.instance_id(&group, &group.members[0]),
            "openstack:///AB"
        );
    }

    #[test]
    fn a_node_read_from_kubernetes_protects_its_member_even_while_it_is_not_ready() {
        let node = MemberNode {
            name: "w-0".into(),
            is_ready: false,
            verdict: None,
            ..MemberNode::default()
        };
        let cache = ProviderIdCache::default();

        let with_node = cache.check_unregistered(&group(Some(node)), "openstack:///ab");
        let without = cache.check_unregistered(&group(None), "openstack:///ab");

        assert_eq!(with_node.unwrap_err().reason, Reason::NodeRegistered);
        assert_eq!(without, Ok(()));
    }

    #[test]
    fn nodes_past_the_limit_are_not_remembered() {
        let mut cache = ProviderIdCache::default();

        for index in 0..=MAX_REMEMBERED {
            cache.note(&format!("w-{index}"), "");
        }

        assert_eq!(cache.this_loop.len(), MAX_REMEMBERED);
    }
}
