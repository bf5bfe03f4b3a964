"""The worker images under QEMU, and the whole loop from a scale-up to a leave."""

import base64
import json
import time

import grpc
import kubeadm_lab
import pytest
from heat_lab import let_reach_heat
from image_lab import DIST, running_worker
from node_lab import NODE_NAME, PODS, SCRIPTS, conda_package, wait_for
from openstack_lab import administrator
from profile_lab import CONFIG, apply
from provider_client import field, provider_id, serving

pytestmark = pytest.mark.image

TREE = "/etc/plimsoll/runtime-only/containerd.sls"
IDENTITY = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub /etc/hostname"
BORN_AT_FIRST_BOOT = "/etc/machine-id /etc/ssh/ssh_host_* /etc/hostname /var/lib/plimsoll /var/lib/kubelet"
# What kubeadm's kubelet needs of Debian's containerd.
SYSTEMD_CGROUP = """
[runtime.containerd.config.plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
options.SystemdCgroup = true
"""
# The autoscaler's InstanceState.
INSTANCE_RUNNING = 1


def becomes_available(worker):
    status = json.loads(worker.output("plimsoll status --wait 550 --output json"))
    first = status["conditions"][0]
    return (first["type"], first["reason"]) == ("Available", "Converged")


def test_two_machines_from_the_x86_64_image_become_available_and_share_nothing():
    user_data = DIST / "x86_64/cloud-init.yaml"
    with running_worker("--name", "first", "--user-data", user_data) as first:
        assert becomes_available(first)
        assert (
            first.output("systemctl is-active kubelet containerd").split()
            == ["active"] * 2
        )

        assert first.output("cloud-init status --wait").endswith("status: done")
        assert "plimsoll.example.toml" in first.output("cat", CONFIG)
        first.run("cloud-init schema --system")

        assert first.output("systemctl is-system-running --wait") == "running"
        assert int(first.output("findmnt -nbo SIZE /")) > 8 << 30
        identity = first.output(IDENTITY).splitlines()

    with running_worker("--name", "second") as second:
        assert becomes_available(second)
        assert len({*identity, *second.output(IDENTITY).splitlines()}) == 6

        booted = time.time() - float(second.output("cat /proc/uptime").split()[0]) - 120
        born = second.output(f"stat -c %Y {BORN_AT_FIRST_BOOT}").split()
        assert all(int(at) > booted for at in born)


def test_kubeadm_joins_the_image_and_its_agent_then_adopts_the_node(kube, tmp_path):
    unit = (SCRIPTS / "guest-files/bare-kubelet.service").read_text()
    drop_in = kubeadm_lab.DROP_IN.format(kubelet="/usr/bin/kubelet")
    files = [
        {"path": "/etc/systemd/system/kubelet.service", "content": unit},
        {"path": kubeadm_lab.DROP_IN_PATH, "content": drop_in},
        # `manage = true` is the image's own.
        {
            "path": CONFIG,
            "content": kubeadm_lab.PROFILE + SYSTEMD_CGROUP,
            "append": True,
        },
    ]
    user_data = tmp_path / "user-data"
    user_data.write_text("#cloud-config\n" + json.dumps({"write_files": files}))
    kubeadm = conda_package("kubelet-1.34.3", "kubeadm", "kubernetes-node=1.34.3")

    with running_worker("--name", NODE_NAME, "--user-data", user_data) as worker:
        worker.put(kubeadm, "/usr/local/bin/kubeadm")
        worker.run("chmod +x /usr/local/bin/kubeadm; systemctl daemon-reload")
        worker.forward(kube.port)

        kubeadm_lab.join(worker, kube, kube.url)
        kubeadm_lab.wait_until_adopted(worker, kube)
        assert becomes_available(worker)


def test_the_aarch64_image_runs_a_container_through_a_bad_runtime_change():
    with running_worker("--arch", "aarch64") as worker:
        assert worker.output("uname -m") == "aarch64"
        assert becomes_available(worker)

        (archive,) = DIST.glob("aarch64/*.oci.tar")
        worker.put(archive, "/root/image.tar")
        image = worker.output(
            "ctr images import /root/image.tar >/dev/null && ctr images list -q"
        )
        worker.run(
            f"ctr run --detach --null-io {image} waiter /plimsoll status --wait 100000"
        )
        running = worker.output("ctr tasks list")
        good = worker.output("cat /etc/containerd/config.toml")
        assert "RUNNING" in running

        worker.run("plimsoll pause --for 1h")
        worker.run(f"cat >>{TREE}", stdin=" " * 12 + "stream_idle_timeout: soon\n")
        causes = apply(worker).causes
        assert list(causes) == ["RolledBack"], causes
        assert "idle timeout" in causes["RolledBack"]

        assert worker.output("ctr tasks list") == running
        assert worker.output("cat /etc/containerd/config.toml") == good


