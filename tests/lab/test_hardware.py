"""The limit `hardware` against real Placement, Ironic and Nova.

With PLIMSOLL_RECORD=1 the last two tests write the fake cloud's replies afresh.
"""

import json
import os

import pytest
from hardware_lab import (
    NO_SIZE,
    Rack,
    aggregate,
    create_flavor,
    provider_uuid,
    sample_providers,
    set_on_provider,
)
from node_lab import REPOSITORY
from openstack_lab import GroupCommand, administrator

pytestmark = pytest.mark.lab

RECORDED = REPOSITORY / "tests/fakes/recorded"
METAL = ("demo", "--nodegroup", "metal")


@pytest.fixture
def rack(project):
    """Four free machines."""
    made = Rack()
    made.enrol(4)
    yield made
    project.delete_clusters()
    made.remove()


@pytest.fixture
def readers(project, rack):
    """The logins of one who may read Placement, and of one who may read only Ironic."""
    rack.give_to(project)
    return [project.administrator_env(), project.env]


@pytest.fixture
def demo(project):
    """The UUID of an empty cluster. An administrator sees many that have its name."""
    project.lab("cluster", "demo", 0)
    return project.cluster("demo")["uuid"]


@pytest.fixture
def room(group, demo):
    def of_group(env, name="metal"):
        code, shown = group("show", demo, "--nodegroup", name, env=env)
        assert code == 0, shown
        return shown["headroom"], shown["limited_by"]

    return of_group


def assert_nova_finds_no_host_for(project, count):
    """Asks Magnum directly for this size, which must add no server that works."""
    before = project.workers()
    cluster = project.resize_unchecked("demo", count, [], "metal")

    assert cluster["status"] == "UPDATE_FAILED"
    assert "No valid host" in project.node_group("demo", "metal")["status_reason"]
    assert project.workers() == before


@pytest.mark.parametrize("trouble", ["cleaning", "maintenance"])
def test_the_headroom_is_what_nova_delivers(
    project, group, room, rack, readers, trouble
):
    project.add_node_group("demo", "metal", rack.flavor, 0)
    assert [room(env) for env in readers] == [(4, ["hardware"])] * 2

    begin = rack.start_cleaning if trouble == "cleaning" else rack.start_maintenance
    begin(min(rack.machines))
    rack.await_free(3)
    assert [room(env) for env in readers] == [(3, ["hardware"])] * 2

    code, resized = group("resize", *METAL, "--to", 4, "--partial")
    assert (code, resized["granted"]) == (0, 3)
    assert len(project.workers()) == 3

    assert [room(env) for env in readers] == [(0, ["hardware"])] * 2
    assert_nova_finds_no_host_for(project, 4)


def test_no_machine_of_a_disabled_host_is_free(
    lab_to_itself, project, room, rack, readers
):
    by_placement, by_ironic = readers
    project.add_node_group("demo", "metal", rack.flavor, 0)

    with rack.zone() as zone:
        labels = {"availability_zone": zone}
        project.add_node_group("demo", "zoned", rack.flavor, 0, labels=labels)
        assert [room(env, "zoned")[0] for env in readers] == [4, 4]

        rack.set_host("disabled")
        rack.await_free(0)
        assert [room(env, "zoned")[0] for env in readers] == [0, 0]

    # Without a zone, only a failure tells a project that the host is disabled.
    assert [room(env)[0] for env in (by_placement, by_ironic)] == [0, 4]
    assert_nova_finds_no_host_for(project, 1)
    assert room(by_ironic) == (0, ["hardware"])


