"""`group serve` against real OpenStack."""

import time

import grpc
import pytest
from autoscaler import WORKERS, field, serving
from node_lab import wait_for
from openstack_lab import Api, script

pytest_plugins = ["openstack_lab"]
pytestmark = pytest.mark.lab


def is_refused(call, *arguments):
    with pytest.raises(grpc.RpcError) as refusal:
        call(*arguments)
    return refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_the_incident_s_calls_cost_no_server(project, group):
    project.script("quota", 10, 5, 20480)
    project.script("cluster", "demo", 4)
    four = project.workers()
    with serving(group) as autoscaler:
        assert (autoscaler.wait().max_size(), autoscaler.size()) == (4, 4)
        assert is_refused(autoscaler.increase, 3)

    # The rest of the incident needs the request that plimsoll refuses.
    assert project.resize_unchecked("demo", 7, [])["status"] == "UPDATE_FAILED"
    with serving(group) as autoscaler:
        failed = [field(it, 1) for it in autoscaler.wait().instances() if field(it, 2, 2, 1)]
        assert (len(failed), autoscaler.size()) == (3, 7)
        for _ in range(3):
            autoscaler.max_size()
            for server in four.values():
                assert field(autoscaler.call("NodeGroupForNode", {1: {1: f"openstack:///{server}"}}), 1, 1) == WORKERS
            autoscaler.delete(failed)
            assert autoscaler.size() == 4
            time.sleep(10)
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 4
        autoscaler.delete(failed)

        project.script("quota", 14, 7, 27980)
        wait_for("a higher max size", lambda: autoscaler.max_size() == 6, seconds=30, interval=1)
        project.script("quota", 4, 2, 8000)
        wait_for("a lower max size", lambda: autoscaler.max_size() == 4, seconds=30, interval=1)
        time.sleep(20)
        assert (project.workers(), project.cluster("demo")["status"]) == (four, "UPDATE_COMPLETE")


def test_failed_members_are_repaired_and_heat_follows_the_model(project, group):
    project.script("quota", 6, 3, 20480)
    project.script("cluster", "demo", 2)

    def members():
        return [(it["id"], it["status"]) for it in group("show", "demo")[1]["members"]]

    # An unknown name is dropped, a named index is retired, and the count picks the rest.
    assert project.resize_unchecked("demo", 1, ["10.0.0.1"])["status"] == "UPDATE_COMPLETE"
    assert members() == [("0", "running")]
    assert project.resize_unchecked("demo", 2, [])["status"] == "UPDATE_COMPLETE"
    two = project.workers()
    assert project.resize_unchecked("demo", 4, [])["status"] == "UPDATE_FAILED"
    assert members() == [("0", "running"), ("1", "running"), ("2", "failed"), ("3", "failed")]

    with serving(group) as autoscaler:
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 2
        assert project.workers() == two
        project.script("quota", 8, 4, 20480)
        wait_for("room", lambda: autoscaler.max_size() == 3)
        autoscaler.increase(1)
        wait_for("the next index", lambda: members() == [("0", "running"), ("1", "running"), ("4", "running")])


@pytest.fixture
def unified_limits(openstack):
    script("limits", "unified")
    yield
    script("limits", "legacy")


def test_a_bare_metal_flavor_is_bounded_by_its_class(unified_limits, project, group):
    admin = Api(script("env", "admin"))
    of_nova = {"service_id": admin.catalog["compute"]["id"], "region_id": "RegionOne", "project_id": project.project_id}
    limits = {"class:CUSTOM_GOLD": 2, "class:VCPU": 2}
    body = [of_nova | {"resource_name": name, "resource_limit": limit} for name, limit in limits.items()]
    admin.call("POST", "identity", "/limits", {"limits": body})
    project.script("cluster", "demo", 0)
    metal = {"name": "metal", "flavor_id": "lab.metal", "node_count": 1, "role": "worker"}
    project.call("POST", "container-infra", "/clusters/demo/nodegroups", metal)
    project.settle("demo", "UPDATE_COMPLETE")

    shown = group("show", "demo", "--nodegroup", "metal")[1]
    assert (shown["headroom"], shown["limited_by"]) == (1, ["class:CUSTOM_GOLD"])
    # An administrator sees the lab's eight machines, less those in use.
    limits = group("show", project.cluster("demo")["uuid"], "--nodegroup", "metal", env=admin.env)[1]["limits"]
    assert 0 < next(it["fits"] for it in limits if it["name"] == "hardware") < 8
    with serving(group) as autoscaler:
        assert (autoscaler.wait().max_size("metal"), autoscaler.max_size()) == (2, 0)
        assert is_refused(autoscaler.increase, 2, "metal")
        autoscaler.increase(1, "metal")
        wait_for("a second machine", lambda: len(project.workers()) == 2)
        project.settle("demo", "UPDATE_COMPLETE")

    network = project.call("GET", "network", "/v2.0/networks?name=private")["networks"][0]["id"]
    image = project.call("GET", "image", "/v2/images?name=lab-node")["images"][0]["id"]
    third = {"name": "third", "flavorRef": "lab.metal", "imageRef": image, "networks": [{"uuid": network}]}
    with pytest.raises(AssertionError, match="CUSTOM_GOLD"):
        project.call("POST", "compute", "/servers", {"server": third})
