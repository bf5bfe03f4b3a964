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

# What the autoscaler logs.
LOOP_BEGUN = "Starting main loop"
LOOP_ENDED_EARLY = "Failed to fix node group sizes"
AT_MAXIMUM = "max size reached"
GROWTH_ASKED = "Final scale-up plan"
GROWTH_REFUSED = "Error on gRPC call NodeGroupIncreaseSize"
REMOVED = "unregistered nodes were removed"


class Scheduler:
    """Stands in for the scheduler. One pod fills a node.

    Nothing happens except during `until`.
    """

    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    def add_pod(
        self, name: str, cpu: str = "1200m", selector: dict[str, str] | None = None
    ) -> None:
        """`cpu` must be over half of a node's, for the autoscaler to agree."""
        container = {"name": "a", "image": "a", "resources": {"requests": {"cpu": cpu}}}
        spec = {
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
            "nodeSelector": selector,
        }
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

    def until(
        self, what: str, holds: Callable[[], object], seconds: float = 300
    ) -> None:
        """Plays its part, again and again, until it holds."""

        def probe() -> object:
            self._play()
            return holds()

        wait_for(what, probe, seconds)

    def _play(self) -> None:
        placed = self.placed()
        free = {
            name: node["metadata"].get("labels", {})
            for name, node in self._items(NODES).items()
            if name not in placed.values()
            and not node["spec"].get("taints")
            and not node["spec"].get("unschedulable")
        }

        for name, pod in self._items(PODS).items():
            if name in placed:
                continue
            selector = pod["spec"].get("nodeSelector", {}).items()
            fitting = [node for node in free if selector <= free[node].items()]
            if fitting:
                self._bind(name, max(fitting))
                del free[max(fitting)]
            else:
                self._mark_unschedulable(name)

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


class SimulatedCluster(Scheduler):
    """Also stands in for the kubelets and the cloud controller of a Heat cluster."""

    def __init__(self, project: Project, kube: Kube) -> None:
        super().__init__(kube)
        self._project = project
        # By server name: another provider ID, or None for one that never registers.
        self.provider_ids: dict[str, str | None] = {}

    def _play(self) -> None:
        self.register()
        super()._play()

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


class AutoscalerLog:
    """What a running cluster-autoscaler has logged so far."""

    def __init__(self, process: subprocess.Popen[bytes], path: Path) -> None:
        self._process = process
        self._path = path

    def count(self, text: str) -> int:
        assert self._process.poll() is None, "the autoscaler has exited"
        return self._path.read_text().count(text)

    def let_loops_pass(self, scheduler: Scheduler, count: int = 10) -> None:
        wanted = self.count(LOOP_BEGUN) + count
        scheduler.until(f"{count} more loops", lambda: self.count(LOOP_BEGUN) > wanted)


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
