"""Applies the node profile inside a guest, and looks at what runs there."""

import json
from dataclasses import dataclass
from typing import Any

from node_lab import NODE_NAME, PODS, REPOSITORY, Kube, Machine

UNIT = REPOSITORY / "image/systemd/plimsoll.service"
CONFIG = "/etc/plimsoll/plimsoll.toml"
PROGRAMS = ("containerd", "docker", "kubelet")
# What a kubelet's configuration needs in order to run with no API server.
STANDALONE = (
    "authentication: {webhook: {enabled: false}}\nauthorization: {mode: AlwaysAllow}\n"
)
# What every profile needs in a guest, which is slow and can pull no image.
SETTINGS = """
verify = { timeout_seconds = 240, hold_seconds = 6 }
runtime.sandbox_image = "localhost/pause:lab"
"""


def join_keys(inputs: dict[str, str]) -> str:
    """These values, as the profile's `kubelet.join`."""
    return "".join(
        f"kubelet.join.{name} = {json.dumps(value)}\n" for name, value in inputs.items()
    )


def join_profile(kube: Kube) -> str:
    """The lines of a profile that make a guest join this cluster."""
    return join_keys(kube.join_inputs() | {"cluster_dns": "10.96.0.10"})


@dataclass
class PassResult:
    """How one `plimsoll run --once` ended."""

    exit: int
    document: dict[str, Any]

    @property
    def changed(self) -> list[str]:
        """The comment of each state that changed something."""
        states = self.document["states"].values()
        return [state["comment"] for state in states if state["changes"]]

    @property
    def causes(self) -> dict[str, str]:
        """The comment of each state that failed by itself, by its reason."""
        return {
            state["reason"]: state["comment"]
            for state in self.document["states"].values()
            if state["result"] is False and state["reason"] != "RequisiteFailed"
        }


def apply(guest: Machine, profile: str | None = None, *flags: str) -> PassResult:
    """Runs one pass, of this profile or of the one that the guest already has."""
    if profile is not None:
        guest.write(CONFIG, profile, "600")

    command = ["plimsoll", "run", "--once", "--output=json", *flags]
    done = guest.run(*command, check=False, seconds=1200)
    assert done.returncode in (0, 2), done
    return PassResult(done.returncode, json.loads(done.stdout))


def pids(guest: Machine) -> dict[str, int]:
    """Each program's main process, or 0."""
    shown = guest.output(
        "systemctl", "show", "--value", "--property=MainPID", *PROGRAMS
    )
    return dict(zip(PROGRAMS, map(int, shown.split()), strict=True))


def start_pod(kube: Kube) -> None:
    """Binds the pod `sleeper` to the guest."""
    container = {
        "name": "main",
        "image": "localhost/busybox:lab",
        "imagePullPolicy": "Never",
    }
    spec = {"nodeName": NODE_NAME, "containers": [container]}
    kube.request("POST", PODS, {"metadata": {"name": "sleeper"}, "spec": spec})


def pod_status(kube: Kube) -> Any:
    """Of the pod that `start_pod` made."""
    return kube.request("GET", f"{PODS}/sleeper")["status"]


def pod_is_running(kube: Kube) -> bool:
    return bool(pod_status(kube)["phase"] == "Running")


def workloads(guest: Machine) -> list[str]:
    """A process id for each container and sandbox: the lab's image runs one `sleep`."""
    found = guest.run("pgrep", "-xf", "sleep 2147483647", check=False)
    return sorted(found.stdout.split())
