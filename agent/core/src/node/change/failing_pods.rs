//! Finds a runtime that has stopped starting pods, although nothing was changed.
//!
//! The kubelet's complaints only raise the doubt, since one bad pod causes them too. A throw-away
//! pod settles it, and is tried again at each pass until one starts.

use super::journal;
use super::pod::PodResult;
use super::report::ConvergeReport;
use super::transaction::Transaction;
use crate::Failure;
use crate::engine::{Mode, StepReport};
use crate::machine::{self, Machine};
use crate::node::effective::NodeConfig;
use crate::node::profile::label;
use crate::node::{Component, ProfileScope};

/// Why the last such pod did not start. It is null once one has.
pub const POD_FAILURE_RECORD: &str = "pod-failure";

/// Whether the kubelet has failed to make some pod's sandbox within so many seconds. See
/// `SyncPod` in
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kuberuntime/kuberuntime_manager.go>.
pub fn has_sandbox_failed(machine: &dyn Machine, seconds: u64) -> bool {
    journal::last_seconds(machine, Component::Kubelet, seconds)
        .contains("CreatePodSandbox for pod failed")
}

impl Transaction<'_> {
    /// For the end of a pass in which all else holds.
    pub fn settle_doubt_of_pods(&mut self, done: &mut ConvergeReport) -> Result<(), Failure> {
        let may_try = self.options.scope == ProfileScope::Node
            && self.options.mode == Mode::Apply
            && self.machine.is_live()
            && done.failures().next().is_none();
        if !may_try {
            return Ok(());
        }

        let known: Option<Failure> = machine::load(self.machine, POD_FAILURE_RECORD)?;
        if known.is_none() && !self.options.doubts_pods {
            return Ok(());
        }

        let node = NodeConfig::read(self.machine, self.options.versions)?;
        let failure = match self.prove(&node, &[], None) {
            PodResult::Failed(failure) => Some(failure),
            PodResult::Started(_) | PodResult::NotTried(_) => None,
        };

        // Each try has another pod's name in its message.
        if failure.is_some() != known.is_some() {
            machine::save(self.machine, POD_FAILURE_RECORD, &failure)?;
        }
        if let Some(failure) = known.filter(|_| failure.is_some()).or(failure) {
            let step = label("verify", "node.verified", "new pods");
            done.report.steps.push(StepReport::failed(step, failure));
        }
        Ok(())
    }
}
