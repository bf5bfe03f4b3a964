"""The commands that work on a running lab."""

import json
import os
import shlex
import time
from collections.abc import Callable

from . import magnum_client, magnum_records
from .http_client import send
from .kube import CLUSTER, Kube
from .openstack_api import ENDPOINTS
from .processes import LabError, wait_for
from .settings import (
    CONTROLS_URL,
    LIVE,
    MAGNUM_URL,
    MANAGEMENT_PORT,
    REAL_CORE_FILE,
    REGION,
    Json,
)

Labels = list[tuple[str, str]]

QUIET_SECONDS = 3


def env() -> None:
    variables = {
        "OS_AUTH_URL": ENDPOINTS["identity"],
        "OS_REGION_NAME": REGION,
        "OS_USERNAME": "lab",
        "OS_PASSWORD": "lab",
        "OS_USER_DOMAIN_ID": "default",
        "OS_PROJECT_NAME": "lab",
        "OS_PROJECT_DOMAIN_ID": "default",
        "CAPI_LAB_CONTROLS": CONTROLS_URL,
        "CAPI_LAB_MAGNUM": MAGNUM_URL,
    }
    for key, value in variables.items():
        print(f"export {key}={shlex.quote(value)}")


def cluster(
    name: str, driver: str, workers: int, labels: Labels, template_labels: Labels
) -> None:
    if magnum_records.cluster(name):
        raise LabError(f"there is a cluster named {name} already")

    template = magnum_client.create_template(driver, dict(template_labels))
    magnum_client.create_cluster(name, template, workers, dict(labels))
    wait_for(f"Magnum to record {name}", lambda: bool(magnum_records.cluster(name)))
    wait_until_at_rest(name, lambda groups: True)


def nodegroup(name: str, group: str, flavor: str, workers: int) -> None:
    fields = {"name": group, "flavor_id": flavor, "node_count": workers}
    wait_for_quiet_core(name)
    magnum_client.ask(f"/clusters/{name}/nodegroups", fields)
    wait_until_at_rest(name, lambda groups: group in groups)


def resize(name: str, workers: int, group: str) -> None:
    """A bare count, straight to Magnum, with no regard for quota."""
    fields = {"node_count": workers, "nodegroup": group}
    wait_for_quiet_core(name)
    had_failed = describe(name)["status"] == "UPDATE_FAILED"
    magnum_client.ask(f"/clusters/{name}/actions/resize", fields)

    # An earlier failure shows until the conductor has taken this request up.
    if had_failed:
        wait_for("a new status", lambda: describe(name)["status"] != "UPDATE_FAILED")
    wait_until_at_rest(name, lambda groups: groups[group]["node_count"] == workers)


def set_maximum(name: str, maximum: int, group: str) -> None:
    patch = [{"op": "replace", "path": "/max_node_count", "value": maximum}]
    wait_for_quiet_core(name)
    magnum_client.ask(f"/clusters/{name}/nodegroups/{group}", patch, "PATCH")
    wait_until_at_rest(name, lambda groups: groups[group]["max_node_count"] == maximum)


def set_fate(name: str, fate: str, group: str) -> None:
    send(f"{CONTROLS_URL}/clusters/{name}/fate", {"group": group, "fate": fate})


def server(name: str, status: str) -> None:
    send(f"{CONTROLS_URL}/servers/{name}", {"status": status})


def quota(limits: list[tuple[str, int]]) -> None:
    print(json.dumps(send(f"{CONTROLS_URL}/quota", dict(limits)), indent=2))


def show(name: str) -> None:
    print(json.dumps(describe(name), indent=2))


def forget(name: str) -> None:
    send(f"{CONTROLS_URL}/clusters/{name}/forget", {})


def kubeconfig(name: str | None) -> None:
    print(describe(name)["kubeconfig"] if name else Kube(MANAGEMENT_PORT).kubeconfig)


def kubectl(arguments: list[str]) -> None:
    flags = [
        f"--kubeconfig={Kube(MANAGEMENT_PORT).kubeconfig}",
        f"--cache-dir={LIVE}/kubectl",
    ]
    os.execvp("kubectl", ["kubectl", *flags, *arguments])


def describe(name: str) -> Json:
    return send(f"{CONTROLS_URL}/clusters/{name}")


def wait_for_quiet_core(name: str) -> None:
    """magnum-cluster-api fails if the real controller writes the Cluster while it does."""
    if not REAL_CORE_FILE.exists():
        return

    management = Kube(MANAGEMENT_PORT)
    stack_id = describe(name)["stack_id"]

    def is_quiet() -> bool:
        before = management.by_name(CLUSTER)[stack_id]
        time.sleep(QUIET_SECONDS)
        return management.by_name(CLUSTER)[stack_id] == before

    wait_for(f"Cluster API to leave {name} alone", is_quiet)


def wait_until_at_rest(name: str, has_begun: Callable[[Json], bool]) -> None:
    """`has_begun` tells, from the groups, that Magnum has taken up the request."""

    def is_done() -> bool:
        found = describe(name)
        if found["status"].endswith("_FAILED"):
            raise LabError(f"{name} is {found['status']}: {found['status_reason']}")
        return has_begun(found["groups"]) and bool(found["at_rest"])

    wait_for(f"{name} to come to rest", is_done)
