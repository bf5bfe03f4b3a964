//! This machine's Node, reached with the kubelet's own credential.

use std::sync::Arc;

use plimsoll_core::capacity::CapacityPolicy;
use plimsoll_core::capacity::own_node::{NodeNameSources, choose_kubeconfig};
use plimsoll_core::fleet::{GRANT, is_out_for_rollout};
use plimsoll_core::kubernetes::NodeObject;
use plimsoll_core::node::KubeletSetup;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::http::escape;
use plimsoll_remote::kube::{Kube, NodeWatch, PatchType};
use serde_json::Value;

/// A client for one Node.
pub struct OwnNodeClient {
    kube: Arc<Kube>,
    name: String,
}

impl OwnNodeClient {
    /// Finds the credential and the Node's name. Sends nothing.
    pub fn find(policy: &CapacityPolicy, kubelet: &KubeletSetup) -> Result<Self, Failure> {
        // A file that cannot be looked at is not absent: reading it gives the real cause.
        let kubeconfig = choose_kubeconfig(
            policy.kubeconfig.as_deref(),
            kubelet.kubeconfig.as_deref(),
            |path| matches!(path.try_exists(), Ok(false)),
        )?;
        let kube = Arc::new(Kube::without_plugins(kubeconfig)?);

        let in_certificate = kube.node_name();
        let sources = NodeNameSources {
            configured: policy.node_name.as_deref(),
            certificate: in_certificate.as_deref(),
            hostname_override: kubelet.hostname_override.as_deref(),
        };
        let name = sources.choose(hostname)?;

        Ok(Self { kube, name })
    }

    /// From the API server's cache, which spares etcd a read for each node at each tick. That
    /// cache can be of any age, so a grant that it shows may have been taken back, and is read again.
    pub async fn read(&self) -> Result<NodeObject, Failure> {
        let path = self.path();
        let cached = self.get(&format!("{path}?resourceVersion=0")).await?;

        if is_out_for_rollout(&cached) {
            return self.get(&path).await;
        }
        Ok(cached)
    }

    async fn get(&self, path: &str) -> Result<NodeObject, Failure> {
        match self.kube.get(path).await {
            Ok(Some(node)) => NodeObject::parse(&node),
            Ok(None) => Err(Failure::cannot(
                Reason::NodeNotRegistered,
                "read the Node",
                &self.name,
                "the kubelet has not registered it",
            )),
            Err(error) => Err(error.cannot("read the Node", &self.name)),
        }
    }

    /// Begins to keep a copy of the Node.
    pub fn watch(&self) -> NodeWatch {
        NodeWatch::start(self.kube.clone(), Some(&self.name))
    }

    /// The watch's copy, if it has one. It may be minutes old, so a grant is never taken from it.
    pub fn idle_node(&self, watch: &NodeWatch) -> Option<NodeObject> {
        let copy = watch.node(&self.name);
        copy.filter(|node| node.annotation(GRANT).is_none())
    }

    /// Whether both reach the same Node, with the same credential.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.name == other.name && self.kube.is_same_as(&other.kube)
    }

    /// Gives the Node as it is afterwards.
    pub async fn patch_status(&self, patch: &Value) -> Result<NodeObject, Failure> {
        let path = format!("{}/status", self.path());
        let patched = self.kube.patch(&path, PatchType::Strategic, patch).await;
        let patched = patched.map_err(|error| error.cannot("update the Node", &self.name))?;
        NodeObject::parse(&patched)
    }

    fn path(&self) -> String {
        format!("/api/v1/nodes/{}", escape(&self.name))
    }
}

fn hostname() -> Result<String, Failure> {
    let name = nix::unistd::gethostname()
        .map_err(|error| Failure::cannot(Reason::ReadFailed, "read", "the host name", error))?;
    Ok(name.to_string_lossy().into_owned())
}
