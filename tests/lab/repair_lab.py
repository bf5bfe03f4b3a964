"""Turns on a controller's repairs, and gives them something to repair."""

import json
from pathlib import Path

import chart_lab
from node_lab import NODES, Kube
from openstack_lab import GroupCommand

REPAIR: dict[str, object] = {"enabled": True, "after_seconds": 10}
FAULT = {"kind": "DiskFailing", "part": "sda", "message": "", "effect": "cannot_work"}


def configured(group: GroupCommand, **more: object) -> tuple[str, Path]:
    """The flags that turn repairs on."""
    keys = "".join(f"{key} = {json.dumps(it)}\n" for key, it in (REPAIR | more).items())
    config = group.directory / "plimsoll.toml"
    config.write_text(f"[group]\nrefresh_seconds = 2\n[group.repair]\n{keys}")
    return "--config", config


def as_the_chart_runs_it(group: GroupCommand, kube: Kube) -> tuple[str, Path]:
    """With only the rights that the chart grants."""
    chart_lab.install(kube, chart_lab.REQUIRED | {"group": {"repair": REPAIR}})
    path = group.directory / "kubeconfig"
    return "--kubeconfig", chart_lab.account_kubeconfig(
        kube, chart_lab.CONTROLLER, path
    )


def report(kube: Kube, name: str, *faults: dict[str, str]) -> None:
    """Puts these faults on a Node, as its agent would."""
    listed = json.dumps({"format": 1, "faults": faults}) if faults else None
    patch = {"metadata": {"annotations": {"plimsoll/faults": listed}}}
    kube.request("PATCH", f"{NODES}/{name}", patch)


def repair_of(group: GroupCommand, kubeconfig: Path, name: str) -> dict[str, str]:
    """How far `group show` says that this member's repair has got."""
    _, shown = group("show", "demo", "--kubeconfig", kubeconfig)
    return next(it["repair"] or {} for it in shown["members"] if it["name"] == name)
