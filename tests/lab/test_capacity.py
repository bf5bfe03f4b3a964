"""Capacity against a real kubelet and an API server with NodeRestriction."""

import json
import math
import re
import time
from fractions import Fraction

import pytest
from agent_lab import GUEST_CONFIG, OfflineNode, start_unit
from heat_lab import HEAT_SETTINGS, MACHINE, WORKER, Stack, become_server
from node_lab import wait_for
from profile_lab import CONFIG, join_keys

KUBELET_FILE = "/etc/kubernetes/kubelet.yaml"
SUFFIXES = {
    "": 1,
    "m": Fraction(1, 1000),
    "k": 10**3,
    "M": 10**6,
    "G": 10**9,
    "Ki": 2**10,
    "Mi": 2**20,
    "Gi": 2**30,
}

# Each: what is added to the kubelet's configuration, and the number of huge pages.
CONFIGURATIONS = [
    ("", 0),
    (
        (
            'kubeReserved: {cpu: 250m, memory: 1.5Gi, ephemeral-storage: "1e9"}\n'
            'systemReserved: {memory: "1e8"}'
        ),
        0,
    ),
    (
        (
            'kubeReserved: {cpu: "0.0104", memory: 0.1Gi}\n'
            'systemReserved: {cpu: 1500u, memory: 0.3Gi, pid: "99"}'
        ),
        0,
    ),
    ("evictionHard: {memory.available: 300Mi}", 0),
    ("evictionHard: {memory.available: 300Mi}\nmergeDefaultEvictionSettings: true", 0),
    ("evictionHard: {}", 0),
    ("evictionHard: {memory.available: 3.3%, nodefs.available: 100%}", 0),
    (
        (
            "evictionSoft: {memory.available: 500Mi}\n"
            "evictionSoftGracePeriod: {memory.available: 1m}\n"
            "maxPods: 0"
        ),
        0,
    ),
    (
        (
            'reservedSystemCPUs: "0"\n'
            "kubeReserved: {cpu: 300m, memory: 200Mi}\n"
            "systemReserved: {cpu: 200m}"
        ),
        0,
    ),
    ("podsPerCore: 10\nmaxPods: 30", 0),
    ("kubeReserved: {memory: 256Mi}", 128),
    ("localStorageCapacityIsolation: false\nmaxpods: 30", 0),
]


def quantity(resources, name, scale=1):
    """One of a Node's quantities, rounded up. None if the Node does not have it."""
    if name not in resources:
        return None

    number, suffix = re.fullmatch(r"(\d+(?:e\d+)?)(\D*)", resources[name]).groups()
    return math.ceil(Fraction(number) * SUFFIXES[suffix] * scale)


def figures(resources):
    """A Node's quantities, in the shape of the report."""
    huge_pages = [name for name in resources if name.startswith("hugepages-")]
    return {
        "cpu_millis": quantity(resources, "cpu", 1000),
        "memory_bytes": quantity(resources, "memory"),
        "ephemeral_storage_bytes": quantity(resources, "ephemeral-storage"),
        "pods": quantity(resources, "pods"),
        "huge_pages_bytes": {name: quantity(resources, name) for name in huge_pages},
    }


@pytest.fixture
def guest(boot_guest, kube):
    """Its kubelet is set up by hand, and has not been started."""
    booted = boot_guest(kubelet="configured", docker=False)
    booted.write("/etc/kubernetes/kubelet.conf", kube.node_kubeconfig(), mode="600")
    return booted


def register_afresh(guest, kube):
    guest.run("systemctl stop kubelet")
    kube.request("DELETE", "/api/v1/nodes/guest")
    guest.run("systemctl start kubelet")
    wait_for("a Ready Node", kube.is_ready, interval=0.5)


@pytest.mark.guest
def test_figures_equal_the_nodes(guest, kube):
    base = guest.output("cat", KUBELET_FILE) + "\nnodeStatusUpdateFrequency: 2s"
    for added, huge_pages in CONFIGURATIONS:
        guest.write(KUBELET_FILE, f"{base}\n{added}\n")
        guest.run(f"echo {huge_pages} >/proc/sys/vm/nr_hugepages")
        register_afresh(guest, kube)

        status = kube.node()["status"]
        report = json.loads(
            guest.output("plimsoll capacity --output json --compare-node")
        )
        assert report["capacity"] == figures(status["capacity"]), added
        assert report["allocatable"] == figures(status["allocatable"]), added
        assert report["findings"] == [], added


