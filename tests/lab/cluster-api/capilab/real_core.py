"""Runs Cluster API's real core controller, with its definitions and its webhooks.

$CLUSTER_API names the program, and $CLUSTER_API_CONFIG the folder `core/config` of the
source that it was built from.
"""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

import yaml

from . import api_servers, processes
from .http_client import OPENER
from .kube import DEFINITION, Kind, Kube
from .processes import LabError
from .settings import HEALTH_PORT, LIVE, WEBHOOK_PORT, Json


@dataclass(frozen=True)
class RealCore:
    program: Path
    config: Path

    def install_definitions(self, management: Kube) -> None:
        for file in sorted((self.config / "crd/bases").glob("*.yaml")):
            definition = yaml.load(file.read_text(), yaml.CSafeLoader)
            if len(definition["spec"]["versions"]) > 1:
                webhook = {
                    "conversionReviewVersions": ["v1"],
                    "clientConfig": at("/convert"),
                }
                definition["spec"]["conversion"] = {
                    "strategy": "Webhook",
                    "webhook": webhook,
                }
            management.create(DEFINITION, definition)

    def start(self, management: Kube) -> None:
        manifests = (self.config / "webhook/manifests.yaml").read_text()
        for hooks in yaml.safe_load_all(manifests):
            for hook in hooks["webhooks"]:
                hook["clientConfig"] = at(hook["clientConfig"]["service"]["path"])
                hook["timeoutSeconds"] = 30
            management.create(Kind(hooks["apiVersion"], hooks["kind"]), hooks)

        processes.start(
            "cluster-api",
            self.program,
            "--feature-gates=ClusterTopology=true",
            "--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
            "--diagnostics-address=127.0.0.1:0",
            "--insecure-diagnostics",
            f"--health-addr=127.0.0.1:{HEALTH_PORT}",
            f"--webhook-port={WEBHOOK_PORT}",
            f"--webhook-cert-dir={LIVE}",
            "--webhook-cert-name=server.crt",
            "--webhook-key-name=server.key",
            KUBECONFIG=str(management.kubeconfig),
        )


def from_environment() -> RealCore | None:
    """None if the stand-in is to play its part."""
    if not os.environ.get("CLUSTER_API"):
        return None

    program = Path(os.environ["CLUSTER_API"]).resolve()
    config = Path(os.environ.get("CLUSTER_API_CONFIG", "")).resolve()
    if not program.is_file():
        raise LabError(f"CLUSTER_API names {program}, which is no file")
    if not (config / "crd/bases").is_dir():
        raise LabError("set CLUSTER_API_CONFIG to core/config in Cluster API's source")

    # Its webhook server listens on every address, and has no flag to say otherwise.
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise LabError(
            "run the real controller in a network namespace with only loopback; see README.md"
        )
    return RealCore(program, config)


def at(path: str) -> Json:
    """How the API server reaches one of the controller's webhooks."""
    url = f"https://127.0.0.1:{WEBHOOK_PORT}{path}"
    return {"url": url, "caBundle": api_servers.encoded("ca.crt")}


def is_ready() -> bool:
    try:
        OPENER.open(f"http://127.0.0.1:{HEALTH_PORT}/readyz", timeout=5).close()
    except OSError:
        return False
    return True
