"""Capacity against a real kubelet and an API server with NodeRestriction."""

import json
import math
import re
from fractions import Fraction

import pytest
from agent_lab import GUEST_CONFIG, OfflineNode, start_unit
from heat_lab import MACHINE, SETTINGS, WORKER, Stack, connect
from node_lab import wait_for
from openstack_lab import openstack, project  # noqa: F401

CONFIG = "/etc/kubernetes/kubelet.yaml"
SUFFIXES = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}

# Each: what is added to the kubelet's configuration, and the number of huge pages.
CONFIGURATIONS = [
    ("", 0),
    ('kubeReserved: {cpu: 250m, memory: 1.5Gi, ephemeral-storage: "1e9"}\nsystemReserved: {memory: "1e8"}', 0),
    ('kubeReserved: {cpu: "0.0104", memory: 0.1Gi}\nsystemReserved: {cpu: 1500u, memory: 0.3Gi, pid: "99"}', 0),
    ("evictionHard: {memory.available: 300Mi}", 0),
    ("evictionHard: {memory.available: 300Mi}\nmergeDefaultEvictionSettings: true", 0),
    ("evictionHard: {}", 0),
    ("evictionHard: {memory.available: 3.3%, nodefs.available: 100%}", 0),
    ("evictionSoft: {memory.available: 500Mi}\nevictionSoftGracePeriod: {memory.available: 1m}\nmaxPods: 0", 0),
    ('reservedSystemCPUs: "0"\nkubeReserved: {cpu: 300m, memory: 200Mi}\nsystemReserved: {cpu: 200m}', 0),
    ("podsPerCore: 10\nmaxPods: 30", 0),
    ("kubeReserved: {memory: 256Mi}", 128),
    ("localStorageCapacityIsolation: false\nmaxpods: 30", 0),
]


def figures(resources):
    """A Node's quantities, in the shape of the report."""

    def value(name, scale=1):
        if name not in resources:
            return None
        number, suffix = re.fullmatch(r"(\d+(?:e\d+)?)(\D*)", resources[name]).groups()
        return math.ceil(Fraction(number) * SUFFIXES[suffix] * scale)

    return {
        "cpu_millis": value("cpu", 1000),
        "memory_bytes": value("memory"),
        "ephemeral_storage_bytes": value("ephemeral-storage"),
        "pods": value("pods"),
        "huge_pages_bytes": {name: value(name) for name in resources if name.startswith("hugepages-")},
    }


def capacity(guest, *flags):
    return json.loads(guest.output("plimsoll", "capacity", "--output", "json", *flags))


@pytest.fixture
def guest(boot_guest, kube):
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
    base = guest.output("cat", CONFIG) + "\nnodeStatusUpdateFrequency: 2s"
    for added, huge_pages in CONFIGURATIONS:
        guest.write(CONFIG, f"{base}\n{added}\n")
        guest.run(f"echo {huge_pages} >/proc/sys/vm/nr_hugepages")
        register_afresh(guest, kube)
        status, report = kube.node()["status"], capacity(guest, "--compare-node")
        assert report["capacity"] == figures(status["capacity"]), added
        assert report["allocatable"] == figures(status["allocatable"]), added
        assert report["findings"] == [], added


def published(kube):
    annotations = (kube.node() or {}).get("metadata", {}).get("annotations", {})
    return json.loads(annotations.get("plimsoll/capacity", "{}"))


def requests(kube, verb, subresource):
    """How many of them the API server has had for Nodes, those that changed nothing included."""
    labels = f'.*,resource="nodes",.*subresource="{subresource}",verb="{verb}".*'
    metrics = kube.kubectl("get", "--raw", "/metrics")
    return sum(map(int, re.findall(rf"^apiserver_request_total{{{labels}}} (\d+)", metrics, re.MULTILINE)))


