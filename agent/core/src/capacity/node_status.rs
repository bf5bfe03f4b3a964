//! What the agent puts on its Node. The patch is worked out from the Node as it is now, never from
//! what was sent before, so a Node that the kubelet has registered afresh is filled in like any
//! other change.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::fault::{FAULT_CONDITION, FAULTS_ANNOTATION};
use super::{
    CAPACITY_ANNOTATION, CapacityAnnotation, FaultReport, HardwarePart, HardwareVerdict, Quantity,
};
use crate::kubernetes::NodeObject;
use crate::{Failure, Reason};

/// The condition that is written again although it has not changed, to show that the agent lives.
pub const HEARTBEAT_CONDITION: &str = "PlimsollAvailable";
pub const HEARTBEAT_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const SHORTFALL_CONDITION: &str = "HardwareShortfall";
const STALE_CONDITION: &str = "CapacityStale";
const SHORTFALL_LABEL: &str = "plimsoll/hardware-shortfall";
const LABELLED_PARTS: [(&str, HardwarePart); 3] = [
    ("plimsoll/sockets", HardwarePart::Sockets),
    ("plimsoll/numa-nodes", HardwarePart::NumaNodes),
    ("plimsoll/gpus", HardwarePart::Gpus),
];

/// A condition that a Node should have. Its times are worked out when it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCondition {
    /// Its `type`.
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// What a Node should carry. Whatever is not named here is left as it is.
#[derive(Clone, Debug, Default)]
pub struct DesiredNodeStatus {
    pub conditions: Vec<NodeCondition>,
    /// `None` removes an annotation.
    pub annotations: BTreeMap<String, Option<String>>,
    pub labels: BTreeMap<String, String>,
    /// `None` leaves them as they are.
    pub extended_resources: Option<BTreeMap<String, u64>>,
}

impl NodeCondition {
    fn new(kind: &str, status: &str, reason: &Reason, message: &str) -> Self {
        Self {
            kind: kind.into(),
            status: status.into(),
            reason: reason.to_string(),
            message: message.into(),
        }
    }

    fn hardware_shortfall(verdict: &HardwareVerdict) -> Self {
        let kind = SHORTFALL_CONDITION;
        if let Some(shortfall) = verdict.shortfall() {
            return Self::new(kind, "True", &shortfall.reason, &shortfall.message);
        }
        if let Some(unread) = &verdict.unread_record {
            return Self::new(kind, "Unknown", &unread.reason, &unread.message);
        }

        let message = "nothing that is expected of this machine is missing";
        Self::new(kind, "False", &Reason::HardwareComplete, message)
    }

    fn hardware_fault(report: &FaultReport) -> Self {
        let kind = FAULT_CONDITION;
        let messages: Vec<_> = report.published().iter().map(|it| it.to_string()).collect();

        match (report.faults.first(), &report.unread) {
            (Some(worst), _) => Self::new(kind, "True", &worst.kind, &messages.join(". ")),
            (None, Some(unread)) => Self::new(kind, "Unknown", &unread.reason, &unread.message),
            (None, None) => Self::new(kind, "False", &Reason::HardwareSound, "no part has failed"),
        }
    }

    fn capacity_stale(disagreements: &[Failure]) -> Self {
        let Some(first) = disagreements.first() else {
            let message = "capacity and allocatable match the machine";
            return Self::new(STALE_CONDITION, "False", &Reason::NodeCurrent, message);
        };

        let messages: Vec<_> = disagreements
            .iter()
            .map(|found| found.message.as_str())
            .collect();
        Self::new(STALE_CONDITION, "True", &first.reason, &messages.join(". "))
    }

    /// Its entry in the patch; `None` if the Node has it already.
    fn patch(&self, node: &NodeObject, time: Timestamp) -> Option<Value> {
        let now = &*time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let stored = node
            .status
            .conditions
            .iter()
            .find(|stored| stored.kind == self.kind);

        // The transition time moves only with the status.
        let mut since = now;
        if let Some(stored) = stored.filter(|stored| stored.status == self.status) {
            let age = stored.heard_at().map(|at| time.duration_since(at).abs());
            let is_due = self.kind == HEARTBEAT_CONDITION && age >= Some(HEARTBEAT_INTERVAL);
            if stored.reason == self.reason && stored.message == self.message && !is_due {
                return None;
            }
            since = stored.last_transition_time.as_deref().unwrap_or(now);
        }

        Some(json!({
            "type": self.kind,
            "status": self.status,
            "reason": self.reason,
            "message": self.message,
            "lastHeartbeatTime": now,
            "lastTransitionTime": since,
        }))
    }
}

