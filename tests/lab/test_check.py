"""Holds `check` against the real programs.

Each error that it reports is a real failure, and a node that works gets none.
"""

import json
import re

import pytest
from node_lab import running_guest, wait_for
from profile_lab import STANDALONE, apply, pids, workloads

pytestmark = pytest.mark.guest

KUBELET = "/etc/kubernetes/kubelet.yaml"
CONTAINERD = "/etc/containerd/config.toml"
DAEMON = "/etc/docker/daemon.json"
FLAGS = "/etc/default/kubelet"
UNIT = "/etc/systemd/system/kubelet.service"

HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
CRI = '[plugins."io.containerd.grpc.v1.cri"'
RUNC = (
    f"{CRI}.containerd.runtimes.runc]\n"
    'runtime_type = "io.containerd.runc.v2"\n'
    "options.SystemdCgroup = true\n"
)
CNI = f'{CRI}.cni]\nbin_dir = "/usr/lib/cni"\n'


# Each of these four gives one file, by its path. With no arguments it is a good one.
def kubelet(keys="", driver="systemd"):
    return {
        KUBELET: (
            f"{HEAD}{STANDALONE}cgroupDriver: {driver}\n"
            "staticPodPath: /etc/kubernetes/manifests\n"
            f"{keys}\n"
        )
    }


def containerd(top="", cri="", runc=RUNC):
    cri_table = f'{CRI}]\nsandbox_image = "localhost/pause:lab"\n{cri}\n'
    return {CONTAINERD: f"version = 2\n{top}\n{cri_table}{CNI}{runc}"}


def flags(more=""):
    return {FLAGS: f"ARGS=--config={KUBELET} {more}\n"}


def unit(program="/usr/local/bin/kubelet"):
    service = f"[Service]\nEnvironmentFile={FLAGS}\nExecStart={program} $ARGS\n"
    return {UNIT: f"[Unit]\nAfter=containerd.service\n{service}"}


GOOD = kubelet() | containerd() | flags() | unit() | {DAEMON: "{}"}
STATIC_MEMORY = (
    "memoryManagerPolicy: Static\n"
    "reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]"
)
LAYOUT_3 = (
    "version = 3\n"
    '[plugins."io.containerd.cri.v1.images".pinned_images]\n'
    'sandbox = "localhost/pause:lab"\n'
)
# The code, the files that bring it about, and what the real program then logs.
FAULTS = [
    ("MalformedFile", kubelet("maxPods: ["), "failed to load Kubelet config"),
    ("WrongKind", {KUBELET: "cgroupDriver: systemd\n"}, "Kind' is missing"),
    ("WrongType", kubelet("kubeReserved: {cpu: 1}"), "cannot unmarshal number"),
    ("InvalidValue", kubelet("hairpinMode: on-ish"), "hairpin"),
    ("InvalidValue", kubelet("imageGCLowThresholdPercent: 90"), "must be less than"),
    (
        "InvalidValue",
        kubelet("evictionSoft: {memory.available: 1Gi}"),
        "grace period must be specified",
    ),
    ("MissingFile", flags("--config=/nothing.yaml"), "no such file"),
    ("ProgramMissing", unit("/opt/kubelet"), "to locate executable"),
    ("RemovedFlag", flags("--container-runtime=remote"), "unknown flag"),
    ("UnknownFlag", flags("--node-ipp=10.0.2.15"), "unknown flag"),
    ("UnknownFlag", flags("--fail-swap-on false"), "unknown command"),
    (
        "InvalidValue",
        flags("--node-labels=node-role.kubernetes.io/worker="),
        "labels specified with --node-labels",
    ),
    (
        "MissingFile",
        flags("--config-dir=/nothing.d"),
        "failed to merge kubelet configs",
    ),
    (
        "MalformedFile",
        {KUBELET: '{"kind": "KubeletConfiguration",}'},
        "invalid character",
    ),
    (
        "RemovedFeatureGate",
        kubelet("featureGates: {DevicePlugins: true}"),
        "unrecognized feature gate",
    ),
    (
        "ReservationUnmet",
        kubelet("kubeReserved: {memory: 64Gi}"),
        "invalid Node Allocatable",
    ),
    (
        "StaticPolicyNeedsReservation",
        kubelet("cpuManagerPolicy: static"),
        "reserved CPU resources",
    ),
    (
        "CpuCheckpointInvalid",
        kubelet("cpuManagerPolicy: static\nkubeReserved: {cpu: 1m}"),
        "differs from state",
    ),
    ("MemoryCheckpointInvalid", kubelet(STATIC_MEMORY), "differs from state"),
    (
        "SocketNotServed",
        kubelet("containerRuntimeEndpoint: unix:///run/none.sock"),
        "failed to run Kubelet",
    ),
    (
        "WebhookWithoutServer",
        {KUBELET: HEAD + "cgroupDriver: systemd\n"},
        "cannot use webhook",
    ),
    (
        "CriDisabled",
        containerd('disabled_plugins = ["io.containerd.grpc.v1.cri"]'),
        "unknown service runtime.v1",
    ),
    (
        "InvalidPluginName",
        containerd('disabled_plugins = ["zfs"]'),
        "invalid disabled plugin URI",
    ),
    ("ObsoleteKey", containerd(cri="systemd_cgroup = true"), "only works for runtime"),
    (
        "RuntimeUndefined",
        containerd(cri='containerd.default_runtime_name = "kata"'),
        "no corresponding runtime",
    ),
    (
        "RuntimeUndefined",
        containerd(runc=RUNC.replace(".runc]", ".kata]")),
        "no corresponding runtime",
    ),
    (
        "InvalidValue",
        containerd(cri="registry = {config_path = '/a', mirrors.b.endpoint = []}"),
        "cannot be set when",
    ),
    ("RefusedByProgram", containerd("grpc.uid = 'root'"), "containerd.service: Failed"),
    (
        "OptionSetTwice",
        {DAEMON: '{"hosts": ["unix:///run/docker.sock"]}'},
        "both as a flag and in the",
    ),
    (
        "MisspelledKey",
        {DAEMON: '{"live_restore": true}'},
        "don't match any configuration option",
    ),
    (
        "UnknownKey",
        {DAEMON: '{"frobnicate": true}'},
        "don't match any configuration option",
    ),
    (
        "KeyTooNew",
        {DAEMON: '{"firewall-backend": "iptables"}'},
        "don't match any configuration option",
    ),
    ("WrongType", {DAEMON: '{"log-opts": {"max-file": 3}}'}, "cannot unmarshal number"),
    ("MalformedFile", {DAEMON: "{,}"}, "invalid character"),
    # Here every program starts, but no pod does.
    (
        "CgroupDriverMismatch",
        kubelet(driver="cgroupfs"),
        "expected cgroupsPath to be of format",
    ),
    (
        "RuntimeTypeMissing",
        containerd(runc=RUNC.replace("runtime_type", "#")),
        "Runtime.Name must be set",
    ),
    ("LayoutTooNew", {CONTAINERD: LAYOUT_3}, "unsupported config version"),
]
POD_FAULTS = {"CgroupDriverMismatch", "RuntimeTypeMissing"}


