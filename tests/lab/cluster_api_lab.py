"""Drives the Cluster API lab: real Magnum, with magnum-cluster-api and capi-helm.

Each test run has a lab of its own, and each test its own clusters.
"""

import json
import os
import shlex
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from node_lab import DOWNLOADS, NODES, Kube, execute, wait_for
from openstack_lab import OPENER
from provider_client import WORKERS

SCRIPT = Path(__file__).parent / "cluster-api/capi-lab"
CLUSTER_API = "cluster-api"
CAPI_HELM = "capi-helm"
DRIVERS = [CLUSTER_API, CAPI_HELM]
LIMITS = ("instances", "cores", "ram", "volumes", "gigabytes", "port")

# The fates of a server that is asked for.
ACTIVE = "ACTIVE"
BUILDING = "BUILD"
NO_VALID_HOST = "ERROR"
REFUSED = "refused"

# Names are random. Beside three members, so many all come first in 1 of 12,341 runs.
NAMES_TO_TRY = 40

# For a command that should end by itself, and for one that should only wait.
ENOUGH = ("--wait", 400)
BRIEFLY = ("--wait", 20)


@dataclass(frozen=True)
class Machine:
    """A Machine, with what is true of its server and its Node. All share one name."""

    name: str
    server_id: str | None
    status: str | None
    provider_id: str | None
    has_node: bool
    cordoned: bool
    marked: bool
    deleting: bool


def kubectl_program() -> Path:
    """The one that `capi-lab` installs beside its API server."""
    version = os.environ.get("LAB_KUBE_VERSION", "1.34.3")
    return DOWNLOADS / f"node/kube-{version}/bin/kubectl"


class ApiServer(Kube):
    """One of the lab's API servers, for `kubectl`, `request` and what is built on them."""

    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self.port = int(kubeconfig.stem)
        self.url = f"https://127.0.0.1:{self.port}"

        directory = kubeconfig.parent
        self.ca = (directory / "ca.crt").read_text()
        tls = ssl.create_default_context(cafile=directory / "ca.crt")
        tls.load_cert_chain(directory / "admin.crt", directory / "admin.key")
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def kubectl(self, *words: object, stdin: str = "") -> str:
        cache = f"--cache-dir={self.kubeconfig.parent}/cache"
        argv = [kubectl_program(), "--kubeconfig", self.kubeconfig, cache, *words]
        return execute(*argv, stdin=stdin).stdout


class ClusterApiLab:
    """A running lab, with one project. Its flavors are metal (8 cores) and small (2)."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._clusters: list[str] = []

        exports = [shlex.split(line)[1] for line in self("env").splitlines()]
        self._env = dict(export.split("=", 1) for export in exports)
        self.credentials = {k: v for k, v in self._env.items() if k.startswith("OS_")}
        self.management = ApiServer(Path(self("kubeconfig").strip()))
        self.has_real_controller = (directory / "live/real-core").exists()

    def __call__(self, *words: object) -> str:
        """What a command of `capi-lab` prints. It must succeed."""
        return capi_lab(self._directory, *words)

    def control(self, path: str, body: object = None) -> Any:
        """Calls one of the lab's own routes, which is far cheaper than a command."""
        data = None if body is None else json.dumps(body).encode()
        with OPENER.open(self._env["CAPI_LAB_CONTROLS"] + path, data, 600) as reply:
            return json.load(reply)

    def post_to_magnum(self, path: str, body: object) -> int:
        """As some other client would. Gives the HTTP status."""
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json",
            "OpenStack-API-Version": "container-infra 1.10",
            "X-Lab": "own",
        }
        url = self._env["CAPI_LAB_MAGNUM"] + path
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)

        try:
            with OPENER.open(request, timeout=300) as reply:
                return int(reply.status)
        except urllib.error.HTTPError as error:
            return error.code

    def cluster(
        self, driver: str, workers: int, *more: str, name: str = "demo"
    ) -> "Cluster":
        """One master and the workers, all of metal. `more` is for `capi-lab cluster`."""
        self._clusters.append(name)
        self("cluster", name, driver, workers, *more)
        return Cluster(self, name)

    def set_room(self, **room: int) -> None:
        """Sets each of these limits to what is used of it, and this much more."""
        quota = self.control("/quota", {})
        self.control("/quota", {it: quota[it]["used"] + room[it] for it in room})

    def clear(self) -> None:
        while self._clusters:
            self.control(f"/clusters/{self._clusters.pop()}/forget", {})
        self.control("/quota", dict.fromkeys(LIMITS, -1))


