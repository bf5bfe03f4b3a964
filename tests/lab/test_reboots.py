"""Kernel arguments and reboots on the worker image, under real firmware and boot loaders."""

import json
from contextlib import contextmanager

import pytest
from fleet_lab import FleetCommand
from image_lab import running_worker
from node_lab import (
    NODE_NAME,
    NODES,
    debian_packages,
    wait_for,
)
from worker_lab import Worker

pytestmark = pytest.mark.image

BASE = """
manage = true
rollout = "controller"
verify = { timeout_seconds = 90, hold_seconds = 3 }
runtime.sandbox_image = "localhost/pause:lab"
kernel.reboot_when_required = true
"""
HUGE_PAGES = "hugepages=64"
# Every program answers, and no sandbox can be made.
STOPS_PODS = "sysctl.user.max_ipc_namespaces=0"
NO_AGENT = "systemd.mask=plimsoll.service"
GRUB = "grub-common grub2-common grub-efi-amd64-bin grub-efi-amd64-unsigned"
GRUB_NEEDS = """gettext-base libefiboot1t64 libefivar1t64 libfreetype6 libfuse3-4
libpng16-16t64 libbrotli1 libdevmapper1.02.1"""


class Node:
    """A joined worker, whose agent runs."""

    def __init__(self, machine, kube):
        self.machine = machine
        self.kube = kube

    def declare(self, *arguments, base=BASE):
        profile = f"{base}kernel.arguments = {json.dumps(arguments)}\n"
        self.machine.declare(self.kube, profile)

    def reboot_by(self, *command):
        """Runs a command that reboots it, and waits until it can be reached again."""
        logins = self.machine.logins()
        done = self.machine.run(*command, check=False)
        # The connection may be gone before the exit code has come.
        assert done.returncode in (0, 3, 255), done
        self.machine.reconnect(logins + 1)

    def has(self, argument):
        return argument in self.machine.output("cat /proc/cmdline").split()

    def huge_pages(self):
        return self.kube.node()["status"]["capacity"]["hugepages-2Mi"]

    def last_generation(self):
        return Worker(self.machine, self.kube).generations()[-1]

    def start_a_new_pod(self):
        Worker(self.machine, self.kube).start_a_new_pod()

    def assert_fell_back(self, argument, reason):
        assert not self.has(argument)
        assert self.has(HUGE_PAGES)
        assert "plimsoll.trial" not in self.machine.output("cat /proc/cmdline")

        def verdict():
            failure = self.last_generation()["failure"]
            return failure if argument in str(failure) else None

        assert wait_for("the verdict", verdict)["reason"] == reason
        self.start_a_new_pod()

        again = self.machine.run("plimsoll apply --reboot", check=False)
        assert again.returncode == 2
        assert "waits for a new profile" in again.stdout


@contextmanager
def joined(kube, directory):
    with running_worker("--name", NODE_NAME) as machine:
        machine.join(kube, BASE.replace("90", "400"), directory)
        yield Node(machine, kube)


def switch_to_grub(node, directory):
    for package in debian_packages(directory / "grub", *f"{GRUB} {GRUB_NEEDS}".split()):
        node.machine.put(package, f"/root/{package.name}")
    node.machine.write(
        "/etc/default/grub",
        'GRUB_TIMEOUT=0\nGRUB_CMDLINE_LINUX_DEFAULT="quiet console=ttyS0,115200"\n',
    )
    # Only unpacked, since an install would make the initramfs again, which takes minutes.
    node.machine.run(
        "for deb in /root/*.deb; do dpkg-deb --extract $deb /; done"
        " && mkdir -p /boot/grub && rm -r /efi/EFI /efi/loader /efi/debian"
        " && grub-install --efi-directory=/efi --removable --no-nvram && update-grub"
    )
    node.reboot_by("systemctl reboot")
    assert node.machine.output("cat /proc/cmdline").startswith("BOOT_IMAGE=")
    node.machine.run("plimsoll status --wait 550")


