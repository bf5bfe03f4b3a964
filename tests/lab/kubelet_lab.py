"""Asks a real kubelet, and `plimsoll check`, about the same files and flags.

The kubelet runs unprivileged, with no network, and with a runtime endpoint at which
nothing listens. It validates its configuration before it dials that, so one that fails
to dial has accepted all that it can judge without a runtime.
"""

import functools
import json
import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from node_lab import DOWNLOADS, REPOSITORY

RELEASES = ["1.29.4", "1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3"]
NEWEST = RELEASES[-1]

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
CONFIG = "/var/lib/kubelet/config.yaml"
KUBECONFIG = "/etc/kubernetes/kubelet.conf"
CLIENT_CA = "/etc/kubernetes/pki/ca.crt"
UNIT = "/etc/systemd/system/kubelet.service"
# A row's paths lie under these, which the kubelet is given in a scratch directory.
NODE_DIRECTORIES = re.compile(r"/etc/kubernetes|/var/lib/kubelet")

NOBODY = 65534
DIAL_FAILED = "validate service connection"

KUBECONFIG_TEXT = """\
apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: lab, user: {token: none}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
current-context: lab
"""
# Eight CPUs, and two NUMA nodes of 8 GiB.
MACHINE = {
    "/proc/meminfo": "MemTotal: 16777216 kB\nSwapTotal: 0 kB\n",
    "/sys/devices/system/cpu/online": "0-7\n",
    "/sys/devices/system/node/node0/meminfo": "Node 0 MemTotal: 8388608 kB\n",
    "/sys/devices/system/node/node1/meminfo": "Node 1 MemTotal: 8388608 kB\n",
    "/sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory hugetlb pids\n",
}


@dataclass
class Row:
    """One way to start a kubelet."""

    name: str
    # The keys of its file, below the header; or else all of that file.
    config: str = ""
    whole_file: str | None = None
    has_file: bool = True
    flags: str = ""
    files: dict[str, str] = field(default_factory=dict)
    # What differs from MACHINE.
    sysroot: dict[str, str] = field(default_factory=dict)
    # Whether the newest kubelet exits on it.
    refused: bool = False
    # The kubelet judges it only after it has reached its runtime.
    late: bool = False
    # Releases disagree about it.
    by_release: bool = False

    def node_files(self) -> dict[str, str]:
        config = self.whole_file or f"{HEADER}{self.config}\n"
        certificate, _ = key_pair()
        usual = {CONFIG: config, KUBECONFIG: KUBECONFIG_TEXT, CLIENT_CA: certificate}
        return usual | self.files

    def command_line(self) -> str:
        config = f"--config={CONFIG} " if self.has_file else ""
        return f"{config}--kubeconfig={KUBECONFIG} {self.flags}"


def written_rows() -> list[Row]:
    lines = (Path(__file__).parent / "kubelet-rules.jsonl").read_text().splitlines()
    return [Row(**json.loads(line)) for line in lines]


@functools.cache
def kubelet_binary(release: str) -> Path:
    """Downloads it, the first time."""
    directory = DOWNLOADS / "kubelets" / release
    install = 'source image/common.sh; conda_install "$1" kubelet --no-deps "$2"'
    package = f"kubernetes-node={release}"
    subprocess.run(
        ["bash", "-ec", install, "-", directory, package], cwd=REPOSITORY, check=True
    )
    return directory / "bin/kubelet"


@functools.cache
def key_pair() -> tuple[str, str]:
    """A certificate and its key, which spare each kubelet the making of its own."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    request += " -subj /CN=lab -keyout - -out -"
    both = subprocess.run(request.split(), capture_output=True, text=True, check=True)

    key, marker, certificate = both.stdout.partition("-----BEGIN CERTIFICATE")
    return marker + certificate, key


def write_tree(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def run_kubelet(release: str, arguments: list[str]) -> str:
    """All that it prints before it exits."""
    confine = ["unshare", "--user", "--net"]
    if os.geteuid() == 0:
        confine = ["unshare", "--net", f"--setuid={NOBODY}", f"--setgid={NOBODY}"]

    # By descriptor, since that user cannot enter the directory of downloads.
    with kubelet_binary(release).open("rb") as binary:
        done = subprocess.run(
            [*confine, f"/proc/self/fd/{binary.fileno()}", *arguments],
            pass_fds=[binary.fileno()],
            env={"PATH": os.environ["PATH"]},
            cwd="/",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=300,
        )
    return done.stdout


def kubelet_refusal(release: str, row: Row) -> str | None:
    """What the kubelet says against the row, or None if it goes on to its runtime."""
    with tempfile.TemporaryDirectory() as root:

        def moved(text: str) -> str:
            return NODE_DIRECTORIES.sub(lambda found: root + found[0], text)

        certificate, key = key_pair()
        files = {name: moved(text) for name, text in row.node_files().items()}
        files |= {"/pki/kubelet.crt": certificate, "/pki/kubelet.key": key}
        write_tree(Path(root), files)
        if os.geteuid() == 0:
            for path in [Path(root), *Path(root).rglob("*")]:
                os.chown(path, NOBODY, NOBODY)

        confined = [
            f"--container-runtime-endpoint=unix://{root}/none.sock",
            f"--cert-dir={root}/pki",
            f"--root-dir={root}/var/lib/kubelet",
        ]
        output = run_kubelet(release, confined + shlex.split(moved(row.command_line())))

    if DIAL_FAILED in output:
        return None
    causes = re.findall(r"^(?:panic: |Error: |.*command failed).*", output, re.M)
    assert causes, f"the kubelet ended for no known reason:\n{output}"
    return str(causes[0])[:400]


def check_errors(plimsoll: Path, release: str | None, row: Row) -> list[str]:
    """The errors that `check` finds in the row."""
    with tempfile.TemporaryDirectory() as folder:
        root, sysroot = Path(folder, "root"), Path(folder, "sysroot")
        unit = f"[Service]\nExecStart=/usr/bin/kubelet {row.command_line()}\n"
        runtime = {"/etc/containerd/config.toml": "version = 2\n"}
        write_tree(root, row.node_files() | runtime | {UNIT: unit})
        write_tree(sysroot, MACHINE | row.sysroot)

        command = [f"{plimsoll}", "check", f"--root={root}", f"--sysroot={sysroot}"]
        command += ["--output=json", "--containerd-version=2.1.9"]
        if release:
            command.append(f"--kubelet-version={release}")
        done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode in (0, 2), done.stdout + done.stderr
    findings = json.loads(done.stdout)["findings"]

    # No runtime is started here for the kubelet's driver to disagree with.
    return [
        finding["message"]
        for finding in findings
        if finding["severity"] == "error" and finding["code"] != "CgroupDriverMismatch"
    ]
