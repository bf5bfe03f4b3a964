"""Ironic's fake hardware, with a cleaning whose end a test chooses."""

import os
import time
from pathlib import Path
from typing import Any

from ironic.drivers import base, fake_hardware
from ironic.drivers.modules import fake

HOLDS = Path(os.environ["LAB_DIR"]) / "cleaning"


class Deploy(fake.FakeDeploy):
    @base.clean_step(priority=10)
    def erase_devices(self, task: Any) -> None:
        """Lasts for as long as there is a file of the machine's name."""
        while (HOLDS / (task.node.name or task.node.uuid)).exists():
            time.sleep(0.5)


class Hardware(fake_hardware.FakeHardware):
    @property
    def supported_deploy_interfaces(self) -> list[type]:
        return [Deploy]
