"""What the lab's commands ask of Magnum's API."""

from .http_client import send
from .settings import IMAGE_ID, KUBE_VERSION, MAGNUM_URL, NETWORK_ID, Json

# The lab's name for each driver, and the driver's name in Magnum.
DRIVERS = {"cluster-api": "k8s_cluster_api_ubuntu", "capi-helm": "k8s_capi_helm_v1"}


def ask(path: str, body: Json | list[Json], method: str = "POST") -> Json:
    headers = {"OpenStack-API-Version": "container-infra 1.10", "X-Lab": "own"}
    return send(MAGNUM_URL + path, body, headers, method)


def create_template(driver: str, labels: dict[str, str]) -> str:
    """Gives its UUID."""
    template = {
        "driver": DRIVERS[driver],
        "coe": "kubernetes",
        "image_id": IMAGE_ID,
        "flavor_id": "metal",
        "master_flavor_id": "metal",
        "external_network_id": NETWORK_ID,
        "network_driver": "calico",
        "master_lb_enabled": True,
        # It is never asked, but magnum-cluster-api fails without one.
        "dns_nameserver": "192.0.2.53",
        "labels": {"kube_tag": KUBE_VERSION} | labels,
    }
    return str(ask("/clustertemplates", template)["uuid"])


def create_cluster(
    name: str, template: str, workers: int, labels: dict[str, str]
) -> None:
    """Labels replace the template's, as they do by default in Magnum.

    `docker_volume_size` is taken from among them: Magnum has a field for it.
    """
    fields: Json = {
        "name": name,
        "cluster_template_id": template,
        "node_count": workers,
    }
    if "docker_volume_size" in labels:
        fields["docker_volume_size"] = int(labels["docker_volume_size"])

    others = {key: value for key, value in labels.items() if key not in fields}
    if others:
        fields["labels"] = {"kube_tag": KUBE_VERSION} | others
    ask("/clusters", fields)
