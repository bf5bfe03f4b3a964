"""Runs the agent: as the shipped unit in a guest, or here against an offline root."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from node_lab import REPOSITORY, Guest, Machine, wait_for
from profile_lab import CONFIG, SETTINGS, UNIT

IMAGE = REPOSITORY / "image"
KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
GUEST_CONFIG = "manage = true" + SETTINGS
# A pass is a child of the agent. Three looks, because one pass may follow another.
NO_PASS_RUNS = (
    "for look in 1 2 3; do pgrep -f '^plimsoll run' && exit 1; sleep 1; done; exit 0"
)


def start_unit(guest: Guest, config: str = GUEST_CONFIG, unit: Path = UNIT) -> None:
    """Installs, enables and starts plimsoll.service with this configuration."""
    guest.write(CONFIG, config)
    guest.put(unit, "/etc/systemd/system/plimsoll.service")
    guest.run("systemctl enable --now plimsoll")


def settled_status(guest: Machine) -> Any:
    """The agent's status, once the node is available and no pass is running.

    A pass that made changes is followed by a quiet one, which would otherwise take the
    test's next step for its own.
    """
    status = json.loads(guest.output("plimsoll status --wait 500 --output json"))
    wait_for("the agent to be idle", lambda: guest.succeeds(NO_PASS_RUNS))
    return status


class OfflineNode:
    """A directory that the agent takes for `--root`: it writes files, and no more."""

    def __init__(self, plimsoll: Path, root: Path, config: str) -> None:
        self.plimsoll = plimsoll
        self.root = root
        self.socket = self.path("/var/lib/plimsoll/agent.sock")
        self.write(CONFIG, config)

    def path(self, inside: str) -> Path:
        """Where a path of the node is on this machine."""
        return self.root / inside.lstrip("/")

    def write(self, inside: str, text: str) -> None:
        """Writes a file of the node, and makes its directories."""
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def command(self, *words: str) -> Any:
        """The JSON that a command prints for this node, whatever its exit code."""
        argv = [
            str(self.plimsoll),
            *words,
            "--root",
            str(self.root),
            "--output",
            "json",
        ]
        done = subprocess.run(argv, stdout=subprocess.PIPE, check=False)
        return json.loads(done.stdout)

    def condition(self, kind: str, wait: int = 0) -> dict[str, str]:
        """One condition of the status, after up to `wait` seconds for convergence."""
        status = self.command("status", "--wait", str(wait))
        conditions: list[dict[str, str]] = status["conditions"]
        return next(condition for condition in conditions if condition["type"] == kind)

    @contextmanager
    def running(self) -> Iterator[subprocess.Popen[bytes]]:
        """Runs the agent, and kills it at the end."""
        with subprocess.Popen([self.plimsoll, "run", "--root", self.root]) as agent:
            try:
                yield agent
            finally:
                agent.kill()
