"""Starts plimsoll or salt-call on a sandbox, and reads the states that it reports."""

from __future__ import annotations

import json
import os
import signal
import subprocess
from dataclasses import dataclass
from typing import Any, Protocol

from sandbox import Json, Sandbox

NO_COMPILE = "does not compile"
EXIT_CLASSES = {0: "ok", 1: NO_COMPILE, 2: "state failed"}
STATE_FIELDS = ("result", "changes", "comment", "__run_num__")
TIMEOUT_S = 120


class RunError(Exception):
    """The program hung, or printed something other than salt-call's JSON."""


class Engine(Protocol):
    """A program that applies state trees."""

    def command(
        self, box: Sandbox, sls: list[str], pillar: str, dry: bool
    ) -> list[str]: ...

    def exit_class(self, code: int) -> str: ...


@dataclass(frozen=True)
class Product:
    program: str

    def command(
        self, box: Sandbox, sls: list[str], pillar: str, dry: bool
    ) -> list[str]:
        return [
            self.program, "apply", *sls,
            "--file-root", str(box.base / "states"),
            "--pillar-root", str(box.base / "pillar"),
            "--pillar", pillar,
            "--state-dir", str(box.base / "state"),
            "--output", "json",
            *(["--dry-run"] if dry else []),
        ]  # fmt: skip

    def exit_class(self, code: int) -> str:
        return EXIT_CLASSES.get(code, f"exit status {code}")


@dataclass(frozen=True)
class Salt:
    program: str
    host: dict[str, str]

    def command(
        self, box: Sandbox, sls: list[str], pillar: str, dry: bool
    ) -> list[str]:
        own = box.base / "state"
        config = {
            "id": self.host["id"],
            "file_client": "local",
            "master_type": "disable",
            "root_dir": str(own),
            "cachedir": str(own / "cache"),
            "file_roots": {"base": [str(box.base / "states")]},
            "pillar_roots": {"base": [str(box.base / "pillar")]},
            # No network: the core grains resolve the host's name, so they are replaced.
            "metadata_server_grains": False,
            "enable_fqdns_grains": False,
            "disable_grains": "core disks lvm mdadm metadata metadata_azure metadata_gce".split(),
            "disable_modules": ["npm"],
            "grains": {
                "kernel": "Linux",
                "osrelease": "12",
                "osmajorrelease": 12,
                **self.host,
            },
        }
        (own / "minion").write_text(json.dumps(config))
        return [
            self.program, "--config-dir", str(own), "--local", "--retcode-passthrough",
            "--out", "json", "--log-level", "quiet",
            "state.apply", *([",".join(sls)] if sls else []), f"pillar={pillar}",
            *(["test=True"] if dry else []),
        ]  # fmt: skip

    def exit_class(self, code: int) -> str:
        pillar_did_not_render = 5
        if code == pillar_did_not_render:
            return NO_COMPILE
        return EXIT_CLASSES.get(code, f"exit status {code}")

    def version(self) -> str:
        done = subprocess.run(
            [self.program, "--version"], capture_output=True, check=True
        )
        return done.stdout.decode().strip()


def execute(command: list[str], box: Sandbox) -> subprocess.CompletedProcess[str]:
    env = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "SHELL": "/bin/sh",
        "LANG": "C.UTF-8",
        "HOME": str(box.base / "home"),
        "TMPDIR": str(box.base / "tmp"),
    }

    with subprocess.Popen(
        command,
        cwd=box.base / "home",
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as child:
        try:
            out, err = child.communicate(timeout=TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            raise RunError(f"still running after {TIMEOUT_S} s") from None
    return subprocess.CompletedProcess(command, child.returncode, out, err)


def read_states(done: subprocess.CompletedProcess[str], box: Sandbox) -> list[Json]:
    """Return the reported states in run order; none if errors were reported instead."""
    try:
        local = json.loads(done.stdout)["local"]
    except (ValueError, KeyError, TypeError):
        said = (done.stdout or done.stderr)[-200:]
        message = f'exit {done.returncode} without {{"local": ...}}: {said!r}'
        raise RunError(message) from None

    if isinstance(local, list) and local and all(isinstance(e, str) for e in local):
        return []
    if not isinstance(local, dict):
        raise RunError(
            '"local" is neither a map of states nor a list of error messages'
        )
    for key, state in local.items():
        check_shape(box.hide_root(key), state)

    in_run_order = sorted(local, key=lambda key: local[key]["__run_num__"])
    return [comparable_state(key, local[key], box) for key in in_run_order]


def check_shape(key: str, state: Any) -> None:
    if not isinstance(state, dict) or not state.keys() >= set(STATE_FIELDS):
        raise RunError(f"{key} lacks one of {', '.join(STATE_FIELDS)}")
    if not isinstance(state["__run_num__"], int):
        raise RunError(f"{key}: __run_num__ is not an integer")


def comparable_state(key: str, state: Json, box: Sandbox) -> Json:
    """Leave out the comment and the details of the changes, which are worded differently."""
    kept = {
        "key": box.hide_root(key),
        "result": state["result"],
        "changed": bool(state["changes"]),
    }
    for field in ("__id__", "__sls__"):
        if state.get(field):
            kept[field] = box.hide_root(str(state[field]))
    return kept
