"""Hardware for the OpenStack lab: Ironic's fake machines, and providers in Placement."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from node_lab import wait_for
from openstack_lab import LAB_DIR, OpenStackUser, Project, administrator

NO_SIZE = {f"resources:{name}": "0" for name in ("VCPU", "MEMORY_MB", "DISK_GB")}
DISABLED = "COMPUTE_STATUS_DISABLED"


def create_flavor(specs: dict[str, str]) -> str:
    """The name, and id, of a new flavor with these extra specs."""
    name = f"test-{secrets.token_hex(4)}"
    admin = administrator()

    flavor = dict(id=name, name=name, vcpus=2, ram=3750, disk=20)
    admin.call("POST", "compute", "/flavors", {"flavor": flavor})
    path = f"/flavors/{name}/os-extra_specs"
    admin.call("POST", "compute", path, {"extra_specs": specs})
    return name


def placement(admin: OpenStackUser, method: str, path: str, body: object = None) -> Any:
    return admin.call(method, "placement", path, body, "placement 1.36")


def set_on_provider(admin: OpenStackUser, uuid: str, part: str, value: object) -> None:
    """Replaces a provider's `inventories`, `traits` or `aggregates`."""
    path = f"/resource_providers/{uuid}"
    generation = placement(admin, "GET", path)["generation"]
    body = {part: value, "resource_provider_generation": generation}
    placement(admin, "PUT", f"{path}/{part}", body)


class Rack:
    """Ironic machines of a resource class of their own, with a flavor for them."""

    def __init__(self) -> None:
        self._admin = administrator()
        self._name = f"rack{secrets.token_hex(4)}"
        self.resource_class = f"CUSTOM_BM_{self._name.upper()}"
        self.specs = NO_SIZE | {f"resources:{self.resource_class}": "1"}
        self.flavor = create_flavor(self.specs)
        # The UUID of each, by its name.
        self.machines: dict[str, str] = {}

    def ironic(self, method: str, path: str, body: object = None) -> Any:
        return self._admin.call(
            method, "baremetal", f"/v1{path}", body, "baremetal 1.65"
        )

    def enrol(self, count: int) -> list[str]:
        """Adds machines, and gives their names once Nova can choose them."""
        for index in range(count):
            name = f"{self._name}-{index}"
            node = dict(name=name, driver="lab", resource_class=f"bm.{self._name}")
            uuid = self.ironic("POST", "/nodes", node)["uuid"]
            self.machines[name] = uuid

            address = f"52:54:00:{secrets.token_bytes(3).hex(':')}"
            self.ironic("POST", "/ports", {"node_uuid": uuid, "address": address})
            self._move(name, "manage", "manageable")
            self.ironic("PUT", f"/nodes/{name}/states/power", {"target": "power off"})
            self._move(name, "provide", "available")

        self.await_free(count)
        return list(self.machines)

    def _move(self, name: str, verb: str, state: str) -> None:
        def is_unlocked() -> bool:
            return self.ironic("GET", f"/nodes/{name}")["reservation"] is None

        wait_for(f"{name} to be unlocked", is_unlocked, interval=0.2)
        self.ironic("PUT", f"/nodes/{name}/states/provision", {"target": verb})
        wait_for(f"{name} {state}", lambda: self.state(name) == state, interval=0.2)

    def state(self, name: str) -> str:
        return str(self.ironic("GET", f"/nodes/{name}")["provision_state"])

    def update(self, name: str, field: str, value: object) -> None:
        patch = [{"op": "add", "path": f"/{field}", "value": value}]
        self.ironic("PATCH", f"/nodes/{name}", patch)

    def give_to(self, project: Project) -> None:
        """Makes the project their owner, so that its members may list them."""
        for name in self.machines:
            self.update(name, "owner", project.project_id)

    def slow_cleaning(self, name: str) -> None:
        """The machine's next cleaning lasts until `finish_cleaning`."""
        (LAB_DIR / "cleaning" / name).touch()

    def start_cleaning(self, name: str) -> None:
        self.slow_cleaning(name)
        self._move(name, "manage", "manageable")
        self._move(name, "provide", "clean wait")

    def finish_cleaning(self) -> None:
        for name in self.machines:
            (LAB_DIR / "cleaning" / name).unlink(missing_ok=True)

    def start_maintenance(self, name: str) -> None:
        self.ironic("PUT", f"/nodes/{name}/maintenance", {"reason": "a test"})

    def await_free(self, count: int) -> None:
        """Waits until Nova has told Placement of a change, which it does every 5 s."""

        def is_known() -> bool:
            if not placement(
                self._admin, "GET", f"/resource_classes/{self.resource_class}"
            ):
                return False
            query = f"resources={self.resource_class}:1&required=!{DISABLED}"
            found = placement(self._admin, "GET", f"/resource_providers?{query}")
            return len(found["resource_providers"]) == count

        wait_for(f"{count} free machines", is_known, interval=1)

    def set_host(self, status: str) -> None:
        """Makes the compute service of every Ironic machine `enabled` or `disabled`."""
        listed = self._admin.call(
            "GET", "compute", "/os-services?host=metal", version="compute 2.53"
        )
        path = f"/os-services/{listed['services'][0]['id']}"
        self._admin.call("PUT", "compute", path, {"status": status}, "compute 2.53")

    @contextmanager
    def zone(self) -> Iterator[str]:
        """Puts the compute service and these machines in an availability zone."""
        with aggregate(self._name) as made:
            # Nova cannot do this for Ironic, whose providers are not named as the host.
            for uuid in self.machines.values():
                set_on_provider(self._admin, uuid, "aggregates", [made["uuid"]])

            action = f"/os-aggregates/{made['id']}/action"
            self._admin.call("POST", "compute", action, {"add_host": {"host": "metal"}})
            try:
                yield self._name
            finally:
                removal = {"remove_host": {"host": "metal"}}
                self._admin.call("POST", "compute", action, removal)

    def remove(self) -> None:
        """Waits for its servers to be deleted, and takes the machines out of Ironic."""
        self.finish_cleaning()
        self.set_host("enabled")
        for name in self.machines:
            wait_for(f"{name} to be free", partial(self._is_idle, name))
            self.ironic("DELETE", f"/nodes/{name}")

    def _is_idle(self, name: str) -> bool:
        node = self.ironic("GET", f"/nodes/{name}")
        is_busy = node["instance_uuid"] or node["reservation"]
        return node["provision_state"] == "available" and not is_busy


