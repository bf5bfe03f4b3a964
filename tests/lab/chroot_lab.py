"""A real agent on a machine that is only a directory, so that many fit on one host.

The agent takes the chroot for a live node. Its /proc and /sys are plain files, and
`systemctl`, the kubelet's health endpoint and the runtime's CRI are stand-ins. Nothing
in it can reach this machine's kernel settings or services.
"""

import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from agent_lab import KUBELET_CONFIG, OfflineNode

SYSTEMCTL = Path(__file__).parent / "stand-ins/systemctl"
VERSIONS = {
    "kubelet": "Kubernetes v1.34.3",
    "containerd": "containerd github.com/containerd/containerd 1.6.20",
}
DIRECTORIES = (
    "sys/module/overlay",
    "sys/module/br_netfilter",
    "proc/self",
    "run/units",
    "run/containerd",
)
SYSCTLS = (
    "ipv4/ip_forward",
    "bridge/bridge-nf-call-iptables",
    "bridge/bridge-nf-call-ip6tables",
)
# A CRI StatusResponse with the one condition RuntimeReady = true.
RUNTIME_READY = b"\x0a\x12\x0a\x10\x0a\x0cRuntimeReady\x10\x01"


class ChrootNode(OfflineNode):
    """Its agent converges only inside `answering()`."""

    def __init__(self, plimsoll: Path, root: Path, config: str) -> None:
        capture: list[str | Path] = [plimsoll, "capacity", "--capture", root]
        subprocess.run(capture, stdout=subprocess.DEVNULL, check=True)
        super().__init__(plimsoll, root, "verify.hold_seconds = 3\n" + config)

        self.install(plimsoll, "/usr/bin/plimsoll")
        self.install(Path("/bin/sh"), "/bin/sh")
        self.install(SYSTEMCTL, "/usr/bin/systemctl")
        for name, version in VERSIONS.items():
            self.write(f"/usr/bin/{name}", f"#!/bin/sh\necho {version}\n")
            self.path(f"/usr/bin/{name}").chmod(0o755)

        for directory in DIRECTORIES:
            self.path(directory).mkdir(parents=True, exist_ok=True)
        for name in SYSCTLS:
            self.write(f"/proc/sys/net/{name}", "1\n")
        self.write("/dev/null", "")
        self.path("/proc/self/exe").symlink_to("/usr/bin/plimsoll")

    def install(self, program: Path, inside: str) -> None:
        """Copies a program in, with the libraries that it loads."""
        self._copy(program, inside)

        ldd = subprocess.run(
            ["ldd", program], capture_output=True, text=True, check=False
        )
        for library in re.findall(r"(/\S+) \(", ldd.stdout):
            self._copy(Path(library), library)

    def _copy(self, source: Path, inside: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self.path(inside))

    def is_active(self, unit: str) -> bool:
        state = self.path(f"/run/units/{unit}.service")
        return state.exists() and state.read_text().startswith("active")

    def starts(self) -> list[str]:
        """The unit of each start and restart so far, in order."""
        return self.path("/run/starts").read_text().split()

    def has_max_pods(self, count: int) -> bool:
        """Whether the kubelet's file holds this value."""
        return f"maxPods: {count}" in self.path(KUBELET_CONFIG).read_text()

    def is_changing(self) -> bool:
        """Whether a change has begun, and is neither verified nor undone."""
        return bool(self.record("node").get("pending"))

    def record(self, name: str) -> Any:
        """One of the agent's stored records. Empty if it has not been written."""
        path = self.path(f"/var/lib/plimsoll/{name}.json")
        return json.loads(path.read_text())["record"] if path.exists() else {}

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Serves the two health endpoints, each for as long as its unit is active."""
        with self._serving_cri(), self._serving_healthz():
            yield

    @contextmanager
    def _serving_cri(self) -> Iterator[None]:
        def status(*_: object) -> bytes:
            return RUNTIME_READY if self.is_active("containerd") else b""

        methods = {"Status": grpc.unary_unary_rpc_method_handler(status)}
        service = grpc.method_handlers_generic_handler(
            "runtime.v1.RuntimeService", methods
        )
        server = grpc.server(ThreadPoolExecutor(1), [service])

        # Through a descriptor: the whole path may be too long for a socket's address.
        directory = os.open(self.path("/run/containerd"), os.O_PATH)
        server.add_insecure_port(f"unix:/proc/self/fd/{directory}/containerd.sock")
        server.start()
        try:
            yield
        finally:
            server.stop(None).wait()
            os.close(directory)

    @contextmanager
    def _serving_healthz(self) -> Iterator[None]:
        node = self

        class Healthz(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response_only(200 if node.is_active("kubelet") else 500)
                self.end_headers()

        with http.server.HTTPServer(("127.0.0.1", 0), Healthz) as server:
            self.write(
                KUBELET_CONFIG,
                "apiVersion: kubelet.config.k8s.io/v1beta1\n"
                "kind: KubeletConfiguration\n"
                f"healthzPort: {server.server_port}\n",
            )
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    @contextmanager
    def running(self) -> Iterator[subprocess.Popen[bytes]]:
        """Runs the agent inside the chroot. It logs to the node's /log."""
        argv = ["/usr/sbin/chroot", str(self.root), "/usr/bin/plimsoll", "run"]
        with (
            self.path("/log").open("a") as log,
            subprocess.Popen(argv, env={"PATH": "/usr/bin"}, stderr=log) as agent,
        ):
            try:
                yield agent
            finally:
                kill(agent)


def kill(agent: subprocess.Popen[bytes]) -> None:
    """Kills the agent, its pass and the pass's command, as systemd would."""
    if agent.poll() is None:
        _kill_tree(agent.pid)
        agent.kill()
        agent.wait()


def _kill_tree(pid: int) -> None:
    """Each has a process group of its own, so no one signal reaches them all."""
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        for child in child_pids(pid):
            _kill_tree(child)
        os.kill(pid, signal.SIGKILL)


def child_pids(pid: int) -> list[int]:
    """The processes that any thread of this one has started."""
    children: list[int] = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        # A thread may end while they are listed.
        with suppress(FileNotFoundError, ProcessLookupError):
            children += map(int, (thread / "children").read_text().split())
    return children
