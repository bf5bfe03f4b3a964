"""Runs cluster-autoscaler itself, and plays the rest of its cluster.

The program is the one that $AUTOSCALER names.
"""

import json
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from node_lab import NODES, PODS, READY, Kube, wait_for
from openstack_lab import GroupCommand, Project
from provider_client import WORKERS, provider_id, serving

AUTOSCALER_FLAGS = {
    "cloud-provider": "externalgrpc",
    "address": "127.0.0.1:0",
    "leader-elect": "false",
    "v": "4",
    # Its defaults are minutes.
    "scan-interval": "2s",
    "scale-down-unneeded-time": "5s",
    "scale-down-delay-after-add": "5s",
    "scale-down-delay-after-failure": "5s",
    "unremovable-node-recheck-timeout": "5s",
    "node-delete-delay-after-taint": "0s",
}


class SimulatedCluster:
    """Stands in for the kubelets, the cloud controller and the scheduler.

    One pod fills a node. Nothing happens except during `until` and `register`.
    """

    def __init__(self, project: Project, kube: Kube) -> None:
        self._project = project
        self._kube = kube
        # By server name: another provider ID, or None for one that never registers.
        self.provider_ids: dict[str, str | None] = {}

    def add_pod(self, name: str) -> None:
        container = {
            "name": "a",
            "image": "a",
            "resources": {"requests": {"cpu": "1200m"}},
        }
        spec = {"terminationGracePeriodSeconds": 0, "containers": [container]}
        self._kube.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})

    def delete_pod(self, name: str) -> None:
        self._kube.request("DELETE", f"{PODS}/{name}")

    def placed(self) -> dict[str, str]:
        """The node of each pod that has one."""
        return {
            name: pod["spec"]["nodeName"]
            for name, pod in self._items(PODS).items()
            if "nodeName" in pod["spec"]
        }

    def until(self, what: str, holds: Callable[[], object]) -> None:
        """Registers servers and schedules pods, again and again, until it holds."""

        def probe() -> object:
            self.register()
            self._schedule()
            return holds()

        wait_for(what, probe)

    def register(self) -> None:
        """Makes the Nodes match the active servers."""
        workers = self._project.workers()
        nodes = self._items(NODES)

        for name in nodes.keys() - workers.keys():
            self._kube.request("DELETE", f"{NODES}/{name}")

        for name in workers.keys() - nodes.keys():
            its_id = self.provider_ids.get(name, provider_id(workers[name]))
            if its_id is not None:
                self._add_node(name, its_id)

    def _add_node(self, name: str, its_id: str) -> None:
        size = {"cpu": "2", "memory": "3600Mi", "pods": "110"}
        node = {
            "metadata": {
                "name": name,
                "labels": {"magnum.openstack.org/nodegroup": WORKERS},
            },
            "spec": {"providerID": its_id},
            "status": {**READY, "capacity": size, "allocatable": size},
        }
        self._kube.request("POST", NODES, node)

        # Admission adds the taint `not-ready`, and no node controller removes it.
        self._kube.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": None}})

    def _schedule(self) -> None:
        placed = self.placed()
        nodes = self._items(NODES)
        untainted = {
            name for name, node in nodes.items() if not node["spec"].get("taints")
        }
        free = sorted(untainted - set(placed.values()))

        for pod in sorted(self._items(PODS).keys() - placed.keys()):
            if free:
                self._bind(pod, free.pop())
            else:
                self._mark_unschedulable(pod)

    def _bind(self, pod: str, node: str) -> None:
        binding = {"metadata": {"name": pod}, "target": {"name": node}}
        self._kube.request("POST", f"{PODS}/{pod}/binding", binding)

    def _mark_unschedulable(self, pod: str) -> None:
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
        }
        patch = {"status": {"conditions": [condition]}}
        self._kube.request("PATCH", f"{PODS}/{pod}/status", patch)

    def _items(self, path: str) -> dict[str, Any]:
        items = self._kube.request("GET", path)["items"]
        return {item["metadata"]["name"]: item for item in items}


class AutoscalerLog:
    """What a running cluster-autoscaler has logged so far."""

    def __init__(self, process: subprocess.Popen[bytes], path: Path) -> None:
        self._process = process
        self._path = path

    def count(self, text: str) -> int:
        assert self._process.poll() is None, "the autoscaler has exited"
        return self._path.read_text().count(text)


@contextmanager
def autoscaling(
    group: GroupCommand,
    kube: Kube,
    serve_flags: Sequence[object] = (),
    autoscaler_flags: Sequence[str] = (),
) -> Iterator[AutoscalerLog]:
    """Starts `group serve`, and cluster-autoscaler as its client."""
    program = Path(os.environ.get("AUTOSCALER", ""))
    assert program.is_file(), "set AUTOSCALER to a cluster-autoscaler binary"

    config = group.directory / "provider.yaml"
    log = group.directory / "autoscaler.log"
    argv = [
        str(program.resolve()),
        f"--cloud-config={config}",
        f"--kubeconfig={kube.kubeconfig}",
        *(f"--{flag}={value}" for flag, value in AUTOSCALER_FLAGS.items()),
        *autoscaler_flags,
    ]

    with serving(group, *serve_flags) as provider, log.open("w") as output:
        tls = {"cert": "client.crt", "key": "client.key", "cacert": "ca.crt"}
        config.write_text(json.dumps(tls | {"address": provider.wait().address}))

        with subprocess.Popen(
            argv, cwd=group.directory, env={}, stdout=output, stderr=output
        ) as process:
            try:
                yield AutoscalerLog(process, log)
            finally:
                process.kill()
                # pytest shows it only if the test failed.
                print(*log.read_text().splitlines()[-80:], sep="\n")
