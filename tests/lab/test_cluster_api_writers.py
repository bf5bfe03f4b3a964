"""More than one writer: a rival of plimsoll's or of the driver's, and two plimsolls."""

import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from cluster_api_lab import CAPI_HELM, CLUSTER_API, DRIVERS, ENOUGH, verdict
from node_lab import wait_for
from provider_client import WORKERS, serving

pytestmark = pytest.mark.cluster_api
both_drivers = pytest.mark.parametrize("driver", DRIVERS)

MAXIMUM = "max_node_count"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


@pytest.fixture
def fenced(tmp_path):
    """The flags that turn the fence on."""
    config = tmp_path / "plimsoll.toml"
    config.write_text("[group]\nfence = true\n")
    return "--config", config


@contextmanager
def running(member, command, *words):
    """Starts `group COMMAND`, and kills it at the end."""
    argv = member.argv(command, "demo", *words, *ENOUGH)
    with subprocess.Popen(argv, env=member.env, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def resizing(member, *words):
    return running(member, "resize", *words)


@contextmanager
def suspended(process):
    """So that the controller is the first to see what happens meanwhile."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextmanager
def busy_cluster_object(cluster):
    """Keeps changing it, so that no write that starts from a read can succeed.

    Gives a function that ends this early.
    """
    has_ended = threading.Event()

    def keep_touching():
        while not has_ended.is_set():
            cluster.touch()

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(keep_touching)
        try:
            yield has_ended.set
        finally:
            has_ended.set()
    writer.result()


def controller_s_record(cluster):
    stored = cluster.kube.request("GET", CONFIG_MAPS)["items"]
    (ours,) = (it for it in stored if it["metadata"]["name"].startswith("plimsoll-"))
    return json.loads(ours["data"]["record.json"])["record"]


@pytest.mark.parametrize("size", [2, 4], ids=["removal", "growth"])
def test_a_request_on_which_the_driver_collides_is_sent_again(magnum, member, size):
    cluster = magnum.cluster(CLUSTER_API, 3)
    *kept, last = cluster.machines()
    order = ("--remove", last.name) if size == 2 else ("--to", size)

    with (
        busy_cluster_object(cluster) as leave_alone,
        resizing(member, *order, "--kubeconfig", cluster.kubeconfig) as command,
    ):
        wait_for("the driver to fail", lambda: cluster.status() == "UPDATE_FAILED")
        leave_alone()
        assert command.wait() == 0

    after = cluster.settle()
    assert set(kept) <= set(after)
    assert len(cluster.resizes()) in (2, 3)
    assert cluster.counts_sent() == [size]
    assert (len(after), cluster.status()) == (size, "UPDATE_COMPLETE")


def test_a_rival_cannot_grow_a_group_while_a_node_is_removed(magnum, member, fenced):
    cluster = magnum.cluster(CLUSTER_API, 3)
    *kept, chosen = cluster.machines()
    cluster.set_maximum(9)

    removal = ("--remove", chosen.name, "--kubeconfig", cluster.kubeconfig)
    with resizing(member, *removal, *fenced) as command:
        cluster.wait_for_maximum(3)
        assert cluster.grow_as_a_rival() == 400
        assert command.wait() == 0

    assert cluster.settle() == kept
    assert cluster.group()[MAXIMUM] == 9
    cluster.resize_unchecked(3)
    assert set(kept) < set(cluster.machines())


@both_drivers
@pytest.mark.parametrize("owners", [None, 9], ids=["unbounded", "bounded"])
def test_the_owner_s_maximum_comes_back_after_a_kill(
    magnum, member, fenced, driver, owners
):
    cluster = magnum.cluster(driver, 2)
    two = cluster.machines()
    if owners:
        cluster.set_maximum(owners)

    with resizing(member, "--to", 3, *fenced):
        cluster.wait_for_maximum(3)
    assert cluster.settle() == two
    assert member("show", "demo")[1]["max"] == owners

    code, result = member("unfence", "demo")
    assert (code, result["restored"]) == (0, [{"nodegroup": WORKERS, "max": owners}])
    assert cluster.settle() == two
    assert cluster.group()[MAXIMUM] == owners
    assert verdict(member("unfence", "demo")) == (0, "Unchanged")


@both_drivers
def test_the_controller_keeps_a_rival_out_and_still_grows_the_group(
    magnum, member, fenced, driver
):
    cluster = magnum.cluster(driver, 2)
    two = cluster.machines()
    cluster.set_maximum(9)
    kubeconfig = ("--kubeconfig", cluster.kubeconfig)

    with serving(member, *kubeconfig, *fenced) as autoscaler:
        autoscaler.wait()
        cluster.wait_for_maximum(2)
        assert cluster.grow_as_a_rival() == 400
        assert autoscaler.max_size() == 9

        autoscaler.increase(1)
        three = cluster.settle_at(3)
        assert set(two) < set(three)
        assert cluster.grow_as_a_rival() == 400

    # The controller was killed, and its record is in the cluster.
    assert verdict(member("unfence", "demo")) == (0, "Unchanged")
    assert verdict(member("unfence", "demo", *kubeconfig)) == (0, "Unfenced")
    assert cluster.settle() == three
    assert cluster.group()[MAXIMUM] == 9


def test_a_command_writes_its_request_in_the_controller_s_record(magnum, member):
    cluster = magnum.cluster(CAPI_HELM, 2)
    two = cluster.machines()
    kubeconfig = ("--kubeconfig", cluster.kubeconfig)

    with serving(member, *kubeconfig) as autoscaler:
        autoscaler.wait()
        answer = member("resize", "demo", "--to", 3, *kubeconfig, *ENOUGH)
        assert verdict(answer) == (0, "Resized")

        def has_seen_it():
            notes = controller_s_record(cluster)["groups"][WORKERS]
            return notes["node_count"] == 3

        wait_for("the controller to see it", has_seen_it)
        assert autoscaler.size() == 3

    assert "ChangedByOther" not in json.dumps(controller_s_record(cluster))
    assert not list(member.directory.glob("state/group-*"))
    assert cluster.counts_sent() == [3]
    assert set(two) < set(cluster.settle())


def test_a_command_and_the_controller_lose_nothing_of_each_other_s(magnum, member):
    cluster = magnum.cluster(CLUSTER_API, 3)
    *kept, chosen = cluster.machines()
    kubeconfig = ("--kubeconfig", cluster.kubeconfig)

    with serving(member, *kubeconfig) as autoscaler:
        autoscaler.wait()
        with resizing(member, "--remove", chosen.name, *kubeconfig) as command:
            autoscaler.increase(2)
            assert command.wait() == 0
        after = cluster.settle_at(4)

    assert set(kept) < set(after)
    assert chosen.name not in [it.name for it in after]
    # Whichever went first, the other started from its result.
    assert cluster.counts_sent() in ([2, 4], [5, 4])


@pytest.mark.parametrize("size", [2, 4], ids=["removal", "growth"])
def test_a_command_succeeds_although_the_controller_has_moved_on(magnum, member, size):
    cluster = magnum.cluster(CLUSTER_API, 3)
    *kept, last = cluster.machines()
    kubeconfig = ("--kubeconfig", cluster.kubeconfig)
    order = ("--remove", last.name) if size == 2 else ("--to", size)

    with serving(member, *kubeconfig) as autoscaler:
        autoscaler.wait()
        with resizing(member, *order, *kubeconfig) as command:
            wait_for("its request", cluster.resizes, interval=0.05)
            with suspended(command):
                cluster.settle_at(size)
                autoscaler.increase(2)
                after = cluster.settle_at(size + 2)
            assert command.wait() == 0

    assert set(kept) < set(after)
    assert (last in after) == (size == 4)


def test_a_replacement_stays_called_off_when_the_controller_notices_first(
    magnum, member
):
    cluster = magnum.cluster(CLUSTER_API, 2)
    chosen = cluster.machines()[0].name
    kubeconfig = ("--kubeconfig", cluster.kubeconfig)

    def is_replacing():
        return controller_s_record(cluster).get("repairs", {}).get("in_hand")

    with serving(member, *kubeconfig) as autoscaler:
        autoscaler.wait()
        order = (chosen, "--delete-local-volumes")
        with running(member, "replace", *order, *kubeconfig) as command:
            wait_for("its order of a new member", cluster.resizes, interval=0.05)
            with suspended(command):
                assert is_replacing()
                cluster.kube.kubectl("uncordon", chosen)
                wait_for("the controller to end it", lambda: not is_replacing())
            code = command.wait()

    assert chosen in [it.name for it in cluster.settle()]
    assert code == 2
