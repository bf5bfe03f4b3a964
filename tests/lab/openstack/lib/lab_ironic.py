"""Ironic's fake hardware, with a cleaning whose end a test chooses."""

import os
import threading
import time
from pathlib import Path
from typing import Any

from ironic.common import states
from ironic.conductor import task_manager, utils
from ironic.drivers import base, fake_hardware
from ironic.drivers.modules import fake

HOLDS = Path(os.environ["LAB_DIR"]) / "cleaning"


class Deploy(fake.FakeDeploy):
    @base.clean_step(priority=10)
    def erase_devices(self, task: Any) -> str | None:
        """Lasts for as long as there is a file of the machine's name."""
        hold = HOLDS / (task.node.name or task.node.uuid)
        if not hold.exists():
            return None

        # As with a real agent, the node is unlocked meanwhile, so Nova can delete its server.
        arguments = (task.context, task.node.uuid, hold)
        threading.Thread(target=resume_cleaning, args=arguments, daemon=True).start()
        return str(states.CLEANWAIT)


def resume_cleaning(context: Any, uuid: str, hold: Path) -> None:
    time.sleep(1)
    while hold.exists():
        time.sleep(0.5)

    with task_manager.acquire(context, uuid, patient=True) as task:
        utils.notify_conductor_resume_clean(task)


class Hardware(fake_hardware.FakeHardware):
    @property
    def supported_deploy_interfaces(self) -> list[type]:
        return [Deploy]
