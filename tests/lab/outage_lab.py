"""Stands between an agent and its peers, and makes them down, slow or failing."""

import http.server
import json
import math
import select
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

from node_lab import free_port

Condition = Literal["well", "down", "slow", "failing"]
UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True


class Relay:
    """The way to one peer. Nothing listens on `port` outside of `being`."""

    def __init__(self, peer_port: int, tls: ssl.SSLContext | None = None) -> None:
        """With `tls`, it speaks TLS when it answers in the peer's place."""
        self.port = free_port()
        self._peer_port = peer_port
        self._tls = tls
        # As a load balancer, it cuts a connection that has been quiet for this long.
        self.idle_seconds = math.inf

    @contextmanager
    def being(self, condition: Condition) -> Iterator[None]:
        """Treats every connection in this way, and ends them all afterwards."""
        if condition == "down":
            yield
            return

        ended = threading.Event()

        def handle(client: socket.socket, *_: object) -> Any:
            if condition == "well":
                self._pass_on(client, ended)
            elif condition == "slow":
                ended.wait()
            else:
                self._answer_unavailable(client)

        with _Listener(("127.0.0.1", self.port), handle) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                ended.set()
                server.shutdown()

    def _pass_on(self, client: socket.socket, ended: threading.Event) -> None:
        with (
            socket.create_connection(("127.0.0.1", self._peer_port)) as peer,
            suppress(OSError),
        ):
            cut_at = time.monotonic() + self.idle_seconds
            while not ended.is_set() and time.monotonic() < cut_at:
                readable, _, _ = select.select([client, peer], [], [], 0.2)
                for source in readable:
                    data = source.recv(1 << 16)
                    if not data:
                        return
                    destination = peer if source is client else client
                    destination.sendall(data)
                    cut_at = time.monotonic() + self.idle_seconds

    def _answer_unavailable(self, client: socket.socket) -> None:
        with suppress(OSError):
            if self._tls:
                client = self._tls.wrap_socket(client, server_side=True)
            with client:
                client.recv(1 << 16)
                client.sendall(UNAVAILABLE)


@contextmanager
def all_being(relays: list[Relay], condition: Condition) -> Iterator[None]:
    """As `Relay.being`, for each."""
    with ExitStack() as cleanup:
        for relay in relays:
            cleanup.enter_context(relay.being(condition))
        yield


class FakeHeat(http.server.HTTPServer):
    """Polled and signalled by signed URL. It lists one deployment."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _HeatHandler)
        # The id of the deployment that it lists.
        self.deployment = "join"
        self.inputs: dict[str, str] = {}
        # The deployment and the status code of each signal.
        self.answers: list[tuple[str, int]] = []


class _HeatHandler(http.server.BaseHTTPRequestHandler):
    server: FakeHeat

    def do_GET(self) -> None:
        signal_url = f"http://{self.headers['Host']}/{self.server.deployment}"
        inputs = {"deploy_signal_id": signal_url, **self.server.inputs}
        deployment = {
            "id": self.server.deployment,
            "group": "plimsoll",
            "inputs": [{"name": name, "value": inputs[name]} for name in inputs],
        }
        self._reply({"deployments": [deployment]})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answers.append((self.path[1:], body["deploy_status_code"]))
        self._reply(None)

    def _reply(self, body: object) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
