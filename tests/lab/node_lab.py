"""Drives the node lab: a QEMU guest and a real API server.

Each starts from nothing, in a directory and on ports of its own, so that several test
runs can share a machine. Everything here waits by polling, with long deadlines, because
emulation under load is very slow.
"""

import functools
import json
import os
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

REPOSITORY = Path(__file__).parents[2]
SCRIPTS = Path(__file__).parent / "node"
DOWNLOADS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "plimsoll")

NODE_NAME = "guest"
NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"
# The status of a Node or a Pod that is ready.
READY = {"conditions": [{"type": "Ready", "status": "True"}]}

T = TypeVar("T")
Completed = subprocess.CompletedProcess[str]


def wait_for(
    what: str, probe: Callable[[], T | None], seconds: float = 300, interval: float = 2
) -> T:
    """Polls until the probe gives something true, and returns it."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:g}s for {what}")
        time.sleep(interval)
    return found


def execute(
    *words: object, check: bool = True, stdin: str = "", seconds: float = 600
) -> Completed:
    """Runs a program on this machine. With `check`, a failure shows all its output."""
    argv = [str(word) for word in words]
    done = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, timeout=seconds, check=False
    )
    if check and done.returncode != 0:
        raise AssertionError(
            f"{argv} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
    return done


def _call_installer(function: str, *arguments: object) -> None:
    """Calls a function of `image/common.sh`, so that installs take turns."""
    script = 'set -euo pipefail; source "$0"; "$@"'
    common = REPOSITORY / "image/common.sh"
    execute("bash", "-c", script, common, function, *arguments, seconds=1800)


def need_program(name: str, package: str = "") -> None:
    """Installs its Debian package, unless it is on PATH."""
    _call_installer("need_program", name, package or name)


def debian_packages(directory: Path, *names: str) -> list[Path]:
    """The files of these packages of Debian 13's, for a machine that has no archive."""
    _call_installer("download_packages", "trixie", directory, *names)
    return sorted(directory.glob("*.deb"))


def container_image(directory: Path) -> Path:
    """The archive of the guest's container image, taken from the guest's own disk."""
    disk = Path(
        execute(SCRIPTS / "build-image", seconds=3600).stdout.strip(), "disk.raw"
    )
    archive = directory / "images.tar"
    execute("debugfs", "-R", f"dump /usr/local/share/lab/images.tar {archive}", disk)
    return archive


def conda_program(name: str, package: str = "") -> Path:
    """A program from a conda-forge package, by default the one of the same name."""
    return conda_package(name, name, package or name)


def conda_package(directory: str, program: str, package: str) -> Path:
    """The same, in a directory of its own, so that several versions can be had."""
    _call_installer("conda_install", DOWNLOADS / directory, program, package)
    return DOWNLOADS / directory / "bin" / program


def free_port() -> int:
    """A loopback port that nothing listens on at this moment."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@functools.cache
def _api_port() -> int:
    """One for the whole run, because a guest learns it when it boots."""
    return free_port()


class _LabScript:
    """One of the scripts in `node/`, with the environment of one running lab."""

    def __init__(self, name: str, directory: str, **settings: object) -> None:
        self.path = SCRIPTS / name
        self.settings = {
            "LAB_RUN_DIR": directory,
            "LAB_API_PORT": _api_port(),
            **settings,
        }

    def __call__(
        self, *words: object, check: bool = True, stdin: str = "", seconds: float = 600
    ) -> Completed:
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        argv = ["env", *settings, self.path, *words]
        return execute(*argv, check=check, stdin=stdin, seconds=seconds)


class Machine(ABC):
    """A virtual machine on which commands run as root."""

    _monitor: Path

    @abstractmethod
    def run(
        self,
        *command: object,
        check: bool = True,
        stdin: str = "",
        seconds: float = 600,
    ) -> Completed:
        """One argument is a shell line; several are an argv."""

    @abstractmethod
    def forward(self, *ports: int) -> None:
        """Makes these ports of this machine's loopback appear on that one's."""

    def output(self, *command: object) -> str:
        """What a command that must succeed prints, less the white space around it."""
        return self.run(*command).stdout.strip()

    def succeeds(self, *command: object) -> bool:
        return self.run(*command, check=False).returncode == 0

    def write(self, path: str, text: str, mode: str = "644") -> None:
        """Replaces the file, and makes its directories."""
        self.run("install", "-D", "-T", "-m", mode, "/dev/stdin", path, stdin=text)

    def tell_qemu(self, command: str) -> str:
        """Gives a command to QEMU's monitor, and returns what that prints."""
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self._monitor))
            monitor.sendall(f"{command}\n".encode())

            heard = b""
            while heard.count(b"(qemu)") < 2 and (more := monitor.recv(65536)):
                heard += more

        answer = "\n".join(heard.decode().splitlines()[2:-1])
        assert "Error" not in answer, answer
        return answer

    def unit_property(self, unit: str, name: str) -> str:
        """As `systemctl show` gives it."""
        return self.output("systemctl", "show", "--value", "-p", name, unit)

    def journal(self, lines: int = 60) -> str:
        """The last lines, or nothing if the machine cannot be reached."""
        return self.run(
            "journalctl", "--no-pager", "-n", lines, check=False, seconds=60
        ).stdout


