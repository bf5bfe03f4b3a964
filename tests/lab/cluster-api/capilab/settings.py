"""Where the lab's files and ports are, and the fixed names that its parts agree on."""

import os
import random
import socket
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SOURCE = Path(__file__).resolve().parents[1]
LAB_DIR = Path(os.environ["CAPI_LAB_DIR"]).resolve()
LOGS = LAB_DIR / "log"
LIVE = LAB_DIR / "live"  # everything that `down` forgets
PORT_FILE = LIVE / "port"
# Present if the real core controller runs in this lab.
REAL_CORE_FILE = LIVE / "real-core"

PORT_COUNT = 16


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def first_port() -> int:
    """That of the running lab. A new one takes a free block, chosen by chance.

    The blocks lie below the ports that Linux gives to outgoing connections.
    """
    if PORT_FILE.exists():
        return int(PORT_FILE.read_text())

    while True:
        first = random.randrange(28000, 32000, PORT_COUNT)
        if all(map(is_free, range(first, first + PORT_COUNT))):
            return first


FIRST_PORT = first_port()
(
    CLOUD_PORT,
    MAGNUM_PORT,
    ETCD_PORT,
    ETCD_PEER_PORT,
    MANAGEMENT_PORT,
    WEBHOOK_PORT,
    HEALTH_PORT,
    *WORKLOAD_PORTS,
) = range(FIRST_PORT, FIRST_PORT + PORT_COUNT)

CLOUD_URL = f"http://127.0.0.1:{CLOUD_PORT}"
CONTROLS_URL = f"{CLOUD_URL}/lab"
MAGNUM_URL = f"http://127.0.0.1:{MAGNUM_PORT}/v1"

REGION = "RegionOne"
PROJECT_ID = "1ab0" * 8
USER_ID = "1ab1" * 8
IMAGE_ID = "00000000-0000-4000-8000-000000000001"
NETWORK_ID = "00000000-0000-4000-8000-000000000002"
KUBE_VERSION = "v1.34.3"

FLAVORS: list[Json] = [
    {"id": "100", "name": "metal", "vcpus": 8, "ram": 16384, "disk": 100, "swap": 0},
    {"id": "101", "name": "small", "vcpus": 2, "ram": 4096, "disk": 20, "swap": 0},
]


def find_flavor(name_or_id: str) -> Json | None:
    return next((it for it in FLAVORS if name_or_id in (it["id"], it["name"])), None)
