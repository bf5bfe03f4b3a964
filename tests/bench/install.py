#!/usr/bin/env python3
"""Measures the peak memory of installing a 200 MB archive, beside that of tar.

usage: tests/bench/install.py PLIMSOLL

It needs GNU time. The archive is served on loopback, and goes into an offline root.
"""

import functools
import hashlib
import http.server
import os
import platform
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

MEGABYTES = 200


def make_archive(directory: Path) -> Path:
    """Its one program does not compress."""
    program = directory / "bin/containerd"
    program.parent.mkdir()
    program.write_bytes(b"#!/bin/sh\n" + os.urandom(MEGABYTES * 1_000_000))
    program.chmod(0o755)

    archive = directory / "containerd.tar.gz"
    pack = ["tar", "-I", "gzip -1", "-cf", archive.name, "bin"]
    subprocess.run(pack, cwd=directory, check=True)
    return archive


def measure(name: str, argv: list[str], directory: Path) -> None:
    timed = ["time", "--format=%M %U %S", "--output=usage", *argv]
    subprocess.run(timed, cwd=directory, check=True, stdout=subprocess.DEVNULL)

    peak_kib, user, system = map(float, (directory / "usage").read_text().split())
    print(f"{name:40} {peak_kib / 1024:5.1f} MiB  {user + system:5.1f} s of CPU")


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        archive = make_archive(directory)
        sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()

        handler = functools.partial(
            http.server.SimpleHTTPRequestHandler, directory=scratch
        )
        server = http.server.HTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()

        url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
        (directory / "plimsoll.toml").write_text(
            '[programs.containerd]\nversion = "2.3.4"\n'
            f'{platform.machine()} = {{ url = "{url}", sha256 = "{sha256}" }}\n'
        )

        apply = ["apply", "--root=root", "--config=plimsoll.toml"]
        measure(
            "plimsoll fetches, checks and unpacks it",
            [os.path.abspath(binary), *apply],
            directory,
        )
        measure("tar unpacks it", ["tar", "-xzf", archive.name], directory)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
