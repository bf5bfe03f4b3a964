"""The worker images under QEMU, and with one of them the whole loop from a scale-up to a leave."""

import base64
import json
import time
from pathlib import Path

import grpc
import pytest
from autoscaler import field, serving
from heat_lab import let_reach_heat
from image_lab import DIST, trying
from node_lab import wait_for
from openstack_lab import Api, script
from profile_lab import CONFIG, apply, join

pytest_plugins = ["openstack_lab"]
pytestmark = pytest.mark.image

TREE = "/etc/plimsoll/runtime-only/containerd.sls"
NETWORK = "etc/cni/net.d/10-lab.conflist"
IDENTITY = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub /etc/hostname"
BORN_AT_FIRST_BOOT = "/etc/machine-id /etc/ssh/ssh_host_* /etc/hostname /var/lib/plimsoll /var/lib/kubelet"


def becomes_available(worker):
    conditions = json.loads(worker.output("plimsoll status --wait 550 --output json"))["conditions"]
    return (conditions[0]["type"], conditions[0]["reason"]) == ("Available", "Converged")


def test_two_machines_from_the_x86_64_image_become_available_and_share_nothing():
    with trying("--name", "first", "--user-data", DIST / "x86_64/cloud-init.yaml") as first:
        assert becomes_available(first)
        assert first.output("systemctl is-active kubelet containerd").split() == ["active"] * 2
        assert first.output("cloud-init status --wait").endswith("status: done")
        assert "plimsoll.example.toml" in first.output("cat", CONFIG)
        first.run("cloud-init schema --system")
        assert first.output("systemctl is-system-running --wait") == "running"
        assert int(first.output("findmnt -nbo SIZE /")) > 8 << 30
        identity = first.output(IDENTITY).splitlines()
    with trying("--name", "second") as second:
        assert becomes_available(second)
        assert len({*identity, *second.output(IDENTITY).splitlines()}) == 6
        booted = time.time() - float(second.output("cat /proc/uptime").split()[0]) - 120
        born = second.output(f"stat -c %Y {BORN_AT_FIRST_BOOT}").split()
        assert all(int(at) > booted for at in born)


def test_the_aarch64_image_runs_a_container_through_a_bad_runtime_change():
    with trying("--arch", "aarch64") as worker:
        assert worker.output("uname -m") == "aarch64" and becomes_available(worker)
        worker.put(*DIST.glob("aarch64/*.oci.tar"), "/root/image.tar")
        image = worker.output("ctr images import /root/image.tar >/dev/null && ctr images list -q")
        worker.run(f"ctr run --detach --null-io {image} waiter /plimsoll status --wait 100000")
        running, good = worker.output("ctr tasks list"), worker.output("cat /etc/containerd/config.toml")
        assert "RUNNING" in running

        worker.run("plimsoll pause --for 1h")
        worker.run(f"cat >>{TREE}", stdin=" " * 12 + "stream_idle_timeout: soon\n")
        causes = apply(worker).causes
        assert list(causes) == ["RolledBack"] and "idle timeout" in causes["RolledBack"], causes
        assert (worker.output("ctr tasks list"), worker.output("cat /etc/containerd/config.toml")) == (running, good)


def user_data_of(server):
    """Nova shows it only to an administrator."""
    shown = Api(script("env", "admin")).call("GET", "compute", f"/servers/{server}", version="compute 2.3")
    return base64.b64decode(shown["server"]["OS-EXT-SRV-ATTR:user_data"])


def test_the_whole_loop(project, group, kube, tmp_path):
    project.script("quota", -1, 2, -1)
    project.script("cluster", "demo", 0, "lab_deployments=true")
    project.settle("demo", "CREATE_COMPLETE")
    with serving(group, "--kubeconfig", kube.kubeconfig) as autoscaler:
        autoscaler.wait().increase(1)
        ((name, server),) = wait_for("the member's server", project.workers).items()
        (tmp_path / "user-data").write_bytes(user_data_of(server))
        with trying("--name", name, "--user-data", tmp_path / "user-data") as worker:
            worker.forward(kube.port)
            # The lab's template passes no join inputs, and there is no cloud controller to give the provider ID.
            more = f'kubelet.config.providerID = "openstack:///{server}"\nverify.timeout_seconds = 400\n'
            worker.write(CONFIG, "manage = true\n" + more + join(kube).replace(kube.guest_url, kube.url), "600")
            # As a network add-on would. The leave of a Node that is not ready is answered without its agent.
            worker.write(f"/{NETWORK}", (Path(__file__).parent / "node/guest-files/always" / NETWORK).read_text())
            assert project.cluster("demo")["status"] == "UPDATE_IN_PROGRESS"
            let_reach_heat(worker, project)

            assert project.settle("demo", "UPDATE_COMPLETE", "UPDATE_FAILED")["status"] == "UPDATE_COMPLETE"
            node = wait_for("the agent's verdict", lambda: "plimsoll/capacity" in str(it := kube.node(name)) and it)
            measured = json.loads(node["metadata"]["annotations"]["plimsoll/capacity"])
            assert node["status"]["capacity"]["memory"] == f"{measured['capacity']['memory_bytes'] // 1024}Ki"
            wait_for("a ready Node", lambda: kube.is_ready(name))
            running = [(f"openstack:///{server}", 1)]
            wait_for(
                "its delivery", lambda: [(field(it, 1), field(it, 2, 1)) for it in autoscaler.instances()] == running
            )

            with pytest.raises(grpc.RpcError) as refusal:
                autoscaler.increase(1)
            assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and autoscaler.max_size() == 1

            pods = "/api/v1/namespaces/default/pods"
            spec = {"nodeName": name, "containers": [{"name": "main", "image": "localhost/none"}]}
            kube.request("POST", pods, {"metadata": {"name": "work"}, "spec": spec})
            code, result = group("resize", "demo", "--remove", name, "--kubeconfig", kube.kubeconfig, "--wait", 600)
            assert (code, result["outcome"], result["granted"]) == (0, "resized", 0)
            assert kube.request("GET", f"{pods}/work") is None and kube.node(name)["spec"]["unschedulable"]
            assert worker.succeeds("journalctl -u plimsoll | grep 'Heat accepted the answer to .*/node_leave'")
            assert not worker.succeeds("systemctl is-active kubelet containerd")
        assert (project.workers(), project.cluster("demo")["status"]) == ({}, "UPDATE_COMPLETE")
        wait_for("the controller to see it", lambda: autoscaler.size() == 0)
