//! Compares a Node object with its machine. The kubelet reads the machine and its settings once,
//! when it starts, and writes those figures back every few seconds, so patching them would be
//! useless.
//!
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet.go#L669>

use std::collections::BTreeMap;

use super::{Quantity, Resource, Resources, spell_bytes};
use crate::kubernetes::NodeObject;
use crate::{Failure, Reason};

const STALE_HARDWARE: &str = "the kubelet reads this only when it starts, so restart the kubelet";
const STALE_CPUS: &str = "restart the kubelet, which counts CPUs only when it starts; if the figure stays, it is misreading their topology";
const STALE_SETTINGS: &str =
    "the kubelet started with other settings than its files now hold, so restart the kubelet";

/// One finding for each resource on which they differ. A figure that the Node lacks is not yet
/// reported.
pub fn disagreements(
    node: &NodeObject,
    capacity: &Resources,
    allocatable: &Resources,
) -> Vec<Failure> {
    if !node.status.capacity.contains_key("cpu") {
        return Vec::new();
    }

    let in_capacity = Figures {
        field: "capacity",
        of_node: &node.status.capacity,
        of_machine: capacity,
    };
    let in_allocatable = Figures {
        field: "allocatable",
        of_node: &node.status.allocatable,
        of_machine: allocatable,
    };

    let pools = capacity.huge_pages_bytes.keys().map(String::as_str);
    let huge_pages_differ = pools
        .clone()
        .any(|name| in_capacity.difference(name).is_some());
    let names = Resource::ALL
        .map(Resource::name)
        .into_iter()
        .chain(["pods"])
        .chain(pools);

    // Allocatable follows from capacity, and that of memory from huge pages: only the cause is
    // listed.
    let mut findings = Vec::new();
    for name in names {
        if let Some(difference) = in_capacity.difference(name) {
            findings.push(stale(&difference, advice_on_capacity(name)));
        } else if name == "memory" && huge_pages_differ {
            continue;
        } else if let Some(difference) = in_allocatable.difference(name) {
            findings.push(stale(&difference, STALE_SETTINGS));
        }
    }
    findings
}

fn advice_on_capacity(name: &str) -> &'static str {
    match name {
        "cpu" => STALE_CPUS,
        "pods" => STALE_SETTINGS,
        _ => STALE_HARDWARE,
    }
}

fn stale(difference: &str, advice: &str) -> Failure {
    Failure::new(Reason::NodeStale, format!("{difference}; {advice}"))
}

/// Capacity or allocatable, as the Node has it and as the machine has it.
struct Figures<'a> {
    field: &'static str,
    of_node: &'a BTreeMap<String, String>,
    of_machine: &'a Resources,
}

impl Figures<'_> {
    /// How the two differ on one resource, in words; `None` if they agree, or either lacks it.
    fn difference(&self, name: &str) -> Option<String> {
        let pool_bytes = self.of_machine.huge_pages_bytes.get(name);
        let reported = match self.of_node.get(name) {
            Some(text) => text,
            // The kubelet reports every size of huge page that it knows of.
            None if pool_bytes.is_some() => "0",
            None => return None,
        };
        let quantity: Quantity = reported.parse().ok()?;

        let (agrees, measured) = if let Some(resource) = Resource::named(name) {
            let amount = self.of_machine.of(resource)?;
            (resource.amount(quantity) == amount, resource.spell(amount))
        } else if let Some(&bytes) = pool_bytes {
            (quantity.value() == bytes, spell_bytes(bytes))
        } else {
            let pods = self.of_machine.pods;
            (quantity.value() == pods, pods.to_string())
        };

        let field = self.field;
        (!agrees).then(|| {
            format!("the Node's {field} of {name} is {reported}, but the machine's is {measured}")
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::capacity::{Hardware, HugePages, allocate};

    fn messages(hardware: &Hardware, capacity: Value, allocatable: Value) -> Vec<String> {
        let ours = allocate(hardware, &Value::Null).unwrap();
        let node = json!({"status": {"capacity": capacity, "allocatable": allocatable}});
        let node = NodeObject::parse(&node).unwrap();

        disagreements(&node, &ours.capacity, &ours.allocatable)
            .into_iter()
            .map(|found| found.message)
            .collect()
    }

    /// kubernetes/kubernetes#64309.
    #[test]
    fn huge_pages_made_after_the_kubelet_started_need_its_restart() {
        let huge_pages = vec![HugePages {
            size_bytes: 2 << 20,
            count: 4096,
        }];
        let hardware = Hardware {
            huge_pages,
            ..Hardware::sized(4, 264_110_532 << 10)
        };
        let figures = |memory| json!({"cpu": "4", "memory": memory, "hugepages-2Mi": "0"});

        assert_eq!(
            messages(&hardware, figures("264110532Ki"), figures("264008132Ki")),
            [format!(
                "the Node's capacity of hugepages-2Mi is 0, but the machine's is 8Gi; {STALE_HARDWARE}"
            )]
        );
    }

    /// kubernetes/kubernetes#95039.
    #[test]
    fn a_node_that_counts_one_cpu_of_four_is_found() {
        assert_eq!(
            messages(
                &Hardware::sized(4, 1 << 30),
                json!({"cpu": "1"}),
                json!({"cpu": "1"})
            ),
            [format!(
                "the Node's capacity of cpu is 1, but the machine's is 4; {STALE_CPUS}"
            )]
        );
    }

    #[test]
    fn values_are_compared_and_not_their_spelling() {
        let hardware = Hardware::sized(4, 1 << 30);
        let capacity = json!({"cpu": "4000m", "memory": "1073741824"});

        let same = json!({"cpu": "4", "memory": "924Mi"});
        assert!(messages(&hardware, capacity.clone(), same).is_empty());

        let less = json!({"cpu": "3900m"});
        assert!(messages(&hardware, capacity, less)[0].ends_with(STALE_SETTINGS));
    }

    #[test]
    fn a_node_that_has_reported_nothing_is_not_stale() {
        let hardware = Hardware::sized(4, 1 << 30);
        assert!(messages(&hardware, Value::Null, Value::Null).is_empty());
    }
}
