"""Bundles signed by minisign, rolled out by the controller through a real API server with NodeRestriction."""

import fcntl
import functools
import http.server
import json
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
from agent_lab import GUEST_CONFIG, IMAGE, KUBELET_CONFIG, OfflineNode, start_unit
from node_lab import wait_for
from profile_lab import join

SIZE = 50
MAX_UNAVAILABLE = 10


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Shelf:
    """Makes, signs and serves bundles."""

    def __init__(self, plimsoll, directory, port):
        self.plimsoll, self.directory, self.port = plimsoll, directory, port
        self.run("minisign", "-G", "-W", "-p", "key.pub", "-s", "key")
        key = (directory / "key.pub").read_text().splitlines()[1]
        self.config = f'[bundle]\nurl = "http://127.0.0.1:{port}/bundle"\npublic_keys = ["{key}"]\npoll_seconds = 10\n'

    def run(self, *words):
        subprocess.run([str(word) for word in words], cwd=self.directory, check=True, capture_output=True)

    def publish(self, serial, profile):
        (self.directory / "profile.toml").write_text(profile)
        self.run(self.plimsoll, "bundle", ".", "next", "--serial", serial)
        self.run("minisign", "-S", "-s", "key", "-m", "next")
        for end in "", ".minisig":
            (self.directory / f"next{end}").rename(self.directory / f"bundle{end}")


@pytest.fixture
def shelf(plimsoll, tmp_path):
    if not shutil.which("minisign"):
        subprocess.run(["apt-get", "-qy", "-o", "DPkg::Lock::Timeout=900", "install", "minisign"], check=True)
    (tmp_path / "shelf").mkdir()
    handler = functools.partial(Quiet, directory=tmp_path / "shelf")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Shelf(plimsoll, tmp_path / "shelf", server.server_port)
        server.shutdown()


class Fleet:
    """The controller has only the rights of the shipped manifest."""

    def __init__(self, plimsoll, kube, directory):
        self.plimsoll, self.kube, self.kubeconfig = plimsoll, kube, directory / "rollout.conf"
        kube.kubectl("apply", "-f", IMAGE / "rollout.yaml")
        config = json.loads(kube.kubectl("config", "view", "--flatten", "-o", "json"))
        token = kube.kubectl("create", "token", "-n", "kube-system", "plimsoll-rollout").strip()
        config["users"][0]["user"] = {"token": token}
        self.kubeconfig.write_text(json.dumps(config))

    def argv(self, *words):
        return [self.plimsoll, "fleet", *words, "--kubeconfig", self.kubeconfig]

    def __call__(self, word):
        return json.loads(subprocess.run(self.argv(word, "--output=json"), stdout=subprocess.PIPE, check=False).stdout)

    @contextmanager
    def serving(self, *flags):
        with subprocess.Popen(self.argv("serve", *flags)) as controller:
            try:
                yield controller
            finally:
                controller.terminate()

    def on_bundle(self, serial):
        return [node["name"] for node in self("status")["nodes"] if node["bundle"] == serial and not node["wants"]]

    def halts(self):
        return {node["name"]: node["reason"] for node in self("status")["nodes"] if node["condition"] == "Halted"}

    def grants(self):
        annotations = [
            node["metadata"].get("annotations", {}) for node in self.kube.request("GET", "/api/v1/nodes")["items"]
        ]
        return [json.loads(it["plimsoll/grant"]) for it in annotations if "plimsoll/grant" in it]


def watch_grants(kube, counts):
    """Appends how many nodes hold a grant, at every change to a Node."""
    phases = {}
    with kube._opener.open(f"{kube.url}/api/v1/nodes?watch=1&timeoutSeconds=3600") as events:
        for line in events:
            metadata = json.loads(line)["object"]["metadata"]
            phases[metadata["name"]] = json.loads(metadata.get("annotations", {}).get("plimsoll/grant", "{}")).get(
                "phase"
            )
            counts.append(sum(phase in ("draining", "granted") for phase in phases.values()))


def node_requests(kube):
    lines = kube.kubectl("get", "--raw", "/metrics").splitlines()
    lines = [line for line in lines if line.startswith("apiserver_request_total") and 'resource="nodes"' in line]
    return [sum(int(line.split()[-1]) for line in lines if f'verb="{verb}"' in line) for verb in ("GET", "PATCH")]


def pods(count):
    return f"[kubelet.config]\nmaxPods = {count}\n"


