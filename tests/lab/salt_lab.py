"""Applies Salt trees inside a guest."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from node_lab import REPOSITORY, Guest

TREES = REPOSITORY / "tests/trees"


def put_tree(guest: Guest, name: str, directory: str) -> None:
    """Copies what is in `tests/trees/NAME` into this directory of the guest."""
    with tempfile.TemporaryDirectory() as scratch:
        archive = shutil.make_archive(f"{scratch}/tree", "tar", TREES / name)
        guest.put(Path(archive), "/srv/tree.tar")
    guest.run(f"mkdir -p {directory} && tar -C {directory} -xf /srv/tree.tar")


def apply_states(guest: Guest, *arguments: str) -> list[Any]:
    """Runs `plimsoll apply`, and gives each state's result in Salt's form."""
    done = guest.run("plimsoll", "apply", *arguments, "--output=json", check=False)
    assert done.returncode in (0, 2), done
    return list(json.loads(done.stdout)["local"].values())


def failures(states: list[Any]) -> dict[str, str]:
    """The comment of each state that failed, by its ID."""
    return {
        state["__id__"]: state["comment"]
        for state in states
        if state["result"] is False
    }


def changed(states: list[Any]) -> set[str]:
    """The ID of each state that changed something."""
    return {state["__id__"] for state in states if state["changes"]}
