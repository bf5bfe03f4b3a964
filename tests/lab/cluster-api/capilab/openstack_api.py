"""What Magnum and plimsoll ask of Keystone, Nova, Glance, Cinder and Neutron."""

import uuid
from datetime import UTC, datetime, timedelta

from .cloud import Cloud, Server
from .settings import (
    CLOUD_URL,
    FLAVORS,
    IMAGE_ID,
    KUBE_VERSION,
    MAGNUM_URL,
    NETWORK_ID,
    PROJECT_ID,
    REGION,
    USER_ID,
    Json,
    find_flavor,
)

ENDPOINTS = {
    "identity": f"{CLOUD_URL}/identity/v3",
    "compute": f"{CLOUD_URL}/compute/v2.1",
    "image": f"{CLOUD_URL}/image",
    "block-storage": f"{CLOUD_URL}/volume/v3",
    "network": f"{CLOUD_URL}/network",
    "container-infra": MAGNUM_URL,
}
IMAGE = {
    "id": IMAGE_ID,
    "name": "worker",
    "status": "active",
    "os_distro": "ubuntu",
    "kube_version": KUBE_VERSION,
}
VOLUME_TYPE = {"id": "1", "name": "standard"}


def keystone(_cloud: Cloud, method: str, path: list[str], body: Json) -> Json | None:
    match method, path:
        case "GET", ["v3"]:
            return {"version": version("v3.14", "/identity/v3/")}
        case "POST", ["v3", "auth", "tokens"]:
            return token()
        case "GET", ["v3", "regions"]:
            return {"regions": [{"id": REGION}]}
        case "GET", ["v3", ("services" | "limits" | "registered_limits") as collection]:
            return {collection: []}
        case "POST", ["v3", "users", _, "application_credentials"]:
            return {
                "application_credential": body["application_credential"]
                | {"id": "lab", "secret": "lab"}
            }
    return None


def nova(cloud: Cloud, method: str, path: list[str], body: Json) -> Json | None:
    match method, path:
        case "GET", ["v2.1"]:
            return {
                "version": version(
                    "v2.1", "/compute/v2.1/", min_version="2.1", version="2.60"
                )
            }
        case "GET", ["v2.1", "flavors"] | ["v2.1", "flavors", "detail"]:
            return {"flavors": FLAVORS}
        case "GET", ["v2.1", "flavors", wanted] if wanted.isdigit():
            flavor = find_flavor(wanted)
            return {"flavor": flavor} if flavor else None
        case "GET", ["v2.1", "flavors", _, "os-extra_specs"]:
            return {"extra_specs": {}}
        case "GET", ["v2.1", "servers", "detail"]:
            return {
                "servers": [
                    server_view(server) for server in reversed(cloud.servers.values())
                ]
            }
        case "GET", ["v2.1", "servers", wanted]:
            return next(
                (
                    {"server": server_view(it)}
                    for it in cloud.servers.values()
                    if it.id == wanted
                ),
                None,
            )
        case "GET", ["v2.1", "os-server-groups"]:
            return {
                "server_groups": [
                    server_group_view(cloud, group) for group in cloud.server_groups
                ]
            }
        case "POST", ["v2.1", "os-server-groups"]:
            cloud.server_groups.append(
                body["server_group"]
                | {"id": str(uuid.uuid4()), "project_id": PROJECT_ID}
            )
            return {"server_group": cloud.server_groups[-1]}
        case "GET", ["v2.1", "os-quota-sets", _, "detail"]:
            return {
                "quota_set": quota(
                    cloud, "in_use", "instances", "cores", "ram", "server_group_members"
                )
            }
    return None


def glance(_cloud: Cloud, method: str, path: list[str], _body: Json) -> Json | None:
    match method, path:
        case "GET", []:
            return {"versions": [version("v2.9", "/image/v2/")]}
        case "GET", ["v2", "images", _]:
            return IMAGE
    return None


def cinder(cloud: Cloud, method: str, path: list[str], _body: Json) -> Json | None:
    match method, path:
        case "GET", [] | ["v3"]:
            return {
                "versions": [
                    version("v3.0", "/volume/v3/", min_version="3.0", version="3.70")
                ]
            }
        case "GET", ["v3", "types"]:
            return {"volume_types": [VOLUME_TYPE]}
        case "GET", ["v3", "types", "default"]:
            return {"volume_type": VOLUME_TYPE}
        case "GET", ["v3", "os-quota-sets", _]:
            return {"quota_set": quota(cloud, "in_use", "volumes", "gigabytes")}
    return None


def neutron(cloud: Cloud, method: str, path: list[str], _body: Json) -> Json | None:
    match method, path:
        case "GET", []:
            return {"versions": [version("v2.0", "/network/v2.0/")]}
        case "GET", ["v2.0", "networks"]:
            return {
                "networks": [
                    {"id": NETWORK_ID, "name": "public", "router:external": True}
                ]
            }
        case "GET", ["v2.0", "quotas", _, "details" | "details.json"]:
            return {"quota": quota(cloud, "used", "port", "floatingip")}
    return None


def token() -> Json:
    """Every login succeeds, as the one member of the one project."""
    now = datetime.now(UTC)
    domain = {"id": "default", "name": "Default"}
    return {
        "token": {
            "methods": ["password"],
            "issued_at": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}",
            "expires_at": f"{now + timedelta(days=30):%Y-%m-%dT%H:%M:%S.%fZ}",
            "user": {"id": USER_ID, "name": "lab", "domain": domain},
            "project": {"id": PROJECT_ID, "name": "lab", "domain": domain},
            "roles": [{"id": role, "name": role} for role in ("member", "reader")],
            "catalog": [
                catalog_entry(service, url) for service, url in ENDPOINTS.items()
            ],
        }
    }


def catalog_entry(service: str, url: str) -> Json:
    endpoints = [
        {
            "id": f"{service}-{interface}",
            "interface": interface,
            "region": REGION,
            "region_id": REGION,
            "url": url,
        }
        for interface in ("public", "internal", "admin")
    ]
    return {"id": service, "name": service, "type": service, "endpoints": endpoints}


def version(name: str, path: str, **microversions: str) -> Json:
    return {
        "id": name,
        "status": "CURRENT",
        "links": [{"rel": "self", "href": CLOUD_URL + path}],
        **microversions,
    }


def server_view(server: Server) -> Json:
    created = f"{server.created:%Y-%m-%dT%H:%M:%SZ}"
    launched = server.launched and f"{server.launched:%Y-%m-%dT%H:%M:%S.%f}"
    view: Json = {
        "id": server.id,
        "name": server.name,
        "status": server.status,
        "flavor": {"id": server.flavor["id"]},
        "created": created,
        "OS-SRV-USG:launched_at": launched,
    }
    if server.status == "ERROR":
        view["fault"] = {
            "code": 500,
            "message": "No valid host was found. ",
            "created": created,
        }
    return view


def server_group_view(cloud: Cloud, group: Json) -> Json:
    return group | {
        "members": [
            server.id
            for server in cloud.servers.values()
            if server.server_group == group["id"]
        ]
    }


def quota(cloud: Cloud, used_key: str, *names: str) -> Json:
    used = cloud.used()
    return {
        name: {"limit": cloud.limits.get(name, -1), used_key: used[name], "reserved": 0}
        for name in names
    }
