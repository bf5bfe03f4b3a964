"""The process that holds real Magnum: its API, its conductor and both drivers.

They talk over oslo.messaging's in-memory transport. Magnum's modules read the
configuration as they are imported, which is why the imports are inside the functions.
"""

import io
import json
import logging
import socketserver
import threading
import time
from collections.abc import Iterable
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from .magnum_records import COLLISIONS, DATABASE, WRITES
from .openstack_api import ENDPOINTS, token
from .settings import LIVE, MAGNUM_PORT, PROJECT_ID, REGION, SOURCE, USER_ID

SYNC_SECONDS = 2  # Magnum's own periodic task runs every 10

CONFIG = f"""
[DEFAULT]
transport_url = fake:/
host = lab
[database]
connection = sqlite:///{DATABASE}?timeout=60
sqlite_synchronous = false
[oslo_concurrency]
lock_path = {LIVE}
[certificates]
cert_manager_type = x509keypair
[keystone_auth]
auth_type = password
auth_url = {ENDPOINTS["identity"]}
username = lab
password = lab
user_domain_id = default
project_name = lab
project_domain_id = default
[cinder_client]
region_name = {REGION}
[capi_helm]
helm_chart_repo =
helm_chart_name = {SOURCE}/chart
default_helm_chart_version = 0.1.0
csi_cinder_default_volume_type = standard
"""

# What Keystone's middleware would add to a request with a good token.
IDENTITY = {
    "HTTP_X_AUTH_TOKEN": "lab",
    "HTTP_X_USER_ID": USER_ID,
    "HTTP_X_USER_NAME": "lab",
    "HTTP_X_USER_DOMAIN_ID": "default",
    "HTTP_X_PROJECT_ID": PROJECT_ID,
    "HTTP_X_PROJECT_NAME": "lab",
    "HTTP_X_ROLES": "member,reader",
}


class Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True


class QuietHandler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        if self.command != "GET":
            super().log_request(code, size)


class Front:
    """Logs each request in as the lab's member, and records others' writes."""

    def __init__(self, api: WSGIApplication) -> None:
        self.api = api

    def __call__(
        self, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        if environ["REQUEST_METHOD"] != "GET" and "HTTP_X_LAB" not in environ:
            body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            environ["wsgi.input"] = io.BytesIO(body)
            write = {
                "method": environ["REQUEST_METHOD"],
                "path": environ["PATH_INFO"],
                "body": body.decode(),
            }
            with WRITES.open("a") as record:
                record.write(json.dumps(write) + "\n")

        return self.api(
            environ | IDENTITY | {"keystone.token_info": token()}, start_response
        )


class CollisionRecorder(logging.Handler):
    """Keeps the conductor's write conflicts, of which Magnum shows only the latest."""

    def emit(self, record: logging.LogRecord) -> None:
        error = repr(str(record.exc_info[1])) if record.exc_info else ""
        if "the object has been modified" in error:
            with COLLISIONS.open("a") as collisions:
                collisions.write(error + "\n")


def configure() -> None:
    import eventlet.tpool

    # magnum-cluster-api calls its native code through eventlet, which threads cannot.
    eventlet.tpool.Proxy = lambda wrapped: wrapped

    import magnum_capi_helm.conf  # noqa: F401 (registers the driver's options)
    import magnum_cluster_api.conf  # noqa: F401
    from magnum.common import service

    (LIVE / "magnum.conf").write_text(CONFIG)
    service.prepare_service(["magnum", "--config-file", str(LIVE / "magnum.conf")])


def create_tables() -> None:
    from magnum.db.sqlalchemy import models
    from oslo_db.sqlalchemy import enginefacade

    models.Base.metadata.create_all(enginefacade.writer.get_engine())


def start_conductor() -> None:
    from magnum.common.rpc_service import Service
    from magnum.conductor.handlers import (
        ca_conductor,
        cluster_conductor,
        nodegroup_conductor,
    )
    from magnum.conf import CONF

    logging.getLogger("oslo_messaging.rpc.server").addHandler(CollisionRecorder())
    handlers = [
        cluster_conductor.Handler(),
        nodegroup_conductor.Handler(),
        ca_conductor.Handler(),
    ]
    Service.create(
        CONF.conductor.topic, "lab", handlers, binary="magnum-conductor"
    ).start()


def start_api() -> None:
    from magnum.api import app

    server = make_server(
        "127.0.0.1", MAGNUM_PORT, Front(app.setup_app()), Server, QuietHandler
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()


def sync_statuses() -> None:
    """Asks each busy cluster's driver for news, as Magnum's periodic task does."""
    from magnum import objects
    from magnum.common import context
    from magnum.drivers.common.driver import Driver

    admin = context.make_admin_context(all_tenants=True)
    context.set_ctx(admin)
    for cluster in objects.Cluster.list(
        admin, filters={"status": ["CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS"]}
    ):
        try:
            if cluster.stack_id:
                Driver.get_driver_for_cluster(admin, cluster).update_cluster_status(
                    admin, cluster
                )
        except Exception as error:
            logging.warning(
                "cannot update the status of %s yet: %r", cluster.name, error
            )


def main() -> None:
    configure()
    create_tables()
    start_conductor()
    start_api()
    while True:
        time.sleep(SYNC_SECONDS)
        sync_statuses()


if __name__ == "__main__":
    main()
