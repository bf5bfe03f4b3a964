"""Repairs against real Magnum, Heat, Nova and an API server, and both Cluster API drivers."""

import time
from datetime import UTC, datetime

import pytest
from agent_lab import start_unit
from cluster_api_lab import CAPI_HELM, CLUSTER_API, ENOUGH, NO_VALID_HOST, verdict
from node_lab import NODE_NAME, NODES, PODS, wait_for
from provider_client import provider_id, register_workers, serving
from repair_lab import FAULT, as_the_chart_runs_it, configured, repair_of, report
from worker_lab import RESIDENTS, Worker


def wait_for_repair(group, kubeconfig, name, reason):
    def has_got_there():
        repair = repair_of(group, kubeconfig, name)
        return repair["message"] if repair.get("reason") == reason else None

    return wait_for(reason, has_got_there)


def names(machines):
    return {machine.name for machine in machines}


def new_worker(project, before):
    """Its name and its server, once Heat has finished with it."""
    added = wait_for("a new server", lambda: project.workers().items() - before.items())
    project.settle("demo", "UPDATE_COMPLETE")
    return dict(added)


def has_had_its_grace_period(pod):
    if pod is None:
        return True

    due = pod["metadata"].get("deletionTimestamp")
    return due is not None and datetime.fromisoformat(due) < datetime.now(UTC)


@pytest.mark.guest
def test_a_guest_whose_disk_fails_is_replaced_once_there_is_room(
    project, group, kube, boot_guest
):
    project.lab("cluster", "demo", 1)
    project.lab("quota", -1, 2, -1)
    before = project.workers()
    ((name, server),) = before.items()

    worker = Worker(boot_guest(docker=False, kubelet="configured"), kube)
    worker.set_up()
    start_unit(worker.guest)
    joined = {"spec": {"providerID": provider_id(server)}}
    kube.request("PATCH", f"{NODES}/{NODE_NAME}", joined)
    wait_for("its agent", lambda: kube.condition("HardwareFault"))

    with serving(group, *configured(group), *as_the_chart_runs_it(group, kube)):
        worker.guest.tell_qemu(
            "qom-set /machine/peripheral/nvme smart_critical_warning 4"
        )
        message = wait_for_repair(group, kube.kubeconfig, name, "QuotaExceeded")
        assert "DiskFailing on nvme0" in message
        assert "instances" in message
        assert kube.is_cordoned()
        assert project.workers() == before

        project.lab("quota", -1, 3, -1)
        added = new_worker(project, before)
        time.sleep(10)
        assert project.workers() == before | added
        assert worker.phases() == ["Running"] * 2

        register_workers(kube, added)
        wait_for("the faulty one to go", lambda: project.workers() == added)

        # A drain waits ten seconds past the grace period, and an emulated kubelet can be later.
        assert all(has_had_its_grace_period(worker.pod(it)) for it in RESIDENTS)
        wait_for("its pods to go", lambda: not any(worker.pod(it) for it in RESIDENTS))
        assert project.settle("demo", "UPDATE_COMPLETE")["node_count"] == 1


@pytest.mark.lab
def test_a_dead_node_is_off_before_its_volumes_are_released(project, group, kube):
    project.lab("cluster", "demo", 2)
    before = project.workers()
    dead, server = min(before.items())
    register_workers(kube, before)
    kube.add_pod_under_budget("db", dead)
    silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    kube.request("PATCH", f"{NODES}/{dead}/status", silent)

    def status():
        return project.call("GET", "compute", f"/servers/{server}")["server"]["status"]

    def taints():
        return [taint["key"] for taint in kube.node(dead)["spec"]["taints"]]

    with serving(group, *configured(group), *as_the_chart_runs_it(group, kube)):
        added = new_worker(project, before)
        assert status() == "ACTIVE"

        register_workers(kube, added)
        wait_for(
            "the taint",
            lambda: "node.kubernetes.io/out-of-service" in taints(),
            interval=0.1,
        )
        assert status() == "SHUTOFF"
        assert "batch" in taints()

        # The lab has no controller manager, which would now delete the pod.
        kube.request("DELETE", f"{PODS}/db")
        wait_for("the dead one to go", lambda: dead not in project.workers())
        assert len(project.workers()) == 2


