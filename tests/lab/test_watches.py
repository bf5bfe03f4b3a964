"""The agent and both controllers follow the Nodes of a real API server, and no missed event does harm."""

import json
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from bundle_lab import max_pods
from fake_openstack import running_fake_openstack
from fleet_lab import GRANT, FleetCommand, enrol
from node_lab import NODES, READY, wait_for
from openstack_lab import GroupCommand
from provider_client import register_workers, serving
from repair_lab import FAULT, as_the_chart_runs_it, configured, repair_of, report
from watch_lab import spoiling_watches

pytestmark = pytest.mark.kube

WORKER = "demo-node-0"


@pytest.fixture
def group(plimsoll, kube, tmp_path):
    """For a cluster of three workers, each with a Node."""
    with running_fake_openstack(workers=3) as cloud:
        register_workers(kube, cloud.workers())
        yield GroupCommand(plimsoll, cloud.env, tmp_path)


def ask_for_a_change(kube, name):
    """As its agent would."""
    wants = {"name": "bundle-1", "drain": False}
    status = {"format": 1, "started": "2026-01-01T00:00:00Z", "wants": wants}
    annotations = {"plimsoll/rollout": json.dumps(status)}
    kube.request("PATCH", f"{NODES}/{name}", {"metadata": {"annotations": annotations}})


def grant(change, phase):
    now = datetime.now(UTC).isoformat()
    times = {"at": now, "agent_started": now}
    facts = {"drain": False, "cordoned": False, "was_ready": True}
    return json.dumps({"format": 1, "change": change, "phase": phase} | times | facts)


@contextmanager
def fleet_serving(plimsoll, kubeconfig, flag="--budget=1"):
    argv = [plimsoll, "fleet", "serve", flag, "--kubeconfig", kubeconfig]
    with subprocess.Popen(argv) as controller:
        try:
            yield
        finally:
            controller.kill()


def test_idle_controllers_list_no_nodes_and_still_see_a_change(
    plimsoll, group, kube, tmp_path
):
    fleet = FleetCommand(plimsoll, kube, tmp_path)
    flags = *configured(group, after_seconds=1), *as_the_chart_runs_it(group, kube)

    with fleet.serving(), serving(group, *flags) as controller:
        controller.wait()
        time.sleep(3)
        lists = kube.node_requests("LIST")
        time.sleep(25)
        assert kube.node_requests("LIST") == lists

        ask_for_a_change(kube, "demo-node-1")
        wait_for("the grant", lambda: kube.annotation(GRANT, "demo-node-1"), 60, 1)
        report(kube, WORKER, FAULT)
        wait_for("the cordon", lambda: kube.is_cordoned(WORKER), 60, 1)


@pytest.mark.parametrize("fault", ["forbidden", "expired"])
def test_a_controller_whose_watch_fails_lists_the_nodes(fault, group, kube, tmp_path):
    with (
        spoiling_watches(kube, fault, tmp_path) as api,
        serving(
            group, *configured(group, after_seconds=1), "--kubeconfig", api.kubeconfig
        ),
    ):
        wait_for("its watch", lambda: api.watches, 60, 0.2)
        report(kube, WORKER, FAULT)
        wait_for("the cordon", lambda: kube.is_cordoned(WORKER), 60, 1)
        assert api.watches <= 3, "it should back off"


def test_a_fault_that_cleared_unseen_gets_no_cordon(group, kube, tmp_path):
    report(kube, WORKER, FAULT)

    with (
        spoiling_watches(kube, "silent", tmp_path) as api,
        serving(
            group, *configured(group, after_seconds=4), "--kubeconfig", api.kubeconfig
        ),
    ):
        wait_for("its watch", lambda: api.watches, 60, 0.2)
        report(kube, WORKER)
        time.sleep(12)
        assert not kube.node(WORKER)["metadata"]["annotations"].get(
            "plimsoll/cordoned-for"
        )

        report(kube, WORKER, FAULT)
        wait_for("the cordon", lambda: kube.is_cordoned(WORKER), 60, 1)


def test_a_cordon_that_was_missed_still_counts_in_the_budget(plimsoll, kube, tmp_path):
    for name in ("asks", "other"):
        kube.request("POST", NODES, {"metadata": {"name": name}, "status": READY})
    ask_for_a_change(kube, "asks")

    with spoiling_watches(kube, "silent", tmp_path) as api:
        api.refuses_patches = True
        with fleet_serving(plimsoll, api.kubeconfig):
            wait_for("its watch", lambda: api.watches, 60, 0.2)
            kube.kubectl("cordon", "other")
            time.sleep(1)
            api.refuses_patches = False
            time.sleep(8)
            assert not kube.annotation(GRANT, "asks")

            kube.kubectl("uncordon", "other")
            wait_for("the grant", lambda: kube.annotation(GRANT, "asks"), 60, 1)


def test_a_canary_that_fails_unseen_while_it_soaks_halts_the_rollout(
    plimsoll, kube, tmp_path
):
    soaking = grant("bundle-1", {"soaking": datetime.now(UTC).isoformat()})
    metadata = {"name": "canary", "annotations": {GRANT: soaking}}
    kube.request("POST", NODES, {"metadata": metadata, "status": READY})
    not_ready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}

    with (
        spoiling_watches(kube, "silent", tmp_path) as api,
        fleet_serving(plimsoll, api.kubeconfig, "--soak=3600"),
    ):
        wait_for("its watch", lambda: api.watches, 60, 0.2)
        kube.request("PATCH", f"{NODES}/canary/status", not_ready)

        fleet = FleetCommand(plimsoll, kube, tmp_path)
        assert wait_for("the halt", fleet.halts, 60, 1) == {"canary": "NodeNotReady"}


def test_a_grant_that_only_the_cache_still_shows_is_not_used(
    plimsoll, kube, bundles, tmp_path
):
    fleet = FleetCommand(plimsoll, kube, tmp_path)
    node = enrol(plimsoll, kube, bundles, tmp_path / "node")
    bundles.publish(1, max_pods(101))

    with spoiling_watches(kube, "forbidden", tmp_path) as api:
        kubeconfig = node.path("/node.conf").read_text()
        spoiler = f"http://127.0.0.1:{api.server_port}"
        node.write("/node.conf", kubeconfig.replace(kube.url, spoiler))

        with node.answering(), node.running():
            wait_for("a first convergence", lambda: fleet.on_bundle(1), interval=1)
            bundles.publish(2, max_pods(102))
            wait_for("its request", lambda: fleet.all_want("bundle-2"), interval=1)

            api.stale_annotations = {GRANT: grant("bundle-2", "granted")}
            wait_for("two reads", lambda: api.stale_reads >= 2, interval=1)
            assert node.has_max_pods(101)

            metadata = {"annotations": api.stale_annotations}
            kube.request("PATCH", f"{NODES}/node", {"metadata": metadata})
            wait_for("the real grant's use", lambda: node.has_max_pods(102), 60, 1)


def test_a_cordon_that_was_missed_does_not_call_off_a_replacement(
    group, kube, tmp_path
):
    workload = ("--kubeconfig", kube.kubeconfig)
    with (
        spoiling_watches(kube, "silent", tmp_path) as api,
        serving(
            group, *configured(group), "--kubeconfig", api.kubeconfig
        ) as controller,
    ):
        controller.wait().increase(1)
        wait_for("its record", lambda: len(controller.instances()) == 4, 60, 1)
        group("replace", "demo", WORKER, *workload, "--wait", 8)
        time.sleep(6)

        assert repair_of(group, kube.kubeconfig, WORKER)["reason"] == "Replacing"
