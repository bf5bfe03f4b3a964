//! What the profile wants of the kubelet: a cluster to join, who may call it, and what it reserves.
//!
//! The order in which keys are set here is the order in which a new file has them.

use std::path::Path;

use serde_json::json;

use super::desired::{DesiredProgram, has_value};
use super::edit::FileEdit;
use super::join::JoinSpec;
use super::owned::OwnedSettings;
use super::spec::{KubeletSpec, Reservations};
use crate::capacity::{Hardware, allocate, default_reservations};
use crate::machine::Files;
use crate::node::effective::kubelet::{
    ANONYMOUS_AUTH, API_VERSION, AUTHORIZATION_MODE, DEFAULT_EVICTION, KIND, USUAL_CONFIG,
    WEBHOOK_AUTH, flags_only_defaults, has_thresholds_without_file, root_directory,
};
use crate::node::effective::{Program, credentials};
use crate::node::{Component, Finding, Key, Version};
use crate::{Failure, Reason};

/// The directory of static pods. Like the paths below, it is where kubeadm has it.
pub(super) const MANIFESTS: &str = "/etc/kubernetes/manifests";
const CA_FILE: &str = "/etc/kubernetes/pki/ca.crt";
const KUBECONFIG: &str = credentials::USUAL_KUBECONFIG;
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";

const KUBECONFIG_FLAGS: [&str; 2] = ["kubeconfig", "bootstrap-kubeconfig"];
const DEFAULT_MAX_PODS: u64 = 110;

/// What the kubelet's defaults depend on.
pub(super) struct KubeletContext<'a> {
    pub files: &'a dyn Files,
    pub hardware: &'a Hardware,
    pub version: Option<Version>,
    /// Someone else set this kubelet up, so it gets nothing that was not asked for.
    pub adopted: bool,
    /// The profile says so too. Then not even a runtime gains a key beside those that agree.
    pub as_found: bool,
    /// What plimsoll has set so far.
    pub owned: &'a OwnedSettings,
}

/// Adds to what the user gave all that a working kubelet needs, apart from its runtime.
pub(super) fn configure(
    desired: &mut DesiredProgram<'_>,
    spec: &KubeletSpec,
    context: &KubeletContext<'_>,
) -> Result<(), Failure> {
    join_cluster(desired, &spec.join, context.files)?;
    if !context.adopted {
        restrict_access(desired, context.files)?;
        fit_to_host(desired, context)?;
    }

    let reserves = match spec.reservations {
        Some(reservations) => reservations == Reservations::Measured,
        None => !context.adopted,
    };
    if reserves {
        reserve(desired, context.hardware);
    }

    keep_eviction_defaults(desired);
    ensure_config_file(desired, context);
    Ok(())
}

/// Points the kubelet at its runtime. The file has a key for that only from 1.27.
pub(super) fn use_endpoint(
    desired: &mut DesiredProgram<'_>,
    socket: &Path,
    version: Option<Version>,
) {
    let endpoint = format!("unix://{}", socket.display());
    match version {
        Some(version) if version < Version(1, 27) => {
            desired.set_flag("container-runtime-endpoint", endpoint);
            if version < Version(1, 24) {
                desired.set_flag("container-runtime", "remote");
            }
        }
        _ => desired.set(Key::of(&["containerRuntimeEndpoint"]), endpoint),
    }
}

