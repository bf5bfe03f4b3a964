//! The options of the kubelet's CPU and topology managers.
//!
//! See `policy_options.go` of each, under
//! <https://github.com/kubernetes/kubernetes/tree/v1.37.3/pkg/kubelet/cm>.

use super::facts::HostFacts;
use super::kubelet_release::Kubelet;
use super::spelling::near_miss;
use crate::node::Finding;
use crate::node::effective::Program;
use crate::node::effective::go::parse_bool;

const MAX_NUMA_OPTION: &str = "max-allowable-numa-nodes";
const DEFAULT_MAX_NUMA_NODES: usize = 8;
const NOT_YET: u32 = u32::MAX;

/// A manager whose policy takes options.
struct Manager {
    key: &'static str,
    flag: &'static str,
    /// How the names of its two feature gates start.
    gate_prefix: &'static str,
    /// Each name, and the minor releases that brought it, made it beta, and made it stable.
    options: &'static [(&'static str, [u32; 3])],
    /// The last minor release whose flag takes a comma for a part of the value.
    one_to_a_flag_until: u32,
}

const CPU: Manager = Manager {
    key: "cpuManagerPolicyOptions",
    flag: "cpu-manager-policy-options",
    gate_prefix: "CPUManagerPolicy",
    options: &[
        ("full-pcpus-only", [22, 23, 33]),
        ("distribute-cpus-across-numa", [23, 33, NOT_YET]),
        ("align-by-socket", [25, NOT_YET, NOT_YET]),
        ("distribute-cpus-across-cores", [31, NOT_YET, NOT_YET]),
        ("strict-cpu-reservation", [32, 33, 35]),
        ("prefer-align-cpus-by-uncorecache", [32, 34, 36]),
    ],
    one_to_a_flag_until: NOT_YET,
};

const TOPOLOGY: Manager = Manager {
    key: "topologyManagerPolicyOptions",
    flag: "topology-manager-policy-options",
    gate_prefix: "TopologyManagerPolicy",
    options: &[
        ("prefer-closest-numa-nodes", [26, 28, 32]),
        (MAX_NUMA_OPTION, [31, 31, 35]),
    ],
    one_to_a_flag_until: 30,
};

/// The CPU manager's options that cannot both be on.
const CPU_CONFLICTS: [[&str; 2]; 4] = [
    ["full-pcpus-only", "distribute-cpus-across-cores"],
    [
        "distribute-cpus-across-numa",
        "distribute-cpus-across-cores",
    ],
    [
        "prefer-align-cpus-by-uncorecache",
        "distribute-cpus-across-cores",
    ],
    [
        "prefer-align-cpus-by-uncorecache",
        "distribute-cpus-across-numa",
    ],
];

pub(super) fn findings(kubelet: Kubelet<'_>, facts: HostFacts<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();

    if kubelet.text("cpuManagerPolicy") == Some("static") {
        findings.extend(CPU.bad_option(kubelet));
        findings.extend(conflicting_cpu_options(kubelet));
        findings.extend(cannot_align_by_socket(kubelet, facts));
    } else if !kubelet.entries(CPU.key).is_empty() {
        let fix = "remove them, or set `cpuManagerPolicy: static`";
        findings.push(kubelet.refuses(CPU.key, "only the static policy takes options", fix));
    }

    // With no policy, the topology manager does not look at its options.
    if kubelet.value("topologyManagerPolicy") != "none" {
        findings.extend(TOPOLOGY.bad_option(kubelet));
        findings.extend(too_many_numa_nodes(kubelet, facts));
    }
    findings
}

impl Manager {
    fn bad_option(&self, kubelet: Kubelet<'_>) -> Option<Finding> {
        let mut flags = kubelet.program.flags_named(self.flag);
        if kubelet.minor <= self.one_to_a_flag_until
            && flags.any(|flag| flag.value.as_ref().is_some_and(|it| it.contains(',')))
        {
            let fix = "pass the flag once for each option";
            return Some(kubelet.refuses_flag(self.flag, "it holds more than one option", fix));
        }

        kubelet
            .entries(self.key)
            .into_iter()
            .find_map(|(name, value)| {
                let (why, fix) = self.objection(kubelet, name, value)?;
                Some(kubelet.refuses_entry(self.key, name, &why, &fix))
            })
    }

