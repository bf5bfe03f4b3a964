"""cluster-autoscaler itself drives `group serve`, against real OpenStack and a real API server."""

import pytest
from autoscaler_lab import Cluster, autoscaling

pytest_plugins = ["openstack_lab"]
pytestmark = pytest.mark.autoscaler

AT_MAXIMUM = "max size reached"
GROWTH_ASKED = "Final scale-up plan"
GROWTH_REFUSED = "Error on gRPC call NodeGroupIncreaseSize"
REMOVED = "unregistered nodes were removed"


@pytest.fixture
def cluster(project, kube):
    return Cluster(project, kube)


def loops(cluster, said, count=10):
    before = said("Starting main loop")
    cluster.until(f"{count} more loops", lambda: said("Starting main loop") > before + count)


def test_pods_get_the_nodes_that_fit_and_idle_nodes_go(project, group, kube, cluster):
    project.script("quota", -1, 3, -1)
    project.script("cluster", "demo", 0)
    for name in "abcd":
        cluster.add_pod(name)
    with autoscaling(group, kube, ["--kubeconfig", kube.kubeconfig], []) as said:
        cluster.until("two nodes", lambda: len(cluster.placed()) == 2 and said(AT_MAXIMUM))
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 2

        project.script("quota", -1, 4, -1)
        cluster.until("a third node", lambda: len(cluster.placed()) == 3)
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 3
        assert (said(GROWTH_ASKED), said(GROWTH_REFUSED)) == (2, 0)

        # The newest, which Heat would take first.
        three = project.workers()
        busy = next(pod for pod, node in cluster.placed().items() if node == max(three))
        for name in sorted(set("abcd") - {busy}, reverse=True):
            cluster.delete_pod(name)
        cluster.until("the idle nodes to go", lambda: len(project.workers()) <= 1)
        loops(cluster, said)
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 1
        assert project.workers() == {max(three): three[max(three)]}


def test_members_that_failed_on_quota_go_and_no_server_with_them(project, group, kube, cluster):
    project.script("quota", 10, 5, 20480)
    project.script("cluster", "demo", 4)
    four = project.workers()
    for name in "abcdefg":
        cluster.add_pod(name)
    cluster.until("four running pods", lambda: len(cluster.placed()) == 4)
    assert project.resize_unchecked("demo", 7, [])["status"] == "UPDATE_FAILED"
    with autoscaling(group, kube, [], []) as said:
        cluster.until("the repair", lambda: project.cluster("demo")["status"] == "UPDATE_COMPLETE")
        loops(cluster, said, 30)
        # It asks once for the three again, by the maximum that it read before it deleted them.
        assert said("because of create errors") and said(GROWTH_ASKED) == said(GROWTH_REFUSED) <= 1
    assert (project.workers(), project.settle("demo", "UPDATE_COMPLETE")["node_count"]) == (four, 4)


@pytest.mark.parametrize("reads_nodes", [False, True])
def test_only_a_server_without_a_node_is_deleted_as_unregistered(project, group, kube, cluster, reads_nodes):
    project.script("cluster", "demo", 3)
    three = project.workers()
    regional, unnamed, absent = sorted(three)
    cluster.provider_ids = {regional: f"openstack://RegionOne/{three[regional]}", unnamed: "", absent: None}
    cluster.register()
    ours = ["--kubeconfig", kube.kubeconfig] if reads_nodes else []
    with autoscaling(group, kube, ours, ["--max-node-provision-time=10s", "--scale-down-enabled=false"]) as said:
        cluster.until("a deletion", lambda: said(f"cannot remove {unnamed} ") or said(REMOVED))
        assert (said(REMOVED), project.workers()) == (0, three)

        kube.request("PATCH", f"/api/v1/nodes/{unnamed}", {"spec": {"providerID": f"openstack:///{three[unnamed]}"}})
        cluster.until("a server to go", lambda: project.workers() != three)
        loops(cluster, said)
    assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 2
    assert project.workers() == {name: three[name] for name in (regional, unnamed)}


def test_a_group_s_own_provisioning_time_holds_against_the_flag(project, group, kube, cluster):
    project.script("cluster", "demo", 2)
    two = project.workers()
    cluster.provider_ids = {max(two): None}
    cluster.register()
    config = group.directory / "plimsoll.toml"
    config.write_text("[group.nodegroups.default-worker]\nprovision_minutes = 1\n")
    with autoscaling(group, kube, ["--config", config], ["--max-node-provision-time=1h"]) as said:
        cluster.add_pod("a")
        cluster.until("a server to go", lambda: project.workers() != two)
        assert said(REMOVED) == 1
    assert project.workers() == {min(two): two[min(two)]}
