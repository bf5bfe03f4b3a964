"""A joined worker with running pods, which plimsoll has adopted."""

import json
import os
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from node_lab import NODE_NAME, PODS, Guest, Kube, wait_for
from profile_lab import SETTINGS, PassResult, apply, workloads

FILES = "/etc/containerd/config.toml /etc/kubernetes/kubelet.yaml"
RESIDENTS = ("first", "second")


@dataclass
class Worker:
    """Its two resident pods request 300 millicores each."""

    guest: Guest
    kube: Kube

    def set_up(self) -> None:
        """The guest must have been booted with `kubelet="configured"`."""
        self.guest.write("/etc/kubernetes/kubelet.conf", self.kube.node_kubeconfig())
        self.guest.run("systemctl enable --now containerd kubelet")
        wait_for("a Ready Node", self.kube.is_ready)

        for name in RESIDENTS:
            self.add_pod(name, cpu="300m")
        self.wait_for_residents()

        # The kubelet reports a pod some time after its container has started.
        wait_for("Running residents", lambda: set(self.phases()) == {"Running"})
        assert apply(self.guest, SETTINGS).causes == {}

    def wait_for_residents(self) -> None:
        """Until each has a sandbox and a container, and nothing else has."""
        expected = 2 * len(RESIDENTS)
        wait_for("the residents", lambda: len(workloads(self.guest)) == expected)

    def apply(self, change: str = "", *flags: str) -> PassResult:
        """One pass of the base profile with these lines added."""
        return apply(self.guest, SETTINGS + change, *flags)

    def add_pod(self, name: str, cpu: str = "0") -> None:
        container = {
            "name": "main",
            "image": "localhost/busybox:lab",
            "imagePullPolicy": "Never",
            "resources": {"requests": {"cpu": cpu}},
        }
        spec = {
            "nodeName": NODE_NAME,
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
        }
        self.kube.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})

    def pod(self, name: str) -> Any:
        """None once it has gone."""
        return self.kube.request("GET", f"{PODS}/{name}")

    def start_a_new_pod(self) -> float:
        """Gives how many seconds it took to run. It is then deleted."""
        name = f"new-{uuid.uuid4().hex[:8]}"
        began = time.monotonic()
        self.add_pod(name)
        wait_for(
            "a new pod",
            lambda: self.pod(name)["status"]["phase"] == "Running",
            interval=0.25,
        )
        took = time.monotonic() - began

        self.kube.request("DELETE", f"{PODS}/{name}")
        wait_for("the new pod to go", lambda: self.pod(name) is None)
        return took

    def phases(self) -> list[str]:
        """Of the residents, as the API server has them."""
        return [self.pod(name)["status"]["phase"] for name in RESIDENTS]

    def state(self) -> dict[str, Any]:
        """All that a bad change must leave as it is."""
        return {
            "files": self.guest.output(f"cat {FILES}"),
            "processes": workloads(self.guest),
            "phases": self.phases(),
        }

    def generations(self) -> list[Any]:
        """Oldest first."""
        history = json.loads(self.guest.output("plimsoll history --output json"))
        return list(history["generations"])

    def assert_no_trace_of_a_proof(self) -> None:
        """No manifest, sandbox, container or mirror pod is left."""
        assert self.guest.output("ls -A /etc/kubernetes/manifests") == ""

        named = 'labels."io.kubernetes.pod.name"~=plimsoll-proof'
        left = self.guest.output("ctr", "-n", "k8s.io", "c", "ls", "-q", named).split()
        refusals = "journalctl -b -u containerd | grep 'PodSandbox.*failed' | tail -n 3"
        assert not left, self.guest.output(refusals)

        mirrors = "/api/v1/namespaces/kube-system/pods"
        wait_for("no mirror", lambda: not self.kube.request("GET", mirrors)["items"])

    @contextmanager
    def api_server_down(self) -> Iterator[None]:
        """It takes connections and answers none, as behind a load balancer."""
        pid = int((self.kube.directory / "kube-apiserver.pid").read_text())
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)
