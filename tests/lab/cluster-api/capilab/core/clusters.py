"""One pass over every Cluster, and its MachineDeployments and Machines."""

from ..kube import (
    CLUSTER,
    CONTROL_PLANE,
    DEPLOYMENT,
    MACHINE,
    OPENSTACK_CLUSTER,
    Kube,
    name_of,
    true_conditions,
)
from ..settings import Json
from ..workloads import Workloads
from . import topology
from .deployments import Machines

WATCHED = [CLUSTER, DEPLOYMENT, MACHINE]


def reconcile(management: Kube, workloads: Workloads) -> None:
    for cluster in management.items(CLUSTER):
        name = name_of(cluster)
        if "topology" in cluster["spec"]:
            topology.expand(management, cluster)
        if not become_ready(management, cluster):
            continue

        machines = Machines(management, workloads.of(name), name)
        machines.link_to_nodes()
        for deployment in management.items(DEPLOYMENT, name):
            machines.scale(deployment)


def become_ready(management: Kube, cluster: Json) -> bool:
    """Calls a cluster ready once its control plane is."""
    if "status" in cluster:
        return True
    if not any(
        "status" in it for it in management.items(CONTROL_PLANE, name_of(cluster))
    ):
        return False

    (network,) = management.items(OPENSTACK_CLUSTER, name_of(cluster))
    management.set_spec(
        cluster, controlPlaneEndpoint=network["spec"]["controlPlaneEndpoint"]
    )
    ready = true_conditions("Ready", "ControlPlaneReady", "InfrastructureReady")
    management.set_status(cluster, conditions=ready)
    return True