@pytest.mark.lab
def test_fifty_agents_take_a_bundle_in_turn_and_stop_at_a_bad_one(plimsoll, kube, shelf, tmp_path):
    fleet, nodes, counts = Fleet(plimsoll, kube, tmp_path), [], []
    shelf.publish(1, pods(101))
    for name in (f"n{index:02}" for index in range(SIZE)):
        kube.request("POST", "/api/v1/nodes", {"metadata": {"name": name}})
        (tmp_path / f"{name}.conf").write_text(kube.node_kubeconfig(name, in_guest=False))
        config = f'manage = true\nrollout = "controller"\ncapacity.kubeconfig = "{tmp_path / name}.conf"\n'
        nodes.append(OfflineNode(plimsoll, tmp_path / name, config + shelf.config))
    threading.Thread(target=watch_grants, args=(kube, counts), daemon=True).start()

    def having(count):
        return [node.root.name for node in nodes if f"maxPods: {count}" in node.path(KUBELET_CONFIG).read_text()]

    with ExitStack() as running:
        agents = [running.enter_context(node.running()) for node in nodes]
        wait_for("a first convergence, with no controller", lambda: len(fleet.on_bundle(1)) == SIZE)
        wait_for("all to be available", lambda: {it["condition"] for it in fleet("status")["nodes"]} == {"Available"})
        before = node_requests(kube)
        time.sleep(30)
        reads, writes = (now - then for now, then in zip(node_requests(kube), before, strict=True))
        print(f"idle, for each node and minute: {2 * reads / SIZE:.1f} reads, {2 * writes / SIZE:.1f} writes")
        assert writes == 0

        # The lock holds the canary in the middle of its change, where it is killed.
        before, lock = node_requests(kube), nodes[0].path("/var/lib/plimsoll/apply.lock").open()
        fcntl.flock(lock, fcntl.LOCK_EX)
        shelf.publish(2, pods(102))
        wait_for("all to ask", lambda: all(it["wants"] == "bundle-2" for it in fleet("status")["nodes"]))
        with fleet.serving(f"--max-unavailable={MAX_UNAVAILABLE}"):
            wait_for("the canary to begin", lambda: nodes[0].condition("Progressing")["reason"] == "Converging")
            agents[0].kill()
            lock.close()
            assert max(counts) == 1 and set(having(102)) <= {"n00"}
            running.enter_context(nodes[0].running())
            wait_for("the whole fleet", lambda: len(fleet.on_bundle(2)) == SIZE and not fleet.grants(), seconds=600)
            assert len(having(102)) == SIZE and max(counts) == MAX_UNAVAILABLE
            print(f"writes for each node in a rollout: {(node_requests(kube)[1] - before[1]) / SIZE:.1f}")

        shelf.publish(3, '[kubelet.config]\nmaxPods = 103\nkubeReserved = {memory = "900Ti"}\n')
        wait_for("all to ask", lambda: all(it["wants"] == "bundle-3" for it in fleet("status")["nodes"]))
        with fleet.serving(f"--max-unavailable={MAX_UNAVAILABLE}", "--node-timeout=40"):
            assert list(wait_for("the canary to halt it", fleet.halts)) == ["n00"]
            time.sleep(10)
            assert fleet.on_bundle(3) == ["n00"] and len(having(102)) == SIZE
            print(subprocess.run(fleet.argv("status"), capture_output=True, text=True, check=False).stdout[:900])
            agents[1].kill()
            assert fleet("resume") == {"resumed": ["n00"]}
            assert wait_for("the dead agent to halt it", fleet.halts) == {"n01": "NodeSilent"}
            assert len(having(102)) == SIZE


@pytest.mark.guest
def test_a_real_canary_is_drained_for_one_bundle_and_rolls_back_another(plimsoll, kube, shelf, boot_guest, tmp_path):
    fleet, guest = Fleet(plimsoll, kube, tmp_path), boot_guest(docker=False)
    guest.forward(shelf.port)
    shelf.publish(1, pods(101))
    start_unit(guest, f'rollout = "controller"\n{GUEST_CONFIG}{join(kube)}{shelf.config}')
    wait_for("the first bundle", lambda: kube.is_ready() and fleet.on_bundle(1))
    containers = [{"name": "main", "image": "localhost/busybox:lab"}]
    spec = {"nodeName": "guest", "containers": containers, "automountServiceAccountToken": False}
    kube.request("POST", "/api/v1/namespaces/default/pods", {"metadata": {"name": "work"}, "spec": spec})

    static = pods(101) + 'cpuManagerPolicy = "static"\n'
    shelf.publish(2, static)
    wait_for("the agent to ask", lambda: "needs a drain" in kube.condition("PlimsollProgressing").get("message", ""))
    with fleet.serving():
        wait_for("the second bundle", lambda: fleet.on_bundle(2) and not fleet.grants())
        assert "static" in guest.output("cat /var/lib/kubelet/cpu_manager_state")
        assert not kube.request("GET", "/api/v1/namespaces/default/pods/work")
        assert kube.is_ready() and not kube.node()["spec"].get("unschedulable")

        good = guest.output("cat", KUBELET_CONFIG)
        shelf.publish(3, static + 'tlsCipherSuites = ["NO_SUCH_SUITE"]\n')
        assert wait_for("the halt", fleet.halts) == {"guest": "RolledBack"}
        assert guest.output("cat", KUBELET_CONFIG) == good and guest.succeeds("systemctl is-active kubelet")