@pytest.mark.lab
def test_faulty_new_members_are_given_back_and_the_old_one_stays(project, group, kube):
    project.lab("cluster", "demo", 1)
    before = project.workers()
    (old,) = before
    register_workers(kube, before)
    report(kube, old, FAULT)

    with serving(group, *configured(group), *as_the_chart_runs_it(group, kube)):
        known = dict(before)
        for _ in range(2):
            added = new_worker(project, known)
            known |= added
            register_workers(kube, added, faults=[FAULT])

        wait_for_repair(group, kube.kubeconfig, old, "ReplacementFailed")
        time.sleep(30)
        assert project.workers() == before

        report(kube, old)
        wait_for("the end of the cordon", lambda: not kube.is_cordoned(old))


@pytest.mark.lab
def test_a_server_that_was_deleted_behind_magnum_s_back_is_replaced(
    project, group, kube
):
    project.lab("cluster", "demo", 2)
    before = project.workers()
    register_workers(kube, before)
    gone, server = min(before.items())

    with serving(group, *configured(group), "--kubeconfig", kube.kubeconfig):
        project.call("DELETE", "compute", f"/servers/{server}")
        added = new_worker(project, before)
        del before[gone]
        assert project.workers() == before | added


@pytest.mark.cluster_api
@pytest.mark.parametrize("driver", [CLUSTER_API, CAPI_HELM])
def test_cluster_api_gets_a_new_machine_before_it_loses_the_faulty_one(
    magnum, member, driver, tmp_path
):
    cluster = magnum.cluster(driver, 3)
    before = cluster.machines()
    faulty = before[1]
    flags = [*configured(member), "--kubeconfig", cluster.kubeconfig]
    report(cluster.kube, faulty.name, FAULT)

    if driver == CAPI_HELM:
        with serving(member, *flags):
            wait_for_repair(
                member, cluster.kubeconfig, faulty.name, "RemovalUnsupported"
            )
        assert cluster.kube.is_cordoned(faulty.name)
        assert cluster.resizes() == []
        management = cluster.management_kubeconfig(tmp_path / "management")
        flags += ["--management-kubeconfig", management]

    magnum.set_room(instances=0)
    with serving(member, *flags):
        wait_for_repair(member, cluster.kubeconfig, faulty.name, "QuotaExceeded")
        assert cluster.kube.is_cordoned(faulty.name)
        assert cluster.resizes() == []

        magnum.set_room(instances=1)
        wait_for(
            "the faulty one to go",
            lambda: faulty.name not in names(cluster.machines()),
            600,
        )
        after = cluster.settle_at(3)

    assert names(before) - names(after) == {faulty.name}
    assert cluster.counts_sent() == [4, 3]


@pytest.mark.cluster_api
def test_a_new_machine_that_finds_no_host_gets_no_bare_count(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 3)
    *kept, faulty = cluster.machines()
    workload = ("--kubeconfig", cluster.kubeconfig)
    cluster.set_fate(NO_VALID_HOST)
    cluster.set_condition(faulty, "DiskPressure", "True")
    report(cluster.kube, faulty.name, FAULT)

    with serving(member, *configured(member), *workload):
        advice = wait_for_repair(
            member, cluster.kubeconfig, faulty.name, "RemovalUnsupported"
        )
    assert cluster.counts_sent() == [4]

    removal = advice.split("`")[1].split()[3:]
    answer = member(
        "resize", "demo", *removal, "--remove", faulty.name, *workload, *ENOUGH
    )
    assert verdict(answer) == (0, "Resized")
    assert cluster.settle() == kept


@pytest.mark.cluster_api
def test_many_faults_together_stop_repairs_and_one_is_replaced_by_hand(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 3)
    before = cluster.machines()
    workload = ("--kubeconfig", cluster.kubeconfig)
    for machine in before:
        report(cluster.kube, machine.name, FAULT)

    with serving(member, *configured(member), *workload):
        time.sleep(30)
        assert "3 of 3 workers" in str(member("show", "demo", *workload)[1]["warnings"])
        assert cluster.resizes() == []
        assert not any(cluster.kube.is_cordoned(it.name) for it in before)

        code, result = member("replace", "demo", before[2].name, *workload)
        assert (code, result["outcome"]) == (0, "replaced")
        assert names(before) - names(cluster.settle_at(3)) == {before[2].name}
