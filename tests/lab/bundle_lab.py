"""Makes bundles, signs them with minisign, and serves them over HTTPS."""

import base64
import functools
import http.server
import shutil
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from node_lab import need_program

CA_FILE = "/etc/plimsoll/bundle-ca.crt"
NEW_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -config /dev/null"
).split()


class _QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class BundleServer:
    """Holds one signed bundle. A node needs `config()`, and `ca` at CA_FILE."""

    def __init__(self, plimsoll: Path, directory: Path, port: int) -> None:
        self._plimsoll = plimsoll
        self._directory = directory
        self.port = port

        self._run("minisign", "-G", "-W", "-p", "key.pub", "-s", "key")
        self.public_key = (directory / "key.pub").read_text().splitlines()[1]

        subject = ["-subj", "/CN=bundles", "-addext", "subjectAltName=IP:127.0.0.1"]
        self._run(*NEW_CERTIFICATE, *subject, "-keyout", "tls.key", "-out", "tls.crt")
        self.ca = (directory / "tls.crt").read_text()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(directory / "tls.crt", directory / "tls.key")

    def _run(self, *words: object) -> None:
        argv = [str(word) for word in words]
        subprocess.run(argv, cwd=self._directory, check=True, capture_output=True)

    def config(self, port: int | None = None) -> str:
        """The `[bundle]` table. `port` is for a relay that stands in between."""
        return (
            "[bundle]\n"
            f'url = "https://127.0.0.1:{port or self.port}/bundle"\n'
            f'ca_file = "{CA_FILE}"\n'
            f'public_keys = ["{self.public_key}"]\n'
            "poll_seconds = 10\n"
        )

    def publish(self, serial: int, profile: str, top_file: str = "") -> None:
        """Replaces the bundle with one that holds this profile, and perhaps a Salt tree."""
        site = self._directory / "site"
        shutil.rmtree(site, ignore_errors=True)
        site.mkdir()
        (site / "profile.toml").write_text(profile)
        if top_file:
            (site / "salt").mkdir()
            (site / "salt/top.sls").write_text(top_file)

        self._run(self._plimsoll, "bundle", "site", "next", "--serial", serial)
        self._run("minisign", "-S", "-s", "key", "-m", "next")

        # The signature last, because it is what agents poll.
        for suffix in "", ".minisig":
            shutil.move(
                self._directory / f"next{suffix}", self._directory / f"bundle{suffix}"
            )

    def as_heat_inputs(self) -> dict[str, str]:
        """The inputs with which a deployment brings the same bundle."""
        packed = (self._directory / "bundle").read_bytes()
        return {
            "bundle": base64.b64encode(packed).decode(),
            "bundle_signature": (self._directory / "bundle.minisig").read_text(),
        }


@contextmanager
def serving_bundles(plimsoll: Path, directory: Path) -> Iterator[BundleServer]:
    """Serves `directory`, which it makes, on a free port of loopback."""
    need_program("minisign")
    directory.mkdir()

    handler = functools.partial(_QuietHandler, directory=str(directory))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        bundles = BundleServer(plimsoll, directory, server.server_port)
        server.socket = bundles.tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield bundles
        finally:
            server.shutdown()


def max_pods(count: int) -> str:
    """A profile that sets `maxPods`. Lines added to it are keys of the kubelet too."""
    return f"[kubelet.config]\nmaxPods = {count}\n"
