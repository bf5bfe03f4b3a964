//! Starts one throw-away pod, and removes it again.
//!
//! It is a static pod, because a kubelet kills any sandbox that it did not ask for. It requests
//! nothing and runs the sandbox image, so it needs no scheduler, no API server and no pull.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::journal::last_pod_error;
use super::probe::Sandbox;
use super::room::{Cluster, PROOF_POD, allocatable, runtime_socket};
use super::transaction::Transaction;
use crate::machine::{Action, Attributes, FileKind};
use crate::node::Component;
use crate::node::effective::{NodeConfig, containerd, socket_path};
use crate::{Failure, Reason};

const MANIFEST: &str = "plimsoll-proof.json";
/// Holds a file `NETWORK-SANDBOX-INTERFACE` for each of a pod's interfaces.
const CNI_RESULTS: &str = "/var/lib/cni/results";
/// One for this pod, and one for a pod that is scheduled before the scheduler has seen this one.
const SLOTS_NEEDED: u64 = 2;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const JOURNAL_INTERVAL: Duration = Duration::from_secs(5);
/// A kubelet tries a pod again every 10 to 15 s, so this allows it three tries.
const ERRORS_TOLERATED_FOR: Duration = Duration::from_secs(25);
/// How long the kubelet has to stop the pod by itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const REMOVAL_TRIES: u32 = 4;
const REMOVAL_INTERVAL: Duration = Duration::from_millis(500);

/// Whose network a pod is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum PodNetwork {
    Pod,
    Host,
}

/// What became of a throw-away pod.
pub(super) enum PodResult {
    Started(PodNetwork),
    NotTried(String),
    Failed(Failure),
}

/// All that a throw-away pod may have left. It is saved before the manifest is written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PodTraces {
    manifest: PathBuf,
    socket: PathBuf,
    /// The manifest's directory was made for it.
    made_directory: bool,
}

/// A node that has a place for the pod.
pub(super) struct PodSite {
    pub socket: PathBuf,
    pub image: String,
    /// The image is on the node, so no registry is involved.
    pub has_image: bool,
    pub cluster: Cluster,
    directory: PathBuf,
    /// The kubelet runs an image that is on the node without asking its registry.
    trusts_images: bool,
}

/// Why no pod can be tried.
pub(super) enum NoSite {
    NoPlace(String),
    /// The runtime did not say which images or pods it has.
    Unanswered(Failure),
}

impl From<NoSite> for PodResult {
    fn from(why: NoSite) -> Self {
        match why {
            NoSite::NoPlace(why) => Self::NotTried(why),
            NoSite::Unanswered(failure) => Self::NotTried(failure.message),
        }
    }
}

impl From<Failure> for NoSite {
    fn from(failure: Failure) -> Self {
        Self::Unanswered(failure)
    }
}

