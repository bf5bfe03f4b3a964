//! Says whether a node's kubelet and runtime will start, and agree. A finding is an error only
//! where the failure is certain: a node that works gets warnings at most.
//!
//! A new rule is a function that gives findings, in the file of the program that it is about, and
//! called from that file's `findings`.

mod agreement;
mod certificates;
mod cgroup_driver;
pub(super) mod checkpoints;
mod containerd;
mod containerd_cri;
mod containerd_dump;
mod containerd_ignored;
mod containerd_paths;
mod docker;
mod docker_flags;
mod docker_images;
mod docker_keys;
mod facts;
mod kernel_defaults;
mod kubelet_combinations;
mod kubelet_eviction;
mod kubelet_files;
mod kubelet_flags;
mod kubelet_gates;
mod kubelet_keys;
mod kubelet_logging;
mod kubelet_managers;
mod kubelet_memory;
mod kubelet_names;
mod kubelet_release;
mod kubelet_values;
mod machine;
mod programs;
mod proxy;
mod skew;
mod spelling;
#[cfg(test)]
mod tests;
mod unit;

pub(super) use self::certificates::certificates_in;
pub use self::certificates::expiring_certificates;
pub(super) use self::cgroup_driver::announced_driver;
pub(super) use self::docker_images::hidden_images;
pub use self::facts::HostFacts;
use self::kubelet_release::Kubelet;
pub(super) use self::programs::{UnansweredVersion, ask_each_version, ask_version, run_validator};
pub use self::programs::{ask_versions, validate};
use super::effective::{NodeConfig, Program};
use super::{Component, Finding, Origin, Version};
use crate::machine::Files;
use crate::{Failure, Reason};

