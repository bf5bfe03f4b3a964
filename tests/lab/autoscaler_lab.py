"""Runs cluster-autoscaler itself, the program that $AUTOSCALER names, and plays the rest of its cluster."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from autoscaler import WORKERS, serving
from node_lab import Kube, wait_for
from openstack_lab import Group, Project

NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
IMPATIENT = {
    "scan-interval": "2s",
    "scale-down-unneeded-time": "5s",
    "scale-down-delay-after-add": "5s",
    "scale-down-delay-after-failure": "5s",
    "unremovable-node-recheck-timeout": "5s",
    "node-delete-delay-after-taint": "0s",
}


class Cluster:
    """Stands in for the kubelets, the cloud controller and the scheduler. One pod fills a node."""

    def __init__(self, project: Project, kube: Kube) -> None:
        self._project, self._kube = project, kube
        # By server name: another provider ID, or None for a server that never registers.
        self.provider_ids: dict[str, str | None] = {}

    def add_pod(self, name: str) -> None:
        container = {"name": "a", "image": "a", "resources": {"requests": {"cpu": "1200m"}}}
        spec = {"terminationGracePeriodSeconds": 0, "containers": [container]}
        self._kube.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})

    def delete_pod(self, name: str) -> None:
        self._kube.request("DELETE", f"{PODS}/{name}")

    def placed(self) -> dict[str, str]:
        """The node of each pod that has one."""
        pods = self._items(PODS).items()
        return {name: pod["spec"]["nodeName"] for name, pod in pods if "nodeName" in pod["spec"]}

    def until(self, what: str, holds: Callable[[], object]) -> None:
        def probe() -> object:
            self.register()
            self._schedule()
            return holds()

        wait_for(what, probe)

    def register(self) -> None:
        workers, nodes = self._project.workers(), self._items(NODES)
        for name in nodes.keys() - workers.keys():
            self._kube.request("DELETE", f"{NODES}/{name}")
        for name in workers.keys() - nodes.keys():
            provider_id = self.provider_ids.get(name, f"openstack:///{workers[name]}")
            if provider_id is None:
                continue
            size = {"cpu": "2", "memory": "3600Mi", "pods": "110"}
            status = {"conditions": [{"type": "Ready", "status": "True"}], "capacity": size, "allocatable": size}
            metadata = {"name": name, "labels": {"magnum.openstack.org/nodegroup": WORKERS}}
            node = {"metadata": metadata, "spec": {"providerID": provider_id}, "status": status}
            self._kube.request("POST", NODES, node)
            self._kube.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": None}})

    def _schedule(self) -> None:
        placed = self.placed()
        open_nodes = {name for name, node in self._items(NODES).items() if not node["spec"].get("taints")}
        free = sorted(open_nodes - set(placed.values()))
        for name in sorted(self._items(PODS).keys() - placed.keys()):
            if free:
                binding = {"metadata": {"name": name}, "target": {"name": free.pop()}}
                self._kube.request("POST", f"{PODS}/{name}/binding", binding)
            else:
                condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
                self._kube.request("PATCH", f"{PODS}/{name}/status", {"status": {"conditions": [condition]}})

    def _items(self, path: str) -> dict[str, Any]:
        return {it["metadata"]["name"]: it for it in self._kube.request("GET", path)["items"]}


@contextmanager
def autoscaling(group: Group, kube: Kube, ours: list[object], theirs: list[str]) -> Iterator[Callable[[str], int]]:
    """Starts `group serve` and the autoscaler with those flags. Gives a function that counts a text in its log."""
    program = Path(os.environ.get("AUTOSCALER", ""))
    assert program.is_file(), "set AUTOSCALER to a cluster-autoscaler binary"
    config, log = group.directory / "provider.yaml", group.directory / "autoscaler.log"
    files = {"cert": "client.crt", "key": "client.key", "cacert": "ca.crt"}
    settings = IMPATIENT | {"cloud-provider": "externalgrpc", "cloud-config": config, "kubeconfig": kube.kubeconfig}
    settings |= {"address": "127.0.0.1:0", "leader-elect": "false", "v": "4"}
    argv = [str(program.resolve()), *(f"--{flag}={value}" for flag, value in settings.items()), *theirs]
    with serving(group, *ours) as provider, log.open("w") as output:
        config.write_text(json.dumps(files | {"address": provider.wait().address}))
        with subprocess.Popen(argv, cwd=group.directory, env={}, stdout=output, stderr=output) as process:

            def count(text: str) -> int:
                assert process.poll() is None, "the autoscaler has exited"
                return log.read_text().count(text)

            try:
                yield count
            finally:
                process.kill()
                # pytest shows it only if the test failed.
                print(*log.read_text().splitlines()[-80:], sep="\n")
