"""Gives each cluster an API server of its own, with nothing in it."""

from . import api_servers
from .kube import NODE, Kind, Kube
from .processes import LabError
from .settings import WORKLOAD_PORTS

# What plimsoll, the autoscaler and the tests leave in a cluster, and where.
LEFTOVERS = [
    Kind("v1", "Pod"),
    Kind("v1", "ConfigMap"),
    Kind("v1", "Event"),
    Kind("coordination.k8s.io/v1", "Lease"),
    Kind("policy/v1", "PodDisruptionBudget"),
]
NAMESPACES = ["default", "kube-system"]


class Workloads:
    """An API server is slow to start, so one is emptied and used again."""

    def __init__(self) -> None:
        self.by_cluster: dict[str, Kube] = {}
        self._spare: list[Kube] = []
        self._unused_ports = list(WORKLOAD_PORTS)

    def of(self, cluster: str) -> Kube:
        """The server may not be ready yet."""
        if cluster not in self.by_cluster:
            self.by_cluster[cluster] = (
                self._spare.pop() if self._spare else self._start()
            )
        return self.by_cluster[cluster]

    def release(self, cluster: str) -> None:
        if kube := self.by_cluster.pop(cluster, None):
            kube.delete_all(NODE)
            for namespace in NAMESPACES:
                for kind in LEFTOVERS:
                    kube.delete_all(kind, namespace)
            self._spare.append(kube)

    def _start(self) -> Kube:
        if not self._unused_ports:
            raise LabError(f"the lab holds at most {len(WORKLOAD_PORTS)} clusters")
        return api_servers.start(self._unused_ports.pop(0))