fn join_cluster(
    desired: &mut DesiredProgram<'_>,
    join: &JoinSpec,
    files: &dyn Files,
) -> Result<(), Failure> {
    if !join.cluster_dns.is_empty() {
        desired.set(Key::of(&["clusterDNS"]), join.cluster_dns.clone());
        desired.set_default(Key::of(&["clusterDomain"]), "cluster.local");
    }
    if let Some(name) = &join.node_name {
        desired.set_flag("hostname-override", name);
    }

    let Some(bootstrap) = join.bootstrap_kubeconfig() else {
        return Ok(());
    };
    use_cluster_ca(desired);
    let ca = FileEdit::new(CA_FILE, join.ca_cert.clone(), Some(Component::Kubelet));
    desired.files.push(ca);

    // Once it has its certificate, a new token is no reason to restart it.
    let reader = (!has_certificate(desired, files)?).then_some(Component::Kubelet);
    let bootstrap_path = flag_or(desired, "bootstrap-kubeconfig", BOOTSTRAP_KUBECONFIG);
    let bootstrap = FileEdit::new(&bootstrap_path, Some(bootstrap), reader);
    desired.files.push(bootstrap.secret());

    desired.set_flag("kubeconfig", flag_or(desired, "kubeconfig", KUBECONFIG));
    desired.set_flag("bootstrap-kubeconfig", bootstrap_path);
    Ok(())
}

fn flag_or(desired: &DesiredProgram<'_>, flag: &str, usual: &str) -> String {
    desired.final_flag(flag).unwrap_or(usual).to_owned()
}

fn has_certificate(desired: &DesiredProgram<'_>, files: &dyn Files) -> Result<bool, Failure> {
    let directory = match desired.final_flag("cert-dir") {
        Some(directory) => directory.into(),
        None => root_directory(desired.baseline).join("pki"),
    };
    files.exists(&directory.join("kubelet-client-current.pem"))
}

fn use_cluster_ca(desired: &mut DesiredProgram<'_>) {
    let client_ca = Key::of(&["authentication", "x509", "clientCAFile"]);
    desired.set_default(client_ca, CA_FILE);

    // Without rotation, the kubelet does not even start until the API server answers.
    desired.set_default(Key::of(&["rotateCertificates"]), true);
}

/// A kubelet with no cluster has nobody to ask about its callers, so it lets none in.
fn restrict_access(desired: &mut DesiredProgram<'_>, files: &dyn Files) -> Result<(), Failure> {
    // Joining is not undone by dropping the token from the configuration.
    if !is_in_cluster(desired, files)?
        && desired.final_flag("kubeconfig").is_none()
        && files.exists(Path::new(KUBECONFIG))?
    {
        desired.set_flag("kubeconfig", KUBECONFIG);
    }

    desired.set_default(Key::of(ANONYMOUS_AUTH), false);
    if is_in_cluster(desired, files)? {
        desired.set_default(Key::of(WEBHOOK_AUTH), true);
        desired.set_default(Key::of(AUTHORIZATION_MODE), "Webhook");
        if files.exists(Path::new(CA_FILE))? {
            use_cluster_ca(desired);
        }
        return Ok(());
    }

    desired.set(Key::of(WEBHOOK_AUTH), false);
    desired.set(Key::of(AUTHORIZATION_MODE), "AlwaysAllow");

    // A packaged unit names the files that `kubeadm join` would write, and fails without them.
    for flag in KUBECONFIG_FLAGS {
        if desired.baseline.flag_value(flag).is_some() {
            desired.set_flag(flag, "");
        }
    }
    desired.findings.extend(join_was_meant(desired.baseline));
    Ok(())
}

/// For a kubelet that is made standalone although its unit expects a cluster.
fn join_was_meant(kubelet: &Program) -> Option<Finding> {
    kubelet.flag_value("kubeconfig")?;

    let at = kubelet.flag("kubeconfig")?.origin();
    let message = "this unit expects a join that has not happened, so the kubelet is set up \
                   standalone, on the port that `kubeadm join` needs";
    let fix =
        "if kubeadm is to join this node, start again with `wait_for_join = true` in [kubelet]";
    Some(Finding::warning(Reason::LeftStandalone, &at, message, fix))
}

/// Whether it is being given a kubeconfig, or is started with one that exists.
fn is_in_cluster(desired: &DesiredProgram<'_>, files: &dyn Files) -> Result<bool, Failure> {
    for flag in KUBECONFIG_FLAGS {
        if let Some(path) = desired.final_flag(flag)
            && files.exists(Path::new(path))?
        {
            return Ok(true);
        }
    }
    Ok(desired.desired_flag("kubeconfig").is_some())
}

