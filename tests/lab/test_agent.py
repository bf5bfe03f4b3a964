"""The agent under real systemd, and its API under a client that is not ours."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from agent_lab import KUBELET_CONFIG, OfflineNode, settled_status, start_unit
from node_lab import REPOSITORY, conda_program, wait_for
from profile_lab import CONFIG

PROTO = REPOSITORY / "proto"
NOBODY = 65534
HEALTH_CHECK = "grpc.health.v1.Health/Check"


@pytest.mark.guest
def test_the_unit_repairs_drift_and_respects_a_clean_stop(boot_guest):
    guest = boot_guest(docker=False)
    start_unit(guest)

    done = f"Done applying {settled_status(guest)['generation']}"
    assert guest.unit_property("plimsoll", "StatusText") == done
    assert done in guest.output("journalctl -u plimsoll REASON=Converged")

    check_an_edited_file_is_repaired(guest)
    check_a_killed_kubelet_is_started(guest)
    check_a_stopped_kubelet_is_left_stopped(guest)
    check_a_reload_and_a_stop_restart_nothing(guest)
    check_the_watchdog_restarts_only_a_stalled_agent(guest)


def check_an_edited_file_is_repaired(guest):
    wanted = guest.output("cat", KUBELET_CONFIG)
    guest.run(f"sed -i 's/^cgroupDriver: .*/cgroupDriver: cgroupfs/' {KUBELET_CONFIG}")
    wait_for("the file's repair", lambda: guest.output("cat", KUBELET_CONFIG) == wanted)
    settled_status(guest)


def check_a_killed_kubelet_is_started(guest):
    # Otherwise systemd would restart it, and the agent would have nothing to show.
    drop_in = "/run/systemd/system/kubelet.service.d/99-test.conf"
    guest.write(drop_in, "[Service]\nRestart=no\n")
    guest.run("systemctl daemon-reload")

    killed = guest.unit_property("kubelet", "MainPID")
    guest.run("kill", "-KILL", killed)
    wait_for(
        "a new kubelet",
        lambda: guest.unit_property("kubelet", "MainPID") not in ("0", killed),
    )
    settled_status(guest)


def check_a_stopped_kubelet_is_left_stopped(guest):
    def is_noticed():
        return "which someone stopped" in guest.unit_property("plimsoll", "StatusText")

    guest.run("systemctl stop kubelet")
    wait_for("the agent to notice", is_noticed, seconds=60)

    guest.run(f"touch {KUBELET_CONFIG}")
    time.sleep(10)
    assert guest.unit_property("kubelet", "ActiveState") == "inactive"

    guest.run("systemctl start kubelet")
    settled_status(guest)


def check_a_reload_and_a_stop_restart_nothing(guest):
    agent = guest.unit_property("plimsoll", "MainPID")
    kubelet = guest.unit_property("kubelet", "MainPID")

    guest.run("systemctl reload plimsoll")
    settled_status(guest)
    assert guest.unit_property("plimsoll", "MainPID") == agent

    guest.run("systemctl stop plimsoll")
    assert guest.unit_property("plimsoll", "Result") == "success"
    assert guest.unit_property("kubelet", "MainPID") == kubelet


def check_the_watchdog_restarts_only_a_stalled_agent(guest):
    drop_in = "/run/systemd/system/plimsoll.service.d/test.conf"
    guest.write(drop_in, "[Service]\nWatchdogSec=15\nLimitCORE=0\n")
    guest.run("systemctl daemon-reload && systemctl start plimsoll")
    time.sleep(20)
    assert guest.unit_property("plimsoll", "NRestarts") == "0"

    guest.run("kill", "-STOP", guest.unit_property("plimsoll", "MainPID"))
    wait_for(
        "the watchdog", lambda: guest.unit_property("plimsoll", "NRestarts") == "1"
    )
    settled_status(guest)


@pytest.fixture
def open_directory():
    """One that another user can enter, holding grpcurl and the .proto files."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        shutil.copy(conda_program("grpcurl"), directory)
        for name in "agent", "health":
            shutil.copy(PROTO / name / f"{name}.proto", directory)
        yield Path(directory)


class Grpcurl:
    """Calls one agent. A method without a service is of the agent's own."""

    def __init__(self, directory, socket):
        self.directory = directory
        self.socket = socket

    def run(self, method, *flags, user=None):
        if "/" not in method:
            method = f"plimsoll.agent.v1.Agent/{method}"

        argv = ["./grpcurl", "-plaintext", "-connect-timeout", "2"]
        argv += ["-proto", "agent.proto", "-proto", "health.proto"]
        argv += [*flags, f"unix://{self.socket}", method]
        return subprocess.run(
            argv,
            cwd=self.directory,
            user=user,
            capture_output=True,
            text=True,
            check=False,
        )

    def call(self, method, *flags):
        done = self.run(method, *flags)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def outcomes(self, method):
        return {state["outcome"] for state in self.call(method)["states"]}


@pytest.mark.lab
def test_grpcurl_drives_the_api_and_another_user_cannot(plimsoll, open_directory):
    node = OfflineNode(plimsoll, open_directory / "root", "")
    grpcurl = Grpcurl(open_directory, node.socket)

    with node.running():
        node.condition("Available", wait=60)
        assert grpcurl.call("GetStatus")["conditions"][0]["reason"] == "Observing"
        assert '"Observing"' in grpcurl.run("WatchStatus", "-max-time", "1").stdout

        memory = int(grpcurl.call("GetCapacity")["capacity"]["memoryBytes"])
        assert memory == node.command("capacity")["capacity"]["memory_bytes"]

        health = grpcurl.call(HEALTH_CHECK, "-d", '{"service": "node"}')
        assert health == {"status": "SERVING"}
        assert (
            "NotFound" in grpcurl.run(HEALTH_CHECK, "-d", '{"service": "other"}').stderr
        )

        assert grpcurl.call("GetHistory") == {}
        assert "OUTCOME_PENDING" in grpcurl.outcomes("Plan")
        assert "FailedPrecondition" in grpcurl.run("Apply").stderr
        assert not node.path(KUBELET_CONFIG).exists()

    node.write(CONFIG, "manage = true")
    with node.running():
        node.condition("Available", wait=60)
        assert grpcurl.outcomes("Apply") <= {"OUTCOME_UNCHANGED", "OUTCOME_DEFERRED"}
        assert "permission denied" in grpcurl.run("GetStatus", user=NOBODY).stderr

        # Past the file's mode, the agent still looks at who is calling.
        node.socket.parent.chmod(0o755)
        node.socket.chmod(0o666)
        refused = grpcurl.run("GetStatus", user=NOBODY)
        assert refused.returncode != 0
        assert "permission denied" not in refused.stderr
        assert not refused.stdout
