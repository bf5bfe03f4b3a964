"""The agent under real systemd, and its API under a client that is not ours."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from agent_lab import KUBELET_CONFIG, OfflineNode, start_unit
from node_lab import wait_for

PROTO = Path(__file__).parents[2] / "proto"
NOBODY = 65534


@pytest.mark.guest
def test_the_unit_repairs_drift_and_respects_a_clean_stop(boot_guest):
    guest = boot_guest(docker=False)
    start_unit(guest)

    def show(unit, name):
        return guest.output("systemctl", "show", "--value", "-p", name, unit)

    def is_idle():
        return guest.succeeds("for look in 1 2 3; do pgrep -f '^plimsoll run' && exit 1; sleep 1; done; exit 0")

    def settled():
        """A pass that made changes is followed by a quiet one, which would take the next step for its own."""
        status = json.loads(guest.output("plimsoll status --wait 500 --output json"))
        wait_for("the agent to be idle", is_idle)
        return status

    done = f"Done applying {settled()['generation']}"
    assert show("plimsoll", "StatusText") == done
    assert done in guest.output("journalctl -u plimsoll REASON=Converged")

    wanted = guest.output("cat", KUBELET_CONFIG)
    guest.run(f"sed -i 's/^cgroupDriver: .*/cgroupDriver: cgroupfs/' {KUBELET_CONFIG}")
    wait_for("the file's repair", lambda: guest.output("cat", KUBELET_CONFIG) == wanted)
    settled()

    # Otherwise systemd would restart it, and the agent would have nothing to show.
    guest.write("/run/systemd/system/kubelet.service.d/99-test.conf", "[Service]\nRestart=no\n")
    guest.run("systemctl daemon-reload")
    killed = show("kubelet", "MainPID")
    guest.run("kill", "-KILL", killed)
    wait_for("a new kubelet", lambda: show("kubelet", "MainPID") not in ("0", killed))
    settled()

    guest.run("systemctl stop kubelet")
    wait_for("the agent to notice", lambda: "which someone stopped" in show("plimsoll", "StatusText"), 60)
    guest.run(f"touch {KUBELET_CONFIG}")
    time.sleep(10)
    assert show("kubelet", "ActiveState") == "inactive"
    guest.run("systemctl start kubelet")
    settled()

    agent, kubelet = show("plimsoll", "MainPID"), show("kubelet", "MainPID")
    guest.run("systemctl reload plimsoll")
    settled()
    assert show("plimsoll", "MainPID") == agent
    guest.run("systemctl stop plimsoll")
    assert (show("plimsoll", "Result"), show("kubelet", "MainPID")) == ("success", kubelet)

    guest.write("/run/systemd/system/plimsoll.service.d/test.conf", "[Service]\nWatchdogSec=15\nLimitCORE=0\n")
    guest.run("systemctl daemon-reload && systemctl start plimsoll")
    time.sleep(20)
    assert show("plimsoll", "NRestarts") == "0"
    guest.run("kill", "-STOP", show("plimsoll", "MainPID"))
    wait_for("the watchdog", lambda: show("plimsoll", "NRestarts") == "1")
    settled()


@pytest.fixture
def open_directory():
    """One that another user can enter, holding grpcurl and the .proto files."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "plimsoll"
    if not (cache / "grpcurl/bin/grpcurl").exists():
        install = ["create", "-qy", "-r", cache / "mamba", "-p", cache / "grpcurl", "-c", "conda-forge", "grpcurl"]
        subprocess.run(["micromamba", *install], check=True)
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        shutil.copy(cache / "grpcurl/bin/grpcurl", directory)
        for name in "agent", "health":
            shutil.copy(PROTO / name / f"{name}.proto", directory)
        yield Path(directory)


@pytest.mark.lab
def test_grpcurl_drives_the_api_and_another_user_cannot(plimsoll, open_directory):
    node = OfflineNode(plimsoll, open_directory / "root", "")

    def grpcurl(method, *flags, user=None):
        argv = ["./grpcurl", "-plaintext", "-proto", "agent.proto", "-proto", "health.proto", "-connect-timeout", "2"]
        argv += [*flags, f"unix://{node.socket}", method if "/" in method else f"plimsoll.agent.v1.Agent/{method}"]
        return subprocess.run(argv, cwd=open_directory, user=user, capture_output=True, text=True, check=False)

    def call(method, *flags):
        done = grpcurl(method, *flags)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def outcomes(method):
        return {state["outcome"] for state in call(method)["states"]}

    with node.running():
        node.condition("Available", wait=60)
        assert call("GetStatus")["conditions"][0]["reason"] == "Observing"
        assert '"Observing"' in grpcurl("WatchStatus", "-max-time", "1").stdout
        assert (
            int(call("GetCapacity")["capacity"]["memoryBytes"]) == node.command("capacity")["capacity"]["memory_bytes"]
        )
        assert call("grpc.health.v1.Health/Check", "-d", '{"service": "node"}') == {"status": "SERVING"}
        assert "NotFound" in grpcurl("grpc.health.v1.Health/Check", "-d", '{"service": "other"}').stderr
        assert call("GetHistory") == {}
        assert "OUTCOME_PENDING" in outcomes("Plan")
        assert "FailedPrecondition" in grpcurl("Apply").stderr
        assert not node.path(KUBELET_CONFIG).exists()

    node.write("/etc/plimsoll/plimsoll.toml", "manage = true")
    with node.running():
        node.condition("Available", wait=60)
        assert outcomes("Apply") <= {"OUTCOME_UNCHANGED", "OUTCOME_DEFERRED"}
        assert "permission denied" in grpcurl("GetStatus", user=NOBODY).stderr
        node.socket.parent.chmod(0o755)
        node.socket.chmod(0o666)
        refused = grpcurl("GetStatus", user=NOBODY)
        assert refused.returncode != 0 and "permission denied" not in refused.stderr and not refused.stdout
