"""Follows docs/walkthrough-autoscaler.md, on real Magnum with magnum-cluster-api.

A gRPC client makes cluster-autoscaler's calls, and the controller is a local process.
"""

import pytest
from chart_lab import (
    AUTOSCALER,
    CONTROLLER,
    NAMESPACE,
    LocalPod,
    autoscaler_s_channel,
    helm_program,
)
from cluster_api_lab import CLUSTER_API, kubectl_program
from manual_lab import MACHINE, UUID, Reader, workstation
from node_lab import execute, wait_for
from provider_client import ProviderClient

pytestmark = pytest.mark.cluster_api

LABELS = ("auto_scaling_enabled=false", "auto_healing_enabled=false")
DEPLOYED = r"(?<=LAST DEPLOYED: ).*"
WARNING_PREFIX = r"I\d{4} [\d:.]+ +\d+ "
EVENTS = f"/api/v1/namespaces/{NAMESPACE}/events?fieldSelector=source=plimsoll"


@pytest.fixture
def cluster(magnum):
    made = magnum.cluster(CLUSTER_API, 3, *LABELS, name="prod")
    magnum.set_room(cores=16)
    yield made

    # The lab gives its API server to a later cluster, and does not know this namespace.
    uninstall = [helm_program(), "uninstall", "plimsoll", "--ignore-not-found"]
    execute(*uninstall, "--namespace", NAMESPACE, "--kubeconfig", made.kubeconfig)
    made.kube.request("DELETE", EVENTS)


def await_resizes(cluster, count):
    """Until the controller has reported the end of so many."""

    def has_reported():
        events = cluster.kube.request("GET", EVENTS)["items"]
        return [it["reason"] for it in events].count("Resized") == count

    wait_for(f"the end of resize {count}", has_reported)


def test_the_chart_grows_a_group_to_its_quota_and_removes_a_chosen_node(
    plimsoll, magnum, cluster, tmp_path
):
    programs = {
        "plimsoll": plimsoll,
        "kubectl": kubectl_program(),
        "helm": helm_program(),
    }
    env = {"KUBECONFIG": str(cluster.kubeconfig)}
    desk = workstation(tmp_path / "desk", programs, env)
    varying = [UUID, MACHINE, DEPLOYED, WARNING_PREFIX]
    reader = Reader("walkthrough-autoscaler.md", desk, varying=varying)
    reader.stand_ins = {r"https://keystone\S+": magnum.credentials["OS_AUTH_URL"]}
    reader.through("kubectl -n plimsoll get deployments")

    controller = LocalPod(cluster.kube, CONTROLLER, tmp_path / "controller")
    its_client = LocalPod(cluster.kube, AUTOSCALER, tmp_path / "autoscaler")
    port = controller.ports["grpc"]
    with (
        controller.running(plimsoll) as process,
        autoscaler_s_channel(cluster.kube, its_client, port) as channel,
    ):
        wait_for("readiness", lambda: controller.passes("readinessProbe"))
        autoscaler = ProviderClient(process, "", channel).wait()

        assert autoscaler.max_size() == 5
        autoscaler.increase(2)
        first, chosen, *others = cluster.settle_at(5)
        await_resizes(cluster, 1)
        reader.through("plimsoll group show")
        assert autoscaler.max_size() == 5

        autoscaler.delete([chosen.provider_id])
        assert cluster.settle_at(4) == [first, *others]
        await_resizes(cluster, 2)
        reader.through("plimsoll group show")

        magnum.set_room(cores=24)
        wait_for("the offer of a raised quota", lambda: autoscaler.max_size() == 7)

    reader.finish()
    assert cluster.counts_sent() == [5, 4]
    assert not controller.was_forbidden()
