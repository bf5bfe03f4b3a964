"""A node that an earlier release converged does not notice the agent's upgrade."""

import json
import os
from pathlib import Path

import pytest
from agent_lab import GUEST_CONFIG, KUBELET_CONFIG, settled_status, start_unit
from node_lab import execute, wait_for
from profile_lab import (
    PROGRAMS,
    UNIT,
    apply,
    join_profile,
    pids,
    pod_is_running,
    pod_status,
    start_pod,
    workloads,
)

pytestmark = pytest.mark.guest

RELEASE = "44c581a7f735998da0881f5da840c2655936823e"
BUILD_RELEASE = Path(__file__).parent / "build-release"
# The agent's own unit is left out, because the upgrade replaces it.
LIST_FILES = (
    f"find /etc {KUBELET_CONFIG} -xdev ! -type d ! -name plimsoll.service"
    " -printf '%p %i %s %C@\\n' | sort"
)


@pytest.fixture(scope="module")
def release():
    """The directory with the released binary and its unit. $PLIMSOLL_RELEASE may name it."""
    if given := os.environ.get("PLIMSOLL_RELEASE"):
        return Path(given)
    return Path(execute(BUILD_RELEASE, RELEASE, seconds=3600).stdout.strip())


def history(guest):
    """Less the pinning of the sandbox image, which writes no file and restarts nothing."""
    document = json.loads(guest.output("plimsoll history --output json"))
    for generation in document["generations"]:
        for repair in generation.pop("repairs", []):
            assert repair["changes"] == ["pin localhost/pause:lab"]
    return document


def node_state(guest, kube):
    """All that an upgrade must leave as it is."""
    properties = "--property=Id,MainPID,NRestarts,InvocationID"
    containers = pod_status(kube)["containerStatuses"]
    return {
        "units": guest.output("systemctl", "show", properties, *PROGRAMS).split(),
        "workloads": workloads(guest),
        "containers": [(it["containerID"], it["restartCount"]) for it in containers],
        # A file that is written again gets a new change time, even with the same bytes.
        "files": guest.output(LIST_FILES).splitlines(),
        "history": history(guest),
        "generation": kube.node()["metadata"]["annotations"]["plimsoll/generation"],
    }


def upgrade(guest, binary):
    """As a package does it: renames over the running binary, and restarts the unit."""
    guest.install(binary, "/usr/bin/plimsoll.new")
    guest.run("mv /usr/bin/plimsoll.new /usr/bin/plimsoll")
    guest.put(UNIT, "/etc/systemd/system/plimsoll.service")
    guest.run("systemctl daemon-reload && systemctl restart plimsoll")


def has_converged_since_its_start(guest):
    """Asks the journal, so that a status which the last agent stored cannot answer."""
    invocation = guest.unit_property("plimsoll", "InvocationID")
    entries = [f"_SYSTEMD_INVOCATION_ID={invocation}", "REASON=Converged"]
    return guest.output("journalctl", "--quiet", *entries)


def test_an_upgrade_from_the_release_restarts_and_rewrites_nothing(
    release, plimsoll, boot_guest, kube
):
    guest = boot_guest(release / "plimsoll")
    start_unit(guest, GUEST_CONFIG + join_profile(kube), release / "plimsoll.service")
    wait_for("a Ready Node", kube.is_ready, seconds=600)
    start_pod(kube)
    wait_for("a running pod", lambda: pod_is_running(kube))
    generation = settled_status(guest)["generation"]

    def is_published():
        return generation in kube.condition("PlimsollAvailable").get("message", "")

    wait_for("the generation on the Node", is_published)
    before = node_state(guest, kube)
    assert 0 not in pids(guest).values()
    assert len(before["workloads"]) == 2
    assert before["history"]["generations"]
    old_agent = guest.unit_property("plimsoll", "MainPID")

    upgrade(guest, plimsoll)
    wait_for("the new agent's first pass", lambda: has_converged_since_its_start(guest))

    agent = guest.unit_property("plimsoll", "MainPID")
    assert agent != old_agent
    assert guest.succeeds("test", f"/proc/{agent}/exe", "-ef", "/usr/bin/plimsoll")
    assert settled_status(guest)["generation"] == generation
    assert node_state(guest, kube) == before

    # Nor has it put a change off for later.
    again = apply(guest)
    assert (again.exit, again.changed) == (0, [])
    assert node_state(guest, kube) == before
    assert guest.unit_property("plimsoll", "NRestarts") == "0"
    assert kube.is_ready()
