"""Brings the whole lab up, empty, and takes it down."""

import shutil
import sys

from . import api_servers, definitions, processes, real_core
from .http_client import answers
from .openstack_api import ENDPOINTS
from .processes import LabError, wait_for
from .settings import (
    FIRST_PORT,
    LIVE,
    LOGS,
    MAGNUM_URL,
    MANAGEMENT_PORT,
    PORT_FILE,
    REAL_CORE_FILE,
)


def is_up() -> bool:
    return any(processes.pid_of(name) for name in processes.started())


def up() -> None:
    if is_up():
        raise LabError("already up; run `capi-lab down` first")
    core = real_core.from_environment()

    down()
    shutil.rmtree(LOGS, ignore_errors=True)
    LOGS.mkdir(parents=True)
    LIVE.mkdir(mode=0o700)
    PORT_FILE.write_text(str(FIRST_PORT))

    try:
        start_everything(core)
    except BaseException:
        down()
        raise


def start_everything(core: real_core.RealCore | None) -> None:
    api_servers.make_certificates()
    api_servers.start_etcd()
    management = api_servers.start(MANAGEMENT_PORT)
    start_module(
        "magnum_service", KUBECONFIG=str(management.kubeconfig), PYTHONWARNINGS="ignore"
    )
    wait_for("the management cluster", management.is_ready)

    definitions.install(management, definitions.PROVIDER_KINDS)
    if core:
        core.install_definitions(management)
    else:
        definitions.install(management, definitions.CORE_KINDS)
    wait_for("the custom resources", lambda: definitions.are_served(management))

    if core:
        REAL_CORE_FILE.touch()
        core.start(management)
        wait_for("the core controller", real_core.is_ready)

    start_module("stand_ins")
    wait_for("the stand-ins", lambda: answers(ENDPOINTS["identity"]))
    wait_for("Magnum", lambda: answers(f"{MAGNUM_URL}/clusters"))


def start_module(name: str, **extra_env: str) -> None:
    processes.start(name, sys.executable, "-Pm", f"capilab.{name}", **extra_env)


def down() -> None:
    """The installed programs and the logs stay."""
    processes.stop("stand_ins")  # first, because it starts API servers
    for name in processes.started():
        processes.stop(name)
    shutil.rmtree(LIVE, ignore_errors=True)
