"""Plays cluster-autoscaler with Google's gRPC, which shares no code with plimsoll's.

The client is built from the file that $AUTOSCALER_PROTO names: the autoscaler's own
cloudprovider/externalgrpc/protos/externalgrpc.proto, release 1.35 or later. Without it, the client
is built from plimsoll's file. Fields go by number, so the tests read the same with either.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from node_lab import free_port, wait_for
from openstack_lab import Group

PROTO = Path(os.environ.get("AUTOSCALER_PROTO", Path(__file__).parents[2] / "proto/externalgrpc/externalgrpc.proto"))
SERVICE = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
WORKERS = "default-worker"


@cache
def _service() -> Any:
    with tempfile.NamedTemporaryFile() as compiled:
        flags = [f"-I{PROTO.parent}", "--include_imports", f"--descriptor_set_out={compiled.name}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, PROTO.name], check=True)
        pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file:
            pool.Add(file)
    return pool.FindServiceByName(SERVICE)


def field(message: Any, *numbers: int) -> Any:
    for number in numbers:
        message = getattr(message, message.DESCRIPTOR.fields_by_number[number].name)
    return message


def _named(kind: Any, values: dict[int, Any]) -> dict[str, Any]:
    def convert(inner: Any, value: Any) -> Any:
        if isinstance(value, list):
            return [convert(inner, item) for item in value]
        return _named(inner, value) if isinstance(value, dict) else value

    fields = kind.fields_by_number
    return {fields[number].name: convert(fields[number].message_type, value) for number, value in values.items()}


class Autoscaler:
    def __init__(self, process: subprocess.Popen[bytes], address: str, channel: grpc.Channel) -> None:
        self.process, self.address, self._channel = process, address, channel

    def raw(self, method: str, values: dict[int, Any]) -> bytes:
        kind = _service().methods_by_name[method].input_type
        request = message_factory.GetMessageClass(kind)(**_named(kind, values))
        return bytes(self._channel.unary_unary(f"/{SERVICE}/{method}")(request.SerializeToString(), timeout=5))

    def call(self, method: str, values: dict[int, Any] | None = None) -> Any:
        kind = _service().methods_by_name[method].output_type
        return message_factory.GetMessageClass(kind).FromString(self.raw(method, values or {}))

    def is_leading(self) -> bool:
        assert self.process.poll() is None, "the controller has exited"
        try:
            self.call("Refresh")
        except grpc.RpcError:
            return False
        return True

    def wait(self) -> "Autoscaler":
        wait_for("the controller to lead", self.is_leading, interval=0.5)
        return self

    def max_size(self, group: str = WORKERS) -> int:
        self.call("Refresh")
        return int(next(field(it, 3) for it in field(self.call("NodeGroups"), 1) if field(it, 1) == group))

    def size(self, group: str = WORKERS) -> int:
        return int(field(self.call("NodeGroupTargetSize", {1: group}), 1))

    def instances(self) -> list[Any]:
        return list(field(self.call("NodeGroupNodes", {1: WORKERS}), 1))

    def increase(self, delta: int, group: str = WORKERS) -> None:
        self.call("NodeGroupIncreaseSize", {1: delta, 2: group})

    def delete(self, ids: list[str]) -> None:
        self.call("NodeGroupDeleteNodes", {1: [{1: it, 2: it} for it in ids], 2: WORKERS})


def _make_certificates(directory: Path) -> None:
    leaf = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    for name, flags in (("ca", ["-addext", "basicConstraints=critical,CA:TRUE"]), ("server", leaf), ("client", leaf)):
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -config /dev/null".split()
        named = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        subprocess.run([*new, *named, *flags], cwd=directory, check=True, capture_output=True)


@contextmanager
def serving(group: Group, *flags: object) -> Iterator[Autoscaler]:
    """Starts `group serve` for the cluster `demo`."""
    directory, address = group.directory, f"127.0.0.1:{free_port()}"
    if not (directory / "ca.crt").exists():
        _make_certificates(directory)
    tls = ["--tls-cert", "server.crt", "--tls-key", "server.key", "--client-ca", "ca.crt"]
    argv = group.argv("serve", "demo", "--listen", address, *tls, *flags)
    pems = [(directory / name).read_bytes() for name in ("ca.crt", "client.key", "client.crt")]
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
    with subprocess.Popen(argv, env=group.env, cwd=directory) as process:
        try:
            with grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), options) as channel:
                yield Autoscaler(process, address, channel)
        finally:
            process.kill()
