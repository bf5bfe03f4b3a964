"""What is true of one cluster now, read from Magnum, the cloud and both API servers."""

from . import magnum_records
from .cloud import REFUSED, Cloud
from .controllers import Controllers
from .kube import DELETE_MARK, MACHINE, NODE, annotations_of, group_of, name_of
from .settings import Json


def describe(lab: Controllers, cluster: Json) -> Json:
    stack_id = cluster["stack_id"]
    groups = magnum_records.groups(cluster)
    machines = lab.management.items(MACHINE, stack_id) if stack_id else []
    workload = lab.workloads.by_cluster.get(stack_id)
    nodes = workload.by_name(NODE) if workload and workload.is_ready() else {}

    with lab.cloud.lock:
        for name, group in groups.items():
            group["machines"] = [
                machine_view(machine, lab.cloud, nodes)
                for machine in machines
                if group_of(machine) == name
            ]
        servers = [
            it.name for it in lab.cloud.servers.values() if it.cluster == stack_id
        ]

    report = cluster | {
        "kubeconfig": workload and str(workload.kubeconfig),
        "groups": groups,
        "servers": servers,
        "writes": magnum_records.writes_to(cluster),
        "collisions": magnum_records.collisions_over(cluster),
    }
    return report | {"at_rest": is_at_rest(report)}


def machine_view(machine: Json, cloud: Cloud, nodes: dict[str, Json]) -> Json:
    """Its status is its server's, or `refused`, or null before it has asked for one."""
    name = name_of(machine)
    server = cloud.servers.get(name)
    without_server = REFUSED if name in cloud.refused else None

    return {
        "name": name,
        "server_id": server.id if server else None,
        "status": server.status if server else without_server,
        "provider_id": machine["spec"].get("providerID"),
        "has_node": name in nodes and "nodeRef" in machine.get("status", {}),
        "cordoned": name in nodes and nodes[name]["spec"].get("unschedulable", False),
        "marked": DELETE_MARK in annotations_of(machine),
        "deleting": "deletionTimestamp" in machine["metadata"],
    }


def is_at_rest(report: Json) -> bool:
    """Magnum has finished, and the Machines, servers and Nodes have caught up with it."""
    groups = report["groups"].values()
    machines = [machine for group in groups for machine in group["machines"]]

    return (
        bool(groups)
        and not any(it["status"].endswith("_IN_PROGRESS") for it in [report, *groups])
        and all(len(group["machines"]) == group["node_count"] for group in groups)
        and all(it["status"] and not it["deleting"] for it in machines)
        and all(it["has_node"] for it in machines if it["status"] == "ACTIVE")
        and set(report["servers"]) <= {it["name"] for it in machines}
    )
