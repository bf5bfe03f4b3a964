"""plimsoll's Kubernetes client beside kubectl, on a real API server."""

import base64
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from node_lab import NODES, running_kube

pytestmark = pytest.mark.kube

V1 = "client.authentication.k8s.io/v1"
# Keeps its input, and prints the next of the files `answer.1`, `answer.2`, ...
PLUGIN = """#!/bin/sh
cd "${0%/*}"
printf %s "$KUBERNETES_EXEC_INFO" >input
echo >>runs
cat "answer.$(wc -l <runs)"
"""


@pytest.fixture(scope="module")
def kube():
    """One server for all of these tests, with one Node, which `reader` may list."""
    with running_kube() as server:
        server.request("POST", NODES, {"metadata": {"name": "n"}})
        server.kubectl("create", "serviceaccount", "reader")
        server.kubectl("create", "clusterrole", "r", "--verb=list", "--resource=nodes")
        subject = "--serviceaccount=default:reader"
        server.kubectl("create", "clusterrolebinding", "r", "--clusterrole=r", subject)
        yield server


@pytest.fixture(scope="module")
def token(kube):
    return kube.kubectl("create", "token", "reader").strip()


def write_kubeconfig(path, current="", **lists):
    """`lists` has the `clusters`, `users` and `contexts`, each by its name."""
    config = {"apiVersion": "v1", "kind": "Config", "current-context": current}
    for key, entries in lists.items():
        kind = key.removesuffix("s")
        config[key] = [{"name": name, kind: it} for name, it in entries.items()]

    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))


def lists_nodes(kube, argv, home, kubeconfig):
    env = {"HOME": str(home), "KUBECONFIG": kubeconfig, "PATH": "/usr/bin:/bin"}
    # Where kubectl goes if the files name no server.
    env["KUBERNETES_MASTER"] = kube.url
    done = subprocess.run(
        argv, env=env, cwd=home, input="", capture_output=True, text=True, check=False
    )
    print(done.stderr)
    return '"n"' in done.stdout


def clients(plimsoll, kube):
    """A command of each that prints the Nodes."""
    return {
        "kubectl": [kube.directory / "kubectl", "get", "--raw", NODES],
        "plimsoll": [plimsoll, "fleet", "status", "--output=json"],
    }


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ("choice:cluster/config:good", [], True),
        (":missing:empty:good::cluster/config:choice:good", [], True),
        # The first user of a name wins, and takes nothing from the second.
        ("choice:cluster/config:good:bad", [], True),
        ("choice:cluster/config:bad:good", [], False),
        ("choice:cluster/config:blank:good", [], False),
        # So does the first current context.
        ("other-choice:choice:cluster/config:good", [], False),
        ("other-choice:choice:cluster/config:good", ["--context=a"], True),
        ("choice:cluster/config:good", ["--context=b"], False),
        ("choice:cluster/config:good", ["--context=missing"], False),
        ("choice:cluster/config:good:broken", [], False),
        ("choice:cluster/config:good", ["--kubeconfig=cluster/config"], False),
    ],
)
def test_files_are_merged_as_kubectl_merges_them(
    plimsoll, kube, token, tmp_path, files, flags, expected
):
    clusters = {"c": {"server": kube.url, "certificate-authority": "ca.crt"}}
    contexts = {
        "a": {"cluster": "c", "user": "u"},
        "b": {"cluster": "c", "user": "stranger"},
    }
    stranger = {"stranger": {"token": "wrong"}}
    write_kubeconfig(tmp_path / "choice", "a")
    write_kubeconfig(tmp_path / "other-choice", "b")
    write_kubeconfig(
        tmp_path / "cluster/config",
        "b" if "--kubeconfig=cluster/config" in flags else "",
        clusters=clusters,
        contexts=contexts,
        users=stranger,
    )
    (tmp_path / "cluster/ca.crt").write_text(kube.ca)
    write_kubeconfig(tmp_path / "good", users={"u": {"token": token}})
    write_kubeconfig(tmp_path / "bad", users={"u": {"token": "wrong"}})
    write_kubeconfig(tmp_path / "blank", users={"u": {}})
    (tmp_path / "empty").write_text("")
    (tmp_path / "broken").write_text("{")

    for name, argv in clients(plimsoll, kube).items():
        assert lists_nodes(kube, [*argv, *flags], tmp_path, files) == expected, name


def plugin_kubeconfig(kube, directory, version, statuses):
    """Its user runs PLUGIN, which gives these statuses in turn."""
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"a": [1]}}
    cluster = {
        "server": kube.url,
        "certificate-authority-data": base64.b64encode(kube.ca.encode()).decode(),
        "tls-server-name": "127.0.0.1",
        "extensions": [extension],
    }
    plugin = {
        "apiVersion": version,
        "command": "./login",
        "interactiveMode": "IfAvailable",
        "provideClusterInfo": True,
    }
    write_kubeconfig(
        directory / "config",
        "a",
        clusters={"c": cluster},
        contexts={"a": {"cluster": "c", "user": "u"}},
        users={"u": {"exec": plugin}},
    )

    (directory / "login").write_text(PLUGIN)
    (directory / "login").chmod(0o755)
    for run, status in enumerate(statuses, 1):
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        (directory / f"answer.{run}").write_text(json.dumps(answer))
    return str(directory / "config")


def admin_certificate(kube):
    return {
        "clientCertificateData": (kube.directory / "admin.crt").read_text(),
        "clientKeyData": (kube.directory / "admin.key").read_text(),
    }


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
@pytest.mark.parametrize("kind", ["token", "certificate"])
def test_a_plugin_logs_in_and_is_told_what_kubectl_tells_it(
    plimsoll, kube, token, tmp_path, version, kind
):
    status = {"token": token} if kind == "token" else admin_certificate(kube)

    inputs = {}
    for name, argv in clients(plimsoll, kube).items():
        kubeconfig = plugin_kubeconfig(kube, tmp_path / name, version, [status])
        assert lists_nodes(kube, argv, tmp_path, kubeconfig), name
        inputs[name] = json.loads((tmp_path / name / "input").read_text())

    assert inputs["plimsoll"] == inputs["kubectl"]


def test_a_refused_token_is_replaced_even_by_a_certificate(plimsoll, kube, tmp_path):
    statuses = [{"token": "revoked"}, admin_certificate(kube)]
    kubeconfig = plugin_kubeconfig(kube, tmp_path / "plugin", V1, statuses)

    assert lists_nodes(kube, clients(plimsoll, kube)["plimsoll"], tmp_path, kubeconfig)


@pytest.mark.parametrize(("mode", "expected"), [("IfAvailable", 0), ("Never", 2)])
def test_a_plugin_may_ask_at_the_terminal(
    plimsoll, kube, token, tmp_path, mode, expected
):
    kubeconfig = Path(plugin_kubeconfig(kube, tmp_path, V1, [{"token": token}]))
    kubeconfig.write_text(kubeconfig.read_text().replace("IfAvailable", mode))
    asking = PLUGIN.replace("cat ", 'read -r typed && [ "$typed" = yes ] && cat ')
    (tmp_path / "login").write_text(asking)

    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(b"yes\n")
        argv = [plimsoll, "fleet", "resume", "--kubeconfig", kubeconfig]
        done = subprocess.run(argv, stdin=stdin, env={"PATH": os.defpath}, check=False)

    assert done.returncode == expected
    told = json.loads((tmp_path / "input").read_text())
    assert told["spec"]["interactive"] == (mode == "IfAvailable")
