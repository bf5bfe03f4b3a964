"""The agent while its peers are down, slow or failing, and while its machine is not to be touched."""

import http.server
import json
import select
import signal
import socket
import socketserver
import ssl
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
from agent_lab import KUBELET_CONFIG
from bundle_lab import CA_FILE, pods
from chroot_lab import ChrootNode
from node_lab import free_port, wait_for

pytestmark = pytest.mark.lab

UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Link:
    """The way to one peer. Nothing listens on it outside of `being`."""

    def __init__(self, peer_port, tls=None):
        self.port, self.peer_port, self.tls = free_port(), peer_port, tls

    @contextmanager
    def being(self, condition):
        ended = threading.Event()
        with ExitStack() as cleanup:
            if condition != "down":
                handle = getattr(self, condition)
                server = cleanup.enter_context(
                    Relay(("127.0.0.1", self.port), lambda client, *_: handle(client, ended))
                )
                threading.Thread(target=server.serve_forever, daemon=True).start()
                cleanup.callback(server.shutdown)
                cleanup.callback(ended.set)
            yield

    def well(self, client, ended):
        with socket.create_connection(("127.0.0.1", self.peer_port)) as peer, suppress(OSError):
            while not ended.is_set():
                for source in select.select([client, peer], [], [], 0.2)[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (peer if source is client else client).sendall(data)

    def slow(self, _client, ended):
        ended.wait()

    def failing(self, client, _ended):
        with suppress(OSError), self.tls.wrap_socket(client, server_side=True) if self.tls else client as stream:
            stream.recv(1 << 16)
            stream.sendall(UNAVAILABLE)


class Relay(socketserver.ThreadingTCPServer):
    allow_reuse_address = True


class Heat(http.server.BaseHTTPRequestHandler):
    """Polled and signalled by signed URL. It lists the server's `deployment`."""

    def do_GET(self):
        inputs = [{"name": "deploy_signal_id", "value": f"http://{self.headers['Host']}/{self.server.deployment}"}]
        self.reply({"deployments": [{"id": self.server.deployment, "group": "plimsoll", "inputs": inputs}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answers.append((self.path[1:], body["deploy_status_code"]))
        self.reply(None)

    def reply(self, body):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def heat():
    with http.server.HTTPServer(("127.0.0.1", 0), Heat) as server:
        server.deployment, server.answers = "join", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def all_being(links, condition):
    with ExitStack() as cleanup:
        for link in links:
            cleanup.enter_context(link.being(condition))
        yield


def is_repaired(node):
    wanted = node.path(KUBELET_CONFIG).read_text()
    node.path(KUBELET_CONFIG).unlink()
    wait_for("the repair", lambda: node.path(KUBELET_CONFIG).exists() and not node.is_changing(), 30, 0.2)
    return node.path(KUBELET_CONFIG).read_text() == wanted and node.is_active("kubelet")


def test_the_node_stays_converged_through_each_kind_of_outage(plimsoll, kube, shelf, heat, tmp_path):
    api_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    api_tls.load_cert_chain(kube.directory / "server.crt", kube.directory / "server.key")
    links = [Link(heat.server_port), Link(kube.port, api_tls), Link(shelf.port, shelf.tls)]
    to_heat, to_api, to_shelf = (link.port for link in links)
    config = 'manage = true\ncapacity.kubeconfig = "/node.conf"\nheat.poll_seconds = 5\n' + shelf.config(to_shelf)
    node = ChrootNode(plimsoll, tmp_path / "node", config)
    node.write("/node.conf", kube.node_kubeconfig("n", False).replace(kube.url, f"https://127.0.0.1:{to_api}"))
    node.write("/etc/os-collect-config.conf", f"[request]\nmetadata_url = http://127.0.0.1:{to_heat}/metadata\n")
    node.write(CA_FILE, shelf.ca)
    kube.request("POST", "/api/v1/nodes", {"metadata": {"name": "n"}})

    def has_caught_up(count):
        said = node.condition("Available")["message"]
        on_node = kube.condition("PlimsollAvailable", "n").get("message")
        is_idle = node.condition("Progressing")["status"] == "False"
        has_bundle = f"maxPods: {count}" in node.path(KUBELET_CONFIG).read_text()
        return is_idle and has_bundle and said == on_node and (heat.deployment, 0) in heat.answers

    def names_every_peer():
        said = node.condition("Progressing")["message"]
        return all(f"127.0.0.1:{link.port}" in said for link in links) and said

    shelf.publish(1, pods(1))
    with node.answering(), node.running() as agent:
        with all_being(links, "well"):
            wait_for("the agent's socket", node.socket.exists)
            wait_for("the first convergence", lambda: has_caught_up(1))
        for serial, (condition, cause) in enumerate({"down": "refused", "slow": " s", "failing": "503"}.items(), 2):
            with all_being(links, condition):
                heat.deployment = condition
                shelf.publish(serial, pods(serial))
                said = wait_for(f"the status to name what is {condition}", names_every_peer)
                print(said)
                assert said.count(cause) >= 3 and node.condition("Available")["status"] == "True"
                assert is_repaired(node)
            with all_being(links, "well"):
                wait_for("the recovery", lambda serial=serial: has_caught_up(serial))
        assert agent.poll() is None
    assert heat.answers == [(deployment, 0) for deployment in ("join", "down", "slow", "failing")]


def test_nothing_is_repaired_in_a_shutdown_nor_for_five_minutes_after_a_clean_stop(plimsoll, tmp_path):
    node = ChrootNode(plimsoll, tmp_path / "node", "manage = true\nagent.pass_interval_seconds = 5\n")
    with node.answering():
        with node.running():
            node.condition("Available", wait=60)
            node.write("/run/stopping", "")
            wait_for("the hold", lambda: node.condition("Progressing")["reason"] == "ShuttingDown")
            node.path(KUBELET_CONFIG).unlink()
            time.sleep(10)
            assert not node.path(KUBELET_CONFIG).exists()

        node.path("/run/stopping").unlink()
        with node.running() as agent:
            assert node.condition("Available", wait=60)["reason"] == "Converged"
            # Between passes, or the one in hand would start the kubelet again.
            children = f"/proc/{agent.pid}/task/{agent.pid}/children"
            wait_for("an idle moment", lambda: not open(children).read(), interval=0.05)  # noqa: SIM115
            agent.send_signal(signal.SIGSTOP)
            node.write("/run/units/kubelet.service", "inactive 0\n")
            agent.send_signal(signal.SIGCONT)
            time.sleep(290)
            assert not node.is_active("kubelet") and node.condition("Progressing")["reason"] == "UnitStopped"
            wait_for("the kubelet's return", lambda: node.is_active("kubelet"), seconds=60)
