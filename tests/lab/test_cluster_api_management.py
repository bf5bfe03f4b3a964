"""`--management-kubeconfig`, with no more rights than the manual asks for."""

import pytest
from cluster_api_lab import (
    BUILDING,
    CAPI_HELM,
    DRIVERS,
    ENOUGH,
    REFUSED,
    verdict,
)
from node_lab import wait_for
from provider_client import WORKERS, serving

pytestmark = pytest.mark.cluster_api
both_drivers = pytest.mark.parametrize("driver", DRIVERS)


def management(cluster, directory):
    kubeconfig = cluster.management_kubeconfig(directory / "management.conf")
    return "--management-kubeconfig", kubeconfig


def names(members):
    return sorted(member["name"] for member in members)


@both_drivers
def test_a_machine_without_a_server_is_listed_and_goes_by_its_name(
    magnum, member, driver, tmp_path
):
    cluster = magnum.cluster(driver, 1)
    (healthy,) = cluster.machines()
    cluster.set_fate(REFUSED)
    cluster.resize_unchecked(3)
    # A bare count would take the first of the two.
    first, second = (it for it in cluster.machines() if it != healthy)
    flags = management(cluster, tmp_path)

    _, shown = member("show", "demo", *flags)
    assert names(shown["members"]) == [it.name for it in cluster.machines()]

    answer = member("resize", "demo", "--remove", second.name, *flags, *ENOUGH)
    assert verdict(answer) == (0, "Resized")
    assert set(cluster.settle()) == {healthy, first}


def test_groups_whose_servers_look_alike_are_told_apart(magnum, member, tmp_path):
    name = "research-platform-production-gpu"
    cluster = magnum.cluster(CAPI_HELM, 2, name=name)
    twin = f"{WORKERS}-b"
    cluster.add_group(twin, "small", 1)
    flags = management(cluster, tmp_path)

    assert verdict(member("show", name)) == (2, "AmbiguousServers")

    for group in (WORKERS, twin):
        _, shown = member("show", name, "--nodegroup", group, *flags)
        assert names(shown["members"]) == [it.name for it in cluster.machines(group)]


@both_drivers
def test_a_chosen_node_goes_past_a_stale_mark_and_a_building_server(
    magnum, member, driver, tmp_path
):
    cluster = magnum.cluster(driver, 3)
    stale, _, chosen = cluster.machines()
    cluster.add_member(BUILDING)
    kept = [machine for machine in cluster.machines() if machine != chosen]
    cluster.mark(stale)
    flags = (*management(cluster, tmp_path), "--kubeconfig", cluster.kubeconfig)

    _, shown = member("show", "demo", *flags)
    assert any(f"{stale.name} carries a delete mark" in it for it in shown["warnings"])

    answer = member("resize", "demo", "--remove", chosen.name, *flags, *ENOUGH)
    assert verdict(answer) == (0, "Resized")
    assert cluster.settle() == kept


def test_the_controller_removes_a_chosen_node_and_clears_a_mark_that_lasts(
    magnum, member, tmp_path
):
    cluster = magnum.cluster(CAPI_HELM, 3)
    *kept, chosen = cluster.machines()
    flags = (*management(cluster, tmp_path), "--kubeconfig", cluster.kubeconfig)

    with serving(member, *flags) as autoscaler:
        least, _ = autoscaler.wait().offered()[WORKERS]
        assert least < 3

        autoscaler.delete([chosen.provider_id])
        assert cluster.settle_at(2) == kept

        cluster.mark(kept[0])
        assert cluster.machines()[0].marked
        wait_for("the mark to go", lambda: cluster.machines() == kept, 900, 10)


def test_a_cluster_that_is_not_the_management_cluster_is_refused(magnum, member):
    cluster = magnum.cluster(CAPI_HELM, 2)

    flags = ("--management-kubeconfig", cluster.kubeconfig)
    assert verdict(member("resize", "demo", "--to", 1, *flags)) == (2, "WrongCluster")
    assert cluster.resizes() == []
