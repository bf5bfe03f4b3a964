"""The REST calls behind openstack-lab. Each step is safe to repeat."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import amqp
import requests
from lab_config import (
    AUTH_URL,
    CLOUDS,
    HOST,
    METAL_CLASS,
    PROJECT,
    REGION,
    UNIFIED,
    configure,
    password,
    port,
    url,
)

# By service type: the name of its port, and the path of its endpoint.
CATALOG = {
    "placement": ("placement", ""),
    "image": ("glance", ""),
    "network": ("neutron", ""),
    "compute": ("nova", "/v2.1"),
    "orchestration": ("heat", "/v1/%(project_id)s"),
    "cloudformation": ("cfn", "/v1"),
    "container-infra": ("magnum", "/v1"),
    "baremetal": ("ironic", ""),
    "volumev3": ("cinder", "/v3/%(project_id)s"),
}
SERVICE_USERS = "placement glance neutron nova heat magnum ironic cinder".split()
FLAVOR = dict(id="lab.node", name="lab.node", vcpus=2, ram=3750, disk=20)
IMAGE = dict(
    name="lab-node",
    visibility="public",
    disk_format="raw",
    container_format="bare",
    os_distro="fedora-coreos",
)
CLUSTER_TEMPLATE = dict(
    name="lab",
    coe="kubernetes",
    image_id=IMAGE["name"],
    flavor_id=FLAVOR["name"],
    master_flavor_id=FLAVOR["name"],
    external_network_id="public",
    fixed_network="private",
    fixed_subnet="private",
    floating_ip_enabled=False,
    network_driver="flannel",
    dns_nameserver="127.0.0.1",
)
METAL_SPECS = {
    "resources:VCPU": "0",
    "resources:MEMORY_MB": "0",
    "resources:DISK_GB": "0",
    f"resources:{METAL_CLASS}": "1",
}
# Nova 26 reads a missing limit as zero.
UNIFIED_DEFAULTS = {
    "servers": 100,
    "class:VCPU": 200,
    "class:MEMORY_MB": 512000,
    "class:DISK_GB": 4000,
    f"class:{METAL_CLASS}": 0,
    "server_metadata_items": 128,
    "server_injected_files": 5,
    "server_injected_file_content_bytes": 10240,
    "server_injected_file_path_bytes": 255,
    "server_key_pairs": 100,
    "server_groups": 10,
    "server_group_members": 10,
}


class Session:
    """Logged in as an entry of CLOUDS, to its project or to the whole system."""

    def __init__(self, cloud: str, system: bool = False) -> None:
        login = CLOUDS[cloud]
        domain = {"id": "default"}
        user = dict(name=login["username"], password=login["password"], domain=domain)
        identity = {"methods": ["password"], "password": {"user": user}}

        project_name = PROJECT if cloud == "lab" else login["project_name"]
        scope: dict[str, Any] = {"project": {"name": project_name, "domain": domain}}
        if system:
            scope = {"system": {"all": True}}

        body = {"auth": {"identity": identity, "scope": scope}}
        reply = requests.post(AUTH_URL + "/auth/tokens", json=body, timeout=120)
        reply.raise_for_status()

        self.token = reply.headers["X-Subject-Token"]
        self.project = None if system else reply.json()["token"]["project"]["id"]

    def call(
        self,
        method: str,
        service: str,
        path: str,
        body: Any = None,
        data: bytes | None = None,
        allow: Sequence[int] = (),
    ) -> Any:
        """The reply's JSON, or None for a status in `allow`. Other errors are fatal."""
        headers = {"X-Auth-Token": self.token, "Accept": "application/json"}
        if service == "container-infra":
            headers["OpenStack-API-Version"] = "container-infra 1.10"
        if data:
            headers["Content-Type"] = "application/octet-stream"

        name, root = ("keystone", "/v3") if service == "identity" else CATALOG[service]
        target = url(name) + root % {"project_id": self.project} + path
        reply = requests.request(
            method, target, json=body, data=data, headers=headers, timeout=300
        )

        if reply.status_code in allow:
            return None
        if not reply.ok:
            sys.exit(f"{method} {target}: {reply.status_code} {reply.text}")
        return reply.json() if reply.content else None

    def ensure(self, service: str, noun: str, **fields: object) -> str:
        """The id of the object with these fields, which is created if there is none."""
        collection = f"/v2.0/{noun}s" if service == "network" else f"/{noun}s"
        keys = [key for key in ("name", "service_id", "interface") if key in fields]
        query = "&".join(f"{key}={fields[key]}" for key in keys)

        found = self.call("GET", service, f"{collection}?{query}")[f"{noun}s"]
        if found:
            return str(found[0]["id"])
        return str(self.call("POST", service, collection, {noun: fields})[noun]["id"])

    def grant(self, scope: str, user: str, role_name: str) -> None:
        """`scope` is `system`, `projects/ID` or `domains/ID`; `user` is an id."""
        role = self.ensure("identity", "role", name=role_name)
        self.call("PUT", "identity", f"/{scope}/users/{user}/roles/{role}")


