"""Both controllers follow the Nodes of a real API server, and no missed event does harm."""

import json
import subprocess
import time
from contextlib import contextmanager

import pytest
from fake_openstack import running_fake_openstack
from fleet_lab import GRANT, FleetCommand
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


@contextmanager
def fleet_serving(plimsoll, kubeconfig):
    argv = [plimsoll, "fleet", "serve", "--budget=1", "--kubeconfig", kubeconfig]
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
        assert api.watches == 1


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
