//! Decides which Node is this machine's, and with which credential it is reached.

use std::path::Path;

use crate::{Failure, Reason};

/// The kubeconfig from `[capacity]`, else the kubelet's. `is_absent` is asked only about the
/// kubelet's, which the kubelet writes when it joins.
pub fn choose_kubeconfig<'a>(
    configured: Option<&'a Path>,
    of_kubelet: Option<&'a Path>,
    is_absent: fn(&Path) -> bool,
) -> Result<&'a Path, Failure> {
    match (configured, of_kubelet) {
        (Some(path), _) => Ok(path),
        (None, Some(path)) if is_absent(path) => Err(Failure::cannot(
            Reason::KubeletNotJoined,
            "read",
            path.display(),
            "the kubelet has not joined",
        )),
        (None, Some(path)) => Ok(path),
        (None, None) => Err(Failure::new(
            Reason::NoKubeconfig,
            "found no kubeconfig for this node; set `kubeconfig` under [capacity]",
        )),
    }
}

/// What may name the Node, in order of precedence. The host name comes after all of them.
#[derive(Default)]
pub struct NodeNameSources<'a> {
    /// `node_name` in `[capacity]`.
    pub configured: Option<&'a str>,
    /// It outranks the host name, since a cloud provider may have named the Node otherwise.
    pub certificate: Option<&'a str>,
    /// The kubelet's `--hostname-override`.
    pub hostname_override: Option<&'a str>,
}

impl NodeNameSources<'_> {
    /// The Node's name. A host name is trimmed and put in lower case, as by `GetHostname`:
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/component-helpers/node/util/hostname.go>
    pub fn choose(&self, hostname: fn() -> Result<String, Failure>) -> Result<String, Failure> {
        if let Some(name) = self.configured.or(self.certificate) {
            return Ok(name.to_owned());
        }

        let name = match self.hostname_override {
            Some(name) if !name.is_empty() => name.to_owned(),
            _ => hostname()?,
        };
        Ok(name.trim().to_lowercase())
    }
}

/// Whether a failure to reach the Node only means that there is none to reach: the kubelet is
/// standalone, or is part of the way through an ordinary join.
pub fn means_no_node(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::NoKubeconfig | Reason::KubeletNotJoined | Reason::NodeNotRegistered
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unreadable_hostname() -> Result<String, Failure> {
        Err(Failure::new(Reason::ReadFailed, "no host name"))
    }

    #[test]
    fn a_kubelet_that_is_standalone_or_has_not_joined_is_no_trouble() {
        let path = Path::new("kubelet.conf");

        let standalone = choose_kubeconfig(None, None, |_| false).unwrap_err();
        let joining = choose_kubeconfig(None, Some(path), |_| true).unwrap_err();

        assert_eq!(standalone.reason, Reason::NoKubeconfig);
        assert_eq!(joining.reason, Reason::KubeletNotJoined);
        assert!(means_no_node(&standalone) && means_no_node(&joining));
        assert!(!means_no_node(&Failure::new(Reason::Unreachable, "")));
    }

    #[test]
    fn a_configured_kubeconfig_is_used_even_if_it_is_absent() {
        let configured = Path::new("ours");
        let chosen = choose_kubeconfig(Some(configured), Some(Path::new("theirs")), |_| true);
        assert_eq!(chosen, Ok(configured));
    }

    #[test]
    fn each_source_of_the_name_outranks_the_next() {
        let mut sources = NodeNameSources::default();
        assert_eq!(sources.choose(|| Ok("Host\n".into())).unwrap(), "host");

        sources.hostname_override = Some("");
        assert_eq!(sources.choose(|| Ok("host".into())).unwrap(), "host");

        sources.hostname_override = Some(" Override");
        assert_eq!(sources.choose(unreadable_hostname).unwrap(), "override");

        sources.certificate = Some("certificate");
        assert_eq!(sources.choose(unreadable_hostname).unwrap(), "certificate");

        sources.configured = Some("configured");
        assert_eq!(sources.choose(unreadable_hostname).unwrap(), "configured");
    }

    #[test]
    fn a_host_name_that_cannot_be_read_is_not_an_empty_name() {
        let chosen = NodeNameSources::default().choose(unreadable_hostname);
        assert_eq!(chosen, unreadable_hostname());
    }
}
