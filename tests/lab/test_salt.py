"""Salt trees against real systemd, apt, dockerd, kubelet, accounts and mounts."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from node_lab import running_guest, wait_for

pytestmark = pytest.mark.guest

TREE = Path(__file__).parents[1] / "trees/worker"
DOCKER_PACKAGE = "/srv/repo/lxc-docker-1.7.1_1.deb"
# The guest reaches no mirror, so apt gets a repository of empty packages with the real names.
MAKE_REPOSITORY = r"""
set -e
mkdir -p /srv/repo /srv/release && cd /srv/repo
package() {
    mkdir -p "/tmp/$1/DEBIAN"
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: stand-in\n' "$1" "$2" \
        >"/tmp/$1/DEBIAN/control"
    dpkg-deb -Znone --build "/tmp/$1" "$1_$2.deb" >/dev/null
    cat "/tmp/$1/DEBIAN/control" >>Packages
    printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' "$1_$2.deb" "$(stat -c %s "$1_$2.deb")" \
        "$(sha256sum "$1_$2.deb")" >>Packages
}
mkdir -p /tmp/ntp/lib/systemd/system
printf '[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n' \
    >/tmp/ntp/lib/systemd/system/ntp.service
for name in glusterfs-client nfs-common socat curl python-apt unattended-upgrades \
    bridge-utils ntp logrotate lxc-docker-1.6.2 lxc-docker-1.7.1 pinned fresh good; do package $name 1; done
package apt-transport-https 2
package pinned 2
package fresh 2
rm -f /etc/apt/sources.list.d/* /var/log/apt/history.log
echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list
dpkg -i lxc-docker-1.6.2_1.deb fresh_1.deb
mv /usr/local/bin/kubelet /srv/release/
"""
FORCED = {
    "touch /var/log/etcd.log",
    "touch /var/log/etcd-events.log",
    "/etc/sysctl.d/99-salt.conf",
    "master-docker-image-tags",
    "addon-dir-delete",
    "addon-dir-create",
    "/etc/kubernetes/addons/namespace.yaml",
    "/etc/kubernetes/addons/dns/skydns-svc.yaml",
    "/etc/kubernetes/addons/dns/skydns-rc.yaml",
    "/etc/kubernetes/addons/cluster-monitoring/influxdb",
    "/etc/kubernetes/addons/fluentd-elasticsearch",
    "service-kube-addon-stop",
    "kube-addons",
}


@pytest.fixture(scope="module")
def guest(plimsoll):
    with running_guest() as guest, tempfile.TemporaryDirectory() as scratch:
        guest.install(plimsoll)
        guest.put(Path(shutil.make_archive(f"{scratch}/tree", "tar", TREE)), "/srv/tree.tar")
        guest.run("tar -C /srv -xf /srv/tree.tar\n" + MAKE_REPOSITORY)
        yield guest


def apply(guest, *words):
    roots = ["--file-root", "/srv/states", "--pillar-root", "/srv/pillar"]
    done = guest.run("plimsoll", "apply", *words, *roots, "--output=json", check=False)
    assert done.returncode in (0, 2), done
    return list(json.loads(done.stdout)["local"].values())


def apply_text(guest, text):
    guest.write("/srv/states/extra.sls", text)
    return apply(guest, "extra")


def failures(states):
    return {state["__id__"]: state["comment"] for state in states if state["result"] is False}


def changed(states):
    return {state["__id__"] for state in states if state["changes"]}


def main_pid(guest, unit):
    return int(guest.output("systemctl", "show", "--value", "--property=MainPID", unit))


@pytest.fixture(scope="module")
def highstates(guest):
    package = {"source": DOCKER_PACKAGE, "sha256": guest.output("sha256sum", DOCKER_PACKAGE).split()[0]}
    flags = ["--grains", '{"roles": ["control-plane"]}', "--pillar", json.dumps({"docker_package": package})]
    first = apply(guest, *flags)
    pids = [main_pid(guest, unit) for unit in ("docker", "kubelet")]
    return first, pids, apply(guest, *flags)


def test_the_whole_tree_converges_at_once_and_says_what_will_always_change(guest, highstates):
    first, pids, second = highstates
    assert (len(first), failures(first), failures(second)) == (84, {}, {})
    assert changed(second) == FORCED == {state["__id__"] for state in second if state.get("changes_every_run")}
    assert 0 not in pids
    assert pids == [main_pid(guest, unit) for unit in ("docker", "kubelet")]
    together = guest.output("grep '^Commandline:.*glusterfs-client' /var/log/apt/history.log")
    assert "python-apt" in together and "bridge-utils" in together


@pytest.mark.usefixtures("highstates")
def test_a_file_that_would_stop_docker_does_not_get_it_restarted(guest):
    text = """
/etc/docker/daemon.json: {file.serialize: [serializer: json, dataset: {%s}, makedirs: True]}
docker: {service.running: [watch: [file: /etc/docker/daemon.json]]}
"""
    before = main_pid(guest, "docker")
    assert "log-level" in failures(apply_text(guest, text % "log-level: debug"))["docker"]
    assert main_pid(guest, "docker") == before
    assert failures(apply_text(guest, text % "max-concurrent-downloads: 2")) == {}
    assert main_pid(guest, "docker") not in (0, before)


@pytest.mark.usefixtures("highstates")
def test_a_configured_state_changes_the_running_kubelet_once(guest):
    text = "node: {kubelet.configured: [config: {maxPods: 42}]}"
    wait_for("kubelet", lambda: main_pid(guest, "kubelet"))
    before = main_pid(guest, "kubelet")
    first = apply_text(guest, text)
    assert (failures(first), changed(first)) == ({}, {"node"})
    assert main_pid(guest, "kubelet") not in (0, before)
    assert changed(apply_text(guest, text)) == set()


def test_packages_accounts_modules_and_mounts(guest):
    text = """
pinned: {pkg.installed: [version: '1', hold: True]}
fresh: pkg.latest
good: pkg.installed
no-such-package: pkg.installed
operators: {group.present: [gid: 4000]}
ada: {user.present: [uid: 4001, groups: [operators], shell: /bin/sh, password: '$6$a$b', maxdays: 90]}
whoami: {cmd.run: [name: id -Gn > groups, runas: ada, creates: /home/ada/groups]}
/mnt/scratch: {mount.mounted: [device: tmpfs, fstype: tmpfs, opts: [nosuid, size=1m], mkmnt: True]}
br_netfilter: {kmod.present: [persist: True]}
unwanted: service.masked
"""
    first = apply_text(guest, text)
    assert list(failures(first)) == ["no-such-package"]
    assert len(changed(first)) == len(first) - 1
    assert changed(apply_text(guest, text.replace("no-such-package: pkg.installed", ""))) == set()
    facts = "dpkg-query -Wf '${Version} ' fresh pinned; apt-mark showhold; cat /home/ada/groups; findmnt -no FSTYPE"
    assert guest.output(facts + " /mnt/scratch").split() == ["2", "1", "pinned", "ada", "operators", "tmpfs"]
    undo = "/mnt/scratch: {mount.unmounted: [persist: True]}\nada: user.absent\ngood: pkg.purged"
    assert changed(apply_text(guest, undo)) == {"/mnt/scratch", "ada", "good"}
    assert not guest.succeeds("grep scratch /etc/fstab /proc/mounts || id ada || dpkg -s good")
