"""Runs `plimsoll fleet` against a real API server, with agents in chroots."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agent_lab import IMAGE
from bundle_lab import CA_FILE, BundleServer
from chroot_lab import ChrootNode
from node_lab import NODES, READY, Kube

GRANT = "plimsoll/grant"
# A key that `check` lets pass, and on which a kubelet exits, as the node has no such address.
BAD_KUBELET_KEY = 'address = "192.0.2.1"\n'


class FleetCommand:
    """Runs `plimsoll fleet` with only the rights of the shipped manifest."""

    def __init__(self, plimsoll: Path, kube: Kube, directory: Path) -> None:
        self._plimsoll = plimsoll
        self._kube = kube
        self._kubeconfig = directory / "rollout.conf"

        kube.kubectl("apply", "-f", IMAGE / "rollout.yaml")
        token = kube.kubectl("create", "token", "-n", "kube-system", "plimsoll-rollout")

        config = json.loads(kube.kubectl("config", "view", "--flatten", "-o", "json"))
        config["users"][0]["user"] = {"token": token.strip()}
        self._kubeconfig.write_text(json.dumps(config))

    def argv(self, *words: str) -> list[str | Path]:
        """The command line for these arguments of `plimsoll fleet`."""
        return [self._plimsoll, "fleet", *words, "--kubeconfig", self._kubeconfig]

    def __call__(self, command: str) -> Any:
        """The JSON that it prints, whatever its exit code."""
        argv = self.argv(command, "--output=json")
        return json.loads(
            subprocess.run(argv, stdout=subprocess.PIPE, check=False).stdout
        )

    @contextmanager
    def serving(self, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
        """Runs `fleet serve`, and stops it cleanly at the end."""
        with subprocess.Popen(self.argv("serve", *flags)) as controller:
            try:
                yield controller
            finally:
                controller.terminate()

    def nodes(self) -> list[Any]:
        """Each node, as `fleet status` shows it."""
        return list(self("status")["nodes"])

    def on_bundle(self, serial: int) -> list[str]:
        """The nodes that have this bundle, and ask for nothing."""
        return [
            node["name"]
            for node in self.nodes()
            if node["bundle"] == serial and not node["wants"]
        ]

    def all_want(self, change: str) -> bool:
        """Whether every node is asking for this change."""
        return all(node["wants"] == change for node in self.nodes())

    def halts(self) -> dict[str, str]:
        """The reason of each node that halts the rollout."""
        return {
            node["name"]: node["reason"]
            for node in self.nodes()
            if node["condition"] == "Halted"
        }

    def grants(self) -> list[Any]:
        """The grants that stand on Nodes, in whatever phase."""
        nodes = self._kube.request("GET", NODES)["items"]
        annotations = [node["metadata"].get("annotations", {}) for node in nodes]
        return [json.loads(it[GRANT]) for it in annotations if GRANT in it]


def count_grants(kube: Kube, counts: list[int]) -> None:
    """Appends how many nodes hold a grant at every change to a Node, without end."""
    phases = {}
    for node in kube.watch(NODES):
        grant = json.loads(node["metadata"].get("annotations", {}).get(GRANT, "{}"))
        phases[node["metadata"]["name"]] = grant.get("phase")
        counts.append(
            sum(phase in ("draining", "granted") for phase in phases.values())
        )


def enrol(plimsoll: Path, kube: Kube, bundles: BundleServer, root: Path) -> ChrootNode:
    """A chroot whose agent will ask for grants, and a ready Node of the same name."""
    kube.request("POST", NODES, {"metadata": {"name": root.name}, "status": READY})

    config = (
        'manage = true\nrollout = "controller"\ncapacity.kubeconfig = "/node.conf"\n'
    )
    node = ChrootNode(plimsoll, root, config + bundles.config())
    node.write("/node.conf", kube.node_kubeconfig(root.name, in_guest=False))
    node.write(CA_FILE, bundles.ca)
    return node