def test_a_member_is_not_offered_a_place_that_was_just_freed(
    plimsoll, project, group, rack, tmp_path
):
    config = tmp_path / "plimsoll.toml"

    def room_given(settings, command=group):
        config.write_text(f"[group]\n{settings}\n")
        return command("show", *METAL, "--config", config)[1]["headroom"]

    # A server of another flavor takes the fourth machine.
    project.lab("quota", -1, 5, -1)
    project.lab("cluster", "demo", 0)
    project.add_node_group("demo", "metal", rack.flavor, 3)
    project.add_node_group("demo", "other", create_flavor(rack.specs), 1)
    pool = f"pools = {{ {rack.flavor} = 4 }}"

    for name in rack.machines:
        rack.slow_cleaning(name)
    assert group("resize", *METAL, "--to", 2)[0] == 0
    states = sorted(rack.state(name) for name in rack.machines)
    assert states == ["active", "active", "active", "clean wait"]

    # Newer releases of Ironic lease each machine to the project whose server it holds.
    for name in rack.machines:
        if rack.state(name) == "active":
            rack.update(name, "lessee", project.project_id)

    # The second has no record of the shrink, and learns of it from Nova.
    stranger = GroupCommand(plimsoll, project.env, tmp_path / "elsewhere")
    for command in (group, stranger):
        assert [room_given(it, command) for it in (pool, "")] == [0, 0]
    code, refused = group("resize", *METAL, "--to", 3)
    assert (code, refused["reason"]) == (2, "QuotaExceeded")
    assert "1 held for cleaning" in refused["message"]

    project.lab("quota", -1, 9, -1)
    rack.finish_cleaning()
    rack.await_free(1)
    assert room_given(f"{pool}\ncleaning_minutes = 0") == 1
    assert group("resize", *METAL, "--to", 3, "--config", config)[0] == 0
    assert len(project.workers()) == 4


def test_placement_is_asked_what_nova_asks_it(lab_to_itself, project, room):
    silver = NO_SIZE | {"resources:CUSTOM_SILVER": "1"}
    admin = administrator()
    env = project.administrator_env()

    image = project.create_image({"trait:CUSTOM_RESERVED_A": "required"})
    in_east = {"labels": {"availability_zone": "east"}}
    cases = {
        "plain": (silver, {}, 2),
        "forbidden": (silver | {"trait:CUSTOM_RESERVED_A": "forbidden"}, {}, 1),
        "numbered": (NO_SIZE | {"resources1:CUSTOM_SILVER": "1"}, {}, 2),
        "gpu": ({"resources:VGPU": "1"}, {}, 4),
        "image": (silver, {"image_id": image}, 1),
        "zone": (silver, in_east, 1),
        "unheard-of": (NO_SIZE | {"resources:CUSTOM_TIN": "1"}, {}, 0),
    }

    with sample_providers(), aggregate("east") as east:
        set_on_provider(admin, provider_uuid("01"), "aggregates", [east["uuid"]])
        for name, (specs, fields, expected) in cases.items():
            project.add_node_group("demo", name, create_flavor(specs), 0, **fields)
            assert room(env, name) == (expected, ["hardware"]), name


def assert_recorded(name, real):
    path = RECORDED / name
    if os.environ.get("PLIMSOLL_RECORD"):
        if isinstance(real, dict):
            rows = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in real.items()]
            path.write_text("{\n" + ",\n".join(rows) + "\n}\n")
        else:
            path.write_text("[\n" + ",\n".join(map(json.dumps, real)) + "\n]\n")
    assert json.loads(path.read_text()) == real


def test_the_fake_placement_answers_as_the_real_one(lab_to_itself):
    admin = administrator()
    answers = {}

    with sample_providers():
        for question in json.loads((RECORDED / "placement.json").read_text()):
            version, query = question.split(" ")
            path = f"/allocation_candidates?{query}"
            answer = admin.call("GET", "placement", path, None, f"placement {version}")
            answer["allocation_requests"].sort(key=lambda it: sorted(it["allocations"]))
            for request in answer["allocation_requests"]:
                for providers in request.get("mappings", {}).values():
                    providers.sort()
            answers[question] = answer

    assert_recorded("placement.json", answers)


def test_the_fake_ironic_lists_nodes_as_the_real_one(project, rack):
    _, _, cleaning, in_maintenance = rack.machines
    rack.start_cleaning(cleaning)
    rack.start_maintenance(in_maintenance)
    rack.await_free(2)
    project.lab("cluster", "demo", 0)
    project.add_node_group("demo", "metal", rack.flavor, 1)

    fields = "resource_class,traits,provision_state,power_state,maintenance"
    path = f"/nodes?fields=uuid,{fields},instance_uuid,owner,lessee"
    listed = rack.ironic("GET", path)["nodes"]
    nodes = [node for node in listed if node["uuid"] in rack.machines.values()]
    nodes.sort(key=lambda node: (node["maintenance"], node["provision_state"]))

    # What differs from run to run.
    for index, node in enumerate(nodes):
        del node["links"]
        node.update(
            uuid=provider_uuid(f"a{index}"), resource_class="silver", owner="p1"
        )
        node["instance_uuid"] = node["instance_uuid"] and provider_uuid("00")
    assert_recorded("ironic.json", nodes)
