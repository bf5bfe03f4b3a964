//! The faults that `proc/` and `sys/` show, and the gate before a join.

use super::Machine;
use crate::support::{json_exiting, plimsoll, text};

const GATE: &str = "etc/systemd/system/kubelet.service.d/80-plimsoll-hardware.conf";
const LINKED: [(&str, &str); 3] = [("device", ""), ("carrier", "1"), ("carrier_up_count", "1")];

/// With one port that works.
fn machine() -> Machine {
    let machine = Machine::new("0-3", 8 << 20);
    machine.write_all("sys/class/net/eth0", &LINKED);
    machine
}

/// The kind, the part and the effect of each.
fn faults(machine: &Machine) -> String {
    let report = machine.report();
    let faults = report["faults"].as_array().unwrap().iter();

    let words = faults.flat_map(|it| ["kind", "part", "effect"].map(|key| text(&it[key])));
    Vec::from_iter(words).join(" ")
}

#[test]
fn each_fault_is_named_with_its_part_and_goes_when_it_is_mended() {
    for (path, sound, faulty, expected) in [
        (
            "sys/block/md0/md/degraded",
            "0",
            "1",
            "RaidDegraded md0 lost_redundancy",
        ),
        (
            "sys/block/md0/md/array_state",
            "clean",
            "broken",
            "RaidDegraded md0 cannot_work",
        ),
        (
            "proc/mdstat",
            "md1 : active raid5 sda[0] sdb[1] sdc[2]\n 9 blocks [3/3] [UUU]",
            "md1 : active (auto-read-only) raid5 sda[0]\n 9 blocks [3/1] [U__]",
            "RaidDegraded md1 cannot_work",
        ),
        (
            "sys/devices/system/edac/mc/mc1/ue_count",
            "0",
            "2",
            "MemoryErrors mc1 cannot_work",
        ),
        (
            "proc/meminfo",
            "MemTotal: 8388608 kB\nHardwareCorrupted: 0 kB",
            "MemTotal: 8388608 kB\nHardwareCorrupted: 4 kB",
            "MemoryErrors memory lost_redundancy",
        ),
        (
            "sys/bus/pci/devices/0000:01:00.0/aer_dev_fatal",
            "DLP 0\nTOTAL_ERR_FATAL 0",
            "DLP 1\nTOTAL_ERR_FATAL 1",
            "PcieErrors 0000:01:00.0 lost_redundancy",
        ),
        (
            "sys/bus/pci/devices/0000:01:00.0/aer_dev_fatal",
            "DLP 0\nTOTAL_ERR_FATAL 0",
            "DLP 2\nTOTAL_ERR_FATAL 2",
            "PcieErrors 0000:01:00.0 cannot_work",
        ),
        (
            "proc/mdstat",
            "md1 : active raid1 sda[0] sdb[1]\n 9 blocks [2/2] [UU]",
            "md1 : broken raid1 sda[0]\n 9 blocks [2/1] [U_]",
            "RaidDegraded md1 cannot_work",
        ),
        (
            "sys/class/net/eth0/carrier",
            "1",
            "0",
            "LinkDown eth0 cannot_work",
        ),
        (
            "sys/class/nvme/nvme1/state",
            "resetting",
            "dead",
            "DiskFailing nvme1 cannot_work",
        ),
        (
            "sys/block/sda/device/state",
            "running",
            "offline",
            "DiskFailing sda lost_redundancy",
        ),
        (
            "proc/self/mountinfo",
            "1 0 8:1 / / ro - ext4 /dev/sda1 ro\n2 1 8:2 / /var rw - ext4 /dev/sda2 rw,errors=remount-ro",
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:2 / /var rw shared:2 - ext4 /dev/sda2 ro",
            "FilesystemUnwritable sda2 cannot_work",
        ),
        (
            "proc/mounts",
            "/dev/sda1 / ext4 rw 0 0\n/dev/loop0 /snap/a squashfs ro 0 0",
            "/dev/sda1 / ext4 rw,emergency_ro 0 0",
            "FilesystemUnwritable sda1 cannot_work",
        ),
    ] {
        let machine = machine();
        assert_eq!(faults(machine.write(path, faulty)), expected);
        assert_eq!(faults(machine.write(path, sound)), "", "{path}");
    }
}