def keep_huge_pages_under_a_grant(node, fleet):
    node.declare(HUGE_PAGES)
    refused = node.machine.run("plimsoll apply --output=json", check=False)
    assert refused.returncode == 2
    assert "NeedsReboot" in refused.stdout

    node.machine.run("systemctl reload plimsoll")
    wait_for(
        "the request",
        lambda: "reboot" in str(node.kube.annotation("plimsoll/rollout").get("wants")),
    )
    machine = {"metadata": {"annotations": {"cluster.x-k8s.io/machine": "a"}}}
    node.kube.request("PATCH", f"{NODES}/{NODE_NAME}", machine)

    logins = node.machine.logins()
    with fleet.serving("--reboot-cluster-api-nodes"):
        node.machine.reconnect(logins + 1)
        assert node.kube.is_cordoned()
        wait_for("the release", lambda: not fleet.grants() or fleet.halts(), 600)
    assert not fleet.halts()
    assert not node.kube.is_cordoned()

    assert node.huge_pages() == "128Mi"
    assert node.last_generation()["boot_proof"]["outcome"] == "started"
    assert not node.machine.succeeds("systemctl is-active plimsoll-trial-boot.timer")


@pytest.mark.parametrize("loader", ["systemd-boot", "grub"])
def test_a_good_argument_is_kept_and_two_bad_ones_fall_back(
    loader, plimsoll, kube, tmp_path
):
    with joined(kube, tmp_path) as node:
        if loader == "grub":
            switch_to_grub(node, tmp_path)
        keep_huge_pages_under_a_grant(node, FleetCommand(plimsoll, kube, tmp_path))

        # As when a package installs a kernel.
        node.machine.run(
            "update-grub"
            if loader == "grub"
            else "kernel-install add $(uname -r) /boot/vmlinuz-* /boot/initrd.img-*"
        )
        assert ": 0 changed" in node.machine.output("plimsoll apply")

        node.declare(HUGE_PAGES, "root=LABEL=none")
        node.reboot_by("plimsoll apply --reboot")
        assert "LABEL=none does not exist" in node.machine.console()
        node.assert_fell_back("root=LABEL=none", "BootFailed")

        node.declare(HUGE_PAGES, STOPS_PODS)
        logins = node.machine.logins()
        node.reboot_by("plimsoll apply --reboot")
        assert node.has(STOPS_PODS)
        node.machine.reconnect(logins + 2)
        node.assert_fell_back(STOPS_PODS, "PodDoesNotStart")
        assert node.huge_pages() == "128Mi"


def test_a_hang_and_a_boot_without_the_agent_fall_back(plimsoll, kube, tmp_path):
    with joined(kube, tmp_path) as node:
        node.declare(HUGE_PAGES)
        node.reboot_by("plimsoll apply --reboot")
        node.machine.run("plimsoll status --wait 550")

        node.declare(HUGE_PAGES, NO_AGENT)
        node.reboot_by("plimsoll apply --reboot")
        assert node.has(NO_AGENT)

        # A kernel that has stopped, and that only the watchdog can reset.
        hang = "sysctl kernel.panic=0; sleep 1; echo c >/proc/sysrq-trigger"
        node.reboot_by("systemd-run", "sh", "-c", hang)
        node.assert_fell_back(NO_AGENT, "BootFailed")

        impatient = BASE.replace("hold_seconds", "boot_seconds = 100, hold_seconds")
        node.declare(HUGE_PAGES, "systemd.unit=emergency.target", base=impatient)
        node.reboot_by("plimsoll apply --reboot")
        node.assert_fell_back("systemd.unit=emergency.target", "BootFailed")

        node.declare(HUGE_PAGES)
        node.machine.run("systemctl reload plimsoll; touch /run/reboot-required")
        fleet = FleetCommand(plimsoll, kube, tmp_path)
        logins = node.machine.logins()
        with fleet.serving():
            node.machine.reconnect(logins + 1)
            wait_for("the release", lambda: not fleet.grants() or fleet.halts(), 600)
        assert not fleet.halts()
        assert not kube.is_cordoned()
        node.start_a_new_pod()