def ensure_user(admin: Session, name: str, kind: str, domain: str = "default") -> str:
    """Its id. `kind` says which of the lab's passwords it gets."""
    return admin.ensure(
        "identity", "user", name=name, password=password(kind), domain_id=domain
    )


def fill_catalog(admin: Session) -> None:
    for service_type, (name, root) in CATALOG.items():
        service_name = "heat-cfn" if name == "cfn" else name
        service = admin.ensure(
            "identity", "service", name=service_name, type=service_type
        )
        for interface in ("public", "internal", "admin"):
            admin.ensure(
                "identity",
                "endpoint",
                service_id=service,
                interface=interface,
                region_id=REGION,
                url=url(name) + root,
            )


def identities() -> None:
    """Creates the users, roles and catalog that the services need to start."""
    admin = Session("lab-admin")
    admin.ensure("identity", "role", name="heat_stack_user")
    ensure_user(admin, "lab", "member")

    service_project = admin.ensure("identity", "project", name="service")
    for name in SERVICE_USERS:
        user = ensure_user(admin, name, "service")
        for role in ("admin", "service"):
            admin.grant(f"projects/{service_project}", user, role)

    # These two make users of their own, each in its domain.
    for name in ("heat", "magnum"):
        domain = admin.ensure("identity", "domain", name=name)
        user = ensure_user(admin, f"{name}_domain_admin", "service", domain)
        admin.grant(f"domains/{domain}", user, "admin")

    fill_catalog(admin)


def consumed(queue: str) -> None:
    """Succeeds once a worker is reading this RPC queue."""
    with amqp.Connection(
        f"{HOST}:{port('amqp')}", "lab", password("service")
    ) as broker:
        declared = broker.channel().queue_declare(queue, passive=True)
        sys.exit(0 if declared.consumer_count else 1)


def resources() -> None:
    """Creates the flavor, the image and the external network that all projects share."""
    admin = Session("lab-admin")
    admin.call("POST", "compute", "/flavors", {"flavor": FLAVOR}, allow=[409])

    images = admin.call("GET", "image", f"/v2/images?name={IMAGE['name']}")["images"]
    image = images[0] if images else admin.call("POST", "image", "/v2/images", IMAGE)
    if image["status"] != "active":
        admin.call(
            "PUT", "image", f"/v2/images/{image['id']}/file", data=bytes(1 << 20)
        )

    admin.ensure("network", "network", name="public", **{"router:external": True})
    project()


def project() -> None:
    """Creates the member's project, with a network and a cluster template."""
    admin = Session("lab-admin")
    project_id = admin.ensure("identity", "project", name=PROJECT)
    user = admin.ensure("identity", "user", name="lab")
    admin.grant(f"projects/{project_id}", user, "member")

    member = Session("lab")
    network = member.ensure("network", "network", name="private")
    member.ensure(
        "network",
        "subnet",
        name="private",
        network_id=network,
        ip_version=4,
        cidr="10.0.0.0/22",
        enable_dhcp=False,
    )

    if not member.call("GET", "container-infra", "/clustertemplates/lab", allow=[404]):
        member.call("POST", "container-infra", "/clustertemplates", CLUSTER_TEMPLATE)


def limits(kind: str) -> None:
    """Chooses where Nova takes its limits from. It must be restarted afterwards."""
    if kind not in ("unified", "legacy"):
        sys.exit("limits takes unified or legacy")

    remove_unified_limits()
    if kind == "unified":
        add_unified_limits()