def user_data_of(server):
    """Nova shows it only to an administrator."""
    shown = administrator().call(
        "GET", "compute", f"/servers/{server}", version="compute 2.3"
    )
    return base64.b64decode(shown["server"]["OS-EXT-SRV-ATTR:user_data"])


def prepare_to_join(worker, kube, server):
    """Gives the worker what the lab's template and cluster do not."""
    worker.forward(kube.port)

    # The template passes no join inputs, and no cloud controller gives the provider ID.
    config = (
        "manage = true\n"
        f'kubelet.config.providerID = "{provider_id(server)}"\n'
        "verify.timeout_seconds = 400\n"
    )
    worker.declare(kube, config)

    # As a network add-on would. The leave of a Node that is not ready is answered
    # without its agent.
    worker.add_pod_network()


def check_the_node_is_as_measured(kube, name):
    def published():
        node = kube.node(name)
        return node if "plimsoll/capacity" in str(node) else None

    node = wait_for("the agent's verdict", published)
    measured = json.loads(node["metadata"]["annotations"]["plimsoll/capacity"])
    memory = f"{measured['capacity']['memory_bytes'] // 1024}Ki"
    assert node["status"]["capacity"]["memory"] == memory


def instance_states(autoscaler):
    return [(field(it, 1), field(it, 2, 1)) for it in autoscaler.instances()]


def check_a_second_node_is_refused(autoscaler):
    with pytest.raises(grpc.RpcError) as refusal:
        autoscaler.increase(1)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert autoscaler.max_size() == 1


def check_a_removal_drains_and_is_answered(group, kube, worker, name):
    spec = {
        "nodeName": name,
        "containers": [{"name": "main", "image": "localhost/none"}],
    }
    kube.request("POST", PODS, {"metadata": {"name": "work"}, "spec": spec})

    removal = ["resize", "demo", "--remove", name, "--kubeconfig", kube.kubeconfig]
    code, result = group(*removal, "--wait", 600)
    assert (code, result["outcome"], result["granted"]) == (0, "resized", 0)
    assert kube.request("GET", f"{PODS}/work") is None
    assert kube.is_cordoned(name)

    assert worker.succeeds(
        "journalctl -u plimsoll | grep 'Heat accepted the answer to .*/node_leave'"
    )
    assert not worker.succeeds("systemctl is-active kubelet containerd")


def test_the_whole_loop(project, group, kube, tmp_path):
    project.lab("quota", -1, 2, -1)
    project.lab("cluster", "demo", 0, "lab_deployments=true")
    project.settle("demo", "CREATE_COMPLETE")

    with serving(group, "--kubeconfig", kube.kubeconfig) as autoscaler:
        autoscaler.wait().increase(1)
        ((name, server),) = wait_for("the member's server", project.workers).items()
        user_data = tmp_path / "user-data"
        user_data.write_bytes(user_data_of(server))

        with running_worker("--name", name, "--user-data", user_data) as worker:
            prepare_to_join(worker, kube, server)
            assert project.cluster("demo")["status"] == "UPDATE_IN_PROGRESS"

            let_reach_heat(worker, project)
            cluster = project.settle("demo", "UPDATE_COMPLETE", "UPDATE_FAILED")
            assert cluster["status"] == "UPDATE_COMPLETE"
            check_the_node_is_as_measured(kube, name)

            wait_for("a ready Node", lambda: kube.is_ready(name))
            delivered = [(provider_id(server), INSTANCE_RUNNING)]
            wait_for("its delivery", lambda: instance_states(autoscaler) == delivered)

            check_a_second_node_is_refused(autoscaler)
            check_a_removal_drains_and_is_answered(group, kube, worker, name)

        assert project.workers() == {}
        assert project.cluster("demo")["status"] == "UPDATE_COMPLETE"
        wait_for("the controller to see it", lambda: autoscaler.size() == 0)
