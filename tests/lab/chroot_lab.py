"""A real agent on a machine that is only a directory, so that many fit on one host.

The agent takes the chroot for a live node. Its /proc and /sys are plain files, and `systemctl`, the kubelet's health
endpoint and the runtime's CRI are stand-ins. Nothing in it can reach this machine's kernel settings or services.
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
VERSIONS = {"kubelet": "Kubernetes v1.34.3", "containerd": "containerd github.com/containerd/containerd 1.6.20"}
SYSCTLS = ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables", "bridge/bridge-nf-call-ip6tables")
# A CRI StatusResponse with the one condition RuntimeReady = true.
RUNTIME_READY = b"\x0a\x12\x0a\x10\x0a\x0cRuntimeReady\x10\x01"


class ChrootNode(OfflineNode):
    def __init__(self, plimsoll: Path, root: Path, config: str) -> None:
        subprocess.run([plimsoll, "capacity", "--capture", root], stdout=subprocess.DEVNULL, check=True)
        super().__init__(plimsoll, root, "verify.hold_seconds = 3\n" + config)
        self._install(plimsoll, "/usr/bin/plimsoll")
        self._install(Path("/bin/sh"), "/bin/sh")
        self._install(SYSTEMCTL, "/usr/bin/systemctl")
        for name, version in VERSIONS.items():
            self.write(f"/usr/bin/{name}", f"#!/bin/sh\necho {version}\n")
            self.path(f"/usr/bin/{name}").chmod(0o755)
        for directory in "sys/module/overlay", "sys/module/br_netfilter", "proc/self", "run/units", "run/containerd":
            self.path(directory).mkdir(parents=True, exist_ok=True)
        for name in SYSCTLS:
            self.write(f"/proc/sys/net/{name}", "1\n")
        self.write("/dev/null", "")
        self.path("/proc/self/exe").symlink_to("/usr/bin/plimsoll")

    def _install(self, program: Path, inside: str) -> None:
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
        for source, target in [(str(program), inside), *((path, path) for path in re.findall(r"(/\S+) \(", libraries))]:
            self.path(target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, self.path(target))

    def is_active(self, unit: str) -> bool:
        state = self.path(f"/run/units/{unit}.service")
        return state.exists() and state.read_text().startswith("active")

    def starts(self) -> list[str]:
        return self.path("/run/starts").read_text().split()

    def is_changing(self) -> bool:
        return bool(self.record("node").get("pending"))

    def record(self, name: str) -> Any:
        path = self.path(f"/var/lib/plimsoll/{name}.json")
        return json.loads(path.read_text())["record"] if path.exists() else {}

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Serves the two health endpoints, each for as long as its unit is active."""
        node = self

        class Healthz(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response_only(200 if node.is_active("kubelet") else 500)
                self.end_headers()

        status = grpc.unary_unary_rpc_method_handler(lambda *_: RUNTIME_READY if node.is_active("containerd") else b"")
        service = grpc.method_handlers_generic_handler("runtime.v1.RuntimeService", {"Status": status})
        cri = grpc.server(ThreadPoolExecutor(1), [service])
        # Through a descriptor, since the whole path may be too long for a socket's address.
        directory = os.open(self.path("/run/containerd"), os.O_PATH)
        cri.add_insecure_port(f"unix:/proc/self/fd/{directory}/containerd.sock")
        cri.start()
        with http.server.HTTPServer(("127.0.0.1", 0), Healthz) as healthz:
            head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
            self.write(KUBELET_CONFIG, f"{head}healthzPort: {healthz.server_port}\n")
            threading.Thread(target=healthz.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                healthz.shutdown()
                cri.stop(None).wait()
                os.close(directory)

    @contextmanager
    def running(self) -> Iterator[subprocess.Popen[bytes]]:
        argv = ["/usr/sbin/chroot", str(self.root), "/usr/bin/plimsoll", "run"]
        with self.path("/log").open("a") as log, subprocess.Popen(argv, env={"PATH": "/usr/bin"}, stderr=log) as agent:
            try:
                yield agent
            finally:
                kill(agent)


def kill(agent: subprocess.Popen[bytes]) -> None:
    """The agent, its pass and the pass's command, as systemd would. Each has a process group of its own."""

    def kill_tree(pid: int) -> None:
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                kill_tree(int(child))
            os.kill(pid, signal.SIGKILL)

    if agent.poll() is None:
        kill_tree(agent.pid)
        agent.kill()
        agent.wait()
