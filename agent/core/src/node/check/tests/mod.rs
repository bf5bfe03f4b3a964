//! Each test spoils one thing on a node that works, and looks at the findings.

mod containerd;
mod docker;
mod kubelet;
mod kubelet_machine;
mod kubelet_releases;
mod units;

use crate::capacity::Hardware;
use crate::machine::fake::FakeMachine;
use crate::node::{Finding, HostFacts, NodeConfig, Versions, check};

const HEAD: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
const KUBELET: &str = "/var/lib/kubelet/config.yaml";
const KUBELET_ENVIRONMENT: &str = "/etc/default/kubelet";
const CONTAINERD: &str = "/etc/containerd/config.toml";
const DAEMON: &str = "/etc/docker/daemon.json";
const DOCKER_UNIT: &str = "/lib/systemd/system/docker.service";

/// containerd's table for runc, in layout 2.
const SYSTEMD_RUNC: &str = r#"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
"#;

struct TestNode {
    machine: FakeMachine,
    hardware: Hardware,
    versions: Versions,
}

impl TestNode {
    /// A kubeadm node that works.
    fn new() -> Self {
        let unit = "[Service]\n\
                    EnvironmentFile=-/etc/default/kubelet\n\
                    ExecStart=/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf \
                    --config /var/lib/kubelet/config.yaml $KUBELET_EXTRA_ARGS\n";
        let node = Self {
            machine: FakeMachine::with(&[
                ("/lib/systemd/system/kubelet.service", unit),
                ("/etc/kubernetes/kubelet.conf", ""),
                ("/usr/bin/kubelet", ""),
                ("/usr/bin/dockerd", ""),
            ]),
            hardware: Hardware {
                cgroup_version: Some(2),
                ..Hardware::sized(4, 8 << 30)
            },
            versions: Versions::default(),
        };

        node.kubelet_version("1.34")
            .containerd_version("1.7")
            .docker_version("27.3")
            .kubelet_keys("cgroupDriver: systemd")
            .file(CONTAINERD, &format!("version = 2\n{SYSTEMD_RUNC}"))
    }

    fn file(mut self, path: &str, text: &str) -> Self {
        self.machine.put(path, text);
        self
    }

    /// Replaces all of the kubelet's file but its header.
    fn kubelet_keys(self, keys: &str) -> Self {
        self.file(KUBELET, &format!("{HEAD}{keys}\n"))
    }

    fn kubelet_flags(self, flags: &str) -> Self {
        let environment = format!("KUBELET_EXTRA_ARGS={flags}\n");
        self.file(KUBELET_ENVIRONMENT, &environment)
    }

    /// An empty one is unknown.
    fn kubelet_version(mut self, version: &str) -> Self {
        self.versions.kubelet = version.parse().ok();
        self
    }

    fn containerd_version(mut self, version: &str) -> Self {
        self.versions.containerd = version.parse().ok();
        self
    }

    fn docker_version(mut self, version: &str) -> Self {
        self.versions.docker = version.parse().ok();
        self
    }

    fn findings(&self) -> Vec<Finding> {
        self.findings_if(true)
    }

    /// Unless it is `live`, the node is an offline root.
    fn findings_if(&self, live: bool) -> Vec<Finding> {
        let node = NodeConfig::read(&self.machine, self.versions).unwrap();
        let facts = HostFacts {
            hardware: &self.hardware,
            hardware_is_the_nodes: true,
            live,
        };
        check(&self.machine, &node, facts).unwrap()
    }

    fn first_finding(&self) -> Finding {
        self.findings().remove(0)
    }

    /// Errors by their code, and warnings by theirs with a `?`.
    fn codes(&self) -> String {
        let mut codes = Vec::new();
        for finding in self.findings() {
            let mark = if finding.is_error() { "" } else { "?" };
            codes.push(format!("{}{mark}", finding.code));
        }
        codes.join(" ")
    }
}
