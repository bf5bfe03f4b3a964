//! This machine's Node, reached with the kubelet's own credential.

use plimsoll_core::capacity::Policy;
use plimsoll_core::node::KubeletSetup;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::http::escape;
use plimsoll_remote::kube::{Kube, Patch};
use serde_json::Value;

pub struct OwnNode {
    kube: Kube,
    name: String,
}

impl OwnNode {
    /// Sends nothing.
    pub fn find(policy: &Policy, kubelet: &KubeletSetup) -> Result<Self, Failure> {
        let kubeconfig = policy
            .kubeconfig
            .as_ref()
            .or(kubelet.kubeconfig.as_ref())
            .ok_or_else(|| {
                Failure::new(
                    Reason::NoKubeconfig,
                    "found no kubeconfig for this node; set `kubeconfig` under [capacity]",
                )
            })?;
        if policy.kubeconfig.is_none() && !kubeconfig.exists() {
            return Err(Failure::cannot(
                Reason::KubeletNotJoined,
                "read",
                kubeconfig.display(),
                "the kubelet has not joined",
            ));
        }
        let kube = Kube::from_kubeconfig(kubeconfig)?;
        // The certificate outranks the host name: a cloud provider may have named the Node otherwise.
        let name = policy
            .node_name
            .clone()
            .or_else(|| kube.node_name())
            .unwrap_or_else(|| {
                let hostname = || {
                    nix::unistd::gethostname()
                        .unwrap_or_default()
                        .to_string_lossy()
                        .into_owned()
                };
                kubelet
                    .hostname_override
                    .clone()
                    .unwrap_or_else(hostname)
                    .trim()
                    .to_lowercase()
            });
        Ok(Self { kube, name })
    }

    /// From the API server's cache, which spares etcd a read for each node at each tick.
    pub async fn read(&self) -> Result<Value, Failure> {
        let found = self
            .kube
            .get(&format!("{}?resourceVersion=0", self.path()))
            .await;
        found
            .map_err(|error| error.cannot("read the Node", &self.name))?
            .ok_or_else(|| {
                Failure::cannot(
                    Reason::NodeNotRegistered,
                    "read the Node",
                    &self.name,
                    "the kubelet has not registered it",
                )
            })
    }

    /// Gives the Node as it is afterwards.
    pub async fn patch_status(&self, patch: &Value) -> Result<Value, Failure> {
        let patched = self
            .kube
            .patch(&format!("{}/status", self.path()), Patch::Strategic, patch)
            .await;
        patched.map_err(|error| error.cannot("update the Node", &self.name))
    }

    fn path(&self) -> String {
        format!("/api/v1/nodes/{}", escape(&self.name))
    }
}
