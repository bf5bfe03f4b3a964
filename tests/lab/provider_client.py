"""Runs `group serve`, and calls it as cluster-autoscaler does.

The client is Google's gRPC, which shares no code with plimsoll's. It is built from the
file that $AUTOSCALER_PROTO names: the autoscaler's own
cloudprovider/externalgrpc/protos/externalgrpc.proto, release 1.35 or later. Without it,
it is built from plimsoll's file. Fields go by number, so the tests read the same with
either.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import chart_lab
import grpc
from bundle_lab import NEW_CERTIFICATE
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from node_lab import NODES, READY, REPOSITORY, Kube, free_port, wait_for
from openstack_lab import GroupCommand

OWN_PROTO = REPOSITORY / "proto/externalgrpc/externalgrpc.proto"
PROTO = Path(os.environ.get("AUTOSCALER_PROTO", OWN_PROTO))
SERVICE = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
WORKERS = "default-worker"
WORKER_LABELS = {
    "magnum.openstack.org/nodegroup": WORKERS,
    "kubernetes.io/arch": "arm64",
    "example.org/rack-type": "dense",
}


@cache
def _service() -> Any:
    """The service's descriptor, compiled from PROTO."""
    with tempfile.NamedTemporaryFile() as compiled:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO.parent}"]
        output = ["--include_imports", f"--descriptor_set_out={compiled.name}"]
        subprocess.run([*protoc, *output, PROTO.name], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file

    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return pool.FindServiceByName(SERVICE)


def field(message: Any, *numbers: int) -> Any:
    """The value at this path of field numbers."""
    for number in numbers:
        message = getattr(message, message.DESCRIPTOR.fields_by_number[number].name)
    return message


def _by_name(descriptor: Any, value: Any) -> Any:
    """Turns field numbers into field names, at every depth."""
    if isinstance(value, list):
        return [_by_name(descriptor, item) for item in value]
    if not isinstance(value, dict):
        return value

    named = {}
    for number, inner in value.items():
        declared = descriptor.fields_by_number[number]
        named[declared.name] = _by_name(declared.message_type, inner)
    return named


def provider_id(server: str) -> str:
    """As the cloud controller would set it on the server's Node."""
    return f"openstack:///{server}"


class ProviderClient:
    """One `group serve` process, and a connection to it."""

    def __init__(
        self, process: subprocess.Popen[bytes], address: str, channel: grpc.Channel
    ) -> None:
        self.process = process
        self.address = address
        self._channel = channel

    def raw(self, method: str, values: dict[int, Any]) -> bytes:
        """The reply, undecoded. `values` holds the request's fields by number."""
        descriptor = _service().methods_by_name[method].input_type
        message_class = message_factory.GetMessageClass(descriptor)
        request = message_class(**_by_name(descriptor, values))

        send = self._channel.unary_unary(f"/{SERVICE}/{method}")
        return bytes(send(request.SerializeToString(), timeout=5))

    def call(self, method: str, values: dict[int, Any] | None = None) -> Any:
        """The reply, to be read with `field`."""
        descriptor = _service().methods_by_name[method].output_type
        message_class = message_factory.GetMessageClass(descriptor)
        return message_class.FromString(self.raw(method, values or {}))

    def is_leading(self) -> bool:
        """Only the leader answers."""
        assert self.process.poll() is None, "the controller has exited"
        try:
            self.call("Refresh")
        except grpc.RpcError:
            return False
        return True

    def wait(self) -> "ProviderClient":
        """Waits until this controller leads."""
        wait_for("the controller to lead", self.is_leading, interval=0.5)
        return self

    def offered(self) -> dict[str, tuple[int, int]]:
        """Each group's least and greatest size, as at the start of a loop."""
        self.call("Refresh")
        groups = field(self.call("NodeGroups"), 1)
        return {field(it, 1): (field(it, 2), field(it, 3)) for it in groups}

    def max_size(self, group: str = WORKERS) -> int:
        return self.offered()[group][1]

    def size(self, group: str = WORKERS) -> int:
        """The target size."""
        return int(field(self.call("NodeGroupTargetSize", {1: group}), 1))

    def instances(self) -> list[Any]:
        """Of the default workers."""
        return list(field(self.call("NodeGroupNodes", {1: WORKERS}), 1))

    def increase(self, delta: int, group: str = WORKERS) -> None:
        self.call("NodeGroupIncreaseSize", {1: delta, 2: group})

    def decrease(self, by: int, group: str = WORKERS) -> None:
        """Takes back an order that has not been met."""
        self.call("NodeGroupDecreaseTargetSize", {1: -by, 2: group})

    def delete(self, provider_ids: list[str]) -> None:
        """Asks for these default workers to be removed."""
        nodes = [{1: it, 2: it} for it in provider_ids]
        self.call("NodeGroupDeleteNodes", {1: nodes, 2: WORKERS})


def make_certificates(directory: Path) -> None:
    """Writes `.crt` and `.key` files for a `ca`, and for a `server` and a `client`."""
    authority = ["-addext", "basicConstraints=critical,CA:TRUE"]
    leaf = [
        "-CA",
        "ca.crt",
        "-CAkey",
        "ca.key",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]

    for name, flags in {"ca": authority, "server": leaf, "client": leaf}.items():
        named = [
            "-keyout",
            f"{name}.key",
            "-out",
            f"{name}.crt",
            "-subj",
            f"/CN={name}",
        ]
        argv = [*NEW_CERTIFICATE, *named, *flags]
        subprocess.run(argv, cwd=directory, check=True, capture_output=True)


def _open_channel(address: str, directory: Path) -> grpc.Channel:
    credentials = grpc.ssl_channel_credentials(
        root_certificates=(directory / "ca.crt").read_bytes(),
        private_key=(directory / "client.key").read_bytes(),
        certificate_chain=(directory / "client.crt").read_bytes(),
    )
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
    return grpc.secure_channel(address, credentials, options)


@contextmanager
def serving(group: GroupCommand, *flags: object) -> Iterator[ProviderClient]:
    """Starts `group serve` for the cluster `demo`, and kills it at the end."""
    if not (group.directory / "ca.crt").exists():
        make_certificates(group.directory)

    address = f"127.0.0.1:{free_port()}"
    tls = [
        "--tls-cert",
        "server.crt",
        "--tls-key",
        "server.key",
        "--client-ca",
        "ca.crt",
    ]
    argv = group.argv("serve", "demo", "--listen", address, *tls, *flags)

    with subprocess.Popen(argv, env=group.env, cwd=group.directory) as process:
        try:
            with _open_channel(address, group.directory) as channel:
                yield ProviderClient(process, address, channel)
        finally:
            process.kill()


def leader_first(
    one: ProviderClient, other: ProviderClient
) -> tuple[ProviderClient, ProviderClient]:
    """Waits until one of the two leads. Gives that one, and then the standby."""
    wait_for("a leader", lambda: one.is_leading() or other.is_leading(), interval=0.5)
    return (one, other) if one.is_leading() else (other, one)


def controller_kubeconfig(kube: Kube, directory: Path) -> Path:
    """Installs the chart. Gives a kubeconfig with only what it grants the controller."""
    chart_lab.install(kube)
    return chart_lab.account_kubeconfig(
        kube, chart_lab.CONTROLLER, directory / "kubeconfig"
    )


def register_workers(kube: Kube, workers: dict[str, str], faults: Any = ()) -> None:
    """Makes a ready Node for each server, as its kubelet and its agent would."""
    measured = {"cpu_millis": 96000, "memory_bytes": 1 << 38, "pods": 250}
    capacity = {
        "format": 1,
        "verdict": "complete",
        "capacity": measured,
        "allocatable": measured,
    }

    annotations = {"plimsoll/capacity": json.dumps(capacity)}
    if faults:
        annotations["plimsoll/faults"] = json.dumps({"format": 1, "faults": faults})

    for name, server in workers.items():
        metadata = {
            "name": name,
            "labels": WORKER_LABELS | {"kubernetes.io/hostname": name},
            "annotations": annotations,
        }
        spec = {
            "providerID": provider_id(server),
            "taints": [{"key": "batch", "effect": "NoSchedule"}],
        }
        kube.request(
            "POST", NODES, {"metadata": metadata, "spec": spec, "status": READY}
        )
