"""Holds `check`'s rules and tables for the kubelet against real kubelets.

PLIMSOLL_CASES says how many random configurations are tried, and PLIMSOLL_SEED which.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from kubelet_lab import (
    NEWEST,
    RELEASES,
    Row,
    check_errors,
    kubelet_binary,
    kubelet_refusal,
    run_kubelet,
    written_rows,
)
from kubelet_random import Generator, table

pytestmark = pytest.mark.validators

CASES = int(os.environ.get("PLIMSOLL_CASES", "120"))
SEED = int(os.environ.get("PLIMSOLL_SEED", "1"))

# The table has each release as its late patches left it. These differ from conda-forge's.
CHANGED_BY_A_PATCH = {
    "1.30.3": {"APIServingWithRoutine", "OrderedNamespaceDeletion"},
    "1.31.4": {"OrderedNamespaceDeletion"},
}


@pytest.fixture(scope="module", autouse=True)
def kubelets():
    for release in RELEASES:
        kubelet_binary(release)


def on_every_core(function, trials):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda trial: function(*trial), trials))


def minor_of(release):
    return int(release.split(".")[1])


def test_check_gives_an_error_exactly_for_the_written_rows_that_are_refused(plimsoll):
    def disagreement(release, row):
        errors = check_errors(plimsoll, release, row)
        if row.late:
            return bool(errors) != row.refused and (row.name, errors)

        refusal = kubelet_refusal(release, row)
        is_as_written = release != NEWEST or bool(refusal) == row.refused
        if bool(errors) != bool(refusal) or not is_as_written:
            return (release, row.name, refusal, errors)

    trials = [
        (release, row)
        for row in written_rows()
        for release in (RELEASES if row.by_release else [NEWEST])
    ]
    assert [found for found in on_every_core(disagreement, trials) if found] == []


def test_check_agrees_with_the_kubelet_on_random_configurations(plimsoll):
    generator = Generator(SEED)
    trials = [
        (RELEASES[number % len(RELEASES)], generator.row(f"{SEED}-{number}"))
        for number in range(CASES)
    ]

    def verdicts(release, row):
        return kubelet_refusal(release, row), check_errors(plimsoll, release, row)

    refused, missed, false_errors = 0, [], []
    for trial, (refusal, errors) in zip(
        trials, on_every_core(verdicts, trials), strict=True
    ):
        refused += bool(refusal)
        if refusal and not errors:
            missed.append((*trial, refusal))
        if errors and not refusal:
            false_errors.append((*trial, errors))

    print(*missed, *false_errors, sep="\n")
    print(f"{CASES} tried, {refused} refused, {len(missed)} of those missed")
    assert false_errors == []
    assert len(missed) <= CASES // 100
    assert CASES // 5 < refused < CASES * 4 // 5


def stages_in(release):
    """The table's letter for each gate that the release has."""
    stages = {}
    for name, *changes in table("kubelet-gates.txt"):
        for change in changes:
            if int(change[:2]) <= minor_of(release) and change[2] != "+":
                stages[name] = change[2]

    unlike = CHANGED_BY_A_PATCH.get(release, set())
    return {
        name: stage
        for name, stage in stages.items()
        if stage != "-" and name not in unlike
    }


def with_gates(gates):
    pairs = ",".join(f"{name}={on}" for name, on in gates.items())
    return Row("gates", flags=f"--feature-gates={pairs}")


@pytest.mark.parametrize("release", RELEASES)
def test_the_table_of_gates_is_the_kubelets(release):
    stages = stages_in(release)

    # Its help lists those that are alpha or beta.
    usage = run_kubelet(release, ["--help"])
    offered = {
        name: stage if default == "true" else stage.lower()
        for name, stage, default in re.findall(
            r"(\w+)=true\|false \(([AB])\w+ - default=(\w+)", usage
        )
        if name not in {"AllAlpha", "AllBeta", *CHANGED_BY_A_PATCH.get(release, ())}
    }
    assert offered == {name: it for name, it in stages.items() if it in "aAbB"}

    # It takes the others at their defaults, and against them unless they are locked.
    others = {name: it.isupper() for name, it in stages.items() if it in "lL"}
    others |= {name: it.islower() for name, it in stages.items() if it in "sS"}
    assert kubelet_refusal(release, with_gates(others)) is None

    locked = next(name for name, stage in stages.items() if stage == "L")
    assert "locked" in kubelet_refusal(release, with_gates({locked: False}))


@pytest.mark.parametrize("release", RELEASES)
def test_the_table_of_flags_is_the_kubelets(release):
    kinds = {row[4]: row[1] for row in table("kubelet-keys.txt") if row[4] != "-"}
    for first, removed, kind, *names in table("kubelet-flags.txt"):
        for name in names:
            kinds[name] = kind
            if not int(first) <= minor_of(release) < (int(removed) or 99):
                del kinds[name]

    usage = run_kubelet(release, ["--help"])
    offered = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", usage, re.MULTILINE))
    assert len(offered) > 100
    assert offered - set(kinds) == set()

    # It parses every flag before it looks at --version.
    hidden = [f"--{name}=1" for name in set(kinds) - offered]
    assert release in run_kubelet(release, [*hidden, "--version"])


def test_the_newest_kubelet_knows_no_flag_that_is_listed_as_removed():
    removed = [
        (name,)
        for _, removed, _, *names in table("kubelet-flags.txt")
        if 0 < int(removed) <= minor_of(NEWEST)
        for name in names
    ]

    def is_unknown(name):
        return "unknown flag" in run_kubelet(NEWEST, [f"--{name}=1", "--version"])

    assert removed and all(on_every_core(is_unknown, removed))
