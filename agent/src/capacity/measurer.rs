//! The blocking half of the agent's tick: all that it reads from the machine. It runs on a thread
//! of its own, because a read of a failing disk may never return.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use plimsoll_core::Failure;
use plimsoll_core::capacity::{CapacityPolicy, FaultReport, Labels, UsageWindow};
use plimsoll_core::node::{self, KubeletSetup};
use plimsoll_host::capacity::{DeviceProbes, UsageSampler, first_boot};
use plimsoll_host::machine::Host;
use plimsoll_host::state::StateDir;

use super::{CapacityReport, CapacitySurvey, OwnNodeClient, labels};

/// The kubelet's certificates are read about once an hour.
const TICKS_BETWEEN_CERTIFICATES: u64 = 240;
/// Reading the journal starts a program, so it is done only this often.
const JOURNAL_INTERVAL: Duration = Duration::from_secs(60);

/// What lasts from one measurement to the next.
pub(super) struct Measurer {
    sysroot: Option<PathBuf>,
    root: Option<PathBuf>,
    state: StateDir,
    /// As last read, so that the Node still hears from the agent while the kubelet's files are
    /// broken.
    kubelet: KubeletSetup,
    sampler: UsageSampler,
    window: UsageWindow,
    probes: DeviceProbes,
    ticks: u64,
    expiring_certificates: Vec<Failure>,
    journal_read_at: Instant,
}

/// All that a tick needs from the machine.
pub(super) struct Measurement {
    pub report: Result<CapacityReport, Failure>,
    pub faults: FaultReport,
    pub kubelet: KubeletSetup,
    pub labels: Result<Option<Labels>, Failure>,
    /// `None` if nothing is published.
    pub client: Option<Result<OwnNodeClient, Failure>>,
    /// The kubelet has lately failed to start some pod.
    pub doubts_pods: bool,
}

impl Measurer {
    /// CPU use is counted from now.
    pub fn new(sysroot: Option<PathBuf>, root: Option<PathBuf>, state: StateDir) -> Self {
        Self {
            sysroot,
            root,
            state,
            kubelet: KubeletSetup::default(),
            sampler: UsageSampler::start(),
            window: UsageWindow::default(),
            probes: DeviceProbes::default(),
            ticks: 0,
            expiring_certificates: Vec::new(),
            journal_read_at: Instant::now(),
        }
    }

    /// An agent that `manages` the node also writes to its filesystems, and looks after its pods.
    pub fn measure(&mut self, policy: &CapacityPolicy, manages: bool) -> Measurement {
        // A pass writes the kubelet's flags before this, so they are read after it.
        let labels = labels::declared(&self.state);
        let mut report = self.report(policy);

        let (sysroot, root) = (self.sysroot.as_deref(), self.root.as_deref());
        let survey = CapacitySurvey::of(sysroot, root, self.kubelet.clone());
        let faults = survey.faults(report.as_ref().ok(), &self.state, &mut self.probes, manages);
        if let Ok(report) = &mut report {
            report.faults.clone_from(&faults.faults);
        }

        Measurement {
            report,
            faults,
            labels,
            client: (policy.publish).then(|| OwnNodeClient::find(policy, &self.kubelet)),
            kubelet: survey.kubelet,
            doubts_pods: manages && self.has_sandbox_failed(),
        }
    }

    fn report(&mut self, policy: &CapacityPolicy) -> Result<CapacityReport, Failure> {
        let sysroot = self.sysroot.as_deref();
        let root = self.root.as_deref();

        let survey = CapacitySurvey::begin(sysroot, root, None)?;
        if self.ticks.is_multiple_of(TICKS_BETWEEN_CERTIFICATES) {
            self.expiring_certificates = survey.expiring_certificates()?;
        }
        self.ticks += 1;

        let measured = survey.report();
        self.kubelet = survey.kubelet;
        let mut report = measured?;
        report.findings.extend(self.expiring_certificates.clone());

        // A record that cannot be read is never replaced.
        if policy.first_boot && first_boot::load(&self.state, sysroot) == Ok(None) {
            let saved = first_boot::save(&self.state, sysroot, &report.hardware);
            report.findings.extend(saved.err());
        }
        report.judge(policy, &self.state, sysroot)?;

        // A captured machine has no usage.
        if sysroot.is_none() {
            self.window
                .push(self.sampler.sample(&report.hardware, root));
            report.usage = Some(self.window.usage());
        }
        Ok(report)
    }

    fn has_sandbox_failed(&mut self) -> bool {
        let since = self.journal_read_at.elapsed();
        if self.root.is_some() || since < JOURNAL_INTERVAL {
            return false;
        }

        self.journal_read_at = Instant::now();
        node::has_sandbox_failed(&Host::new(None, self.state.clone()), since.as_secs())
    }
}
