"""Markers and fixtures for the tests that use real peers.

A lab that cannot start fails its tests; none is skipped.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from bundle_lab import BundleServer, serving_bundles
from cluster_api_lab import ClusterApiLab, running_lab
from node_lab import REPOSITORY, Guest, Kube, running_guest, running_kube
from openstack_lab import GroupCommand, Project, openstack_lab, shared_lab, take_turn
from outage_lab import FakeHeat

MARKERS = {
    "validators": "runs real programs only to have them judge a configuration",
    "kube": "quick, and needs only the API server; every run includes it",
    "smoke": "the one guest test that every run includes",
    "lab": "needs the OpenStack lab or the API server",
    "autoscaler": "needs a lab, and the cluster-autoscaler that $AUTOSCALER names",
    "cluster_api": "needs the Cluster API lab",
    "drivers": "the few of those that every run includes",
    "guest": "needs the QEMU guest",
    "soak": "needs the QEMU guest, for an hour",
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
    default = REPOSITORY / "target/debug/plimsoll"
    binary = Path(os.environ.get("PLIMSOLL", default)).resolve()
    assert binary.is_file(), f"{binary} is missing: run `cargo build`, or set PLIMSOLL"
    return binary


@pytest.fixture
def kube() -> Iterator[Kube]:
    """An API server of the test's own."""
    with running_kube() as server:
        yield server


@pytest.fixture
def bundles(plimsoll: Path, tmp_path: Path) -> Iterator[BundleServer]:
    """A server on which no bundle has been published yet."""
    with serving_bundles(plimsoll, tmp_path / "bundles") as server:
        yield server


@pytest.fixture
def fake_heat() -> Iterator[FakeHeat]:
    """A stand-in for Heat, with one deployment."""
    with FakeHeat() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def boot_guest(plimsoll: Path) -> Iterator[Callable[..., Guest]]:
    """Takes the arguments of `running_guest`. Gives a guest with /usr/bin/plimsoll."""
    with ExitStack() as cleanup:

        def boot(binary: Path = plimsoll, **machine: Any) -> Guest:
            guest = cleanup.enter_context(running_guest(**machine))
            # pytest shows it only if the test failed.
            cleanup.callback(lambda: print(guest.journal()))
            guest.install(binary)
            return guest

        yield boot


@pytest.fixture(scope="session")
def openstack() -> Iterator[None]:
    """The OpenStack lab, which other test runs may be using too."""
    with shared_lab():
        yield


@pytest.fixture
def openstack_turn(openstack: None, request: pytest.FixtureRequest) -> Iterator[None]:
    """Keeps tests of other runs out of the lab while this one has `lab_to_itself`."""
    with take_turn(alone="lab_to_itself" in request.fixturenames):
        yield


@pytest.fixture
def lab_to_itself(openstack_turn: None) -> None:
    """For a test that changes what every project sees, such as Nova's services."""


@pytest.fixture
def unified_limits(lab_to_itself: None) -> Iterator[None]:
    """Nova takes its limits from Keystone for the length of the test."""
    openstack_lab("limits", "unified")
    yield
    openstack_lab("limits", "legacy")


@pytest.fixture
def project(openstack_turn: None) -> Iterator[Project]:
    """An OpenStack project of the test's own, so that quotas do not meet."""
    made = Project()
    yield made
    made.delete_clusters()


@pytest.fixture
def group(plimsoll: Path, project: Project, tmp_path: Path) -> GroupCommand:
    """`plimsoll group`, run as a member of the test's project."""
    return GroupCommand(plimsoll, project.env, tmp_path)


@pytest.fixture(scope="session")
def cluster_api_lab(
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[ClusterApiLab]:
    """A Cluster API lab of this run's own."""
    with running_lab(tmp_path_factory.mktemp("cluster-api")) as lab:
        yield lab


@pytest.fixture
def magnum(cluster_api_lab: ClusterApiLab) -> Iterator[ClusterApiLab]:
    """That lab, with no cluster and no quota."""
    yield cluster_api_lab
    cluster_api_lab.clear()


@pytest.fixture
def member(plimsoll: Path, magnum: ClusterApiLab, tmp_path: Path) -> GroupCommand:
    """`plimsoll group`, run as a member of that lab's project."""
    return GroupCommand(plimsoll, magnum.credentials, tmp_path)
