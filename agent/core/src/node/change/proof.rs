//! Proves a change with a pod. As with every probe, it can reject a change only if it passed
//! before, and only for a cause on the node.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attempt::CheckedPlan;
use super::pod::{NoSite, PodNetwork, PodResult, PodSite, does_not_start};
use super::probe::probes;
use super::room::Cluster;
use super::transaction::Transaction;
use crate::node::Component;
use crate::node::effective::{NodeConfig, containerd};
use crate::node::programs::ProgramName;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// What the history says of a throw-away pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    pub outcome: ProofOutcome,
    pub message: String,
}

/// Whether a throw-away pod ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProofOutcome {
    Started,
    /// The node had no place for it, or it would have depended on something else.
    NotTried,
    Failed,
}

/// A pod that started before a change. It is stored in the undo log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PodBaseline {
    pub network: PodNetwork,
    image: String,
    /// The change is to the runtime's CNI settings.
    changes_network: bool,
}

impl From<&PodResult> for Proof {
    fn from(result: &PodResult) -> Self {
        let (outcome, message) = match result {
            PodResult::Started(network) => (
                ProofOutcome::Started,
                format!("a new pod started on {}", network.name()),
            ),
            PodResult::NotTried(why) => (
                ProofOutcome::NotTried,
                format!("no pod was tried, because {why}"),
            ),
            PodResult::Failed(failure) => (ProofOutcome::Failed, failure.message.clone()),
        };
        Self { outcome, message }
    }
}

impl Transaction<'_> {
    /// Finds out whether pods start now, before the change is made. The pod stops meanwhile.
    pub fn pod_baseline(
        &mut self,
        checked: &CheckedPlan,
        last_written: &NodeConfig,
    ) -> Option<PodBaseline> {
        let mut baseline = self.pod_that_starts(&checked.before, &[last_written])?;

        // Only the CNI plugin that gave it an address can take that back, and only a runc that works
        // can stop it.
        baseline.changes_network = checked.changes_network();
        if baseline.changes_network || checked.plan.switches(ProgramName::Runc) {
            self.remove_pod().ok();
        }
        Some(baseline)
    }

    /// `None` unless one does. `earlier` is as for [`Self::find_site`].
    pub fn pod_that_starts(
        &mut self,
        node: &NodeConfig,
        earlier: &[&NodeConfig],
    ) -> Option<PodBaseline> {
        // A node that is broken already is repaired without a wait.
        let kubelet = probes(node, &[Component::Kubelet]);
        let checker = self.options.health_checker();
        checker.check_all_once(self.machine, &kubelet).ok()?;

        let site = self.find_site(node, earlier).ok()?;
        let PodResult::Started(network) = self.try_any_network(&site, false) else {
            return None;
        };

        Some(PodBaseline {
            network,
            image: site.image,
            changes_network: false,
        })
    }

    /// Tries a pod on `node`, as good as the one in `baseline`. `earlier` is as for
    /// [`Self::find_site`].
    pub fn prove(
        &mut self,
        node: &NodeConfig,
        earlier: &[&NodeConfig],
        baseline: Option<&PodBaseline>,
    ) -> PodResult {
        let result = match baseline {
            Some(baseline) => self.prove_against(node, earlier, baseline),
            None => match self.find_site(node, earlier) {
                Ok(site) => self.try_any_network(&site, false),
                Err(why) => why.into(),
            },
        };

        self.remove_pod().ok();
        result
    }

    fn prove_against(
        &mut self,
        node: &NodeConfig,
        earlier: &[&NodeConfig],
        baseline: &PodBaseline,
    ) -> PodResult {
        // The runtime answered these questions before, so its silence now is no excuse.
        let began = self.machine.elapsed();
        let mut site = loop {
            match self.find_site(node, earlier) {
                Ok(site) => break site,
                Err(NoSite::NoPlace(why)) => return PodResult::NotTried(why),
                Err(NoSite::Unanswered(failure)) => {
                    if self
                        .options
                        .health_checker()
                        .has_timed_out(self.machine, began)
                    {
                        return PodResult::Failed(does_not_start(
                            baseline.network,
                            &failure.message,
                        ));
                    }
                    self.machine.sleep(RETRY_INTERVAL);
                }
            }
        };

        // Pods needed no registry before. If they do now, the change is the cause.
        site.has_image |= site.image != baseline.image;
        if baseline.network == PodNetwork::Host || !site.has_image {
            return self.try_any_network(&site, false);
        }

        // Most CNI plugins ask the API server about each pod.
        let result = self.try_pod(&site, PodNetwork::Pod, false);
        if matches!(result, PodResult::Failed(_))
            && !baseline.changes_network
            && Cluster::ask(self.machine, node, self.options.prober).is_silent()
        {
            return self.try_pod(&site, PodNetwork::Host, false);
        }
        result
    }

    /// On the pod network if that works, and else on the host's.
    pub fn try_any_network(&mut self, site: &PodSite, patient: bool) -> PodResult {
        if !site.has_image {
            let why = format!("the sandbox image {} is not on the node", site.image);
            return PodResult::NotTried(why);
        }

        if self.options.prober.cri_network(&site.socket).is_ok() {
            let result = self.try_pod(site, PodNetwork::Pod, false);
            if !matches!(result, PodResult::Failed(_)) {
                return result;
            }
        }
        self.try_pod(site, PodNetwork::Host, patient)
    }
}

impl CheckedPlan {
    /// Whether containerd gets other CNI plugins, or is told something else about them.
    pub fn changes_network(&self) -> bool {
        let [old, new] = [&self.before, &self.after].map(|node| {
            let containerd = node.program(Component::Containerd);
            let key = containerd::layout(containerd).cri_key(&["cni"]);
            key.find(&containerd.settings.value)
        });
        old != new || self.plan.switches(ProgramName::CniPlugins)
    }
}
