"""The packages of the binary under test, in the hands of the tools that take them."""

import gzip
import json
import os
import shutil
import subprocess
import tomllib

import jsonschema
import pytest
from agent_lab import IMAGE, settled_status
from node_lab import need_program, running_guest, wait_for
from profile_lab import CONFIG, SETTINGS, STANDALONE, pids, workloads
from recorded_trees import add_packages

BUILD = IMAGE / "packaging/build"
UNIT = "/usr/lib/systemd/system/plimsoll.service"
FIRST_BOOT = "/var/lib/plimsoll/first-boot.json"


def build(plimsoll, dist, umask=0o022):
    """Gives the directory that holds the packages."""
    (dist / "x86_64").mkdir(parents=True)
    shutil.copy(plimsoll, dist / "x86_64/plimsoll")

    env = os.environ | {"DIST": str(dist)}
    subprocess.run([BUILD, "x86_64"], env=env, umask=umask, check=True)
    return dist / "x86_64"


@pytest.fixture(scope="module")
def packages(plimsoll, tmp_path_factory):
    return build(plimsoll, tmp_path_factory.mktemp("dist"))


@pytest.mark.lab
def test_a_second_build_gives_the_same_bytes(plimsoll, packages, tmp_path):
    again = build(plimsoll, tmp_path, umask=0o077)
    subprocess.run(
        ["sha256sum", "--check", packages / "SHA256SUMS"], cwd=again, check=True
    )


@pytest.mark.lab
def test_the_rpm_installs_into_an_empty_root_and_leaves_it(packages, tmp_path):
    subprocess.run(
        ["rpm", "--root", tmp_path, "--install", *packages.glob("*.rpm")], check=True
    )
    version = subprocess.check_output(
        ["chroot", tmp_path, "/usr/bin/plimsoll", "--version"]
    )
    assert version.startswith(b"plimsoll ")

    subprocess.run(["rpm", "--root", tmp_path, "--erase", "plimsoll"], check=True)
    assert not list(tmp_path.rglob("plimsoll*"))


def check_the_man_page(share):
    need_program("groff", "groff-base")
    page = gzip.decompress((share / "man/man1/plimsoll-group-resize.1.gz").read_bytes())
    rendered = subprocess.check_output(
        ["groff", "-man", "-Tascii", "-P-cbou"], input=page
    )
    assert b"--partial" in rendered


def check_the_completions(share):
    script = (
        f". {share}/bash-completion/completions/plimsoll;"
        " COMP_WORDS=(plimsoll m); COMP_CWORD=1;"
        " _plimsoll plimsoll '' plimsoll; echo ${COMPREPLY[@]}"
    )
    offered = subprocess.check_output(["bash", "-c", script]).split()
    assert b"capacity" in offered
    assert b"manual" not in offered


def check_the_schema(share):
    schema = json.loads((share / "plimsoll/plimsoll.schema.json").read_text())
    example = (share / "plimsoll/plimsoll.example.toml").read_text()
    uncommented = example.replace("\n# ", "\n")
    jsonschema.validate(tomllib.loads(uncommented), schema)

    mistakes = [
        {"manag": True},
        {"agent": {"patience_seconds": 0}},
        {"runtime": {"name": "crio"}},
    ]
    for mistake in mistakes:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(mistake, schema)


@pytest.mark.lab
def test_the_deb_holds_a_manual_that_its_readers_accept(packages, tmp_path):
    subprocess.run(
        ["dpkg-deb", "--extract", *packages.glob("*.deb"), tmp_path], check=True
    )

    share = tmp_path / "usr/share"
    check_the_man_page(share)
    check_the_completions(share)
    check_the_schema(share)


@pytest.mark.lab
def test_ignition_and_prometheus_accept_what_is_meant_for_them(packages, tmp_path):
    # Unpacked, not installed: one would add itself to the initramfs, and the other is a
    # service.
    download = ["apt-get", "-q", "download", "ignition", "prometheus"]
    subprocess.run(download, cwd=tmp_path, check=True)
    for package in tmp_path.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, tmp_path], check=True)

    programs = tmp_path / "usr/bin"
    for name in ["ignition.json", "ignition-flatcar.json"]:
        validate = [programs / "ignition-validate", packages / name]
        assert subprocess.check_output(validate) == b""
    assert "/usr/bin/plimsoll" not in (packages / "ignition-flatcar.json").read_text()
    subprocess.run(
        [programs / "promtool", "check", "rules", IMAGE / "alerts.yaml"], check=True
    )


