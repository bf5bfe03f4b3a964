"""A change is kept only if pods still start, and no running container notices."""

import pytest
from node_lab import running_guest, running_kube, wait_for
from profile_lab import CONFIG, SETTINGS, UNIT, apply, workloads
from worker_lab import Worker

pytestmark = pytest.mark.guest

KUBELET = "kubelet.config"
CRI = 'runtime.containerd.config.plugins."io.containerd.grpc.v1.cri"'
RUNC = f"{CRI}.containerd.runtimes.runc"
MANIFEST = "/etc/kubernetes/manifests/plimsoll-proof.json"
FAILING_SPEC = (
    '{"ociVersion": "1.0.2", "process": {"cwd": "/"}, "linux": {},'
    ' "hooks": {"prestart": [{"path": "/bin/false"}]}}'
)

# With each of these, every program starts and answers.
SILENT_FAULTS = {
    "sandbox-image": 'runtime.sandbox_image = "localhost/pause:typo"',
    "cni-programs-missing": f'{CRI}.cni.bin_dir = "/opt/cni/nowhere"',
    "cni-programs-elsewhere": f'{CRI}.cni.bin_dir = "/usr/sbin"',
    "cni-network-missing": f'{CRI}.cni.conf_dir = "/etc/cni/nowhere"',
    "cni-network-elsewhere": f'{CRI}.cni.conf_dir = "/mnt"',
    "runc-missing": f'{RUNC}.options.BinaryName = "/usr/local/sbin/runc-missing"',
    "runc-fails": f'{RUNC}.options.BinaryName = "/bin/false"',
    "runc-root": f'{RUNC}.options.Root = "/proc/nowhere"',
    "shim-missing": f'{RUNC}.runtime_type = "io.containerd.runsc.v1"',
    "shim-cgroup": f'{RUNC}.options.ShimCgroup = "/no/such/group"',
    "container-spec": f'{RUNC}.base_runtime_spec = "/etc/failing-spec.json"',
    "resolv-conf-missing": f'{KUBELET}.resolvConf = "/run/systemd/resolve/resolv.conf"',
    "one-process": f"{KUBELET}.podPidsLimit = 1",
    "too-few-slots": f"{KUBELET}.maxPods = 1",
    "too-little-cpu": f'{KUBELET}.kubeReserved.cpu = "1500m"',
}
# With each of these, some program exits or serves nothing.
LOUD_FAULTS = {
    "wrong-type": f"{KUBELET}.kubeReserved.cpu = 1",
    "too-much-reserved": f'{KUBELET}.kubeReserved.memory = "64Gi"',
    "cpu-policy": f'{KUBELET}.cpuManagerPolicy = "static"',
    "endpoint": f'{KUBELET}.containerRuntimeEndpoint = "unix:///run/nothing.sock"',
    "removed-gate": f"{KUBELET}.featureGates.DevicePlugins = true",
    "unknown-gate": f"{KUBELET}.featureGates.NoSuchGate = true",
    "removed-flag": 'kubelet.flags.container-runtime = "remote"',
    "tls-version": f'{KUBELET}.tlsMinVersion = "VersionTLS99"',
    "cgroup-root": f'{KUBELET}.cgroupRoot = "/no-such-group"',
    "log-size": f'{KUBELET}.containerLogMaxSize = "50MB"',
    "port-taken": f"{KUBELET}.port = 22",
    "cri-disabled": 'runtime.containerd.config.disabled_plugins = ["io.containerd.grpc.v1.cri"]',
    "runtime-undefined": f'{CRI}.containerd.default_runtime_name = "kata"',
    "stream-timeout": f'{CRI}.stream_idle_timeout = "soon"',
    "socket-owner": 'runtime.containerd.config.grpc.uid = "root"',
}
FAULTS = SILENT_FAULTS | LOUD_FAULTS


@pytest.fixture(scope="module", params=["1.7", "2"], ids="containerd-{}".format)
def worker(plimsoll, request):
    machine = {"docker": False, "kubelet": "configured", "containerd": request.param}
    with running_kube() as kube, running_guest(**machine) as guest:
        guest.install(plimsoll)
        worker = Worker(guest, kube)
        worker.set_up()
        yield worker


def apply_fault(worker, name):
    change = FAULTS[name]
    if name == "sandbox-image":
        settings = SETTINGS.replace("runtime.sandbox_image", "# ")
        return apply(worker.guest, settings + change)

    worker.guest.write("/etc/failing-spec.json", FAILING_SPEC)
    return worker.apply(change)


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_change_is_refused_or_rolled_back(worker, name):
    before = worker.state()
    result = apply_fault(worker, name)
    print(result.causes)

    assert result.exit == 2
    if result.changed:
        assert list(result.causes) == ["RolledBack"]
        was_the_pod = "a new pod does not start" in result.causes["RolledBack"]
        assert was_the_pod == (name in SILENT_FAULTS)
        assert worker.generations()[-1]["verdict"] == "rolled_back"

    worker.assert_no_trace_of_a_proof()
    worker.start_a_new_pod()
    assert worker.state() == before

    healthy = worker.apply()
    assert (healthy.exit, healthy.changed) == (0, [])


def assert_kept(worker, change, outcome):
    running = workloads(worker.guest)
    result = worker.apply(change)
    assert (result.causes, result.changed[-1]) == ({}, "restart kubelet.service")

    generation = worker.generations()[-1]
    assert (generation["verdict"], generation["proof"]["outcome"]) == ("good", outcome)
    assert workloads(worker.guest) == running
    return generation


