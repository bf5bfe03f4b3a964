"""The states that change the system, against Debian's own tools and on bad disks."""

import json

import pytest
from node_lab import running_guest
from salt_lab import apply_states, changed, failures, put_tree

pytestmark = pytest.mark.guest

# The guest reaches no mirror, so the tree gets a repository of empty packages.
MAKE_PACKAGES = r"""
set -e
mkdir -p /srv/repo /tmp/ticker/lib/systemd/system && cd /srv/repo
printf '[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n' \
    >/tmp/ticker/lib/systemd/system/ticker.service
for file in plain_1 ticker_1 pinned_1 pinned_2 fresh_1 fresh_2 stale_1 loose_1; do
    name=${file%_*}
    mkdir -p "/tmp/$name/DEBIAN"
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: stand-in\n' \
        "$name" "${file#*_}" >"/tmp/$name/DEBIAN/control"
    dpkg-deb -Znone --build "/tmp/$name" "$file.deb" >/dev/null
    [ "$name" != loose ] || continue
    cat "/tmp/$name/DEBIAN/control" >>Packages
    printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' "$file.deb" "$(stat -c %s "$file.deb")" \
        "$(sha256sum "$file.deb")" >>Packages
done
mv loose_1.deb /srv/loose.deb
rm -f /etc/apt/sources.list.d/*
dpkg -i fresh_1.deb stale_1.deb
"""


@pytest.fixture(scope="module")
def guest(plimsoll):
    with running_guest(kubelet="configured") as guest:
        guest.install(plimsoll)
        put_tree(guest, "system", "/srv/salt")
        guest.run(MAKE_PACKAGES)
        yield guest


def apply(guest, *words):
    """The IDs that changed, and the comment of each that failed."""
    states = apply_states(guest, *words, "--file-root", "/srv/salt")
    return changed(states), failures(states)


@pytest.fixture(scope="module")
def first(guest):
    """The result of the tree's first run."""
    return apply(guest)


def test_the_tree_converges_at_once_and_then_changes_nothing(guest, first):
    changed_ids, failed = first
    assert failed == {}
    assert {"ada", "tools", "/mnt/scratch"} <= changed_ids
    assert {"runtime-settings", "docker-settings", "kubelet-settings"} <= changed_ids

    assert apply(guest) == (set(), {})
    assert apply(guest, "--dry-run") == (set(), {})


@pytest.mark.usefixtures("first")
@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("getent passwd ada | cut -d: -f3,5-", "4001:Test account:/srv/ada:/bin/sh"),
        ("getent shadow ada | cut -d: -f2,5", "$6$salt$hash:90"),
        ("tr ' ' '\\n' </srv/ada/groups | sort", "ada adm auditors operators"),
        (
            "stat -c '%U %G %a' /srv/ada/token; getent passwd games || true",
            "ada operators 640",
        ),
        (
            "dpkg-query -Wf '${Version} ' fresh loose pinned plain; apt-mark showhold",
            "2 1 1 1 pinned",
        ),
        ("dpkg -s stale >/dev/null 2>&1 || echo gone", "gone"),
        (
            "systemctl is-enabled ticker unwanted; systemctl is-active ticker",
            "enabled masked active",
        ),
        (
            "sysctl -n net.ipv4.ip_local_port_range; cat /etc/modules-load.d/salt*",
            "20000 60000 br_netfilter",
        ),
        (
            "findmnt -no FSTYPE,SIZE /mnt/scratch; findmnt -sno FSTYPE /mnt/scratch",
            "tmpfs 1M tmpfs",
        ),
        ("containerd config dump | grep ^oom_score", "oom_score = -900"),
        (
            "jq '.[\"max-concurrent-downloads\"]' /etc/docker/daemon.json; systemctl is-active docker",
            "5 active",
        ),
    ],
)
def test_the_machine_is_as_declared(guest, question, answer):
    assert " ".join(guest.output(question).split()) == answer


@pytest.mark.usefixtures("first")
def test_a_new_value_restarts_and_remounts_only_what_it_concerns(guest):
    pillar = json.dumps({"period": 5, "size": "2m"})
    concerned = {"/etc/default/ticker", "ticker", "/mnt/scratch"}
    assert apply(guest, "--pillar", pillar) == (concerned, {})
    assert guest.output("findmnt -no SIZE /mnt/scratch") == "2M"


@pytest.mark.usefixtures("first")
def test_a_held_package_takes_the_version_that_its_state_names(guest):
    question = "dpkg-query -Wf '${Version} ' pinned; apt-mark showhold"
    for version in (2, 1):
        pillar = json.dumps({"pinned": version})
        changed_ids, failed = apply(guest, "packages", "--pillar", pillar)

        assert failed == {}
        assert "pinned" in changed_ids
        assert guest.output(question).split() == [str(version), "pinned"]


@pytest.mark.usefixtures("first")
def test_a_wildcard_alone_removes_no_package(guest):
    guest.write("/srv/salt/wildcard.sls", "'plai*': pkg.removed")

    assert apply(guest, "wildcard") == (set(), {})
    assert guest.output("dpkg-query -Wf '${Version}' plain") == "1"


@pytest.mark.usefixtures("first")
def test_a_part_of_a_comment_and_a_lock_change_alone(guest):
    state = "ada: {user.present: [workphone: 12, password_lock: True, date: 0]}"
    guest.write("/srv/salt/details.sls", state)

    assert apply(guest, "details") == ({"ada"}, {})
    assert apply(guest, "details") == (set(), {})
    assert guest.output("getent passwd ada | cut -d: -f5") == "Test account,,12"
    assert guest.output("getent shadow ada | cut -d: -f2,3") == "!$6$salt$hash:0"


@pytest.mark.parametrize(
    ("device", "kind"), [("/dev/nvme0n1", "ext4"), ("10.0.2.9:/export", "nfs")]
)
def test_a_mount_point_that_holds_something_else_fails_its_state(guest, device, kind):
    state = {"/mnt/taken": {"mount.mounted": [{"device": device}, {"fstype": kind}]}}
    guest.write("/srv/salt/taken.sls", json.dumps(state))
    guest.run("mkdir -p /mnt/taken && mount -t tmpfs tmpfs /mnt/taken")

    _, failed = apply(guest, "taken")

    assert "tmpfs is mounted at /mnt/taken" in failed["/mnt/taken"]
    assert not guest.succeeds("grep /mnt/taken /etc/fstab")


@pytest.mark.parametrize(
    ("fault", "cause", "cure"),
    [
        (
            "cat /dev/zero >/mnt/small/filler || true",
            "No space left",
            "rm /mnt/small/filler",
        ),
        (
            "mount -o remount,ro /mnt/small",
            "Read-only file system",
            "mount -o remount,rw /mnt/small",
        ),
    ],
)
def test_a_disk_that_takes_no_writes_keeps_the_old_file(guest, fault, cause, cure):
    guest.write(
        "/srv/salt/small.sls", "/mnt/small/file: {file.managed: [contents: new]}"
    )
    guest.run(
        "mkdir -p /mnt/small && mount -t tmpfs -o size=64k tmpfs /mnt/small;"
        f" echo old >/mnt/small/file; {fault}"
    )

    _, failed = apply(guest, "small")
    assert cause in failed["/mnt/small/file"]

    guest.run(cure)
    assert guest.output("ls -A /mnt/small; cat /mnt/small/file").split() == [
        "file",
        "old",
    ]
    assert apply(guest, "small") == ({"/mnt/small/file"}, {})
