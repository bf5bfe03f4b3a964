"""The loop that runs the stand-in controllers. It sleeps until something changes."""

import logging
import threading
import time

from . import providers
from .cloud import Cloud
from .core import clusters
from .kube import (
    BOOTSTRAP,
    CLUSTER,
    CONTROL_PLANE,
    DEPLOYMENT,
    HEALTH_CHECK,
    MACHINE,
    MACHINE_SET,
    OPENSTACK_CLUSTER,
    OPENSTACK_MACHINE,
    Kube,
)
from .processes import wait_for
from .settings import MANAGEMENT_PORT, REAL_CORE_FILE
from .workloads import Workloads

PARTS = [
    DEPLOYMENT,
    HEALTH_CHECK,
    MACHINE_SET,
    CONTROL_PLANE,
    MACHINE,
    OPENSTACK_MACHINE,
    BOOTSTRAP,
    OPENSTACK_CLUSTER,
]
# Changes come in bursts, and one pass serves a whole burst.
BURST_SECONDS = 0.3
RETRY_SECONDS = 1


class Controllers:
    def __init__(self) -> None:
        self.cloud = Cloud()
        self.management = Kube(MANAGEMENT_PORT)
        self.workloads = Workloads()
        self.changed = threading.Event()

        self._providers = providers.Providers(
            self.management, self.cloud, self.workloads
        )
        self._plays_core = not REAL_CORE_FILE.exists()
        self._passing = threading.Lock()

    def run(self) -> None:
        """Never returns."""
        kinds = providers.WATCHED + (clusters.WATCHED if self._plays_core else [])
        for kind in kinds:
            watch = Kube(MANAGEMENT_PORT).watch
            threading.Thread(
                target=watch, args=(kind, self.changed.set), daemon=True
            ).start()

        while True:
            self.changed.clear()
            is_done = self._try_pass()
            self.changed.wait(None if is_done else RETRY_SECONDS)
            time.sleep(BURST_SECONDS)

    def _try_pass(self) -> bool:
        try:
            with self._passing:
                is_done = self._providers.reconcile()
                if self._plays_core:
                    clusters.reconcile(self.management, self.workloads)
        except Exception:
            logging.exception("a pass failed, and will be made again")
            return False
        return is_done

    def forget(self, cluster: str) -> None:
        """Deletes a Cluster and its servers, and frees its API server."""
        with self._passing:
            if found := self.management.by_name(CLUSTER).get(cluster):
                # Paused, so that the real controller neither drains nor replaces.
                self.management.set_spec(found, paused=True)
                self.management.delete(found)
                self.management.set_metadata(found, finalizers=None)
            wait_for(
                f"the parts of {cluster} to go", lambda: self._delete_parts(cluster)
            )

            self._providers.delete_servers_without(
                self.management.by_name(OPENSTACK_MACHINE)
            )
            self.workloads.release(cluster)

    def _delete_parts(self, cluster: str) -> bool:
        """True if none was left. There is no garbage collector to do this."""
        parts = [it for kind in PARTS for it in self.management.items(kind, cluster)]
        for part in parts:
            self.management.delete(part)
            self.management.set_metadata(part, finalizers=None)
        return not parts
