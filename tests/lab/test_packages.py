"""The packages, made from the binary under test, in the hands of dpkg, rpm, systemd, docker and containerd."""

import gzip
import json
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import pytest
from node_lab import need_program, running_guest, wait_for
from profile_lab import STANDALONE, workloads

BUILD = Path(__file__).parents[2] / "image/packaging/build"
UNIT = "/usr/lib/systemd/system/plimsoll.service"


def build(plimsoll, dist, umask=0o022):
    (dist / "x86_64").mkdir(parents=True)
    shutil.copy(plimsoll, dist / "x86_64/plimsoll")
    subprocess.run([BUILD, "x86_64"], env=os.environ | {"DIST": str(dist)}, umask=umask, check=True)
    return dist / "x86_64"


@pytest.fixture(scope="module")
def packages(plimsoll, tmp_path_factory):
    return build(plimsoll, tmp_path_factory.mktemp("dist"))


@pytest.mark.lab
def test_a_second_build_gives_the_same_bytes(plimsoll, packages, tmp_path):
    again = build(plimsoll, tmp_path, umask=0o077)
    subprocess.run(["sha256sum", "--check", packages / "SHA256SUMS"], cwd=again, check=True)


@pytest.mark.lab
def test_the_rpm_installs_into_an_empty_root_and_leaves_it(packages, tmp_path):
    subprocess.run(["rpm", "--root", tmp_path, "--install", *packages.glob("*.rpm")], check=True)
    assert subprocess.check_output(["chroot", tmp_path, "/usr/bin/plimsoll", "--version"]).startswith(b"plimsoll ")
    subprocess.run(["rpm", "--root", tmp_path, "--erase", "plimsoll"], check=True)
    assert not list(tmp_path.rglob("plimsoll*"))


@pytest.mark.lab
def test_the_deb_holds_a_manual_that_its_readers_accept(packages, tmp_path):
    need_program("groff", "groff-base")
    subprocess.run(["dpkg-deb", "--extract", *packages.glob("*.deb"), tmp_path], check=True)
    share = tmp_path / "usr/share"
    page = gzip.decompress((share / "man/man1/plimsoll-group-resize.1.gz").read_bytes())
    assert b"--partial" in subprocess.check_output(["groff", "-man", "-Tascii", "-P-cbou"], input=page)
    complete = "COMP_WORDS=(plimsoll m); COMP_CWORD=1; _plimsoll plimsoll '' plimsoll; echo ${COMPREPLY[@]}"
    offered = subprocess.check_output(["bash", "-c", f". {share}/bash-completion/completions/plimsoll; {complete}"])
    assert b"capacity" in offered.split() and b"manual" not in offered.split()

    schema = json.loads((share / "plimsoll/plimsoll.schema.json").read_text())
    example = (share / "plimsoll/plimsoll.example.toml").read_text()
    jsonschema.validate(tomllib.loads(example.replace("\n# ", "\n")), schema)
    for wrong in {"manag": True}, {"agent": {"patience_seconds": 0}}, {"runtime": {"name": "crio"}}:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schema)


@pytest.mark.lab
def test_ignition_and_prometheus_accept_what_is_meant_for_them(packages, tmp_path):
    # Unpacked, not installed: one would add itself to the initramfs, and the other is a service.
    subprocess.run(["apt-get", "-q", "download", "ignition", "prometheus"], cwd=tmp_path, check=True)
    for package in tmp_path.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, tmp_path], check=True)
    assert subprocess.check_output([tmp_path / "usr/bin/ignition-validate", packages / "ignition.json"]) == b""
    subprocess.run([tmp_path / "usr/bin/promtool", "check", "rules", BUILD.parents[1] / "alerts.yaml"], check=True)


@pytest.mark.guest
def test_the_deb_comes_and_goes_without_touching_the_node(packages):
    with running_guest(kubelet="configured", docker=False) as guest:
        guest.run("sed -i 's/ --kubeconfig=[^\"]*//' /etc/default/kubelet")
        guest.run("cat >>/etc/kubernetes/kubelet.yaml", stdin=STANDALONE)
        guest.run("cp /usr/local/share/lab/static-pod.yaml /etc/kubernetes/manifests; systemctl start kubelet")
        wait_for("the pod and its sandbox", lambda: len(workloads(guest)) == 2)

        def node():
            files = guest.output("find /etc/kubernetes /etc/containerd /etc/sysctl.d -printf '%p %i %T@\\n'")
            return files, guest.output("pgrep -x 'kubelet|containerd|sleep'")

        def agent():
            return guest.output("systemctl is-active -q plimsoll && systemctl show plimsoll -p MainPID")

        before = node()
        guest.put(*packages.glob("*.deb"), "/root/plimsoll.deb")
        guest.run("dpkg -i /root/plimsoll.deb && systemctl is-enabled plimsoll")
        verified = guest.run("systemd-analyze", "verify", UNIT)
        assert verified.stdout + verified.stderr == ""
        record = "/var/lib/plimsoll/first-boot.json"
        wait_for("the first boot's record", lambda: guest.succeeds("test", "-f", record))
        first, state = agent(), guest.output("stat", "-c", "%i %y", record)

        # dpkg takes the path of an upgrade for a version that is installed already.
        guest.run("dpkg -i /root/plimsoll.deb")
        assert agent() != first
        assert guest.output("stat", "-c", "%i %y", record) == state

        guest.run("dpkg --purge plimsoll")
        assert not guest.succeeds("pgrep -x plimsoll")
        assert guest.output("find /etc /usr/bin /usr/lib/systemd /usr/share /var/lib -name '*plimsoll*'") == ""
        assert node() == before


@pytest.mark.guest
def test_both_runtimes_run_the_image_read_only(plimsoll, packages):
    version = subprocess.check_output([plimsoll, "--version"], text=True).strip()
    image = f"localhost/{version.replace(' ', ':')}"
    with running_guest() as guest:
        guest.put(*packages.glob("*.oci.tar"), "/root/image.tar")
        guest.run("systemctl start docker && docker load -i /root/image.tar && ctr images import /root/image.tar")
        assert guest.output("docker", "inspect", "-f", "{{.Config.User}}", image) == "65532:65532"
        assert guest.output("docker", "run", "--read-only", "--network=none", image, "--version") == version
        assert guest.output("ctr", "run", "--rm", "--read-only", image, "try", "/plimsoll", "--version") == version
