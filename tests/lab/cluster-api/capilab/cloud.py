"""The stand-in cloud's state: one project's servers and quota, and the faults."""

import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .settings import Json

LIMITS = ("instances", "cores", "ram", "volumes", "gigabytes", "port")
REFUSED = "refused"
# What becomes of a request for a server: the status that it gets, or a refusal.
FATES = ("ACTIVE", "BUILD", "ERROR", REFUSED)


@dataclass
class Server:
    name: str
    cluster: str
    flavor: Json
    volumes: list[int]
    server_group: str | None
    status: str = "BUILD"
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    launched: datetime | None = None
    has_registered: bool = False

    def set_status(self, status: str) -> None:
        self.status = status
        if status == "ACTIVE" and not self.launched:
            self.launched = datetime.now(UTC)

    def cost(self) -> Counter[str]:
        return Counter(
            instances=1,
            cores=self.flavor["vcpus"],
            ram=self.flavor["ram"],
            volumes=len(self.volumes),
            gigabytes=sum(self.volumes),
            port=1,
        )


class Cloud:
    """Hold `lock` while using it: the controllers and the HTTP threads share one."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.servers: dict[str, Server] = {}  # by name, oldest first
        self.refused: set[str] = set()  # names whose last request was refused
        self.server_groups: list[Json] = []
        self.limits = dict.fromkeys(LIMITS, -1)
        self.fates: dict[tuple[str, str], str] = {}  # by stack_id and node group

    def used(self) -> Counter[str]:
        return sum((server.cost() for server in self.servers.values()), Counter())

    def boot(self, server: Server, group: str) -> Server | None:
        """None if the quota or the group's fate refuses it."""
        fate = self.fates.get((server.cluster, group), "ACTIVE")
        if fate == REFUSED or not self._fits(server):
            self.refused.add(server.name)
            return None

        server.set_status(fate)
        self.refused.discard(server.name)
        self.servers[server.name] = server
        return server

    def _fits(self, server: Server) -> bool:
        used = self.used()
        return not any(
            cost and 0 <= self.limits[name] < used[name] + cost
            for name, cost in server.cost().items()
        )
