"""`group serve` against real OpenStack."""

import time

import grpc
import pytest
from node_lab import wait_for
from openstack_lab import administrator
from provider_client import WORKERS, field, provider_id, serving

pytestmark = pytest.mark.lab


def is_refused_on_quota(call, *arguments):
    with pytest.raises(grpc.RpcError) as refusal:
        call(*arguments)
    return refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def failed_instances(autoscaler):
    """The id of each instance whose status has an error code."""
    return [field(it, 1) for it in autoscaler.instances() if field(it, 2, 2, 1)]


def group_of(autoscaler, server):
    reply = autoscaler.call("NodeGroupForNode", {1: {1: provider_id(server)}})
    return field(reply, 1, 1)


def test_the_incident_s_calls_cost_no_server(project, group):
    project.lab("quota", 10, 5, 20480)
    project.lab("cluster", "demo", 4)
    four = project.workers()
    with serving(group) as autoscaler:
        assert (autoscaler.wait().max_size(), autoscaler.size()) == (4, 4)
        assert is_refused_on_quota(autoscaler.increase, 3)

    # The rest of the incident needs the request that plimsoll refuses.
    assert project.resize_unchecked("demo", 7, [])["status"] == "UPDATE_FAILED"
    with serving(group) as autoscaler:
        failed = failed_instances(autoscaler.wait())
        assert (len(failed), autoscaler.size()) == (3, 7)

        # The autoscaler asks for the same removals in each of its loops.
        for _ in range(3):
            autoscaler.max_size()
            for server in four.values():
                assert group_of(autoscaler, server) == WORKERS
            autoscaler.delete(failed)
            assert autoscaler.size() == 4
            time.sleep(10)
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 4
        autoscaler.delete(failed)

        project.lab("quota", 14, 7, 27980)
        wait_for(
            "a higher max size",
            lambda: autoscaler.max_size() == 6,
            seconds=30,
            interval=1,
        )
        project.lab("quota", 4, 2, 8000)
        wait_for(
            "a lower max size",
            lambda: autoscaler.max_size() == 4,
            seconds=30,
            interval=1,
        )

        time.sleep(20)
        assert project.workers() == four
        assert project.cluster("demo")["status"] == "UPDATE_COMPLETE"


def members(group):
    """Each member's index and status."""
    _, shown = group("show", "demo")
    return [(member["id"], member["status"]) for member in shown["members"]]


def test_failed_members_are_repaired_and_heat_follows_the_model(project, group):
    project.lab("quota", 6, 3, 20480)
    project.lab("cluster", "demo", 2)

    # An unknown name is dropped, a named index is retired, and the count does the rest.
    assert (
        project.resize_unchecked("demo", 1, ["10.0.0.1"])["status"] == "UPDATE_COMPLETE"
    )
    assert members(group) == [("0", "running")]
    assert project.resize_unchecked("demo", 2, [])["status"] == "UPDATE_COMPLETE"
    two = project.workers()

    running = [("0", "running"), ("1", "running")]
    assert project.resize_unchecked("demo", 4, [])["status"] == "UPDATE_FAILED"
    assert members(group) == [*running, ("2", "failed"), ("3", "failed")]

    with serving(group) as autoscaler:
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 2
        assert project.workers() == two

        project.lab("quota", 8, 4, 20480)
        wait_for("room", lambda: autoscaler.max_size() == 3)
        autoscaler.increase(1)
        wait_for(
            "the next index", lambda: members(group) == [*running, ("4", "running")]
        )


def set_unified_limits(admin, project, limits):
    scope = {
        "service_id": admin.catalog["compute"]["id"],
        "region_id": "RegionOne",
        "project_id": project.project_id,
    }
    body = [
        scope | {"resource_name": name, "resource_limit": limit}
        for name, limit in limits.items()
    ]
    admin.call("POST", "identity", "/limits", {"limits": body})


def create_metal_server(project, name):
    """Asks Nova directly."""
    networks = project.call("GET", "network", "/v2.0/networks?name=private")["networks"]
    images = project.call("GET", "image", "/v2/images?name=lab-node")["images"]
    server = {
        "name": name,
        "flavorRef": "lab.metal",
        "imageRef": images[0]["id"],
        "networks": [{"uuid": networks[0]["id"]}],
    }
    project.call("POST", "compute", "/servers", {"server": server})


def test_a_bare_metal_flavor_is_bounded_by_its_class(unified_limits, project, group):
    admin = administrator()
    set_unified_limits(admin, project, {"class:CUSTOM_GOLD": 2, "class:VCPU": 2})
    project.lab("cluster", "demo", 0)
    metal = {
        "name": "metal",
        "flavor_id": "lab.metal",
        "node_count": 1,
        "role": "worker",
    }
    project.call("POST", "container-infra", "/clusters/demo/nodegroups", metal)
    project.settle("demo", "UPDATE_COMPLETE")

    _, shown = group("show", "demo", "--nodegroup", "metal")
    assert (shown["headroom"], shown["limited_by"]) == (1, ["class:CUSTOM_GOLD"])

    # An administrator sees the lab's eight machines, less those in use.
    uuid = project.cluster("demo")["uuid"]
    _, shown = group("show", uuid, "--nodegroup", "metal", env=admin.env)
    hardware = next(limit for limit in shown["limits"] if limit["name"] == "hardware")
    assert 0 < hardware["fits"] < 8

    with serving(group) as autoscaler:
        assert (autoscaler.wait().max_size("metal"), autoscaler.max_size()) == (2, 0)
        assert is_refused_on_quota(autoscaler.increase, 2, "metal")

        autoscaler.increase(1, "metal")
        wait_for("a second machine", lambda: len(project.workers()) == 2)
        project.settle("demo", "UPDATE_COMPLETE")

    # Nova itself draws the line in the same place.
    with pytest.raises(AssertionError, match="CUSTOM_GOLD"):
        create_metal_server(project, "third")
