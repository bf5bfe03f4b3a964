"""Stands in for the OpenStack, bootstrap and control-plane providers, and the kubelets.

It keeps Cluster API's contract for providers, and so serves the real core controller
just as it serves the stand-in.
"""

import logging

from .cloud import Cloud, Server
from .kube import (
    ADDONS,
    BOOTSTRAP,
    CLUSTER_NAME,
    CONTROL_PLANE,
    NODE,
    OPENSTACK_CLUSTER,
    OPENSTACK_MACHINE,
    SECRET,
    Kube,
    cluster_of,
    group_of,
    name_of,
    true_conditions,
)
from .machines import create_machine, generated_name, template_spec
from .settings import KUBE_VERSION, Json, find_flavor
from .workloads import Workloads

WATCHED = [BOOTSTRAP, CONTROL_PLANE, OPENSTACK_CLUSTER, OPENSTACK_MACHINE]
PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
CONTROL_PLANE_CONDITIONS = (
    "Ready",
    "Available",
    "MachinesReady",
    "EtcdClusterHealthy",
    "ControlPlaneComponentsHealthy",
)


class Providers:
    def __init__(self, management: Kube, cloud: Cloud, workloads: Workloads) -> None:
        self.management = management
        self.cloud = cloud
        self.workloads = workloads

    def reconcile(self) -> bool:
        """One pass. False while it waits for an API server, of which no watch tells."""
        networks = self.management.items(OPENSTACK_CLUSTER)
        ready = {cluster_of(it) for it in networks if self.provision_cluster(it)}

        for control_plane in self.management.items(CONTROL_PLANE):
            if cluster_of(control_plane) in ready and "status" not in control_plane:
                self.start_control_plane(control_plane)

        configs = self.management.by_name(BOOTSTRAP)
        for name, config in configs.items():
            self.management.set_status(config, ready=True, dataSecretName=name)

        machines = self.management.by_name(OPENSTACK_MACHINE)
        self.delete_servers_without(machines)
        for name, machine in machines.items():
            if cluster_of(machine) in ready and name in configs:
                self.provision_machine(machine, configs[name])

        return len(ready) == len(networks)

    def provision_cluster(self, network: Json) -> bool:
        """Gives the cluster an API server. True once that answers."""
        if network.get("status", {}).get("ready"):
            return True

        # No pod runs, so the driver's add-ons would only load the API server.
        for addons in self.management.items(ADDONS):
            self.management.delete(addons)

        cluster = cluster_of(network)
        workload = self.workloads.of(cluster)
        if not workload.is_ready():
            return False

        metadata = {
            "name": f"{cluster}-kubeconfig",
            "namespace": network["metadata"]["namespace"],
            "labels": {CLUSTER_NAME: cluster},
        }
        if not any(
            name_of(it) == metadata["name"]
            for it in self.management.items(SECRET, cluster)
        ):
            data = {"value": workload.kubeconfig.read_text()}
            self.management.create(SECRET, {"metadata": metadata, "stringData": data})

        endpoint = {"host": "127.0.0.1", "port": workload.port}
        self.management.set_spec(network, controlPlaneEndpoint=endpoint)
        self.management.set_status(
            network, ready=True, conditions=true_conditions("Ready")
        )
        return True

    def start_control_plane(self, control_plane: Json) -> None:
        """Makes its Machines, once, and calls it healthy for good."""
        count = control_plane["spec"]["replicas"]
        template = control_plane["spec"]["machineTemplate"]["infrastructureRef"]
        server = template_spec(self.management, control_plane, template)

        labels = {
            "cluster.x-k8s.io/control-plane": "",
            "node-role.kubernetes.io/control-plane": "",
        }
        for _ in range(count):
            name = generated_name(name_of(control_plane))
            create_machine(
                self.management,
                control_plane,
                name,
                labels,
                server=server,
                bootstrap={},
            )

        self.management.set_status(
            control_plane,
            initialized=True,
            ready=True,
            version=control_plane["spec"]["version"],
            replicas=count,
            updatedReplicas=count,
            readyReplicas=count,
            unavailableReplicas=0,
            conditions=true_conditions(*CONTROL_PLANE_CONDITIONS),
        )

    def delete_servers_without(self, machines: dict[str, Json]) -> None:
        with self.cloud.lock:
            for name in self.cloud.servers.keys() - machines.keys():
                logging.info("deleting the server %s", name)
                del self.cloud.servers[name]

    def provision_machine(self, machine: Json, config: Json) -> None:
        """A server that was refused is asked for again on every pass."""
        with self.cloud.lock:
            server = self.cloud.servers.get(name_of(machine))
            server = server or self.cloud.boot(
                requested_server(machine), group_of(machine)
            )

        # No provider ID until the server is ACTIVE. See `reconcileMachineState` in
        # cluster-api-provider-openstack's controllers/openstackmachine_controller.go.
        if server is None or server.status != "ACTIVE":
            return
        self.management.set_spec(machine, providerID=f"openstack:///{server.id}")
        self.management.set_status(machine, ready=True)

        if not server.has_registered:
            self.workloads.of(server.cluster).create(NODE, new_node(server, config))
            server.has_registered = True


def requested_server(machine: Json) -> Server:
    spec = machine["spec"]
    flavor = find_flavor(spec["flavor"])
    assert flavor, f"{name_of(machine)} asks for a flavor that the lab lacks"

    disks = [spec.get("rootVolume"), *spec.get("additionalBlockDevices", [])]
    volumes = [disk["sizeGiB"] for disk in disks if disk]
    server_group = spec.get("serverGroup", {}).get("id")
    return Server(name_of(machine), cluster_of(machine), flavor, volumes, server_group)


def new_node(server: Server, config: Json) -> Json:
    """As its kubelet and the cloud controller leave it. The core controller adds more."""
    registration = (
        config["spec"].get("joinConfiguration", {}).get("nodeRegistration", {})
    )
    from_flag = registration.get("kubeletExtraArgs", {}).get("node-labels", "")
    labels = dict(label.split("=") for label in from_flag.split(",") if label)
    labels |= {
        "kubernetes.io/hostname": server.name,
        "node.kubernetes.io/instance-type": server.flavor["name"],
    }

    size = {
        "cpu": str(server.flavor["vcpus"]),
        "memory": f"{server.flavor['ram']}Mi",
        "pods": "110",
    }
    calm = [{"type": pressure, "status": "False"} for pressure in PRESSURES]
    status = {
        "conditions": true_conditions("Ready") + calm,
        "capacity": size,
        "allocatable": size,
        "nodeInfo": {"kubeletVersion": KUBE_VERSION},
    }
    return {
        "metadata": {"name": server.name, "labels": labels},
        "spec": {"providerID": f"openstack:///{server.id}"},
        "status": status,
    }
