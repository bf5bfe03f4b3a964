"""The REST calls behind openstack-lab. Each step is safe to repeat."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import amqp
import requests
from lab_config import AUTH_URL, CLOUDS, HOST, METAL_CLASS, PROJECT, REGION, UNIFIED, configure, password, port, url

CATALOG = {
    "placement": ("placement", ""),
    "image": ("glance", ""),
    "network": ("neutron", ""),
    "compute": ("nova", "/v2.1"),
    "orchestration": ("heat", "/v1/%(project_id)s"),
    "cloudformation": ("cfn", "/v1"),
    "container-infra": ("magnum", "/v1"),
}
FLAVOR = dict(id="lab.node", name="lab.node", vcpus=2, ram=3750, disk=20)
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


class Cloud:
    def __init__(self, name: str, system: bool = False) -> None:
        auth, domain = CLOUDS[name], {"id": "default"}
        project_name = PROJECT if name == "lab" else auth["project_name"]
        user = dict(name=auth["username"], password=auth["password"], domain=domain)
        scope = {"system": {"all": True}} if system else {"project": {"name": project_name, "domain": domain}}
        reply = requests.post(
            AUTH_URL + "/auth/tokens",
            timeout=120,
            json={
                "auth": {
                    "identity": {"methods": ["password"], "password": {"user": user}},
                    "scope": scope,
                }
            },
        )
        reply.raise_for_status()
        self.token = reply.headers["X-Subject-Token"]
        self.project = None if system else reply.json()["token"]["project"]["id"]

    def call(
        self, method: str, kind: str, path: str, body: Any = None, data: bytes | None = None, allow: Sequence[int] = ()
    ) -> Any:
        name, suffix = ("keystone", "/v3") if kind == "identity" else CATALOG[kind]
        headers = {"X-Auth-Token": self.token, "Accept": "application/json"}
        if kind == "container-infra":
            headers["OpenStack-API-Version"] = "container-infra 1.10"
        if data:
            headers["Content-Type"] = "application/octet-stream"
        target = url(name) + suffix % {"project_id": self.project} + path
        reply = requests.request(method, target, json=body, data=data, headers=headers, timeout=300)
        if reply.status_code in allow:
            return None
        if not reply.ok:
            sys.exit(f"{method} {target}: {reply.status_code} {reply.text}")
        return reply.json() if reply.content else None

    def ensure(self, kind: str, noun: str, **fields: object) -> str:
        """Returns the id of the object with these fields, creating it if there is none."""
        prefix = "/v2.0" if kind == "network" else ""
        keys = [k for k in ("name", "service_id", "interface") if k in fields]
        query = "&".join(f"{k}={fields[k]}" for k in keys)
        found = self.call("GET", kind, f"{prefix}/{noun}s?{query}")[noun + "s"]
        return str((found[0] if found else self.call("POST", kind, f"{prefix}/{noun}s", {noun: fields})[noun])["id"])


def identities() -> None:
    admin = Cloud("lab-admin")

    def make(noun: str, **fields: object) -> str:
        return admin.ensure("identity", noun, **fields)

    def user(name: str, kind: str, scope: str, roles: list[str], domain: str = "default") -> None:
        uid = make("user", name=name, password=password(kind), domain_id=domain)
        for role in roles:
            admin.call("PUT", "identity", f"/{scope}/users/{uid}/roles/{make('role', name=role)}")

    make("role", name="heat_stack_user")
    make("user", name="lab", password=password("member"), domain_id="default")
    services = "projects/" + make("project", name="service")
    for name in ("placement", "glance", "neutron", "nova", "heat", "magnum"):
        user(name, "service", services, ["admin", "service"])
    for name in ("heat", "magnum"):
        domain = make("domain", name=name)
        user(f"{name}_domain_admin", "service", f"domains/{domain}", ["admin"], domain)
    for kind, (name, suffix) in CATALOG.items():
        service = make("service", name="heat-cfn" if name == "cfn" else name, type=kind)
        for interface in ("public", "internal", "admin"):
            make("endpoint", service_id=service, interface=interface, region_id=REGION, url=url(name) + suffix)


def consumed(queue: str) -> None:
    """Succeeds once a worker is reading this RPC queue."""
    with amqp.Connection(f"{HOST}:{port('amqp')}", "lab", password("service")) as broker:
        sys.exit(0 if broker.channel().queue_declare(queue, passive=True).consumer_count else 1)


def resources() -> None:
    admin = Cloud("lab-admin")
    admin.call("POST", "compute", "/flavors", {"flavor": FLAVOR}, allow=[409])
    images = admin.call("GET", "image", "/v2/images?name=lab-node")["images"]
    image = (
        images[0]
        if images
        else admin.call(
            "POST",
            "image",
            "/v2/images",
            dict(
                name="lab-node",
                visibility="public",
                disk_format="raw",
                container_format="bare",
                os_distro="fedora-coreos",
            ),
        )
    )
    if image["status"] != "active":
        admin.call("PUT", "image", f"/v2/images/{image['id']}/file", data=bytes(1 << 20))
    admin.ensure("network", "network", name="public", **{"router:external": True})
    project()


def project() -> None:
    admin = Cloud("lab-admin")
    named = {"project": PROJECT, "user": "lab", "role": "member"}
    grant = "".join(f"/{noun}s/{admin.ensure('identity', noun, name=name)}" for noun, name in named.items())
    admin.call("PUT", "identity", grant)
    member = Cloud("lab")
    network = member.ensure("network", "network", name="private")
    member.ensure(
        "network", "subnet", name="private", network_id=network, ip_version=4, cidr="10.0.0.0/22", enable_dhcp=False
    )
    if not member.call("GET", "container-infra", "/clustertemplates/lab", allow=[404]):
        member.call(
            "POST",
            "container-infra",
            "/clustertemplates",
            dict(
                name="lab",
                coe="kubernetes",
                image_id="lab-node",
                flavor_id=FLAVOR["name"],
                master_flavor_id=FLAVOR["name"],
                external_network_id="public",
                fixed_network="private",
                fixed_subnet="private",
                floating_ip_enabled=False,
                network_driver="flannel",
                dns_nameserver="127.0.0.1",
            ),
        )


def limits(kind: str) -> None:
    """Nova must be restarted afterwards. Unified limits come with the bare-metal flavor lab.metal."""
    if kind not in ("unified", "legacy"):
        sys.exit("limits takes unified or legacy")
    # A project's token lists only that project's limits.
    admin, system = Cloud("lab-admin"), Cloud("lab-admin", system=True)
    for noun in ("limits", "registered_limits"):
        for limit in system.call("GET", "identity", f"/{noun}")[noun]:
            system.call("DELETE", "identity", f"/{noun}/{limit['id']}")
    UNIFIED.unlink(missing_ok=True)
    if kind == "legacy":
        return
    reader = (
        f"users/{admin.ensure('identity', 'user', name='nova')}/roles/{admin.ensure('identity', 'role', name='reader')}"
    )
    admin.call("PUT", "identity", f"/system/{reader}")
    nova = admin.ensure("identity", "service", name="nova")
    defaults = [
        dict(service_id=nova, region_id=REGION, resource_name=name, default_limit=limit)
        for name, limit in UNIFIED_DEFAULTS.items()
    ]
    admin.call("POST", "identity", "/registered_limits", {"registered_limits": defaults})
    admin.call("POST", "compute", "/flavors", {"flavor": dict(FLAVOR, id="lab.metal", name="lab.metal")}, allow=[409])
    admin.call("POST", "compute", "/flavors/lab.metal/os-extra_specs", {"extra_specs": METAL_SPECS})
    UNIFIED.write_text(admin.ensure("identity", "endpoint", service_id=nova, interface="public"))


def cluster(name: str, workers: int, labels: list[tuple[str, str]]) -> None:
    member = Cloud("lab")
    if member.call("GET", "container-infra", f"/clusters/{name}", allow=[404]):
        sys.exit(f"cluster {name} already exists")
    created = member.call(
        "POST",
        "container-infra",
        "/clusters",
        dict(
            name=name,
            cluster_template_id="lab",
            master_count=1,
            node_count=workers,
            labels=dict(labels),
            discovery_url=url("discovery") + "/cluster",
        ),
    )["uuid"]
    print(created, flush=True)
    agents = dict(labels).get("lab_deployments", "").lower() == "true"
    deadline = time.monotonic() + 900
    while time.monotonic() < deadline:
        # 404 until the conductor has picked the request up.
        found = member.call("GET", "container-infra", f"/clusters/{created}", allow=[404]) or {}
        status = found.get("status") or ""
        if status.endswith("_FAILED"):
            sys.exit(f"{name}: {status}: {found['status_reason']} {found.get('faults', '')}")
        # With deployments, only the caller's agents can complete the cluster.
        if status == "CREATE_COMPLETE" or (agents and found.get("stack_id")):
            print(f"{name}: {status}, stack {found['stack_id']}", file=sys.stderr)
            return
        time.sleep(1)
    sys.exit(f"{name}: still not complete after 15 minutes")


def quota(**limits: int) -> None:
    Cloud("lab-admin").call(
        "PUT", "compute", f"/os-quota-sets/{Cloud('lab').project}", {"quota_set": dict(limits, force=True)}
    )


def uuid(name: str) -> None:
    print(Cloud("lab").call("GET", "container-infra", f"/clusters/{name}")["uuid"])


def label(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def main() -> None:
    parser = argparse.ArgumentParser(prog="openstack-lab")
    commands = parser.add_subparsers(required=True)

    def command(function: Callable[..., None], **arguments: type) -> argparse.ArgumentParser:
        sub = commands.add_parser(function.__name__)
        sub.set_defaults(function=function)
        for name, kind in arguments.items():
            sub.add_argument(name, type=kind)
        return sub

    for function in (configure, identities, resources, project):
        command(function)
    command(consumed, queue=str)
    command(uuid, name=str)
    command(limits, kind=str)
    command(quota, cores=int, instances=int, ram=int)
    command(cluster, name=str, workers=int).add_argument("labels", nargs="*", type=label, default=[])
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
