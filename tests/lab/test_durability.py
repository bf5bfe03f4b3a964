"""Replays a real pass's system calls against a disk that loses whatever was not synced."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.lab

CALL = re.compile(r"^(?:\d+ +)?(\w+)\((.*)\) += \d+")
# An open file, an open directory with a name in it, or a path alone.
PATH = re.compile(r'<([^>]*)>(?:, "([^"]*)")?|"([^"]*)"')


def trace(plimsoll, root, log):
    """Each successful call that changes or syncs something under the root, with its paths."""
    if not shutil.which("strace"):
        subprocess.run("apt-get -q update && apt-get -qy install strace", shell=True, check=True)
    calls = "trace=write,fsync,rename,renameat,renameat2,mkdir,mkdirat"
    command = ["strace", "-fys0", "-o", log, "-e", calls, plimsoll, "run", "--once", "--root", root]
    subprocess.run(command, check=True, capture_output=True)
    for match in filter(None, map(CALL.match, log.read_text().splitlines())):
        paths = [path for parts in PATH.findall(match[2]) if (path := Path(*parts)).is_relative_to(root)]
        if paths:
            yield match[1], paths


def test_a_power_cut_after_any_call_loses_at_most_the_write_in_hand(plimsoll, tmp_path):
    root = tmp_path / "node"
    config = root / "etc/plimsoll/plimsoll.toml"
    config.parent.mkdir(parents=True)
    (root / "var/lib/plimsoll").mkdir(parents=True)
    unsynced_data, unsynced_directories, replaced = set(), set(), []
    for profile in ("", "kubelet.config.maxPods = 20\nruntime.sandbox_image = 'pause'"):
        config.write_text(profile)
        for call, paths in trace(plimsoll, root, tmp_path / "trace"):
            if call == "write":
                assert paths[0].name.endswith(".plimsoll-new"), "a file in use is never written in place"
                unsynced_data.add(paths[0])
            elif call == "fsync":
                unsynced_data.discard(paths[0])
                unsynced_directories.discard(paths[0])
            else:
                assert paths[0] not in unsynced_data, f"{paths[-1]} could come back empty"
                assert not unsynced_directories, f"{paths[-1]} could outlive an earlier step"
                unsynced_directories.add(paths[-1].parent)
                replaced.append(paths[-1].name)
        assert not unsynced_data and not unsynced_directories
    assert replaced.count("config.yaml") == replaced.count("config.toml") == 2
    assert replaced.index("node.json") < replaced.index("config.toml"), "the undo record comes first"