def write(guest, files):
    for path, text in files.items():
        guest.write(path, text)
    if UNIT in files:
        guest.run("systemctl daemon-reload")


def errors(guest):
    """The code of each error that `check` finds."""
    versions = "--kubelet-version=1.34 --containerd-version=1.7 --docker-version=26.1"
    done = guest.run(f"plimsoll check --output json {versions}", check=False)
    findings = json.loads(done.stdout)["findings"]
    return [finding["code"] for finding in findings if finding["severity"] == "error"]


def restart_logs(guest, units, words):
    """Whether the words come to be logged after a restart."""
    cursor = guest.output("journalctl -n0 --show-cursor -q").removeprefix("-- cursor: ")
    guest.run(f"systemctl reset-failed; systemctl restart {units}", check=False)

    search = f"until journalctl -q --after-cursor='{cursor}' | grep -qF \"{words}\"; do sleep 1; done"
    return guest.succeeds("timeout", "90", "sh", "-c", search)


@pytest.fixture(scope="module")
def started(plimsoll):
    """A guest whose kubelet has run, and on which a program that exits stays down."""
    with running_guest() as guest:
        guest.install(plimsoll)
        guest.write(
            "/etc/systemd/system/service.d/once.conf", "[Service]\nRestart=no\n"
        )
        write(guest, GOOD)

        assert restart_logs(
            guest, "containerd kubelet", "Starting kubelet main sync loop"
        )
        wait_for(
            "the checkpoints",
            lambda: guest.succeeds("test -e /var/lib/kubelet/memory_manager_state"),
        )
        assert errors(guest) == []
        yield guest


def test_swap_is_a_real_failure(started):
    started.run(
        "fallocate -l 16M /swap && chmod 600 /swap && mkswap /swap && swapon /swap"
    )
    try:
        assert errors(started) == ["SwapOn"]
        assert restart_logs(started, "kubelet", "running with swap on")
    finally:
        started.run("swapoff /swap")


def test_a_second_start_line_is_a_real_failure(started):
    write(started, {UNIT: GOOD[UNIT] + "ExecStart=/usr/local/bin/kubelet $ARGS\n"})
    try:
        assert errors(started) == ["MalformedFile"]
        assert started.unit_property("kubelet", "LoadState") == "bad-setting"
    finally:
        write(started, unit())


