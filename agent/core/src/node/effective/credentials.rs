//! The files with which a kubelet shows a cluster who it is, and what they say of its join.
//!
//! See <https://kubernetes.io/docs/reference/access-authn-authz/kubelet-tls-bootstrapping/>.

use std::path::{Path, PathBuf};

use super::kubelet::root_directory;
use super::program::Program;
use crate::Failure;
use crate::machine::Files;

/// Where kubeadm has the kubelet keep its kubeconfig.
pub(in crate::node) const USUAL_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

/// With no unit, or flags that a script hides, the usual file is the best guess.
pub(in crate::node) fn kubeconfig(kubelet: &Program) -> Option<&Path> {
    let guess = (!kubelet.flags_are_known()).then_some(USUAL_KUBECONFIG);
    kubelet.flag_value("kubeconfig").or(guess).map(Path::new)
}

/// A certificate that the kubelet has got for itself: `role` is `client` or `server`.
pub(in crate::node) fn issued_certificate(kubelet: &Program, role: &str) -> PathBuf {
    let directory = match kubelet.flag_value("cert-dir") {
        Some(directory) => directory.into(),
        None => root_directory(kubelet).join("pki"),
    };
    directory.join(format!("kubelet-{role}-current.pem"))
}

/// A kubelet writes its kubeconfig before it has its certificate. So while a bootstrap kubeconfig
/// is there, only the certificate shows that the join is over.
pub(in crate::node) fn has_joined(files: &dyn Files, kubelet: &Program) -> Result<bool, Failure> {
    let Some(kubeconfig) = kubeconfig(kubelet) else {
        return Ok(false);
    };
    if !files.exists(kubeconfig)? {
        return Ok(false);
    }

    match kubelet.flag_value("bootstrap-kubeconfig").map(Path::new) {
        Some(bootstrap) if files.exists(bootstrap)? => {
            files.exists(&issued_certificate(kubelet, "client"))
        }
        _ => Ok(true),
    }
}

/// The files that come or go as [`has_joined`] becomes true.
pub(in crate::node) fn signs_of_join(kubelet: &Program) -> Vec<PathBuf> {
    let kubeconfig = kubeconfig(kubelet).unwrap_or(Path::new(USUAL_KUBECONFIG));
    let mut paths = vec![kubeconfig.into(), issued_certificate(kubelet, "client")];
    paths.extend(kubelet.flag_value("bootstrap-kubeconfig").map(Into::into));
    paths
}