class Cluster:
    """A Magnum cluster, as the lab sees it and not as plimsoll does."""

    def __init__(self, lab: ClusterApiLab, name: str) -> None:
        self.lab = lab
        self.name = name

        found = self._describe()
        self.stack_id = found["stack_id"]
        self.kubeconfig = Path(found["kubeconfig"])
        self.kube = ApiServer(self.kubeconfig)

    def _describe(self) -> Any:
        return self.lab.control(f"/clusters/{self.name}")

    def status(self) -> str:
        return str(self._describe()["status"])

    def group(self, group: str = WORKERS) -> Any:
        """Magnum's `status`, `node_count`, `min_node_count` and `max_node_count`."""
        return self._describe()["groups"][group]

    def machines(self, group: str = WORKERS) -> list[Machine]:
        """In name order."""
        return [Machine(**machine) for machine in self.group(group)["machines"]]

    def resizes(self) -> list[Any]:
        """The body of each resize that plimsoll has sent, accepted or not."""
        writes = self._describe()["writes"]
        return [
            json.loads(it["body"]) for it in writes if it["path"].endswith("/resize")
        ]

    def counts_sent(self) -> list[int]:
        """The count of each resize, less one repeat for each collision of the driver's."""
        sent = self.resizes()
        excused = self._describe()["collisions"]

        counts = []
        for earlier, resize in zip([None, *sent], sent, strict=False):
            if resize == earlier and excused:
                excused -= 1
            else:
                counts.append(resize["node_count"])
        return counts

    def settle(self, group: str = WORKERS) -> list[Machine]:
        """Waits until nothing is on its way any more. Gives the group's machines."""
        wait_for(
            f"{self.name} to come to rest", lambda: self._describe()["at_rest"], 600
        )
        return self.machines(group)

    def settle_at(self, count: int) -> list[Machine]:
        """As `settle`, with so many default workers. Magnum also shows counts that fail."""

        def is_there() -> bool:
            found = self._describe()
            return found["at_rest"] and found["groups"][WORKERS]["node_count"] == count

        wait_for(f"{self.name} to come to rest at {count}", is_there, 600)
        return self.machines()

    def add_group(self, group: str, flavor: str, count: int) -> None:
        self.lab("nodegroup", self.name, group, flavor, count)

    def resize_unchecked(self, count: int) -> None:
        """Sends Magnum a bare count, as other tools do, and waits for the end."""
        self.lab("resize", self.name, count)

    def grow_as_a_rival(self) -> int:
        """Asks Magnum for one more worker, and does not wait. Gives the HTTP status."""
        request = {"node_count": self.group()["node_count"] + 1}
        path = f"/clusters/{self.name}/actions/resize"
        return self.lab.post_to_magnum(path, request)

    def set_maximum(self, maximum: int) -> None:
        """Of the default workers, as their owner would."""
        self.lab("maximum", self.name, maximum)
        assert self.group()["status"] != "UPDATE_FAILED", self._describe()

    def wait_for_maximum(self, maximum: int) -> None:
        """Until Magnum has stored it for the default workers."""
        wait_for(
            f"a maximum of {maximum}",
            lambda: self.group()["max_node_count"] == maximum,
            600,
        )

    def set_fate(self, fate: str, group: str = WORKERS) -> None:
        """Of every server that the group asks for from now on."""
        self.lab.control(f"/clusters/{self.name}/fate", {"group": group, "fate": fate})

    def add_member(self, fate: str) -> Machine:
        """Adds one whose name is not the first, so that a tie goes against another."""
        before = self.machines()
        self.set_fate(fate)

        for _ in range(NAMES_TO_TRY):
            self.resize_unchecked(len(before) + 1)
            (added,) = set(self.machines()) - set(before)
            if added.name > before[0].name:
                return added
            self.resize_unchecked(len(before))

        raise AssertionError(f"no new member's name came after {before[0].name}")

    def set_status(self, machine: Machine, status: str) -> None:
        """Of its server."""
        self.lab.control(f"/servers/{machine.name}", {"status": status})

    def mark(self, machine: Machine) -> None:
        """Leaves Cluster API's delete mark on it, as a request that failed half-way does."""
        namespace = self._stored(machine)["metadata"]["namespace"]
        mark = "cluster.x-k8s.io/delete-machine=yes"
        kind = "machines.v1beta1.cluster.x-k8s.io"
        self.lab("kubectl", "annotate", "-n", namespace, kind, machine.name, mark)

    def touch(self) -> None:
        """Writes its Cluster in the management cluster, as the core controller often does."""
        clusters = "/apis/cluster.x-k8s.io/v1beta1/namespaces/magnum-system/clusters"
        path = f"{clusters}/{self.stack_id}"
        patch = {"metadata": {"annotations": {"lab/touched": str(time.time())}}}
        self.lab.management.request("PATCH", path, patch, "merge-patch+json")

    def management_kubeconfig(self, path: Path) -> Path:
        """Writes one that may only list and patch the Machines of this namespace."""
        namespace = self._stored(self.machines()[0])["metadata"]["namespace"]
        name = self.stack_id
        create = ("kubectl", "create", "--namespace", namespace)

        rights = ("--verb=list,patch", "--resource=machines.cluster.x-k8s.io")
        account = f"--serviceaccount={namespace}:{name}"
        self.lab(*create, "serviceaccount", name)
        self.lab(*create, "role", name, *rights)
        self.lab(*create, "rolebinding", name, f"--role={name}", account)

        config = yaml.safe_load(self.lab.management.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self.lab(*create, "token", name).strip()}
        path.write_text(json.dumps(config))
        return path

    def set_condition(self, machine: Machine, kind: str, status: str) -> None:
        """Changes its Node's condition, and waits until Cluster API has noticed."""
        now = f"{datetime.now(UTC):%FT%TZ}"
        condition = {"type": kind, "status": status, "lastTransitionTime": now}
        patch = {"status": {"conditions": [condition]}}
        self.kube.request("PATCH", f"{NODES}/{machine.name}/status", patch)

        def is_noticed() -> bool:
            conditions = self._stored(machine)["status"]["conditions"]
            return any(
                it["type"] == "NodeHealthy" and it["status"] != "True"
                for it in conditions
            )

        # The stand-in looks at the Node itself, when it has to choose.
        if self.lab.has_real_controller:
            wait_for(f"the Machine {machine.name} to show it", is_noticed)

    def _stored(self, machine: Machine) -> Any:
        path = f"/apis/cluster.x-k8s.io/v1beta2/machines?fieldSelector=metadata.name={machine.name}"
        (stored,) = self.lab.management.request("GET", path)["items"]
        return stored


def verdict(answer: tuple[int, Any]) -> tuple[int, str]:
    """The exit code and the reason of a `group` command."""
    code, result = answer
    return code, result.get("reason") or result["error"]["reason"]


def capi_lab(directory: Path, *words: object) -> str:
    argv = ["env", f"CAPI_LAB_DIR={directory}", SCRIPT, *words]
    return execute(*argv, seconds=1800).stdout


@contextmanager
def running_lab(directory: Path) -> Iterator[ClusterApiLab]:
    """Starts a lab there. If $CAPI_LAB_DIR is set, the one that runs there is used."""
    if running := os.environ.get("CAPI_LAB_DIR"):
        yield ClusterApiLab(Path(running))
        return

    try:
        capi_lab(directory, "up")
        yield ClusterApiLab(directory)
    finally:
        capi_lab(directory, "down")