@pytest.mark.guest
def test_the_agent_keeps_its_fields_on_the_node(guest, kube):
    def resource(name):
        return (kube.node() or {}).get("status", {}).get("allocatable", {}).get(name)

    def stale():
        return kube.condition("CapacityStale").get("status")

    register_afresh(guest, kube)
    start_unit(guest, '[capacity.extended_resources]\n"example.com/threads" = "cpus"\n"example.com/keys" = 2000')
    wait_for("the extended resources", lambda: resource("example.com/threads") == "2")
    node = kube.node()
    assert published(kube)["verdict"] == "complete"
    assert published(kube)["allocatable"] == figures(node["status"]["allocatable"])
    assert node["metadata"]["labels"]["plimsoll/hardware-shortfall"] == "false"
    assert (kube.condition("HardwareShortfall")["status"], stale()) == ("False", "False")

    guest.run("echo 64 >/proc/sys/vm/nr_hugepages")
    wait_for("the Node to be found stale", lambda: stale() == "True")
    assert "hugepages-2Mi is 0, but the machine's is 128Mi" in kube.condition("CapacityStale")["message"]

    register_afresh(guest, kube)
    wait_for("the fields on the new Node", lambda: resource("example.com/keys") == "2k" and stale() == "False")

    guest.write("/etc/plimsoll/plimsoll.toml", '[capacity.extended_resources]\n"example.com/keys" = 2000')
    guest.run("systemctl reload plimsoll")
    wait_for("one resource to go", lambda: resource("example.com/threads") is None)

    # With the kubelet stopped, every request for the Node is the agent's.
    guest.run("systemctl kill --signal=STOP kubelet; plimsoll status --wait 60", check=False)

    def after_two_ticks():
        reads = requests(kube, "GET", "")
        wait_for("two ticks", lambda: requests(kube, "GET", "") >= reads + 2, interval=10)
        return requests(kube, "PATCH", "status")

    assert after_two_ticks() == after_two_ticks() > 0


@pytest.mark.guest
def test_a_guest_rebooted_smaller_says_so_and_fails_its_join(project, kube, boot_guest):  # noqa: F811
    join = {"api_server": kube.guest_url, "ca_cert": kube.ca, "bootstrap_token": kube.bootstrap_token}
    config = GUEST_CONFIG + "".join(f"kubelet.join.{key} = {json.dumps(value)}\n" for key, value in join.items())
    guest = boot_guest(docker=False)
    start_unit(guest, config)
    wait_for("a complete machine", lambda: published(kube).get("verdict") == "complete")
    guest.run("plimsoll status --wait 300")

    guest.reboot(cpus=1, memory_mb=2048)
    wait_for("the shortfall", lambda: published(kube)["verdict"] == "degraded")
    message = "cpus 1 of 2 at first boot; memory 1.9 GiB of 2.9 GiB at first boot"
    condition = kube.condition("HardwareShortfall")
    assert (condition["status"], condition["message"]) == ("True", f"hardware is missing: {message}")
    assert kube.node()["metadata"]["labels"]["plimsoll/hardware-shortfall"] == "true"

    worker = Stack(project, "worker", WORKER, **MACHINE, **join)
    guest.write("/etc/plimsoll/plimsoll.toml", config + '[capacity]\non_shortfall = "fail"\n')
    guest.run("systemctl stop plimsoll")
    connect(guest, project, worker.server()[1])
    guest.run("systemctl start plimsoll")
    status, reason, _ = worker.ends("CREATE")
    assert status == "CREATE_FAILED" and f"HardwareShortfall: {message}" in reason, reason
    wait_for("the refusal on the Node", lambda: published(kube)["verdict"] == "refused")
    worker.call("DELETE")
    assert worker.ends("DELETE")[0] == "DELETE_COMPLETE"


@pytest.mark.lab
def test_a_deployment_s_own_expectations_can_fail_its_join(project, plimsoll, tmp_path):  # noqa: F811
    worker = Stack(project, "worker", WORKER, **MACHINE, expected_gpus="99", on_shortfall="fail")
    node = OfflineNode(plimsoll, tmp_path, "manage = true")
    node.write(SETTINGS, worker.server()[1])
    with node.running():
        status, reason, _ = worker.ends("CREATE")
        assert status == "CREATE_FAILED" and re.search(r"Shortfall: gpus \d+ of 99 in the deployment", reason), reason
        worker.call("DELETE")
        assert worker.ends("DELETE")[0] == "DELETE_COMPLETE"
