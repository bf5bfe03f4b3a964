"""Drives the OpenStack lab. Each test gets a project of its own, so that quotas do not meet.

A test module gets these fixtures with `pytest_plugins = ["openstack_lab"]`.
PYTEST_DONT_REWRITE: it may have been imported by then.
"""

import contextlib
import json
import os
import secrets
import shlex
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from node_lab import wait_for

SCRIPT = Path(__file__).parent / "openstack/openstack-lab"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def script(*words: object, project: str = "lab") -> str:
    argv = [str(word) for word in (SCRIPT, *words)]
    done = subprocess.run(argv, env=os.environ | {"LAB_PROJECT": project}, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise AssertionError(f"{argv[1:]} exited {done.returncode}\n{done.stderr}")
    return done.stdout


class Api:
    """A logged-in user. `env` holds the OS_* variables that log in as the same user."""

    def __init__(self, exports: str) -> None:
        self.env = dict(shlex.split(line)[1].split("=", 1) for line in exports.splitlines())
        domain = {"name": "Default"}
        user = {"name": self.env["OS_USERNAME"], "password": self.env["OS_PASSWORD"], "domain": domain}
        scope = {"project": {"name": self.env["OS_PROJECT_NAME"], "domain": domain}}
        auth = {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": scope}
        body, headers = json.dumps({"auth": auth}).encode(), {"Content-Type": "application/json"}
        with OPENER.open(urllib.request.Request(self.env["OS_AUTH_URL"] + "/auth/tokens", body, headers)) as reply:
            self._token, token = reply.headers["X-Subject-Token"], json.load(reply)["token"]
        self.project_id, self.user_id = token["project"]["id"], token["user"]["id"]
        self.catalog = {service["type"]: service for service in token["catalog"]}

    def call(
        self, method: str, service: str, path: str, body: object = None, version: str = "container-infra 1.10"
    ) -> Any:
        """The reply's JSON; None for 404 or an empty reply."""
        headers = {"X-Auth-Token": self._token, "Content-Type": "application/json", "Accept": "application/json"}
        if version.startswith(service):
            headers["OpenStack-API-Version"] = version
        url = self.catalog[service]["endpoints"][0]["url"] + path
        data = None if body is None else json.dumps(body).encode()
        try:
            with OPENER.open(urllib.request.Request(url, data, headers, method=method), timeout=300) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise AssertionError(f"{method} {url}: {error.code} {error.read().decode()}") from error


class Project(Api):
    def __init__(self) -> None:
        self.name = f"test-{secrets.token_hex(4)}"
        self.script("project")
        super().__init__(self.script("env"))

    def script(self, *words: object) -> str:
        return script(*words, project=self.name)

    def cluster(self, name: str) -> Any:
        return self.call("GET", "container-infra", f"/clusters/{name}")

    def settle(self, name: str, *statuses: str) -> Any:
        return wait_for(f"{name} to be {statuses}", lambda: (it := self.cluster(name))["status"] in statuses and it)

    def resize_unchecked(self, name: str, count: int, remove: list[str]) -> Any:
        """Asks Magnum directly, as other tools do, and waits for the end."""
        body = {"node_count": count, "nodes_to_remove": remove}
        self.call("POST", "container-infra", f"/clusters/{name}/actions/resize", body)
        self.settle(name, "UPDATE_IN_PROGRESS")
        return self.settle(name, "UPDATE_COMPLETE", "UPDATE_FAILED")

    def workers(self) -> dict[str, str]:
        """The id of each active worker's server, by its name."""
        servers = self.call("GET", "compute", "/servers/detail")["servers"]
        return {it["name"]: it["id"] for it in servers if "-node-" in it["name"] and it["status"] == "ACTIVE"}

    def delete_clusters(self) -> None:
        for cluster in self.call("GET", "container-infra", "/clusters")["clusters"]:
            with contextlib.suppress(AssertionError):
                self.call("DELETE", "container-infra", f"/clusters/{cluster['uuid']}")


@pytest.fixture(scope="session")
def openstack() -> Iterator[None]:
    """Leaves running a lab that it found running."""
    was_running = subprocess.run([SCRIPT, "status"], capture_output=True, check=False).returncode == 0
    try:
        if not was_running:
            script("reset")
        yield
    finally:
        if not was_running:
            script("down")


@pytest.fixture
def project(openstack: None) -> Iterator[Project]:
    made = Project()
    yield made
    made.delete_clusters()


class Group:
    """Runs `plimsoll group` as the project's member, with a state directory of its own."""

    def __init__(self, binary: Path, env: dict[str, str], directory: Path) -> None:
        self._binary, self.env, self.directory = binary, env, directory

    def argv(self, *words: object) -> list[str]:
        return [str(word) for word in (self._binary, "group", *words, "--state-dir", self.directory / "state")]

    def __call__(self, *words: object, env: dict[str, str] | None = None) -> tuple[int, Any]:
        """The exit code and the JSON document."""
        argv, env = [*self.argv(*words), "--output", "json"], self.env if env is None else env
        done = subprocess.run(argv, env=env, stdout=subprocess.PIPE, check=False)
        return done.returncode, json.loads(done.stdout)


@pytest.fixture
def group(plimsoll: Path, project: Project, tmp_path: Path) -> Group:
    return Group(plimsoll, project.env, tmp_path)
