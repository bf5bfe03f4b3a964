"""A small client for one of the lab's Kubernetes API servers, as its administrator."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import requests

from .settings import LIVE, Json


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str

    @property
    def plural(self) -> str:
        singular = self.name.lower()
        return singular + ("es" if singular.endswith("s") else "s")

    def path(self, namespace: str | None = None) -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}"


CORE = "cluster.x-k8s.io/v1beta1"
NODE = Kind("v1", "Node")
SECRET = Kind("v1", "Secret")
DEFINITION = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
CLUSTER = Kind(CORE, "Cluster")
DEPLOYMENT = Kind(CORE, "MachineDeployment")
MACHINE = Kind(CORE, "Machine")
HEALTH_CHECK = Kind(CORE, "MachineHealthCheck")
MACHINE_SET = Kind(CORE, "MachineSet")
ADDONS = Kind(f"addons.{CORE}", "ClusterResourceSet")
BOOTSTRAP = Kind(f"bootstrap.{CORE}", "KubeadmConfig")
BOOTSTRAP_TEMPLATE = Kind(f"bootstrap.{CORE}", "KubeadmConfigTemplate")
CONTROL_PLANE = Kind(f"controlplane.{CORE}", "KubeadmControlPlane")
OPENSTACK_CLUSTER = Kind(f"infrastructure.{CORE}", "OpenStackCluster")
OPENSTACK_MACHINE = Kind(f"infrastructure.{CORE}", "OpenStackMachine")
OPENSTACK_TEMPLATE = Kind(f"infrastructure.{CORE}", "OpenStackMachineTemplate")

CLUSTER_NAME = "cluster.x-k8s.io/cluster-name"
DELETE_MARK = "cluster.x-k8s.io/delete-machine"
# The label that names a Machine's node group, under each driver.
TOPOLOGY_GROUP = "topology.cluster.x-k8s.io/deployment-name"
CHART_GROUP = "capi.stackhpc.com/node-group"
# Magnum's name for the group of the control plane's machines.
MASTERS = "default-master"


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def labels_of(item: Json) -> dict[str, str]:
    return dict(item["metadata"].get("labels", {}))


def annotations_of(item: Json) -> dict[str, str]:
    return dict(item["metadata"].get("annotations", {}))


def cluster_of(item: Json) -> str:
    """The name of its Cluster, which is Magnum's `stack_id`."""
    return labels_of(item).get(CLUSTER_NAME, "")


def group_of(machine: Json) -> str:
    labels = labels_of(machine)
    return labels.get(TOPOLOGY_GROUP) or labels.get(CHART_GROUP) or MASTERS


def reference(item: Json) -> Json:
    kind = {key: item[key] for key in ("apiVersion", "kind")}
    return kind | {"name": name_of(item)}


def owned_by(owner: Json) -> list[Json]:
    """A value for `ownerReferences`."""
    return [reference(owner) | {"uid": owner["metadata"]["uid"], "controller": True}]


def is_owned_by(item: Json, owner: Json) -> bool:
    owners = item["metadata"].get("ownerReferences", [])
    return any(each["uid"] == owner["metadata"]["uid"] for each in owners)


def true_conditions(*types: str) -> list[Json]:
    since = "2025-01-01T00:00:00Z"
    return [{"type": it, "status": "True", "lastTransitionTime": since} for it in types]


class Kube:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"https://127.0.0.1:{port}"
        self.kubeconfig = LIVE / f"{port}.kubeconfig"

        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(LIVE / "ca.crt")
        self.session.cert = (str(LIVE / "admin.crt"), str(LIVE / "admin.key"))

    def is_ready(self) -> bool:
        try:
            return bool(self.session.get(f"{self.url}/readyz", timeout=5).ok)
        except requests.RequestException:
            return False

    def items(self, kind: Kind, cluster: str = "") -> list[Json]:
        """Every object of a kind, or those of one cluster, in name order."""
        query = f"?labelSelector={CLUSTER_NAME}={cluster}" if cluster else ""
        found = self._send("GET", kind.path() + query)["items"]
        return [
            {"apiVersion": kind.api_version, "kind": kind.name, **it} for it in found
        ]

    def by_name(self, kind: Kind) -> dict[str, Json]:
        return {name_of(item): item for item in self.items(kind)}

    def referred(self, holder: Json, to: Json) -> Json:
        """The object that a reference names, in the namespace of the one that has it."""
        metadata = {"name": to["name"], "namespace": holder["metadata"]["namespace"]}
        return self._send("GET", self._path_of(to | {"metadata": metadata}))

    def watch(self, kind: Kind, on_change: Callable[[], None]) -> None:
        """Never returns."""
        url = f"{self.url}{kind.path()}?watch=1"
        while True:
            with suppress(requests.RequestException):
                for _ in self.session.get(url, stream=True).iter_content(None):
                    on_change()
            time.sleep(1)

    def create(self, kind: Kind, body: Json) -> Json:
        path = kind.path(body["metadata"].get("namespace"))
        return self._send(
            "POST", path, {"apiVersion": kind.api_version, "kind": kind.name, **body}
        )

    def set_spec(self, item: Json, **fields: object) -> None:
        self._merge(item, "spec", "", fields)

    def set_status(self, item: Json, **fields: object) -> None:
        self._merge(item, "status", "/status", fields)

    def set_metadata(self, item: Json, **fields: object) -> None:
        self._merge(item, "metadata", "", fields)

    def delete(self, item: Json) -> None:
        self._send("DELETE", self._path_of(item))

    def delete_all(self, kind: Kind, namespace: str | None = None) -> None:
        self._send("DELETE", kind.path(namespace), {"gracePeriodSeconds": 0})

    def _merge(self, item: Json, section: str, subresource: str, fields: Json) -> None:
        """Writes only if something differs, and brings the caller's copy up to date."""
        present = item.get(section, {})
        if any(present.get(key) != value for key, value in fields.items()):
            path = self._path_of(item) + subresource
            item.update(self._send("PATCH", path, {section: fields}))

    def _path_of(self, item: Json) -> str:
        kind = Kind(item["apiVersion"], item["kind"])
        return f"{kind.path(item['metadata'].get('namespace'))}/{name_of(item)}"

    def _send(self, method: str, path: str, body: Json | None = None) -> Json:
        """A write to an object that has just gone is no error, and gives nothing."""
        media = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{media}"}
        reply = self.session.request(
            method, self.url + path, json=body, headers=headers, timeout=120
        )

        if reply.status_code == 404 and method in ("PATCH", "DELETE"):
            return {}
        if not reply.ok:
            raise requests.HTTPError(
                f"{method} {path}: {reply.status_code} {reply.text}"
            )
        return dict(reply.json())
