"""The lab's own custom resource definitions. Each takes any fields, and has a status."""

from .kube import (
    ADDONS,
    BOOTSTRAP,
    BOOTSTRAP_TEMPLATE,
    CLUSTER,
    CONTROL_PLANE,
    CORE,
    DEFINITION,
    DEPLOYMENT,
    HEALTH_CHECK,
    MACHINE,
    MACHINE_SET,
    OPENSTACK_CLUSTER,
    OPENSTACK_MACHINE,
    OPENSTACK_TEMPLATE,
    Kind,
    Kube,
)
from .settings import Json

PROVIDER_KINDS = [
    BOOTSTRAP,
    BOOTSTRAP_TEMPLATE,
    CONTROL_PLANE,
    Kind(CONTROL_PLANE.api_version, "KubeadmControlPlaneTemplate"),
    OPENSTACK_CLUSTER,
    Kind(OPENSTACK_CLUSTER.api_version, "OpenStackClusterTemplate"),
    OPENSTACK_MACHINE,
    OPENSTACK_TEMPLATE,
]
# Where the real core controller runs, its own definitions take the place of these.
CORE_KINDS = [
    ADDONS,
    CLUSTER,
    Kind(CORE, "ClusterClass"),
    DEPLOYMENT,
    HEALTH_CHECK,
    MACHINE,
    MACHINE_SET,
]


def install(kube: Kube, kinds: list[Kind]) -> None:
    for kind in kinds:
        kube.create(DEFINITION, definition(kind))


def are_served(kube: Kube) -> bool:
    return all(is_established(item) for item in kube.items(DEFINITION))


def is_established(item: Json) -> bool:
    conditions = item.get("status", {}).get("conditions") or []
    return any(
        it["type"] == "Established" and it["status"] == "True" for it in conditions
    )


def definition(kind: Kind) -> Json:
    group, version = kind.api_version.split("/")
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    stored = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": anything},
    }

    # A Machine's provider ID, Node, labels and annotations are the same in both.
    versions = [stored]
    if kind == MACHINE:
        versions.append(stored | {"name": "v1beta2", "storage": False})

    # The label tells the core controller which contract a provider's kind keeps.
    metadata = {"name": f"{kind.plural}.{group}", "labels": {CORE: version}}
    names = {"kind": kind.name, "plural": kind.plural}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
    return {"metadata": metadata, "spec": spec}
