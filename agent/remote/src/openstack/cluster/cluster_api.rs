//! A group's members under the two Cluster API drivers. No OpenStack service lists them, so they
//! are told by their servers' names: `<stack_id>-<group>-<random>`.

use plimsoll_core::group::Member;

use super::node_group::GroupDraft;
use crate::openstack::magnum::WorkerGroup;
use crate::openstack::nova::ServerIndex;

/// Oldest first. The longest group name wins, so that `gpu` does not claim the servers of
/// `gpu-large`.
pub(super) fn members(
    draft: &GroupDraft,
    all_groups: &[WorkerGroup],
    servers: &ServerIndex,
) -> Vec<Member> {
    let own_prefix = server_prefix(&draft.stack_id, &draft.group.name);
    let longer_prefixes: Vec<_> = all_groups
        .iter()
        .map(|group| group.body.name.as_str())
        .chain(["control-plane"])
        .map(|group| server_prefix(&draft.stack_id, group))
        .filter(|prefix| prefix.len() > own_prefix.len())
        .collect();

    let mut members = Vec::new();
    for server in servers.oldest_first() {
        let is_claimed = longer_prefixes
            .iter()
            .any(|prefix| server.name.starts_with(prefix));
        if server.name.starts_with(&own_prefix) && !is_claimed {
            members.push(Member::of_server(server));
        }
    }
    members
}

fn server_prefix(stack_id: &str, group: &str) -> String {
    format!("{stack_id}-{}-", kubernetes_name(group))
}

/// A group's name as the drivers spell it in Kubernetes.
pub(super) fn kubernetes_name(name: &str) -> String {
    let words: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();

    words.join("-").to_ascii_lowercase()
}
