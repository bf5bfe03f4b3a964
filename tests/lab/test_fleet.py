"""Bundles rolled out by the controller, through a real API server with NodeRestriction."""

import json
import os
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
from agent_lab import GUEST_CONFIG, IMAGE, KUBELET_CONFIG, start_unit
from bundle_lab import CA_FILE, pods
from chroot_lab import ChrootNode, kill
from node_lab import wait_for
from profile_lab import join

SIZE = 50
MAX_UNAVAILABLE = 10
BAD = 'tlsCipherSuites = ["NO_SUCH_SUITE"]\n'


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
    for node in kube.watch("/api/v1/nodes"):
        grant = json.loads(node["metadata"].get("annotations", {}).get("plimsoll/grant", "{}"))
        phases[node["metadata"]["name"]] = grant.get("phase")
        counts.append(sum(phase in ("draining", "granted") for phase in phases.values()))


def node_requests(kube):
    lines = kube.kubectl("get", "--raw", "/metrics").splitlines()
    lines = [line for line in lines if line.startswith("apiserver_request_total") and 'resource="nodes"' in line]
    return [sum(int(line.split()[-1]) for line in lines if f'verb="{verb}"' in line) for verb in ("GET", "PATCH")]


def enrol(plimsoll, kube, shelf, root):
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    kube.request("POST", "/api/v1/nodes", {"metadata": {"name": root.name}, "status": ready})
    config = 'manage = true\nrollout = "controller"\ncapacity.kubeconfig = "/node.conf"\n'
    node = ChrootNode(plimsoll, root, config + shelf.config())
    node.write("/node.conf", kube.node_kubeconfig(root.name, in_guest=False))
    node.write(CA_FILE, shelf.ca)
    return node


@pytest.mark.lab
def test_fifty_agents_take_a_bundle_in_turn_and_stop_at_a_bad_one(plimsoll, kube, shelf, tmp_path):
    fleet, granted, changing = Fleet(plimsoll, kube, tmp_path), [], []
    shelf.publish(1, pods(101))
    nodes = [enrol(plimsoll, kube, shelf, tmp_path / f"n{index:02}") for index in range(SIZE)]
    canary = nodes[0]
    threading.Thread(target=watch_grants, args=(kube, granted), daemon=True).start()

    def having(count):
        return [node.root.name for node in nodes if f"maxPods: {count}" in node.path(KUBELET_CONFIG).read_text()]

    def kubelet_starts():
        return [node.starts().count("kubelet.service") for node in nodes]

    def all_have_changed():
        changing.append(sum(node.is_changing() for node in nodes))
        return not changing[-1] and len(having(102)) == SIZE

    with ExitStack() as running:
        for node in nodes:
            running.enter_context(node.answering())
        agents = [running.enter_context(node.running()) for node in nodes]
        wait_for("a first convergence, with no controller", lambda: len(fleet.on_bundle(1)) == SIZE)
        wait_for("all to be available", lambda: {it["condition"] for it in fleet("status")["nodes"]} == {"Available"})
        time.sleep(5)
        before = node_requests(kube)
        time.sleep(60)
        reads, writes = (now - then for now, then in zip(node_requests(kube), before, strict=True))
        print(f"idle, for each node and minute: {reads / SIZE:.1f} reads, {writes / SIZE:.1f} writes")
        assert writes == 0

        # The canary is killed with its new file written and its kubelet not yet restarted.
        before = node_requests(kube)
        os.mkfifo(canary.path("/run/hold"))
        shelf.publish(2, pods(102))
        wait_for("all to ask", lambda: all(it["wants"] == "bundle-2" for it in fleet("status")["nodes"]))
        with fleet.serving(f"--max-unavailable={MAX_UNAVAILABLE}"):
            wait_for("the canary's restart", lambda: kubelet_starts()[0] == 2)
            kill(agents[0])
            canary.path("/run/hold").unlink()
            assert canary.is_changing() and (max(granted), having(102)) == (1, ["n00"])
            running.enter_context(canary.running())
            wait_for("the whole fleet", all_have_changed, seconds=600, interval=0.3)
            wait_for("the last release", lambda: len(fleet.on_bundle(2)) == SIZE and not fleet.grants())
            assert 1 < max(changing) <= max(granted) == MAX_UNAVAILABLE
            assert kubelet_starts() == [3] + [2] * (SIZE - 1)
            print(f"writes for each node in a rollout: {(node_requests(kube)[1] - before[1]) / SIZE:.1f}")

        shelf.publish(3, pods(103) + BAD)
        wait_for("all to ask", lambda: all(it["wants"] == "bundle-3" for it in fleet("status")["nodes"]))
        with fleet.serving(f"--max-unavailable={MAX_UNAVAILABLE}", "--node-timeout=60"):
            assert wait_for("the canary to halt it", fleet.halts) == {"n00": "RolledBack"}
            time.sleep(20)
            assert canary.is_active("kubelet") and len(having(102)) == SIZE
            assert kubelet_starts() == [5] + [2] * (SIZE - 1)
            print(subprocess.run(fleet.argv("status"), capture_output=True, text=True, check=False).stdout[:900])
            kill(agents[1])
            assert fleet("resume") == {"resumed": ["n00"]}
            assert wait_for("the dead agent to halt it", fleet.halts) == {"n01": "NodeSilent"}
            assert kubelet_starts() == [5] + [2] * (SIZE - 1)


@pytest.mark.guest
def test_a_real_canary_is_drained_for_one_bundle_and_rolls_back_another(plimsoll, kube, shelf, boot_guest, tmp_path):
    fleet, guest = Fleet(plimsoll, kube, tmp_path), boot_guest(docker=False)
    guest.forward(shelf.port)
    guest.write(CA_FILE, shelf.ca)
    shelf.publish(1, pods(101))
    start_unit(guest, f'rollout = "controller"\n{GUEST_CONFIG}{join(kube)}{shelf.config()}')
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
        shelf.publish(3, static + BAD)
        assert wait_for("the halt", fleet.halts) == {"guest": "RolledBack"}
        assert guest.output("cat", KUBELET_CONFIG) == good and guest.succeeds("systemctl is-active kubelet")
