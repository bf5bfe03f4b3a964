#!/usr/bin/env python3
"""Compile SLS files with plimsoll and with real Salt, and compare their low states.

    VENV/bin/python formula.py --bin PATH FILE_ROOT SLS...

Nothing is applied, but a template may run commands. Both get the same grains and an empty pillar.
"""

from __future__ import annotations

import argparse
import difflib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from real_salt import Json, RealSalt

COMMON = {"id": "node", "kernel": "Linux", "kernelrelease": "6.1.0", "shell": "/bin/sh"}
HOSTS: list[Json] = [
    {"os": "Debian", "os_family": "Debian", "osfinger": "Debian-12", "oscodename": "bookworm",
     "osrelease": "12", "osmajorrelease": 12, "osarch": "amd64", "cpuarch": "x86_64"},
    {"os": "Rocky", "os_family": "RedHat", "osfinger": "Rocky Linux-9", "oscodename": "Blue Onyx",
     "osrelease": "9.4", "osmajorrelease": 9, "osarch": "aarch64", "cpuarch": "aarch64"},
]  # fmt: skip


def comparable(low: list[Any]) -> list[str]:
    """Errors are worded differently, so all that is compared is that there are some."""
    if any(isinstance(item, str) for item in low):
        return ["does not compile"]
    return json.dumps(low, indent=1, sort_keys=True).splitlines()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True, metavar="PATH")
    parser.add_argument("root", type=Path, metavar="FILE_ROOT")
    parser.add_argument("names", nargs="+", metavar="SLS")
    args = parser.parse_args()
    failures = 0
    for host in HOSTS:
        grains = {**COMMON, **host}
        with tempfile.TemporaryDirectory(prefix="formula-") as scratch:
            salt = RealSalt(args.root.resolve(), Path(scratch), grains)
            for sls in args.names:
                flags = ["--file-root", str(args.root), "--grains", json.dumps(grains)]
                command = [args.bin, "apply", sls, *flags, "--low-state", "--output", "json"]
                done = subprocess.run(command, capture_output=True, check=False, timeout=60)
                ours, theirs = json.loads(done.stdout)["local"], salt.low_state(sls)
                sides = comparable(theirs), comparable(ours)
                diff = list(difflib.unified_diff(*sides, "Salt", "plimsoll", lineterm=""))
                failures += bool(diff)
                size = f"{len(theirs)} states" if len(sides[0]) > 1 or not theirs else sides[0][0]
                print(f"{'FAIL' if diff else 'ok  '} {sls} on {host['os']}: {size}", *diff, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
