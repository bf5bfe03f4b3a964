#!/usr/bin/env python3
"""Interrupt each file state at its system calls, and see that one more pass finishes the work.

    interruptions.py --bin PATH [--sample N | --all] [--seed N] [--only CASE]

strace kills the real binary at a call, or fails that call with ENOSPC, or fails it and every later
one that needs room. The pass works under --root in a temporary directory. After one more pass, every
path there must be as a clean run leaves it, the state directory included. And an interrupted pass
that exits with 0 must have done all of its work.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from interruption_cases import CASES, lay_out_root, write_sources

# By path: the mode, owner and number of names; the extended attributes; the contents.
Files = dict[str, tuple[str, dict[str, bytes], bytes]]

STATE_DIRECTORY = "var/lib/plimsoll"
ENVIRONMENT = {"PATH": os.environ["PATH"]}
KILL, FULL_ONCE, FULL = "kill", "full once", "full from then on"

# Once the disk is full, these go on failing.
TAKE_ROOM = {
    "write", "copy_file_range", "sendfile", "fsync", "mkdir", "mkdirat", "symlinkat", "linkat",
    "renameat", "renameat2", "fsetxattr",
}  # fmt: skip
# These can fail for want of room too, on some file systems or under a quota.
MAY_TAKE_ROOM = {
    "fchown", "fchownat", "fchmod", "utimensat", "unlinkat", "fremovexattr",
}  # fmt: skip
# How often these are made differs from run to run, and none touches a file.
UNSTEADY = {"futex", "mmap", "munmap", "mremap", "brk", "madvise", "sched_yield"}


class Call(NamedTuple):
    name: str
    # How many calls of each name came before it.
    earlier: Counter[str]
    line: str

    def needs_room(self) -> bool:
        return self.name in TAKE_ROOM | MAY_TAKE_ROOM or "O_CREAT" in self.line

    def number_of_next(self, name: str) -> int:
        return self.earlier[name] + 1


class Interruption(NamedTuple):
    case: str
    call: Call
    fault: str

    def strace_options(self) -> list[str]:
        name = self.call.name
        what = "signal=KILL" if self.fault == KILL else "error=ENOSPC"
        rules = {name: f"{what}:when={self.call.number_of_next(name)}"}
        if self.fault == FULL:
            for later in TAKE_ROOM:
                rules[later] = f"{what}:when={self.call.number_of_next(later)}+"

        # With `?`, a call that this architecture lacks is no error.
        traced = ",".join(f"?{name}" for name in rules)
        injections = [f"--inject=?{name}:{rule}" for name, rule in rules.items()]
        return [f"--trace={traced}", *injections]


def describe(path: Path) -> tuple[str, dict[str, bytes], bytes]:
    status = path.lstat()
    summary = f"{stat.filemode(status.st_mode)} {status.st_uid}:{status.st_gid}"
    if path.is_symlink():
        return summary, {}, os.readlink(path).encode()

    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    if path.is_dir():
        return summary, attributes, b""
    return f"{summary} {status.st_nlink}", attributes, path.read_bytes()


def without_state(files: Files) -> Files:
    return {
        path: found
        for path, found in files.items()
        if not path.startswith(STATE_DIRECTORY)
    }


class Bench:
    """One root, laid out anew for each run."""

    def __init__(self, program: Path, base: Path) -> None:
        self.program = program
        self.base = base
        self.root = base / "root"
        self.log = base / "trace"

        write_sources(base / "states")
        for name, state in CASES.items():
            text = "#!json\n" + json.dumps({"it": state})
            (base / "states" / f"{name}.sls").write_text(text)

    def reset(self) -> None:
        if self.root.exists():
            # A case may have closed a directory even to its owner.
            for folder, _, _ in os.walk(self.root):
                os.chmod(folder, 0o700)
            shutil.rmtree(self.root)
        lay_out_root(self.root)

    def snapshot(self) -> Files:
        paths = self.root.rglob("*")
        return {str(path.relative_to(self.root)): describe(path) for path in paths}

    def apply(
        self, case: str, strace: list[str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        command = [str(self.program), "apply", case]
        command += ["--root", "root", "--file-root", "states"]
        if strace is not None:
            command = ["strace", "-o", str(self.log), *strace, *command]
        return subprocess.run(
            command,
            cwd=self.base,
            env=ENVIRONMENT,
            capture_output=True,
            text=True,
            check=False,
        )

    def run_cleanly(self, case: str) -> tuple[Files, list[Call]]:
        """What an undisturbed pass leaves, and its calls from when it takes the machine's lock."""
        self.reset()
        before = self.snapshot()
        first = self.apply(case, strace=[])
        files = self.snapshot()
        lines = self.log.read_text().splitlines()

        assert first.returncode == 0, f"{case}: {first.stdout}{first.stderr}"
        assert without_state(files) != before, f"{case} changes nothing"
        self.apply(case)
        assert self.snapshot() == files, f"{case} changes again in a second pass"

        calls = []
        seen: Counter[str] = Counter()
        for line in lines:
            name = line.partition("(")[0]
            has_begun = seen["flock"] > 0
            if has_begun and name.isidentifier() and name not in UNSTEADY:
                calls.append(Call(name, seen.copy(), line))
            seen[name] += 1
        return files, calls

    def fault_of(self, interruption: Interruption, clean: Files) -> str | None:
        """What is wrong, if anything."""
        self.reset()
        first = self.apply(interruption.case, interruption.strace_options())

        if interruption.fault == KILL:
            if first.returncode != -signal.SIGKILL:
                return f"it was not killed: {first.stderr}"
        elif "(INJECTED)" not in self.log.read_text():
            return f"no call failed: {first.stderr}"
        elif first.returncode not in (0, 2):
            return f"it exited with {first.returncode}: {first.stderr}"

        is_whole = without_state(self.snapshot()) == without_state(clean)
        if first.returncode == 0 and not is_whole:
            return "it exited with 0, and left work undone"

        second = self.apply(interruption.case)
        if second.returncode != 0:
            return f"the next pass failed: {second.stdout}{second.stderr}"
        return difference(clean, self.snapshot())


