"""Faults that QEMU and the kernel inject, as the agent then shows them on the Node."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_lab import GUEST_CONFIG, settled_status, start_unit
from image_lab import running_worker
from node_lab import NODE_NAME, NODES, debian_packages, wait_for
from profile_lab import CONFIG
from worker_lab import Worker

# A port with AER, a second disk behind another, and a second network port.
HARDWARE = """
-device pcie-root-port,id=riser,chassis=1 -device virtio-rng-pci,bus=riser
-device pcie-root-port,id=bay,chassis=2
-blockdev driver=null-co,node-name=spare,size=8589934592,read-zeroes=on
-device nvme,id=nvme,bus=bay,drive=spare,serial=spare
-netdev hubport,id=used,hubid=1
-device virtio-net-pci,netdev=used,romfile=,mac=52:54:00:00:00:01
"""
MDADM = "/root/mdadm/usr/sbin/mdadm"
SET_WARNING = "qom-set /machine/peripheral/nvme smart_critical_warning"
PROMISED_SECONDS = 90


def faults(kube):
    """The effect of each, by its kind."""
    listed = kube.annotation("plimsoll/faults").get("faults", [])
    return {fault["kind"]: fault["effect"] for fault in listed}


def assert_shown(kube, expected):
    """Called right after the injection. Prints how long each took."""
    began = time.monotonic()
    took = {}

    def are_shown():
        for kind in faults(kube):
            took.setdefault(kind, round(time.monotonic() - began))
        return expected.keys() <= took.keys()

    try:
        wait_for(f"{expected}", are_shown, 2 * PROMISED_SECONDS, interval=1)
    finally:
        print("seconds until shown:", took, kube.annotation("plimsoll/faults"))
    assert expected.items() <= faults(kube).items()
    assert max(took[kind] for kind in expected) <= PROMISED_SECONDS
    assert kube.condition("HardwareFault")["status"] == "True"


def assert_cleared(kube):
    wait_for(
        "no fault", lambda: kube.condition("HardwareFault").get("status") == "False"
    )
    assert faults(kube) == {}


def make_a_mirror(machine, directory):
    (package,) = debian_packages(directory / "mdadm", "mdadm")
    machine.put(package, "/root/mdadm.deb")
    machine.run(
        "dpkg-deb --extract /root/mdadm.deb /root/mdadm"
        " && truncate -s 16M /root/a /root/b"
        " && losetup /dev/loop1 /root/a && losetup /dev/loop2 /root/b"
        f" && {MDADM} --create /dev/md0 --run --level 1 -n 2 /dev/loop1 /dev/loop2"
    )


def give_the_kubelet_a_filesystem(machine):
    machine.run(
        "plimsoll status --wait 550 && systemctl stop kubelet"
        " && truncate -s 1G /root/kubelet && mkfs.ext4 -q /root/kubelet"
        " && cp -a /var/lib/kubelet /root/kept && mount /root/kubelet /var/lib/kubelet"
        " && cp -aT /root/kept /var/lib/kubelet && systemctl start kubelet"
    )


def publish_to(kube, machine):
    """With a node's credential. A join would take minutes, and show nothing more."""
    kube.request("POST", NODES, {"metadata": {"name": NODE_NAME}})
    machine.forward(kube.port)
    machine.write("/root/node.conf", kube.node_kubeconfig(in_guest=False))
    machine.write(CONFIG, 'manage = true\ncapacity.kubeconfig = "/root/node.conf"\n')
    machine.run("systemctl reload plimsoll")