#[test]
fn a_port_that_is_virtual_unused_or_switched_off_is_no_fault() {
    let machine = machine();
    for (name, files) in [
        ("cni0", &[("carrier_up_count", "3")][..]),
        (
            "eth1",
            &[
                ("device", ""),
                ("carrier_up_count", "0"),
                ("carrier_changes", "1"),
            ],
        ),
        (
            "eth2",
            &[
                ("device", ""),
                ("carrier_up_count", "1"),
                ("flags", "0x1002"),
            ],
        ),
        (
            "eth4",
            &[
                ("device", ""),
                ("bonding_slave/mii_status", "down"),
                ("carrier_up_count", "0"),
            ],
        ),
        (
            "eth5",
            &[
                ("device", ""),
                ("bonding_slave/mii_status", "down"),
                ("flags", "0x1802"),
            ],
        ),
        ("eth3", &[("device/physfn", ""), ("carrier_up_count", "1")]),
    ] {
        let directory = format!("sys/class/net/{name}");
        machine
            .write_all(&directory, &[("carrier", "0")])
            .write_all(&directory, files);
    }
    machine.write("sys/devices/system/edac/mc/mc0/ce_count", 500);

    assert_eq!(faults(&machine), "");
}

#[test]
fn a_bond_works_until_its_last_member_has_lost_its_link() {
    let machine = machine();
    let set = |name: &str, status| {
        let files = [("device", ""), ("bonding_slave/mii_status", status)];
        machine.write_all(&format!("sys/class/net/{name}"), &files)
    };

    set("eth1", "up");
    assert_eq!(faults(set("eth2", "down")), "LinkDown eth2 lost_redundancy");
    assert_eq!(
        faults(set("eth1", "down")),
        "LinkDown eth1 cannot_work LinkDown eth2 cannot_work"
    );
}

#[test]
fn a_disk_that_a_mirror_covers_has_only_lost_redundancy() {
    let machine = machine();
    let array = [
        ("level", "raid1"),
        ("raid_disks", "2"),
        ("degraded", "0"),
        ("dev-nvme1n1p2/state", "in_sync"),
    ];
    machine.write_all("sys/block/md0/md", &array);
    machine.write("sys/class/nvme/nvme1/state", "dead");
    machine.write("sys/class/nvme/nvme10/state", "dead");
    machine.configure("capacity.expected = { disks = 2, gpus = 1 }");

    assert_eq!(
        faults(&machine),
        "DiskFailing nvme10 cannot_work PartMissing gpus cannot_work DiskFailing nvme1 lost_redundancy \
         PartMissing disks lost_redundancy"
    );

    // It may be the member that the array has been told to forget.
    machine.write("sys/block/md0/md/degraded", 1);
    assert!(faults(&machine).contains("DiskFailing nvme10 lost_redundancy"));
}

#[test]
fn a_capture_keeps_the_faults_and_a_part_that_cannot_be_read_hides_no_other() {
    let machine = machine();
    machine.write("sys/block/md0/md/degraded", 1);
    machine.make_unreadable("sys/bus/pci/devices/0000:01:00.0/aer_dev_fatal");

    let captured = Machine::empty();
    let report = json_exiting(0, machine.command().arg("--capture").arg(captured.path()));

    assert_eq!(report["findings"][0]["reason"], "ReadFailed");
    assert_eq!(faults(&captured), "RaidDegraded md0 lost_redundancy");
}

#[test]
fn short_hardware_blocks_a_kubelet_only_until_it_has_joined() {
    let machine = machine();
    machine.configure(
        "kubelet.wait_for_join = true\ncapacity = { on_shortfall = 'block', expected.cpus = 8 }",
    );
    machine.write(
        "lib/systemd/system/kubelet.service",
        "[Service]\nExecStart=/usr/bin/kubelet --kubeconfig=/kubelet.conf",
    );
    let apply = || {
        plimsoll()
            .args(["apply", "--root"])
            .arg(machine.path())
            .output()
            .unwrap()
    };
    let gate = || {
        machine
            .command()
            .arg("--before-join")
            .output()
            .unwrap()
            .status
            .code()
    };

    apply();
    assert!(machine.file(GATE).exists());
    assert_eq!(gate(), Some(2));

    machine.write_kubeconfig("https://192.0.2.1");
    std::fs::rename(machine.file("kubeconfig"), machine.file("kubelet.conf")).unwrap();
    assert_eq!(gate(), Some(0));
    apply();
    assert!(!machine.file(GATE).exists());
}
