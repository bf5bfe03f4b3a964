#!/usr/bin/env python3
"""Measures the agent on an offline root: idle cost beside node_exporter, time to repair a file, and a soak."""

import argparse
import http.server
import itertools
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
DEPLOYMENTS_AT_ONCE = 10


class Heat(http.server.BaseHTTPRequestHandler):
    """Polled and signalled by signed URL. Lists a new batch once the last is answered, up to `wanted`."""

    wanted = 0
    answered = 0
    polled_at: list[float] = []

    def do_GET(self) -> None:
        Heat.polled_at.append(time.monotonic())

        batch = min(Heat.answered, Heat.wanted - 1) // DEPLOYMENTS_AT_ONCE
        first = batch * DEPLOYMENTS_AT_ONCE
        signal_url = f"http://{self.headers['Host']}/signal"
        inputs = [{"name": "deploy_signal_id", "value": signal_url}]
        listed = [
            {"id": str(number), "group": "plimsoll", "inputs": inputs}
            for number in range(first, first + DEPLOYMENTS_AT_ONCE)
        ]

        self.reply(json.dumps({"deployments": listed if Heat.wanted else []}).encode())

    def do_POST(self) -> None:
        answer = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert answer["deploy_status_code"] == 0

        Heat.answered += 1
        self.reply(b"null")

    def reply(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def until(holds: Callable[[], object], interval: float = 0.002) -> None:
    """A file or a port that is not there yet counts as not holding."""
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        with suppress(OSError):
            if holds():
                return
        time.sleep(interval)
    raise TimeoutError


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def scrape(address: str) -> str:
    with OPENER.open(f"http://{address}/metrics") as reply:
        return str(reply.read().decode())


def proc_field(pid: int, file: str, name: str) -> int:
    """A number from one of the `Name: value` files in /proc/PID."""
    for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
        if line.startswith(f"{name}:"):
            return int(line.split()[1])
    raise KeyError(name)


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


class Agent:
    """`plimsoll run` on an offline root, polling the fake Heat."""

    def __init__(self, binary: str, root: Path, heat_url: str) -> None:
        self.binary = binary
        self.root = root
        self.address = free_address()

        (root / "etc/plimsoll").mkdir(parents=True)
        heat_settings = f"[request]\nmetadata_url = {heat_url}\n"
        (root / "etc/os-collect-config.conf").write_text(heat_settings)
        self.configure(poll_seconds=45)

        argv = [binary, "run", "--root", str(root)]
        self.process = subprocess.Popen(argv, env={"PLIMSOLL_LOG": "warn"})
        self.pid = self.process.pid

    def configure(self, poll_seconds: int) -> None:
        (self.root / "etc/plimsoll/plimsoll.toml").write_text(
            "manage = true\n"
            f'agent.metrics_listen = "{self.address}"\n'
            f"heat.poll_seconds = {poll_seconds}\n"
        )

    def settle(self) -> None:
        argv = [self.binary, "status", "--wait", "60", "--root", str(self.root)]
        subprocess.run(argv, check=True, capture_output=True)

    def passes(self) -> int:
        after_name = scrape(self.address).split("\nplimsoll_agent_passes_total ")[1]
        return int(after_name.split()[0])

    def make_pass(self) -> None:
        before = self.passes()
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.passes() > before, interval=0.005)

    def change_times(self) -> dict[Path, int]:
        return {path: path.lstat().st_ctime_ns for path in self.root.rglob("*")}


def poll_gaps(since: float) -> str:
    times = [at for at in Heat.polled_at if at > since]
    return " ".join(
        f"{later - earlier:.1f}" for earlier, later in itertools.pairwise(times)
    )


def join(agent: Agent) -> None:
    time.sleep(20)
    print(f"seconds between polls while joining: {poll_gaps(0)}")

    Heat.wanted = DEPLOYMENTS_AT_ONCE
    until(lambda: Heat.answered == Heat.wanted, interval=0.1)
    agent.settle()
    time.sleep(2)


def memory(agent: Agent, exporter_pid: int, exporter_address: str) -> None:
    """The figure is the peak, which is what a node has to leave room for."""
    until(lambda: scrape(exporter_address))
    scrape(agent.address)
    # One round of the agent's measuring.
    time.sleep(17)

    for label, name in ("peak resident memory", "VmHWM"), ("anonymous now", "RssAnon"):
        ours = proc_field(agent.pid, "status", name)
        theirs = proc_field(exporter_pid, "status", name)
        print(
            f"{label}: agent {ours} KiB, node_exporter {theirs} KiB, ratio {ours / theirs:.2f}"
        )


