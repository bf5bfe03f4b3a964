"""Real programs upgraded in place under running pods, and broken ones rolled back."""

import json
import os
from pathlib import Path

import pytest
from agent_lab import GUEST_CONFIG, settled_status, start_unit
from node_lab import running_guest, running_kube, wait_for
from profile_lab import CONFIG, SETTINGS, pids, workloads
from release_lab import (
    STORE,
    containerd_in,
    declare,
    from_conda,
    put_containerd,
    running_file,
    script,
)
from worker_lab import Worker

pytestmark = pytest.mark.guest

CNI = 'runtime.containerd.config.plugins."io.containerd.grpc.v1.cri".cni'
TRIAL = "/etc/systemd/system/plimsoll.service.d/95-trial.conf"
# A repository with two versions of an empty package.
TWO_VERSIONS = r"""
mkdir -p /srv/debs/tool/DEBIAN && cd /srv/debs
for version in 1.0-1 2.0-1; do
    printf '%s\n' 'Package: tool' "Version: $version" 'Architecture: all' \
        'Maintainer: lab' 'Description: empty' | tee tool/DEBIAN/control
    dpkg-deb --build tool $version.deb >&2
    printf '%s\n' "Filename: ./$version.deb" "Size: $(stat -c %s $version.deb)" \
        "SHA256: $(sha256sum <$version.deb | cut -c1-64)" ''
done >Packages
echo 'deb [trusted=yes] file:/srv/debs ./' >/etc/apt/sources.list
"""


@pytest.fixture(scope="module")
def worker(plimsoll):
    machine = {"docker": False, "kubelet": "configured"}
    with running_kube() as kube, running_guest(**machine) as guest:
        guest.install(plimsoll)
        worker = Worker(guest, kube)
        worker.set_up()
        yield worker


@pytest.fixture(scope="module")
def kubelets(worker):
    guest = worker.guest
    return {
        "1.33.4": from_conda(guest, "kubelet", "1.33.4"),
        "1.34.0": from_conda(guest, "kubelet", "1.34.0"),
        "1.34.3": declare(guest, "kubelet", "1.34.3", "/usr/local/bin/kubelet"),
    }


def assert_kept(worker, change, *flags):
    assert worker.apply(change, *flags).causes == {}
    generation = worker.generations()[-1]
    assert generation["verdict"] == "good"
    assert generation["proof"]["message"].endswith("started on the pod network")


def wait_for_version(worker, key, version):
    wait_for(version, lambda: version in worker.kube.node()["status"]["nodeInfo"][key])


def test_a_patch_release_of_the_kubelet_keeps_every_pod(worker, kubelets):
    before = workloads(worker.guest)

    for version in ("1.34.0", "1.34.3"):
        assert_kept(worker, kubelets[version])
        assert f"{STORE}/kubelet/{version}-" in running_file(worker.guest, "kubelet")
        wait_for_version(worker, "kubeletVersion", version)
        assert workloads(worker.guest) == before


def test_another_runc_restarts_nothing_and_a_broken_one_is_rolled_back(worker):
    guest = worker.guest
    before = workloads(guest)
    assert_kept(worker, from_conda(guest, "runc", "1.4.0"))

    daemons = pids(guest)
    assert_kept(worker, from_conda(guest, "runc", "1.4.1"))

    result = worker.apply(script(guest, "runc", "1.4.2"))
    assert "a new pod does not start" in result.causes["RolledBack"]
    assert "1.4.1" in guest.output(f"{STORE}/runc/current/bin/runc --version")

    worker.start_a_new_pod()
    assert (pids(guest), workloads(guest)) == (daemons, before)
    assert worker.apply().causes == {}


@pytest.mark.parametrize(
    ("name", "version"), [("kubelet", "1.34.9"), ("containerd", "1.7.99")]
)
def test_a_broken_daemon_is_undone_with_its_configuration(worker, name, version):
    before = worker.state(), running_file(worker.guest, name)
    change = script(worker.guest, name, version) + "kubelet.config.maxPods = 50\n"

    assert list(worker.apply(change).causes) == ["RolledBack"]

    worker.start_a_new_pod()
    assert (worker.state(), running_file(worker.guest, name)) == before


def test_pods_get_their_network_from_declared_plugins(worker):
    guest = worker.guest
    guest.run("tar -C /usr/lib/cni -czf /srv/cni.tgz bridge host-local loopback")
    plugins = declare(guest, "cni-plugins", "1.1.1", "/srv/cni.tgz")

    assert list(worker.apply(plugins).causes) == ["Overridden"]
    assert_kept(worker, f'{plugins}{CNI}.bin_dir = "/opt/cni/bin"')
    assert STORE in guest.output("realpath /opt/cni/bin/bridge")

    assert_kept(worker, "")
    assert guest.output("ls /opt/cni/bin") == ""


def test_a_full_disk_changes_nothing(worker, kubelets):
    guest = worker.guest
    before = pids(guest)
    downloads = "/var/lib/plimsoll/downloads"

    guest.run(f"mount -t tmpfs -o size=1m tmpfs {downloads}")
    try:
        causes = worker.apply(kubelets["1.33.4"]).causes
        assert "No space left" in causes["StateUnwritable"]
        assert guest.output("ls", "-A", downloads) == ""
    finally:
        guest.run("umount", downloads)
    assert pids(guest) == before