def difference(clean: Files, found: Files) -> str | None:
    for path in sorted(clean.keys() | found.keys()):
        if clean.get(path) != found.get(path):
            return f"{path} is {found.get(path)!s:.100}, not {clean.get(path)!s:.100}"
    return None


def interruptions_of(case: str, calls: list[Call]) -> list[Interruption]:
    found = []
    for call in calls:
        faults = [KILL, FULL_ONCE, FULL] if call.needs_room() else [KILL]
        found += [Interruption(case, call, fault) for fault in faults]
    return found


def sample(every: list[Interruption], count: int, seed: int) -> list[Interruption]:
    """A kill at a call that only reads leaves what a kill at the next change would."""
    telling = [each for each in every if each.call.needs_room()]
    return random.Random(seed).sample(telling, min(count, len(telling)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True, type=Path, metavar="PATH")
    parser.add_argument("--sample", type=int, default=300, metavar="N")
    parser.add_argument("--all", action="store_true", help="every call, not a sample")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--only", choices=CASES, metavar="CASE")
    args = parser.parse_args()

    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="interruptions-") as folder:
        bench = Bench(args.bin.resolve(), Path(folder))

        clean = {}
        every = []
        for case in [args.only] if args.only else CASES:
            clean[case], calls = bench.run_cleanly(case)
            every += interruptions_of(case, calls)

        chosen = every if args.all else sample(every, args.sample, args.seed)
        failed = 0
        for each in chosen:
            if fault := bench.fault_of(each, clean[each.case]):
                failed += 1
                print(
                    f"{each.case}, {each.fault} at {each.call.line}\n    {fault}",
                    flush=True,
                )

    counts = Counter(each.fault for each in chosen)
    kinds = ", ".join(f"{count} {fault}" for fault, count in sorted(counts.items()))
    print(
        f"{len(chosen) - failed}/{len(chosen)} interruptions end as a clean run "
        f"({kinds}), of {len(every)} in {len(clean)} cases"
    )
    return 0 if chosen and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
