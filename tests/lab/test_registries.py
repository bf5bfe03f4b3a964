"""Pods pull through a real registry, with its CA and its login."""

import json

import pytest
from node_lab import execute, wait_for
from profile_lab import SETTINGS, apply, pids, workloads

pytestmark = pytest.mark.guest

PASSWORD = "lab-password"
HTPASSWD = "worker:$2b$04$ldX1OvJjyFjn0N3T7a1u8OKtyAa/LgGLijTZKHpKDze33zy.iQl.a\n"
# Both runtimes skip verification on loopback, so this name has the guest's own address.
MIRROR = "mirror.lab:5000"

REGISTRY_CONFIG = """\
version: 0.1
storage: {filesystem: {rootdirectory: /tmp/registry/data}}
auth: {htpasswd: {realm: lab, path: /tmp/registry/htpasswd}}
http:
  addr: :5000
  tls: {certificate: /tmp/registry/ca.crt, key: /tmp/registry/key}
"""
START_REGISTRY = f"""
set -e
echo '10.0.2.15 mirror.lab images.lab other.lab' >>/etc/hosts
systemd-run --quiet --unit=lab-registry docker-registry serve /tmp/registry/config.yml
systemctl start docker
docker tag localhost/busybox:lab 127.0.0.1:5000/busybox:lab
until docker login -u worker -p {PASSWORD} 127.0.0.1:5000; do sleep 1; done
docker push 127.0.0.1:5000/busybox:lab
"""

NODE = SETTINGS + 'runtime.name = "docker"\n'
CA = 'ca_file = "/tmp/registry/ca.crt"\n'
LOGIN = f'username = "worker"\npassword = "{PASSWORD}"\n'


def mirrored(host):
    """Nothing listens at the registry itself."""
    return f'[registries."{host}"]\nmirrors = ["https://{MIRROR}"]\n{CA}'


def start_registry(guest, directory):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    names = ["-subj", "/CN=lab", "-addext", "subjectAltName=DNS:mirror.lab"]
    files = ["-keyout", directory / "key", "-out", directory / "ca.crt"]
    execute(*request.split(), *names, *files)

    for name in ["key", "ca.crt"]:
        guest.write(f"/tmp/registry/{name}", (directory / name).read_text())
    guest.write("/tmp/registry/htpasswd", HTPASSWD)
    guest.write("/tmp/registry/config.yml", REGISTRY_CONFIG)
    guest.run(START_REGISTRY)


def add_pod(guest, name, host):
    image = {"image": f"{host}/busybox:lab", "imagePullPolicy": "Always"}
    spec = {"hostNetwork": True, "containers": [{"name": "main", **image}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    guest.write(f"/etc/kubernetes/manifests/{name}.yaml", json.dumps(pod))


def pulls(guest, name, host):
    """Waits until a new pod runs an image from this registry."""
    before = len(workloads(guest))
    add_pod(guest, name, host)
    wait_for(f"a pod from {host}", lambda: len(workloads(guest)) >= before + 2)


def applied(guest, profile):
    done = apply(guest, profile)
    assert done.causes == {}
    assert PASSWORD not in json.dumps(done.document)
    return done


@pytest.mark.parametrize("containerd", ["1.7", "2"])
def test_pods_pull_with_the_profiles_mirror_ca_and_login(
    boot_guest, tmp_path, containerd
):
    guest = boot_guest(containerd=containerd)
    start_registry(guest, tmp_path)
    proxy = "http://a:$b%2F'@127.0.0.1:9"
    node = NODE + f'proxy = {{ https = "{proxy}", no_proxy = [".lab"] }}\n'

    applied(guest, node + mirrored("images.lab") + LOGIN)
    pulls(guest, "mirrored", "images.lab")
    assert guest.output("stat -c %a /etc/containerd/config.toml") == "600"
    assert PASSWORD not in guest.output("plimsoll history --output json")

    running = pids(guest)
    for pid in running.values():
        variables = guest.output(f"tr '\\0' '\\n' </proc/{pid}/environ").splitlines()
        assert {f"HTTPS_PROXY={proxy}", "NO_PROXY=.lab"} <= set(variables)

    sandbox = guest.output("ctr -n k8s.io images list name==localhost/pause:lab")
    assert "io.cri-containerd.pinned=pinned" in sandbox

    # The mirror as a registry of its own, and as that of one more.
    direct = f'[registries."{MIRROR}"]\n{CA}{LOGIN}'
    node += mirrored("images.lab") + LOGIN + mirrored("other.lab") + direct
    applied(guest, node)
    assert pids(guest) == running
    pulls(guest, "other", "other.lab")
    pulls(guest, "direct", MIRROR)
    guest.run(f"docker login -u worker -p {PASSWORD} {MIRROR}")
    guest.run(f"docker pull {MIRROR}/busybox:lab")

    # Only containerd itself knows that it has no such key.
    table = '[runtime.containerd.config.plugins."io.containerd.grpc.v1.cri"]\n'
    misspelt = apply(guest, node + table + "max_concurent_downloads = 9\n")
    assert "config dump" in misspelt.causes["RolledBack"]
    assert pids(guest) == running
