"""Drives the node profile inside the guest."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from node_lab import NODE_NAME, Kube, Machine

UNIT = Path(__file__).parents[2] / "image/systemd/plimsoll.service"
STANDALONE = "authentication: {webhook: {enabled: false}}\nauthorization: {mode: AlwaysAllow}\n"
CONFIG = "/etc/plimsoll/plimsoll.toml"
PROGRAMS = ("containerd", "docker", "kubelet")
SETTINGS = """
verify = { timeout_seconds = 240, hold_seconds = 6 }
runtime.sandbox_image = "localhost/pause:lab"
"""
POD = "/api/v1/namespaces/default/pods"


def join(kube: Kube) -> str:
    values = {"api_server": kube.guest_url, "ca_cert": kube.ca, "bootstrap_token": kube.bootstrap_token}
    lines = [f"kubelet.join.{name} = {json.dumps(value)}\n" for name, value in values.items()]
    return "".join(lines) + 'kubelet.join.cluster_dns = "10.96.0.10"\n'


@dataclass
class Pass:
    exit: int
    document: dict[str, Any]

    @property
    def changed(self) -> list[str]:
        return [state["comment"] for state in self.document["states"].values() if state["changes"]]

    @property
    def causes(self) -> dict[str, str]:
        failed = [state for state in self.document["states"].values() if state["result"] is False]
        return {state["reason"]: state["comment"] for state in failed if state["reason"] != "RequisiteFailed"}


def apply(guest: Machine, profile: str | None = None, *flags: str) -> Pass:
    if profile is not None:
        guest.write(CONFIG, profile, "600")
    done = guest.run("plimsoll", "run", "--once", "--output=json", *flags, check=False, seconds=1200)
    assert done.returncode in (0, 2), done
    return Pass(done.returncode, json.loads(done.stdout))


def pids(guest: Machine) -> dict[str, int]:
    """Each program's main process, or 0."""
    shown = guest.output("systemctl", "show", "--value", "--property=MainPID", *PROGRAMS)
    return dict(zip(PROGRAMS, map(int, shown.split()), strict=True))


def start_pod(kube: Kube) -> None:
    container = {"name": "main", "image": "localhost/busybox:lab", "imagePullPolicy": "Never"}
    spec = {"nodeName": NODE_NAME, "containers": [container]}
    kube.request("POST", POD, {"metadata": {"name": "sleeper"}, "spec": spec})


def pod_is_running(kube: Kube) -> bool:
    return bool(kube.request("GET", f"{POD}/sleeper")["status"]["phase"] == "Running")


def workloads(guest: Machine) -> list[str]:
    """A process id for each container and sandbox: the lab's image runs one long `sleep`."""
    return sorted(guest.run("pgrep", "-xf", "sleep 2147483647", check=False).stdout.split())


def kubeadm_binary() -> Path:
    """It comes with the guest's kubelet."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "plimsoll/node"
    return max(Path(os.environ.get("LAB_DIR", cache)).glob("kube*/bin/kubeadm"))