fn fit_to_host(
    desired: &mut DesiredProgram<'_>,
    context: &KubeletContext<'_>,
) -> Result<(), Failure> {
    desired.set_default(Key::of(&["staticPodPath"]), MANIFESTS);
    if context.hardware.swap_bytes > 0 {
        desired.set_default(Key::of(&["failSwapOn"]), false);
    }

    // systemd-resolved's stub listens on the node's loopback, which pods cannot reach.
    let resolv_conf = context.files.resolve(Path::new("/etc/resolv.conf"))?;
    if resolv_conf.ends_with("stub-resolv.conf") {
        desired.set_default(Key::of(&["resolvConf"]), "/run/systemd/resolve/resolv.conf");
    }
    Ok(())
}

fn reserve(desired: &mut DesiredProgram<'_>, hardware: &Hardware) {
    let config = desired.final_config();

    // Counts that the kubelet would refuse are for the checks to report.
    let counts = json!({"maxPods": config["maxPods"], "podsPerCore": config["podsPerCore"]});
    let pods = allocate(hardware, &counts).map_or(DEFAULT_MAX_PODS, |it| it.capacity.pods);
    let reservations = default_reservations(hardware, pods);

    // The Static memory policy needs the sum to match reservedMemory exactly.
    let memory_is_fixed = config["memoryManagerPolicy"] == "Static";
    for (section, amounts) in [
        ("kubeReserved", reservations.kube),
        ("systemReserved", reservations.system),
    ] {
        for (resource, amount) in amounts {
            if resource != "memory" || !memory_is_fixed {
                desired.set_default(Key::of(&[section, &resource]), amount);
            }
        }
    }
}

/// One threshold alone would switch the others off: see the note on `evictionHard` in
/// <https://kubernetes.io/docs/tasks/administer-cluster/kubelet-config-file/>.
fn keep_eviction_defaults(desired: &mut DesiredProgram<'_>) {
    let mut keys = desired.keys.iter();
    let sets_threshold = keys.any(|(key, _)| key.first() == "evictionHard");
    if !sets_threshold || desired.baseline.settings.get(&["evictionHard"]).is_some() {
        return;
    }

    for (signal, threshold) in DEFAULT_EVICTION {
        desired.set_default(Key::of(&["evictionHard", signal]), threshold);
    }
}

/// Gives the kubelet a file if it has keys to take and none yet, and gives the file its header.
fn ensure_config_file(desired: &mut DesiredProgram<'_>, context: &KubeletContext<'_>) {
    let adopted = context.adopted;
    let baseline = desired.baseline;
    let mut keys = desired.keys.iter();
    if adopted && keys.all(|(key, value)| has_value(baseline, key, value)) {
        return;
    }

    if baseline.config_path.is_none() {
        desired.set_flag("config", USUAL_CONFIG);

        // Having a file changes these defaults, which would lock out whatever calls this kubelet
        // now.
        if adopted {
            for (key, value) in flags_only_defaults() {
                desired.set_default(key, value);
            }
            keep_eviction_off(desired, context);
        }
    }

    let header = [
        (Key::of(&["apiVersion"]), API_VERSION.into()),
        (Key::of(&["kind"]), KIND.into()),
    ];
    desired.keys.splice(0..0, header);
}

/// A kubelet with only flags has no hard thresholds, and a file would bring it the default ones.
fn keep_eviction_off(desired: &mut DesiredProgram<'_>, context: &KubeletContext<'_>) {
    let version = context.version.or(desired.baseline.image_version());

    // One that already runs with such a file keeps those thresholds.
    let written = context.owned.files.get(Path::new(USUAL_CONFIG));
    let has_defaults = written.is_some_and(|file| !file.text.contains("evictionHard"));

    if !has_defaults && !has_thresholds_without_file(version) {
        desired.set_default(Key::of(&["evictionHard"]), json!({}));
    }
}
