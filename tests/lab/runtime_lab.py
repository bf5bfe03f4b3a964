"""Asks real releases of containerd and dockerd, and plimsoll, about the same files.

The programs are unpacked from Debian's packages. They only validate: they run
unprivileged and with no network, and start no daemon.
"""

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from kubelet_lab import NOBODY, write_tree
from node_lab import DOWNLOADS, Completed, execute

# Debian 13 has containerd 1.7 and Docker 26. Testing has containerd 2 and a later
# Docker, and moves, so each program is asked for its version.
SUITES = ["trixie", "testing"]
MAIN_FILE = "/etc/containerd/config.toml"

T = TypeVar("T")
U = TypeVar("U")
Table = dict[str, Any]


def on_every_core(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def debian_mirror() -> str:
    """From this machine's own sources."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"]
    for uri in execute(*listing).stdout.split():
        if uri.rstrip("/").endswith("/debian"):
            return uri
    raise AssertionError("apt knows no Debian mirror")


@functools.cache
def unpacked(suite: str) -> Path:
    """The files of both packages. Downloads them, the first time."""
    directory = DOWNLOADS / "runtimes" / suite
    if directory.exists():
        return directory

    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        source = f"deb [signed-by={keyring} target=Packages] {debian_mirror()}"
        write_tree(Path(scratch), {"sources.list": f"{source} {suite} main\n"})
        Path(scratch, "lists/partial").mkdir(parents=True)

        # An apt of its own, which leaves the machine's lists alone.
        apt = ["env", f"--chdir={scratch}", "apt-get", "-qq", "--error-on=any"]
        for option in [
            f"Dir::Etc::SourceList={scratch}/sources.list",
            "Dir::Etc::SourceParts=/dev/null",
            f"Dir::State::Lists={scratch}/lists",
            "Dir::State::Status=/dev/null",
            f"Dir::Cache={scratch}",
        ]:
            apt += ["-o", option]
        execute(*apt, "update")
        apt.remove("--error-on=any")
        execute(*apt, "download", "containerd", "docker.io")

        for package in Path(scratch).glob("*.deb"):
            execute("dpkg-deb", "--extract", package, f"{scratch}/files")
        shutil.move(f"{scratch}/files", directory)
    return directory


@dataclass(frozen=True)
class Runtime:
    """One release of containerd or dockerd."""

    binary: Path

    def run(self, *arguments: str) -> Completed:
        confine = ["unshare", "--user", "--net"]
        if os.geteuid() == 0:
            confine = ["unshare", "--net", f"--setuid={NOBODY}", f"--setgid={NOBODY}"]

        # By descriptor, since that user cannot enter the directory of downloads.
        with self.binary.open("rb") as binary:
            return subprocess.run(
                [*confine, f"/proc/self/fd/{binary.fileno()}", *arguments],
                pass_fds=[binary.fileno()],
                env={"PATH": os.environ["PATH"], "HOME": "/nonexistent"},
                cwd="/",
                capture_output=True,
                text=True,
                timeout=300,
            )

    @functools.cached_property
    def version(self) -> str:
        printed = self.run("--version")
        found = re.search(r"\d+\.\d+\.\d+", printed.stdout)
        assert found, f"{self.binary} does not run here: {printed.stderr}"
        return found[0]

    @property
    def release(self) -> tuple[int, ...]:
        """Major and minor."""
        return tuple(int(part) for part in self.version.split(".")[:2])

    @property
    def newest_layout(self) -> int:
        return 2 if self.release < (2, 0) else 3 if self.release < (2, 3) else 4

    def dump(self, root: Path, main: str = MAIN_FILE) -> Table | None:
        """containerd's merged configuration, or None if it refuses the files."""
        done = self.run("--config", f"{root}{main}", "config", "dump")
        return tomllib.loads(done.stdout) if done.returncode == 0 else None


def containerd_sources() -> list[str]:
    """Debian's suites, and the path of the further containerd that $CONTAINERD names."""
    further = os.environ.get("CONTAINERD")
    return SUITES + ([os.path.abspath(further)] if further else [])


@functools.cache
def containerd_from(source: str) -> Runtime:
    if source in SUITES:
        return Runtime(unpacked(source) / "usr/bin/containerd")
    return Runtime(Path(source))


@functools.cache
def dockerd_from(suite: str) -> Runtime:
    return Runtime(next(unpacked(suite).glob("usr/*bin/dockerd")))


@contextmanager
def node_root(files: dict[str, str]) -> Iterator[Path]:
    """An offline root with these files, which every user may read."""
    with tempfile.TemporaryDirectory() as folder:
        write_tree(Path(folder), files)
        execute("chmod", "-R", "a+rX", folder)
        yield Path(folder)


def ask(plimsoll: Path, root: Path, *words: str) -> Table:
    done = execute(plimsoll, *words, f"--root={root}", "--output=json", check=False)
    assert done.returncode in (0, 2), done.stdout + done.stderr
    return dict(json.loads(done.stdout))


def check_errors(plimsoll: Path, root: Path, version_flag: str) -> list[Table]:
    findings = ask(plimsoll, root, "check", version_flag)["findings"]
    return [finding for finding in findings if finding["severity"] == "error"]
