"""Magnum's database, and the log of the writes that its API was sent.

The lab reads the database, not the API, because it polls and the API is slow.
"""

import json
import sqlite3
from contextlib import closing

from .settings import LIVE, Json

DATABASE = LIVE / "magnum.db"
WRITES = LIVE / "magnum-writes.jsonl"
COLLISIONS = LIVE / "magnum-collisions"
FORGOTTEN = "FORGOTTEN"


def query(statement: str, value: str) -> list[Json]:
    with closing(sqlite3.connect(DATABASE, timeout=60)) as database, database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(statement, [value])]


def cluster(name: str) -> Json | None:
    columns = "name, uuid, stack_id, status, status_reason"
    return next(
        iter(query(f"SELECT {columns} FROM cluster WHERE name = ?", name)), None
    )


def groups(cluster: Json) -> dict[str, Json]:
    columns = "name, status, node_count, min_node_count, max_node_count"
    rows = query(
        f"SELECT {columns} FROM nodegroup WHERE cluster_id = ?", cluster["uuid"]
    )
    return {row.pop("name"): row for row in rows}


def delete(cluster: Json) -> None:
    """Behind the drivers' backs: they would want Octavia for it."""
    query("DELETE FROM nodegroup WHERE cluster_id = ?", cluster["uuid"])
    query("DELETE FROM cluster WHERE uuid = ?", cluster["uuid"])

    # So that the next cluster of this name starts with none.
    with WRITES.open("a") as record:
        record.write(json.dumps({"method": FORGOTTEN, "path": cluster["name"]}) + "\n")


def writes_to(cluster: Json) -> list[Json]:
    """Each request about this cluster, accepted or not, but reads and the lab's own."""
    lines = WRITES.read_text().splitlines() if WRITES.exists() else []

    found: list[Json] = []
    for write in map(json.loads, lines):
        if {cluster["name"], cluster["uuid"]} & set(write["path"].split("/")):
            found = [] if write["method"] == FORGOTTEN else [*found, write]
    return found


def collisions_over(cluster: Json) -> int:
    """How often its driver has given up on a conflict over its Cluster or a Machine."""
    lines = COLLISIONS.read_text().splitlines() if COLLISIONS.exists() else []
    stack_id = cluster["stack_id"]
    return sum(stack_id in line for line in lines) if stack_id else 0
