"""Drives the node lab: a QEMU guest and a real API server. Each starts from nothing, on free ports."""

import functools
import json
import os
import shutil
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

SCRIPTS = Path(__file__).parent / "node"
NODE_NAME = "guest"
T = TypeVar("T")
Completed = subprocess.CompletedProcess[str]


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 300, interval: float = 2) -> T:
    """Polls until the probe gives something true, and returns it. Emulation under load is very slow."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:g}s for {what}")
        time.sleep(interval)
    return found


def need_program(name: str, package: str = "") -> None:
    if not shutil.which(name):
        install = ["apt-get", "-qy", "-o", "DPkg::Lock::Timeout=900", "--no-install-recommends", "install"]
        subprocess.run([*install, package or name], env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@functools.cache
def _api_port() -> int:
    """One for the whole run, because a guest learns it when it boots."""
    return free_port()


def execute(*words: object, check: bool = True, stdin: str = "", seconds: float = 600) -> Completed:
    argv = [str(word) for word in words]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=seconds, check=False)
    if check and done.returncode != 0:
        raise AssertionError(f"{argv} exited {done.returncode}\n{done.stdout}\n{done.stderr}")
    return done


class _Script:
    def __init__(self, name: str, directory: str, **settings: object) -> None:
        self.path = SCRIPTS / name
        self.settings = {"LAB_RUN_DIR": directory, "LAB_API_PORT": _api_port(), **settings}

    def __call__(self, *words: object, check: bool = True, stdin: str = "", seconds: float = 600) -> Completed:
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        return execute("env", *settings, self.path, *words, check=check, stdin=stdin, seconds=seconds)


class Machine(ABC):
    """One on which commands run as root."""

    @abstractmethod
    def run(self, *command: object, check: bool = True, stdin: str = "", seconds: float = 600) -> Completed:
        """One argument is a shell line; several are an argv."""

    @abstractmethod
    def forward(self, *ports: int) -> None:
        """Makes these ports of this machine's loopback appear on that one's."""

    def output(self, *command: object) -> str:
        return self.run(*command).stdout.strip()

    def succeeds(self, *command: object) -> bool:
        return self.run(*command, check=False).returncode == 0

    def write(self, path: str, text: str, mode: str = "644") -> None:
        self.run("install", "-D", "-T", "-m", mode, "/dev/stdin", path, stdin=text)

    def journal(self, lines: int = 60) -> str:
        return self.run("journalctl", "--no-pager", "-n", lines, check=False, seconds=60).stdout


class Guest(Machine):
    """A Debian 12 machine named `guest`, on which neither runtime nor kubelet has been started."""

    def __init__(self, script: _Script) -> None:
        self._script = script

    def run(self, *command: object, check: bool = True, stdin: str = "", seconds: float = 600) -> Completed:
        return self._script("run", *command, check=check, stdin=stdin, seconds=seconds)

    def put(self, source: Path, path: str) -> None:
        self._script("put", source, path)

    def install(self, binary: Path, path: str = "/usr/bin/plimsoll") -> None:
        """Copies a program in without its symbols, which would take longer than the program."""
        with tempfile.TemporaryDirectory() as directory:
            stripped = Path(directory) / binary.name
            subprocess.run(["strip", "-o", stripped, binary], check=True)
            self.put(stripped, path)

    def forward(self, *ports: int) -> None:
        self._script("forward", *ports)

    def reboot(self, cpus: int | None = None, memory_mb: int | None = None) -> None:
        changed = {"LAB_CPUS": cpus, "LAB_MEMORY_MB": memory_mb}
        self._script.settings.update({name: value for name, value in changed.items() if value})
        self._script("reboot")

    def cut_power(self) -> None:
        """Boots again on what had reached the disk."""
        self._script("reset")


@contextmanager
def running_guest(
    docker: bool = True,
    kubelet: Literal["none", "bare", "configured"] = "none",
    cpus: int = 2,
    memory_mb: int = 3072,
) -> Iterator[Guest]:
    """`kubelet`: only its binary; a unit with no arguments too; or that and containerd set up by hand."""
    with tempfile.TemporaryDirectory(prefix="lab-") as directory:
        machine = {"LAB_DOCKER": "yes" if docker else "no", "LAB_KUBELET": kubelet}
        size = {"LAB_CPUS": cpus, "LAB_MEMORY_MB": memory_mb}
        script = _Script("guest-lab", directory, LAB_SSH_PORT=free_port(), **machine, **size)
        try:
            script("up", seconds=3600)
            yield Guest(script)
        finally:
            script("down")


class Kube:
    """An API server, as its administrator sees it."""

    guest_url = "https://10.0.2.100:6443"

    def __init__(self, script: _Script, directory: Path) -> None:
        self._script = script
        self.port = _api_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.directory = directory
        self.kubeconfig = directory / "admin.conf"
        self.ca = (directory / "ca.crt").read_text()
        self.bootstrap_token = (directory / "token").read_text().strip()
        tls = ssl.create_default_context(cadata=self.ca)
        tls.load_cert_chain(directory / "admin.crt", directory / "admin.key")
        handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)]
        self._opener = urllib.request.build_opener(*handlers)

    def request(self, method: str, path: str, body: object = None) -> Any:
        """The reply's JSON, or None for 404. A PATCH is a strategic merge. Far cheaper than kubectl."""
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": kind}, method=method)
        try:
            with self._opener.open(request, timeout=60) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise AssertionError(f"{method} {path}: {error.code} {error.read().decode()}") from error

    def watch(self, path: str) -> Iterator[Any]:
        """Each object as it is after each change."""
        with self._opener.open(f"{self.url}{path}?watch=1&timeoutSeconds=3600") as events:
            yield from (json.loads(line)["object"] for line in events)

    def kubectl(self, *words: object, stdin: str = "") -> str:
        return self._script("kubectl", *words, stdin=stdin).stdout

    def node(self, name: str = NODE_NAME) -> Any:
        return self.request("GET", f"/api/v1/nodes/{name}")

    def condition(self, kind: str, name: str = NODE_NAME) -> dict[str, str]:
        """Empty if the Node or the condition is missing."""
        conditions = (self.node(name) or {}).get("status", {}).get("conditions", [])
        return next((condition for condition in conditions if condition["type"] == kind), {})

    def is_ready(self, name: str = NODE_NAME) -> bool:
        return self.condition("Ready", name).get("status") == "True"

    def node_kubeconfig(self, name: str = NODE_NAME, in_guest: bool = True) -> str:
        """The text of a kubeconfig with that node's own credential."""
        return self._script("node-kubeconfig", name, *([] if in_guest else ["--host"])).stdout


@contextmanager
def running_kube() -> Iterator[Kube]:
    with tempfile.TemporaryDirectory(prefix="lab-") as directory:
        script = _Script("kube-lab", directory, LAB_ETCD_PORT=free_port(), LAB_ETCD_PEER_PORT=free_port())
        try:
            script("up", seconds=1800)
            yield Kube(script, Path(directory) / "kube")
        finally:
            script("down")
