//! The kubelet's settings while they wait for another program's join. They are judged now, since
//! after the join the same mistake is on every node that was made from the image.

use std::path::PathBuf;

use serde_json::Value;

use super::graph::label;
use super::preflight::weigh;
use super::spec::{KubeletSpec, Profile};
use crate::engine::StepReport;
use crate::machine::{Machine, Overlay};
use crate::node::check::{ask_each_version, kubelet_settings_alone};
use crate::node::effective::Program;
use crate::node::effective::kubelet::{self, API_VERSION, KIND, USUAL_CONFIG};
use crate::node::{Component, Finding, Version, Versions};
use crate::systemd::words;
use crate::{Failure, Reason};

/// The keys that a checkpoint records, each with its default.
const POLICIES: [(&str, &str); 2] = [
    ("cpuManagerPolicy", "none"),
    ("memoryManagerPolicy", "None"),
];

/// A failed step for each setting that the first pass after the join would refuse, and the
/// warnings. What does not wait for the join is no part of this, so a mistake here keeps no node
/// from joining.
pub fn judge_awaited_settings(
    machine: &dyn Machine,
    profile: &Profile,
) -> Result<(Vec<StepReport>, Vec<Finding>), Failure> {
    let (versions, _) = ask_each_version(machine, Versions::default())?;
    let findings = findings(&profile.kubelet, versions.kubelet, machine.is_live())?;
    let (errors, warnings): (Vec<_>, _) = findings.into_iter().partition(Finding::is_error);

    let mut steps = Vec::new();
    for (number, error) in (1..).zip(errors) {
        let name = format!("{}-{number}", error.code);
        let step = label("kubelet", "node.checked", &name);
        steps.push(StepReport::failed(step, error.into()));
    }
    Ok((steps, warnings))
}

/// Each names the profile's table in place of a file.
pub(super) fn findings(
    spec: &KubeletSpec,
    version: Option<Version>,
    live: bool,
) -> Result<Vec<Finding>, Failure> {
    let kubelet = with_only(spec)?;

    let mut findings = late_policies(&kubelet);
    for finding in kubelet_settings_alone(&kubelet, version, live) {
        findings.extend(weigh(finding, &[], true, false));
    }

    for finding in &mut findings {
        finding.line = None;
        finding.file = PathBuf::from(match finding.flag {
            Some(_) => "[kubelet.flags]",
            None => "[kubelet.config]",
        });
        if finding.code == Reason::RemovedFlag {
            finding.fix = "delete it there".into();
        }
    }
    Ok(findings)
}

/// A kubelet that has these keys and flags, and no others.
fn with_only(spec: &KubeletSpec) -> Result<Program, Failure> {
    let mut config = Value::Object(spec.config.clone());
    config["apiVersion"] = API_VERSION.into();
    config["kind"] = KIND.into();

    let mut unit = "[Service]\nExecStart=/usr/bin/kubelet".to_owned();
    for (name, value) in &spec.flags {
        unit += &format!(" {}", words::quote(&format!("--{name}={}", value.0)));
    }
    unit += &format!(" --config={USUAL_CONFIG}\n");

    let mut files = Overlay::empty();
    let unit_path = super::units::unit_path(Component::Kubelet);
    files.put(&unit_path, Some(unit.as_bytes()))?;
    files.put(USUAL_CONFIG.as_ref(), Some(config.to_string().as_bytes()))?;
    kubelet::read(&files)
}

/// Warnings only, since the program that joins the node may give the kubelet the same policy.
fn late_policies(kubelet: &Program) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (key, default) in POLICIES {
        let Some(policy) = kubelet.settings.text(&[key]).filter(|it| *it != default) else {
            continue;
        };

        let at = kubelet.place_of(&[key]);
        let message = format!(
            "unless the kubelet joins with {key} {policy} already, its checkpoint will have \
             another policy, and all of [kubelet] will then wait for a drain"
        );
        let fix = "set it in kubeadm's KubeletConfiguration too, with the reservations it needs";
        findings.push(Finding::warning(Reason::NeedsDrain, &at, message, fix));
    }
    findings
}
