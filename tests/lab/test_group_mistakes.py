"""What `group resize` makes of an operator's bad day, against real OpenStack."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from node_lab import wait_for
from openstack_lab import openstack_lab

pytestmark = pytest.mark.lab


@pytest.fixture
def stop_nova(lab_to_itself, project):
    """Stops Nova's API for the rest of the test."""
    yield lambda: openstack_lab("stop", "nova-api")
    openstack_lab("up")


def test_a_group_that_was_created_past_its_quota_is_mended(project, group):
    project.lab("quota", -1, 1, -1)
    project.lab("cluster", "demo", 0)
    project.add_node_group("demo", "gpu", "lab.node", 1, status="CREATE_FAILED")

    _, shown = group("show", "demo", "--nodegroup", "gpu")
    assert shown["clear_failed"].endswith("resize demo --nodegroup gpu --remove 0")

    project.lab("quota", -1, 2, -1)
    code, resized = group("resize", "demo", "--nodegroup", "gpu", "--to", 1)
    assert (code, resized["outcome"]) == (0, "resized")
    assert len(project.workers()) == 1
    assert project.node_group("demo", "gpu")["status"] == "UPDATE_COMPLETE"


def test_no_member_is_chosen_blindly_while_nova_is_down(stop_nova, project, group):
    project.lab("cluster", "demo", 2)
    oldest = project.workers()[min(project.workers())]
    project.call("POST", "compute", f"/servers/{oldest}/action", {"os-stop": None})
    wait_for("it to be off", lambda: oldest not in project.workers().values())

    shrink = ("resize", "demo", "--to", 1, "--dry-run")
    assert "dropping 0" in group(*shrink)[1]["message"]

    stop_nova()
    _, shown = group("show", "demo")
    assert "running" not in [member["status"] for member in shown["members"]]
    code, refused = group(*shrink)
    assert (code, refused["outcome"]) == (2, "refused")


def test_a_live_node_of_another_group_is_said_to_be_there(project, group):
    project.lab("cluster", "demo", 0)
    project.add_node_group("demo", "batch", "lab.node", 1)
    workers = project.workers()

    for name in (*workers, *workers.values()):
        code, report = group("resize", "demo", "--remove", name)
        assert (code, report["not_members"]) == (0, [name])
        assert "batch" in json.dumps(report).replace(name, "")
    assert project.workers() == workers


def test_a_credential_that_expires_ends_the_wait(project, group):
    # No agent answers for the new member, so the resize never ends.
    project.lab("cluster", "demo", 0, "lab_deployments=true")
    project.settle("demo", "CREATE_COMPLETE")

    expiry = datetime.now(UTC) + timedelta(seconds=45)
    clouds = group.directory / "clouds.yaml"
    project.write_application_credential(clouds, expires_at=f"{expiry:%FT%T}")

    began = time.monotonic()
    code, report = group(
        "resize",
        "demo",
        "--to",
        1,
        "--wait",
        900,
        env={"OS_CLIENT_CONFIG_FILE": str(clouds)},
    )
    assert time.monotonic() - began < 600
    assert (code, report["outcome"]) == (3, "progressing")
    assert "renew" in report["message"]
