"""A bad change to docker is undone; a power cut leaves a whole generation.

`test_proof.py` has the bad changes to the kubelet and containerd.
"""

import json
from dataclasses import dataclass

import pytest
from node_lab import wait_for
from profile_lab import CONFIG, SETTINGS, UNIT, apply, pids, workloads

pytestmark = pytest.mark.guest

CRI = 'runtime.containerd.config.plugins."io.containerd.grpc.v1.cri"'
FILES = "cat /etc/containerd/config.toml /etc/docker/daemon.json /var/lib/kubelet/config.yaml"
RECORD = "/var/lib/plimsoll/node.json"

# Each is paired with the reason for which it is refused.
REFUSED = {
    "kubelet.config.maxpods = 30": "MisspelledKey",
    'kubelet.config.cgroupDriver = "cgroupfs"': "NeedsDrain",
    'runtime.docker.config.hosts = ["unix:///run/docker.sock"]': "OptionSetTwice",
    'runtime.docker.config.log-driver = "no-such-driver"': "LogDriverMissing",
    'runtime.docker.config.data-root = "/srv/docker"': "NeedsDrain",
}
# `check` sees nothing wrong with these. Each is paired with the program's own words.
ROLLED_BACK = {
    "kubelet.config.port = 22": "address already in use",
    'runtime.docker.config.log-opts.no-such-option = "1"': "no-such-option",
    'runtime.docker.config.registry-mirrors = ["ftp://mirror"]': "ftp://mirror",
}


@pytest.fixture(params=[("26", "1.7"), ("28", "2")], ids=["docker-26", "docker-28"])
def busy_guest(boot_guest, request):
    """Converged, with a static pod and a container of docker's running."""
    docker, containerd = request.param
    guest = boot_guest(docker=docker, containerd=containerd)
    assert apply(guest, SETTINGS).causes == {}

    guest.run("cp /usr/local/share/lab/static-pod.yaml /etc/kubernetes/manifests")
    guest.run(
        "docker run --detach --network=none --restart=always localhost/busybox:lab"
    )
    wait_for("a container, a pod and its sandbox", lambda: len(workloads(guest)) == 3)
    return guest


def test_bad_changes_restart_no_container(busy_guest):
    guest = busy_guest
    files = guest.output(FILES)
    running = workloads(guest)
    programs = pids(guest)

    for change, reason in REFUSED.items():
        result = apply(guest, SETTINGS + change)
        assert (result.exit, result.changed) == (2, []), (change, result.causes)
        assert reason in result.causes, (change, result.causes)
    assert pids(guest) == programs

    for change, words in ROLLED_BACK.items():
        result = apply(guest, SETTINGS + change)
        assert list(result.causes) == ["RolledBack"], (change, result.causes)
        assert words in result.causes["RolledBack"], (change, result.causes)
        assert guest.output(FILES) == files, change

    healthy = apply(guest, SETTINGS)
    assert (healthy.exit, healthy.changed) == (0, [])
    assert workloads(guest) == running

    history = json.loads(guest.output("plimsoll history --output json"))
    verdicts = [entry["verdict"] for entry in history["generations"]]
    assert verdicts.count("rolled_back") == len(ROLLED_BACK)

    # A good change, and then `rollback`, restart no container either.
    labelled = apply(guest, SETTINGS + 'runtime.docker.config.labels = ["a=b"]')
    assert labelled.changed[-1] == "reload docker.service"
    assert guest.succeeds("plimsoll rollback")
    assert guest.output(FILES) == files
    assert workloads(guest) == running


@dataclass
class PowerCut:
    """A change that sets one number for both the kubelet and containerd."""

    number: int
    is_bad: bool
    # A shell test that turns true when the power is to be cut.
    moment: str
    # The number that the node must have afterwards.
    survivor: int

    def profile(self):
        profile = (
            f"manage = true\n{SETTINGS}"
            f"kubelet.config.maxPods = {self.number}\n"
            f"{CRI}.max_concurrent_downloads = {self.number}"
        )
        if self.is_bad:
            profile += "\nkubelet.config.port = 22"
        return profile


POWER_CUTS = [
    # Between the files and the restarts.
    PowerCut(
        21,
        is_bad=False,
        moment="grep -q 'maxPods: 21' /var/lib/kubelet/config.yaml",
        survivor=21,
    ),
    # While a bad kubelet is being tried.
    PowerCut(
        22,
        is_bad=True,
        moment=f'grep -q \'"kubelet":\\["restart"\' {RECORD}',
        survivor=21,
    ),
    # While it is being undone.
    PowerCut(
        23, is_bad=True, moment=f"grep -q '\"undoing\":true' {RECORD}", survivor=21
    ),
]


def pending_change(guest):
    return json.loads(guest.output("cat", RECORD))["record"]["pending"]


def has_settled(guest):
    return guest.run("plimsoll status", check=False).returncode in (0, 2)


def cut_power_in_mid_change(guest, cut):
    guest.run("systemctl stop plimsoll")
    guest.write(CONFIG, cut.profile())
    guest.run("sync; systemd-run --unit=change plimsoll run --once")

    # Frozen at the moment, since the cut itself takes a while to arrive.
    guest.run(
        f"until {cut.moment}; do sleep 0.02; done; systemctl kill --signal=STOP change"
    )
    assert pending_change(guest)
    guest.cut_power()


def test_three_power_cuts_each_leave_a_whole_generation(boot_guest):
    guest = boot_guest(docker=False)
    guest.put(UNIT, "/lib/systemd/system/plimsoll.service")
    assert apply(guest, "manage = true\n" + SETTINGS).causes == {}
    guest.run("systemctl enable plimsoll; sync")

    for cut in POWER_CUTS:
        cut_power_in_mid_change(guest, cut)
        wait_for("the agent to settle", lambda: has_settled(guest), seconds=600)
        wait_for("the change to close", lambda: not pending_change(guest), seconds=600)

        result = apply(guest)
        assert list(result.causes) == (["RolledBack"] if cut.is_bad else [])
        assert result.changed == []
        assert guest.succeeds(
            f"grep -q 'downloads = {cut.survivor}' /etc/containerd/config.toml"
        )
        assert result.document["capacity"]["capacity"]["pods"] == cut.survivor
        assert guest.output("curl -s http://127.0.0.1:10248/healthz") == "ok"
