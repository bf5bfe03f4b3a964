"""Follows docs/walkthrough-worker.md, in a guest that real kubeadm has joined."""

import kubeadm_lab
import pytest
from agent_lab import KUBELET_CONFIG, settled_status
from manual_lab import TIME, MachineShell, Reader
from node_lab import SCRIPTS, wait_for
from profile_lab import UNIT, pids, pod_is_running, start_pod, workloads

pytestmark = pytest.mark.guest

CONTAINERD = "/etc/containerd/config.toml"


def join_without_plimsoll(guest, kube):
    guest.put(SCRIPTS / f"guest-files/configured{CONTAINERD}", CONTAINERD)
    drop_in = kubeadm_lab.DROP_IN.format(kubelet="/usr/local/bin/kubelet")
    guest.write(kubeadm_lab.DROP_IN_PATH, drop_in)
    guest.run("modprobe br_netfilter; echo 1 >/proc/sys/net/ipv4/ip_forward")
    guest.run("systemctl daemon-reload; systemctl enable kubelet")
    guest.run("systemctl enable --now containerd")

    guest.run(*kubeadm_lab.join_command(guest, kube, kube.guest_url))
    wait_for("the Node", kube.node)
    start_pod(kube)
    wait_for("a running pod", lambda: pod_is_running(kube))


def test_a_worker_is_taken_over_and_a_bad_change_is_rolled_back(boot_guest, kube):
    guest = boot_guest(kubelet="bare", docker=False)
    join_without_plimsoll(guest, kube)
    programs, pods = pids(guest), workloads(guest)

    # As the package does, with no configuration.
    guest.put(UNIT, "/etc/systemd/system/plimsoll.service")
    guest.run("systemctl enable --now plimsoll")
    settled_status(guest)

    shell = MachineShell(guest)
    reader = Reader("walkthrough-worker.md", shell, varying=[TIME])
    reader.through("plimsoll apply")
    assert pids(guest) == programs

    reader.through("systemctl reload")
    settled_status(guest)
    reader.finish()

    # The kubelet may take some seconds more to stop the last throw-away pod.
    wait_for("only the first pod's processes", lambda: workloads(guest) == pods)
    assert kube.node()["status"]["capacity"]["pods"] == "200"

    guest.run("sed", "-i", "s/^maxPods: 200/maxPods: 50/", KUBELET_CONFIG)
    repaired = ("grep", "-x", "maxPods: 200", KUBELET_CONFIG)
    wait_for("the agent to undo an edit", lambda: guest.succeeds(*repaired))
