//! What the findings of `check` mean on a node that has a profile.

use super::awaited;
use super::spec::Profile;
use super::units::drop_in_path;
use crate::machine::Files;
use crate::node::check::check;
use crate::node::effective::{NodeConfig, Program, credentials};
use crate::node::{Component, Finding, HostFacts};
use crate::{Failure, Reason};

/// The flags that name the files which a join writes.
const WRITTEN_BY_JOIN: [&str; 3] = ["config", "kubeconfig", "bootstrap-kubeconfig"];

/// As [`check`], with fixes that point into the profile, and allowing for a join that is awaited.
pub fn check_with_profile(
    files: &dyn Files,
    node: &NodeConfig,
    facts: HostFacts<'_>,
    profile: &Profile,
) -> Result<Vec<Finding>, Failure> {
    let mut findings = check(files, node, facts)?;
    for finding in &mut findings {
        point_into_profile(finding, node, profile);
    }

    let kubelet = node.program(Component::Kubelet);
    if !profile.kubelet.wait_for_join || credentials::has_joined(files, kubelet)? {
        return Ok(findings);
    }

    for finding in &mut findings {
        let flag = flag_at_fault(finding, kubelet);
        let comes_with_join = flag.is_some_and(|name| WRITTEN_BY_JOIN.contains(&name));
        if finding.code == Reason::MissingFile && comes_with_join {
            *finding = Finding {
                code: Reason::AwaitingJoin,
                fix: "join the node, which writes that file".into(),
                ..finding.clone().error_if(false)
            };
        }
    }

    let version = node.versions.kubelet;
    findings.extend(awaited::findings(&profile.kubelet, version, facts.live)?);
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

/// A flag that the profile declares comes back with the next pass, wherever else it is mended.
pub(super) fn point_into_profile(finding: &mut Finding, node: &NodeConfig, profile: &Profile) {
    for component in Component::ALL {
        let Some(name) = flag_at_fault(finding, node.program(component)) else {
            continue;
        };
        let declared = profile.spec_of(component).flags;
        if !declared.keys().any(|it| it.as_str() == name) {
            continue;
        }

        let table = match component {
            Component::Kubelet => "[kubelet.flags]".into(),
            runtime => format!("[runtime.{runtime}.flags]"),
        };
        let fix = &finding.fix;
        finding.fix = if finding.code != Reason::RemovedFlag {
            format!("the profile declares it, so change it in {table} or delete it there: {fix}")
        } else if finding.file == drop_in_path(component) {
            format!("delete it from {table}")
        } else {
            format!("delete it from {table}, and {fix}")
        };
    }
}

/// The name of the flag that the finding is about, if that is one of this program's.
fn flag_at_fault<'a>(finding: &Finding, program: &'a Program) -> Option<&'a str> {
    let mut flags = program.flags.iter();
    let flag = flags.find(|it| {
        finding.flag.as_ref() == Some(&it.name)
            && finding.file == it.written.file
            && finding.line == Some(it.written.line)
    })?;
    Some(&flag.name)
}
