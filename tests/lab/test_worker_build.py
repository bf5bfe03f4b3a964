"""The build without Salt and the controller."""

import subprocess

import pytest
from agent_lab import KUBELET_CONFIG, OfflineNode
from bundle_lab import max_pods
from node_lab import REPOSITORY

pytestmark = pytest.mark.kube


@pytest.fixture
def worker_binary():
    build = [REPOSITORY / "image/build", "binaries", "--worker", "x86_64"]
    subprocess.run(build, check=True)
    return REPOSITORY / "target/dist/x86_64/plimsoll-worker"


def test_a_salt_tree_from_heat_is_refused_and_the_last_bundle_stays_in_use(
    worker_binary, bundles, fake_heat, tmp_path
):
    config = f'manage = true\nbundle.public_keys = ["{bundles.public_key}"]\n'
    node = OfflineNode(worker_binary, tmp_path / "node", config)
    url = f"http://127.0.0.1:{fake_heat.server_port}/metadata"
    node.write("/etc/os-collect-config.conf", f"[request]\nmetadata_url = {url}\n")

    def deploy(name):
        fake_heat.deployment = name
        fake_heat.inputs = bundles.as_heat_inputs()
        return node.command("run", "--once")

    bundles.publish(1, max_pods(101))
    deploy("profile")
    bundles.publish(2, max_pods(102), top_file="base: {}")
    assert deploy("tree")["error"]["reason"] == "NotInThisBuild"
    assert fake_heat.answers == [("profile", 0), ("tree", 2)]

    node.path(KUBELET_CONFIG).unlink()
    node.command("run", "--once")
    assert "maxPods: 101" in node.path(KUBELET_CONFIG).read_text()
