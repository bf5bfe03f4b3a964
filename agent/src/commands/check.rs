//! `plimsoll check`: whether the kubelet and the runtime will start, and agree. It only reads.

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::node::{self, Component, Finding, HostFacts, NodeConfig, Profile};
use plimsoll_host::machine::Host;
use plimsoll_remote::runtime::LocalProber;
use serde_json::json;

use crate::config::GlobalArgs;
pub use crate::config::InstalledNodeArgs as Arguments;
use crate::exit::{CommandError, Exit};
use crate::pass::profile::MeasuredNode;

/// Prints the findings. Warnings alone do not fail it.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let root = arguments.root.as_deref();
    let host = arguments
        .host(global.state(root))
        .map_err(CommandError::bad_input)?;
    let node = arguments.read(&host).map_err(CommandError::bad_input)?;

    // A configuration that does not parse is worth knowing of too.
    let profile = global.config(root)?.profile();

    let measured = MeasuredNode::measure(root, arguments.sysroot.as_deref())
        .map_err(CommandError::bad_input)?;
    let findings =
        findings(&host, &node, measured.facts(), &profile).map_err(CommandError::bad_input)?;

    global
        .output
        .print(&json!({"findings": findings}), |_| table(&findings));

    if findings.iter().any(Finding::is_error) {
        Ok(Exit::Failed)
    } else {
        Ok(Exit::Holds)
    }
}

/// Errors come first. The programs' own validators are asked only if the rules find no error.
fn findings(
    host: &Host,
    node: &NodeConfig,
    facts: HostFacts<'_>,
    profile: &Profile,
) -> Result<Vec<Finding>, Failure> {
    let mut by_rules = node::check_with_profile(host, node, facts, profile)?;
    by_rules.extend(node::expiring_certificates(host, node, Timestamp::now()));

    let pools = &facts.hardware.huge_pages;
    let mut counted = Vec::new();
    if pools.iter().any(|pool| pool.count > 0) {
        counted = node::counted_huge_pages(host, node, &LocalProber);
    }
    by_rules.extend(node::stale_kubelet(host, node, pools, &counted));

    if by_rules.iter().any(Finding::is_error) {
        return Ok(by_rules);
    }

    let by_programs = Component::ALL
        .into_iter()
        .filter_map(|component| node::validate(host, node, component));
    Ok(by_programs.chain(by_rules).collect())
}

fn table(findings: &[Finding]) -> String {
    let described: String = findings.iter().map(describe).collect();
    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    let warnings = findings.len() - errors;

    format!("{described}errors: {errors}, warnings: {warnings}")
}

fn describe(finding: &Finding) -> String {
    let severity = if finding.is_error() {
        "error"
    } else {
        "warning"
    };

    format!(
        "{severity}[{}] {}\n  {}\n  fix: {}\n\n",
        finding.code,
        finding.place(),
        finding.message,
        finding.fix
    )
}
