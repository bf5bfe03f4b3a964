"""cluster-autoscaler drives `group serve`, with real Magnum and its Cluster API drivers."""

import pytest
from autoscaler_lab import LOOP_ENDED_EARLY, Scheduler, autoscaling
from cluster_api_lab import CLUSTER_API, DRIVERS, NO_VALID_HOST, REFUSED

pytestmark = [pytest.mark.autoscaler, pytest.mark.cluster_api]
both_drivers = pytest.mark.parametrize("driver", DRIVERS)

# The second node group, and its flavor.
SMALL = "small"
# Over half of a node of each flavor.
POD_CPU = {"metal": "6", SMALL: "1200m"}
FLAGS = [
    "--max-node-provision-time=3m",
    "--scan-interval=5s",
    # So that a group which failed is not tried again just as the test ends.
    "--initial-node-group-backoff-duration=30m",
]
LONG = 900


def add_pods(scheduler, flavor, *numbers):
    for number in numbers:
        selector = {"node.kubernetes.io/instance-type": flavor}
        scheduler.add_pod(f"{flavor}-{number}", POD_CPU[flavor], selector)


def busy_cluster(magnum, driver, workers):
    """Those workers and one small node, each with a pod. Gives its scheduler too."""
    cluster = magnum.cluster(driver, workers)
    cluster.add_group(SMALL, SMALL, 1)

    scheduler = Scheduler(cluster.kube)
    add_pods(scheduler, "metal", *range(workers))
    add_pods(scheduler, SMALL, 0)
    scheduler.until("the pods to run", lambda: len(scheduler.placed()) == workers + 1)
    return cluster, scheduler


def assert_other_group_scales(cluster, scheduler, driver):
    """Up, and down again where the driver can remove a chosen node."""
    (first,) = cluster.machines(SMALL)
    add_pods(scheduler, SMALL, 1)
    scheduler.until(
        "a second small node", lambda: "small-1" in scheduler.placed(), LONG
    )
    (second,) = set(cluster.settle(SMALL)) - {first}
    assert scheduler.placed()["small-1"] == second.name

    if driver == CLUSTER_API:
        scheduler.delete_pod("small-1")
        scheduler.until(
            "the idle node to go", lambda: len(cluster.machines(SMALL)) == 1, LONG
        )
        assert cluster.settle(SMALL) == [first]


@both_drivers
def test_the_quota_incident_costs_no_node_and_stops_no_group(magnum, member, driver):
    cluster, scheduler = busy_cluster(magnum, driver, 4)
    healthy = cluster.machines()
    running = scheduler.placed()

    # There is room for small nodes only, and someone has asked for three of metal.
    magnum.set_room(cores=7)
    add_pods(scheduler, "metal", 4, 5, 6)
    cluster.resize_unchecked(7)
    assert [it.status for it in cluster.machines()].count(REFUSED) == 3

    serve_flags = ["--kubeconfig", cluster.kubeconfig]
    with autoscaling(member, cluster.kube, serve_flags, FLAGS) as log:
        scheduler.until(
            "the failed members to go", lambda: len(cluster.machines()) <= 4, LONG
        )
        assert_other_group_scales(cluster, scheduler, driver)
        log.let_loops_pass(scheduler, 5)
        assert log.count(LOOP_ENDED_EARLY) == 0

    assert cluster.settle() == healthy
    assert running.items() <= scheduler.placed().items()
    assert cluster.status() == "UPDATE_COMPLETE"


@both_drivers
def test_no_valid_host_costs_no_node_and_stops_no_group(magnum, member, driver):
    cluster, scheduler = busy_cluster(magnum, driver, 3)
    healthy = cluster.machines()
    running = scheduler.placed()

    cluster.set_fate(NO_VALID_HOST)
    add_pods(scheduler, "metal", 3, 4)

    def has_failed_member():
        return any(it.status == NO_VALID_HOST for it in cluster.machines())

    serve_flags = ["--kubeconfig", cluster.kubeconfig]
    with autoscaling(member, cluster.kube, serve_flags, FLAGS) as log:
        scheduler.until("an order to fail", has_failed_member, LONG)
        scheduler.until(
            "the failed members to go", lambda: len(cluster.machines()) <= 3, LONG
        )
        assert_other_group_scales(cluster, scheduler, driver)
        log.let_loops_pass(scheduler, 5)
        assert log.count(LOOP_ENDED_EARLY) == 0

    assert cluster.settle() == healthy
    assert running.items() <= scheduler.placed().items()
    assert cluster.status() == "UPDATE_COMPLETE"
