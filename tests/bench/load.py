#!/usr/bin/env python3
"""Counts what an idle agent asks of a real API server, and the CPU that it uses meanwhile.

Each binary runs at the same time, in a chroot that it takes for a live node, with an API
server of its own. It needs what `tests/run kube` needs.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "lab"))

from bundle_lab import max_pods, serving_bundles
from fleet_lab import FleetCommand, enrol
from node_lab import Kube, running_kube, wait_for


@dataclass(frozen=True)
class Usage:
    requests: int
    writes: int
    cpu_seconds: float


@dataclass(frozen=True)
class IdleAgent:
    kube: Kube
    pid: int

    def usage(self) -> Usage:
        """So far. The CPU includes that of its passes and of the programs that it has run."""
        requests = self.kube.requests_from_nodes()
        writes = self.kube.node_requests("PATCH")

        # utime, stime, cutime and cstime; see proc_pid_stat(5).
        after_name = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2]
        ticks = sum(int(field) for field in after_name.split()[11:15])
        return Usage(requests, writes, ticks / os.sysconf("SC_CLK_TCK"))


def start(plimsoll: Path, cleanup: ExitStack) -> IdleAgent:
    """Returns once the agent has taken a bundle, and has said so on its Node."""
    directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    kube = cleanup.enter_context(running_kube())
    bundles = cleanup.enter_context(serving_bundles(plimsoll, directory / "bundles"))
    bundles.publish(1, max_pods(101))

    node = enrol(plimsoll, kube, bundles, directory / "node")
    cleanup.enter_context(node.answering())
    agent = cleanup.enter_context(node.running())

    fleet = FleetCommand(plimsoll, kube, directory)
    wait_for("a first convergence", lambda: fleet.on_bundle(1))
    return IdleAgent(kube, agent.pid)


def measure(plimsoll: Path, minutes: int) -> str:
    with ExitStack() as cleanup:
        agent = start(plimsoll.resolve(), cleanup)
        time.sleep(60)

        before = agent.usage()
        time.sleep(minutes * 60)
        after = agent.usage()

    requests = after.requests - before.requests
    writes = after.writes - before.writes
    share = (after.cpu_seconds - before.cpu_seconds) / (minutes * 60)
    return (
        f"{requests} requests, of which {writes} write the Node: "
        f"{requests * 5 / minutes:.2f} in 5 minutes; {share:.3%} of a core"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll", type=Path, nargs="+")
    parser.add_argument("--minutes", type=int, default=60)
    given = parser.parse_args()

    # The lab has one port for an API server in each process.
    with ProcessPoolExecutor(len(given.plimsoll)) as processes:
        results = processes.map(measure, given.plimsoll, repeat(given.minutes))
        for binary, result in zip(given.plimsoll, results, strict=True):
            print(f"{binary}: {result}")


if __name__ == "__main__":
    main()
