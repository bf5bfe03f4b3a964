"""Markers and fixtures for the tests that use real peers. A lab that cannot start fails its tests."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from bundle_lab import Shelf, serving_bundles
from node_lab import Guest, Kube, running_guest, running_kube

MARKERS = {
    "smoke": "the one guest test that every run includes",
    "lab": "needs the OpenStack lab or the API server",
    "autoscaler": "needs both, and the cluster-autoscaler that $AUTOSCALER names",
    "guest": "needs the QEMU guest",
    "image": "needs the worker images in target/dist",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    # So that a run which is timed out still stops its labs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def plimsoll() -> Path:
    """The binary under test."""
    binary = Path(os.environ.get("PLIMSOLL", Path(__file__).parents[2] / "target/debug/plimsoll")).resolve()
    assert binary.is_file(), f"{binary} is missing: run `cargo build`, or set PLIMSOLL"
    return binary


@pytest.fixture
def kube() -> Iterator[Kube]:
    with running_kube() as server:
        yield server


@pytest.fixture
def shelf(plimsoll: Path, tmp_path: Path) -> Iterator[Shelf]:
    with serving_bundles(plimsoll, tmp_path / "shelf") as served:
        yield served


@pytest.fixture
def boot_guest(plimsoll: Path) -> Iterator[Callable[..., Guest]]:
    """Takes the arguments of `running_guest`, and gives a fresh guest with /usr/bin/plimsoll in it."""
    with ExitStack() as cleanup:

        def boot(**machine: Any) -> Guest:
            guest = cleanup.enter_context(running_guest(**machine))
            # pytest shows it only if the test failed.
            cleanup.callback(lambda: print(guest.journal()))
            guest.install(plimsoll)
            return guest

        yield boot
