//! Compares a Node object with its machine. The kubelet reads the machine and its settings once, when it
//! starts, and writes those figures back every few seconds, so patching them would be useless.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Quantity, Resource, Resources, spell_bytes, spell_millis};
use crate::{Failure, Reason};

const STALE_HARDWARE: &str = "the kubelet reads this only when it starts, so restart the kubelet";
const STALE_CPUS: &str = "restart the kubelet, which counts CPUs only when it starts; if the figure stays, it is misreading their topology";
const STALE_SETTINGS: &str =
    "the kubelet started with other settings than its files now hold, so restart the kubelet";

/// One finding for each resource on which they differ. A figure that the Node lacks is not yet reported.
pub fn disagreements(node: &Value, capacity: &Resources, allocatable: &Resources) -> Vec<Failure> {
    let status = &node["status"];
    if status["capacity"]["cpu"].is_null() {
        return Vec::new();
    }
    let differs =
        |field: &str, name: &str, ours: &Resources| difference(&status[field], field, name, ours);
    let huge_page_sizes: BTreeSet<&str> = capacity
        .huge_pages_bytes
        .keys()
        .map(String::as_str)
        .collect();
    let huge_pages_differ = huge_page_sizes
        .iter()
        .any(|name| differs("capacity", name, capacity).is_some());
    let finding = |name: &str| {
        let stale = |why: &'static str| {
            move |difference| Failure::new(Reason::NodeStale, format!("{difference}; {why}"))
        };
        let why = match name {
            "cpu" => STALE_CPUS,
            "pods" => STALE_SETTINGS,
            _ => STALE_HARDWARE,
        };
        // Allocatable follows from capacity, and that of memory from huge pages: only the cause is listed.
        let is_consequence = name == "memory" && huge_pages_differ;
        let in_allocatable =
            || differs("allocatable", name, allocatable).filter(|_| !is_consequence);
        differs("capacity", name, capacity)
            .map(stale(why))
            .or_else(|| in_allocatable().map(stale(STALE_SETTINGS)))
    };
    Resource::ALL
        .map(Resource::name)
        .into_iter()
        .chain(["pods"])
        .chain(huge_page_sizes.clone())
        .filter_map(finding)
        .collect()
}

fn difference(figures: &Value, field: &str, name: &str, ours: &Resources) -> Option<String> {
    let huge_pages = ours.huge_pages_bytes.get(name);
    let said = figures[name].as_str().or(huge_pages.map(|_| "0"))?;
    let quantity: Quantity = said.parse().ok()?;
    let (theirs, ours, spell): (u64, u64, fn(u64) -> String) = match name {
        "cpu" => (quantity.millis(), ours.cpu_millis, spell_millis),
        "memory" => (quantity.value(), ours.memory_bytes, spell_bytes),
        "ephemeral-storage" => (quantity.value(), ours.ephemeral_storage_bytes?, spell_bytes),
        "pods" => (quantity.value(), ours.pods, |pods| pods.to_string()),
        _ => (quantity.value(), *huge_pages?, spell_bytes),
    };
    (theirs != ours).then(|| {
        format!(
            "the Node's {field} of {name} is {said}, but the machine's is {}",
            spell(ours)
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::capacity::{Hardware, HugePages, allocate};

    fn messages(hardware: &Hardware, capacity: Value, allocatable: Value) -> Vec<String> {
        let ours = allocate(hardware, &Value::Null).unwrap();
        let node = json!({"status": {"capacity": capacity, "allocatable": allocatable}});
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
        let (hardware, capacity) = (
            Hardware::sized(4, 1 << 30),
            json!({"cpu": "4000m", "memory": "1073741824"}),
        );
        assert!(
            messages(
                &hardware,
                capacity.clone(),
                json!({"cpu": "4", "memory": "924Mi"})
            )
            .is_empty()
        );
        assert!(
            messages(&hardware, capacity, json!({"cpu": "3900m"}))[0].ends_with(STALE_SETTINGS)
        );
        assert!(messages(&hardware, Value::Null, Value::Null).is_empty());
    }
}