class Guest(Machine):
    """A Debian 13 machine named `guest`. No runtime or kubelet has been started."""

    def __init__(self, script: _LabScript) -> None:
        self._script = script
        self._monitor = Path(str(script.settings["LAB_RUN_DIR"]), "guest/monitor")

    def run(
        self,
        *command: object,
        check: bool = True,
        stdin: str = "",
        seconds: float = 600,
    ) -> Completed:
        return self._script("run", *command, check=check, stdin=stdin, seconds=seconds)

    def forward(self, *ports: int) -> None:
        self._script("forward", *ports)

    def put(self, source: Path, path: str) -> None:
        """Copies one file in, keeping its mode."""
        self._script("put", source, path)

    def install(self, binary: Path, path: str = "/usr/bin/plimsoll") -> None:
        """Copies a program in without its symbols, which are most of its size."""
        with tempfile.TemporaryDirectory() as directory:
            stripped = Path(directory) / binary.name
            subprocess.run(["strip", "-o", stripped, binary], check=True)
            self.put(stripped, path)

    def reboot(self, cpus: int | None = None, memory_mb: int | None = None) -> None:
        """Shuts down cleanly, and boots again: with other hardware, if any is given."""
        if cpus:
            self._script.settings["LAB_CPUS"] = cpus
        if memory_mb:
            self._script.settings["LAB_MEMORY_MB"] = memory_mb
        self._script("reboot")

    def cut_power(self) -> None:
        """Boots again on what had reached the disk."""
        self._script("reset")


@contextmanager
def running_guest(
    docker: Literal["26", "28"] | bool = True,
    containerd: Literal["1.6", "1.7", "2"] = "1.7",
    kubelet: Literal["none", "bare", "configured"] = "none",
    cpus: int = 2,
    memory_mb: int = 3072,
) -> Iterator[Guest]:
    """Boots a fresh guest, and builds its image first if need be.

    With `kubelet="none"` there is only the kubelet's binary. `"bare"` adds a unit that
    passes no arguments. `"configured"` has the kubelet and containerd set up by hand.

    `docker=True` is 26. If $LAB_CONTAINERD is set, it wins over `containerd`.
    """
    if isinstance(docker, bool):
        docker_choice = "26" if docker else "no"
    else:
        docker_choice = docker

    with tempfile.TemporaryDirectory(prefix="lab-") as directory:
        script = _LabScript(
            "guest-lab",
            directory,
            LAB_SSH_PORT=free_port(),
            LAB_CONTAINERD=os.environ.get("LAB_CONTAINERD", containerd),
            LAB_DOCKER=docker_choice,
            LAB_KUBELET=kubelet,
            LAB_CPUS=cpus,
            LAB_MEMORY_MB=memory_mb,
        )
        try:
            script("up", seconds=3600)
            yield Guest(script)
        finally:
            script("down")