@contextmanager
def aggregate(zone: str) -> Iterator[Any]:
    """An empty aggregate of Nova's, which makes up this zone."""
    admin = administrator()
    body = {"aggregate": {"name": zone, "availability_zone": zone}}
    made = admin.call("POST", "compute", "/os-aggregates", body, "compute 2.41")
    try:
        yield made["aggregate"]
    finally:
        admin.call("DELETE", "compute", f"/os-aggregates/{made['aggregate']['id']}")


def provider_uuid(name: str) -> str:
    """`name` is two hexadecimal digits."""
    return f"00000000-0000-4000-8000-0000000000{name}"


@contextmanager
def sample_providers() -> Iterator[None]:
    """Four providers of one CUSTOM_SILVER: one free and in the aggregate `ea`, one
    reserved, one with the trait CUSTOM_RESERVED_A, and one disabled. And a host whose
    child has 4 VGPU. No compute service stands behind any of them."""
    admin = administrator()
    placement(admin, "PUT", "/resource_classes/CUSTOM_SILVER")
    placement(admin, "PUT", "/traits/CUSTOM_RESERVED_A")

    one = {"CUSTOM_SILVER": {"total": 1}}
    sizes = {"VCPU": 64, "MEMORY_MB": 262144, "DISK_GB": 2000}
    providers: dict[str, dict[str, object]] = {
        "01": dict(inventories=one, aggregates=[provider_uuid("ea")]),
        "02": dict(inventories={"CUSTOM_SILVER": {"total": 1, "reserved": 1}}),
        "03": dict(inventories=one, traits=["CUSTOM_RESERVED_A"]),
        "04": dict(inventories=one, traits=[DISABLED]),
        "05": dict(inventories={name: {"total": it} for name, it in sizes.items()}),
        "06": dict(inventories={"VGPU": {"total": 4}}),
    }
    try:
        for name, parts in providers.items():
            uuid = provider_uuid(name)
            parent = provider_uuid("05") if name == "06" else None
            provider = dict(name=uuid, uuid=uuid, parent_provider_uuid=parent)
            placement(admin, "POST", "/resource_providers", provider)
            for part, value in parts.items():
                set_on_provider(admin, uuid, part, value)
        yield
    finally:
        for name in reversed(providers):
            placement(admin, "DELETE", f"/resource_providers/{provider_uuid(name)}")
