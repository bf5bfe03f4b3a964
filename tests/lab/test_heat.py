"""The join and leave handshakes, with the shipped templates and real Heat."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from agent_lab import IMAGE, KUBELET_CONFIG, OfflineNode, start_unit
from heat_lab import DEPLOYMENTS, HEAT_SETTINGS, MACHINE, WORKER, Stack, become_server
from node_lab import need_program, wait_for

# A deployment that is meant for another agent, which plimsoll must leave alone.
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
MINION_TEMPLATE = "magnum/drivers/k8s_fedora_coreos_v1/templates/kubeminion.yaml"


def deployment_groups(stack):
    return {deployment["group"] for deployment in stack.metadata()["deployments"]}


def check_the_join_s_outputs_are_true(outputs, guest, kube):
    wait_for("a Ready Node", kube.is_ready)
    measured = json.loads(guest.output("plimsoll capacity --output json"))
    assert outputs["capacity"] == measured["capacity"]

    memory = f"{outputs['capacity']['memory_bytes'] // 1024}Ki"
    assert memory == kube.node()["status"]["capacity"]["memory"]

    wait_for(
        "the status on the Node",
        lambda: (
            outputs["generation"]
            in kube.condition("PlimsollAvailable").get("message", "")
        ),
    )


@pytest.mark.guest
def test_a_guest_joins_fails_truthfully_and_leaves(project, kube, boot_guest):
    worker = Stack(project, "worker", WORKER, **MACHINE, **kube.join_inputs())
    server = worker.server()
    script = Stack(project, "script", SCRIPT, server=server.id)
    wait_for("both groups", lambda: deployment_groups(worker) == {"plimsoll", "script"})

    guest = boot_guest(docker=False)
    become_server(guest, project, server)
    start_unit(guest)

    status, reason, outputs = worker.ends("CREATE")
    assert status == "CREATE_COMPLETE", reason
    check_the_join_s_outputs_are_true(outputs, guest, kube)
    assert kube.bootstrap_token not in guest.output("journalctl -u plimsoll -o verbose")

    # A file in the place of a directory makes the next pass fail.
    guest.run(
        "plimsoll pause --for 5m && mv /etc/sysctl.d /etc/sysctl.old"
        " && touch /etc/sysctl.d && plimsoll resume"
    )
    failing = Stack(
        project, "failing", DEPLOYMENTS, server=server.id, **kube.join_inputs()
    )
    status, reason, _ = failing.ends("CREATE")
    assert status == "CREATE_FAILED", reason
    assert "/etc/sysctl.d" in reason
    print(reason)

    assert script.call("GET")["stack"]["stack_status"] == "CREATE_IN_PROGRESS"
    assert not guest.succeeds("test -e /script-ran")

    assert guest.succeeds("systemctl is-active kubelet")
    for stack in script, failing, worker:
        began = time.monotonic()
        assert stack.delete().status == "DELETE_COMPLETE"
        print(f"deleted in {time.monotonic() - began:.0f} s")

    states = guest.run("systemctl is-active kubelet containerd", check=False)
    assert states.stdout.split() == ["inactive"] * 2
    assert "Leaving" in guest.run("plimsoll status", check=False).stdout


@pytest.mark.lab
def test_a_failed_join_is_replaced_without_stopping_the_node(
    project, plimsoll, tmp_path
):
    worker = Stack(project, "worker", WORKER, **MACHINE)
    node = OfflineNode(plimsoll, tmp_path, "manage = true\n[heat]\npoll_seconds = 2")
    node.write(HEAT_SETTINGS, worker.server().settings)
    # A directory in the place of a file makes the pass fail.
    node.path(KUBELET_CONFIG).mkdir(parents=True)

    with node.running():
        status, reason, _ = worker.ends("CREATE")
        assert status == "CREATE_FAILED", reason
        assert KUBELET_CONFIG in reason

        node.path(KUBELET_CONFIG).rmdir()
        worker.update(cluster_dns="192.0.2.53")
        assert worker.ends("UPDATE").status == "UPDATE_COMPLETE"
        assert "192.0.2.53" in node.path(KUBELET_CONFIG).read_text()
        assert node.condition("Available", wait=60)["reason"] == "Converged"

        assert worker.delete().status == "DELETE_COMPLETE"
        assert node.condition("Available")["reason"] == "Leaving"


def patched_minion_resources(directory):
    """The resources of Magnum's own template for a worker, after the shipped patch."""
    minion = directory / MINION_TEMPLATE
    minion.parent.mkdir(parents=True)
    shutil.copy(Path("/usr/lib/python3/dist-packages") / MINION_TEMPLATE, minion)

    need_program("patch")
    patch = ["patch", "-p1", "--fuzz=0", "-i", IMAGE / "heat/magnum.patch"]
    subprocess.run(patch, cwd=directory, check=True)
    return yaml.safe_load(minion.read_text())["resources"]


def member_template(patched):
    """The patch's own resources, around the lab's server.

    Magnum's resources need a real Fedora CoreOS, so they are replaced by empty ones.
    """
    template = yaml.safe_load(WORKER)
    resources = {
        name: resource if name.startswith("plimsoll") else {"type": "OS::Heat::None"}
        for name, resource in patched.items()
    }
    resources["kube-minion"] = template["resources"]["server"]
    return template | {
        "resources": resources,
        "conditions": {"volume_based": False},
        "outputs": {},
    }


@pytest.mark.lab
def test_the_patch_fits_magnum_and_its_deployments_work(project, plimsoll, tmp_path):
    template = member_template(patched_minion_resources(tmp_path))
    member = Stack(project, "member", template, **MACHINE)
    node = OfflineNode(plimsoll, tmp_path / "root", "manage = true")
    node.write(HEAT_SETTINGS, member.server("kube-minion").settings)

    with node.running():
        assert member.ends("CREATE").status == "CREATE_COMPLETE"
        assert member.delete().status == "DELETE_COMPLETE"
        assert node.condition("Available")["reason"] == "Leaving"
