"""Makes bundles, signs them with minisign, and serves them over HTTPS."""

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


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class Shelf:
    """A node needs `ca` at CA_FILE, and `config()`."""

    def __init__(self, plimsoll: Path, directory: Path, port: int) -> None:
        self._plimsoll, self._directory, self.port = plimsoll, directory, port
        self._run("minisign", "-G", "-W", "-p", "key.pub", "-s", "key")
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -config /dev/null -subj /CN=shelf"
        names = "subjectAltName=IP:127.0.0.1"
        self._run("openssl", *request.split(), "-addext", names, "-keyout", "tls.key", "-out", "tls.crt")
        self.ca = (directory / "tls.crt").read_text()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(directory / "tls.crt", directory / "tls.key")

    def _run(self, *words: object) -> None:
        subprocess.run([str(word) for word in words], cwd=self._directory, check=True, capture_output=True)

    def config(self, port: int | None = None) -> str:
        key = (self._directory / "key.pub").read_text().splitlines()[1]
        url = f"https://127.0.0.1:{port or self.port}/bundle"
        return f'[bundle]\nurl = "{url}"\nca_file = "{CA_FILE}"\npublic_keys = ["{key}"]\npoll_seconds = 10\n'

    def publish(self, serial: int, profile: str) -> None:
        (self._directory / "site").mkdir(exist_ok=True)
        (self._directory / "site/profile.toml").write_text(profile)
        self._run(self._plimsoll, "bundle", "site", "next", "--serial", serial)
        self._run("minisign", "-S", "-s", "key", "-m", "next")
        for end in "", ".minisig":
            shutil.move(self._directory / f"next{end}", self._directory / f"bundle{end}")


@contextmanager
def serving_bundles(plimsoll: Path, directory: Path) -> Iterator[Shelf]:
    need_program("minisign")
    directory.mkdir()
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=str(directory))
    ) as server:
        shelf = Shelf(plimsoll, directory, server.server_port)
        server.socket = shelf.tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield shelf
        finally:
            server.shutdown()


def pods(count: int) -> str:
    return f"[kubelet.config]\nmaxPods = {count}\n"
