"""User data that installs one release on a machine's first boot, and refuses a download that is not that release."""

import hashlib
import json
import shlex
import urllib.parse
from pathlib import Path
from typing import NamedTuple

CONFIG = "/etc/plimsoll/plimsoll.toml"


class IgnitionTarget(NamedTuple):
    """Where a system can hold the binary, and the configuration that it starts with."""

    binary: str
    config: str


# Fedora CoreOS has a read-only /usr, but /usr/local is a link into /var.
COREOS = IgnitionTarget(
    binary="/usr/local/bin/plimsoll",
    config="# Magnum sets this node up. Add `manage = true` once it has.\n",
)
# On Flatcar /usr/local is read-only too.
FLATCAR = IgnitionTarget(
    binary="/opt/bin/plimsoll",
    config="manage = true\n\n[kubelet]\nwait_for_join = true\n",
)


def install_line(base_url: str, package: Path, command: str) -> str:
    """A line for the script below, which defines `fetch`."""
    digest = hashlib.sha256(package.read_bytes()).hexdigest()
    url = shlex.quote(f"{base_url}/{package.name}")
    return f"fetch {url} {digest} && {command} /var/tmp/plimsoll.package"


def cloud_init(base_url: str, deb: Path, rpm: Path) -> str:
    """For any image with dpkg or rpm. One that already has plimsoll downloads nothing."""
    return f"""\
#cloud-config
write_files:
  - path: {CONFIG}
    permissions: '0600'
    content: |
      # /usr/share/plimsoll/plimsoll.example.toml has every key.
      manage = true
      # Set this if kubeadm is to join the node.
      # kubelet.wait_for_join = true
runcmd:
  - |
    fetch() {{
      curl -fsSL --retry 10 -o /var/tmp/plimsoll.package "$1" &&
        echo "$2  /var/tmp/plimsoll.package" | sha256sum --check
    }}
    if command -v plimsoll; then
      echo 'plimsoll came with the image'
    elif command -v dpkg; then
      {install_line(base_url, deb, "dpkg --install")}
    else
      {install_line(base_url, rpm, "rpm --install")}
    fi && systemctl enable --now plimsoll
"""


def ignition(base_url: str, binary: Path, unit: str, target: IgnitionTarget) -> str:
    """In version 3.0.0, as Magnum's own is, so that the two can be merged."""
    digest = hashlib.sha512(binary.read_bytes()).hexdigest()
    download = {
        "source": f"{base_url}/{binary.name}",
        "verification": {"hash": f"sha512-{digest}"},
    }
    files = [
        {"path": target.binary, "mode": 0o755, "contents": download},
        {
            "path": CONFIG,
            "mode": 0o600,
            "contents": {"source": f"data:,{urllib.parse.quote(target.config)}"},
        },
    ]

    service = {
        "name": "plimsoll.service",
        "enabled": True,
        "contents": unit.replace("/usr/bin/plimsoll", target.binary),
    }

    document = {
        "ignition": {"version": "3.0.0"},
        "storage": {"files": files},
        "systemd": {"units": [service]},
    }
    return json.dumps(document, indent=1) + "\n"
