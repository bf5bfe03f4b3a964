//! Joins each member with its Kubernetes Node, by provider ID. The machine id is never used: it
//! equals the server's UUID only on some hypervisors.

use std::collections::{BTreeMap, HashMap};

use plimsoll_core::Failure;
use plimsoll_core::capacity::{Outcome, Published};
use plimsoll_core::group::{Driver, Group, Member, Node, Server, State, Taint, Template, Verdict};
use serde_json::Value;

use super::api::{entries, items, text};
use super::magnum::Draft;
use super::nova::Servers;
use crate::kube::Kube;

pub(super) async fn attach(
    kube: &Kube,
    drafts: &mut [Draft],
    servers: Option<&Servers>,
) -> Result<(), Failure> {
    let mut places = HashMap::new();
    for (group_at, draft) in drafts.iter().enumerate() {
        for (member_at, member) in draft.group.members.iter().enumerate() {
            let keys = [&member.server_id, &member.lost_server_id]
                .into_iter()
                .flatten()
                .chain([&member.name]);
            places.extend(keys.map(|key| (key.to_ascii_lowercase(), (group_at, member_at))));
        }
    }
    let mut take = |node: Value| {
        let server = Member::server_in(text(&node["spec"]["providerID"]));
        // A Node has no provider ID until the cloud controller has seen it.
        let key = server
            .unwrap_or(text(&node["metadata"]["name"]))
            .to_ascii_lowercase();
        let place = places
            .get(&key)
            .copied()
            .or_else(|| adopt(drafts, &node, servers?.by_id(server?)?));
        if let Some((group_at, member_at)) = place {
            join(&mut drafts[group_at].group, member_at, &node);
        }
    };
    kube.for_each("/api/v1/nodes", &[], &mut take)
        .await
        .map_err(|error| error.cannot("list", "the Nodes"))
}

/// Under Cluster API a label finds the members that a custom naming scheme hides.
fn adopt(drafts: &mut [Draft], node: &Value, server: &Server) -> Option<(usize, usize)> {
    let labelled = |draft: &Draft| {
        let Group { driver, name, .. } = &draft.group;
        *driver != Driver::Heat
            && sanitized(text(&node["metadata"]["labels"][driver.group_label()])) == sanitized(name)
    };
    let group_at = drafts.iter().position(labelled)?;
    let members = &mut drafts[group_at].group.members;
    members.push(Member::of_server(server));
    Some((group_at, members.len() - 1))
}

fn join(group: &mut Group, member_at: usize, object: &Value) {
    let is_ready = is_ready(object);
    let published = Published::on(object).ok().flatten();
    let verdict = published.as_ref().map(verdict);
    let is_as_good =
        |node: &Node| node.template.is_some() && (node.verdict.is_some() || verdict.is_none());
    let has_model = group
        .members
        .iter()
        .filter_map(|member| member.node.as_ref())
        .any(is_as_good);
    let member = &mut group.members[member_at];
    member.attach(Node {
        name: text(&object["metadata"]["name"]).to_owned(),
        is_ready,
        verdict,
        template: None,
    });
    if let (Some(node), State::Running, false) = (&mut member.node, member.state, has_model) {
        node.template = template(object, published.as_ref()).map(Box::new);
    }
}

fn verdict(published: &Published) -> Verdict {
    match published.verdict {
        Outcome::Complete => Verdict::Joined,
        Outcome::Degraded => Verdict::Short(published.message.clone()),
        Outcome::Refused => Verdict::Failed(published.message.clone()),
    }
}

/// A Node that has not reported yet counts as ready, so that it is drained with care.
pub(super) fn is_ready(node: &Value) -> bool {
    !items(&node["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "Ready" && it["status"] != "True")
}

fn template(node: &Value, published: Option<&Published>) -> Option<Template> {
    let table = |value| {
        entries(value)
            .map(|(key, value)| (key.clone(), text(value).to_owned()))
            .collect::<BTreeMap<_, _>>()
    };
    let taint = |it: &Value| Taint {
        key: text(&it["key"]).into(),
        value: text(&it["value"]).into(),
        effect: text(&it["effect"]).into(),
    };
    let mut template = Template {
        labels: table(&node["metadata"]["labels"]),
        taints: items(&node["spec"]["taints"]).iter().map(taint).collect(),
        capacity: table(&node["status"]["capacity"]),
        allocatable: table(&node["status"]["allocatable"]),
    };
    if let Some(published) = published {
        template.set_resources(&published.capacity, &published.allocatable);
    }
    let is_whole = ["cpu", "memory", "pods"]
        .iter()
        .all(|resource| template.allocatable.contains_key(*resource));
    is_whole.then(|| template.without_host_details())
}

/// A group's name as the Cluster API drivers spell it in Kubernetes.
pub(super) fn sanitized(name: &str) -> String {
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}
