//! What the profile wants of the kubelet.

use std::path::Path;

use serde_json::{Value, json};

use super::spec::{KubeletSpec, Reservations};
use super::wishes::{WholeFile, Wishes};
use crate::Failure;
use crate::capacity::{Hardware, allocate, default_reservations};
use crate::machine::Files;
use crate::node::effective::kubelet::{
    API_VERSION, DEFAULT_EVICTION, FLAGS_ONLY_DEFAULTS, USUAL_CONFIG, root_directory,
};
use crate::node::{Key, Version};

pub(super) const MANIFESTS: &str = "/etc/kubernetes/manifests";
const CA_FILE: &str = "/etc/kubernetes/pki/ca.crt";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";

pub(super) struct Setting<'a> {
    pub files: &'a dyn Files,
    pub hardware: &'a Hardware,
    pub version: Option<Version>,
    /// Someone else set this kubelet up, so it gets nothing that was not asked for.
    pub adopted: bool,
}

pub(super) fn wish(
    wishes: &mut Wishes<'_>,
    spec: &KubeletSpec,
    setting: &Setting<'_>,
) -> Result<(), Failure> {
    join(wishes, spec, setting)?;
    if !setting.adopted {
        access(wishes, setting.files)?;
        defaults(wishes, setting)?;
    }
    let usual = if setting.adopted {
        Reservations::None
    } else {
        Reservations::Measured
    };
    if spec.reservations.unwrap_or(usual) == Reservations::Measured {
        reserve(wishes, setting.hardware);
    }
    // One threshold alone would switch the others off.
    if wishes
        .keys
        .iter()
        .any(|(key, _)| key.first() == "evictionHard")
        && wishes.base.settings.get(&["evictionHard"]).is_none()
    {
        DEFAULT_EVICTION
            .iter()
            .for_each(|(signal, value)| wishes.default(Key::of(&["evictionHard", signal]), *value));
    }
    give_a_file(wishes, setting.adopted);
    Ok(())
}

pub(super) fn use_endpoint(wishes: &mut Wishes<'_>, socket: &Path, version: Option<Version>) {
    let endpoint = format!("unix://{}", socket.display());
    match version {
        Some(version) if version < Version(1, 27) => {
            wishes.need_flag("container-runtime-endpoint", endpoint);
            if version < Version(1, 24) {
                wishes.need_flag("container-runtime", "remote");
            }
        }
        _ => wishes.need(Key::of(&["containerRuntimeEndpoint"]), endpoint),
    }
}

fn join(wishes: &mut Wishes<'_>, spec: &KubeletSpec, setting: &Setting<'_>) -> Result<(), Failure> {
    let join = &spec.join;
    if !join.cluster_dns.is_empty() {
        wishes.need(Key::of(&["clusterDNS"]), join.cluster_dns.clone());
        wishes.default(Key::of(&["clusterDomain"]), "cluster.local");
    }
    if let Some(name) = &join.node_name {
        wishes.need_flag("hostname-override", name);
    }
    let (Some(kubeconfig), Some(authority)) = (join.bootstrap_kubeconfig(), &join.ca_cert) else {
        return Ok(());
    };
    let client_ca = Key::of(&["authentication", "x509", "clientCAFile"]);
    wishes.default(client_ca, CA_FILE);
    // Without rotation, the kubelet does not even start until the API server answers.
    wishes.default(Key::of(&["rotateCertificates"]), true);
    let path_of = |flag, usual: &str| wishes.flag_outcome(flag).unwrap_or(usual).to_owned();
    let (own, bootstrap) = (
        path_of("kubeconfig", KUBECONFIG),
        path_of("bootstrap-kubeconfig", BOOTSTRAP_KUBECONFIG),
    );
    let certificates = wishes
        .flag_outcome("cert-dir")
        .map_or_else(|| root_directory(wishes.base).join("pki"), Into::into);
    // Once it has its certificate, a new token is no reason to restart it.
    let restarts = !setting
        .files
        .exists(&certificates.join("kubelet-client-current.pem"))?;
    wishes.files.push(WholeFile {
        path: CA_FILE.into(),
        contents: authority.clone(),
        secret: false,
        restarts: true,
    });
    wishes.files.push(WholeFile {
        path: bootstrap.as_str().into(),
        contents: kubeconfig,
        secret: true,
        restarts,
    });
    wishes.need_flag("kubeconfig", own);
    wishes.need_flag("bootstrap-kubeconfig", bootstrap);
    Ok(())
}

