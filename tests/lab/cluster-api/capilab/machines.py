"""Makes a Machine and its providers' objects, as a MachineSet or a control plane does."""

import random

from .kube import (
    BOOTSTRAP,
    CLUSTER_NAME,
    MACHINE,
    OPENSTACK_MACHINE,
    Kind,
    Kube,
    cluster_of,
    owned_by,
)
from .settings import KUBE_VERSION, Json

NAME_KEPT = 58
ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


def generated_name(parent: str, seed: str | None = None) -> str:
    """The parent's name and a dash, cut so that five more characters make at most 63.

    https://github.com/kubernetes-sigs/cluster-api/blob/v1.14.0/internal/topology/names/names.go
    """
    suffix = "".join(random.Random(seed).choices(ALPHABET, k=5))
    return f"{parent}-"[:NAME_KEPT] + suffix


def create_machine(
    kube: Kube,
    owner: Json,
    name: str,
    labels: dict[str, str],
    *,
    server: Json,
    bootstrap: Json,
) -> Json:
    """`server` and `bootstrap` are the specs of the providers' objects."""
    cluster = cluster_of(owner)
    metadata = {
        "name": name,
        "namespace": owner["metadata"]["namespace"],
        "labels": labels | {CLUSTER_NAME: cluster},
    }

    spec = {
        "clusterName": cluster,
        "version": KUBE_VERSION,
        "bootstrap": {"configRef": reference_to(BOOTSTRAP, name)},
        "infrastructureRef": reference_to(OPENSTACK_MACHINE, name),
    }
    body = {"metadata": metadata | {"ownerReferences": owned_by(owner)}, "spec": spec}
    machine = kube.create(MACHINE, body)

    metadata["ownerReferences"] = owned_by(machine)
    kube.create(BOOTSTRAP, {"metadata": metadata, "spec": bootstrap})
    kube.create(OPENSTACK_MACHINE, {"metadata": metadata, "spec": server})
    return machine


def template_spec(kube: Kube, holder: Json, reference: Json) -> Json:
    """What each object that is made from this template gets as its spec."""
    return dict(kube.referred(holder, reference)["spec"]["template"]["spec"])


def reference_to(kind: Kind, name: str) -> Json:
    return {"apiVersion": kind.api_version, "kind": kind.name, "name": name}
