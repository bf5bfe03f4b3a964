"""The agent while its peers are out, and while its machine is not to be touched."""

import signal
import ssl
import time
from functools import partial

import pytest
from agent_lab import KUBELET_CONFIG
from bundle_lab import CA_FILE, max_pods
from chroot_lab import ChrootNode, child_pids
from node_lab import NODES, wait_for
from outage_lab import Relay, all_being

pytestmark = pytest.mark.lab

# Each with the words that the agent's status must have for it.
OUTAGES = {"down": "refused", "slow": " s", "failing": "503"}


@pytest.fixture
def relays(fake_heat, kube, bundles):
    """To Heat, to the API server and to the bundle server."""
    api_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    api_tls.load_cert_chain(
        kube.directory / "server.crt", kube.directory / "server.key"
    )
    return [
        Relay(fake_heat.server_port),
        Relay(kube.port, api_tls),
        Relay(bundles.port, bundles.tls),
    ]


@pytest.fixture
def node(plimsoll, kube, bundles, relays, tmp_path):
    """The Node `n`, which reaches its peers only through the relays."""
    to_heat, to_api, to_bundles = relays
    config = (
        'manage = true\ncapacity.kubeconfig = "/node.conf"\nheat.poll_seconds = 5\n'
    )
    made = ChrootNode(
        plimsoll, tmp_path / "node", config + bundles.config(to_bundles.port)
    )
    made.write(CA_FILE, bundles.ca)

    metadata_url = f"http://127.0.0.1:{to_heat.port}/metadata"
    made.write(
        "/etc/os-collect-config.conf", f"[request]\nmetadata_url = {metadata_url}\n"
    )

    kubeconfig = kube.node_kubeconfig("n", in_guest=False)
    made.write(
        "/node.conf", kubeconfig.replace(kube.url, f"https://127.0.0.1:{to_api.port}")
    )
    kube.request("POST", NODES, {"metadata": {"name": "n"}})
    return made


def check_drift_is_repaired(node):
    config = node.path(KUBELET_CONFIG)
    wanted = config.read_text()
    config.unlink()

    wait_for(
        "the repair",
        lambda: config.exists() and not node.is_changing(),
        seconds=30,
        interval=0.2,
    )
    assert config.read_text() == wanted
    assert node.is_active("kubelet")


def has_caught_up(node, kube, fake_heat, serial):
    """Whether it is idle on that bundle, and has told both the API server and Heat."""
    message = node.condition("Available")["message"]
    on_node = kube.condition("PlimsollAvailable", "n").get("message")
    is_idle = node.condition("Progressing")["status"] == "False"
    has_answered = (fake_heat.deployment, 0) in fake_heat.answers
    return is_idle and node.has_max_pods(serial) and message == on_node and has_answered


def message_naming_every_peer(node, relays):
    message = node.condition("Progressing")["message"]
    names_all = all(f"127.0.0.1:{relay.port}" in message for relay in relays)
    return message if names_all else None


def test_the_node_stays_converged_through_each_kind_of_outage(
    node, relays, kube, bundles, fake_heat
):
    bundles.publish(1, max_pods(1))
    with node.answering(), node.running() as agent:
        with all_being(relays, "well"):
            wait_for("the agent's socket", node.socket.exists)
            wait_for(
                "the first convergence", lambda: has_caught_up(node, kube, fake_heat, 1)
            )

        for serial, (outage, cause) in enumerate(OUTAGES.items(), start=2):
            with all_being(relays, outage):
                fake_heat.deployment = outage
                bundles.publish(serial, max_pods(serial))

                message = wait_for(
                    f"the status to name what is {outage}",
                    lambda: message_naming_every_peer(node, relays),
                )
                print(message)
                assert message.count(cause) >= 3
                assert node.condition("Available")["status"] == "True"
                check_drift_is_repaired(node)

            with all_being(relays, "well"):
                wait_for(
                    "the recovery",
                    partial(has_caught_up, node, kube, fake_heat, serial),
                )

        assert agent.poll() is None

    assert fake_heat.answers == [("join", 0), ("down", 0), ("slow", 0), ("failing", 0)]


def is_idle(agent):
    """One look could fall between the agent's question to systemd and the pass that follows."""
    for _ in range(5):
        if child_pids(agent.pid):
            return False
        time.sleep(0.1)
    return True


def stop_the_kubelet_between_passes(node, agent):
    """A pass in hand would start it again."""
    wait_for("an idle moment", lambda: is_idle(agent), interval=0.05)
    agent.send_signal(signal.SIGSTOP)
    node.write("/run/units/kubelet.service", "inactive 0\n")
    agent.send_signal(signal.SIGCONT)


def test_nothing_is_repaired_in_a_shutdown_nor_for_five_minutes_after_a_clean_stop(
    plimsoll, tmp_path
):
    config = "manage = true\nagent.pass_interval_seconds = 5\n"
    node = ChrootNode(plimsoll, tmp_path / "node", config)

    with node.answering():
        with node.running():
            node.condition("Available", wait=60)
            node.write("/run/stopping", "")
            wait_for(
                "the hold",
                lambda: node.condition("Progressing")["reason"] == "ShuttingDown",
            )

            node.path(KUBELET_CONFIG).unlink()
            time.sleep(10)
            assert not node.path(KUBELET_CONFIG).exists()

        node.path("/run/stopping").unlink()
        with node.running() as agent:
            assert node.condition("Available", wait=60)["reason"] == "Converged"

            stop_the_kubelet_between_passes(node, agent)
            time.sleep(290)
            assert not node.is_active("kubelet")
            assert node.condition("Progressing")["reason"] == "UnitStopped"

            wait_for(
                "the kubelet's return", lambda: node.is_active("kubelet"), seconds=60
            )
