"""Draining, leadership and templates, against a real API server and real OpenStack."""

import json
import re
from pathlib import Path

import pytest
from autoscaler import WORKERS, serving
from node_lab import wait_for

pytest_plugins = ["openstack_lab"]
pytestmark = pytest.mark.lab

MANIFESTS = Path(__file__).parents[2] / "image/kubernetes"
LABELS = {"magnum.openstack.org/nodegroup": WORKERS, "kubernetes.io/arch": "arm64", "example.org/rack-type": "dense"}
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def register(kube, workers):
    """Each as the kubelet and the agent would."""
    measured = {"cpu_millis": 96000, "memory_bytes": 1 << 38, "pods": 250}
    annotation = json.dumps({"format": 1, "verdict": "complete", "capacity": measured, "allocatable": measured})
    for name, server in workers.items():
        labels = LABELS | {"kubernetes.io/hostname": name}
        metadata = {"name": name, "labels": labels, "annotations": {"plimsoll/capacity": annotation}}
        spec = {"providerID": f"openstack:///{server}", "taints": [{"key": "batch", "effect": "NoSchedule"}]}
        kube.request("POST", "/api/v1/nodes", {"metadata": metadata, "spec": spec, "status": READY})


def test_a_drain_blocked_by_a_budget_removes_nothing(project, group, kube):
    project.script("cluster", "demo", 2)
    two, before = project.workers(), project.cluster("demo")
    victim, pods = min(two), "/api/v1/namespaces/default/pods"
    register(kube, two)
    spec = {"nodeName": victim, "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}]}
    kube.request("POST", pods, {"metadata": {"name": "db", "labels": {"app": "db"}}, "spec": spec})
    kube.request("PATCH", f"{pods}/db/status", {"status": READY | {"phase": "Running"}})
    kube.kubectl("create", "poddisruptionbudget", "db", "--selector=app=db", "--min-available=1")
    resize = ("resize", "demo", "--remove", victim, "--kubeconfig", kube.kubeconfig)

    code, result = group(*resize, "--wait", 10)
    assert (code, result["outcome"], result["reason"], result["granted"]) == (2, "refused", "DrainBlocked", 2)
    assert "default/db" in result["message"]
    assert (project.workers(), project.cluster("demo")) == (two, before)
    assert kube.request("GET", f"{pods}/db") and not kube.node(victim)["spec"].get("unschedulable")

    kube.kubectl("delete", "poddisruptionbudget", "db")
    assert group(*resize)[1]["outcome"] == "resized"
    assert list(project.workers()) == [max(two)]
    assert kube.request("GET", f"{pods}/db") is None and kube.node(victim)["spec"]["unschedulable"]


def service_account(kube, directory):
    """A kubeconfig with only what the manifests grant."""
    kube.kubectl("apply", "-f", MANIFESTS / "controller.yaml", "-f", MANIFESTS / "autoscaler.yaml")
    (directory / "api.crt").write_text(kube.ca)
    token = kube.kubectl("create", "token", "plimsoll-group", "--namespace", "plimsoll").strip()
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c", "namespace": "plimsoll"}}],
        "clusters": [{"name": "c", "cluster": {"server": kube.url, "certificate-authority": "api.crt"}}],
        "users": [{"name": "c", "user": {"token": token}}],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    return directory / "kubeconfig"


def test_a_new_leader_finishes_what_a_killed_one_acknowledged(project, group, kube):
    project.script("cluster", "demo", 3)
    three = project.workers()
    first, second, kept = sorted(three)
    register(kube, three)
    flags = ("--kubeconfig", service_account(kube, group.directory))
    with serving(group, *flags) as leader, serving(group, *flags) as standby:
        wait_for("a leader", lambda: leader.is_leading() or standby.is_leading(), interval=0.5)
        leader, standby = (leader, standby) if leader.is_leading() else (standby, leader)
        assert not standby.is_leading()

        leader.delete([f"openstack:///{three[first]}"])
        wait_for("the request to reach Magnum", lambda: project.cluster("demo")["node_count"] == 2, interval=0.2)
        leader.delete([f"openstack:///{three[second]}"])
        leader.process.kill()

        assert standby.wait().size() == 1
        standby.delete([f"openstack:///{three[first]}"])
        wait_for("both to go", lambda: project.workers() == {kept: three[kept]})
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 1

        standby.delete([f"openstack:///{three[kept]}"])
        wait_for("an empty group", lambda: not standby.instances())
        template = standby.raw("NodeGroupTemplateNodeInfo", {1: WORKERS})

    words = set(re.findall(r"[\w./-]{2,}", template.decode("latin-1"), re.ASCII))
    assert all(any(part in word for word in words) for part in [*LABELS, *LABELS.values(), "256Gi", "batch"])
    assert kept.encode() not in template
    events = kube.request("GET", "/api/v1/namespaces/plimsoll/events")["items"]
    assert "ResizeSent" in {event["reason"] for event in events}
    assert not (group.directory / "state").exists()
