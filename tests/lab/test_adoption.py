"""A node that real kubeadm joins, and that plimsoll then adopts."""

import json

import kubeadm_lab
import pytest
from agent_lab import GUEST_CONFIG, settled_status, start_unit
from node_lab import SCRIPTS, wait_for
from profile_lab import CONFIG, pids, pod_is_running, start_pod, workloads

pytestmark = pytest.mark.guest

CONTAINERD = "/etc/containerd/config.toml"


def capacity(kube):
    return kube.node()["status"]["capacity"]


def changes_of_apply(guest):
    states = json.loads(guest.output("plimsoll apply --output json"))["local"]
    return [state["comment"] for state in states.values() if state["changes"]]


def start_a_waiting_agent(guest, more_config=""):
    guest.put(SCRIPTS / f"guest-files/configured{CONTAINERD}", CONTAINERD)
    drop_in = kubeadm_lab.DROP_IN.format(kubelet="/usr/local/bin/kubelet")
    guest.write(kubeadm_lab.DROP_IN_PATH, drop_in)
    guest.run("systemctl daemon-reload; systemctl enable --now containerd")
    start_unit(guest, GUEST_CONFIG + kubeadm_lab.PROFILE + more_config)


def join_under_the_agent(guest, kube):
    start_a_waiting_agent(guest)
    kubeadm_lab.join(guest, kube, kube.guest_url)
    start_pod(kube)
    kubeadm_lab.wait_until_adopted(guest, kube)
    settled_status(guest)


def take_over_afresh(guest, kube):
    """As if plimsoll had never run here, and with no agent."""
    wait_for("a running pod", lambda: pod_is_running(kube))
    guest.run(f"systemctl stop plimsoll; rm -r /var/lib/plimsoll {CONFIG}")
    before = pids(guest), workloads(guest)

    guest.run(f"plimsoll adopt >{CONFIG}")
    assert "maxPods = 200" in guest.output("cat", CONFIG)

    changes = changes_of_apply(guest)
    assert all(change.startswith("enable ") for change in changes), changes
    assert (pids(guest), workloads(guest)) == before


def drop_the_label_and_add_huge_pages(guest, kube):
    """With a taint, which is refused until the Node has it."""
    before = workloads(guest)
    guest.run(
        "sed",
        "-i",
        's/^node-labels = .*/register-with-taints = "db:NoSchedule"/',
        CONFIG,
    )
    assert (
        "TaintsNotApplied"
        in guest.run("plimsoll apply --output json", check=False).stdout
    )

    kube.kubectl("taint", "node", "guest", "db:NoSchedule")
    guest.run(f"printf '[verify]\\nhold_seconds = 3\\n' >>{CONFIG}")
    changes_of_apply(guest)
    assert "rack" not in kube.node()["metadata"]["labels"]

    guest.run("echo 16 >/proc/sys/vm/nr_hugepages")
    assert "restart kubelet.service" in changes_of_apply(guest)
    wait_for("the huge pages", lambda: capacity(kube)["hugepages-2Mi"] == "32Mi")
    assert workloads(guest) == before


def test_kubeadm_joins_a_managed_image_and_a_busy_node_is_adopted(boot_guest, kube):
    guest = boot_guest(kubelet="bare", docker=False)

    join_under_the_agent(guest, kube)
    take_over_afresh(guest, kube)
    drop_the_label_and_add_huge_pages(guest, kube)

    assert "NodeStale" not in guest.output("plimsoll check")
    guest.run("cd /usr/local/bin; mv kubelet kubelet.old; cp kubelet.old kubelet")
    assert "has been replaced" in guest.output("plimsoll check")


def test_short_hardware_cannot_join_but_a_joined_kubelet_still_starts(boot_guest, kube):
    guest = boot_guest(kubelet="bare", docker=False)
    start_a_waiting_agent(
        guest, 'capacity = { on_shortfall = "block", expected.cpus = 8 }\n'
    )

    has_gate = "systemctl show kubelet -p ExecStartPre | grep before-join"
    wait_for("the gate", lambda: guest.succeeds(has_gate))

    join = kubeadm_lab.join_command(guest, kube, kube.guest_url)
    guest.run("systemd-run", "--unit=join", *join)
    has_refused = "journalctl -u kubelet | grep 'cpus 2 of 8'"
    wait_for("the refusal", lambda: guest.succeeds(has_refused))
    assert kube.node() is None
    assert pids(guest)["kubelet"] == 0

    guest.run(f"sed -i 's/cpus = 8/cpus = 2/' {CONFIG}; systemctl restart kubelet")
    wait_for("the Node", kube.node)
    kubeadm_lab.wait_until_adopted(guest, kube)
    settled_status(guest)

    guest.run(f"sed -i 's/cpus = 2/cpus = 8/' {CONFIG}; systemctl reload plimsoll")
    wait_for(
        "the shortfall",
        lambda: kube.condition("HardwareShortfall").get("status") == "True",
    )
    guest.run("systemctl restart kubelet")
    start_pod(kube)
    wait_for("a running pod", lambda: pod_is_running(kube))
