//! The command's document, which `run --once` and the daemon give too.

use std::path::Path;

use plimsoll_core::capacity::{
    Allocation, Hardware, Policy, Resources, Subtraction, Usage, Verdict, allocate, disagreements,
};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::capacity::first_boot;
use plimsoll_host::state::StateDir;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub subtractions: Vec<Subtraction>,
    pub hardware: Hardware,
    pub verdict: Verdict,
    pub findings: Vec<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl Report {
    /// `kubelet` is a KubeletConfiguration; null stands for the kubelet's defaults.
    pub fn new(hardware: Hardware, kubelet: &Value) -> Result<Self, Failure> {
        let Allocation {
            capacity,
            allocatable,
            subtractions,
            unmet: mut findings,
        } = allocate(&hardware, kubelet)?;
        if let Some(count) = hardware
            .memory_errors
            .map(|errors| errors.uncorrected)
            .filter(|count| *count > 0)
        {
            let message = format!(
                "uncorrected memory errors since boot: {count}; the kernel's log names the DIMM"
            );
            findings.push(Failure::new(Reason::MemoryErrors, message));
        }
        Ok(Self {
            capacity,
            allocatable,
            subtractions,
            hardware,
            verdict: Verdict::default(),
            findings,
            usage: None,
        })
    }

    /// Fills in the verdict. It writes nothing, and a record that cannot be read is only a finding,
    /// since the state directory is closed to all but root.
    pub fn judge(
        &mut self,
        policy: &Policy,
        state: &StateDir,
        sysroot: Option<&Path>,
    ) -> Result<(), Failure> {
        let inputs = self.or_finding(state.load::<Value>("inputs"));
        let first_boot = self.or_finding(first_boot::load(state, sysroot));
        self.verdict = Verdict::reach(&self.hardware, policy, &inputs, &first_boot)?;
        self.findings.extend(self.verdict.shortfall());
        Ok(())
    }

    pub(super) fn disagreements(&self, node: &Value) -> Vec<Failure> {
        disagreements(node, &self.capacity, &self.allocatable)
    }

    pub fn table(&self) -> String {
        super::table::render(self)
    }

    pub fn prometheus(&self) -> String {
        super::prometheus::render(self)
    }

    fn or_finding<T: Default>(&mut self, record: Result<Option<T>, Failure>) -> T {
        record
            .map_err(|failure| self.findings.push(failure))
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}
