"""Just enough OpenStack for a controller to run beside a real API server.

It holds the cluster `demo` with one group of workers, and no quota that binds. A resize
takes effect at once, by Heat's rule: the members are the lowest `node_count` indices
that were never named for removal.
"""

import http.server
import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

CLUSTER_UUID = "00000000-0000-4000-8000-00000000c001"
STACK_ID = "00000000-0000-4000-8000-000000005001"
MEMBERS_STACK_ID = "00000000-0000-4000-8000-000000005002"
FLAVOR = {"id": "node", "name": "node", "vcpus": 2, "ram": 3750, "disk": 20}
SERVICES = {"container-infra": "magnum/v1", "orchestration": "heat", "compute": "nova"}


def _server_id(index: int) -> str:
    return f"00000000-0000-4000-8000-{index:012}"


class FakeOpenStack:
    """Set `status` to UPDATE_IN_PROGRESS to make the cluster too busy to resize."""

    def __init__(self, url: str, workers: int) -> None:
        self.url = url
        self.env = {
            "OS_AUTH_URL": f"{url}/v3",
            "OS_USERNAME": "member",
            "OS_PASSWORD": "password",
            "OS_PROJECT_NAME": "project",
        }
        self.status = "CREATE_COMPLETE"
        # The body of each resize that Magnum was sent.
        self.resizes: list[Any] = []
        self._members = list(range(workers))
        self._retired: set[int] = set()

    def workers(self) -> dict[str, str]:
        """The id of each worker's server, by its name."""
        return {f"demo-node-{index}": _server_id(index) for index in self._members}

    def answer(self, path: str, body: Any) -> tuple[int, Any]:
        """The status and the JSON of the reply."""
        match path.split("?")[0].strip("/").split("/"):
            case ["v3", "auth", "tokens"]:
                return 201, self._token()
            case ["v3", ("limits" | "registered_limits") as name]:
                found: Any = {name: []}
            case ["magnum", "v1", "clusters", _, "actions", "resize"]:
                self._resize(body)
                return 202, {"uuid": CLUSTER_UUID}
            case ["magnum", "v1", "clusters", _, *rest]:
                found = self._magnum(rest)
            case ["heat", "stacks", *rest]:
                found = self._heat(rest)
            case ["nova", *rest]:
                found = self._nova(rest)
            case _:
                found = None
        return (404, {}) if found is None else (200, found)

    def _token(self) -> Any:
        catalog = []
        for kind, path in SERVICES.items():
            url = f"{self.url}/{path}"
            endpoint = {"interface": "public", "region_id": "one", "url": url}
            catalog.append({"type": kind, "endpoints": [endpoint]})
        return {"token": {"project": {"id": "project"}, "catalog": catalog}}

    def _resize(self, body: Any) -> None:
        named = set(body["nodes_to_remove"])
        for index in self._members:
            if named & {str(index), _server_id(index)}:
                self._retired.add(index)

        usable = (index for index in itertools.count() if index not in self._retired)
        self._members = list(itertools.islice(usable, body["node_count"]))
        self.status = "UPDATE_COMPLETE"
        self.resizes.append(body)

    def _magnum(self, path: list[str]) -> Any:
        shared = {"status": self.status, "stack_id": STACK_ID, "labels": {}}
        group = shared | {
            "name": "default-worker",
            "role": "worker",
            "is_default": True,
            "node_count": len(self._members),
            "min_node_count": 0,
            "max_node_count": None,
            "flavor_id": FLAVOR["id"],
        }
        match path:
            case []:
                return shared | {"uuid": CLUSTER_UUID, "name": "demo"}
            case ["nodegroups"]:
                return {"nodegroups": [group]}
            case ["nodegroups", "default-worker"]:
                return group
        return None

    def _heat(self, path: list[str]) -> Any:
        """Both stacks are named `demo`, and both show the members."""
        match path:
            case [_] | ["demo", _]:
                servers = {str(index): _server_id(index) for index in self._members}
                outputs = [{"output_key": "refs_map", "output_value": servers}]
                stack = {"stack_name": "demo", "stack_status": self.status}
                return {"stack": stack | {"outputs": outputs}}
            case ["demo", _, "resources"]:
                resources = [
                    {"resource_name": str(index), "resource_status": "CREATE_COMPLETE"}
                    for index in self._members
                ]
                return {"resources": resources}
            case ["demo", _, "resources", "kube_minions"]:
                resource = {
                    "physical_resource_id": MEMBERS_STACK_ID,
                    "attributes": {"removed_rsrc_list": sorted(self._retired)},
                }
                return {"resource": resource}
        return None

    def _nova(self, path: list[str]) -> Any:
        match path:
            case ["servers", "detail"]:
                servers = [
                    {"id": server, "name": name, "status": "ACTIVE", "flavor": FLAVOR}
                    for name, server in self.workers().items()
                ]
                return {"servers": servers}
            case ["flavors", "node"]:
                return {"flavor": FLAVOR}
            case ["flavors", "node", "os-extra_specs"]:
                return {"extra_specs": {}}
            case ["os-server-groups"]:
                return {"server_groups": []}
            case ["os-quota-sets", "project", "detail"]:
                unlimited = {"limit": -1, "in_use": 0, "reserved": 0}
                names = ("instances", "cores", "ram", "server_group_members")
                return {"quota_set": dict.fromkeys(names, unlimited)}
        return None


@contextmanager
def running_fake_openstack(workers: int) -> Iterator[FakeOpenStack]:
    """Serves it on a free port of loopback."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = cloud.answer(self.path, json.loads(body or "null"))
            encoded = json.dumps(reply).encode()

            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(encoded)))
            self.send_header("Connection", "close")
            self.send_header("X-Subject-Token", "token")
            self.end_headers()
            self.wfile.write(encoded)

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        cloud = FakeOpenStack(f"http://127.0.0.1:{server.server_port}", workers)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield cloud
        finally:
            server.shutdown()
