#!/usr/bin/env python3
"""Times the bare system calls that write the workload's small files, in each way of syncing.

The files go under $TMPDIR. A command must find the files before it on the disk, so
files are synced together only between two commands. No command is run.
"""

import argparse
import ctypes
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from workload import State, Workload, positive, small_file

ROUNDS = 5
MIB = 1 << 20


@dataclass(frozen=True)
class Write:
    path: Path
    contents: bytes | None  # None for a directory

    @property
    def draft(self) -> Path:
        return self.path.with_name(f"{self.path.name}.new")

    def begin(self, sync: bool) -> None:
        if self.contents is None:
            self.path.mkdir()
            return

        with self.draft.open("wb", buffering=0) as file:
            file.write(self.contents)
            if sync:
                os.fsync(file)

    def finish(self) -> None:
        if self.contents is not None:
            self.draft.rename(self.path)


def sync_directory(path: Path) -> None:
    directory = os.open(path, os.O_DIRECTORY)
    os.fsync(directory)
    os.close(directory)


def sync_filesystem(path: Path) -> None:
    directory = os.open(path, os.O_DIRECTORY)
    if ctypes.CDLL(None, use_errno=True).syncfs(directory):
        raise OSError(ctypes.get_errno(), "syncfs failed")
    os.close(directory)


def no_sync(writes: list[Write]) -> None:
    for write in writes:
        write.begin(sync=False)
        write.finish()


def each_file_and_its_directory(writes: list[Write]) -> None:
    for write in writes:
        write.begin(sync=True)
        write.finish()
        sync_directory(write.path.parent)


def each_directory_once(writes: list[Write]) -> None:
    for write in writes:
        write.begin(sync=True)
        write.finish()

    for directory in {write.path.parent for write in writes}:
        sync_directory(directory)


def whole_filesystem(writes: list[Write]) -> None:
    for write in writes:
        write.begin(sync=False)
    sync_filesystem(writes[0].path.parent)

    for write in writes:
        write.finish()
    sync_filesystem(writes[0].path.parent)


Way = Callable[[list[Write]], None]
WAYS: dict[str, Way] = {
    "no sync": no_sync,
    "fsync of each file and its directory": each_file_and_its_directory,
    "the same, with each directory once": each_directory_once,
    "syncfs before and after the renames": whole_filesystem,
}


def between_commands(states: list[State], root: Path) -> Iterator[list[Write]]:
    writes: list[Write] = []
    for state in states:
        if state.kind == "directory":
            writes.append(Write(root / state.path, None))
        elif state.kind in ("file", "template"):
            writes.append(Write(root / state.path, small_file(state).encode()))
        elif state.kind in ("creates", "unless", "handler") and writes:
            yield writes
            writes = []

    if writes:
        yield writes


def seconds_of(way: Way, scale: int, waiting_mib: int) -> float:
    """`waiting_mib` is what other programs have written and not synced, as pods do."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        batches = list(between_commands(Workload(root, scale).states, root))

        sync_filesystem(root)
        (root / "others").write_bytes(os.urandom(MIB) * waiting_mib)

        started = time.perf_counter()
        for writes in batches:
            way(writes)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=positive, default=10)
    parser.add_argument("--waiting-mib", type=positive, default=1024)
    given = parser.parse_args()

    print(f"{'median of ' + str(ROUNDS):40} idle  beside {given.waiting_mib} MiB")
    for name, way in WAYS.items():
        idle, beside = (
            statistics.median(seconds_of(way, given.scale, mib) for _ in range(ROUNDS))
            for mib in (0, given.waiting_mib)
        )
        print(f"{name:38} {idle:.2f} s  {beside:.2f} s", flush=True)


if __name__ == "__main__":
    main()
