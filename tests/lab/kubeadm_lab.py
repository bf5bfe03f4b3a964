"""Joins a machine to the lab's API server with real kubeadm, under a waiting agent."""

import json

from node_lab import NODE_NAME, Kube, Machine, wait_for
from profile_lab import pids

# As kubeadm's package has it.
DROP_IN = """[Service]
Environment="ACCESS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--kubeconfig=/etc/kubernetes/kubelet.conf"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart={kubelet} $ACCESS --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
"""
DROP_IN_PATH = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf"
# kubeadm's preflight demands the sysctl, so the join shows that it was set in time.
PROFILE = """
kubelet.wait_for_join = true
kubelet.config.maxPods = 200
kubelet.flags.node-labels = "rack=r12"
kernel.sysctl.net.ipv4.ip_forward = 1
"""
CLUSTER_CONFIG = {
    "apiVersion": "kubeadm.k8s.io/v1beta4",
    "kind": "ClusterConfiguration",
    "kubernetesVersion": "v1.34.3",
}
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
    "cgroupDriver": "systemd",
    "clusterDNS": ["10.96.0.10"],
    "rotateCertificates": True,
    "staticPodPath": "/etc/kubernetes/manifests",
}


def _prepare_cluster(kube: Kube) -> None:
    """What `kubeadm init` leaves for the nodes that join."""
    for name, key, contents in [
        ("kubeadm-config", "ClusterConfiguration", CLUSTER_CONFIG),
        ("kubelet-config", "kubelet", KUBELET_CONFIG),
    ]:
        made = {"metadata": {"name": name}, "data": {key: json.dumps(contents)}}
        kube.request("POST", "/api/v1/namespaces/kube-system/configmaps", made)

    kube.kubectl(
        "create", "clusterrole", "join", "--verb=get", "--resource=configmaps,nodes"
    )
    binding = ["join", "--clusterrole=join", "--group=system:bootstrappers"]
    kube.kubectl("create", "clusterrolebinding", *binding)


def _is_awaiting_join(machine: Machine) -> bool:
    status = machine.run("plimsoll status --output json", check=False).stdout
    return "AwaitingJoin" in status


def join_command(machine: Machine, kube: Kube, server: str) -> list[str]:
    """Prepares the cluster and the machine. `server` is the API server's URL from there."""
    _prepare_cluster(kube)

    cluster = {"server": server, "certificate-authority": "/ca.crt"}
    discovery = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "", "cluster": cluster}],
    }
    machine.write("/ca.crt", kube.ca)
    machine.write("/discovery.conf", json.dumps(discovery))

    return [
        "kubeadm",
        "join",
        "--discovery-file=/discovery.conf",
        f"--tls-bootstrap-token={kube.bootstrap_token}",
        "--ignore-preflight-errors=SystemVerification",
    ]


def join(machine: Machine, kube: Kube, server: str) -> None:
    """Runs that command once the agent says that it waits, and waits for the Node."""
    wait_for("the agent to wait", lambda: _is_awaiting_join(machine))
    assert pids(machine)["kubelet"] == 0

    machine.run(*join_command(machine, kube, server))
    wait_for("the Node", lambda: kube.node(NODE_NAME))


def wait_until_adopted(machine: Machine, kube: Kube) -> None:
    """Until the Node has what PROFILE declares. It must get no default beside that."""
    wait_for("the label", lambda: kube.node()["metadata"]["labels"].get("rack"), 600)
    wait_for("the key", lambda: kube.node()["status"]["capacity"]["pods"] == "200")
    assert "kubeReserved" not in machine.output("cat /var/lib/kubelet/config.yaml")
