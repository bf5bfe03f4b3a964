#!/usr/bin/env python3
"""Apply seeded random requisite graphs with plimsoll and with real Salt, and compare.

    VENV/bin/python differential.py --bin PATH [--graphs N] [--first-seed N]

Each graph gets a dry run and a real one. Compared are whether it compiles, the run order, and each
state's result and whether it changed. The states only pretend, or run `true` and `false`.
"""

from __future__ import annotations

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from real_salt import Json, RealSalt

GRAINS = {
    "id": "node",
    "kernel": "Linux",
    "os": "Debian",
    "os_family": "Debian",
    "shell": "/bin/sh",
}
# Each with its weight.
STATES = {
    "test.succeed_without_changes": 5,
    "test.succeed_with_changes": 8,
    "test.fail_without_changes": 2,
    "test.fail_with_changes": 1,
    "file.missing": 1,
    "cmd.wait": 1,
}
REQUISITES = {
    "require": 6, "watch": 4, "onchanges": 3, "onfail": 2, "prereq": 2, "listen": 1,
    "require_any": 1, "watch_any": 1, "onchanges_any": 1, "onfail_any": 1, "onfail_all": 1,
}  # fmt: skip
# These have an `_in` form.
REVERSIBLE = ("require", "watch", "onchanges", "onfail", "prereq", "listen")

# Each state's key, its result and whether it changed, in run order. None if the tree does not compile.
Outcome = list[tuple[str, bool | None, bool]] | None


@dataclass
class State:
    id: str
    function: str
    sls: str
    arguments: Json = field(default_factory=dict)

    @property
    def module(self) -> str:
        return self.function.partition(".")[0]


def pick(rng: random.Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def make_state(rng: random.Random, number: int, files: list[str]) -> State:
    state = State(f"s{number:02}", pick(rng, STATES), rng.choice(files))
    if state.module == "cmd":
        state.arguments["name"] = f"{rng.choice(['true', 'true', 'false'])} {number}"
    elif state.module == "file":
        state.arguments["name"] = f"/nonexistent/{number}"
    elif rng.random() < 0.1:
        state.arguments["names"] = [
            f"{letter}{number}" for letter in rng.sample("abc", 2)
        ]

    if rng.random() < 0.15:
        state.arguments["order"] = rng.choice(["first", "last", 1, 2, -1, 10003])
    if rng.random() < 0.04:
        state.arguments["failhard"] = True
    return state


def link(rng: random.Random, earlier: State, later: State, states: list[State]) -> None:
    """Add a requisite that puts `earlier` first, written in one of the ways that Salt allows."""
    kind = pick(rng, REQUISITES)
    if kind == "listen" and later.module == "file":
        return

    holder, other = (earlier, later) if kind == "prereq" else (later, earlier)

    target: Any = {other.module: other.id}
    form = rng.random()
    if kind in REVERSIBLE and form < 0.3:
        target = {holder.module: holder.id}
        holder = other
        kind = f"{kind}_in"
    elif form > 0.9:
        target = other.id
    elif form > 0.8 and kind != "listen":
        target = {other.module: f"[s]{other.id[1:]}*"}
    elif form > 0.5 and kind not in ("listen", "prereq"):
        members = [state for state in states if state.sls.startswith(other.sls)]
        if all(member.id < holder.id for member in members) or rng.random() < 0.03:
            target = {"sls": other.sls}

    holder.arguments.setdefault(kind, []).append(target)


def declaration(state: State) -> str:
    arguments = [{key: value} for key, value in state.arguments.items()]
    return f"{state.id}: {json.dumps({state.function: arguments})}"


def write_graph(root: Path, seed: int) -> None:
    """Edges follow the states' numbers, so only an `sls:` target can make a cycle."""
    rng = random.Random(seed)
    main = f"g{seed}"
    included = [f"{main}.part{n}" for n in range(rng.randint(0, 2))]
    files = [main, *included]

    states = [make_state(rng, number, files) for number in range(rng.randint(3, 12))]
    for _ in range(rng.randint(1, 2 * len(states))):
        earlier, later = sorted(rng.sample(range(len(states)), 2))
        link(rng, states[earlier], states[later], states)
    rng.shuffle(states)

    (root / main).mkdir()
    for sls in files:
        lines = [f"include: {json.dumps(included)}"] if sls == main else []
        lines += [declaration(state) for state in states if state.sls == sls]
        path = root / main / f"{sls.partition('.')[2] or 'init'}.sls"
        path.write_text("#!yaml\n" + "\n".join(lines) + "\n")


def outcome(local: Json | list[str]) -> Outcome:
    if isinstance(local, list):
        return None
    ordered = sorted(local.items(), key=lambda item: item[1]["__run_num__"])
    return [(key, state["result"], bool(state["changes"])) for key, state in ordered]


def apply_with_product(program: str, base: Path, sls: str, dry: bool) -> Outcome:
    """The tree is `states/` under `base`."""
    places = ["--file-root", str(base / "states"), "--state-dir", str(base / "state")]
    command = [program, "apply", sls, *places, "--output", "json"]
    if dry:
        command.append("--dry-run")

    done = subprocess.run(command, capture_output=True, check=False, timeout=60)
    return outcome(json.loads(done.stdout)["local"])


def show(base: Path, seed: int, dry: bool, results: dict[str, Outcome]) -> None:
    print(f"seed {seed} differs in the {'dry' if dry else 'real'} run")
    for path in sorted((base / "states" / f"g{seed}").iterdir()):
        print(f"{path.name}: {path.read_text()}")

    for name, states in results.items():
        lines = ["does not compile"] if states is None else map(str, states)
        print(f"{name}:", *lines, sep="\n    ")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True, metavar="PATH")
    parser.add_argument("--graphs", type=int, default=500, metavar="N")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.graphs)

    differing = set()
    refused = set()
    with tempfile.TemporaryDirectory(prefix="requisites-") as folder:
        base = Path(folder)
        (base / "states").mkdir()
        for seed in seeds:
            write_graph(base / "states", seed)
        salt = RealSalt(base / "states", base / "salt", GRAINS)

        for seed, dry in itertools.product(seeds, (True, False)):
            theirs = outcome(salt.apply(f"g{seed}", dry))
            ours = apply_with_product(args.bin, base, f"g{seed}", dry)
            if theirs is None:
                refused.add(seed)
            if ours != theirs and seed not in differing:
                differing.add(seed)
                show(base, seed, dry, {"Salt": theirs, "plimsoll": ours})

    agreed = len(seeds) - len(differing)
    print(
        f"{agreed}/{len(seeds)} graphs agree; Salt refuses to compile {len(refused)} of them"
    )
    # Agreeing mostly on trees that do not compile would show nothing.
    return 1 if differing or len(refused) > len(seeds) / 2 else 0


if __name__ == "__main__":
    sys.exit(main())
