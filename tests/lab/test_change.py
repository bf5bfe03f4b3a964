"""A bad change to a running node is refused or rolled back, and a power cut leaves one whole generation."""

import json

import pytest
from node_lab import wait_for
from profile_lab import CONFIG, SETTINGS, UNIT, apply, pids, workloads

pytestmark = pytest.mark.guest

CRI = 'runtime.containerd.config.plugins."io.containerd.grpc.v1.cri"'
FILES = "cat /etc/containerd/config.toml /etc/docker/daemon.json /var/lib/kubelet/config.yaml"
REFUSED = {
    "kubelet.config.maxpods = 30": "MisspelledKey",
    "kubelet.config.kubeReserved.cpu = 1": "WrongType",
    'kubelet.config.kubeReserved.memory = "64Gi"': "ReservationUnmet",
    'kubelet.config.cgroupDriver = "cgroupfs"': "NeedsDrain",
    'kubelet.config.cpuManagerPolicy = "static"': "NeedsDrain",
    'kubelet.config.containerRuntimeEndpoint = "unix:///run/nothing.sock"': "SocketNotServed",
    "kubelet.config.featureGates.DevicePlugins = true": "RemovedFeatureGate",
    'kubelet.flags.container-runtime = "remote"': "RemovedFlag",
    'runtime.containerd.config.disabled_plugins = ["io.containerd.grpc.v1.cri"]': "CriDisabled",
    f"{CRI}.systemd_cgroup = true": "ObsoleteKey",
    f'{CRI}.containerd.default_runtime_name = "kata"': "RuntimeUndefined",
    'runtime.docker.config.hosts = ["unix:///run/docker.sock"]': "OptionSetTwice",
    'runtime.docker.config.log-driver = "no-such-driver"': "LogDriverMissing",
    'runtime.docker.config.data-root = "/srv/docker"': "NeedsDrain",
}
# `check` sees nothing wrong with these. Each is paired with the program's own words.
ROLLED_BACK = {
    'kubelet.config.tlsMinVersion = "VersionTLS99"': "VersionTLS99",
    "kubelet.config.featureGates.NoSuchGate = true": "NoSuchGate",
    'kubelet.config.cgroupRoot = "/no-such-group"': "no-such-group",
    f'{CRI}.stream_idle_timeout = "soon"': "idle timeout",
    'runtime.docker.config.log-opts.no-such-option = "1"': "no-such-option",
    'runtime.docker.config.registry-mirrors = ["ftp://mirror"]': "ftp://mirror",
}


@pytest.fixture
def busy_guest(boot_guest):
    guest = boot_guest()
    assert apply(guest, SETTINGS).causes == {}
    guest.run("cp /usr/local/share/lab/static-pod.yaml /etc/kubernetes/manifests")
    guest.run("docker run --detach --network=none --restart=always localhost/busybox:lab")
    wait_for("a container, a pod and its sandbox", lambda: len(workloads(guest)) == 3)
    return guest


def test_twenty_bad_changes_restart_no_container(busy_guest):
    guest = busy_guest
    files, running, programs = guest.output(FILES), workloads(guest), pids(guest)
    for change, reason in REFUSED.items():
        result = apply(guest, SETTINGS + change)
        assert (result.exit, result.changed) == (2, []) and reason in result.causes, (change, result.causes)
    assert pids(guest) == programs
    for change, words in ROLLED_BACK.items():
        result = apply(guest, SETTINGS + change)
        assert list(result.causes) == ["RolledBack"] and words in result.causes["RolledBack"], (change, result.causes)
        assert guest.output(FILES) == files, change
    healthy = apply(guest, SETTINGS)
    assert (healthy.exit, healthy.changed, workloads(guest)) == (0, [], running)
    history = json.loads(guest.output("plimsoll history --output json"))
    assert [entry["verdict"] for entry in history["generations"]].count("rolled_back") == len(ROLLED_BACK)

    assert apply(guest, SETTINGS + 'runtime.docker.config.labels = ["a=b"]').changed[-1] == "reload docker.service"
    assert guest.succeeds("plimsoll rollback")
    assert (guest.output(FILES), workloads(guest)) == (files, running)


def test_three_power_cuts_each_leave_a_whole_generation(boot_guest):
    guest = boot_guest(docker=False)
    guest.put(UNIT, "/lib/systemd/system/plimsoll.service")
    assert apply(guest, "manage = true\n" + SETTINGS).causes == {}
    guest.run("systemctl enable plimsoll; sync")
    record = "/var/lib/plimsoll/node.json"
    bad = '\nkubelet.config.tlsMinVersion = "VersionTLS99"'
    rounds = [
        # Between the files and the restarts; while a bad kubelet is being tried; while it is being undone.
        (21, "", "grep -q 'maxPods: 21' /var/lib/kubelet/config.yaml", 21),
        (22, bad, f'grep -q \'"kubelet":\\["restart"\' {record}', 21),
        (23, bad, f"grep -q '\"undoing\":true' {record}", 21),
    ]
    for number, more, moment, survivor in rounds:
        change = f"kubelet.config.maxPods = {number}\n{CRI}.max_concurrent_downloads = {number}{more}"
        guest.run("systemctl stop plimsoll")
        guest.write(CONFIG, "manage = true\n" + SETTINGS + change)
        guest.run("sync; systemd-run --unit=change plimsoll run --once")
        # Frozen at the moment, since the cut itself takes a while to arrive.
        guest.run(f"until {moment}; do sleep 0.02; done; systemctl kill --signal=STOP change")
        assert json.loads(guest.output("cat", record))["record"]["pending"]
        guest.cut_power()
        wait_for("the agent to settle", lambda: guest.run("plimsoll status", check=False).returncode in (0, 2), 600)
        wait_for("the change to close", lambda: not json.loads(guest.output("cat", record))["record"]["pending"], 600)
        result = apply(guest)
        assert (list(result.causes), result.changed) == (["RolledBack"] if more else [], [])
        assert guest.succeeds(f"grep -q 'downloads = {survivor}' /etc/containerd/config.toml")
        assert result.document["capacity"]["capacity"]["pods"] == survivor
        assert guest.output("curl -s http://127.0.0.1:10248/healthz") == "ok"
