"""Salt trees against real systemd, apt, dockerd, kubelet, accounts and mounts."""

import json

import pytest
from node_lab import running_guest, wait_for
from salt_lab import apply_states, changed, failures, put_tree

pytestmark = pytest.mark.guest

ROOTS = ["--file-root", "/srv/states", "--pillar-root", "/srv/pillar"]
DOCKER_PACKAGE = "/srv/repo/lxc-docker-1.7.1_1.deb"
# The guest reaches no mirror, so apt gets empty packages with the real names.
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
# The states of the tree that report a change in every run.
ALWAYS_CHANGING = {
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
    with running_guest() as guest:
        guest.install(plimsoll)
        put_tree(guest, "worker", "/srv")
        guest.run(MAKE_REPOSITORY)
        yield guest


def apply_text(guest, text):
    guest.write("/srv/states/extra.sls", text)
    return apply_states(guest, "extra", *ROOTS)


def main_pid(guest, unit):
    return int(guest.unit_property(unit, "MainPID"))


def docker_and_kubelet_pids(guest):
    return [main_pid(guest, unit) for unit in ("docker", "kubelet")]


@pytest.fixture(scope="module")
def highstates(guest):
    """The first highstate's results, the processes after it, and the second's results."""
    digest = guest.output("sha256sum", DOCKER_PACKAGE).split()[0]
    pillar = {"docker_package": {"source": DOCKER_PACKAGE, "sha256": digest}}
    flags = [
        "--grains",
        '{"roles": ["control-plane"]}',
        "--pillar",
        json.dumps(pillar),
        *ROOTS,
    ]

    first = apply_states(guest, *flags)
    pids = docker_and_kubelet_pids(guest)
    second = apply_states(guest, *flags)
    return first, pids, second


def test_the_whole_tree_converges_at_once_and_says_what_will_always_change(
    guest, highstates
):
    first, pids, second = highstates
    assert (len(first), failures(first), failures(second)) == (84, {}, {})

    marked = {state["__id__"] for state in second if state.get("changes_every_run")}
    assert changed(second) == ALWAYS_CHANGING == marked

    assert 0 not in pids
    assert pids == docker_and_kubelet_pids(guest)

    # Packages of different states go into one call of apt.
    together = guest.output(
        "grep '^Commandline:.*glusterfs-client' /var/log/apt/history.log"
    )
    assert "python-apt" in together
    assert "bridge-utils" in together


@pytest.mark.usefixtures("highstates")
def test_a_file_that_would_stop_docker_does_not_get_it_restarted(guest):
    text = """
/etc/docker/daemon.json: {file.serialize: [serializer: json, dataset: {%s}, makedirs: True]}
docker: {service.running: [watch: [file: /etc/docker/daemon.json]]}
"""
    before = main_pid(guest, "docker")

    assert (
        "log-level" in failures(apply_text(guest, text % "log-level: debug"))["docker"]
    )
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

    possible = text.replace("no-such-package: pkg.installed", "")
    assert changed(apply_text(guest, possible)) == set()

    facts = guest.output(
        "dpkg-query -Wf '${Version} ' fresh pinned; apt-mark showhold;"
        " cat /home/ada/groups; findmnt -no FSTYPE /mnt/scratch"
    )
    assert facts.split() == ["2", "1", "pinned", "ada", "operators", "tmpfs"]

    undo = "/mnt/scratch: {mount.unmounted: [persist: True]}\nada: user.absent\ngood: pkg.purged"
    assert changed(apply_text(guest, undo)) == {"/mnt/scratch", "ada", "good"}
    assert not guest.succeeds(
        "grep scratch /etc/fstab /proc/mounts || id ada || dpkg -s good"
    )
