"""The join and leave handshakes, with the shipped templates and real Heat."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from agent_lab import IMAGE, KUBELET_CONFIG, OfflineNode, start_unit
from heat_lab import DEPLOYMENTS, MACHINE, SETTINGS, WORKER, Stack, connect
from node_lab import wait_for
from openstack_lab import openstack, project  # noqa: F401

SCRIPT = """
heat_template_version: rocky
parameters: {server: {type: string}}
resources:
  config:
    type: OS::Heat::SoftwareConfig
    properties: {group: script, config: "#!/bin/sh\\ntouch /script-ran"}
  deployment:
    type: OS::Heat::SoftwareDeployment
    properties: {config: {get_resource: config}, server: {get_param: server}, signal_transport: HEAT_SIGNAL}
"""


@pytest.mark.guest
def test_a_guest_joins_fails_truthfully_and_leaves(project, kube, boot_guest):  # noqa: F811
    join = {"api_server": kube.guest_url, "ca_cert": kube.ca, "bootstrap_token": kube.bootstrap_token}
    worker = Stack(project, "worker", WORKER, **MACHINE, **join)
    server, settings = worker.server()
    script = Stack(project, "script", SCRIPT, server=server)
    wait_for("both groups", lambda: {it["group"] for it in worker.metadata()["deployments"]} == {"plimsoll", "script"})
    guest = boot_guest(docker=False)
    connect(guest, project, settings)
    start_unit(guest)

    status, reason, outputs = worker.ends("CREATE")
    assert status == "CREATE_COMPLETE", reason
    wait_for("a Ready Node", kube.is_ready)
    assert outputs["capacity"] == json.loads(guest.output("plimsoll capacity --output json"))["capacity"]
    assert f"{outputs['capacity']['memory_bytes'] // 1024}Ki" == kube.node()["status"]["capacity"]["memory"]
    wait_for(
        "the status on the Node",
        lambda: outputs["generation"] in kube.condition("PlimsollAvailable").get("message", ""),
    )
    assert kube.bootstrap_token not in guest.output("journalctl -u plimsoll -o verbose")

    guest.run("plimsoll pause --for 5m && mv /etc/sysctl.d /etc/sysctl.old && touch /etc/sysctl.d && plimsoll resume")
    failing = Stack(project, "failing", DEPLOYMENTS, server=server, **join)
    status, reason, _ = failing.ends("CREATE")
    assert status == "CREATE_FAILED" and "/etc/sysctl.d" in reason, reason
    print(reason)
    assert script.call("GET")["stack"]["stack_status"] == "CREATE_IN_PROGRESS"
    assert not guest.succeeds("test -e /script-ran")

    assert guest.succeeds("systemctl is-active kubelet")
    for stack in script, failing, worker:
        began = time.monotonic()
        stack.call("DELETE")
        assert stack.ends("DELETE")[0] == "DELETE_COMPLETE"
        print(f"deleted in {time.monotonic() - began:.0f} s")
    assert guest.run("systemctl is-active kubelet containerd", check=False).stdout.split() == ["inactive"] * 2
    assert "Leaving" in guest.run("plimsoll status", check=False).stdout


@pytest.mark.lab
def test_a_failed_join_is_replaced_without_stopping_the_node(project, plimsoll, tmp_path):  # noqa: F811
    worker = Stack(project, "worker", WORKER, **MACHINE)
    node = OfflineNode(plimsoll, tmp_path, "manage = true\n[heat]\npoll_seconds = 2")
    node.write(SETTINGS, worker.server()[1])
    node.path(KUBELET_CONFIG).mkdir(parents=True)
    with node.running():
        status, reason, _ = worker.ends("CREATE")
        assert status == "CREATE_FAILED" and KUBELET_CONFIG in reason, reason
        node.path(KUBELET_CONFIG).rmdir()
        worker.update(cluster_dns="192.0.2.53")
        assert worker.ends("UPDATE")[0] == "UPDATE_COMPLETE"
        assert "192.0.2.53" in node.path(KUBELET_CONFIG).read_text()
        assert node.condition("Available", wait=60)["reason"] == "Converged"
        worker.call("DELETE")
        assert worker.ends("DELETE")[0] == "DELETE_COMPLETE"
        assert node.condition("Available")["reason"] == "Leaving"


@pytest.mark.lab
def test_the_patch_fits_magnum_and_its_deployments_work(project, plimsoll, tmp_path):  # noqa: F811
    minion = "magnum/drivers/k8s_fedora_coreos_v1/templates/kubeminion.yaml"
    (tmp_path / minion).parent.mkdir(parents=True)
    shutil.copy(Path("/usr/lib/python3/dist-packages") / minion, tmp_path / minion)
    subprocess.run(["patch", "-p1", "--fuzz=0", "-i", IMAGE / "heat/magnum.patch"], cwd=tmp_path, check=True)
    patched = yaml.safe_load((tmp_path / minion).read_text())["resources"]

    # Magnum's own resources need a real Fedora CoreOS, so they are replaced by empty ones.
    template = yaml.safe_load(WORKER)
    resources = {
        name: it if name.startswith("plimsoll") else {"type": "OS::Heat::None"} for name, it in patched.items()
    }
    template["resources"] = resources | {"kube-minion": template["resources"]["server"]}
    template |= {"conditions": {"volume_based": False}, "outputs": {}}
    member = Stack(project, "member", template, **MACHINE)
    node = OfflineNode(plimsoll, tmp_path / "root", "manage = true")
    node.write(SETTINGS, member.server("kube-minion")[1])
    with node.running():
        assert member.ends("CREATE")[0] == "CREATE_COMPLETE"
        member.call("DELETE")
        assert member.ends("DELETE")[0] == "DELETE_COMPLETE"
        assert node.condition("Available")["reason"] == "Leaving"
