"""What plimsoll takes for granted of Cluster API and its drivers. It does not run here.

These hold for the real core controller and for its stand-in alike.
"""

import re

import pytest
from cluster_api_lab import (
    BUILDING,
    CAPI_HELM,
    CLUSTER_API,
    DRIVERS,
    NO_VALID_HOST,
    REFUSED,
)
from node_lab import wait_for

pytestmark = pytest.mark.cluster_api


def names(machines):
    return [machine.name for machine in machines]


@pytest.mark.parametrize("driver", DRIVERS)
def test_an_update_is_complete_while_machines_have_no_provider_id(magnum, driver):
    cluster = magnum.cluster(driver, 1)
    (healthy,) = cluster.machines()

    for count, fate in enumerate([BUILDING, NO_VALID_HOST, REFUSED], 2):
        cluster.set_fate(fate)
        cluster.resize_unchecked(count)
        assert cluster.status() == "UPDATE_COMPLETE"

    machines = cluster.machines()
    assert {it.status for it in machines} == {
        "ACTIVE",
        BUILDING,
        NO_VALID_HOST,
        REFUSED,
    }
    assert [it for it in machines if it.provider_id] == [healthy]

    # All three are unhealthy alike, so their names decide.
    unhealthy = [it for it in machines if it != healthy]
    cluster.resize_unchecked(2)
    assert set(cluster.machines()) == {healthy, unhealthy[-1]}


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_lower_count_takes_the_marked_then_the_unhealthy_then_by_name(magnum, driver):
    # The real controller's health check would replace the Nodes that are not ready.
    cluster = magnum.cluster(driver, 6, "auto_healing_enabled=false")
    first, silent, kept, pressed, not_ready, marked = cluster.machines()
    cluster.set_condition(silent, "Ready", "Unknown")
    cluster.set_condition(pressed, "DiskPressure", "True")
    cluster.set_condition(not_ready, "Ready", "False")
    cluster.mark(marked)

    left = names(cluster.machines())
    for expected in (marked, pressed, not_ready, first):
        cluster.resize_unchecked(len(left) - 1)
        left.remove(expected.name)
        assert names(cluster.machines()) == left
        assert cluster.kube.node(expected.name) is None

    assert left == [silent.name, kept.name]


def test_a_named_removal_that_meets_a_building_server_leaves_its_marks(magnum):
    cluster = magnum.cluster(CLUSTER_API, 3)
    named = cluster.machines()[0]
    cluster.add_member(BUILDING)

    request = {"node_count": 3, "nodes_to_remove": [named.server_id]}
    magnum.post_to_magnum("/clusters/demo/actions/resize", request)
    wait_for("the driver to fail", lambda: cluster.status() == "UPDATE_FAILED")

    machines = cluster.machines()
    assert len(machines) == 4
    assert [it.name for it in machines if it.marked] == [named.name]


@pytest.mark.parametrize(
    ("driver", "label", "pattern"),
    [
        (CLUSTER_API, "node.cluster.x-k8s.io/nodegroup", r"-default-worker(-\w{5}){3}"),
        # 58 characters are kept, of which the stack's id has 43.
        (CAPI_HELM, "capi.stackhpc.com/node-group", r"-default-worker\w{5}"),
    ],
    ids=DRIVERS,
)
def test_servers_and_nodes_name_their_cluster_and_group(magnum, driver, label, pattern):
    cluster = magnum.cluster(driver, 1, name="research-platform-production-gpu")
    (machine,) = cluster.machines()
    node = cluster.kube.node(machine.name)["metadata"]

    assert re.fullmatch(cluster.stack_id + pattern, machine.name)
    assert node["labels"][label] == "default-worker"
    assert node["annotations"]["cluster.x-k8s.io/cluster-name"] == cluster.stack_id
    assert node["annotations"]["cluster.x-k8s.io/machine"] == machine.name
