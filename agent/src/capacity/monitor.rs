//! The daemon's watch on capacity. Each tick measures again, reads the Node, and writes it only if it
//! differs. A tick never fails: trouble is logged once, and the next tick starts afresh.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::capacity::{Policy, Publication, Published, Window};
use plimsoll_core::node::KubeletSetup;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::capacity::{Sampler, first_boot};
use plimsoll_host::state::StateDir;
use serde_json::Value;

use super::Report;
use super::own_node::OwnNode;
use super::survey::Survey;

/// A standalone kubelet, and the steps of an ordinary join.
const NOTHING_TO_PUBLISH_ON: [Reason; 3] = [
    Reason::NoKubeconfig,
    Reason::KubeletNotJoined,
    Reason::NodeNotRegistered,
];

pub struct Monitor {
    sysroot: Option<PathBuf>,
    root: Option<PathBuf>,
    state: StateDir,
    /// As last read, so that the Node still hears from the agent while the kubelet's files are broken.
    kubelet: KubeletSetup,
    sampler: Sampler,
    window: Window,
    logged: Vec<Failure>,
}

pub struct Tick {
    pub report: Result<Report, Failure>,
    /// As it is after this tick's write; `None` if it is not published to, or could not be reached.
    pub node: Option<Value>,
    /// Why a Node that should be reached was not.
    pub trouble: Option<Failure>,
}

impl Monitor {
    /// Sixty ticks make the usage window a quarter of an hour.
    pub const INTERVAL: Duration = Duration::from_secs(15);

    pub fn new(sysroot: Option<&Path>, root: Option<&Path>, state: StateDir) -> Self {
        let (sysroot, root) = (sysroot.map(Path::to_owned), root.map(Path::to_owned));
        Self {
            sysroot,
            root,
            state,
            kubelet: KubeletSetup::default(),
            sampler: Sampler::start(),
            window: Window::default(),
            logged: Vec::new(),
        }
    }

    /// `also` holds the caller's own conditions and annotations, which go out in the same write.
    pub async fn tick(&mut self, policy: &Policy, also: Publication) -> Tick {
        let (sysroot, root) = (self.sysroot.clone(), self.root.clone());
        let mut report =
            Survey::begin(sysroot.as_deref(), root.as_deref(), None).and_then(|survey| {
                let report = self.measure(&survey, policy);
                self.kubelet = survey.kubelet;
                report
            });
        let published = if policy.publish {
            Some(publish(&self.kubelet, policy, report.as_mut().ok(), also).await)
        } else {
            None
        };
        let (node, trouble) = match published {
            Some(Ok(node)) => (Some(node), None),
            Some(Err(failure)) if !NOTHING_TO_PUBLISH_ON.contains(&failure.reason) => {
                (None, Some(failure))
            }
            _ => (None, None),
        };
        let mut troubles = report
            .as_ref()
            .map_or_else(|failure| vec![failure.clone()], |it| it.findings.clone());
        troubles.extend(trouble.clone());
        self.log(troubles);
        Tick {
            report,
            node,
            trouble,
        }
    }

    fn measure(&mut self, survey: &Survey, policy: &Policy) -> Result<Report, Failure> {
        let sysroot = self.sysroot.as_deref();
        let mut report = survey.report()?;
        if policy.first_boot && first_boot::load(&self.state, sysroot) == Ok(None) {
            report
                .findings
                .extend(first_boot::save(&self.state, sysroot, &report.hardware).err());
        }
        report.judge(policy, &self.state, sysroot)?;
        if sysroot.is_none() {
            self.window
                .push(self.sampler.sample(&report.hardware, self.root.as_deref()));
            report.usage = Some(self.window.usage());
        }
        Ok(report)
    }

    fn log(&mut self, troubles: Vec<Failure>) {
        for trouble in troubles
            .iter()
            .filter(|trouble| !self.logged.contains(trouble))
        {
            tracing::warn!(reason = trouble.reason.as_str(), "{trouble}");
        }
        self.logged = troubles;
    }
}

async fn publish(
    kubelet: &KubeletSetup,
    policy: &Policy,
    report: Option<&mut Report>,
    mut publication: Publication,
) -> Result<Value, Failure> {
    let own = OwnNode::find(policy, kubelet)?;
    let node = own.read().await?;
    if let Some(report) = report {
        let stale = report.disagreements(&node);
        let published = Published::new(
            &report.hardware,
            &report.capacity,
            &report.allocatable,
            &report.verdict,
            policy,
        );
        publication.add_capacity(&published, &report.verdict, &stale);
        report.findings.extend(stale);
    }
    match publication.patch(&node, jiff::Timestamp::now()) {
        Some(patch) => own.patch_status(&patch).await,
        None => Ok(node),
    }
}
