//! Holds a plan against `check`, and against the pods that are running, before anything is written.

use super::advice::point_into_profile;
use super::baseline::as_last_written;
use super::drain::{driver_source, has_pods, needs_drain, stranded_pods, unlisted_images};
use super::pinned_image::PinnedImage;
use super::plan::{PlanInputs, ProfilePlan};
use crate::machine::Machine;
use crate::node::check::{check_one, checkpoints};
use crate::node::effective::NodeConfig;
use crate::node::{Component, Finding, Origin};
use crate::{Failure, Reason};

impl ProfilePlan {
    /// Any error in the result refuses the whole plan. `after` is the node as it will be.
    ///
    /// Adds to the plan what depends on both the node before and after: the checkpoints that may be
    /// deleted, a restart of a kubelet that is stale or gets another cgroup driver, and the image
    /// to pin.
    pub fn preflight(
        &mut self,
        machine: &dyn Machine,
        after: &NodeConfig,
        inputs: &PlanInputs<'_>,
    ) -> Result<Vec<Finding>, Failure> {
        if !self.obstacles.is_empty() {
            return Ok(self.obstacles.clone());
        }

        let has_pods = machine.is_live() && has_pods(machine)?;
        let files_before = as_last_written(machine, inputs.owned)?;
        let files_after = self.files_after(machine)?;
        let before = NodeConfig::read(&files_before, inputs.versions_before)?;

        let mut findings = self.plan_checkpoints(machine, &before, after, inputs, has_pods)?;
        for component in Component::ALL {
            let known = check_one(&files_before, &before, inputs.facts, component)?;
            let is_managed = self.components.contains(&component);
            for finding in check_one(&files_after, after, inputs.facts, component)? {
                let mut finding = refuse_if_brought(finding, &known, component, inputs);
                point_into_profile(&mut finding, after, &self.profile);
                findings.extend(weigh(finding, &known, is_managed, inputs.drained));
            }
        }

        // A file with an error may not have been read, and then every key would seem overridden.
        if !findings.iter().any(Finding::is_error) {
            findings.extend(self.expected.overridden(after));
            findings.extend(self.expected.overridden_variables(&files_after, after)?);
        }
        findings.extend(self.warnings.iter().cloned());
        findings.extend(self.plan_for_stale_kubelet(machine, &before, inputs));

        self.new_containerd_keys = self
            .expected
            .new_keys(before.program(Component::Containerd));
        self.kubelet_follows = driver_source(&before, after);
        if machine.is_live()
            && !inputs.only_upgraded
            && self.components.contains(&Component::Containerd)
        {
            self.pinned_image = PinnedImage::sandbox_of(machine, after);
        }

        if !inputs.drained {
            findings.extend(unlisted_images(&files_after, &before, after));
            if has_pods {
                findings.extend(stranded_pods(&before, after));
            }
        }
        Ok(findings)
    }

    /// Plans to delete each checkpoint that the kubelet would refuse, or else asks for a drain.
    fn plan_checkpoints(
        &mut self,
        machine: &dyn Machine,
        before: &NodeConfig,
        after: &NodeConfig,
        inputs: &PlanInputs<'_>,
        has_pods: bool,
    ) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        let [old, new] = [before, after].map(|node| node.program(Component::Kubelet));

        for checkpoint in checkpoints::invalid_after_change(machine, old, new, inputs.facts)? {
            let finding = checkpoint.finding;
            if !finding.is_error() || !self.components.contains(&Component::Kubelet) {
                continue;
            }

            let is_idle = if machine.is_live() {
                !has_pods && !machine.unit(&Component::Kubelet.unit())?.active
            } else {
                checkpoint.by_hardware
            };
            if !is_idle && !inputs.drained {
                findings.push(needs_drain(&Origin::file(&finding.file), finding.message));
            } else if !self.checkpoints.contains(&finding.file) {
                self.checkpoints.push(finding.file);
            }
        }
        Ok(findings)
    }
}

/// The warnings about a runtime that refuse a change if it is the change that brings them.
fn refuse_if_brought(
    finding: Finding,
    known: &[Finding],
    component: Component,
    inputs: &PlanInputs<'_>,
) -> Finding {
    let versions = inputs.versions;
    let refuses = match finding.code {
        // The runtime would answer, and start no pod.
        Reason::MissingFile | Reason::ProgramMissing => {
            inputs.facts.live && matches!(component, Component::Containerd | Component::Docker)
        }
        // It is a warning only because the kubelet may turn out to ask its runtime.
        Reason::CgroupDriverMismatch => versions.kubelet.is_none() || versions.containerd.is_none(),
        // A pair that is untested already may be on its way to one that is tested.
        Reason::VersionSkew => {
            !inputs.builds.is_empty()
                && versions != inputs.versions_before
                && known.iter().all(|it| it.code != Reason::VersionSkew)
        }
        _ => false,
    };

    let certain = finding.is_error() || (refuses && is_new(&finding, known));
    finding.error_if(certain)
}

fn is_new(finding: &Finding, known: &[Finding]) -> bool {
    !known
        .iter()
        .any(|old| old.code == finding.code && old.message == finding.message)
}

/// What a finding of `check` means for a change, given those that the node had before it.
pub(super) fn weigh(
    finding: Finding,
    known: &[Finding],
    is_managed: bool,
    drained: bool,
) -> Option<Finding> {
    let is_new = is_new(&finding, known);

    match finding.code {
        // The plan has dealt with these.
        Reason::CpuCheckpointInvalid | Reason::MemoryCheckpointInvalid => None,

        Reason::ImagesHidden if is_new && !drained => {
            Some(needs_drain(&Origin::file(&finding.file), finding.message))
        }

        // The program would only ignore such a key, but nobody puts one in a profile on purpose.
        Reason::MisspelledKey | Reason::MisplacedKey | Reason::KeyTooNew if is_new => {
            Some(finding.error_if(true))
        }

        // The kubelet starts with these, so a node that has them already is left to run.
        Reason::PodDnsBroken | Reason::KernelDefaultsUnmet if is_new => {
            Some(finding.error_if(true))
        }

        _ => (is_new || is_managed).then_some(finding),
    }
}
