"""Starts and stops the lab's programs. It signals only what it started."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .settings import LAB_DIR, LIVE, LOGS

# The caller's cloud, proxy and CA settings must not reach the services.
INHERITED = ("PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "PYTHONNOUSERSITE")


class LabError(Exception):
    """A failure to tell the user about, without a traceback."""


def start(name: str, *command: str | Path, **extra_env: str) -> None:
    env = {key: os.environ[key] for key in INHERITED}
    env |= {
        "CAPI_LAB_DIR": str(LAB_DIR),
        "HOME": str(LIVE),
        "TMPDIR": str(LIVE),
        **extra_env,
    }

    with (LOGS / f"{name}.log").open("wb") as log:
        child = subprocess.Popen(
            command,
            cwd=LIVE,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (LIVE / f"{name}.pid").write_text(f"{child.pid} {started_at(child.pid)}")


def started_at(pid: int) -> str | None:
    """When a living process began. A later one with the same id began later."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else fields[19]


def pid_of(name: str) -> int | None:
    try:
        pid, began = (LIVE / f"{name}.pid").read_text().split()
    except FileNotFoundError:
        return None
    return int(pid) if started_at(int(pid)) == began else None


def started() -> list[str]:
    return sorted(path.stem for path in LIVE.glob("*.pid"))


def stop(name: str) -> None:
    if pid := pid_of(name):
        os.killpg(pid, signal.SIGKILL)
    while pid_of(name):
        time.sleep(0.05)


def wait_for(what: str, holds: Callable[[], bool], seconds: int = 600) -> None:
    """Fails at once if one of the lab's programs has exited."""
    deadline = time.monotonic() + seconds
    while not holds():
        for name in started():
            if not pid_of(name):
                raise LabError(f"{name} has exited; see {LOGS / name}.log")
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds}s for {what}; see {LOGS}")
        time.sleep(1)