def remove_unified_limits() -> None:
    # A project's token lists only that project's limits.
    system = Session("lab-admin", system=True)
    for noun in ("limits", "registered_limits"):
        for limit in system.call("GET", "identity", f"/{noun}")[noun]:
            system.call("DELETE", "identity", f"/{noun}/{limit['id']}")
    UNIFIED.unlink(missing_ok=True)


def add_unified_limits() -> None:
    """They come with the bare-metal flavor lab.metal."""
    admin = Session("lab-admin")
    admin.grant("system", admin.ensure("identity", "user", name="nova"), "reader")

    nova = admin.ensure("identity", "service", name="nova")
    defaults = [
        dict(service_id=nova, region_id=REGION, resource_name=name, default_limit=limit)
        for name, limit in UNIFIED_DEFAULTS.items()
    ]
    admin.call(
        "POST", "identity", "/registered_limits", {"registered_limits": defaults}
    )

    metal = dict(FLAVOR, id="lab.metal", name="lab.metal")
    admin.call("POST", "compute", "/flavors", {"flavor": metal}, allow=[409])
    specs = {"extra_specs": METAL_SPECS}
    admin.call("POST", "compute", "/flavors/lab.metal/os-extra_specs", specs)

    endpoint = admin.ensure("identity", "endpoint", service_id=nova, interface="public")
    UNIFIED.write_text(endpoint)


def cluster(name: str, workers: int, labels: list[tuple[str, str]]) -> None:
    """Creates a cluster with one master, prints its UUID, and waits for it."""
    member = Session("lab")
    if member.call("GET", "container-infra", f"/clusters/{name}", allow=[404]):
        sys.exit(f"cluster {name} already exists")

    body = dict(
        name=name,
        cluster_template_id="lab",
        master_count=1,
        node_count=workers,
        labels=dict(labels),
        discovery_url=url("discovery") + "/cluster",
    )
    created = member.call("POST", "container-infra", "/clusters", body)["uuid"]
    print(created, flush=True)

    needs_agents = dict(labels).get("lab_deployments", "").lower() == "true"
    await_cluster(member, name, created, needs_agents)


def await_cluster(member: Session, name: str, created: str, needs_agents: bool) -> None:
    """One that needs agents cannot complete yet, so having a stack will do."""
    deadline = time.monotonic() + 900
    while time.monotonic() < deadline:
        # 404 until the conductor has picked the request up.
        found = (
            member.call("GET", "container-infra", f"/clusters/{created}", allow=[404])
            or {}
        )
        status = found.get("status") or ""

        if status.endswith("_FAILED"):
            sys.exit(
                f"{name}: {status}: {found['status_reason']} {found.get('faults', '')}"
            )
        if status == "CREATE_COMPLETE" or (needs_agents and found.get("stack_id")):
            print(f"{name}: {status}, stack {found['stack_id']}", file=sys.stderr)
            return
        time.sleep(1)

    sys.exit(f"{name}: still not complete after 15 minutes")


def quota(**limits: int) -> None:
    """Sets Nova's quota for the member's project, even below what is in use."""
    path = f"/os-quota-sets/{Session('lab').project}"
    body = {"quota_set": dict(limits, force=True)}
    Session("lab-admin").call("PUT", "compute", path, body)


def uuid(name: str) -> None:
    """Prints a cluster's UUID."""
    print(Session("lab").call("GET", "container-infra", f"/clusters/{name}")["uuid"])


def label(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def add_command(
    commands: Any, function: Callable[..., None], **arguments: type
) -> argparse.ArgumentParser:
    """A command is named after its function, and takes its arguments in order."""
    parser: argparse.ArgumentParser = commands.add_parser(function.__name__)
    parser.set_defaults(function=function)
    for name, kind in arguments.items():
        parser.add_argument(name, type=kind)
    return parser


def main() -> None:
    parser = argparse.ArgumentParser(prog="openstack-lab")
    commands = parser.add_subparsers(required=True)

    for function in (configure, identities, resources, project):
        add_command(commands, function)
    add_command(commands, consumed, queue=str)
    add_command(commands, uuid, name=str)
    add_command(commands, limits, kind=str)
    add_command(commands, quota, cores=int, instances=int, ram=int)
    cluster_command = add_command(commands, cluster, name=str, workers=int)
    cluster_command.add_argument("labels", nargs="*", type=label, default=[])

    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
