"""The workers that the manual's transcripts are made on, where a chroot is enough."""

import shutil
from pathlib import Path

from chroot_lab import ChrootNode
from node_lab import NODES, REPOSITORY, Kube, execute

# Four CPUs and 16 GiB.
SYSROOT = REPOSITORY / "tests/fixtures/format-1/sysroot"
DECLARED_KUBELET = "/opt/plimsoll/kubelet/current/bin/kubelet"


def give_known_hardware(node: ChrootNode, memory_gib: int = 16) -> None:
    """In place of this machine's, so that a transcript is the same everywhere."""
    for directory in ("block", "bus", "class", "devices", "fs", "kernel"):
        shutil.rmtree(node.path(f"/sys/{directory}"), ignore_errors=True)
    for file in ("cpuinfo", "swaps"):
        node.path(f"/proc/{file}").unlink(missing_ok=True)

    shutil.copytree(SYSROOT, node.root, dirs_exist_ok=True)
    node.write("/proc/meminfo", f"MemTotal: {memory_gib << 20} kB\n")


def offer_kubelet(directory: Path, version: str) -> None:
    """Puts a script there that stands in for this release."""
    script = f"#!/bin/sh\necho Kubernetes v{version}\n"
    (directory / f"kubelet-{version}").write_text(script)


def report_kubelet_version(kube: Kube, node: ChrootNode) -> None:
    """Writes the version of the kubelet in use on the Node, as a real one does."""
    program = node.path(DECLARED_KUBELET)
    if not program.exists():
        program = node.path("/usr/bin/kubelet")

    version = execute(program, "--version").stdout.split()[-1]
    status = {"status": {"nodeInfo": {"kubeletVersion": version}}}
    kube.request("PATCH", f"{NODES}/{node.root.name}/status", status)
