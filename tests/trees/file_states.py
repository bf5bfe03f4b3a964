#!/usr/bin/env python3
"""Apply seeded random file states with plimsoll and with real Salt, and compare.

    VENV/bin/python file_states.py --bin PATH [--cases N] [--first-seed N] [--only FUNCTION]

Each case gets a dry run and two real ones. Compared after each are the state's result, whether it
changed, and every path's kind, mode, owner and contents.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import file_cases
from differential import GRAINS, Outcome, apply_with_product, outcome
from file_cases import LINK, Case
from real_salt import RealSalt

# By path: the mode and owner, and the contents.
Files = dict[str, tuple[str, str | None]]
# Whether each is a dry run.
RUNS = {"dry": True, "first": False, "second": False}


class Run(NamedTuple):
    result: bool | None
    changed: bool
    files: Files


def write_sources(states: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        (states / name).parent.mkdir(parents=True, exist_ok=True)
        (states / name).write_bytes(text.encode())
    (states / "tree/one").chmod(0o750)

    for kind in ("tar", "gztar", "zip"):
        shutil.make_archive(str(states / "tree"), kind, states, "tree")
    shutil.make_archive(str(states / "flat"), "zip", states / "tree")


def lay_out(root: Path, case: Case) -> None:
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()

    for name, (mode, text) in case.before.items():
        path = root / name
        if text is None:
            path.mkdir()
        elif mode == LINK:
            path.symlink_to(text.replace("@", str(root)))
        else:
            path.write_bytes(text.encode())

        if mode != LINK:
            path.chmod(mode)
        if case.foreign:
            os.lchown(path, 2, 2)


def contents(path: Path) -> str | None:
    if path.is_symlink():
        return os.readlink(path)
    if path.is_dir():
        return None
    return path.read_bytes().decode()


def snapshot(root: Path) -> Files:
    files = {}
    for path in root.rglob("*"):
        status = path.lstat()
        attributes = f"{stat.filemode(status.st_mode)} {status.st_uid}:{status.st_gid}"
        files[str(path.relative_to(root))] = (attributes, contents(path))
    return files


def observe(root: Path, case: Case, apply: Callable[[bool], Outcome]) -> list[Run]:
    """A state that does not compile counts as one that fails."""
    lay_out(root, case)
    runs = []
    for dry in RUNS.values():
        _, result, changed = (apply(dry) or [("", False, False)])[0]
        runs.append(Run(result, changed, snapshot(root)))
    return runs


def show(seed: int, case: Case, name: str, salt: Run, product: Run) -> None:
    print(f"seed {seed}: {case.function} {case.arguments}")
    print(f"    starts from {case.before['file'][1]!r}")
    print(f"    {name} run, result and change: Salt {salt[:2]}, plimsoll {product[:2]}")

    differing = {path for path, _ in salt.files.items() ^ product.files.items()}
    for path in sorted(differing)[:4]:
        print(
            f"    {path}: Salt {salt.files.get(path)}, plimsoll {product.files.get(path)}"
        )


def fails_cleanly(theirs: list[Run], ours: list[Run]) -> bool:
    """Salt may fail half way. plimsoll then fails too, but need not have changed anything."""
    dry, first, _ = theirs
    failed = Run(result=False, changed=False, files=dry.files)
    return first.result is False and ours == [dry, failed, failed]


def compare(program: str, salt: RealSalt, base: Path, seed: int, case: Case) -> bool:
    """Say whether the two agree, and print the first run in which they do not."""
    root = base / "root"
    sls = f"c{seed}"
    arguments = [{name: value} for name, value in case.arguments.items()]
    declared = json.dumps({"it": {case.function: arguments}}).replace("@/", f"{root}/")
    (base / "states" / f"{sls}.sls").write_text("#!json\n" + declared)

    theirs = observe(root, case, lambda dry: outcome(salt.apply(sls, dry)))
    ours = observe(root, case, lambda dry: apply_with_product(program, base, sls, dry))
    if fails_cleanly(theirs, ours):
        return True

    for name, their_run, our_run in zip(RUNS, theirs, ours, strict=True):
        if their_run != our_run:
            show(seed, case, name, their_run, our_run)
            return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True, metavar="PATH")
    parser.add_argument("--cases", type=int, default=500, metavar="N")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N")
    parser.add_argument("--only", metavar="FUNCTION")
    args = parser.parse_args()

    every = {
        seed: file_cases.make(seed)
        for seed in range(args.first_seed, args.first_seed + args.cases)
    }
    cases = {
        seed: case for seed, case in every.items() if args.only in (None, case.function)
    }

    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="file-states-") as folder:
        base = Path(folder)
        # Salt lists its file root only once.
        write_sources(
            base / "states", file_cases.SOURCES | {f"c{seed}.sls": "" for seed in cases}
        )
        salt = RealSalt(base / "states", base / "salt", GRAINS)
        agreed = sum(
            compare(args.bin, salt, base, seed, case) for seed, case in cases.items()
        )

    print(f"{agreed}/{len(cases)} file states agree")
    return 0 if cases and agreed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
