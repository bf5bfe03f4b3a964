"""Stacks from the shipped templates, whose server a guest or an offline root stands in for."""

import json
import urllib.parse
from typing import Any

from agent_lab import IMAGE
from node_lab import Machine, wait_for
from openstack_lab import Api

SETTINGS = "/var/lib/heat-cfntools/cfn-init-data"
WORKER = (IMAGE / "heat/worker.yaml").read_text()
DEPLOYMENTS = (IMAGE / "heat/deployments.yaml").read_text()
MACHINE = {"flavor": "lab.node", "image": "lab-node", "network": "private"}


class Stack:
    def __init__(self, cloud: Api, name: str, template: object, **parameters: str) -> None:
        self._cloud, self._parameters = cloud, parameters
        self._body = {"template": template, "files": {"deployments.yaml": DEPLOYMENTS}, "parameters": parameters}
        made = cloud.call("POST", "orchestration", "/stacks", {"stack_name": name, **self._body})
        self._path = f"/stacks/{name}/{made['stack']['id']}"

    def call(self, method: str, path: str = "", body: object = None) -> Any:
        return self._cloud.call(method, "orchestration", self._path + path, body)

    def ends(self, action: str) -> tuple[str, str, dict[str, Any]]:
        """Waits, then gives the status, its reason and the outputs."""

        def ended() -> Any:
            stack = self.call("GET")["stack"]
            return stack["stack_status"] in (f"{action}_COMPLETE", f"{action}_FAILED") and stack

        stack = wait_for(f"{self._path} to end its {action}", ended, seconds=600)
        outputs = {output["output_key"]: output["output_value"] for output in stack.get("outputs", [])}
        return stack["stack_status"], stack["stack_status_reason"], outputs

    def update(self, **parameters: str) -> None:
        self.call("PUT", body=self._body | {"parameters": self._parameters | parameters})

    def server(self, name: str = "server") -> tuple[str, str]:
        """Its id, and the settings that its first boot would write."""

        def built() -> Any:
            resource = (self.call("GET", f"/resources/{name}") or {}).get("resource", {})
            return resource.get("resource_status") == "CREATE_COMPLETE" and resource["physical_resource_id"]

        return wait_for("the server", built), json.dumps(self.metadata(name) | {"deployments": []})

    def metadata(self, name: str = "server") -> Any:
        return self.call("GET", f"/resources/{name}/metadata")["metadata"]


def let_reach_heat(machine: Machine, cloud: Api) -> None:
    urls = [cloud.env["OS_AUTH_URL"], cloud.catalog["orchestration"]["endpoints"][0]["url"]]
    machine.forward(*(urllib.parse.urlsplit(url).port or 80 for url in urls))


def connect(guest: Machine, cloud: Api, settings: str) -> None:
    """Makes the guest the server that these settings are for."""
    let_reach_heat(guest, cloud)
    guest.write(SETTINGS, settings, mode="600")
