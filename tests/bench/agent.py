#!/usr/bin/env python3
"""Measures the agent on an offline root: idle cost beside node_exporter, time to repair a file, and a soak."""

import argparse
import http.server
import itertools
import json
import os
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
        first = min(Heat.answered, Heat.wanted - 1) // DEPLOYMENTS_AT_ONCE * DEPLOYMENTS_AT_ONCE
        inputs = [{"name": "deploy_signal_id", "value": f"http://{self.headers['Host']}/signal"}]
        listed = [{"id": str(first + n), "group": "plimsoll", "inputs": inputs} for n in range(DEPLOYMENTS_AT_ONCE)]
        self.reply(json.dumps({"deployments": listed if Heat.wanted else []}).encode())

    def do_POST(self) -> None:
        assert json.loads(self.rfile.read(int(self.headers["Content-Length"])))["deploy_status_code"] == 0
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


def field(pid: int, file: str, name: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def cpu_seconds(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


class Agent:
    def __init__(self, binary: str, root: Path, heat_url: str) -> None:
        self.binary, self.root, self.address = binary, root, free_address()
        (root / "etc/plimsoll").mkdir(parents=True)
        (root / "etc/os-collect-config.conf").write_text(f"[request]\nmetadata_url = {heat_url}\n")
        self.configure(poll_seconds=45)
        self.process = subprocess.Popen([binary, "run", "--root", root], env={"PLIMSOLL_LOG": "warn"})
        self.pid = self.process.pid

    def configure(self, poll_seconds: int) -> None:
        text = f'manage = true\nagent.metrics_listen = "{self.address}"\nheat.poll_seconds = {poll_seconds}\n'
        (self.root / "etc/plimsoll/plimsoll.toml").write_text(text)

    def settle(self) -> None:
        subprocess.run([self.binary, "status", "--wait", "60", "--root", self.root], check=True, capture_output=True)

    def passes(self) -> int:
        return int(scrape(self.address).split("\nplimsoll_agent_passes_total ")[1].split()[0])

    def files(self) -> dict[Path, int]:
        return {path: path.lstat().st_ctime_ns for path in self.root.rglob("*")}


def poll_gaps(since: float) -> str:
    times = [at for at in Heat.polled_at if at > since]
    return " ".join(f"{later - earlier:.1f}" for earlier, later in itertools.pairwise(times))


def join(agent: Agent) -> None:
    time.sleep(20)
    print(f"seconds between polls while joining: {poll_gaps(0)}")
    Heat.wanted = DEPLOYMENTS_AT_ONCE
    until(lambda: Heat.answered == Heat.wanted, interval=0.1)
    agent.settle()
    time.sleep(2)


def idle(agent: Agent, exporter: int, exporter_address: str, seconds: int) -> None:
    until(lambda: scrape(exporter_address))
    scrape(agent.address)
    # Over one round of the agent's measuring, and before a machine that is short of memory could page either out.
    samples: dict[int, list[int]] = {agent.pid: [], exporter: []}
    for _ in range(170):
        time.sleep(0.1)
        for pid, seen in samples.items():
            seen.append(field(pid, "status", "VmRSS"))
    figures = {"VmRSS, mean over 17 s": [round(statistics.mean(seen)) for seen in samples.values()]}
    figures |= {name: [field(pid, "status", name) for pid in samples] for name in ("RssAnon", "VmHWM")}
    for name, (ours, theirs) in figures.items():
        print(f"{name}: agent {ours} KiB, node_exporter {theirs} KiB, ratio {ours / theirs:.2f}")
    files, written, cpu = agent.files(), field(agent.pid, "io", "write_bytes"), cpu_seconds(agent.pid)
    time.sleep(seconds)
    print(f"seconds between polls after the join: {poll_gaps(time.monotonic() - seconds)}")
    share = (cpu_seconds(agent.pid) - cpu) / seconds
    print(
        f"idle for {seconds} s: {share:.4%} of a core, {field(agent.pid, 'io', 'write_bytes') - written} bytes written,"
    )
    print(f"  {len(agent.files().items() ^ files.items())} files touched")


def repair(agent: Agent) -> None:
    """Stays below the number of edits to one file that the agent takes for a fight."""
    times = []
    for path in agent.root / "var/lib/kubelet/config.yaml", *(agent.root / "etc/sysctl.d").iterdir():
        wanted = path.read_text()
        for _ in range(8):
            began = time.monotonic()
            path.write_text("")
            until(lambda path=path, wanted=wanted: path.read_text() == wanted)  # type: ignore[misc]
            times.append(time.monotonic() - began)
            time.sleep(0.5)
    print(f"repair of {len(times)} edits: median {statistics.median(times):.3f} s, longest {max(times):.3f} s")


def soak(agent: Agent, passes: int, deployments: int) -> None:
    agent.configure(poll_seconds=1)
    for tenth in range(1, 11):
        Heat.wanted = max(Heat.wanted, deployments * tenth // 10)
        while (done := agent.passes()) < passes * tenth // 10:
            agent.process.send_signal(signal.SIGHUP)
            until(lambda done=done: agent.passes() > done, interval=0.005)  # type: ignore[misc]
        until(lambda: Heat.answered >= Heat.wanted, interval=0.1)
        agent.settle()
        memory, files = field(agent.pid, "status", "RssAnon"), len(os.listdir(f"/proc/{agent.pid}/fd"))
        print(
            f"{agent.passes()} passes, {Heat.answered} deployments: {memory} KiB anonymous, {files} open files",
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
        root, address = Path(cleanup.enter_context(tempfile.TemporaryDirectory())), free_address()
        exporter = subprocess.Popen([given.node_exporter, f"--web.listen-address={address}"], stderr=subprocess.DEVNULL)
        cleanup.enter_context(exporter)
        cleanup.callback(exporter.kill)
        agent = Agent(given.plimsoll, root, f"http://127.0.0.1:{heat.server_port}/metadata")
        cleanup.enter_context(agent.process)
        cleanup.callback(agent.process.terminate)
        join(agent)
        idle(agent, exporter.pid, address, given.idle_seconds)
        repair(agent)
        soak(agent, given.passes, given.deployments)


if __name__ == "__main__":
    main()
