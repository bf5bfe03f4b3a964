"""The lab's own routes, through which its commands and the tests watch and steer it."""

from . import magnum_records, report
from .controllers import Controllers
from .settings import Json


def controls(lab: Controllers, method: str, path: list[str], body: Json) -> Json | None:
    match method, path:
        case "GET", ["clusters", name]:
            cluster = magnum_records.cluster(name)
            return report.describe(lab, cluster) if cluster else None
        case "POST", ["clusters", name, "forget"]:
            return forget(lab, name)
        case "POST", _:
            with lab.cloud.lock:
                reply = change_cloud(lab, path, body)
            lab.changed.set()
            return reply
    return None


def change_cloud(lab: Controllers, path: list[str], body: Json) -> Json | None:
    cloud = lab.cloud
    match path:
        case ["clusters", name, "fate"] if cluster := magnum_records.cluster(name):
            cloud.fates[cluster["stack_id"], body["group"]] = body["fate"]
            return {}
        case ["servers", name] if name in cloud.servers:
            cloud.servers[name].set_status(body["status"])
            return {}
        case ["quota"]:
            cloud.limits.update(body)
            used = cloud.used()
            return {
                name: {"limit": limit, "used": used[name]}
                for name, limit in cloud.limits.items()
            }
    return None


def forget(lab: Controllers, name: str) -> Json:
    if cluster := magnum_records.cluster(name):
        magnum_records.delete(cluster)
        if cluster["stack_id"]:
            lab.forget(cluster["stack_id"])
    return {}
