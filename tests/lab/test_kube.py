"""The quick tests that need a real API server, and nothing else that is real.

Controllers have only the rights of what is shipped, and agents those of a node.
"""

import itertools
import json
import signal
import threading
import time
from contextlib import ExitStack

import pytest
from agent_lab import OfflineNode
from bundle_lab import max_pods
from fake_openstack import CLUSTER_UUID, running_fake_openstack
from fleet_lab import BAD_KUBELET_KEY, FleetCommand, count_grants, enrol
from node_lab import NODES, PODS, execute, wait_for
from openstack_lab import GroupCommand
from outage_lab import Relay
from profile_lab import CONFIG
from provider_client import (
    controller_kubeconfig,
    leader_first,
    provider_id,
    register_workers,
    serving,
)

pytestmark = pytest.mark.kube

LEASES = "/apis/coordination.k8s.io/v1/namespaces/{}/leases"
GROUP_LEASE = LEASES.format("plimsoll") + f"/plimsoll-{CLUSTER_UUID}"
ROLLOUT_LEASE = LEASES.format("kube-system") + "/plimsoll-rollout"
RECORD = f"/api/v1/namespaces/plimsoll/configmaps/plimsoll-{CLUSTER_UUID}"


@pytest.fixture
def cloud(kube):
    """A cluster of three workers, each with a Node."""
    with running_fake_openstack(workers=3) as fake:
        register_workers(kube, fake.workers())
        yield fake


@pytest.fixture
def group(plimsoll, cloud, tmp_path):
    return GroupCommand(plimsoll, cloud.env, tmp_path)


def lease_spec(kube, path):
    """Empty until someone has taken the Lease."""
    return (kube.request("GET", path) or {}).get("spec", {})


def test_the_lease_passes_on_from_a_killed_leader_and_is_released_by_a_stopped_one(
    group, kube
):
    flags = ("--kubeconfig", controller_kubeconfig(kube, group.directory))
    with serving(group, *flags) as one, serving(group, *flags) as other:
        leader, standby = leader_first(one, other)
        first = lease_spec(kube, GROUP_LEASE)

        def is_renewed():
            return lease_spec(kube, GROUP_LEASE)["renewTime"] > first["renewTime"]

        wait_for("a renewal", is_renewed, interval=0.5)
        assert (
            lease_spec(kube, GROUP_LEASE)["holderIdentity"] == first["holderIdentity"]
        )
        assert not standby.is_leading()

        leader.process.kill()
        assert standby.wait().size() == 3
        second = lease_spec(kube, GROUP_LEASE)
        assert second["holderIdentity"] not in ("", first["holderIdentity"])
        assert second["leaseTransitions"] == first["leaseTransitions"] + 1

        standby.process.terminate()
        assert standby.process.wait(timeout=60) == 0
        assert not lease_spec(kube, GROUP_LEASE).get("holderIdentity")


def test_a_leader_outlasts_another_writer_of_its_lease(group, kube):
    flags = ("--kubeconfig", controller_kubeconfig(kube, group.directory))

    with serving(group, *flags) as controller:
        controller.wait()
        writes = itertools.count()

        def write_until_a_renewal_conflicts():
            # Longer than the pause between two renewals.
            until = time.monotonic() + 3
            while time.monotonic() < until:
                labels = {"touched": str(next(writes))}
                kube.request("PATCH", GROUP_LEASE, {"metadata": {"labels": labels}})
            conflicts = ['code="409"', 'resource="leases"', 'verb="PUT"']
            return kube.counter("apiserver_request_total", conflicts)

        wait_for("a conflict", write_until_a_renewal_conflicts, interval=0)
        then = lease_spec(kube, GROUP_LEASE)["renewTime"]

        def is_renewed():
            assert controller.is_leading()
            return lease_spec(kube, GROUP_LEASE)["renewTime"] > then

        wait_for("a renewal", is_renewed, interval=0.5)


def test_a_restarted_controller_sends_the_removal_that_it_had_recorded(
    cloud, group, kube
):
    three = cloud.workers()
    victim = provider_id(three.pop("demo-node-1"))
    flags = ("--kubeconfig", controller_kubeconfig(kube, group.directory))

    # The cluster is busy, so the order can only be recorded.
    cloud.status = "UPDATE_IN_PROGRESS"
    with serving(group, *flags) as controller:
        controller.wait().delete([victim])
        assert controller.size() == 2
    stored = json.loads(kube.request("GET", RECORD)["data"]["record.json"])
    assert stored["record"]
    assert cloud.resizes == []

    cloud.status = "UPDATE_COMPLETE"
    with serving(group, *flags) as controller:
        assert controller.wait().size() == 2
        wait_for("the removal", lambda: cloud.workers() == three, interval=0.5)

        controller.delete([victim])
        assert controller.size() == 2
        wait_for("an Event", lambda: "ResizeSent" in event_reasons(kube), interval=0.5)

    assert [resize["node_count"] for resize in cloud.resizes] == [2]
    assert not (group.directory / "state").exists()


