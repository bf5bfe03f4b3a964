//! What a caller tells a pass, besides the profile.

use jiff::Timestamp;

use super::health::{HealthChecker, VerifyTiming};
use super::probe::Prober;
use crate::engine::Mode;
use crate::node::{HostFacts, ProfileScope, Versions};

/// How a profile is to be applied.
#[derive(Clone, Copy)]
pub struct ConvergeOptions<'a> {
    pub scope: ProfileScope,
    pub mode: Mode,
    pub facts: HostFacts<'a>,
    /// Those not given are asked of the programs.
    pub versions: Versions,
    pub prober: &'a dyn Prober,
    pub timing: VerifyTiming,
    /// The operator says that nothing runs here that may not be stopped.
    pub drained: bool,
    pub reboot: RebootConsent,
    /// Tries a profile again that was rolled back.
    pub retry: bool,
    /// The agent makes this pass of its own accord.
    pub unattended: bool,
    /// Even a dry run fetches the declared programs, so that they are checked before a drain.
    pub may_stage: bool,
    /// The kubelet has lately failed to start some pod, so the pass tries one of its own.
    pub doubts_pods: bool,
    /// The time that a new generation is recorded with.
    pub now: Timestamp,
}

/// Who has allowed this pass to reboot the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RebootConsent {
    #[default]
    None,
    Operator,
    /// The controller's holds only while the Node is cordoned.
    Grant,
}

impl<'a> ConvergeOptions<'a> {
    pub(super) fn health_checker(&self) -> HealthChecker<'a> {
        HealthChecker {
            prober: self.prober,
            timing: self.timing,
        }
    }
}
