//! The document of `capacity`, which `run --once` and the agent give too.

use std::path::Path;

use plimsoll_core::capacity::{
    CapacityAnnotation, CapacityPolicy, Fault, Hardware, HardwareVerdict, Resources, Subtraction,
    Usage, allocate, disagreements,
};
use plimsoll_core::kubernetes::NodeObject;
use plimsoll_core::{Failure, Observed};
use plimsoll_host::capacity::first_boot;
use plimsoll_host::state::StateDir;
use serde::Serialize;
use serde_json::Value;

/// One measurement of the machine, and all that follows from it.
#[derive(Clone, Debug, Serialize)]
pub struct CapacityReport {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub subtractions: Vec<Subtraction>,
    pub hardware: Hardware,
    /// Empty until [`Self::judge`] fills it in.
    pub verdict: HardwareVerdict,
    /// The parts that have failed. Empty until [`super::CapacitySurvey::faults`] has been asked.
    pub faults: Vec<Fault>,
    /// What a person should look at. None of it kept the report from being made.
    pub findings: Vec<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl CapacityReport {
    /// `kubelet` is a KubeletConfiguration; null stands for the kubelet's defaults.
    pub fn new(hardware: Hardware, kubelet: &Value) -> Result<Self, Failure> {
        let allocation = allocate(&hardware, kubelet)?;

        let mut findings = allocation.unmet;
        findings.extend(hardware.uncorrected_memory_errors());

        Ok(Self {
            capacity: allocation.capacity,
            allocatable: allocation.allocatable,
            subtractions: allocation.subtractions,
            hardware,
            verdict: HardwareVerdict::default(),
            faults: Vec::new(),
            findings,
            usage: None,
        })
    }

    /// Fills in the verdict. It writes nothing, and a record that cannot be read is only a finding,
    /// since the state directory is closed to all but root.
    pub fn judge(
        &mut self,
        policy: &CapacityPolicy,
        state: &StateDir,
        sysroot: Option<&Path>,
    ) -> Result<(), Failure> {
        let inputs = self.observe(state.load::<Value>("inputs"));
        let first_boot = self.observe(first_boot::load(state, sysroot));

        self.verdict = HardwareVerdict::reach(&self.hardware, policy, &inputs, &first_boot)?;
        self.findings.extend(self.verdict.shortfall());
        Ok(())
    }

    /// Where the Node's figures differ from these.
    pub fn disagreements(&self, node: &NodeObject) -> Vec<Failure> {
        disagreements(node, &self.capacity, &self.allocatable)
    }

    pub(super) fn annotation(&self, policy: &CapacityPolicy) -> CapacityAnnotation {
        CapacityAnnotation::new(
            &self.hardware,
            &self.capacity,
            &self.allocatable,
            &self.verdict,
            policy,
        )
    }

    /// A record that was never written expects nothing. One that cannot be read becomes a finding.
    fn observe<T: Default>(&mut self, record: Result<Option<T>, Failure>) -> Observed<T> {
        if let Err(failure) = &record {
            self.findings.push(failure.clone());
        }
        record.map(Option::unwrap_or_default).into()
    }
}
