"""Drives the OpenStack lab, and `plimsoll group` against it.

There is one lab to a machine. Test runs share it: each test works in a project of its
own, the first run to need the lab starts it, and the last to finish stops it.
"""

import fcntl
import json
import os
import secrets
import shlex
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from node_lab import DOWNLOADS, execute, wait_for

SCRIPT = Path(__file__).parent / "openstack/openstack-lab"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
LAB_DIR = Path(os.environ.get("LAB_DIR") or DOWNLOADS / "openstack")
# Beside the lab's directory, which must hold nothing before its first start.
LOCKS = Path(f"{LAB_DIR}-locks")


def openstack_lab(*words: object, project: str = "lab") -> str:
    """What a command of `openstack-lab` prints. It must succeed."""
    argv = [str(word) for word in (SCRIPT, *words)]
    env = os.environ | {"LAB_PROJECT": project}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise AssertionError(f"{argv[1:]} exited {done.returncode}\n{done.stderr}")
    return done.stdout


def _lock(name: str, mode: int) -> IO[str]:
    """Waits for the lock, which lasts until the file is closed."""
    LOCKS.mkdir(parents=True, exist_ok=True)
    file = (LOCKS / name).open("a")
    fcntl.flock(file, mode)
    return file


def _is_only_holder(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def shared_lab() -> Iterator[None]:
    """Keeps the lab up. One that was started by hand is left running."""
    started_by_tests = LOCKS / "started-by-tests"

    with _lock("start-stop", fcntl.LOCK_EX):
        users = _lock("users", fcntl.LOCK_SH)
    try:
        with _lock("start-stop", fcntl.LOCK_EX), take_turn():
            if execute(SCRIPT, "status", check=False).returncode != 0:
                started_by_tests.touch()
                openstack_lab("reset")
        yield
    finally:
        with _lock("start-stop", fcntl.LOCK_EX), users:
            if _is_only_holder(users) and started_by_tests.exists():
                openstack_lab("down")
                started_by_tests.unlink()


def take_turn(alone: bool = False) -> IO[str]:
    """A lock for one test's use of the lab. `alone` waits for all others to end."""
    return _lock("turn", fcntl.LOCK_EX if alone else fcntl.LOCK_SH)


class OpenStackUser:
    """A logged-in user. `env` holds the OS_* variables that log in as the same user."""

    def __init__(self, exports: str) -> None:
        """Takes the lines that `openstack-lab env` prints."""
        self.env: dict[str, str] = {}
        for line in exports.splitlines():
            name, value = shlex.split(line)[1].split("=", 1)
            self.env[name] = value

        with OPENER.open(self._token_request()) as reply:
            self._token = reply.headers["X-Subject-Token"]
            token = json.load(reply)["token"]

        self.project_id = token["project"]["id"]
        self.user_id = token["user"]["id"]
        self.catalog = {service["type"]: service for service in token["catalog"]}

    def _token_request(self) -> urllib.request.Request:
        domain = {"name": "Default"}
        user = {
            "name": self.env["OS_USERNAME"],
            "password": self.env["OS_PASSWORD"],
            "domain": domain,
        }
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {
                "project": {"name": self.env["OS_PROJECT_NAME"], "domain": domain}
            },
        }
        return urllib.request.Request(
            self.env["OS_AUTH_URL"] + "/auth/tokens",
            json.dumps({"auth": auth}).encode(),
            {"Content-Type": "application/json"},
        )

    def endpoint(self, service: str) -> str:
        """The URL that the catalog gives for this type of service."""
        return str(self.catalog[service]["endpoints"][0]["url"])

    def call(
        self,
        method: str,
        service: str,
        path: str,
        body: object = None,
        version: str = "container-infra 1.10",
    ) -> Any:
        """The reply's JSON; None for 404 or an empty reply."""
        headers = {
            "X-Auth-Token": self._token,
            "Content-Type": "application/json",
            "Accept": "application/json",
        }
        if version.startswith(service):
            headers["OpenStack-API-Version"] = version
            headers["X-OpenStack-Ironic-API-Version"] = version.split()[1]
        url = self.endpoint(service) + path
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, headers, method=method)

        try:
            with OPENER.open(request, timeout=300) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            cause = f"{error.code} {error.read().decode()}"
            raise AssertionError(f"{method} {url}: {cause}") from error


def administrator() -> OpenStackUser:
    """The cloud's own, who sees every project."""
    return OpenStackUser(openstack_lab("env", "admin"))