impl DesiredNodeStatus {
    /// Adds the capacity's own fields. `stale` is where the Node disagrees with the machine.
    pub fn add_capacity(
        &mut self,
        annotation: &CapacityAnnotation,
        verdict: &HardwareVerdict,
        stale: &[Failure],
    ) {
        self.conditions
            .push(NodeCondition::hardware_shortfall(verdict));
        self.conditions.push(NodeCondition::capacity_stale(stale));

        // Pods are scheduled by this label, so a record that cannot be read must not clear it.
        let is_short = verdict.shortfall().is_some();
        if is_short || verdict.unread_record.is_none() {
            self.labels
                .insert(SHORTFALL_LABEL.into(), is_short.to_string());
        }
        for (label, part) in LABELLED_PARTS {
            if let Some(count) = annotation.measured.get(part.name()) {
                self.labels.insert(label.into(), count.to_string());
            }
        }

        let text = serde_json::to_string(annotation).ok();
        self.annotations.insert(CAPACITY_ANNOTATION.into(), text);
        self.extended_resources = Some(annotation.extended_resources.clone());
    }

    /// Adds the condition, and the list that the controller acts on.
    pub fn add_faults(&mut self, report: &FaultReport) {
        self.conditions.push(NodeCondition::hardware_fault(report));
        self.annotations
            .insert(FAULTS_ANNOTATION.into(), report.annotation());
    }

    /// One strategic merge patch for the Node's `/status`; `None` if the Node says it all already.
    ///
    /// That subresource drops only changes to `spec`, so it takes labels and annotations too:
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/node/strategy.go>
    pub fn patch(&self, node: &NodeObject, now: Timestamp) -> Option<Value> {
        let mut patch = Value::Null;

        for (key, value) in &self.labels {
            if node.metadata.labels.get(key) != Some(value) {
                patch["metadata"]["labels"][key] = value.as_str().into();
            }
        }
        for (key, value) in &self.annotations {
            if node.metadata.annotations.get(key) != value.as_ref() {
                patch["metadata"]["annotations"][key] = value.as_deref().into();
            }
        }

        let conditions: Vec<Value> = self
            .conditions
            .iter()
            .filter_map(|condition| condition.patch(node, now))
            .collect();
        if !conditions.is_empty() {
            patch["status"]["conditions"] = conditions.into();
        }

        if let Some(wanted) = &self.extended_resources {
            patch_extended_resources(&mut patch, node, wanted);
        }
        (!patch.is_null()).then_some(patch)
    }
}

