"""Runs real API servers: one to manage the clusters, and one for each cluster's Nodes.

They share a CA and an etcd. Each has its own prefix, so none sees another's objects.
"""

import base64
import subprocess

import yaml

from . import processes
from .kube import Kube
from .settings import ETCD_PEER_PORT, ETCD_PORT, LIVE

ETCD_URL = f"http://127.0.0.1:{ETCD_PORT}"


def make_certificates() -> None:
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key")
    certificate(
        "ca",
        "/CN=capi-lab",
        ["basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign"],
    )
    certificate("tokens", "/CN=tokens", [])
    certificate(
        "server",
        "/CN=api",
        ["extendedKeyUsage=serverAuth", "subjectAltName=IP:127.0.0.1"],
        *signed,
    )
    certificate(
        "admin", "/O=system:masters/CN=admin", ["extendedKeyUsage=clientAuth"], *signed
    )


def certificate(name: str, subject: str, extensions: list[str], *options: str) -> None:
    command = ["openssl", "req", "-x509", "-nodes", "-days", "30"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += [
        "-config",
        "/dev/null",
        "-keyout",
        f"{name}.key",
        "-out",
        f"{name}.crt",
        "-subj",
        subject,
        *options,
    ]
    for extension in extensions:
        command += ["-addext", extension]
    subprocess.run(command, cwd=LIVE, check=True, capture_output=True)


def start_etcd() -> None:
    peers = f"http://127.0.0.1:{ETCD_PEER_PORT}"
    processes.start(
        "etcd",
        "etcd",
        "--unsafe-no-fsync",
        "--data-dir=etcd",
        f"--listen-client-urls={ETCD_URL}",
        f"--advertise-client-urls={ETCD_URL}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    )


def start(port: int) -> Kube:
    """Returns at once; the server is ready some seconds later."""
    kube = Kube(port)
    write_kubeconfig(kube)
    processes.start(
        f"api-{port}",
        "kube-apiserver",
        f"--etcd-servers={ETCD_URL}",
        f"--etcd-prefix=/{port}",
        "--etcd-compaction-interval=0",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        # No Node has an address of this type, so the server never dials one.
        "--kubelet-preferred-address-types=InternalDNS",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
        "--authorization-mode=RBAC",
        # No controller would make the accounts, or take `not-ready` off a Node.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        "--service-account-issuer=capi-lab",
        "--service-account-key-file=tokens.crt",
        "--service-account-signing-key-file=tokens.key",
    )
    return kube


def write_kubeconfig(kube: Kube) -> None:
    name = f"lab-{kube.port}"
    cluster = {"server": kube.url, "certificate-authority-data": encoded("ca.crt")}
    user = {
        "client-certificate-data": encoded("admin.crt"),
        "client-key-data": encoded("admin.key"),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": "admin"}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
    }
    kube.kubeconfig.touch(mode=0o600)
    kube.kubeconfig.write_text(yaml.safe_dump(config))


def encoded(file_name: str) -> str:
    return base64.b64encode((LIVE / file_name).read_bytes()).decode()
