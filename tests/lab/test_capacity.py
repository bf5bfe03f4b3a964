"""Capacity against a real kubelet and an API server with NodeRestriction."""

import json
import math
import re
from fractions import Fraction

import pytest
from node_lab import wait_for

pytestmark = pytest.mark.guest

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


def test_figures_equal_the_nodes(guest, kube):
    base = guest.output("cat", CONFIG) + "\nnodeStatusUpdateFrequency: 2s"
    for added, huge_pages in CONFIGURATIONS:
        guest.write(CONFIG, f"{base}\n{added}\n")
        guest.run(f"echo {huge_pages} >/proc/sys/vm/nr_hugepages")
        register_afresh(guest, kube)
        status, report = kube.node()["status"], capacity(guest, "--kubelet-config", CONFIG)
        assert report["capacity"] == figures(status["capacity"]), added
        assert report["allocatable"] == figures(status["allocatable"]), added
        assert report["findings"] == [], added
