"""Keeps each MachineDeployment at its count, and links Machines to their Nodes.

The rules are those of https://github.com/kubernetes-sigs/cluster-api/tree/v1.14.0/core/reconcilers
"""

import logging

from ..kube import (
    BOOTSTRAP,
    CLUSTER_NAME,
    DELETE_MARK,
    MACHINE,
    NODE,
    OPENSTACK_MACHINE,
    Kube,
    annotations_of,
    is_owned_by,
    labels_of,
    name_of,
)
from ..machines import create_machine, generated_name, template_spec
from ..providers import PRESSURES
from ..settings import Json

AUTOSCALER_MINIMUM = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size"
# A Machine's labels with these prefixes are copied to its Node.
NODE_LABEL_PREFIXES = ("node-role.kubernetes.io/", "node.cluster.x-k8s.io/")


class Machines:
    """Those of one cluster, for the length of one pass."""

    def __init__(self, management: Kube, workload: Kube, cluster: str) -> None:
        self.management = management
        self.workload = workload
        self.cluster = cluster
        self.machines = management.items(MACHINE, cluster)
        self.nodes = workload.by_name(NODE)

    def link_to_nodes(self) -> None:
        """A Machine takes its provider's ID, and then the Node with that ID."""
        servers = self.management.by_name(OPENSTACK_MACHINE)

        for machine in self.machines:
            name = name_of(machine)
            if name in servers and "providerID" in servers[name]["spec"]:
                self.management.set_spec(
                    machine, providerID=servers[name]["spec"]["providerID"]
                )
            if name in self.nodes and "providerID" in machine["spec"]:
                self.claim(self.nodes[name], machine)

    def claim(self, node: Json, machine: Json) -> None:
        labels = labels_of(node) | {
            key: value
            for key, value in labels_of(machine).items()
            if key.startswith(NODE_LABEL_PREFIXES)
        }
        annotations = annotations_of(node) | {
            CLUSTER_NAME: self.cluster,
            "cluster.x-k8s.io/cluster-namespace": machine["metadata"]["namespace"],
            "cluster.x-k8s.io/machine": name_of(machine),
        }

        # Only once, so that no write can undo what someone else did since the read.
        if "nodeRef" not in machine.get("status", {}):
            self.workload.set_metadata(node, labels=labels, annotations=annotations)
            self.management.set_status(
                machine, nodeRef={"kind": "Node", "name": name_of(node)}
            )

    def scale(self, deployment: Json) -> None:
        fallback = int(annotations_of(deployment).get(AUTOSCALER_MINIMUM, 1))
        wanted = deployment["spec"].get("replicas", fallback)
        machines = [it for it in self.machines if is_owned_by(it, deployment)]
        surplus = len(machines) - wanted

        # The phase counts Machine objects, whether or not they have a server.
        phase = (
            "Running" if surplus == 0 else "ScalingUp" if surplus < 0 else "ScalingDown"
        )
        self.management.set_status(deployment, phase=phase, replicas=len(machines))

        for _ in range(-surplus):
            self.create(deployment)
        for machine in sorted(machines, key=self.deletion_order)[: max(surplus, 0)]:
            self.delete(machine)

    def create(self, deployment: Json) -> None:
        template = deployment["spec"]["template"]
        server = template_spec(
            self.management, deployment, template["spec"]["infrastructureRef"]
        )
        bootstrap = template_spec(
            self.management, deployment, template["spec"]["bootstrap"]["configRef"]
        )

        # There is no MachineSet, but its name is part of the Machine's.
        machine_set = generated_name(name_of(deployment), deployment["metadata"]["uid"])
        name = generated_name(machine_set)
        logging.info("making %s", name)
        labels = template["metadata"]["labels"]
        create_machine(
            self.management,
            deployment,
            name,
            labels,
            server=server,
            bootstrap=bootstrap,
        )

    def deletion_order(self, machine: Json) -> tuple[bool, bool, str]:
        """Marked Machines go first, then unhealthy ones. Ties go by name."""
        is_marked = DELETE_MARK in annotations_of(machine)
        return (
            not is_marked,
            not is_marked and self.is_healthy(machine),
            name_of(machine),
        )

    def is_healthy(self, machine: Json) -> bool:
        """A Node under pressure is not. One whose kubelet has fallen silent still is."""
        node = self.nodes.get(name_of(machine))
        if node is None or "nodeRef" not in machine.get("status", {}):
            return False

        conditions = {it["type"]: it["status"] for it in node["status"]["conditions"]}
        is_pressed = any(conditions.get(pressure) == "True" for pressure in PRESSURES)
        return conditions.get("Ready") != "False" and not is_pressed

    def delete(self, machine: Json) -> None:
        """At once: the real controller first cordons and drains the Node."""
        name = name_of(machine)
        logging.info("deleting %s", name)

        for kind in (OPENSTACK_MACHINE, BOOTSTRAP):
            self.management.delete(
                machine | {"apiVersion": kind.api_version, "kind": kind.name}
            )
        if name in self.nodes:
            self.workload.delete(self.nodes[name])
        self.management.delete(machine)
