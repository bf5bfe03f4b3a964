//! What the agent puts on its Node. The patch is worked out from the Node as it is now, never from what
//! was sent before, so a Node that the kubelet has registered afresh is filled in like any other change.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Hardware, Outcome, Part, Policy, Quantity, Resources, Verdict};
use crate::{Failure, Reason};

pub const ANNOTATION: &str = "plimsoll/capacity";
const FORMAT: u64 = 1;
const LABELLED_PARTS: [(&str, Part); 3] = [
    ("plimsoll/sockets", Part::Sockets),
    ("plimsoll/numa-nodes", Part::NumaNodes),
    ("plimsoll/gpus", Part::Gpus),
];

/// The annotation. It holds nothing that moves while the machine runs as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    format: u64,
    pub verdict: Outcome,
    /// The shortfalls.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub architecture: Option<String>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// By [`Part::name`].
    #[serde(default)]
    pub measured: BTreeMap<String, u64>,
    /// Also the record of which of the Node's resources are the agent's to remove.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extended_resources: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCondition {
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// What a Node should carry. `None` removes an annotation.
#[derive(Clone, Debug, Default)]
pub struct Publication {
    pub conditions: Vec<NodeCondition>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub labels: BTreeMap<String, String>,
    /// `None` leaves them as they are.
    pub extended_resources: Option<BTreeMap<String, u64>>,
}

impl Published {
    pub fn new(
        hardware: &Hardware,
        capacity: &Resources,
        allocatable: &Resources,
        verdict: &Verdict,
        policy: &Policy,
    ) -> Self {
        Self {
            format: FORMAT,
            verdict: verdict.outcome,
            message: verdict.message.clone(),
            architecture: hardware.architecture.clone(),
            capacity: capacity.clone(),
            allocatable: allocatable.clone(),
            measured: Part::ALL
                .iter()
                .map(|part| (part.name().to_owned(), part.measured(hardware)))
                .collect(),
            extended_resources: policy.extended_resources(hardware),
        }
    }

    /// `None` if no agent has written to the Node.
    pub fn on(node: &Value) -> Result<Option<Self>, Failure> {
        let Some(text) = node["metadata"]["annotations"][ANNOTATION].as_str() else {
            return Ok(None);
        };
        let bad = |cause: &dyn std::fmt::Display| {
            let object = format!(
                "{ANNOTATION} on Node {}",
                node["metadata"]["name"].as_str().unwrap_or_default()
            );
            Failure::cannot(Reason::BadAnnotation, "read", object, cause)
        };
        let document: Value = serde_json::from_str(text).map_err(|error| bad(&error))?;
        if let Some(newer) = document["format"]
            .as_u64()
            .filter(|format| *format > FORMAT)
        {
            return Err(bad(&format!(
                "it has format {newer} and this plimsoll reads {FORMAT}; upgrade plimsoll"
            )));
        }
        serde_json::from_value(document)
            .map(Some)
            .map_err(|error| bad(&error))
    }
}

impl NodeCondition {
    fn about(kind: &str, problems: &[Failure], (reason, message): (Reason, &str)) -> Self {
        let (status, reason, message) = match problems {
            [] => ("False", reason, message.to_owned()),
            [first, ..] => {
                let messages: Vec<_> = problems
                    .iter()
                    .map(|problem| problem.message.as_str())
                    .collect();
                ("True", first.reason.clone(), messages.join(". "))
            }
        };
        Self {
            kind: kind.into(),
            status: status.into(),
            reason: reason.to_string(),
            message,
        }
    }

    fn change(&self, node: &Value, now: &str) -> Option<Value> {
        let mut listed = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let found = listed
            .find(|found| found["type"] == self.kind)
            .unwrap_or(&Value::Null);
        let holds = |key: &str, value: &str| found[key].as_str().unwrap_or_default() == value;
        let same_status = holds("status", &self.status);
        if same_status && holds("reason", &self.reason) && holds("message", &self.message) {
            return None;
        }
        let since = found["lastTransitionTime"]
            .as_str()
            .filter(|_| same_status)
            .unwrap_or(now);
        Some(json!({
            "type": self.kind, "status": self.status, "reason": self.reason, "message": self.message,
            "lastHeartbeatTime": now, "lastTransitionTime": since,
        }))
    }
}

impl Publication {
    /// Adds the capacity's own fields. `stale` is where the Node disagrees with the machine.
    pub fn add_capacity(&mut self, published: &Published, verdict: &Verdict, stale: &[Failure]) {
        let complete = (
            Reason::HardwareComplete,
            "nothing that is expected of this machine is missing",
        );
        let current = (
            Reason::NodeCurrent,
            "capacity and allocatable match the machine",
        );
        self.conditions.push(NodeCondition::about(
            "HardwareShortfall",
            verdict.shortfall().as_slice(),
            complete,
        ));
        self.conditions
            .push(NodeCondition::about("CapacityStale", stale, current));
        self.annotations
            .insert(ANNOTATION.into(), serde_json::to_string(published).ok());
        self.labels.insert(
            "plimsoll/hardware-shortfall".into(),
            verdict.shortfall().is_some().to_string(),
        );
        for (label, part) in LABELLED_PARTS {
            self.labels.extend(
                published
                    .measured
                    .get(part.name())
                    .map(|count| (label.into(), count.to_string())),
            );
        }
        self.extended_resources = Some(published.extended_resources.clone());
    }