/// A resource is offered in capacity alone, since the kubelet fills allocatable from that.
fn patch_extended_resources(patch: &mut Value, node: &NodeObject, wanted: &BTreeMap<String, u64>) {
    for (name, count) in wanted {
        let offered = node
            .status
            .capacity
            .get(name)
            .and_then(|text| text.parse().ok());
        if offered.map(Quantity::value) != Some(*count) {
            patch["status"]["capacity"][name] = count.to_string().into();
        }
    }

    // Only the annotation says which resources are the agent's. Without it, none is removed.
    let Ok(Some(before)) = CapacityAnnotation::of(node) else {
        return;
    };
    for name in before.extended_resources.keys() {
        // The kubelet's own resources have no domain, and are kept whatever the annotation says.
        if name.contains('/') && !wanted.contains_key(name) {
            patch["status"]["capacity"][name] = Value::Null;
            patch["status"]["allocatable"][name] = Value::Null;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Observed;
    use crate::capacity::{Hardware, HardwareOutcome, PartAmounts, allocate};

    /// For a machine that had four CPUs at its first boot.
    fn desired(cpus: u32, policy: &str) -> DesiredNodeStatus {
        let first_boot = PartAmounts::from([(HardwarePart::Cpus, 4)]);
        desired_after(Observed::Known(first_boot), cpus, policy)
    }

    fn desired_after(
        first_boot: Observed<PartAmounts>,
        cpus: u32,
        policy: &str,
    ) -> DesiredNodeStatus {
        let hardware = Hardware::sized(cpus, 8 << 30);
        let policy = toml_edit::de::from_str(policy).unwrap();
        let inputs = Observed::Known(Value::Null);

        let verdict = HardwareVerdict::reach(&hardware, &policy, &inputs, &first_boot).unwrap();
        let figures = allocate(&hardware, &Value::Null).unwrap();
        let annotation = CapacityAnnotation::new(
            &hardware,
            &figures.capacity,
            &figures.allocatable,
            &verdict,
            &policy,
        );

        let mut desired = DesiredNodeStatus::default();
        desired.add_capacity(&annotation, &verdict, &[]);
        desired
    }

    /// A patch for an empty Node is that Node.
    fn node_with(desired: &DesiredNodeStatus) -> Value {
        desired
            .patch(&NodeObject::default(), Timestamp::UNIX_EPOCH)
            .unwrap()
    }

    fn patch_a_minute_later(desired: &DesiredNodeStatus, node: &Value) -> Option<Value> {
        let node = NodeObject::parse(node).unwrap();
        desired.patch(&node, Timestamp::from_second(60).unwrap())
    }

    #[test]
    fn a_node_that_says_it_all_is_not_written() {
        let wanted = desired(
            4,
            "extended_resources = {'a.test/x' = 2000, 'a.test/cpus' = 'cpus'}",
        );
        let mut node = node_with(&wanted);
        assert_eq!(
            node["status"]["capacity"],
            json!({"a.test/cpus": "4", "a.test/x": "2000"})
        );

        node["status"]["capacity"]["a.test/x"] = "2k".into();
        assert_eq!(patch_a_minute_later(&wanted, &node), None);

        // A kubelet that registers again sets extended resources to zero.
        node["status"]["capacity"]["a.test/x"] = "0".into();
        assert_eq!(
            patch_a_minute_later(&wanted, &node),
            Some(json!({"status": {"capacity": {"a.test/x": "2000"}}}))
        );
    }

    fn transition_time(cpus_before: u32, cpus_after: u32) -> Value {
        let node = node_with(&desired(cpus_before, ""));
        let patch = patch_a_minute_later(&desired(cpus_after, ""), &node).unwrap();
        patch["status"]["conditions"][0]["lastTransitionTime"].clone()
    }

    #[test]
    fn a_condition_keeps_its_time_until_its_status_changes() {
        assert_eq!(transition_time(4, 3), "1970-01-01T00:01:00Z");
        assert_eq!(transition_time(3, 2), "1970-01-01T00:00:00Z");
    }

    #[test]
    fn only_a_resource_that_the_agent_added_is_removed() {
        let mut node = node_with(&desired(4, "extended_resources.'a.test/x' = 1"));
        node["status"]["capacity"]["other.test/y"] = "1".into();

        let patch = patch_a_minute_later(&desired(4, ""), &node).unwrap();

        let gone = json!({"a.test/x": null});
        assert_eq!(
            patch["status"],
            json!({"capacity": gone, "allocatable": gone})
        );
        assert_eq!(
            patch_a_minute_later(&DesiredNodeStatus::default(), &node),
            None
        );
    }

    #[test]
    fn a_record_that_cannot_be_read_does_not_clear_a_shortfall() {
        let node = node_with(&desired(3, ""));
        let unread = Observed::Unknown(Failure::new(Reason::StateCorrupt, "damaged"));

        let patch = patch_a_minute_later(&desired_after(unread, 3, ""), &node).unwrap();

        let condition = &patch["status"]["conditions"][0];
        assert_eq!(condition["type"], "HardwareShortfall");
        assert_eq!(condition["status"], "Unknown");
        assert_eq!(condition["reason"], "StateCorrupt");
        assert_eq!(patch["metadata"].get("labels"), None);
    }

    fn annotation_on(node: &Value) -> Result<Option<CapacityAnnotation>, Failure> {
        CapacityAnnotation::of(&NodeObject::parse(node).unwrap())
    }

    #[test]
    fn the_controller_reads_the_verdict_and_refuses_a_newer_format() {
        let mut node = node_with(&desired(3, "on_shortfall = 'fail'"));
        let read = annotation_on(&node).unwrap().unwrap();
        assert_eq!(read.verdict, HardwareOutcome::Refused);
        assert_eq!(read.message, "cpus 3 of 4 at first boot");
        assert_eq!(
            node["metadata"]["labels"]["plimsoll/hardware-shortfall"],
            "true"
        );

        node["metadata"]["annotations"][CAPACITY_ANNOTATION] = r#"{"format":2}"#.into();
        let refusal = annotation_on(&node).unwrap_err();
        assert!(refusal.message.contains("upgrade plimsoll"));

        assert_eq!(annotation_on(&json!({})), Ok(None));
    }
}
