"""Stacks from the shipped templates, whose server a guest or an offline root plays."""

import json
import urllib.parse
from typing import Any, NamedTuple

from agent_lab import IMAGE
from node_lab import Machine, wait_for
from openstack_lab import OpenStackUser

# Where a server's first boot writes the settings with which it reaches Heat.
HEAT_SETTINGS = "/var/lib/heat-cfntools/cfn-init-data"
WORKER = (IMAGE / "heat/worker.yaml").read_text()
DEPLOYMENTS = (IMAGE / "heat/deployments.yaml").read_text()
# The parameters of WORKER that name things in the lab.
MACHINE = {"flavor": "lab.node", "image": "lab-node", "network": "private"}


class StackResult(NamedTuple):
    """How an action on a stack ended."""

    status: str
    reason: str
    outputs: dict[str, Any]


class StackServer(NamedTuple):
    """`settings` is what its first boot would write to HEAT_SETTINGS."""

    id: str
    settings: str


class Stack:
    """Heat has been asked to create it. Nothing waits until `ends` or `server`."""

    def __init__(
        self, user: OpenStackUser, name: str, template: object, **parameters: str
    ) -> None:
        self._user = user
        self._parameters = parameters
        self._body = {
            "template": template,
            "files": {"deployments.yaml": DEPLOYMENTS},
            "parameters": parameters,
        }

        made = user.call(
            "POST", "orchestration", "/stacks", {"stack_name": name, **self._body}
        )
        self._path = f"/stacks/{name}/{made['stack']['id']}"

    def call(self, method: str, path: str = "", body: object = None) -> Any:
        """Calls Heat, at a path below the stack's own."""
        return self._user.call(method, "orchestration", self._path + path, body)

    def ends(self, action: str) -> StackResult:
        """Waits until CREATE, UPDATE or DELETE has completed or failed."""

        def ended() -> Any:
            stack = self.call("GET")["stack"]
            has_ended = stack["stack_status"] in (
                f"{action}_COMPLETE",
                f"{action}_FAILED",
            )
            return stack if has_ended else None

        stack = wait_for(f"{self._path} to end its {action}", ended, seconds=600)
        outputs = {
            output["output_key"]: output["output_value"]
            for output in stack.get("outputs", [])
        }
        return StackResult(stack["stack_status"], stack["stack_status_reason"], outputs)

    def update(self, **parameters: str) -> None:
        """The other parameters keep the values that the stack was created with."""
        self.call(
            "PUT", body=self._body | {"parameters": self._parameters | parameters}
        )

    def delete(self) -> StackResult:
        """Deletes it, and waits for the end."""
        self.call("DELETE")
        return self.ends("DELETE")

    def server(self, name: str = "server") -> StackServer:
        """Waits until the resource of this name has been built."""

        def built() -> Any:
            resource = (self.call("GET", f"/resources/{name}") or {}).get(
                "resource", {}
            )
            if resource.get("resource_status") != "CREATE_COMPLETE":
                return None
            return resource["physical_resource_id"]

        server_id = wait_for("the server", built)
        settings = self.metadata(name) | {"deployments": []}
        return StackServer(server_id, json.dumps(settings))

    def metadata(self, name: str = "server") -> Any:
        """What the server polls."""
        return self.call("GET", f"/resources/{name}/metadata")["metadata"]


def let_reach_heat(machine: Machine, user: OpenStackUser) -> None:
    """Forwards Keystone's and Heat's ports into the machine."""
    urls = [user.env["OS_AUTH_URL"], user.endpoint("orchestration")]
    machine.forward(*(urllib.parse.urlsplit(url).port or 80 for url in urls))


def become_server(guest: Machine, user: OpenStackUser, server: StackServer) -> None:
    """Does for the guest what that server's first boot would do."""
    let_reach_heat(guest, user)
    guest.write(HEAT_SETTINGS, server.settings, mode="600")
