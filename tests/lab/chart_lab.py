"""Installs the Helm chart on a real API server, and stands in for the kubelet."""

import base64
import json
import os
import re
import subprocess
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import grpc
import yaml
from node_lab import REPOSITORY, Completed, Kube, conda_program, execute, free_port

CHART = REPOSITORY / "image/helm/plimsoll"
NAMESPACE = "plimsoll"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
CONTROLLER = "plimsoll-group"
AUTOSCALER = "plimsoll-autoscaler"

# The least that the chart accepts.
REQUIRED: dict[str, Any] = {
    "cluster": "demo",
    "cloud": {"existingSecret": "cloud"},
    "autoscaler": {"image": {"repository": "localhost/cluster-autoscaler"}},
}


@cache
def helm_program() -> Path:
    """Installs it first, if need be."""
    return conda_program("helm", "kubernetes-helm=4.2.0")


def helm(
    *words: object, values: Any, kube: Kube | None = None, check: bool = True
) -> Completed:
    """Runs it with no settings of the user's, and with no cluster but `kube`."""
    with tempfile.TemporaryDirectory() as home:
        kubeconfig = kube.kubeconfig if kube else os.devnull
        program = ["env", "-i", f"HOME={home}", f"KUBECONFIG={kubeconfig}"]
        flags = ["--namespace", NAMESPACE, "--values", "-"]
        return execute(
            *program,
            helm_program(),
            *words,
            *flags,
            stdin=json.dumps(values),
            check=check,
        )


def install(kube: Kube, values: Any = REQUIRED) -> None:
    """Installs the release `plimsoll`, or upgrades it."""
    flags = ["--install", "--create-namespace"]
    helm("upgrade", "plimsoll", CHART, *flags, values=values, kube=kube)


def account_kubeconfig(kube: Kube, account: str, path: Path) -> Path:
    """Writes a kubeconfig with only the rights of one of the chart's accounts."""
    token = kube.kubectl("create", "token", account, "--namespace", NAMESPACE)

    context = {"cluster": "c", "user": "c", "namespace": NAMESPACE}
    ca = base64.b64encode(kube.ca.encode()).decode()
    cluster = {"server": kube.url, "certificate-authority-data": ca}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": context}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "c", "user": {"token": token.strip()}}],
    }
    path.write_text(json.dumps(config))
    return path


def secret(kube: Kube, name: str) -> dict[str, str]:
    """Its keys, decoded."""
    data = kube.request("GET", f"{SECRETS}/{name}")["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def pod_template(kube: Kube, deployment: str) -> Any:
    """As the API server has stored it."""
    return kube.request("GET", f"{DEPLOYMENTS}/{deployment}")["spec"]["template"]


class LocalPod:
    """One of the chart's pods, as a process on this machine.

    It has the pod's arguments, variables, files and account. Only three things differ:
    its files are under `root`, it listens on loopback, and a kubeconfig has its token.
    """

    def __init__(self, kube: Kube, deployment: str, root: Path) -> None:
        spec = pod_template(kube, deployment)["spec"]
        (self.container,) = spec["containers"]
        self.root = root
        self.log = root / "log"
        self.ports = {it["name"]: free_port() for it in self.container["ports"]}

        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            directory = Path(self._localise(mount["mountPath"] + "/"))
            directory.mkdir(parents=True)
            for name, text in self._files(kube, volumes[mount["name"]]).items():
                (directory / name).write_text(text)

        account = spec["serviceAccountName"]
        self._kubeconfig = account_kubeconfig(kube, account, root / "kubeconfig")

    def _files(self, kube: Kube, volume: Any) -> dict[str, str]:
        if "secret" in volume:
            return secret(kube, volume["secret"]["secretName"])

        data = kube.request("GET", f"{CONFIG_MAPS}/{volume['configMap']['name']}")
        return {name: self._localise(text) for name, text in data["data"].items()}

    def _localise(self, text: str) -> str:
        text = text.replace("/etc/", f"{self.root}/etc/")
        for port in self.container["ports"]:
            local = f"=127.0.0.1:{self.ports[port['name']]}"
            text = text.replace(f"=:{port['containerPort']}", local)
        return text

    @contextmanager
    def running(self, program: Path) -> Iterator[subprocess.Popen[bytes]]:
        """Runs `program` in place of the image's, and kills it at the end."""
        arguments = [self._localise(it) for it in self.container["args"]]
        assert not [it for it in arguments if re.search(r"=(0\.0\.0\.0)?:\d+$", it)]
        arguments = [it for it in arguments if it != "--in-cluster"]
        argv = [str(program), *arguments, f"--kubeconfig={self._kubeconfig}"]

        variables = self.container.get("env", [])
        env = {it["name"]: self._localise(it["value"]) for it in variables}

        with (
            self.log.open("w") as log,
            subprocess.Popen(
                argv, env=env, cwd=self.root, stdout=log, stderr=log
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()
                # pytest shows it only if the test failed.
                print(*self.log.read_text().splitlines()[-60:], sep="\n")

    def was_forbidden(self) -> bool:
        """Whether its log shows that the API server has refused it something."""
        return bool(re.search(r"\bforbidden\b", self.log.read_text(), re.IGNORECASE))

    def get(self, port: str, path: str) -> str | None:
        """The page, or None unless it comes with a 200."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://127.0.0.1:{self.ports[port]}{path}"
        try:
            with opener.open(url, timeout=60) as reply:
                return str(reply.read().decode())
        except urllib.error.URLError:
            return None

    def passes(self, probe: str) -> bool:
        """Tries the container's `readinessProbe` or `livenessProbe` once."""
        target = self.container[probe]["httpGet"]
        return self.get(target["port"], target["path"]) is not None


def autoscaler_s_channel(kube: Kube, autoscaler: LocalPod, port: int) -> grpc.Channel:
    """With its certificate, and expecting the name that it is told to dial."""
    config = yaml.safe_load(
        (autoscaler.root / "etc/plimsoll/provider.yaml").read_text()
    )
    host, service_port = config["address"].split(":")

    name, namespace, _ = host.split(".")
    service = kube.request("GET", f"/api/v1/namespaces/{namespace}/services/{name}")
    labels = pod_template(kube, CONTROLLER)["metadata"]["labels"]
    assert service["spec"]["selector"].items() <= labels.items()
    assert int(service_port) in [it["port"] for it in service["spec"]["ports"]]

    files = [Path(config[key]).read_bytes() for key in ("cacert", "key", "cert")]
    options = [("grpc.ssl_target_name_override", host), ("grpc.enable_http_proxy", 0)]
    credentials = grpc.ssl_channel_credentials(*files)
    return grpc.secure_channel(f"127.0.0.1:{port}", credentials, options)