    /// What is wrong with one option, and the fix.
    fn objection(&self, kubelet: Kubelet<'_>, name: &str, value: &str) -> Option<(String, String)> {
        let Some((_, [first, beta, stable])) = self.options.iter().find(|(it, _)| *it == name)
        else {
            let meant = near_miss(name, self.options.iter().map(|(name, _)| *name));
            let fix = meant.map_or("remove it".into(), |meant| format!("write {meant}"));
            return Some((format!("there is no option {name}"), fix));
        };
        if kubelet.minor < *first {
            let why = format!("there is no option {name} before Kubernetes 1.{first}");
            return Some((why, "remove it".into()));
        }

        let stage = if kubelet.minor < *beta {
            "Alpha"
        } else {
            "Beta"
        };
        let gate = format!("{}{stage}Options", self.gate_prefix);
        if kubelet.minor < *stable && kubelet.gate(&gate) == Some(false) {
            let why = format!("{name} needs the feature gate {gate}, which is off");
            return Some((why, format!("set `{gate}: true` in featureGates")));
        }

        let fix = match name {
            MAX_NUMA_OPTION if value.parse().ok() >= Some(DEFAULT_MAX_NUMA_NODES) => return None,
            MAX_NUMA_OPTION => "write a number from \"8\" up",
            _ if parse_bool(value).is_some() => return None,
            _ => "write \"true\" or \"false\"",
        };
        Some((format!("{name} cannot be `{value}`"), fix.into()))
    }
}

/// Whether one of the CPU manager's options is set to true.
pub(super) fn has_cpu_option(kubelet: &Program, name: &str) -> bool {
    let value = kubelet.settings.text(&[CPU.key, name]);
    value.and_then(parse_bool) == Some(true)
}

fn conflicting_cpu_options(kubelet: Kubelet<'_>) -> Option<Finding> {
    let is_on = |name: &&str| has_cpu_option(kubelet.program, name);
    let [one, other] = CPU_CONFLICTS.iter().find(|pair| pair.iter().all(is_on))?;

    let why = format!("{one} and {other} exclude each other");
    Some(kubelet.refuses(CPU.key, &why, "switch one of them off"))
}

fn cannot_align_by_socket(kubelet: Kubelet<'_>, facts: HostFacts<'_>) -> Option<Finding> {
    if !has_cpu_option(kubelet.program, "align-by-socket") {
        return None;
    }

    let numa_nodes = facts.hardware.numa_nodes.len() as u64;
    let has_few_nodes = (1..facts.hardware.cpus.sockets).contains(&numa_nodes);
    let why = if kubelet.text("topologyManagerPolicy") == Some("single-numa-node") {
        "align-by-socket cannot be used with the topology policy single-numa-node"
    } else if has_few_nodes && facts.hardware_is_the_nodes {
        "align-by-socket needs a NUMA node for each socket, and this machine has fewer"
    } else {
        return None;
    };
    Some(kubelet.refuses(CPU.key, why, "remove that option"))
}

fn too_many_numa_nodes(kubelet: Kubelet<'_>, facts: HostFacts<'_>) -> Option<Finding> {
    let mut options = kubelet.entries(TOPOLOGY.key).into_iter();
    let raised = options.find(|(name, _)| *name == MAX_NUMA_OPTION);
    let limit = raised.and_then(|(_, limit)| limit.parse().ok());
    let limit = limit.unwrap_or(DEFAULT_MAX_NUMA_NODES);

    let nodes = facts.hardware.numa_nodes.len();
    if nodes <= limit {
        return None;
    }

    let why = format!("it handles {limit} NUMA nodes, and this machine has {nodes}");
    let fix = format!(
        "use none, or set {MAX_NUMA_OPTION} in {} (1.31 and later)",
        TOPOLOGY.key
    );
    let refusal = kubelet.refuses("topologyManagerPolicy", &why, &fix);
    Some(refusal.only_if_certain(facts.hardware_is_the_nodes))
}