class Project(OpenStackUser):
    """A new project with a network and a cluster template, as its member sees it."""

    def __init__(self) -> None:
        self.name = f"test-{secrets.token_hex(4)}"
        self.lab("project")
        super().__init__(self.lab("env"))

    def lab(self, *words: object) -> str:
        """Runs a command of `openstack-lab` for this project."""
        return openstack_lab(*words, project=self.name)

    def cluster(self, name: str) -> Any:
        """As Magnum shows it."""
        return self.call("GET", "container-infra", f"/clusters/{name}")

    def node_group(self, cluster: str, name: str) -> Any:
        """As Magnum shows it."""
        return self.call(
            "GET", "container-infra", f"/clusters/{cluster}/nodegroups/{name}"
        )

    def add_node_group(
        self,
        cluster: str,
        name: str,
        flavor: str,
        count: int,
        status: str = "CREATE_COMPLETE",
        **fields: object,
    ) -> None:
        """Waits until it has this status, and the cluster is at rest."""
        body = dict(
            fields, name=name, flavor_id=flavor, node_count=count, role="worker"
        )
        self.call("POST", "container-infra", f"/clusters/{cluster}/nodegroups", body)

        def ended() -> Any:
            group = self.node_group(cluster, name) or {}
            return (
                group
                if group.get("status") in ("CREATE_COMPLETE", "CREATE_FAILED")
                else None
            )

        group = wait_for(f"node group {name}", ended)
        assert group["status"] == status, group["status_reason"]
        self.settle(cluster, "UPDATE_COMPLETE", "UPDATE_FAILED")

    def create_image(self, properties: dict[str, str]) -> str:
        """The name of a new image with these properties, and no content."""
        name = f"{self.name}-{secrets.token_hex(2)}"
        image = dict(properties, name=name, os_distro="fedora-coreos")
        self.call("POST", "image", "/v2/images", image)
        return name

    def write_application_credential(self, path: Path, **fields: str) -> None:
        """Writes a clouds.yaml whose entry `app` holds a new application credential."""
        collection = f"/users/{self.user_id}/application_credentials"
        body = {"application_credential": dict(fields, name=self.name)}
        made = self.call("POST", "identity", collection, body)["application_credential"]

        auth = {
            "application_credential_id": made["id"],
            "application_credential_secret": made["secret"],
            "auth_url": self.env["OS_AUTH_URL"],
        }
        path.write_text(json.dumps({"clouds": {"app": {"auth": auth}}}))

    def administrator_env(self) -> dict[str, str]:
        """The OS_* variables of the cloud's administrator, logged in to this project."""
        admin = administrator()
        role = admin.call("GET", "identity", "/roles?name=admin")["roles"][0]["id"]
        grant = f"/projects/{self.project_id}/users/{admin.user_id}/roles/{role}"
        admin.call("PUT", "identity", grant)
        return admin.env | {"OS_PROJECT_NAME": self.name}

    def settle(self, name: str, *statuses: str) -> Any:
        """Waits until the cluster has one of these statuses, and returns it."""

        def settled() -> Any:
            cluster = self.cluster(name)
            return cluster if cluster["status"] in statuses else None

        return wait_for(f"{name} to be {statuses}", settled)

    def resize_unchecked(
        self, name: str, count: int, remove: list[str], group: str = "default-worker"
    ) -> Any:
        """Asks Magnum directly, as other tools do, and waits for the end."""
        body = {"node_count": count, "nodes_to_remove": remove, "nodegroup": group}
        self.call("POST", "container-infra", f"/clusters/{name}/actions/resize", body)
        self.settle(name, "UPDATE_IN_PROGRESS")
        return self.settle(name, "UPDATE_COMPLETE", "UPDATE_FAILED")

    def workers(self) -> dict[str, str]:
        """The id of each active worker's server, by its name."""
        servers = self.call("GET", "compute", "/servers/detail")["servers"]
        return {
            server["name"]: server["id"]
            for server in servers
            if "-node-" in server["name"] and server["status"] == "ACTIVE"
        }

    def delete_clusters(self) -> None:
        """Asks, and does not wait. A cluster that Magnum will not delete is left."""
        for cluster in self.call("GET", "container-infra", "/clusters")["clusters"]:
            with suppress(AssertionError):
                self.call("DELETE", "container-infra", f"/clusters/{cluster['uuid']}")


class GroupCommand:
    """Runs `plimsoll group` with one credential, and a state directory of its own."""

    def __init__(self, binary: Path, env: dict[str, str], directory: Path) -> None:
        self._binary = binary
        self.env = env
        self.directory = directory

    def argv(self, *words: object) -> list[str]:
        """The command line for these arguments of `plimsoll group`."""
        state = ["--state-dir", self.directory / "state"]
        return [str(word) for word in (self._binary, "group", *words, *state)]

    def __call__(
        self, *words: object, env: dict[str, str] | None = None
    ) -> tuple[int, Any]:
        """The exit code and the JSON document."""
        done = subprocess.run(
            [*self.argv(*words), "--output", "json"],
            env=self.env if env is None else env,
            stdout=subprocess.PIPE,
            check=False,
        )
        return done.returncode, json.loads(done.stdout)