/// Checks every program that is present, and runs none. Errors come first.
pub fn check(
    files: &dyn Files,
    node: &NodeConfig,
    facts: HostFacts<'_>,
) -> Result<Vec<Finding>, Failure> {
    if !Component::ALL.iter().any(|component| node.has(*component)) {
        let at = Origin::file("/");
        let message = "found no kubelet and no runtime, so nothing was checked";
        let fix = "run it on a node, or pass --root";
        let nothing = Finding::warning(Reason::NothingFound, &at, message, fix);
        return Ok(vec![nothing]);
    }

    let mut findings = Vec::new();
    for component in Component::ALL {
        findings.extend(check_one(files, node, facts, component)?);
    }
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

/// Checks one program. What the kubelet needs of its runtime counts as the kubelet's.
pub fn check_one(
    files: &dyn Files,
    node: &NodeConfig,
    facts: HostFacts<'_>,
    component: Component,
) -> Result<Vec<Finding>, Failure> {
    let program = node.program(component);
    if !program.is_present() {
        return Ok(Vec::new());
    }

    let mut findings = program.unreadable.clone();
    findings.extend(unit::findings(program, facts.live));
    findings.extend(match component {
        Component::Containerd => {
            containerd::findings(files, program, node.versions.containerd, facts.live)?
        }
        Component::Docker => docker::findings(files, program, node.versions.docker, facts.live)?,
        Component::CriDockerd => Vec::new(),
        Component::Kubelet => kubelet_findings(files, node, facts)?,
    });
    findings.extend(skipped_rules(node, program));
    Ok(findings)
}

fn kubelet_findings(
    files: &dyn Files,
    node: &NodeConfig,
    facts: HostFacts<'_>,
) -> Result<Vec<Finding>, Failure> {
    let kubelet = node.program(Component::Kubelet);
    let version = node.versions.kubelet;

    let mut findings = kubelet_flags::unknown_or_removed(kubelet, version);
    findings.extend(kubelet_gates::unknown_or_removed(kubelet, version));
    findings.extend(kubelet_names::reserved_label(kubelet));
    findings.extend(proxy::finding(files, kubelet)?);

    // Without all of its files, the settings are not those that it would have.
    if !kubelet.unreadable.is_empty() {
        return Ok(findings);
    }
    findings.extend(kubelet_keys::findings(kubelet, version));

    // Where a type is wrong, the rules for values would only say so again.
    if findings.iter().all(|it| it.code != Reason::WrongType) {
        let rules = |release: Kubelet<'_>| release_findings(release, facts);
        findings.extend(kubelet_release::judge(kubelet, version, facts.live, &rules));
        findings.extend(machine::findings(node, facts));
    }
    findings.extend(kubelet_files::findings(files, kubelet, facts)?);
    findings.extend(kernel_defaults::finding(files, kubelet, facts)?);

    findings.extend(agreement::findings(files, node, facts)?);
    for checkpoint in checkpoints::invalid(files, kubelet, facts)? {
        findings.push(checkpoint.finding);
    }
    Ok(findings)
}

/// What is wrong with a kubelet's keys and flags, each by itself: for settings whose other half is
/// not known yet.
pub(super) fn kubelet_settings_alone(
    kubelet: &Program,
    version: Option<Version>,
    live: bool,
) -> Vec<Finding> {
    let mut findings = kubelet_flags::unknown_or_removed(kubelet, version);
    findings.extend(kubelet_gates::unknown_or_removed(kubelet, version));
    findings.extend(kubelet_names::reserved_label(kubelet));
    findings.extend(kubelet_keys::findings(kubelet, version));

    if findings.iter().all(|it| it.code != Reason::WrongType) {
        findings.extend(kubelet_release::judge(
            kubelet,
            version,
            live,
            &single_values,
        ));
    }
    findings
}

/// Those of [`release_findings`] that no other setting can mend.
fn single_values(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let mut findings = kubelet_values::by_table_without_gates(kubelet);
    if kubelet.minor >= kubelet_release::OLDEST_TRIED {
        findings.extend(kubelet_flags::unparsed_values(kubelet));
        findings.extend(kubelet_values::findings(kubelet));
        findings.extend(kubelet_names::findings(kubelet));
    }
    findings
}

/// The values that one release of the kubelet refuses.
fn release_findings(kubelet: Kubelet<'_>, facts: HostFacts<'_>) -> Vec<Finding> {
    let mut findings = kubelet_values::by_table(kubelet);
    findings.extend(kubelet_combinations::image_gc_out_of_order(kubelet));
    findings.extend(kubelet_eviction::findings(kubelet));
    findings.extend(kubelet_memory::finding(kubelet, facts));

    if kubelet.minor >= kubelet_release::OLDEST_TRIED {
        findings.extend(kubelet_flags::findings(kubelet));
        findings.extend(kubelet_gates::findings(kubelet));
        findings.extend(kubelet_values::findings(kubelet));
        findings.extend(kubelet_combinations::findings(kubelet));
        findings.extend(kubelet_names::findings(kubelet));
        findings.extend(kubelet_logging::findings(kubelet));
        findings.extend(kubelet_managers::findings(kubelet, facts));
        findings.extend(machine::needs_cgroup_v2(kubelet, facts));
    }
    findings
}

/// Says what was not checked because the program's version is unknown.
fn skipped_rules(node: &NodeConfig, program: &Program) -> Option<Finding> {
    let name = program.component;
    let rules = match name {
        Component::Kubelet if node.versions.kubelet.is_none() => {
            "removed flags and feature gates, newer keys, cgroup v1"
        }
        Component::Containerd if node.versions.containerd.is_none() => {
            "the file's layout, how imports merge"
        }
        Component::Docker if node.versions.docker.is_none() => "newer and removed keys",
        _ => return None,
    };

    // No key has an empty name, so this is the program's file as a whole.
    let at = program.place_of(&[""]);
    let message = format!("{name}'s version is unknown, so these rules were skipped: {rules}");
    let fix = format!("pass --{name}-version");
    Some(Finding::warning(Reason::RulesSkipped, &at, message, fix))
}
