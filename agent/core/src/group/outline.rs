//! The cluster's worker groups in brief, and the names in the configuration that match none of
//! them. Such a name switches a guard off. It is no error, as one file may serve several clusters.

use serde::Serialize;

use super::{ControllerPolicy, Flavor, NodeNeeds};
use crate::spelling::closest;

const LIMITS: &str =
    "cores floatingip gigabytes hardware instances port ram server_group_members volumes";
/// What other tools call three of the limits.
const SYNONYMS: [(&str, &str); 3] = [
    ("cores", "class:VCPU cpu cpus vcpu vcpus"),
    ("instances", "servers nodes"),
    ("ram", "class:MEMORY_MB memory"),
];
const MAX_SLIPS: usize = 2;

/// A worker group, as Magnum's listing gives it.
#[derive(Clone, Debug, Serialize)]
pub struct GroupOutline {
    pub name: String,
    pub node_count: u32,
    /// Magnum's, of the group alone.
    pub status: Option<String>,
    /// `None` if it could not be read.
    #[serde(skip)]
    pub flavor: Option<Flavor>,
}

impl ControllerPolicy {
    /// A warning for each name in `spare`, `pools` and `nodegroups` that has no effect.
    pub fn unknown_names(&self, groups: &[GroupOutline]) -> Vec<String> {
        let mut limits: Vec<_> = LIMITS.split(' ').map(str::to_owned).collect();
        let mut pools = Vec::new();
        let mut flavor_ids = Vec::new();
        for flavor in groups.iter().filter_map(|group| group.flavor.as_ref()) {
            add_once(&mut pools, flavor.name.clone());
            add_once(&mut pools, flavor.pool());
            flavor_ids.push(&flavor.id);

            for class in flavor.classes(&NodeNeeds::default()).keys() {
                if !matches!(class.as_str(), "VCPU" | "MEMORY_MB") {
                    add_once(&mut limits, format!("class:{class}"));
                }
            }
        }
        let knows_flavors = flavor_ids.len() == groups.len();

        let mut warnings = Vec::new();
        for name in self.spare.keys() {
            let is_by_volume_type = name.starts_with("volumes_") || name.starts_with("gigabytes_");
            let may_be_a_class = name.starts_with("class:") && !knows_flavors;
            if !is_by_volume_type && !may_be_a_class {
                warnings.extend(unknown("spare", name, "limit", &limits));
            }
        }

        for name in self.pools.keys() {
            if knows_flavors && !flavor_ids.contains(&name) {
                warnings.extend(unknown("pools", name, "flavor or resource class", &pools));
            }
        }

        let names: Vec<_> = groups.iter().map(|group| group.name.clone()).collect();
        for name in self.nodegroups.keys() {
            warnings.extend(unknown("nodegroups", name, "worker group", &names));
        }
        warnings
    }
}

fn add_once(names: &mut Vec<String>, name: String) {
    if !names.contains(&name) {
        names.push(name);
    }
}

fn unknown(table: &str, name: &str, kind: &str, known: &[String]) -> Option<String> {
    if known.iter().any(|it| it == name) {
        return None;
    }

    let mut candidates = known.iter().map(String::as_str);
    let meant = synonym(name)
        .filter(|_| table == "spare")
        .or_else(|| closest(name, MAX_SLIPS, &mut candidates, comparable));
    let advice = match meant {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("it has: {}", known.join(", ")),
    };

    Some(format!(
        "`{name}` in [group.{table}] has no effect, as this cluster has no such {kind}; {advice}"
    ))
}

fn synonym(name: &str) -> Option<&'static str> {
    let found = SYNONYMS
        .iter()
        .find(|(_, others)| others.split(' ').any(|it| it.eq_ignore_ascii_case(name)));
    found.map(|(limit, _)| *limit)
}

/// A resource class is written with and without its prefixes.
fn comparable(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let bare = name
        .trim_start_matches("class:")
        .trim_start_matches("custom_");
    bare.to_owned()
}
