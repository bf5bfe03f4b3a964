"""Stands before a real API server, and spoils its watches and, if asked, its cache."""

import http.server
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from node_lab import Kube

WatchFault = Literal["silent", "forbidden", "expired"]
EXPIRED = {
    "type": "ERROR",
    "object": {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410},
}


class WatchSpoiler(http.server.ThreadingHTTPServer):
    """Passes every other request on, with an administrator's rights."""

    def __init__(self, kube: Kube, fault: WatchFault, kubeconfig: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.kube = kube
        self.fault = fault
        self.kubeconfig = kubeconfig
        self.watches = 0
        self.refuses_patches = False
        # Annotations that a Node has only when it is read from the cache.
        self.stale_annotations: dict[str, str] = {}
        self.stale_reads = 0
        self.closing = threading.Event()

        cluster = {"server": f"http://127.0.0.1:{self.server_port}"}
        config = {
            "current-context": "a",
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": {}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        }
        kubeconfig.write_text(json.dumps(config))


class _Handler(http.server.BaseHTTPRequestHandler):
    server: WatchSpoiler

    def _handle(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "watch=true" in self.path:
            self._spoil_watch()
        elif self.command == "PATCH" and self.server.refuses_patches:
            self._reply(503, {})
        else:
            self._pass_on(json.loads(body) if body else None)

    do_GET = do_POST = do_PUT = do_PATCH = _handle

    def _spoil_watch(self) -> None:
        self.server.watches += 1
        match self.server.fault:
            case "forbidden":
                self._reply(403, {})
            case "expired":
                self._reply(200, EXPIRED)
            case "silent":
                self.send_response_only(200)
                self.end_headers()
                self.server.closing.wait()

    def _pass_on(self, body: object) -> None:
        kind = self.headers.get("Content-Type", "").removeprefix("application/")
        answer = self.server.kube.request(self.command, self.path, body, kind)

        stale = self.server.stale_annotations
        if stale and self.path.endswith("?resourceVersion=0"):
            answer["metadata"]["annotations"] |= stale
            self.server.stale_reads += 1
        self._reply(200 if answer else 404, answer or {})

    def _reply(self, status: int, body: object) -> None:
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")


@contextmanager
def spoiling_watches(
    kube: Kube, fault: WatchFault, directory: Path
) -> Iterator[WatchSpoiler]:
    """Its `kubeconfig` leads through it."""
    with WatchSpoiler(kube, fault, directory / "spoiled.conf") as spoiler:
        threading.Thread(target=spoiler.serve_forever, daemon=True).start()
        try:
            yield spoiler
        finally:
            spoiler.closing.set()
            spoiler.shutdown()
