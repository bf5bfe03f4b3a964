"""cluster-autoscaler drives `group serve`, with real OpenStack and Kubernetes."""

import pytest
from autoscaler_lab import (
    AT_MAXIMUM,
    GROWTH_ASKED,
    GROWTH_REFUSED,
    REMOVED,
    SimulatedCluster,
    autoscaling,
)
from node_lab import NODES
from provider_client import provider_id

pytestmark = pytest.mark.autoscaler


@pytest.fixture
def cluster(project, kube):
    return SimulatedCluster(project, kube)


def test_pods_get_the_nodes_that_fit_and_idle_nodes_go(project, group, kube, cluster):
    project.lab("quota", -1, 3, -1)
    project.lab("cluster", "demo", 0)
    for name in "abcd":
        cluster.add_pod(name)

    with autoscaling(group, kube, serve_flags=["--kubeconfig", kube.kubeconfig]) as log:
        cluster.until(
            "two nodes", lambda: len(cluster.placed()) == 2 and log.count(AT_MAXIMUM)
        )
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 2

        project.lab("quota", -1, 4, -1)
        cluster.until("a third node", lambda: len(cluster.placed()) == 3)
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 3
        assert (log.count(GROWTH_ASKED), log.count(GROWTH_REFUSED)) == (2, 0)

        # Only the newest node keeps its pod: it is the one that Heat would take first.
        three = project.workers()
        newest = max(three)
        busy = next(pod for pod, node in cluster.placed().items() if node == newest)
        for name in sorted(set("abcd") - {busy}, reverse=True):
            cluster.delete_pod(name)

        cluster.until("the idle nodes to go", lambda: len(project.workers()) <= 1)
        log.let_loops_pass(cluster)
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 1
        assert project.workers() == {newest: three[newest]}


def test_members_that_failed_on_quota_go_and_no_server_with_them(
    project, group, kube, cluster
):
    project.lab("quota", 10, 5, 20480)
    project.lab("cluster", "demo", 4)
    four = project.workers()
    for name in "abcdefg":
        cluster.add_pod(name)
    cluster.until("four running pods", lambda: len(cluster.placed()) == 4)
    assert project.resize_unchecked("demo", 7, [])["status"] == "UPDATE_FAILED"

    with autoscaling(group, kube) as log:
        cluster.until(
            "the repair", lambda: project.cluster("demo")["status"] == "UPDATE_COMPLETE"
        )
        log.let_loops_pass(cluster, 30)
        assert log.count("because of create errors")
        # It asks once for the three again, by a maximum read before they went.
        assert log.count(GROWTH_ASKED) == log.count(GROWTH_REFUSED) <= 1

    assert project.workers() == four
    assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 4


@pytest.mark.parametrize("reads_nodes", [False, True])
def test_only_a_server_without_a_node_is_deleted_as_unregistered(
    project, group, kube, cluster, reads_nodes
):
    project.lab("cluster", "demo", 3)
    three = project.workers()
    regional, unnamed, absent = sorted(three)
    cluster.provider_ids = {
        regional: f"openstack://RegionOne/{three[regional]}",
        unnamed: "",
        absent: None,
    }
    cluster.register()

    serve_flags = ["--kubeconfig", kube.kubeconfig] if reads_nodes else []
    autoscaler_flags = [
        "--max-node-provision-time=10s",
        "--scale-down-unneeded-time=1h",
    ]
    with autoscaling(group, kube, serve_flags, autoscaler_flags) as log:
        cluster.until(
            "a deletion",
            lambda: log.count(f"cannot remove {unnamed} ") or log.count(REMOVED),
        )
        assert log.count(REMOVED) == 0
        assert project.workers() == three

        patch = {"spec": {"providerID": provider_id(three[unnamed])}}
        kube.request("PATCH", f"{NODES}/{unnamed}", patch)
        cluster.until("a server to go", lambda: project.workers() != three)
        log.let_loops_pass(cluster)

    assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 2
    assert project.workers() == {name: three[name] for name in (regional, unnamed)}


def test_a_group_s_own_provisioning_time_holds_against_the_flag(
    project, group, kube, cluster
):
    project.lab("cluster", "demo", 2)
    two = project.workers()
    cluster.provider_ids = {max(two): None}
    cluster.register()

    config = group.directory / "plimsoll.toml"
    config.write_text("[group.nodegroups.default-worker]\nprovision_minutes = 1\n")
    with autoscaling(
        group, kube, ["--config", config], ["--max-node-provision-time=1h"]
    ) as log:
        cluster.add_pod("a")
        cluster.until("a server to go", lambda: project.workers() != two)
        assert log.count(REMOVED) == 1

    assert project.workers() == {min(two): two[min(two)]}
