"""The shipped unit takes an unconfigured guest to a Ready Node with a running pod."""

import json

import pytest
from node_lab import wait_for
from profile_lab import (
    CONFIG,
    PROGRAMS,
    SETTINGS,
    UNIT,
    apply,
    join_profile,
    pids,
    pod_is_running,
    start_pod,
)

SNAPSHOT = "find /etc /var/lib/kubelet -xdev -printf '%p %i %C@\\n' 2>/dev/null | sort"
MACHINES = [
    pytest.param(
        {"docker": True, "kubelet": "none"}, id="docker", marks=pytest.mark.smoke
    ),
    *(
        pytest.param(machine, id=name, marks=pytest.mark.guest)
        for name, machine in {
            "docker-28": {"docker": "28", "containerd": "2", "kubelet": "none"},
            "containerd-1.6": {"docker": False, "containerd": "1.6", "kubelet": "bare"},
            "containerd-1.7": {"docker": False, "containerd": "1.7", "kubelet": "bare"},
            "containerd-2": {"docker": False, "containerd": "2", "kubelet": "bare"},
        }.items()
    ),
]


def is_observing(guest):
    return "Observing only" in guest.run("plimsoll status", check=False).stdout


@pytest.mark.parametrize("machine", MACHINES)
def test_the_agent_joins_a_node_and_then_leaves_it_alone(boot_guest, kube, machine):
    guest = boot_guest(**machine)
    guest.put(UNIT, "/lib/systemd/system/plimsoll.service")
    profile = SETTINGS + join_profile(kube)
    guest.write(CONFIG, profile, "600")
    before = guest.output(SNAPSHOT)

    # Without `manage = true` it only looks.
    guest.run("systemctl start plimsoll")
    wait_for("the first look", lambda: is_observing(guest))
    assert guest.output(SNAPSHOT) == before
    assert set(pids(guest).values()) == {0}

    guest.write(CONFIG, "manage = true\n" + profile, "600")
    guest.run("systemctl restart plimsoll")
    status = json.loads(guest.output("plimsoll status --wait 500 --output json"))
    assert {"type": "Available", "status": "True"}.items() <= status["conditions"][
        0
    ].items()

    wait_for("a Ready Node", kube.is_ready)
    start_pod(kube)
    wait_for("a running pod", lambda: pod_is_running(kube))
    running = pids(guest)
    stopped = [name for name in PROGRAMS if running[name] == 0]
    assert stopped == ([] if machine["docker"] else ["docker"])

    second = apply(guest)
    assert (second.exit, second.changed) == (0, [])
    assert pids(guest) == running

    predicted = second.document["capacity"]["allocatable"]
    assert kube.node()["status"]["allocatable"]["cpu"] == f"{predicted['cpu_millis']}m"
    assert json.loads(guest.output("plimsoll check --output json")) == {"findings": []}