def running_pass(agent: Agent) -> int | None:
    """Until it has started the program anew, a child has the agent's very memory."""
    for child in (
        Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()
    ):
        if Path(f"/proc/{child}/cmdline").read_bytes().startswith(b"plimsoll\0"):
            return int(child)
    return None


def memory_with_pass(agent: Agent) -> None:
    """Both are one program, so a page that they share counts once, as in their cgroup."""
    together = apart = 0

    for _ in range(20):
        agent.process.send_signal(signal.SIGHUP)
        until(lambda: running_pass(agent), interval=0)

        # The pass is stopped for each look, which takes longer than much of its work.
        with suppress(OSError, KeyError):
            while child := running_pass(agent):
                os.kill(child, signal.SIGSTOP)
                pids = [agent.pid, child]
                shares = [proc_field(pid, "smaps_rollup", "Pss") for pid in pids]
                peaks = [proc_field(pid, "status", "VmHWM") for pid in pids]
                together, apart = max(together, sum(shares)), max(apart, sum(peaks))
                os.kill(child, signal.SIGCONT)
                time.sleep(0.0002)
        time.sleep(0.5)

    print(f"agent and pass: {together} KiB together; their peaks add up to {apart} KiB")


def idle(agent: Agent, seconds: int) -> None:
    files_before = agent.change_times()
    written_before = proc_field(agent.pid, "io", "write_bytes")
    cpu_before = cpu_seconds(agent.pid)

    time.sleep(seconds)

    share = (cpu_seconds(agent.pid) - cpu_before) / seconds
    written = proc_field(agent.pid, "io", "write_bytes") - written_before
    touched = agent.change_times().items() ^ files_before.items()
    gaps = poll_gaps(time.monotonic() - seconds)
    print(f"seconds between polls after the join: {gaps}")
    print(f"idle for {seconds} s: {share:.4%} of a core, {written} bytes written,")
    print(f"  {len(touched)} files touched")


def seconds_to_repair(path: Path) -> float:
    wanted = path.read_text()

    began = time.monotonic()
    path.write_text("")
    until(lambda: path.read_text() == wanted)
    return time.monotonic() - began


def repair(agent: Agent) -> None:
    """Stays below the number of edits at which the agent calls a file contested."""
    kubelet_config = agent.root / "var/lib/kubelet/config.yaml"
    times = []
    for path in kubelet_config, *(agent.root / "etc/sysctl.d").iterdir():
        for _ in range(8):
            times.append(seconds_to_repair(path))
            time.sleep(0.5)

    median = statistics.median(times)
    print(
        f"repair of {len(times)} edits: median {median:.3f} s, longest {max(times):.3f} s"
    )


def soak(agent: Agent, passes: int, deployments: int) -> None:
    """Reports after each tenth of the work, so that a leak shows as a slope."""
    agent.configure(poll_seconds=1)

    for tenth in range(1, 11):
        Heat.wanted = max(Heat.wanted, deployments * tenth // 10)
        while agent.passes() < passes * tenth // 10:
            agent.make_pass()
        until(lambda: Heat.answered >= Heat.wanted, interval=0.1)
        agent.settle()

        anonymous = proc_field(agent.pid, "status", "RssAnon")
        open_files = len(os.listdir(f"/proc/{agent.pid}/fd"))
        print(
            f"{agent.passes()} passes, {Heat.answered} deployments: "
            f"{anonymous} KiB anonymous, {open_files} open files",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll")
    parser.add_argument("node_exporter")
    parser.add_argument("--idle-seconds", type=int, default=300)
    parser.add_argument("--passes", type=int, default=10_000)
    parser.add_argument("--deployments", type=int, default=1000)
    given = parser.parse_args()

    with ExitStack() as cleanup:
        heat = cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Heat))
        threading.Thread(target=heat.serve_forever, daemon=True).start()
        root = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))

        address = free_address()
        argv = [given.node_exporter, f"--web.listen-address={address}"]
        exporter = subprocess.Popen(argv, stderr=subprocess.DEVNULL)
        cleanup.enter_context(exporter)
        cleanup.callback(exporter.kill)

        # Any other process that ran the same file would take a share of its pages.
        own = cleanup.enter_context(tempfile.TemporaryDirectory())
        binary = shutil.copy(given.plimsoll, f"{own}/plimsoll")

        heat_url = f"http://127.0.0.1:{heat.server_port}/metadata"
        agent = Agent(binary, root, heat_url)
        cleanup.enter_context(agent.process)
        cleanup.callback(agent.process.terminate)

        join(agent)
        memory(agent, exporter.pid, address)
        idle(agent, given.idle_seconds)
        memory_with_pass(agent)
        repair(agent)
        soak(agent, given.passes, given.deployments)


if __name__ == "__main__":
    main()
