"""Puts releases in a guest, and gives the lines of a profile that declare them."""

from pathlib import Path

from node_lab import Guest, conda_package

STORE = "/opt/plimsoll"


def declare(guest: Guest, name: str, version: str, path: str) -> str:
    """For a file that the guest has."""
    sha256 = guest.output("sha256sum", path).split()[0]
    file = f'{{ url = "file://{path}", sha256 = "{sha256}" }}'
    return f'programs.{name} = {{ version = "{version}", x86_64 = {file} }}\n'


def from_conda(guest: Guest, name: str, version: str) -> str:
    """conda-forge's build of the kubelet or of runc."""
    package = "kubernetes-node" if name == "kubelet" else name
    binary = conda_package(f"{name}-{version}", name, f"{package}={version}")

    path = f"/srv/{name}-{version}"
    guest.install(binary, path)
    return declare(guest, name, version, path)


def script(guest: Guest, name: str, version: str, body: str = "exit 1") -> str:
    """A program that reports this version, and otherwise does what `body` says."""
    path = f"/srv/{name}-script"
    answer = f'[ "$1" = --version ] && exec echo {name} {version}'
    guest.write(path, f"#!/bin/sh\n{answer}\n{body}\n")
    return declare(guest, name, version, path)


def containerd_in(guest: Guest, directory: str) -> str:
    """An archive, laid out as its makers do, of the programs in a guest's directory."""
    version = guest.output(f"{directory}/containerd", "--version").split()[2]
    version = version.removeprefix("v").split("~")[0].split("+")[0]

    path = f"/srv/containerd-{version}.tar.gz"
    guest.run(
        f"tar -C {directory} --transform 's|^|bin/|' -I 'gzip -1' -cf {path} "
        "containerd containerd-shim-runc-v2 ctr"
    )
    return declare(guest, "containerd", version, path)


def put_containerd(guest: Guest, binary: Path, directory: str) -> None:
    """With the shim and the client that lie beside it."""
    for name in ("containerd", "containerd-shim-runc-v2", "ctr"):
        guest.put(binary.with_name(name), f"{directory}/{name}")


def running_file(guest: Guest, unit: str) -> str:
    """What the unit's main process runs. Empty while it has none."""
    pid = guest.unit_property(unit, "MainPID")
    return guest.run("readlink", f"/proc/{pid}/exe", check=False).stdout.strip()