@pytest.mark.image
def test_each_fault_shows_in_time_and_clears_when_mended(kube, tmp_path):
    with running_worker(
        "--name", NODE_NAME, "--qemu", " ".join(HARDWARE.split())
    ) as machine:
        give_the_kubelet_a_filesystem(machine)
        publish_to(kube, machine)
        make_a_mirror(machine, tmp_path)

        address = "grep -l 52:54:00:00:00:01 /sys/class/net/*/address"
        machine.run(f"ip link set $({address} | cut -d/ -f5) up")
        assert_cleared(kube)

        machine.tell_qemu(f"{SET_WARNING} 4")
        machine.tell_qemu("set_link used off")
        machine.run(f"{MDADM} /dev/md0 --fail /dev/loop2")
        mendable = {
            # Beside an array that lacks a member, it may be that one.
            "DiskFailing": "lost_redundancy",
            "LinkDown": "lost_redundancy",
            "RaidDegraded": "lost_redundancy",
        }
        assert_shown(kube, mendable)
        assert len(kube.annotation("plimsoll/faults")["faults"]) == 3

        machine.tell_qemu(f"{SET_WARNING} 0")
        machine.tell_qemu("set_link used on")
        machine.run(f"{MDADM} /dev/md0 --remove /dev/loop2 --add /dev/loop2")
        assert_cleared(kube)

        machine.run("fsfreeze --freeze /var/lib/kubelet")
        assert_shown(kube, {"FilesystemUnwritable": "cannot_work"})
        machine.run("fsfreeze --unfreeze /var/lib/kubelet")
        assert_cleared(kube)

        # QEMU reports the error only with SERR# on, which a server's firmware would set.
        port = "$(ls -d /sys/bus/pci/drivers/pcieport/0000:* | head -n 1)"
        machine.run(f"printf '\\5' | dd of={port}/config bs=1 seek=5 conv=notrunc")
        machine.tell_qemu("pcie_aer_inject_error riser 0x10")
        machine.tell_qemu("device_del nvme")
        machine.run("echo 0x60000000 >/sys/devices/system/memory/soft_offline_page")
        lasting = {
            "PcieErrors": "lost_redundancy",
            "PartMissing": "lost_redundancy",
            "MemoryErrors": "lost_redundancy",
        }
        assert_shown(kube, lasting)

        # The agent's own state is on this one, and ext4 goes on calling itself `rw`.
        root = "$(basename $(findmnt -no SOURCE /))"
        machine.run("mount -o remount,errors=remount-ro /")
        machine.run(f"echo test >/sys/fs/ext4/{root}/trigger_fs_error")
        assert_shown(kube, {"FilesystemUnwritable": "cannot_work"})


@pytest.mark.guest
def test_a_runtime_that_starts_no_pod_is_a_fault_until_it_does(kube, boot_guest):
    worker = Worker(boot_guest(docker=False, kubelet="configured"), kube)
    worker.set_up()
    start_unit(worker.guest, GUEST_CONFIG.replace("240", "40"))
    assert_cleared(kube)

    worker.guest.run("sysctl user.max_ipc_namespaces=0")
    worker.add_pod("stuck")
    wait_for(
        "the fault", lambda: faults(kube) == {"PodDoesNotStart": "cannot_work"}, 900
    )

    worker.guest.run("sysctl user.max_ipc_namespaces=1000")
    wait_for("its end", lambda: not faults(kube), 900)


def syncs_and_bytes(guest, seconds):
    """How often the idle agent syncs a file in that time, and how much it writes."""
    settled_status(guest)
    written = f"grep ^write_bytes /proc/{guest.unit_property('plimsoll', 'MainPID')}/io"
    before, after, syncs = guest.output(
        "cd /sys/kernel/tracing; echo >trace; echo 1 >events/ext4/ext4_sync_file_enter/enable"
        f"; {written}; sleep {seconds}; {written}; grep -c plimsoll- trace || true"
    ).splitlines()
    return int(syncs), int(after.split()[1]) - int(before.split()[1])


@pytest.mark.guest
def test_the_idle_agent_writes_one_probe_a_minute_and_none_unless_it_manages(
    boot_guest,
):
    guest = boot_guest(docker=False, kubelet="bare")
    start_unit(guest)
    syncs, written = syncs_and_bytes(guest, 175)
    print(f"{syncs} syncs, {written} bytes")
    assert 2 <= syncs <= 3
    assert 0 < written <= syncs * 65536

    guest.write(CONFIG, GUEST_CONFIG.replace("true", "false"))
    guest.run("systemctl reload plimsoll")
    assert syncs_and_bytes(guest, 80) == (0, 0)


def first_fault_seen(kube):
    """Watches every change of the Node, until it lists a fault or the test has ended."""
    while kube.node():
        for node in kube.watch(NODES):
            annotations = node["metadata"].get("annotations", {})
            if found := annotations.get("plimsoll/faults") or annotations.get(
                "lab/end"
            ):
                return found
    return None


@pytest.mark.soak
def test_an_hour_of_pods_and_bridges_and_a_reboot_show_no_fault(kube, boot_guest):
    worker = Worker(boot_guest(docker=False, kubelet="configured"), kube)
    worker.set_up()
    start_unit(worker.guest)
    assert_cleared(kube)

    bridges = """set -e; ip link add br-lab type bridge
        ip link add left type veth peer right; ip link set left master br-lab
        for port in br-lab left right; do ip link set $port up; done
        sleep 1; ip link set right down"""
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(first_fault_seen, kube)
        try:
            began = time.monotonic()
            for minute in range(60):
                worker.guest.run(bridges)
                worker.start_a_new_pod()
                time.sleep(max(0, began + 60 * (minute + 1) - time.monotonic()))
                worker.guest.run("ip link del left; ip link del br-lab")
                if minute == 30:
                    worker.guest.reboot()
            assert worker.guest.succeeds("systemctl is-active plimsoll")
            assert kube.condition("HardwareFault")["status"] == "False"
        finally:
            kube.kubectl("annotate", "node", NODE_NAME, "lab/end=none")
    assert seen.result() == "none"