def test_a_package_is_held_at_its_version_and_moves_only_when_drained(worker):
    guest = worker.guest
    guest.run(TWO_VERSIONS)

    def state():
        version = guest.output("dpkg-query -W -f '${Version}' tool")
        return version, guest.output("apt-mark showhold")

    assert worker.apply('runtime.packages = ["tool=1.0-1"]').causes == {}
    assert state() == ("1.0-1", "tool")
    assert worker.apply('runtime.packages = ["tool=1.0-1"]').changed == []

    newer = 'runtime.packages = ["tool=2.0-1"]'
    assert list(worker.apply(newer).causes) == ["NeedsDrain"]
    assert worker.apply(newer.replace("2.0", "3.0"), "--drained").exit == 2
    assert state() == ("1.0-1", "tool")

    assert worker.apply(newer, "--drained").causes == {}
    assert state() == ("2.0-1", "tool")

    assert worker.apply().causes == {}
    assert state() == ("2.0-1", "")


def test_the_agent_replaces_itself_and_comes_back_if_it_must(worker):
    guest = worker.guest
    before = pids(guest), workloads(guest)
    version = guest.output("plimsoll --version").split()[1]
    assert worker.apply().causes == {}
    start_unit(guest)
    settled_status(guest)

    def ask_for(release):
        guest.write(CONFIG, GUEST_CONFIG + release)
        guest.run("systemctl reload plimsoll")

    def failure():
        status = guest.run("plimsoll status --output json", check=False).stdout
        conditions = json.loads(status).get("conditions", [])
        failing = [it for it in conditions if it["type"] == "Failing"]
        return "".join(it["message"] for it in failing if it["status"] == "True")

    try:
        ask_for(declare(guest, "plimsoll", version, "/usr/bin/plimsoll"))
        wait_for("the new agent", lambda: STORE in running_file(guest, "plimsoll"))
        wait_for("its trial to end", lambda: not guest.succeeds("test", "-e", TRIAL))
        settled_status(guest)
        kept = running_file(guest, "plimsoll")
        pid = guest.unit_property("plimsoll", "MainPID")

        ask_for(script(guest, "plimsoll", "9.0.0"))
        wait_for("the refusal", lambda: "a dry run of plimsoll 9.0.0" in failure())
        assert guest.unit_property("plimsoll", "MainPID") == pid

        only_once = 'case "$*" in *--once*) exec /usr/bin/plimsoll "$@";; esac; exit 1'
        ask_for(script(guest, "plimsoll", "9.0.1", only_once))
        wait_for("the way back", lambda: "the new agent failed" in failure())
        assert running_file(guest, "plimsoll") == kept
        assert worker.generations()[-1]["verdict"] == "rolled_back"
    finally:
        print(guest.journal(120))
        guest.run("systemctl disable --now plimsoll")

    worker.start_a_new_pod()
    assert (pids(guest), workloads(guest)) == before
    assert worker.apply().causes == {}


def test_another_minor_of_the_kubelet_asks_for_a_drain(worker, kubelets):
    too_new = worker.apply(script(worker.guest, "kubelet", "1.35.0"), "--drained")
    assert "newer than its API server" in too_new.causes["VersionSkew"]

    for version in ("1.33.4", "1.34.3"):
        assert list(worker.apply(kubelets[version]).causes) == ["NeedsDrain"]
        assert_kept(worker, kubelets[version], "--drained")
        wait_for_version(worker, "kubeletVersion", version)


def test_another_minor_of_containerd_asks_for_a_drain(worker):
    guest = worker.guest
    jump = worker.apply(script(guest, "containerd", "2.2.0"), "--drained")
    assert "from 1.7 to 2.2" in jump.causes["VersionSkew"]

    other = "/usr/local/share/lab/programs/containerd-1.6/usr/bin"
    if binary := os.environ.get("LAB_NEXT_CONTAINERD"):
        other = "/srv/next"
        put_containerd(guest, Path(binary), other)

    for directory in (other, "/usr/bin"):
        release = containerd_in(guest, directory)
        assert list(worker.apply(release).causes) == ["NeedsDrain"]
        assert_kept(worker, release, "--drained")
        wait_for_version(worker, "containerRuntimeVersion", release.split('"')[1])
        worker.start_a_new_pod()
    assert worker.apply().causes == {}


@pytest.mark.parametrize(
    "moment",
    [
        f"ls -d {STORE}/kubelet/.1*",
        f"readlink {STORE}/kubelet/current",
        f"readlink /proc/$(systemctl show --value -p MainPID kubelet)/exe | grep {STORE}",
    ],
    ids=["unpacking", "switched", "restarted"],
)
def test_a_power_cut_leaves_the_old_release_or_the_new(worker, kubelets, moment):
    guest = worker.guest
    assert worker.apply().causes == {}
    guest.run(f"rm -rf {STORE}/kubelet")
    guest.write(CONFIG, SETTINGS + kubelets["1.34.0"], "600")

    guest.run("sync; systemd-run --collect --unit=change plimsoll run --once")
    guest.run(f"until {moment}; do sleep 0.05; done; systemctl kill -s STOP change")
    guest.cut_power()

    worker.start_a_new_pod()
    assert worker.apply(kubelets["1.34.0"]).causes == {}
    assert f"{STORE}/kubelet/1.34.0-" in running_file(guest, "kubelet")
    worker.assert_no_trace_of_a_proof()
