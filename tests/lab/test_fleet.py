"""Bundles rolled out by the controller, through an API server with NodeRestriction."""

import os
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest
from agent_lab import GUEST_CONFIG, KUBELET_CONFIG, start_unit
from bundle_lab import CA_FILE, max_pods
from chroot_lab import kill
from fleet_lab import BAD_KUBELET_KEY, FleetCommand, count_grants, enrol
from node_lab import PODS, wait_for
from profile_lab import join_profile

SIZE = 50
MAX_UNAVAILABLE = 10


def with_max_pods(nodes, count):
    return [node.root.name for node in nodes if node.has_max_pods(count)]


def kubelet_starts(nodes):
    return [node.starts().count("kubelet.service") for node in nodes]


def all_are_available(fleet):
    return {node["condition"] for node in fleet.nodes()} == {"Available"}


def check_idle_agents_ask_nothing(kube):
    time.sleep(5)
    reads_before = kube.node_requests("GET")
    writes_before = kube.node_requests("PATCH")

    time.sleep(60)
    reads = kube.node_requests("GET") - reads_before
    writes = kube.node_requests("PATCH") - writes_before
    print(
        f"idle, for each node and minute: {reads / SIZE:.1f} reads, {writes / SIZE:.1f} writes"
    )
    assert (reads, writes) == (0, 0)


def most_changing_at_once(nodes):
    """Watches until every node has the second bundle."""
    changing = []

    def all_have_changed():
        changing.append(sum(node.is_changing() for node in nodes))
        return not changing[-1] and len(with_max_pods(nodes, 102)) == SIZE

    wait_for("the whole fleet", all_have_changed, seconds=600, interval=0.3)
    return max(changing)


@pytest.mark.lab
def test_fifty_agents_take_a_bundle_in_turn_and_stop_at_a_bad_one(
    plimsoll, kube, bundles, tmp_path
):
    fleet = FleetCommand(plimsoll, kube, tmp_path)
    bundles.publish(1, max_pods(101))
    nodes = [
        enrol(plimsoll, kube, bundles, tmp_path / f"n{index:02}")
        for index in range(SIZE)
    ]
    canary = nodes[0]
    granted = []
    threading.Thread(target=count_grants, args=(kube, granted), daemon=True).start()

    with ExitStack() as running:
        for node in nodes:
            running.enter_context(node.answering())
        agents = [running.enter_context(node.running()) for node in nodes]
        wait_for(
            "a first convergence, with no controller",
            lambda: len(fleet.on_bundle(1)) == SIZE,
        )
        wait_for("all to be available", lambda: all_are_available(fleet))
        check_idle_agents_ask_nothing(kube)

        writes_before = kube.node_requests("PATCH")
        os.mkfifo(canary.path("/run/hold"))
        bundles.publish(2, max_pods(102))
        wait_for("all to ask", lambda: fleet.all_want("bundle-2"))

        with fleet.serving(f"--max-unavailable={MAX_UNAVAILABLE}"):
            # The canary is killed with its new file written, and its kubelet held.
            wait_for("the canary's restart", lambda: kubelet_starts(nodes)[0] == 2)
            kill(agents[0])
            canary.path("/run/hold").unlink()
            assert canary.is_changing()
            assert max(granted) == 1
            assert with_max_pods(nodes, 102) == ["n00"]

            running.enter_context(canary.running())
            most_changing = most_changing_at_once(nodes)
            wait_for(
                "the last release",
                lambda: len(fleet.on_bundle(2)) == SIZE and not fleet.grants(),
            )
            assert 1 < most_changing <= max(granted) == MAX_UNAVAILABLE
            assert kubelet_starts(nodes) == [3] + [2] * (SIZE - 1)

            writes = kube.node_requests("PATCH") - writes_before
            print(f"writes for each node in a rollout: {writes / SIZE:.1f}")

        bundles.publish(3, max_pods(103) + BAD_KUBELET_KEY)
        wait_for("all to ask", lambda: fleet.all_want("bundle-3"))

        with fleet.serving(f"--max-unavailable={MAX_UNAVAILABLE}", "--node-timeout=60"):
            assert wait_for("the canary to halt it", fleet.halts) == {
                "n00": "RolledBack"
            }
            time.sleep(20)
            assert canary.is_active("kubelet")
            assert len(with_max_pods(nodes, 102)) == SIZE
            assert kubelet_starts(nodes) == [5] + [2] * (SIZE - 1)

            table = subprocess.run(
                fleet.argv("status"), capture_output=True, text=True, check=False
            )
            print(table.stdout[:900])

            # The next canary never answers.
            kill(agents[1])
            assert fleet("resume") == {"resumed": ["n00"]}
            assert wait_for("the dead agent to halt it", fleet.halts) == {
                "n01": "NodeSilent"
            }
            assert kubelet_starts(nodes) == [5] + [2] * (SIZE - 1)


def asks_for_a_drain(kube):
    return "needs a drain" in kube.condition("PlimsollProgressing").get("message", "")


@pytest.mark.lab
def test_an_agent_keeps_its_watch_while_no_node_changes(
    plimsoll, kube, bundles, tmp_path
):
    """The API server sends such a watch no bookmark."""
    fleet = FleetCommand(plimsoll, kube, tmp_path)
    node = enrol(plimsoll, kube, bundles, tmp_path / "node")
    bundles.publish(1, max_pods(101))

    with node.answering(), node.running():
        wait_for("a first convergence", lambda: fleet.on_bundle(1))
        time.sleep(20)

        # A changed credential makes it begin a new watch.
        node.write("/node.conf", kube.node_kubeconfig("node", in_guest=False))
        time.sleep(40)
        requests = kube.requests_from_nodes()

        time.sleep(200)
        assert kube.requests_from_nodes() == requests


@pytest.mark.guest
def test_a_real_canary_is_drained_for_one_bundle_and_rolls_back_another(
    plimsoll, kube, bundles, boot_guest, tmp_path
):
    fleet = FleetCommand(plimsoll, kube, tmp_path)
    guest = boot_guest(docker=False)
    guest.forward(bundles.port)
    guest.write(CA_FILE, bundles.ca)

    bundles.publish(1, max_pods(101))
    config = (
        f'rollout = "controller"\n{GUEST_CONFIG}{join_profile(kube)}{bundles.config()}'
    )
    start_unit(guest, config)
    wait_for("the first bundle", lambda: kube.is_ready() and fleet.on_bundle(1))

    spec = {
        "nodeName": "guest",
        "containers": [{"name": "main", "image": "localhost/busybox:lab"}],
        "automountServiceAccountToken": False,
    }
    kube.request("POST", PODS, {"metadata": {"name": "work"}, "spec": spec})

    static_cpus = max_pods(101) + 'cpuManagerPolicy = "static"\n'
    bundles.publish(2, static_cpus)
    wait_for("the agent to ask", lambda: asks_for_a_drain(kube))

    with fleet.serving():
        wait_for("the second bundle", lambda: fleet.on_bundle(2) and not fleet.grants())
        assert "static" in guest.output("cat /var/lib/kubelet/cpu_manager_state")
        assert not kube.request("GET", f"{PODS}/work")
        assert kube.is_ready()
        assert not kube.is_cordoned()

        good = guest.output("cat", KUBELET_CONFIG)
        bundles.publish(3, static_cpus + BAD_KUBELET_KEY)
        assert wait_for("the halt", fleet.halts) == {"guest": "RolledBack"}
        assert guest.output("cat", KUBELET_CONFIG) == good
        assert guest.succeeds("systemctl is-active kubelet")