    /// One strategic merge patch for the Node's `/status`, which takes labels and annotations too;
    /// `None` if the Node says it all already.
    pub fn patch(&self, node: &Value, now: Timestamp) -> Option<Value> {
        let now = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let conditions: Vec<Value> = self
            .conditions
            .iter()
            .filter_map(|it| it.change(node, &now))
            .collect();
        let labels = self.labels.iter().map(|(key, value)| (key, json!(value)));
        let annotations = self
            .annotations
            .iter()
            .map(|(key, value)| (key, json!(value)));
        let changed = |section: &str, wanted: &mut dyn Iterator<Item = (&String, Value)>| {
            let differing = wanted.filter(|(key, value)| node["metadata"][section][key] != *value);
            Value::Object(differing.map(|(key, value)| (key.clone(), value)).collect())
        };
        let (offered, withdrawn) = self.resource_changes(node);
        let parts = [
            ("metadata", "labels", changed("labels", &mut { labels })),
            (
                "metadata",
                "annotations",
                changed("annotations", &mut { annotations }),
            ),
            ("status", "conditions", conditions.into()),
            ("status", "capacity", offered.into()),
            ("status", "allocatable", withdrawn.into()),
        ];
        let mut patch = Value::Null;
        for (section, key, value) in parts
            .into_iter()
            .filter(|(.., value)| *value != json!({}) && *value != json!([]))
        {
            patch[section][key] = value;
        }
        (!patch.is_null()).then_some(patch)
    }

    /// The changes to capacity, and to allocatable, which the kubelet fills from capacity.
    fn resource_changes(&self, node: &Value) -> (Map<String, Value>, Map<String, Value>) {
        let Some(wanted) = &self.extended_resources else {
            return Default::default();
        };
        let capacity = &node["status"]["capacity"];
        let before = Published::on(node)
            .ok()
            .flatten()
            .map(|it| it.extended_resources)
            .unwrap_or_default();
        let dropped = before
            .into_keys()
            .filter(|name| name.contains('/') && !wanted.contains_key(name));
        let withdrawn: Map<_, _> = dropped.map(|name| (name, Value::Null)).collect();
        let has = |name: &str| capacity[name].as_str()?.parse().ok().map(Quantity::value);
        let differing = wanted
            .iter()
            .filter(|(name, count)| has(name) != Some(**count));
        let offered = differing.map(|(name, count)| (name.clone(), count.to_string().into()));
        (offered.chain(withdrawn.clone()).collect(), withdrawn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::{Parts, allocate};

    fn publication(cpus: u32, policy: &str) -> Publication {
        let (hardware, policy) = (
            Hardware::sized(cpus, 8 << 30),
            toml_edit::de::from_str(policy).unwrap(),
        );
        let verdict = Verdict::reach(
            &hardware,
            &policy,
            &Value::Null,
            &Parts::from([(Part::Cpus, 4)]),
        )
        .unwrap();
        let figures = allocate(&hardware, &Value::Null).unwrap();
        let published = Published::new(
            &hardware,
            &figures.capacity,
            &figures.allocatable,
            &verdict,
            &policy,
        );
        let mut publication = Publication::default();
        publication.add_capacity(&published, &verdict, &[]);
        publication
    }

    /// A patch for an empty Node is that Node.
    fn node_with(publication: &Publication) -> Value {
        publication
            .patch(&json!({}), Timestamp::UNIX_EPOCH)
            .unwrap()
    }

    fn later() -> Timestamp {
        Timestamp::from_second(60).unwrap()
    }

    #[test]
    fn a_node_that_says_it_all_is_not_written() {
        let wanted = publication(
            4,
            "extended_resources = {'a.test/x' = 2000, 'a.test/cpus' = 'cpus'}",
        );
        let mut node = node_with(&wanted);
        assert_eq!(
            node["status"]["capacity"],
            json!({"a.test/cpus": "4", "a.test/x": "2000"})
        );
        node["status"]["capacity"]["a.test/x"] = "2k".into();
        assert_eq!(wanted.patch(&node, later()), None);

        // A kubelet that registers again sets extended resources to zero.
        node["status"]["capacity"]["a.test/x"] = "0".into();
        assert_eq!(
            wanted.patch(&node, later()),
            Some(json!({"status": {"capacity": {"a.test/x": "2000"}}}))
        );
    }

    #[test]
    fn a_condition_keeps_its_time_until_its_status_changes() {
        let since = |from, to| {
            let patch = publication(to, "")
                .patch(&node_with(&publication(from, "")), later())
                .unwrap();
            patch["status"]["conditions"][0]["lastTransitionTime"].clone()
        };
        assert_eq!(
            [since(4, 3), since(3, 2)],
            ["1970-01-01T00:01:00Z", "1970-01-01T00:00:00Z"]
        );
    }

    #[test]
    fn only_a_resource_that_the_agent_added_is_removed() {
        let mut node = node_with(&publication(4, "extended_resources.'a.test/x' = 1"));
        node["status"]["capacity"]["other.test/y"] = "1".into();
        let gone = json!({"a.test/x": null});
        assert_eq!(
            publication(4, "").patch(&node, later()).unwrap()["status"],
            json!({"capacity": gone, "allocatable": gone})
        );
        assert_eq!(Publication::default().patch(&node, later()), None);
    }

    #[test]
    fn the_controller_reads_the_verdict_and_refuses_a_newer_format() {
        let mut node = node_with(&publication(3, "on_shortfall = 'fail'"));
        let read = Published::on(&node).unwrap().unwrap();
        assert_eq!(
            (read.verdict, read.message.as_str()),
            (Outcome::Refused, "cpus 3 of 4 at first boot")
        );
        assert_eq!(
            node["metadata"]["labels"]["plimsoll/hardware-shortfall"],
            "true"
        );
        node["metadata"]["annotations"][ANNOTATION] = r#"{"format":2}"#.into();
        assert!(
            Published::on(&node)
                .unwrap_err()
                .message
                .contains("upgrade plimsoll")
        );
        assert_eq!(Published::on(&json!({})), Ok(None));
    }
}