def event_reasons(kube):
    events = kube.request("GET", "/api/v1/namespaces/plimsoll/events")["items"]
    return {event["reason"] for event in events}


def test_a_node_is_removed_only_once_its_budget_lets_it_be_drained(cloud, group, kube):
    victim = "demo-node-0"
    kube.add_pod_under_budget("db", victim)
    resize = ("resize", "demo", "--remove", victim, "--kubeconfig", kube.kubeconfig)

    code, result = group(*resize, "--wait", 10)
    assert (code, result["outcome"], result["reason"]) == (2, "refused", "DrainBlocked")
    assert "default/db" in result["message"]
    assert "disruption budget" in result["message"]
    assert cloud.resizes == []
    assert kube.request("GET", f"{PODS}/db")
    assert not kube.is_cordoned(victim)

    kube.kubectl("delete", "poddisruptionbudget", "db")
    code, result = group(*resize)
    assert (code, result["outcome"], result["granted"]) == (0, "resized", 2)
    assert list(cloud.workers()) == ["demo-node-1", "demo-node-2"]
    assert kube.request("GET", f"{PODS}/db") is None
    assert kube.is_cordoned(victim)


def test_agents_take_a_bundle_one_grant_at_a_time_and_stop_at_a_bad_one(
    plimsoll, kube, bundles, tmp_path
):
    fleet = FleetCommand(plimsoll, kube, tmp_path)
    bundles.publish(1, max_pods(101))
    nodes = [enrol(plimsoll, kube, bundles, tmp_path / name) for name in ("n0", "n1")]
    granted = []
    threading.Thread(target=count_grants, args=(kube, granted), daemon=True).start()

    def is_rolled_out(serial):
        return len(fleet.on_bundle(serial)) == len(nodes) and not fleet.grants()

    with ExitStack() as running:
        for node in nodes:
            running.enter_context(node.answering())
            running.enter_context(node.running())
        wait_for("a first convergence, with no controller", lambda: is_rolled_out(1))
        for node in nodes:
            assert node.condition("Available", wait=120)["reason"] == "Converged"

        bundles.publish(2, max_pods(102))
        wait_for("both to ask", lambda: fleet.all_want("bundle-2"))
        assert all(node.has_max_pods(101) for node in nodes)

        with fleet.serving() as controller:
            wait_for("the rollout", lambda: is_rolled_out(2))
            assert lease_spec(kube, ROLLOUT_LEASE)["holderIdentity"]
        assert controller.returncode == 0
        assert not lease_spec(kube, ROLLOUT_LEASE).get("holderIdentity")
        assert all(node.has_max_pods(102) for node in nodes)

        bundles.publish(3, max_pods(103) + BAD_KUBELET_KEY)
        wait_for("both to ask", lambda: fleet.all_want("bundle-3"))
        with fleet.serving():
            assert wait_for("the canary to halt it", fleet.halts) == {
                "n0": "RolledBack"
            }

        assert all(
            node.has_max_pods(102) and node.is_active("kubelet") for node in nodes
        )
        assert [node.starts().count("kubelet.service") for node in nodes] == [4, 2]
        assert max(granted) == 1


def test_the_agent_publishes_its_capacity_and_status_on_its_node(
    plimsoll, kube, tmp_path
):
    kube.request("POST", NODES, {"metadata": {"name": "n"}})
    kubeconfig = tmp_path / "node.conf"
    kubeconfig.write_text(kube.node_kubeconfig("n", in_guest=False))

    config = (
        "manage = true\n"
        f'capacity.kubeconfig = "{kubeconfig}"\n'
        'capacity.extended_resources."example.com/keys" = 7\n'
    )
    node = OfflineNode(plimsoll, tmp_path / "node", config)

    def annotations():
        return kube.node("n")["metadata"]["annotations"]

    def is_published():
        is_available = kube.condition("PlimsollAvailable", "n").get("status") == "True"
        return is_available and kube.annotation("plimsoll/capacity", "n")

    with node.running():
        published = wait_for("the agent's fields", is_published, interval=0.5)
        generation = node.command("status", "--wait", "60")["generation"]
        wait_for("the generation", lambda: "plimsoll/generation" in annotations())

    measured = node.command("capacity")["capacity"]
    assert published["verdict"] == "complete"
    assert published["capacity"]["cpu_millis"] == measured["cpu_millis"]
    assert published["capacity"]["memory_bytes"] == measured["memory_bytes"]

    shown = kube.node("n")
    assert annotations()["plimsoll/generation"] == generation
    assert shown["metadata"]["labels"]["plimsoll/hardware-shortfall"] == "false"
    assert shown["status"]["capacity"]["example.com/keys"] == "7"
    assert kube.condition("HardwareShortfall", "n")["status"] == "False"


