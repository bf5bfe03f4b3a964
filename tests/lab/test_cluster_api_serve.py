"""`group serve` against real Magnum and both Cluster API drivers."""

import time

import pytest
from cluster_api_lab import (
    ACTIVE,
    BUILDING,
    CAPI_HELM,
    CLUSTER_API,
    DRIVERS,
    NO_VALID_HOST,
    REFUSED,
)
from provider_client import WORKERS, provider_id, serving

pytestmark = pytest.mark.cluster_api
both_drivers = pytest.mark.parametrize("driver", DRIVERS)


@both_drivers
@pytest.mark.parametrize("call", ["DeleteNodes", "DecreaseTargetSize"])
def test_a_member_that_found_no_host_goes_on_either_call(magnum, member, driver, call):
    cluster = magnum.cluster(driver, 3)
    healthy = cluster.machines()
    failed = cluster.add_member(NO_VALID_HOST)

    with serving(member, "--kubeconfig", cluster.kubeconfig) as autoscaler:
        autoscaler.wait()
        if call == "DeleteNodes":
            autoscaler.delete([provider_id(failed.server_id)])
        else:
            autoscaler.decrease(1)
        assert autoscaler.size() == 3

        assert cluster.settle_at(3) == healthy


@both_drivers
def test_an_order_that_got_no_server_is_taken_back(magnum, member, driver):
    cluster = magnum.cluster(driver, 3)
    healthy = cluster.machines()
    cluster.add_member(REFUSED)

    with serving(member, "--kubeconfig", cluster.kubeconfig) as autoscaler:
        autoscaler.wait().decrease(1)
        assert autoscaler.size() == 3

        assert cluster.settle_at(3) == healthy


@both_drivers
def test_a_failed_member_goes_only_after_a_building_one_has_joined(
    magnum, member, driver
):
    cluster = magnum.cluster(driver, 1)
    (healthy,) = cluster.machines()
    cluster.set_fate(BUILDING)
    cluster.resize_unchecked(3)

    # Cluster API ranks the two alike, and the one that builds comes first by name.
    building, failed = (it for it in cluster.machines() if it != healthy)
    cluster.set_status(failed, NO_VALID_HOST)

    with serving(member, "--kubeconfig", cluster.kubeconfig) as autoscaler:
        autoscaler.wait().delete([provider_id(failed.server_id)])
        # Two of the controller's passes.
        time.sleep(20)
        assert cluster.resizes() == []

        cluster.set_status(building, ACTIVE)
        assert {it.name for it in cluster.settle_at(2)} == {healthy.name, building.name}


def test_a_group_that_can_lose_a_chosen_node_is_offered_smaller(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 3)
    *kept, chosen = cluster.machines()
    magnum.set_room(instances=2)

    with serving(member, "--kubeconfig", cluster.kubeconfig) as autoscaler:
        least, greatest = autoscaler.wait().offered()[WORKERS]
        assert least < 3 and greatest == 5

        autoscaler.delete([chosen.provider_id])
        assert cluster.settle_at(2) == kept


def test_a_group_that_cannot_is_not_offered_smaller(magnum, member):
    cluster = magnum.cluster(CAPI_HELM, 4)
    magnum.set_room(instances=2)

    with serving(member, "--kubeconfig", cluster.kubeconfig) as autoscaler:
        assert autoscaler.wait().offered() == {WORKERS: (4, 6)}


def test_a_group_that_another_autoscaler_drives_is_not_offered(magnum, member):
    labels = ("auto_scaling_enabled=true", "min_node_count=2", "max_node_count=9")
    cluster = magnum.cluster(CAPI_HELM, 2, *labels)

    with serving(member, "--kubeconfig", cluster.kubeconfig) as autoscaler:
        assert autoscaler.wait().offered() == {}
