"""An upgrade paced over fifty agents of two kinds, through a real API server."""

import hashlib
import platform
import re
import threading
import time
from contextlib import ExitStack

import pytest
from bundle_lab import max_pods
from fleet_lab import FleetCommand, count_grants, enrol
from node_lab import NODES, wait_for

pytestmark = pytest.mark.lab

SIZE = 50
LARGE = 10
DOWN = 2
BUDGET = 12
KUBELET = "/opt/plimsoll/kubelet/current/bin/kubelet"


def offer_kubelet(nodes, version):
    """Puts a script on these nodes, and gives the profile that declares it."""
    text = f"#!/bin/sh\necho Kubernetes v{version}\n"
    for node in nodes:
        node.write(f"/kubelet-{version}", text)

    sha256 = hashlib.sha256(text.encode()).hexdigest()
    file = f'{{ url = "file:///kubelet-{version}", sha256 = "{sha256}" }}'
    table = f'version = "{version}"\n{platform.machine()} = {file}\n'
    return f"{max_pods(101)}[programs.kubelet]\n{table}"


def running(nodes, version):
    upgraded = [node for node in nodes if node.path(KUBELET).exists()]
    return [it.root.name for it in upgraded if version in it.path(KUBELET).read_text()]


def give_more_memory(node):
    meminfo = node.path("/proc/meminfo")
    meminfo.write_text(
        re.sub(r"MemTotal: +\d+", "MemTotal: 536870912", meminfo.read_text())
    )


def window(hours_ahead):
    """One that opens at that full hour, for two."""
    opens = time.gmtime().tm_hour + hours_ahead
    return f"--window={opens % 24}:00-{(opens + 2) % 24}:00"


def test_fifty_agents_upgrade_within_budget_and_window_and_stop_at_a_canary(
    plimsoll, kube, bundles, tmp_path
):
    fleet = FleetCommand(plimsoll, kube, tmp_path)
    bundles.publish(1, max_pods(101))
    nodes = [
        enrol(plimsoll, kube, bundles, tmp_path / f"n{index:02}")
        for index in range(SIZE)
    ]
    large = nodes[-LARGE:]
    for node in large:
        give_more_memory(node)
        node.write("/run/bad-release", "1.34.5\n")
    for index in range(DOWN):
        kube.request("POST", NODES, {"metadata": {"name": f"down{index}"}})

    granted = []
    threading.Thread(target=count_grants, args=(kube, granted), daemon=True).start()
    pacing = [f"--budget={BUDGET}", f"--max-unavailable={SIZE}", "--soak=5"]

    def asking(change):
        return [node for node in fleet.nodes() if node["wants"] == change]

    with ExitStack() as stack:
        for node in nodes:
            stack.enter_context(node.answering())
            stack.enter_context(node.running())
        wait_for("a first convergence", lambda: len(fleet.on_bundle(1)) == SIZE)

        # The first node lacks the file, and says so while the window is closed.
        bundles.publish(2, offer_kubelet(nodes[1:], "1.34.4"))
        with fleet.serving(window(3), *pacing):
            wait_for("all to ask", lambda: len(asking("bundle-2")) == SIZE)
            time.sleep(25)
            assert max(granted) == 0
            refusing = [node for node in fleet.nodes() if node["refusal"]]
            assert [(it["name"], it["condition"], it["reason"]) for it in refusing] == [
                ("n00", "Failing", "ReadFailed")
            ]

        with fleet.serving(window(0), *pacing):
            wait_for(
                "the rest",
                lambda: len(fleet.on_bundle(2)) == SIZE - 1 and not fleet.grants(),
                seconds=600,
            )
        assert len(running(nodes, "1.34.4")) == SIZE - 1
        assert max(granted) == BUDGET - DOWN

        bundles.publish(3, offer_kubelet(nodes, "1.34.5"))
        wait_for("all to ask", lambda: len(asking("bundle-3")) == SIZE)
        with fleet.serving(window(0), *pacing):
            assert wait_for("the halt", fleet.halts) == {"n40": "RolledBack"}
            time.sleep(20)

        assert len(running(large, "1.34.4")) == LARGE
        assert 1 <= len(running(nodes, "1.34.5")) < SIZE - LARGE
        assert all(node.is_active("kubelet") for node in nodes)
