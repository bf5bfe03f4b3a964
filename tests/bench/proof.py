#!/usr/bin/env python3
"""Times a change with its proof and without, beside the start of a plain pod, in one guest.

usage: tests/bench/proof.py PLIMSOLL [ROUNDS]

It needs what `tests/run --guest` needs. $LAB_CONTAINERD chooses the runtime.
"""

import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "lab"))

from node_lab import running_guest, running_kube
from profile_lab import apply
from worker_lab import Worker

# Every timing is the default, and this kubelet has nowhere to take a static pod from.
PROVED = 'runtime.sandbox_image = "localhost/pause:lab"\n'
UNPROVED = PROVED + 'kubelet.config.staticPodPath = ""\n'


def timed_pass(worker: Worker, profile: str) -> float:
    began = time.monotonic()
    result = apply(worker.guest, profile)
    assert result.exit == 0, result.causes
    return time.monotonic() - began


def time_passes(
    worker: Worker, profile: str, outcome: str, limit: int
) -> tuple[float, float]:
    """One that restarts the kubelet, and then one that changes nothing."""
    changed = f"{profile}kubelet.config.maxPods = {limit}\n"
    change = timed_pass(worker, changed)
    assert worker.generations()[-1]["proof"]["outcome"] == outcome
    return change, timed_pass(worker, changed)


def measure(worker: Worker, rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {"a plain pod starts": []}

    for name, profile, outcome in [
        ("with the proof", PROVED, "started"),
        ("without it", UNPROVED, "not_tried"),
    ]:
        timed_pass(worker, profile)
        for number in range(rounds):
            change, no_change = time_passes(worker, profile, outcome, 50 + number)
            seconds.setdefault(f"a change, {name}", []).append(change)
            seconds.setdefault(f"no change, {name}", []).append(no_change)
            seconds["a plain pod starts"].append(worker.start_a_new_pod())
    return seconds


def main(binary: str, rounds: str = "5") -> None:
    with (
        running_kube() as kube,
        running_guest(docker=False, kubelet="configured") as guest,
    ):
        guest.install(Path(binary))
        worker = Worker(guest, kube)
        worker.set_up()
        seconds = measure(worker, int(rounds))

    for name, times in sorted(seconds.items()):
        spread = f"{min(times):.1f} to {max(times):.1f}"
        print(f"{name:28} {statistics.median(times):5.1f} s  ({spread})")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
