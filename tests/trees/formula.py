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

NO_COMPILE = "does not compile"
COMMON = {"id": "node", "kernel": "Linux", "kernelrelease": "6.1.0", "shell": "/bin/sh"}
HOSTS: list[Json] = [
    {
        "os": "Debian",
        "os_family": "Debian",
        "osfinger": "Debian-12",
        "oscodename": "bookworm",
        "osrelease": "12",
        "osmajorrelease": 12,
        "osarch": "amd64",
        "cpuarch": "x86_64",
    },
    {
        "os": "Rocky",
        "os_family": "RedHat",
        "osfinger": "Rocky Linux-9",
        "oscodename": "Blue Onyx",
        "osrelease": "9.4",
        "osmajorrelease": 9,
        "osarch": "aarch64",
        "cpuarch": "aarch64",
    },
]


def comparable(low: list[Any]) -> list[str]:
    """Errors are worded differently, so all that is compared is that there are some."""
    if any(isinstance(item, str) for item in low):
        return [NO_COMPILE]
    return json.dumps(low, indent=1, sort_keys=True).splitlines()


def compile_with_product(program: str, root: Path, sls: str, grains: Json) -> Any:
    flags = ["--file-root", str(root), "--grains", json.dumps(grains)]
    command = [program, "apply", sls, *flags, "--low-state", "--output", "json"]
    done = subprocess.run(command, capture_output=True, check=False, timeout=60)
    return json.loads(done.stdout)["local"]


def report(label: str, theirs: list[Any], ours: list[Any]) -> bool:
    """Print how the two low states differ, and say whether they agree."""
    expected = comparable(theirs)
    diff = list(
        difflib.unified_diff(
            expected, comparable(ours), "Salt", "plimsoll", lineterm=""
        )
    )

    size = NO_COMPILE if expected == [NO_COMPILE] else f"{len(theirs)} states"
    print(f"{'FAIL' if diff else 'ok  '} {label}: {size}", *diff, sep="\n")
    return not diff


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
                ours = compile_with_product(args.bin, args.root, sls, grains)
                if not report(f"{sls} on {host['os']}", salt.low_state(sls), ours):
                    failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