class Kube:
    """An API server, as its administrator sees it."""

    guest_url = "https://10.0.2.100:6443"

    def __init__(self, script: _LabScript, directory: Path) -> None:
        self._script = script
        self.port = _api_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.directory = directory
        self.kubeconfig = directory / "admin.conf"
        self.ca = (directory / "ca.crt").read_text()
        self.bootstrap_token = (directory / "token").read_text().strip()

        tls = ssl.create_default_context(cadata=self.ca)
        tls.load_cert_chain(directory / "admin.crt", directory / "admin.key")
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        patch_type: str = "strategic-merge-patch+json",
    ) -> Any:
        """The reply's JSON, or None for 404. This is far cheaper than `kubectl`."""
        content_type = "application/" + (patch_type if method == "PATCH" else "json")
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": content_type}
        request = urllib.request.Request(self.url + path, data, headers, method=method)

        try:
            with self._opener.open(request, timeout=60) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            cause = f"{error.code} {error.read().decode()}"
            raise AssertionError(f"{method} {path}: {cause}") from error

    def watch(self, path: str) -> Iterator[Any]:
        """Each object as it is after each change."""
        with self._opener.open(
            f"{self.url}{path}?watch=1&timeoutSeconds=3600"
        ) as events:
            for line in events:
                yield json.loads(line)["object"]

    def kubectl(self, *words: object, stdin: str = "") -> str:
        """What it prints. It must succeed."""
        return self._script("kubectl", *words, stdin=stdin).stdout

    def node(self, name: str = NODE_NAME) -> Any:
        """None if there is no such Node."""
        return self.request("GET", f"{NODES}/{name}")

    def annotation(self, key: str, name: str = NODE_NAME) -> Any:
        """The JSON in a Node's annotation. Empty if the Node or the key is missing."""
        node = self.node(name) or {}
        annotations = node.get("metadata", {}).get("annotations", {})
        return json.loads(annotations.get(key, "{}"))

    def condition(self, kind: str, name: str = NODE_NAME) -> dict[str, str]:
        """Empty if the Node or the condition is missing."""
        node = self.node(name) or {}
        for condition in node.get("status", {}).get("conditions", []):
            if condition["type"] == kind:
                return dict(condition)
        return {}

    def is_ready(self, name: str = NODE_NAME) -> bool:
        return self.condition("Ready", name).get("status") == "True"

    def is_cordoned(self, name: str = NODE_NAME) -> bool:
        return bool(self.node(name)["spec"].get("unschedulable"))

    def node_requests(self, verb: str, subresource: str | None = None) -> int:
        """How many it has had for Nodes, those that changed nothing included.

        A `subresource` of "" is the Node itself; None counts every one.
        """
        labels = [',resource="nodes"', f'verb="{verb}"']
        if subresource is not None:
            labels.append(f'subresource="{subresource}"')
        return self.counter("apiserver_request_total", labels)

    def requests_from_nodes(self) -> int:
        """How many came with a node's credential, of any verb and for any resource."""
        # This matches the two built-in flow schemas for the group system:nodes.
        schemas = 'flow_schema="system-node'
        return self.counter(
            "apiserver_flowcontrol_dispatched_requests_total", [schemas]
        )

    def counter(self, metric: str, labels: list[str]) -> int:
        """The sum of a metric's series that have all of these labels."""
        total = 0
        for line in self.kubectl("get", "--raw", "/metrics").splitlines():
            if line.startswith(metric + "{") and all(it in line for it in labels):
                total += int(line.split()[-1])
        return total

    def node_kubeconfig(self, name: str = NODE_NAME, in_guest: bool = True) -> str:
        """The text of a kubeconfig with that node's own credential."""
        flags = [] if in_guest else ["--host"]
        return self._script("node-kubeconfig", name, *flags).stdout

    def join_inputs(self) -> dict[str, str]:
        """What a guest needs to join, by the names that Heat and the profile use."""
        return {
            "api_server": self.guest_url,
            "ca_cert": self.ca,
            "bootstrap_token": self.bootstrap_token,
        }

    def add_pod_under_budget(self, name: str, node: str) -> None:
        """A ready pod that a disruption budget of the same name keeps from eviction.

        It needs no kubelet: once evicted, it is gone at once.
        """
        metadata = {"name": name, "labels": {"app": name}}
        spec = {
            "nodeName": node,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "a", "image": "a"}],
        }
        self.request("POST", PODS, {"metadata": metadata, "spec": spec})
        status = {**READY, "phase": "Running"}
        self.request("PATCH", f"{PODS}/{name}/status", {"status": status})

        budget = [name, f"--selector=app={name}", "--min-available=1"]
        self.kubectl("create", "poddisruptionbudget", *budget)


@contextmanager
def running_kube() -> Iterator[Kube]:
    """Starts etcd and an API server, with an empty store and a new CA."""
    with tempfile.TemporaryDirectory(prefix="lab-") as directory:
        script = _LabScript(
            "kube-lab",
            directory,
            LAB_ETCD_PORT=free_port(),
            LAB_ETCD_PEER_PORT=free_port(),
        )
        try:
            script("up", seconds=1800)
            yield Kube(script, Path(directory) / "kube")
        finally:
            script("down")
