//! Whether the kubelet's release and containerd's go together.
//!
//! See "Kubernetes Support" in <https://github.com/containerd/containerd/blob/main/RELEASES.md>.

use crate::Reason;
use crate::node::effective::{NodeConfig, Program};
use crate::node::{Component, Finding, Version};

/// Releases of Kubernetes, newest first, each with the oldest containerd that is tested with it.
const OLDEST_TESTED: [(Version, Version); 4] = [
    (Version(1, 37), Version(2, 3)),
    (Version(1, 36), Version(2, 2)),
    (Version(1, 35), Version(1, 7)),
    (Version(1, 26), Version(1, 6)),
];
/// Planned to refuse a runtime that cannot name its cgroup driver, as containerd 1.x cannot.
const NEEDS_RUNTIME_CONFIG: Version = Version(1, 38);
/// The first kubelet that speaks CRI v1, which is all that containerd 2 serves.
const SPEAKS_CRI_V1: Version = Version(1, 23);

/// `runtime` is the program that runs the kubelet's pods.
pub(super) fn finding(node: &NodeConfig, runtime: &Program) -> Option<Finding> {
    if runtime.component != Component::Containerd {
        return None;
    }
    let kubelet = node.versions.kubelet?;
    let containerd = node.versions.containerd?;
    let at = runtime.place_of(&[""]);

    if kubelet < SPEAKS_CRI_V1 && containerd.0 >= 2 {
        let message =
            format!("kubelet {kubelet} needs CRI v1alpha2, which containerd 2 has dropped");
        let fix = "upgrade the kubelet, or use containerd 1.7";
        return Some(Finding::error(Reason::VersionSkew, &at, message, fix));
    }

    let (_, oldest) = OLDEST_TESTED
        .into_iter()
        .find(|(since, _)| kubelet >= *since)?;
    if containerd >= oldest {
        return None;
    }

    let lacks_cri_v1 = containerd < Version(1, 6);
    let problem = if lacks_cri_v1 {
        "needs CRI v1, and so does not start with"
    } else if kubelet >= NEEDS_RUNTIME_CONFIG && containerd.0 < 2 {
        "is planned to refuse"
    } else {
        "is not tested with"
    };
    let message = format!("kubelet {kubelet} {problem} containerd {containerd}");
    let fix = format!("upgrade containerd to {oldest} or later");
    Some(Finding::error(Reason::VersionSkew, &at, message, fix).error_if(lacks_cri_v1))
}