/// A kubelet with no cluster has nobody to ask about its callers, so it lets none in.
fn access(wishes: &mut Wishes<'_>, files: &dyn Files) -> Result<(), Failure> {
    let flags = ["kubeconfig", "bootstrap-kubeconfig"];
    let mut in_cluster = wishes.flags.iter().any(|(name, _)| name == "kubeconfig");
    for path in flags.iter().filter_map(|flag| wishes.flag_outcome(flag)) {
        in_cluster |= files.exists(Path::new(path))?;
    }
    // Joining is not undone by dropping the token from the configuration.
    if !in_cluster
        && wishes.flag_outcome("kubeconfig").is_none()
        && files.exists(Path::new(KUBECONFIG))?
    {
        wishes.need_flag("kubeconfig", KUBECONFIG);
        in_cluster = true;
    }
    let [anonymous, webhook, mode] = [0, 1, 2].map(|row| Key::of(FLAGS_ONLY_DEFAULTS[row].0));
    wishes.default(anonymous, false);
    if in_cluster {
        wishes.default(webhook, true);
        wishes.default(mode, "Webhook");
        if files.exists(Path::new(CA_FILE))? {
            wishes.default(
                Key::of(&["authentication", "x509", "clientCAFile"]),
                CA_FILE,
            );
            wishes.default(Key::of(&["rotateCertificates"]), true);
        }
    } else {
        wishes.need(webhook, false);
        wishes.need(mode, "AlwaysAllow");
        // A packaged unit names the files that `kubeadm join` would write, and fails without them.
        for flag in flags
            .into_iter()
            .filter(|flag| wishes.base.flag_value(flag).is_some())
        {
            wishes.need_flag(flag, "");
        }
    }
    Ok(())
}

fn defaults(wishes: &mut Wishes<'_>, setting: &Setting<'_>) -> Result<(), Failure> {
    wishes.default(Key::of(&["staticPodPath"]), MANIFESTS);
    if setting.hardware.swap_bytes > 0 {
        wishes.default(Key::of(&["failSwapOn"]), false);
    }
    // systemd-resolved's stub listens on the node's loopback, which pods cannot reach.
    if setting
        .files
        .resolve(Path::new("/etc/resolv.conf"))?
        .ends_with("stub-resolv.conf")
    {
        wishes.default(Key::of(&["resolvConf"]), "/run/systemd/resolve/resolv.conf");
    }
    Ok(())
}

fn reserve(wishes: &mut Wishes<'_>, hardware: &Hardware) {
    let merged = wishes.merged();
    let counts = json!({"maxPods": merged["maxPods"], "podsPerCore": merged["podsPerCore"]});
    let pods = allocate(hardware, &counts).map_or(110, |allocation| allocation.capacity.pods);
    let reservations = default_reservations(hardware, pods);
    // The Static memory policy needs the sum to match reservedMemory exactly.
    let memory_is_fixed = merged["memoryManagerPolicy"] == "Static";
    for (section, amounts) in [
        ("kubeReserved", reservations.kube),
        ("systemReserved", reservations.system),
    ] {
        for (resource, amount) in amounts
            .into_iter()
            .filter(|(resource, _)| !(memory_is_fixed && resource == "memory"))
        {
            wishes.default(Key::of(&[section, &resource]), amount);
        }
    }
}

fn give_a_file(wishes: &mut Wishes<'_>, adopted: bool) {
    let base = wishes.base;
    if adopted && wishes.keys.iter().all(|(key, value)| base.has(key, value)) {
        return;
    }
    if base.config_path.is_none() {
        wishes.need_flag("config", USUAL_CONFIG);
        // Having a file changes these defaults, which would lock out whatever talks to this kubelet now.
        for (key, value) in FLAGS_ONLY_DEFAULTS.into_iter().filter(|_| adopted) {
            wishes.default(
                Key::of(key),
                serde_json::from_str::<Value>(value).unwrap_or_default(),
            );
        }
    }
    let header = [
        ("apiVersion", API_VERSION),
        ("kind", "KubeletConfiguration"),
    ]
    .map(|(name, value)| (Key::of(&[name]), value.into()));
    wishes.keys.splice(0..0, header);
}
