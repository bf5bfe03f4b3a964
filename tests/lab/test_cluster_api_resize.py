"""`group show` and `group resize` against real Magnum and both Cluster API drivers.

A `Machine` is equal to its earlier self only if it has the same server, and is neither
marked for deletion nor cordoned since.
"""

import pytest
from cluster_api_lab import (
    ACTIVE,
    BRIEFLY,
    BUILDING,
    CAPI_HELM,
    CLUSTER_API,
    DRIVERS,
    ENOUGH,
    NO_VALID_HOST,
    REFUSED,
    verdict,
)
from node_lab import PODS

pytestmark = pytest.mark.cluster_api
both_drivers = pytest.mark.parametrize("driver", DRIVERS)

AUTOSCALED = ("min_node_count=2", "max_node_count=9")


@pytest.mark.drivers
@both_drivers
def test_a_group_grows_as_far_as_its_quota_and_no_further(magnum, member, driver):
    cluster = magnum.cluster(driver, 2)
    two = cluster.machines()
    magnum.set_room(cores=15)

    assert verdict(member("resize", "demo", "--to", 4)) == (2, "QuotaExceeded")
    assert cluster.resizes() == []

    code, result = member("resize", "demo", "--to", 4, "--partial", *ENOUGH)
    assert (code, result["granted"]) == (0, 3)
    (added,) = set(cluster.settle()) - set(two)
    assert added.has_node


def test_a_chosen_node_is_drained_and_goes(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 3)
    *kept, chosen = cluster.machines()
    spec = {
        "nodeName": chosen.name,
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "a", "image": "a"}],
    }
    cluster.kube.request("POST", PODS, {"metadata": {"name": "db"}, "spec": spec})

    removal = ("--remove", chosen.name, "--kubeconfig", cluster.kubeconfig)
    assert verdict(member("resize", "demo", *removal, *ENOUGH)) == (0, "Resized")
    assert cluster.settle() == kept
    assert cluster.kube.request("GET", f"{PODS}/db") is None


def test_a_removal_beside_a_building_server_never_costs_another_node(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 3)
    first, _, last = cluster.machines()
    building = cluster.add_member(BUILDING)
    before = cluster.machines()
    resize = ("resize", "demo", "--kubeconfig", cluster.kubeconfig, "--remove")

    # The driver would mark the first, and then fail on the one that builds.
    code, _ = member(*resize, first.name, *BRIEFLY)
    assert cluster.machines() == before
    assert (code, cluster.resizes()) == (3, [])

    cluster.set_status(building, ACTIVE)
    kept = [machine for machine in cluster.settle() if machine != last]
    assert verdict(member(*resize, last.name, *ENOUGH)) == (0, "Resized")
    assert cluster.settle() == kept


def test_a_chosen_node_and_a_failed_member_go_in_one_command(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 3)
    *kept, chosen = cluster.machines()
    failed = cluster.add_member(NO_VALID_HOST)

    removal = ("--remove", chosen.name, "--remove", failed.server_id)
    answer = member(
        "resize", "demo", *removal, "--kubeconfig", cluster.kubeconfig, *ENOUGH
    )
    assert verdict(answer) == (0, "Resized")
    assert cluster.settle() == kept


def test_a_removal_beside_a_failed_member_leaves_no_mark(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 3)
    chosen, *others = cluster.machines()
    cluster.add_member(NO_VALID_HOST)

    removal = ("--remove", chosen.name, "--kubeconfig", cluster.kubeconfig)
    code, _ = member("resize", "demo", *removal, *BRIEFLY)

    healthy = [machine for machine in cluster.settle() if machine.has_node]
    assert healthy == [chosen, *others] or (code in (0, 3) and healthy == others)
    assert cluster.status() == "UPDATE_COMPLETE"


@both_drivers
@pytest.mark.parametrize("is_named", [False, True], ids=["by-size", "by-name"])
def test_a_member_that_found_no_host_can_be_removed(magnum, member, driver, is_named):
    cluster = magnum.cluster(driver, 3)
    healthy = cluster.machines()
    failed = cluster.add_member(NO_VALID_HOST)

    order = ("--remove", failed.server_id) if is_named else ("--to", 3)
    answer = member(
        "resize", "demo", *order, "--kubeconfig", cluster.kubeconfig, *ENOUGH
    )
    assert verdict(answer) == (0, "Resized")
    assert cluster.settle() == healthy
    assert cluster.status() == "UPDATE_COMPLETE"


