"""Replays a real pass's system calls against a disk that loses what was not synced."""

import re
import subprocess
from pathlib import Path

import pytest
from node_lab import need_program

pytestmark = pytest.mark.lab

TRACED = "trace=write,fsync,rename,renameat,renameat2,mkdir,mkdirat"
CALL = re.compile(r"^(?:\d+ +)?(\w+)\((.*)\) += \d+")
# An open file, an open directory with a name in it, or a path alone.
PATH = re.compile(r'<([^>]*)>(?:, "([^"]*)")?|"([^"]*)"')


def trace(plimsoll, root, log):
    """Each successful call that changes or syncs a part of the root, and its paths."""
    need_program("strace")
    strace = ["strace", "-fys0", "-o", log, "-e", TRACED]
    one_pass = [plimsoll, "run", "--once", "--root", root]
    subprocess.run([*strace, *one_pass], check=True, capture_output=True)

    for line in log.read_text().splitlines():
        call = CALL.match(line)
        if not call:
            continue

        paths = [Path(*parts) for parts in PATH.findall(call[2])]
        paths = [path for path in paths if path.is_relative_to(root)]
        if paths:
            yield call[1], paths


class ForgetfulDisk:
    """Knows what a power cut would lose, and fails a call that builds on it."""

    def __init__(self):
        self.unsynced_data = set()
        self.unsynced_directories = set()
        # The name of each file that was renamed into place, or directory that was made.
        self.replaced = []

    def replay(self, call, paths):
        source = paths[0]
        target = paths[-1]

        if call == "write":
            is_temporary = source.name.endswith(".plimsoll-new")
            assert is_temporary, "a file in use is never written in place"
            self.unsynced_data.add(source)
        elif call == "fsync":
            self.unsynced_data.discard(source)
            self.unsynced_directories.discard(source)
        else:
            assert source not in self.unsynced_data, f"{target} could come back empty"
            assert not self.unsynced_directories, (
                f"{target} could outlive an earlier step"
            )
            self.unsynced_directories.add(target.parent)
            self.replaced.append(target.name)


def test_a_power_cut_after_any_call_loses_at_most_the_write_in_hand(plimsoll, tmp_path):
    root = tmp_path / "node"
    config = root / "etc/plimsoll/plimsoll.toml"
    config.parent.mkdir(parents=True)
    (root / "var/lib/plimsoll").mkdir(parents=True)

    disk = ForgetfulDisk()
    for profile in ("", "kubelet.config.maxPods = 20\nruntime.sandbox_image = 'pause'"):
        config.write_text(profile)
        for call, paths in trace(plimsoll, root, tmp_path / "trace"):
            disk.replay(call, paths)
        assert not disk.unsynced_data
        assert not disk.unsynced_directories

    replaced = disk.replaced
    assert replaced.count("config.yaml") == replaced.count("config.toml") == 2
    # The undo record comes first.
    assert replaced.index("node.json") < replaced.index("config.toml")
