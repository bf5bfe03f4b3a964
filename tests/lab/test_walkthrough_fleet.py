"""Follows docs/walkthrough-fleet.md, with four agents in chroots and a real API server."""

import json
from contextlib import ExitStack

import pytest
from fleet_lab import FleetCommand, enrol
from manual_lab import LEADER, Reader, workstation
from node_lab import wait_for
from profile_lab import CONFIG
from walkthrough_lab import give_known_hardware, offer_kubelet, report_kubelet_version

pytestmark = pytest.mark.lab

MEMORY_GIB = {"large-1": 512, "large-2": 512, "small-1": 16, "small-2": 16}
PUBLIC_KEY = r"RW[A-Za-z0-9+/]{54}"
# It is a hash of the profile, whose URL has the lab's port.
GENERATION = r"\b[0-9a-f]{8}\b"
CHROOT_SETTINGS = 'verify.hold_seconds = 3\ncapacity.kubeconfig = "/node.conf"\n'
DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/plimsoll-rollout"
STATUS = "plimsoll fleet status"
SIGN = "minisign -S"

DONE = ("Available", "Converged")
WAITING = ("Progressing", "Waiting")
HALTED = ("Halted", "RolledBack")


@pytest.fixture
def reader(plimsoll, kube, bundles, tmp_path):
    programs = {"plimsoll": plimsoll, "kubectl": kube.directory / "kubectl"}
    env = {"KUBECONFIG": str(kube.kubeconfig)}
    desk = workstation(tmp_path / "desk", programs, env)

    (desk.directory / "public").symlink_to(tmp_path / "bundles")
    for version in ("1.34.4", "1.34.5"):
        offer_kubelet(desk.directory / "public", version)

    varying = [PUBLIC_KEY, GENERATION, LEADER]
    return Reader("walkthrough-fleet.md", desk, varying=varying)


def workers_config(reader, bundles):
    """The page's, for the lab's server and the key that the reader has just made."""
    desk = reader.shell.directory
    reader.stand_ins = {
        r"files\.example": f"127.0.0.1:{bundles.port}",
        PUBLIC_KEY: (desk / "minisign.pub").read_text().splitlines()[-1],
    }
    reader.through(CONFIG)
    return (desk / CONFIG.lstrip("/")).read_text()


def manifest_s_flags(kube):
    pod = kube.request("GET", DEPLOYMENT)["spec"]["template"]["spec"]
    arguments = pod["containers"][0]["args"]
    assert arguments[:2] == ["fleet", "serve"]
    return arguments[2:]


def test_an_upgrade_is_rolled_out_and_a_bad_one_stops_at_its_canary(
    plimsoll, kube, bundles, reader, tmp_path
):
    reader.through(SIGN)
    config = workers_config(reader, bundles)

    nodes = [enrol(plimsoll, kube, bundles, tmp_path / name) for name in MEMORY_GIB]
    for node in nodes:
        give_known_hardware(node, MEMORY_GIB[node.root.name])
        node.write(CONFIG, CHROOT_SETTINGS + config)
        node.write("/etc/ssl/certs/ca-certificates.crt", bundles.ca)
        if node.root.name.startswith("small"):
            node.write("/run/bad-release", "1.34.5\n")

    def await_status(*expected):
        """Until each node has this state and bundle, in the order of their names."""

        def is_there():
            found = json.loads(reader.shell.run(f"{STATUS} --output json")[1])["nodes"]
            found.sort(key=lambda it: it["name"])
            states = [((it["condition"], it["reason"]), it["bundle"]) for it in found]
            return states == list(expected)

        wait_for(f"the nodes to be {expected}", is_there)
        for node in nodes:
            report_kubelet_version(kube, node)

    with ExitStack() as stack:
        for node in nodes:
            stack.enter_context(node.answering())
            stack.enter_context(node.running())
        await_status(*[(DONE, 1)] * 4)
        reader.through(STATUS)

        reader.through(SIGN)
        await_status(*[(WAITING, 1)] * 4)
        reader.through(STATUS)

        reader.through("plimsoll fleet serve")
        await_status(*[(DONE, 2)] * 4)
        reader.through("kubectl apply")
        fleet = FleetCommand(plimsoll, kube, tmp_path)

        reader.through(SIGN)
        await_status(*[(WAITING, 2)] * 4)
        stack.enter_context(fleet.serving(*manifest_s_flags(kube)))
        await_status((DONE, 3), (WAITING, 2), (HALTED, 3), (WAITING, 2))
        reader.through(STATUS)

        reader.through(SIGN)
        await_status((WAITING, 3), (DONE, 4), (HALTED, 4), (DONE, 4))
        reader.through("plimsoll fleet resume")

        await_status(*[(DONE, 4)] * 4)
        reader.finish()

    # One start, and one restart for each change of release.
    assert [node.starts().count("kubelet.service") for node in nodes] == [4, 2, 4, 2]