def test_labels_reach_a_node_that_has_registered_and_leave_it_when_dropped(
    plimsoll, kube, tmp_path
):
    theirs = {"pool": "a", "by-hand": "x"}
    kube.request("POST", NODES, {"metadata": {"name": "n", "labels": theirs}})
    kubeconfig = tmp_path / "node.conf"
    kubeconfig.write_text(kube.node_kubeconfig("n", in_guest=False))

    base = f'manage = true\ncapacity.kubeconfig = "{kubeconfig}"\n'
    node = OfflineNode(plimsoll, tmp_path / "node", base)
    unit = "[Service]\nExecStart=/usr/bin/kubelet --node-labels=pool=a\n"
    node.write("/etc/systemd/system/kubelet.service", unit)

    def labels():
        found = kube.node("n")["metadata"]["labels"].items()
        return {key: value for key, value in found if not key.startswith("plimsoll/")}

    def declare(agent, listed, expected):
        flag = f'kubelet.flags.node-labels = "{listed}"' if listed else ""
        node.write(CONFIG, base + flag)
        agent.send_signal(signal.SIGHUP)
        wait_for(f"{expected}", lambda: labels() == expected, 60, interval=0.25)

    with node.running() as agent:
        wait_for(
            "the agent", lambda: kube.condition("PlimsollAvailable", "n"), 60, 0.25
        )
        declared = {"rack": "r12", "pool": "b", "node.kubernetes.io/disk": ""}
        listed = ",".join(f"{key}={value}" for key, value in declared.items())
        declare(agent, listed, theirs | declared)
        declare(agent, "rack=r13", theirs | {"rack": "r13"})
        declare(agent, "", theirs)

    # What plimsoll refuses, the API server forbids the node too.
    def as_the_node(*words):
        kubectl = [kube.directory / "kubectl", "--kubeconfig", kubeconfig]
        return execute(*kubectl, "--cache-dir", tmp_path, *words, check=False).stderr

    for label in ["node-role.kubernetes.io/a=", "node-restriction.kubernetes.io/a=b"]:
        node.write(CONFIG, f'{base}kubelet.flags.node-labels = "{label}"')
        assert "NodeRestriction forbids" in json.dumps(node.command("apply"))
        assert "is not allowed" in as_the_node("label", "node", "n", label)
    assert "is not allowed" in as_the_node("taint", "node", "n", "a:NoSchedule")


def test_an_idle_agent_asks_nothing_and_still_follows_its_node(
    plimsoll, kube, tmp_path
):
    kube.request("POST", NODES, {"metadata": {"name": "n"}})
    kubeconfig = tmp_path / "node.conf"
    balancer = Relay(kube.port)
    balancer.idle_seconds = 25
    direct = kube.node_kubeconfig("n", in_guest=False)
    kubeconfig.write_text(
        direct.replace(kube.url, f"https://127.0.0.1:{balancer.port}")
    )
    config = f'capacity.kubeconfig = "{kubeconfig}"\n'

    def wait_for_its_fields():
        wait_for("its fields", lambda: kube.annotation("plimsoll/capacity", "n"), 60, 1)

    node = OfflineNode(plimsoll, tmp_path / "node", config)
    with balancer.being("well"), node.running():
        wait_for_its_fields()
        wiped = {"metadata": {"annotations": {"plimsoll/capacity": None}}}
        kube.request("PATCH", f"{NODES}/n", wiped)
        wait_for_its_fields()

        before = [kube.node_requests(verb) for verb in ("GET", "PATCH")]
        time.sleep(45)
        assert [kube.node_requests(verb) for verb in ("GET", "PATCH")] == before

        kube.request("DELETE", f"{NODES}/n")
        kube.request("POST", NODES, {"metadata": {"name": "n"}})
        wait_for_its_fields()