def published(kube):
    return kube.annotation("plimsoll/capacity")


def allocatable(kube, resource):
    node = kube.node() or {}
    return node.get("status", {}).get("allocatable", {}).get(resource)


def stale_status(kube):
    return kube.condition("CapacityStale").get("status")


def status_writes_after_two_ticks(kube):
    time.sleep(40)
    return kube.node_requests("PATCH", subresource="status")


@pytest.mark.guest
def test_the_agent_keeps_its_fields_on_the_node(guest, kube):
    table = "[capacity.extended_resources]\n"
    threads = '"example.com/threads" = "cpus"\n'
    keys = '"example.com/keys" = 2000'

    register_afresh(guest, kube)
    start_unit(guest, table + threads + keys)
    wait_for(
        "the extended resources",
        lambda: allocatable(kube, "example.com/threads") == "2",
    )

    node = kube.node()
    assert published(kube)["verdict"] == "complete"
    assert published(kube)["allocatable"] == figures(node["status"]["allocatable"])
    assert node["metadata"]["labels"]["plimsoll/hardware-shortfall"] == "false"
    assert kube.condition("HardwareShortfall")["status"] == "False"
    assert stale_status(kube) == "False"

    guest.run("echo 64 >/proc/sys/vm/nr_hugepages")
    wait_for("the Node to be found stale", lambda: stale_status(kube) == "True")
    message = kube.condition("CapacityStale")["message"]
    assert "hugepages-2Mi is 0, but the machine's is 128Mi" in message

    register_afresh(guest, kube)
    wait_for(
        "the fields on the new Node",
        lambda: (
            allocatable(kube, "example.com/keys") == "2k"
            and stale_status(kube) == "False"
        ),
    )

    guest.write(CONFIG, table + keys)
    guest.run("systemctl reload plimsoll")
    wait_for(
        "one resource to go", lambda: allocatable(kube, "example.com/threads") is None
    )

    # With the kubelet stopped, every request for the Node is the agent's.
    guest.run(
        "systemctl kill --signal=STOP kubelet; plimsoll status --wait 60", check=False
    )
    writes = status_writes_after_two_ticks(kube)
    assert status_writes_after_two_ticks(kube) == writes > 0


@pytest.mark.guest
def test_a_guest_rebooted_smaller_says_so_and_fails_its_join(project, kube, boot_guest):
    config = GUEST_CONFIG + join_keys(kube.join_inputs())
    guest = boot_guest(docker=False)
    start_unit(guest, config)
    wait_for("a complete machine", lambda: published(kube).get("verdict") == "complete")
    guest.run("plimsoll status --wait 300")

    guest.reboot(cpus=1, memory_mb=2048)
    wait_for("the shortfall", lambda: published(kube)["verdict"] == "degraded")
    message = "cpus 1 of 2 at first boot; memory 1.9 GiB of 2.8 GiB at first boot"
    condition = kube.condition("HardwareShortfall")
    assert condition["status"] == "True"
    assert condition["message"] == f"hardware is missing: {message}"
    assert kube.node()["metadata"]["labels"]["plimsoll/hardware-shortfall"] == "true"

    worker = Stack(project, "worker", WORKER, **MACHINE, **kube.join_inputs())
    guest.write(CONFIG, config + '[capacity]\non_shortfall = "fail"\n')
    guest.run("systemctl stop plimsoll")
    become_server(guest, project, worker.server())
    guest.run("systemctl start plimsoll")

    status, reason, _ = worker.ends("CREATE")
    assert status == "CREATE_FAILED", reason
    assert f"HardwareShortfall: {message}" in reason
    wait_for("the refusal on the Node", lambda: published(kube)["verdict"] == "refused")
    assert worker.delete().status == "DELETE_COMPLETE"


@pytest.mark.lab
def test_a_deployment_s_own_expectations_can_fail_its_join(project, plimsoll, tmp_path):
    worker = Stack(
        project, "worker", WORKER, **MACHINE, expected_gpus="99", on_shortfall="fail"
    )
    node = OfflineNode(plimsoll, tmp_path, "manage = true")
    node.write(HEAT_SETTINGS, worker.server().settings)

    with node.running():
        status, reason, _ = worker.ends("CREATE")
        assert status == "CREATE_FAILED", reason
        assert re.search(r"Shortfall: gpus \d+ of 99 in the deployment", reason), reason
        assert worker.delete().status == "DELETE_COMPLETE"