def test_a_singular_key_stops_no_dockerd(started):
    write(started, {DAEMON: '{"insecure-registry": ["registry.test"]}'})
    try:
        assert errors(started) == []
        assert started.succeeds("systemctl reset-failed; systemctl restart docker")
        assert "registry.test" not in started.output("docker info")
    finally:
        write(started, {DAEMON: GOOD[DAEMON]})


def test_a_missing_log_driver_is_a_real_failure(started):
    write(started, {DAEMON: '{"log-driver": "none-such"}'})
    try:
        assert errors(started) == ["LogDriverMissing"]
        started.run("systemctl reset-failed; systemctl restart docker")

        container = started.run(
            "docker run --rm localhost/busybox:lab true", check=False
        )
        assert container.returncode != 0
        assert "none-such" in container.stderr
    finally:
        write(started, {DAEMON: GOOD[DAEMON]})


def units_that_read(files):
    if DAEMON in files:
        return "docker"
    if CONTAINERD in files:
        return "containerd kubelet"
    return "kubelet"


@pytest.mark.parametrize(
    ("code", "files", "words"), FAULTS, ids=[fault[0] for fault in FAULTS]
)
def test_each_error_is_a_real_failure(started, code, files, words):
    guest = started
    if code in POD_FAULTS:
        guest.run(
            "install -Dt /etc/kubernetes/manifests /usr/local/share/lab/static-pod.yaml"
        )
    write(guest, files)

    try:
        assert code in errors(guest)
        assert restart_logs(guest, units_that_read(files), words), guest.journal(12)
    finally:
        write(guest, {path: GOOD[path] for path in files})
        cleanup = "systemctl stop kubelet"
        if CONTAINERD in files:
            cleanup += "; systemctl restart containerd"
        guest.run(cleanup)


def test_cgroup_v1_is_a_real_failure(boot_guest, monkeypatch):
    legacy = "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"
    monkeypatch.setenv("LAB_KERNEL_ARGS", legacy)
    guest = boot_guest(docker=False)
    write(guest, kubelet("failCgroupV1: true") | containerd() | flags() | unit())

    assert "CgroupV1" in errors(guest)
    assert restart_logs(
        guest, "containerd kubelet", "not run on a host using cgroup v1"
    )


KUBEADM_DROP_IN = """[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/local/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS
"""
KUBEADM_CONFIG = """\
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
"""


def check_works_without_alarm(guest):
    guest.run("systemctl daemon-reload; systemctl restart containerd docker kubelet")
    wait_for("a pod and its sandbox", lambda: len(workloads(guest)) == 2)
    assert guest.run("plimsoll check", check=False).returncode == 0


def clear_pods(guest):
    guest.run("systemctl stop kubelet; pkill -KILL -xf 'sleep 2147483647'")
    wait_for("no pod", lambda: not workloads(guest))


def configure_with_kubeadm(guest, kube):
    guest.run(
        f"sed -i 's/SystemdCgroup = false/SystemdCgroup = true/' {CONTAINERD}; systemctl restart containerd"
    )

    guest.write(
        "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", KUBEADM_DROP_IN
    )
    guest.write("/etc/kubernetes/kubelet.conf", kube.node_kubeconfig())
    guest.write("/kubeadm.yaml", KUBEADM_CONFIG)

    guest.run(
        "systemctl daemon-reload; kubeadm init phase kubelet-start --config /kubeadm.yaml"
    )
    guest.write("/etc/kubernetes/pki/ca.crt", kube.ca)


def test_nodes_that_work_raise_no_alarm_and_are_adopted_untouched(boot_guest, kube):
    guest = boot_guest(kubelet="bare")
    guest.run(
        "install -Dt /etc/kubernetes/manifests /usr/local/share/lab/static-pod.yaml"
    )

    # Debian's files name a sandbox image that cannot be pulled: ours takes its name.
    defaults = guest.output("containerd config default")
    wanted = re.search(r'sandbox_image = "(.*)"', defaults).group(1)
    guest.run(
        f"systemctl start containerd; ctr -n k8s.io images tag localhost/pause:lab {wanted}"
    )
    write(guest, kubelet(driver="cgroupfs") | flags() | unit())
    check_works_without_alarm(guest)

    clear_pods(guest)
    guest.run(
        f"containerd config default >{CONTAINERD}; mkdir -p /opt/cni; ln -sfT /usr/lib/cni /opt/cni/bin"
    )
    check_works_without_alarm(guest)

    clear_pods(guest)
    configure_with_kubeadm(guest, kube)
    check_works_without_alarm(guest)
    wait_for("a Ready Node", kube.is_ready)

    before = pids(guest)
    profile = 'kubelet.config = { cgroupDriver = "systemd", maxPods = 110, syncFrequency = "1m" }'
    adopted = apply(guest, profile)
    assert (adopted.exit, pids(guest)) == (0, before)
    assert {change.split()[0] for change in adopted.changed} <= {"enable", "pin"}
