"""The process that holds every stand-in: the cloud's HTTP server and the controllers."""

import json
import logging
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from . import openstack_api
from .cloud import Cloud
from .controllers import Controllers
from .controls import controls
from .settings import CLOUD_PORT, Json

CONTROLLERS = Controllers()

# By the first part of the path. A service answers None for 404.
SERVICES: dict[str, Callable[[Cloud, str, list[str], Json], Json | None]] = {
    "identity": openstack_api.keystone,
    "compute": openstack_api.nova,
    "image": openstack_api.glance,
    "volume": openstack_api.cinder,
    "network": openstack_api.neutron,
}


def route(method: str, url: str, body: Json) -> Json | None:
    service, *path = urlsplit(url).path.strip("/").split("/")
    if service == "lab":
        return controls(CONTROLLERS, method, path, body)
    if service not in SERVICES:
        return None

    with CONTROLLERS.cloud.lock:
        return SERVICES[service](CONTROLLERS.cloud, method, path, body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = route(self.command, self.path, json.loads(body or "{}"))

        if reply is None:
            logging.info("404 %s %s", self.command, self.path)
            self.send_response(404)
        elif "token" in reply:
            self.send_response(201)
            self.send_header("X-Subject-Token", "lab")
        else:
            self.send_response(200)

        text = json.dumps(reply or {}).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Only what is missing is logged."""


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    server = ThreadingHTTPServer(("127.0.0.1", CLOUD_PORT), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    CONTROLLERS.run()


if __name__ == "__main__":
    main()