def test_a_good_change_is_proved_on_the_pod_network(worker):
    generation = assert_kept(worker, f"{KUBELET}.maxPods = 50", "started")
    assert generation["proof"]["message"].endswith("on the pod network")
    assert generation["settings"] == ["maxPods: unset -> 50"]
    worker.assert_no_trace_of_a_proof()

    stamp = "stat -c %y /etc/kubernetes/manifests /var/lib/plimsoll/node.json"
    before = worker.guest.output(stamp)
    assert worker.apply(f"{KUBELET}.maxPods = 50").changed == []
    assert worker.guest.output(stamp) == before

    assert_kept(worker, "", "started")


def test_a_sysctl_that_stops_new_pods_is_rolled_back(worker):
    before = worker.state()
    result = worker.apply("kernel.sysctl.user.max_net_namespaces = 0")

    assert "a new pod does not start" in result.causes["RolledBack"]
    worker.start_a_new_pod()
    assert worker.state() == before


def test_a_proxy_that_cuts_the_kubelet_off_is_rolled_back(worker):
    before = worker.state()
    result = worker.apply('proxy.https = "http://127.0.0.1:9"')

    assert "no longer reaches its API server" in result.causes["RolledBack"]
    worker.start_a_new_pod()
    assert worker.state() == before


def test_a_full_node_loses_no_pod(worker):
    before = worker.state()
    assert_kept(worker, f"{KUBELET}.maxPods = 2", "not_tried")
    wait_for(
        "a full Node",
        lambda: worker.kube.node()["status"]["allocatable"]["pods"] == "2",
    )

    # The kubelet goes by its Node's limit for a while after it has been given more room.
    generation = assert_kept(worker, "", "not_tried")
    assert "2 of the node's 2 pod slots" in generation["proof"]["message"]

    wait_for(
        "room", lambda: worker.kube.node()["status"]["allocatable"]["pods"] == "110"
    )
    worker.start_a_new_pod()
    assert worker.state() == before


def test_an_api_server_that_is_down_rejects_nothing(worker):
    with worker.api_server_down():
        assert_kept(worker, f"{KUBELET}.maxPods = 60", "started")

    worker.assert_no_trace_of_a_proof()
    assert worker.apply().causes == {}


def test_a_crash_during_the_proof_leaves_nothing_behind(worker):
    guest = worker.guest
    before = worker.state()
    guest.write(CONFIG, f"{SETTINGS}{KUBELET}.maxPods = 70", "600")

    guest.run("systemd-run --collect --unit=change plimsoll run --once")
    guest.run(
        f"until test -e {MANIFEST}; do sleep 0.05; done; systemctl kill -s KILL change"
    )
    wait_for("the pod", lambda: len(workloads(guest)) == len(before["processes"]) + 2)

    assert worker.apply().causes == {}
    worker.assert_no_trace_of_a_proof()
    assert worker.state() == before


def test_a_node_whose_pods_do_not_start_is_repaired(worker):
    guest = worker.guest
    guest.run('cp "$(command -v runc)" /usr/local/bin/spare')
    guest.run("ln -s /bin/false /usr/local/sbin/runc")
    try:
        cure = f'{RUNC}.options.BinaryName = "/usr/local/bin/spare"'
        assert worker.apply(cure).causes == {}
        assert worker.generations()[-1]["proof"]["outcome"] == "started"
    finally:
        guest.run("rm /usr/local/sbin/runc")

    # An older containerd forgets each container whose runc fails while it starts, and the kubelet
    # then runs a second one: see `loadShim` in
    # https://github.com/containerd/containerd/blob/v2.1.9/core/runtime/v2/shim_load.go.
    guest.reboot()
    worker.wait_for_residents()

    running = workloads(guest)
    assert worker.apply().causes == {}
    assert workloads(guest) == running


def reboot_into_the_agent(worker):
    guest = worker.guest
    guest.put(UNIT, "/lib/systemd/system/plimsoll.service")
    guest.run(f"sed -i '1i manage = true' {CONFIG}; systemctl enable plimsoll")
    guest.reboot()


def stop_the_agent(worker):
    worker.guest.run("systemctl disable --now plimsoll")
    worker.wait_for_residents()


def test_a_generation_that_fails_its_first_boot_is_rolled_back(worker):
    # The kubelet can listen there only until the next boot.
    worker.guest.run("ip address add 10.9.9.9/32 dev lo")
    number = assert_kept(worker, f'{KUBELET}.address = "10.9.9.9"', "started")["number"]

    def generation():
        return next(it for it in worker.generations() if it["number"] == number)

    # With the rest of the site still down, the node cannot tell whose fault it is.
    with worker.api_server_down():
        reboot_into_the_agent(worker)
        postponed = wait_for("a try", lambda: generation().get("boot_proof"), 900, 10)
        assert (generation()["verdict"], postponed["outcome"]) == ("good", "not_tried")

    wait_for("the rollback", lambda: generation()["verdict"] == "rolled_back", 900, 10)
    assert "after a boot" in generation()["failure"]["message"]

    stop_the_agent(worker)
    worker.start_a_new_pod()
    assert worker.apply().causes == {}


def test_a_good_generation_outlasts_a_power_cut_across_the_site(worker):
    number = assert_kept(worker, f"{KUBELET}.maxPods = 80", "started")["number"]

    with worker.api_server_down():
        reboot_into_the_agent(worker)
        wait_for("a try", lambda: worker.generations()[-1].get("boot_proof"), 900, 10)

    stop_the_agent(worker)
    last = worker.generations()[-1]
    assert (last["number"], last["verdict"]) == (number, "good")
    assert last["boot_proof"]["outcome"] == "started"
    worker.assert_no_trace_of_a_proof()
    assert worker.apply().causes == {}
