"""Makes a Cluster's parts from its `topology`, which is all that magnum-cluster-api writes.

The capi-helm driver needs none of this: its chart makes the parts.
"""

from ..kube import (
    BOOTSTRAP_TEMPLATE,
    CLUSTER_NAME,
    CONTROL_PLANE,
    DEPLOYMENT,
    OPENSTACK_CLUSTER,
    OPENSTACK_TEMPLATE,
    TOPOLOGY_GROUP,
    Kind,
    Kube,
    group_of,
    name_of,
    reference,
)
from ..machines import generated_name
from ..settings import Json


def expand(kube: Kube, cluster: Json) -> None:
    topology = cluster["spec"]["topology"]
    if not kube.items(CONTROL_PLANE, name_of(cluster)):
        create_control_plane(kube, cluster)

    deployments = {group_of(it): it for it in kube.items(DEPLOYMENT, name_of(cluster))}
    for group in topology["workers"]["machineDeployments"]:
        if group["name"] not in deployments:
            create_deployment(kube, cluster, group)
        elif "replicas" in group:
            kube.set_spec(deployments[group["name"]], replicas=group["replicas"])


def create_control_plane(kube: Kube, cluster: Json) -> None:
    topology = cluster["spec"]["topology"]
    variables = by_name(topology["variables"])
    server = server_spec(variables | {"flavor": variables["controlPlaneFlavor"]})

    spec = {
        "replicas": topology["controlPlane"]["replicas"],
        "version": topology["version"],
        "machineTemplate": {
            "infrastructureRef": create_template(
                kube, cluster, OPENSTACK_TEMPLATE, server
            )
        },
    }
    kube.create(OPENSTACK_CLUSTER, {"metadata": metadata(cluster), "spec": {}})
    kube.create(CONTROL_PLANE, {"metadata": metadata(cluster), "spec": spec})


def create_deployment(kube: Kube, cluster: Json, group: Json) -> None:
    variables = by_name(
        cluster["spec"]["topology"]["variables"] + group["variables"]["overrides"]
    )
    machine_spec = {
        "bootstrap": {
            "configRef": create_template(kube, cluster, BOOTSTRAP_TEMPLATE, {})
        },
        "infrastructureRef": create_template(
            kube, cluster, OPENSTACK_TEMPLATE, server_spec(variables)
        ),
    }

    labels = group["metadata"]["labels"] | {
        TOPOLOGY_GROUP: group["name"],
        CLUSTER_NAME: name_of(cluster),
    }
    shared = {"labels": labels, "annotations": group["metadata"].get("annotations", {})}
    spec = {"template": {"metadata": shared, "spec": machine_spec}}
    if "replicas" in group:
        spec["replicas"] = group["replicas"]

    name = generated_name(f"{name_of(cluster)}-{group['name']}")
    kube.create(
        DEPLOYMENT,
        {"metadata": metadata(cluster) | shared | {"name": name}, "spec": spec},
    )


def create_template(kube: Kube, cluster: Json, kind: Kind, spec: Json) -> Json:
    """Gives a reference to it."""
    body = {"metadata": metadata(cluster), "spec": {"template": {"spec": spec}}}
    return reference(kube.create(kind, body))


def metadata(cluster: Json) -> Json:
    return {
        "name": generated_name(name_of(cluster)),
        "namespace": cluster["metadata"]["namespace"],
        "labels": {CLUSTER_NAME: name_of(cluster)},
    }


def server_spec(variables: Json) -> Json:
    """What the patches of the driver's ClusterClass make of its variables."""
    spec = {"flavor": variables["flavor"], "image": {"id": variables["imageUUID"]}}
    if variables.get("serverGroupId"):
        spec["serverGroup"] = {"id": variables["serverGroupId"]}
    if variables["bootVolume"]["size"]:
        spec["rootVolume"] = {"sizeGiB": variables["bootVolume"]["size"]}
    if variables["enableDockerVolume"]:
        spec["additionalBlockDevices"] = [{"sizeGiB": variables["dockerVolumeSize"]}]
    return spec


def by_name(variables: list[Json]) -> Json:
    return {variable["name"]: variable["value"] for variable in variables}