@both_drivers
@pytest.mark.parametrize("fate", [NO_VALID_HOST, REFUSED])
def test_a_failed_order_is_taken_back_without_a_kubeconfig(
    magnum, member, driver, fate
):
    cluster = magnum.cluster(driver, 3)
    healthy = cluster.machines()
    cluster.add_member(fate)

    assert verdict(member("resize", "demo", "--to", 3, *ENOUGH)) == (0, "Resized")
    assert cluster.settle() == healthy


@pytest.mark.parametrize(
    "condition",
    [("Ready", "False"), ("DiskPressure", "True")],
    ids=["not-ready", "pressed"],
)
def test_an_ailing_node_is_not_lost_in_a_failed_member_s_place(
    magnum, member, condition
):
    cluster = magnum.cluster(CAPI_HELM, 3)
    three = cluster.machines()
    failed = cluster.add_member(NO_VALID_HOST)
    # Cluster API ranks the two alike, and this one comes first by name.
    cluster.set_condition(three[0], *condition)

    removal = ("--remove", failed.server_id, "--kubeconfig", cluster.kubeconfig)
    code, _ = member("resize", "demo", *removal, *BRIEFLY)
    assert set(cluster.settle()) == {*three, failed}
    assert code in (2, 3)


@both_drivers
def test_another_cluster_s_kubeconfig_is_refused(magnum, member, driver):
    one = magnum.cluster(driver, 3, name="one")
    two = magnum.cluster(driver, 3, name="two")
    before = one.machines(), two.machines()

    for order in [
        ("--to", 4, "--dry-run"),
        ("--remove", before[0][0].name, "--dry-run"),
        ("--to", 2, *BRIEFLY),
        ("--to", 4, *BRIEFLY),
    ]:
        answer = member("resize", "one", *order, "--kubeconfig", two.kubeconfig)
        assert verdict(answer) == (2, "WrongCluster"), order

    assert (one.settle(), two.settle()) == before
    assert one.resizes() == two.resizes() == []


def test_members_are_found_though_their_names_are_cut(magnum, member):
    name = "research-platform-production-gpu"
    cluster = magnum.cluster(CAPI_HELM, 3, name=name)
    magnum.set_room(instances=1)

    _, shown = member("show", name)
    servers = {machine.server_id for machine in cluster.machines()}
    assert {it["server_id"] for it in shown["members"]} == servers
    assert shown["headroom"] == 1

    assert verdict(member("resize", name, "--to", 4, *ENOUGH)) == (0, "Resized")
    assert [machine.has_node for machine in cluster.settle()] == [True] * 4


def test_the_docker_volume_counts_against_quota(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 2, "docker_volume_size=50")

    magnum.set_room(volumes=0)
    code, result = member("resize", "demo", "--to", 3, *BRIEFLY)
    assert (code, result["reason"], result["limited_by"]) == (
        2,
        "QuotaExceeded",
        ["volumes"],
    )
    assert cluster.resizes() == []

    # What plimsoll says will fit is what the cloud then delivers.
    magnum.set_room(volumes=9, gigabytes=149)
    _, shown = member("show", "demo")
    cluster.resize_unchecked(6)
    delivered = sum(machine.has_node for machine in cluster.machines()) - 2
    assert shown["headroom"] == delivered == 2


def test_autoscaling_that_the_template_turns_on_is_seen(magnum, member):
    template = ("--template-labels", "auto_scaling_enabled=true")
    cluster = magnum.cluster(CAPI_HELM, 2, *AUTOSCALED, *template)

    answer = member("resize", "demo", "--to", 5, *BRIEFLY)
    assert verdict(answer) == (2, "AutoscaledByMagnum")
    assert cluster.resizes() == []


def test_a_maximum_that_a_label_overrides_is_not_shown_as_in_force(magnum, member):
    cluster = magnum.cluster(CAPI_HELM, 2, "auto_scaling_enabled=true", *AUTOSCALED)
    cluster.set_maximum(4)

    deployments = "/apis/cluster.x-k8s.io/v1beta1/machinedeployments"
    (deployment,) = magnum.management.request("GET", deployments)["items"]
    annotations = deployment["metadata"]["annotations"]
    in_force = annotations[
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"
    ]

    _, shown = member("show", "demo")
    assert shown["max"] == int(in_force) == 9
