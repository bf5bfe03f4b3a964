"""Runs the agent: as the shipped unit in a guest, or on this machine against an offline root."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from node_lab import Guest
from profile_lab import SETTINGS

IMAGE = Path(__file__).parents[2] / "image"
KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
GUEST_CONFIG = "manage = true" + SETTINGS


def start_unit(guest: Guest, config: str = GUEST_CONFIG) -> None:
    guest.write("/etc/plimsoll/plimsoll.toml", config)
    guest.put(IMAGE / "systemd/plimsoll.service", "/etc/systemd/system/plimsoll.service")
    guest.run("systemctl enable --now plimsoll")


class OfflineNode:
    def __init__(self, plimsoll: Path, root: Path, config: str) -> None:
        self.plimsoll, self.root = plimsoll, root
        self.socket = self.path("/var/lib/plimsoll/agent.sock")
        self.write("/etc/plimsoll/plimsoll.toml", config)

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def write(self, inside: str, text: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def command(self, *words: str) -> Any:
        argv = [str(self.plimsoll), *words, "--root", str(self.root), "--output", "json"]
        return json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=False).stdout)

    def condition(self, kind: str, wait: int = 0) -> dict[str, str]:
        conditions: list[dict[str, str]] = self.command("status", "--wait", str(wait))["conditions"]
        return next(condition for condition in conditions if condition["type"] == kind)

    @contextmanager
    def running(self) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen([self.plimsoll, "run", "--root", self.root]) as agent:
            try:
                yield agent
            finally:
                agent.kill()
