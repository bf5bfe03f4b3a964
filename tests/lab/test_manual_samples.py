"""The sample output on the manual's reference pages is what the commands print."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from bundle_lab import max_pods
from chroot_lab import ChrootNode
from cluster_api_lab import ACTIVE, BUILDING, CLUSTER_API, NO_VALID_HOST
from fleet_lab import BAD_KUBELET_KEY, FleetCommand, enrol
from manual_lab import (
    LEADER,
    MACHINE,
    TIME,
    UUID,
    Reader,
    chroot_shell,
    workstation,
)
from node_lab import need_program, wait_for
from provider_client import make_certificates, serving
from walkthrough_lab import SYSROOT, give_known_hardware


@pytest.mark.kube
def test_capacity(plimsoll, tmp_path):
    desk = workstation(tmp_path, {"plimsoll": plimsoll}, {})
    (tmp_path / "captured").symlink_to(SYSROOT)

    Reader("capacity.md", desk).finish()


@pytest.mark.kube
def test_apply_history_and_rollback(plimsoll, tmp_path):
    node = ChrootNode(plimsoll, tmp_path, max_pods(150))
    give_known_hardware(node)
    node.install(Path("/usr/bin/tail"), "/usr/bin/tail")
    shell = chroot_shell(node.root)

    with node.answering():
        code, printed = shell.run("plimsoll apply")
        assert code == 0, printed

        for heading in ("Applying it", "History and rollback"):
            Reader("node.md", shell, heading, [TIME]).finish()

    assert node.has_max_pods(150)


@pytest.mark.kube
def test_status_pause_and_resume(plimsoll, tmp_path):
    node = ChrootNode(plimsoll, tmp_path, "manage = true\n")
    give_known_hardware(node)
    shell = chroot_shell(node.root)

    with node.answering(), node.running():
        assert node.condition("Available", wait=120)["reason"] == "Converged"

        for heading in ("Status", "Pausing"):
            Reader("agent.md", shell, heading, [TIME]).finish()


@pytest.mark.kube
def test_bundle(plimsoll, tmp_path):
    need_program("minisign")
    desk = workstation(tmp_path, {"plimsoll": plimsoll}, {})
    desk.write("site/profile.toml", max_pods(200))
    desk.run("minisign -G -W")

    Reader("fleet.md", desk, "Making a bundle").finish()

    assert desk.run("minisign -Vm workers.bundle")[0] == 0


@pytest.mark.kube
def test_a_rollout_that_halts(plimsoll, kube, bundles, tmp_path):
    env = {"KUBECONFIG": str(kube.kubeconfig)}
    desk = workstation(tmp_path / "desk", {"plimsoll": plimsoll}, env)
    fleet = FleetCommand(plimsoll, kube, tmp_path)

    bundles.publish(1, max_pods(150))
    names = ("worker-1", "worker-2")
    nodes = [enrol(plimsoll, kube, bundles, tmp_path / name) for name in names]

    def all_are(reason):
        return all(node["reason"] == reason for node in fleet.nodes())

    with ExitStack() as stack:
        for node in nodes:
            give_known_hardware(node)
            stack.enter_context(node.answering())
            stack.enter_context(node.running())
        wait_for("a first convergence", lambda: all_are("Converged"))

        bundles.publish(2, max_pods(200) + BAD_KUBELET_KEY)
        wait_for(
            "both to ask", lambda: fleet.all_want("bundle-2") and all_are("Waiting")
        )
        Reader("fleet.md", desk, "When a rollout halts", [LEADER]).finish()


@pytest.mark.cluster_api
def test_the_group_commands(plimsoll, magnum, member, tmp_path):
    cluster = magnum.cluster(CLUSTER_API, 0)
    cluster.set_fate(BUILDING)
    cluster.resize_unchecked(2)

    first, second = cluster.machines()
    cluster.set_status(first, ACTIVE)
    cluster.set_status(second, NO_VALID_HOST)
    cluster.set_fate(NO_VALID_HOST)
    cluster.settle()

    magnum.set_room(cores=16, instances=6)
    cluster.set_maximum(9)

    desk = workstation(tmp_path / "desk", {"plimsoll": plimsoll}, magnum.credentials)
    shutil.copy(cluster.kubeconfig, desk.directory / "demo.conf")
    make_certificates(desk.directory)

    def follow(heading):
        Reader("resizing.md", desk, heading, [UUID, MACHINE, LEADER]).finish()

    follow("`group show`")
    follow("`group resize`")
    follow("`group serve`")

    config = tmp_path / "fenced.toml"
    config.write_text("[group]\nfence = true\n")
    with serving(member, "--kubeconfig", cluster.kubeconfig, "--config", config):
        cluster.wait_for_maximum(2)
    cluster.settle()

    follow("The fence")
    cluster.wait_for_maximum(9)


@pytest.mark.cluster_api
def test_replacing_a_member(plimsoll, magnum, tmp_path):
    cluster = magnum.cluster(CLUSTER_API, 2)
    replaced, kept = (it.name for it in cluster.machines())

    env = {**magnum.credentials, "NODE": replaced}
    desk = workstation(tmp_path / "desk", {"plimsoll": plimsoll}, env)
    shutil.copy(cluster.kubeconfig, desk.directory / "demo.conf")

    Reader("repair.md", desk, "Replacing a member by hand", [UUID, MACHINE]).finish()

    after = {it.name for it in cluster.settle_at(2)}
    assert kept in after
    assert replaced not in after
