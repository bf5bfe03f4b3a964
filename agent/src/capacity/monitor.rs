//! The daemon's watch on capacity. Each tick measures again, reads the Node, and writes it only if
//! it differs. A tick never fails: trouble is logged once, and the next tick starts afresh.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::Failure;
use plimsoll_core::capacity::own_node::means_no_node;
use plimsoll_core::capacity::{CapacityPolicy, DesiredNodeStatus, Labels, UsageWindow};
use plimsoll_core::kubernetes::NodeObject;
use plimsoll_core::node::KubeletSetup;
use plimsoll_host::capacity::{UsageSampler, first_boot};
use plimsoll_host::state::StateDir;

use super::{CapacityReport, CapacitySurvey, OwnNodeClient, labels};

/// The kubelet's certificates are read about once an hour.
const TICKS_BETWEEN_CERTIFICATES: u64 = 240;

/// What lasts from one tick to the next.
pub struct CapacityMonitor {
    sysroot: Option<PathBuf>,
    root: Option<PathBuf>,
    state: StateDir,
    /// As last read, so that the Node still hears from the agent while the kubelet's files are
    /// broken.
    kubelet: KubeletSetup,
    sampler: UsageSampler,
    window: UsageWindow,
    /// The troubles of the last tick, which are not logged again.
    logged: Vec<Failure>,
    ticks: u64,
    expiring_certificates: Vec<Failure>,
}

/// What one tick found.
pub struct CapacityTick {
    pub report: Result<CapacityReport, Failure>,
    /// As it is after this tick's write; `None` if it is not published to, or could not be reached.
    pub node: Option<NodeObject>,
    /// Why a Node that should be reached was not.
    pub trouble: Option<Failure>,
}

impl CapacityMonitor {
    /// Sixty ticks make the usage window a quarter of an hour.
    pub const INTERVAL: Duration = Duration::from_secs(15);

    /// CPU use is counted from now.
    pub fn new(sysroot: Option<&Path>, root: Option<&Path>, state: StateDir) -> Self {
        Self {
            sysroot: sysroot.map(Path::to_owned),
            root: root.map(Path::to_owned),
            state,
            kubelet: KubeletSetup::default(),
            sampler: UsageSampler::start(),
            window: UsageWindow::default(),
            logged: Vec::new(),
            ticks: 0,
            expiring_certificates: Vec::new(),
        }
    }

    /// `also` holds the caller's own conditions and annotations, which go out in the same write.
    pub async fn tick(&mut self, policy: &CapacityPolicy, also: DesiredNodeStatus) -> CapacityTick {
        // A pass writes the kubelet's flags before this, so they are read after it.
        let labels = labels::declared(&self.state);
        let mut tick = CapacityTick {
            report: self.measure(policy),
            node: None,
            trouble: None,
        };

        if policy.publish {
            let report = tick.report.as_mut().ok();
            match publish(&self.kubelet, policy, report, also, labels).await {
                Ok(node) => tick.node = Some(node),
                Err(failure) if means_no_node(&failure) => {}
                Err(failure) => tick.trouble = Some(failure),
            }
        }

        self.log_new_troubles(&tick);
        tick
    }

    fn measure(&mut self, policy: &CapacityPolicy) -> Result<CapacityReport, Failure> {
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

    fn log_new_troubles(&mut self, tick: &CapacityTick) {
        let mut troubles = match &tick.report {
            Ok(report) => report.findings.clone(),
            Err(failure) => vec![failure.clone()],
        };
        troubles.extend(tick.trouble.clone());

        for trouble in &troubles {
            if !self.logged.contains(trouble) {
                tracing::warn!(reason = trouble.reason.as_str(), "{trouble}");
            }
        }
        self.logged = troubles;
    }
}

/// Brings the Node up to date, and gives it as it is then. Where the Node disagrees with the
/// report is added to the report's findings. Without a report, its figures are left as they are.
async fn publish(
    kubelet: &KubeletSetup,
    policy: &CapacityPolicy,
    report: Option<&mut CapacityReport>,
    mut desired: DesiredNodeStatus,
    labels: Result<Option<Labels>, Failure>,
) -> Result<NodeObject, Failure> {
    let own = OwnNodeClient::find(policy, kubelet)?;
    let node = own.read().await?;

    let labelled = match labels {
        Ok(Some(declared)) => labels::keep(&own, &node, &declared, kubelet).await,
        unset => unset.map(drop),
    };

    if let Some(report) = report {
        report.findings.extend(labelled.err());

        let stale = report.disagreements(&node);
        desired.add_capacity(&report.annotation(policy), &report.verdict, &stale);
        report.findings.extend(stale);
    }

    match desired.patch(&node, jiff::Timestamp::now()) {
        Some(patch) => own.patch_status(&patch).await,
        None => Ok(node),
    }
}
