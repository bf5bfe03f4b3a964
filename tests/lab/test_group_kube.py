"""Draining, leadership and templates, against a real API server and real OpenStack."""

import re

import pytest
from node_lab import PODS, wait_for
from provider_client import (
    WORKER_LABELS,
    WORKERS,
    controller_kubeconfig,
    leader_first,
    provider_id,
    register_workers,
    serving,
)

pytestmark = pytest.mark.lab


def test_a_drain_blocked_by_a_budget_removes_nothing(project, group, kube):
    project.lab("cluster", "demo", 2)
    two = project.workers()
    before = project.cluster("demo")
    victim = min(two)
    register_workers(kube, two)
    kube.add_pod_under_budget("db", victim)
    resize = ("resize", "demo", "--remove", victim, "--kubeconfig", kube.kubeconfig)

    code, result = group(*resize, "--wait", 10)
    assert (code, result["outcome"], result["reason"]) == (2, "refused", "DrainBlocked")
    assert result["granted"] == 2
    assert "default/db" in result["message"]
    assert project.workers() == two
    assert project.cluster("demo") == before
    assert kube.request("GET", f"{PODS}/db")
    assert not kube.is_cordoned(victim)

    kube.kubectl("delete", "poddisruptionbudget", "db")
    _, result = group(*resize)
    assert result["outcome"] == "resized"
    assert list(project.workers()) == [max(two)]
    assert kube.request("GET", f"{PODS}/db") is None
    assert kube.is_cordoned(victim)


def test_a_new_leader_finishes_what_a_killed_one_acknowledged(project, group, kube):
    project.lab("cluster", "demo", 3)
    three = project.workers()
    first, second, kept = sorted(three)
    register_workers(kube, three)

    flags = ("--kubeconfig", controller_kubeconfig(kube, group.directory))
    with serving(group, *flags) as one, serving(group, *flags) as other:
        leader, standby = leader_first(one, other)
        assert not standby.is_leading()

        # It dies with one removal sent, and another only acknowledged.
        leader.delete([provider_id(three[first])])
        wait_for(
            "the request to reach Magnum",
            lambda: project.cluster("demo")["node_count"] == 2,
            interval=0.2,
        )
        leader.delete([provider_id(three[second])])
        leader.process.kill()

        assert standby.wait().size() == 1
        standby.delete([provider_id(three[first])])
        wait_for("both to go", lambda: project.workers() == {kept: three[kept]})
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 1

        standby.delete([provider_id(three[kept])])
        wait_for("an empty group", lambda: not standby.instances())
        template = standby.raw("NodeGroupTemplateNodeInfo", {1: WORKERS})

    # The empty group's template keeps what its Nodes had in common.
    words = set(re.findall(r"[\w./-]{2,}", template.decode("latin-1"), re.ASCII))
    for part in [*WORKER_LABELS, *WORKER_LABELS.values(), "256Gi", "batch"]:
        assert any(part in word for word in words), part
    assert kept.encode() not in template

    events = kube.request("GET", "/api/v1/namespaces/plimsoll/events")["items"]
    assert "ResizeSent" in {event["reason"] for event in events}
    assert not (group.directory / "state").exists()