impl Transaction<'_> {
    /// Says why not, if the node has no place for the pod. `earlier` are other configurations whose
    /// limit of pods the kubelet may still go by.
    pub fn find_site(&self, node: &NodeConfig, earlier: &[&NodeConfig]) -> Result<PodSite, NoSite> {
        let kubelet = node.program(Component::Kubelet);
        let Some(directory) = kubelet.settings.text(&["staticPodPath"]).map(Path::new) else {
            return Err(NoSite::NoPlace("the kubelet has no staticPodPath".into()));
        };
        if !directory.is_absolute() {
            return Err(NoSite::NoPlace("staticPodPath is a relative path".into()));
        }

        let prober = self.options.prober;
        let socket = runtime_socket(node);
        let (image, has_image) = self.find_image(node, &socket)?;

        let mut configured = u64::MAX;
        for config in earlier.iter().chain([&node]) {
            if let Some(allocatable) = allocatable(self.options.facts.hardware, config) {
                configured = configured.min(allocatable.pods);
            }
        }
        let cluster = Cluster::ask(self.machine, node, prober);
        let sandboxes = prober.sandboxes(&socket)?;

        let slots = cluster.slots(configured);
        let taken = cluster.slots_taken(&sandboxes);
        if slots.saturating_sub(taken) < SLOTS_NEEDED {
            let why = format!("{taken} of the node's {slots} pod slots are taken");
            return Err(NoSite::NoPlace(why));
        }

        let policy = kubelet
            .settings
            .text(&["imagePullCredentialsVerificationPolicy"]);
        Ok(PodSite {
            socket,
            image,
            has_image,
            cluster,
            directory: directory.into(),
            trusts_images: !matches!(
                policy,
                Some("AlwaysVerify" | "NeverVerifyAllowlistedImages")
            ),
        })
    }

    /// The sandbox image, and whether it is on the node.
    fn find_image(&self, node: &NodeConfig, runtime: &Path) -> Result<(String, bool), NoSite> {
        let kubelet = node.program(Component::Kubelet);
        let endpoint = kubelet.settings.text(&["imageServiceEndpoint"]);
        let socket = endpoint.map_or_else(|| runtime.into(), socket_path);

        let prober = self.options.prober;
        if let Some(name) = configured_image(node) {
            let has_image = prober.has_image(&socket, name)?;
            return Ok((name.into(), has_image));
        }
        match prober.pause_image(&socket)? {
            Some(name) => Ok((name, true)),
            None => Err(NoSite::NoPlace(
                "no sandbox image is on the node yet".into(),
            )),
        }
    }

    /// Starts a pod, waits for its container to run, and has the kubelet stop it. The caller may do
    /// other work meanwhile, and then calls [`Self::remove_pod`]. A `patient` wait does not end early
    /// on the kubelet's errors.
    pub fn try_pod(&mut self, site: &PodSite, network: PodNetwork, patient: bool) -> PodResult {
        // The last one may still hold its slot.
        self.remove_pod().ok();

        // A name of its own keeps the kubelet from waiting for the last such pod to end.
        let moment = self.options.now.as_millisecond().unsigned_abs();
        let moment = moment + self.machine.elapsed().as_millis() as u64;
        let name = format!("{PROOF_POD}{moment:x}");

        let result = match self.write_manifest(site, manifest(&name, &site.image, network)) {
            Err(failure) => PodResult::NotTried(failure.message),
            Ok(()) => match self.wait_for_pod(site, &name, patient) {
                Ok(()) => PodResult::Started(network),
                Err(why) => PodResult::Failed(does_not_start(network, &why)),
            },
        };

        // What cannot be removed now stays in the record, for the next pass.
        self.remove_manifest().ok();
        result
    }

    fn write_manifest(&mut self, site: &PodSite, manifest: String) -> Result<(), Failure> {
        let directory = self.machine.resolve(&site.directory)?;
        let found = self.machine.inspect(&directory)?;
        if found
            .as_ref()
            .is_some_and(|it| it.kind != FileKind::Directory)
        {
            let message = "staticPodPath names a file, and not a directory";
            return Err(Failure::new(Reason::WriteFailed, message));
        }

        // The record has room for one pod, so an earlier manifest must be gone first.
        self.remove_manifest()?;
        let path = directory.join(MANIFEST);
        self.record.proof_pod = Some(PodTraces {
            manifest: path.clone(),
            socket: site.socket.clone(),
            made_directory: found.is_none(),
        });
        self.save()?;

        if found.is_none() {
            self.machine.perform(&Action::MakeDirectory {
                path: directory,
                attributes: Attributes::mode(0o755),
            })?;
        }
        self.machine.perform(&Action::Write {
            path,
            contents: manifest.into_bytes(),
            attributes: Attributes::mode(0o600),
        })?;
        Ok(())
    }

    /// Gives why the pod did not start.
    fn wait_for_pod(&self, site: &PodSite, name: &str, patient: bool) -> Result<(), String> {
        let machine = &*self.machine;
        let began = machine.elapsed();
        let mut next_look = began + JOURNAL_INTERVAL;
        let mut failing_since = None;
        let mut last_error = None;
        let mut first_restarts = None;

        while !self.runs_pod(site, name) {
            let now = machine.elapsed();
            let has_timed_out = self.options.health_checker().has_timed_out(machine, began);

            if now >= next_look || has_timed_out {
                next_look = now + JOURNAL_INTERVAL;

                // A kubelet can exit after it has answered, and then it reports on no pod.
                if let Ok(kubelet) = machine.unit(&Component::Kubelet.unit()) {
                    let first = *first_restarts.get_or_insert(kubelet.restarts);
                    if !patient && (kubelet.failed || kubelet.restarts > first + 1) {
                        return Err("the kubelet keeps exiting".into());
                    }
                }

                // Only a new error ends the wait: after an old one, a long pull may be under way.
                if let Some(error) = last_pod_error(machine, name, began)
                    && last_error.as_ref() != Some(&error)
                {
                    let failing_for = now - *failing_since.get_or_insert(now);
                    if failing_for >= ERRORS_TOLERATED_FOR && !patient {
                        return Err(error.text);
                    }
                    last_error = Some(error);
                }
            }

            if has_timed_out {
                let silence = || format!("nothing ran within {} s", (now - began).as_secs());
                return Err(last_error.map_or_else(silence, |error| error.text));
            }
            machine.sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// A runtime that does not answer is asked again, until the wait ends. Where the container would
    /// depend on a registry, its sandbox is enough.
    fn runs_pod(&self, site: &PodSite, name: &str) -> bool {
        let prober = self.options.prober;
        let Ok(sandboxes) = prober.sandboxes(&site.socket) else {
            return false;
        };

        // The kubelet adds the Node's name to a static pod's.
        sandboxes.iter().any(|sandbox| {
            sandbox.is_ready
                && sandbox.pod_name.starts_with(name)
                && (!site.trusts_images
                    || prober.runs_container(&site.socket, &sandbox.id) == Ok(true))
        })
    }

    /// Removes all that the record says a throw-away pod may have left. It can be repeated.
    pub fn remove_pod(&mut self) -> Result<(), Failure> {
        let Some(traces) = self.record.proof_pod.clone() else {
            return Ok(());
        };
        self.remove_manifest()?;

        // A kubelet that has not heard from its API server since it started stops no pod: see
        // `deletePod` in https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet.go.
        let until = self.machine.elapsed() + STOP_TIMEOUT;
        let mut left = self.own_sandboxes(&traces.socket)?;
        while left.iter().any(|it| it.is_ready) && self.machine.elapsed() < until {
            self.machine.sleep(POLL_INTERVAL);
            left = self.own_sandboxes(&traces.socket)?;
        }
        if !left.is_empty() {
            self.remove_sandboxes(&traces.socket)?;
        }

        self.record.proof_pod = None;
        self.save()
    }

    /// A call fails if it meets the kubelet's own for the same sandbox or container.
    fn remove_sandboxes(&mut self, socket: &Path) -> Result<(), Failure> {
        let mut tries = 0;
        loop {
            let sandboxes = self.own_sandboxes(socket)?;
            let removed = sandboxes
                .iter()
                .try_for_each(|it| self.options.prober.remove_sandbox(socket, &it.id));

            tries += 1;
            if removed.is_ok() || tries == REMOVAL_TRIES {
                return removed;
            }

            for sandbox in &sandboxes {
                self.remove_emptied_cni_result(&sandbox.id)?;
            }
            self.machine.sleep(REMOVAL_INTERVAL);
        }
    }

    /// containerd does not sync what a CNI plugin answered for a sandbox. If a power cut empties that
    /// file, containerd 1.7 can never stop the sandbox.
    fn remove_emptied_cni_result(&mut self, sandbox_id: &str) -> Result<(), Failure> {
        let directory = Path::new(CNI_RESULTS);
        let infix = format!("-{sandbox_id}-");

        for name in self.machine.list(directory)? {
            let path = directory.join(&name);
            if name.contains(&infix) && self.machine.read(&path)?.is_some_and(|it| it.is_empty()) {
                self.machine.perform(&Action::Remove { path })?;
            }
        }
        Ok(())
    }

    fn remove_manifest(&mut self) -> Result<(), Failure> {
        let Some(traces) = self.record.proof_pod.clone() else {
            return Ok(());
        };
        if self.machine.exists(&traces.manifest)? {
            let path = traces.manifest.clone();
            self.machine.perform(&Action::Remove { path })?;
        }

        if traces.made_directory
            && let Some(directory) = traces.manifest.parent()
            && self.machine.exists(directory)?
            && self.machine.list(directory)?.is_empty()
        {
            let path = directory.into();
            self.machine.perform(&Action::Remove { path })?;
        }
        Ok(())
    }

    fn own_sandboxes(&self, socket: &Path) -> Result<Vec<Sandbox>, Failure> {
        let mut sandboxes = self.options.prober.sandboxes(socket)?;
        sandboxes.retain(|it| it.pod_name.starts_with(PROOF_POD));
        Ok(sandboxes)
    }
}

/// `None` if the runtime is left to its own default.
fn configured_image(node: &NodeConfig) -> Option<&str> {
    let runtime = node.program(node.cri()?);
    if runtime.component != Component::Containerd {
        return runtime.flag_value("pod-infra-container-image");
    }

    let key = containerd::layout(runtime).cri_key(&["sandbox_image"]);
    let name = key.find(&runtime.settings.value)?.as_str();
    name.filter(|name| !name.is_empty())
}

fn manifest(name: &str, image: &str, network: PodNetwork) -> String {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {
            "hostNetwork": network == PodNetwork::Host,
            "terminationGracePeriodSeconds": 1,
            // The runtime has pulled it for the sandbox, if it had to.
            "containers": [{"name": "pause", "image": image, "imagePullPolicy": "Never"}],
        },
    });
    pod.to_string()
}

pub(super) fn does_not_start(network: PodNetwork, why: &str) -> Failure {
    let message = format!("a new pod does not start on {}: {why}", network.name());
    Failure::new(Reason::PodDoesNotStart, message)
}

impl PodNetwork {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pod => "the pod network",
            Self::Host => "the host's network",
        }
    }
}