def start_a_standalone_pod(guest):
    guest.run("sed -i 's/ --kubeconfig=[^\"]*//' /etc/default/kubelet")
    guest.run("cat >>/etc/kubernetes/kubelet.yaml", stdin=STANDALONE)
    guest.run(
        "cp /usr/local/share/lab/static-pod.yaml /etc/kubernetes/manifests; systemctl start kubelet"
    )
    wait_for("the pod and its sandbox", lambda: len(workloads(guest)) == 2)


def files_and_processes(guest):
    files = guest.output(
        "find /etc/kubernetes /etc/containerd /etc/sysctl.d -printf '%p %i %T@\\n'"
    )
    return files, guest.output("pgrep -x 'kubelet|containerd|sleep'")


def running_agent(guest):
    return guest.output(
        "systemctl is-active -q plimsoll && systemctl show plimsoll -p MainPID"
    )


def check_the_agent_changes_the_kubelet(guest):
    kubelet, pod = pids(guest)["kubelet"], workloads(guest)
    guest.write(CONFIG, "manage = true\nkubelet.config.maxPods = 77" + SETTINGS)
    guest.run("systemctl reload plimsoll")

    wait_for("a new kubelet", lambda: pids(guest)["kubelet"] not in (0, kubelet))
    assert settled_status(guest)["conditions"][0]["reason"] == "Converged"
    assert "maxPods: 77" in guest.output("cat /etc/kubernetes/kubelet.yaml")
    assert workloads(guest) == pod


@pytest.mark.guest
def test_the_deb_comes_and_goes_without_touching_the_node(packages):
    with running_guest(kubelet="configured", docker=False) as guest:
        start_a_standalone_pod(guest)
        before = files_and_processes(guest)

        guest.put(*packages.glob("*.deb"), "/root/plimsoll.deb")
        guest.run("dpkg -i /root/plimsoll.deb && systemctl is-enabled plimsoll")
        verified = guest.run("systemd-analyze", "verify", UNIT)
        assert verified.stdout + verified.stderr == ""

        wait_for(
            "the first boot's record", lambda: guest.succeeds("test", "-f", FIRST_BOOT)
        )
        first_agent = running_agent(guest)
        record = guest.output("stat", "-c", "%i %y", FIRST_BOOT)

        # dpkg takes the path of an upgrade for a version that is installed already.
        guest.run("dpkg -i /root/plimsoll.deb")
        assert running_agent(guest) != first_agent
        assert guest.output("stat", "-c", "%i %y", FIRST_BOOT) == record

        guest.run("dpkg --purge plimsoll")
        assert not guest.succeeds("pgrep -x plimsoll")
        left = guest.output(
            "find /etc /usr/bin /usr/lib/systemd /usr/share /var/lib -name '*plimsoll*'"
        )
        assert left == ""
        assert files_and_processes(guest) == before

        guest.run("dpkg -i /root/plimsoll.deb")
        check_the_agent_changes_the_kubelet(guest)


@pytest.mark.guest
def test_dnf_installs_upgrades_and_removes_the_rpm_on_a_live_node(packages):
    dnf = "dnf --assumeyes --releasever=9"
    with running_guest(kubelet="configured", docker=False) as guest:
        add_packages(guest, ["dnf", "rpm"])
        start_a_standalone_pod(guest)

        guest.put(*packages.glob("*.rpm"), "/root/plimsoll.rpm")
        guest.run(f"{dnf} install /root/plimsoll.rpm; systemctl enable --now plimsoll")
        check_the_agent_changes_the_kubelet(guest)
        before = files_and_processes(guest)

        # rpm runs the scripts of an upgrade.
        first_agent = running_agent(guest)
        guest.run(f"{dnf} reinstall /root/plimsoll.rpm")
        assert running_agent(guest) != first_agent
        settled_status(guest)

        guest.run(f"{dnf} remove plimsoll")
        assert not guest.succeeds("pgrep -x plimsoll || test -e /usr/bin/plimsoll")
        assert not guest.output("find /etc/systemd -name plimsoll.service")
        assert files_and_processes(guest) == before


@pytest.mark.guest
def test_both_runtimes_run_the_image_read_only(plimsoll, packages):
    version = subprocess.check_output([plimsoll, "--version"], text=True).strip()
    image = f"localhost/{version.replace(' ', ':')}"

    with running_guest() as guest:
        guest.put(*packages.glob("*.oci.tar"), "/root/image.tar")
        guest.run(
            "systemctl start docker && docker load -i /root/image.tar && ctr images import /root/image.tar"
        )

        user = guest.output("docker", "inspect", "-f", "{{.Config.User}}", image)
        assert user == "65532:65532"

        in_docker = ["docker", "run", "--read-only", "--network=none", image]
        assert guest.output(*in_docker, "--version") == version

        in_containerd = ["ctr", "run", "--rm", "--read-only", image, "try", "/plimsoll"]
        assert guest.output(*in_containerd, "--version") == version
