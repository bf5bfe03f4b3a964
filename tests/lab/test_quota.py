"""The limits, and what plimsoll says of them, against real Cinder, Keystone and Nova."""

import json
import re
import subprocess

import pytest
from openstack_lab import administrator

pytestmark = pytest.mark.lab


def room(group, *flags):
    _, shown = group("show", "demo", *flags)
    return shown["headroom"], shown["limited_by"]


def set_volume_quota(project, **limits):
    path = f"/os-quota-sets/{project.project_id}"
    administrator().call("PUT", "volumev3", path, {"quota_set": limits})


def test_the_headroom_is_what_cinder_grants(project, group):
    # Magnum takes the size from the group, and the type from the cluster.
    project.lab("cluster", "demo", 0, "docker_volume_type=__DEFAULT__")
    project.add_node_group("demo", "disks", "lab.node", 1, docker_volume_size=5)
    disks = ("--nodegroup", "disks")

    set_volume_quota(project, volumes=3)
    assert room(group, *disks) == (2, ["volumes"])
    assert "volumes" not in room(group)[1]

    set_volume_quota(project, volumes=9, gigabytes=14, volumes___DEFAULT__=2)
    assert room(group, *disks) == (1, ["gigabytes", "volumes___DEFAULT__"])

    code, resized = group("resize", "demo", *disks, "--to", 4, "--partial")
    assert (code, resized["granted"]) == (0, 2)
    volumes = project.call("GET", "volumev3", "/volumes/detail")["volumes"]
    assert [(it["size"], it["status"]) for it in volumes] == [(5, "available")] * 2

    assert project.resize_unchecked("demo", 3, [], "disks")["status"] == "UPDATE_FAILED"
    reason = project.node_group("demo", "disks")["status_reason"]
    assert "quota" in reason.lower() or "VolumeLimitExceeded" in reason


def test_a_server_group_limit_that_keystone_lacks_is_unchecked(
    unified_limits, project, group
):
    project.lab("cluster", "demo", 1)
    stack = project.cluster("demo")["stack_id"]
    name = project.call("GET", "orchestration", f"/stacks/{stack}")["stack"][
        "stack_name"
    ]
    body = dict(name=f"{name}-worker_nodes_server_group-x", policies=["soft-affinity"])
    project.call(
        "POST", "compute", "/os-server-groups", {"server_group": body}, "compute 2.15"
    )
    assert room(group) == (10, ["server_group_members"])

    admin = administrator()
    path = "/registered_limits?resource_name=server_group_members"
    (limit,) = admin.call("GET", "identity", path)["registered_limits"]
    admin.call("DELETE", "identity", f"/registered_limits/{limit['id']}")

    detail = f"/os-quota-sets/{project.project_id}/detail"
    quota = project.call("GET", "compute", detail)["quota_set"]
    assert quota["server_group_members"]["limit"] == 0

    _, shown = group("show", "demo")
    assert "server_group_members" in shown["unchecked"]
    assert shown["headroom"] > 10


def test_a_misspelt_guard_earns_a_warning(project, group):
    project.lab("quota", 10, -1, -1)
    project.lab("cluster", "demo", 1)
    project.add_node_group("demo", "metal", "lab.node", 0)
    config = group.directory / "plimsoll.toml"

    def shown_with(setting):
        config.write_text(f"[group]\n{setting}\n")
        _, shown = group("show", "demo", "--config", config)
        assert [other["name"] for other in shown["other_groups"]] == ["metal"]
        return shown["headroom"], [it.split("; ")[-1] for it in shown["warnings"]]

    assert shown_with("spare = { cores = 6 }") == (0, [])
    for setting, meant in {
        "spare = { core = 6 }": "cores",
        "spare = { vcpus = 6 }": "cores",
        'pools = { "lab.nod" = 5 }': "lab.node",
        "[group.nodegroups.metl]": "metal",
    }.items():
        assert shown_with(setting) == (3, [f"did you mean `{meant}`?"])


def test_the_loser_of_a_race_for_quota_is_told_who_has_it(project, group):
    project.lab("quota", -1, 6, -1)
    project.lab("cluster", "demo", 2)
    project.add_node_group("demo", "metal", "lab.node", 1)

    runs = {}
    for name, size in {"default-worker": 4, "metal": 3}.items():
        words = (
            "resize",
            "demo",
            "--nodegroup",
            name,
            "--to",
            size,
            "--output",
            "json",
        )
        runs[name] = subprocess.Popen(
            group.argv(*words), env=group.env, stdout=subprocess.PIPE
        )
    reports = {name: json.loads(run.communicate()[0]) for name, run in runs.items()}

    winner, loser = sorted(reports, key=lambda it: reports[it]["outcome"] != "resized")
    assert (reports[winner]["reason"], reports[loser]["reason"]) == (
        "Resized",
        "QuotaExceeded",
    )
    assert len(project.workers()) == 5

    # How far the winner's servers had come is a matter of timing. The sum is not.
    claims = re.search(
        rf"room for 0, (\d) of 6 used(?:, (\d) ordered for {winner})?\)",
        reports[loser]["message"],
    )
    assert int(claims[1]) + int(claims[2] or 0) >= 6
