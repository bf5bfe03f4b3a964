//! The autoscaler pairs instances with Nodes by the exact text of the provider ID. An instance that
//! it cannot pair counts as unregistered, and is deleted undrained when its provisioning time ends.
//! So the Nodes that it asks about are remembered, if their ID is not written as plimsoll writes it.

use std::collections::HashMap;

use super::{Group, Member, State, instance_id};
use crate::{Failure, Reason};

/// Four times the Nodes that Kubernetes supports.
const MAX_SIGHTINGS: usize = 20_000;

#[derive(Default)]
pub struct Sightings {
    /// Provider IDs, of this loop of the autoscaler and of the last: by server, else by host name.
    loops: [HashMap<String, String>; 2],
}

impl Sightings {
    pub fn begin_loop(&mut self) {
        self.loops = [HashMap::new(), std::mem::take(&mut self.loops[0])];
    }

    pub fn note(&mut self, name: &str, provider_id: &str) {
        let key = match Member::server_in(provider_id).map(str::to_ascii_lowercase) {
            Some(server) if provider_id.strip_prefix("openstack:///") == Some(&server) => return,
            Some(server) => server,
            None => host_name(name),
        };
        if self.loops[0].len() < MAX_SIGHTINGS {
            self.loops[0].insert(key, provider_id.to_owned());
        }
    }

    /// The member's provider ID as its Node writes it.
    pub fn instance_id(&self, group: &Group, member: &Member) -> String {
        let server = member.server_id.as_ref().or(member.lost_server_id.as_ref());
        server
            .and_then(|server| self.find(server))
            .map_or_else(|| instance_id(group, member), str::to_owned)
    }

    /// Refuses to let an instance go for want of a Node, when it has one and has not failed.
    pub fn check_unregistered(&self, group: &Group, id: &str) -> Result<(), Failure> {
        let Some(server) = Member::server_in(id) else {
            return Ok(());
        };
        let Some(member) = group.staying().find(|member| member.has_server(server)) else {
            return Ok(());
        };
        let is_sighted = self
            .find(&server.to_ascii_lowercase())
            .or(self.find(&host_name(&member.name)))
            .is_some();
        if member.state == State::Failed || !(is_sighted || member.node.is_some()) {
            return Ok(());
        }
        let cause = format!(
            "the autoscaler takes it for a server that never joined, but it has a Node; \
             if this repeats, give that Node the provider ID {}",
            instance_id(group, member)
        );
        Err(Failure::cannot(
            Reason::NodeRegistered,
            "remove",
            format_args!("{} from {}", member.name, group.name),
            cause,
        ))
    }

    fn find(&self, key: &str) -> Option<&str> {
        self.loops
            .iter()
            .find_map(|seen| seen.get(key))
            .map(String::as_str)
    }
}

/// A Node's name may have a domain that its server's lacks, such as `.novalocal`.
fn host_name(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::super::Node;
    use super::*;

    fn group(node: Option<Node>) -> Group {
        let member = Member {
            server_id: Some("ab".into()),
            name: "w-0".into(),
            node,
            ..Member::default()
        };
        Group {
            members: vec![member],
            ..Group::default()
        }
    }

    #[test]
    fn a_server_id_in_capitals_is_listed_so() {
        let (group, mut sightings) = (group(None), Sightings::default());
        sightings.note("w-0", "openstack:///AB");
        assert_eq!(
            sightings.instance_id(&group, &group.members[0]),
            "openstack:///AB"
        );
    }

    #[test]
    fn a_node_read_from_kubernetes_protects_its_member_even_while_it_is_not_ready() {
        let node = Node {
            name: "w-0".into(),
            is_ready: false,
            verdict: None,
            template: None,
        };
        let check = |group| Sightings::default().check_unregistered(&group, "openstack:///ab");
        assert_eq!(
            check(group(Some(node))).unwrap_err().reason,
            Reason::NodeRegistered
        );
        assert_eq!(check(group(None)), Ok(()));
    }

    #[test]
    fn nodes_past_the_limit_are_not_remembered() {
        let mut sightings = Sightings::default();
        (0..=MAX_SIGHTINGS).for_each(|index| sightings.note(&format!("w-{index}"), ""));
        assert_eq!(sightings.loops[0].len(), MAX_SIGHTINGS);
    }
}
