//! What is read from `/proc` and `/sys`, and what a capture keeps of it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use super::{Machine, capacity_of_host};
use crate::support::{assert_contains, assert_lacks, json_exiting, read, stdout, text};

const CPUS: &str = "sys/devices/system/cpu";

/// A large machine. Whatever could identify it is `SECRET`.
fn server() -> Machine {
    let machine = Machine::new("0-2,4-6", 264_110_532);
    add_cpus(&machine);
    add_memory(&machine);
    add_disks(&machine);
    add_nics(&machine);
    add_pci_devices(&machine);

    let identity = [
        ("sys_vendor", "Acme"),
        ("product_name", "R1"),
        ("product_serial", "SECRET"),
    ];
    machine.write_all("sys/class/dmi/id", &identity);
    machine.write("sys/fs/cgroup/cgroup.controllers", "cpu memory");
    machine
}

/// Two sockets of two cores of two threads, with one core switched off.
fn add_cpus(machine: &Machine) {
    let lists = [
        ("present", "0-7"),
        ("possible", "0-239"),
        ("offline", "3,7-239"),
        ("isolated", "1,5"),
    ];
    machine.write_all(CPUS, &lists);

    for (core, socket) in [("0,4", "0-1,4-5"), ("1,5", "0-1,4-5"), ("2,6", "2,6")] {
        let topology = [
            ("thread_siblings_list", core),
            ("core_siblings_list", socket),
        ];
        for cpu in core.split(',') {
            machine.write_all(&format!("{CPUS}/cpu{cpu}/topology"), &topology);
        }
    }

    machine.write(
        "proc/cpuinfo",
        "processor\t: 0\nmodel name\t: Example 9000\nflags\t\t: fpu lm\nSerial\t\t: SECRET",
    );
}

/// Two NUMA nodes with huge pages, swap, and some errors.
fn add_memory(machine: &Machine) {
    for (node, cpus) in [(0, "0-1,4-5"), (1, "2,6")] {
        let meminfo = format!("\nNode {node} MemTotal:       132055266 kB");
        let files = [
            ("cpulist", cpus),
            ("meminfo", &meminfo),
            ("hugepages/hugepages-2048kB/nr_hugepages", "2048"),
        ];
        machine.write_all(&format!("sys/devices/system/node/node{node}"), &files);
    }

    machine.write(
        "proc/swaps",
        "Filename Type Size Used Priority\n/dev/mapper/luks-SECRET partition 1048576 0 -2",
    );

    let errors = [
        ("mc0/ce_count", "3"),
        ("mc1/ce_count", "4"),
        ("mc1/ue_count", "1"),
    ];
    machine.write_all("sys/devices/system/edac/mc", &errors);
}

fn add_disks(machine: &Machine) {
    let files = [
        ("nvme0n1/size", "2097152"),
        ("nvme0n1/device/model", "Fast "),
        ("nvme0n1/device/serial", "SECRET"),
        // The rest are no disks: another path to that one, and mapped, removable, empty and loop devices.
        ("nvme0c1n1/size", "2097152"),
        ("nvme0c1n1/hidden", "1"),
        ("dm-0/size", "8"),
        ("sda/size", "8"),
        ("sda/removable", "1"),
        ("sdb/size", "0"),
        ("loop0/size", "8"),
    ];
    machine.write_all("sys/block", &files);
    machine.set_filesystem(960_317_832 << 10);
}

fn add_nics(machine: &Machine) {
    let files = [
        ("eno1/device/vendor", ""),
        ("eno1/speed", "25000"),
        ("eno1/operstate", "up"),
        // Named after its MAC address.
        ("enx0200005ec2e7/device/vendor", ""),
        ("enx0200005ec2e7/speed", "-1"),
        ("enx0200005ec2e7/address", "SECRET"),
        // A virtual function and a bridge.
        ("eno1v0/device/physfn/vendor", ""),
        ("cni0/speed", "10000"),
    ];
    machine.write_all("sys/class/net", &files);
}

fn add_pci_devices(machine: &Machine) {
    let files = [
        // The management controller's display.
        ("0000:03:00.0/class", "0x030000"),
        ("0000:03:00.0/vendor", "0x1a03"),
        // A GPU, and a virtual function of it.
        ("0000:3b:00.0/class", "0x030200"),
        ("0000:3b:00.0/vendor", "0x10de"),
        ("0000:3b:00.0/device", "0x20b5"),
        ("0000:3b:00.0/numa_node", "1"),
        ("0000:3b:00.4/class", "0x030200"),
        ("0000:3b:00.4/physfn/class", "0x030200"),
        // An accelerator of another kind.
        ("0000:5e:00.0/class", "0x120000"),
        ("0000:5e:00.0/vendor", "0x1da3"),
        ("0000:5e:00.0/device", "0x1020"),
        ("0000:5e:00.0/numa_node", "-1"),
    ];
    machine.write_all("sys/bus/pci/devices", &files);
}

#[test]
fn a_server_is_listed_without_what_software_made() {
    let table = stdout(&mut server().command());

    insta::assert_snapshot!(table.split("\n\n").next().unwrap(), @r"
    Machine      Acme, R1
    System       x86_64, cgroup v2
    CPUs         2 sockets, 3 cores, 6 threads, 3,7 offline, 1,5 isolated, Example 9000
    Memory       251.9 GiB, 8Gi of hugepages-2Mi, 1 GiB of swap, 7 corrected and 1 uncorrected errors
    NUMA nodes   0: CPUs 0-1,4-5, 125.9 GiB, 4Gi of hugepages-2Mi
                 1: CPUs 2,6, 125.9 GiB, 4Gi of hugepages-2Mi
    Disks        nvme0n1: 1 GiB, Fast
    Filesystems  /var/lib/kubelet: 915.8 GiB
    NICs         eno1: up, 25000 Mb/s
                 enx0200005ec2e7: down
    Accelerators 0000:3b:00.0: GPU 10de:20b5
                 0000:5e:00.0: accelerator 1da3:1020
    ");
}

/// The machine of kubernetes/kubernetes#64309.
#[test]
fn huge_pages_are_found_on_each_numa_node() {
    let report = server().report();

    let total = json!({"hugepages-2Mi": 8u64 << 30});
    assert_eq!(report["capacity"]["huge_pages_bytes"], total);
    for node in 0..2 {
        let pools = &report["hardware"]["numa_nodes"][node]["huge_pages"];
        assert_eq!(pools, &json!([{"size_bytes": 2 << 20, "count": 2048}]));
    }

    let allocatable = &report["allocatable"];
    assert_eq!(allocatable["memory_bytes"], 255_619_524u64 << 10);
    assert_eq!(allocatable["ephemeral_storage_bytes"], 885_028_912_506u64);
}

/// The boards of kubernetes/kubernetes#95039.
#[test]
fn a_cpu_without_an_online_file_is_online() {
    let machine = Machine::new("0-3", 1 << 20);
    for cpu in 0..4 {
        fs::create_dir_all(machine.file(&format!("{CPUS}/cpu{cpu}"))).unwrap();
    }
    assert_eq!(machine.report()["capacity"]["cpu_millis"], 4000);

    machine.write("sys/devices/system/node/node0/cpulist", "0-3");
    assert_eq!(machine.report()["capacity"]["cpu_millis"], 4000);

    fs::remove_file(machine.file(&format!("{CPUS}/online"))).unwrap();
    machine.write(&format!("{CPUS}/cpu2/online"), 0);
    let cpus = &machine.report()["hardware"]["cpus"];
    assert_eq!(cpus["online"], "0-1,3");
    assert_eq!(cpus["offline"], "2");
}

/// Two cores, 64 KiB pages, and a device tree in place of DMI.
fn arm_board() -> Machine {
    let machine = Machine::new("0-1", 32 << 20);
    machine.set_huge_pages(2 << 10, 0);
    machine.set_huge_pages(512 << 10, 3);
    machine.set_huge_pages(16 << 20, 1);

    machine.write(
        "proc/cpuinfo",
        "processor\t: 0\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c",
    );
    for cpu in ["0", "1"] {
        let topology = [("physical_package_id", "-1"), ("core_id", cpu)];
        machine.write_all(&format!("{CPUS}/cpu{cpu}/topology"), &topology);
    }

    let identity = [
        ("model", "Board 2\0"),
        ("compatible", "acme,board\0acme,soc\0"),
    ];
    machine.write_all("sys/firmware/devicetree/base", &identity);
    machine
}

#[test]
fn an_arm_machine_with_64_kib_pages_is_read() {
    let report = arm_board().report();

    let huge_pages = json!({
        "hugepages-2Mi": 0,
        "hugepages-512Mi": 1536 << 20,
        "hugepages-16Gi": 16u64 << 30,
    });
    let left_mib = 16384u64 - 1536 - 100;
    assert_eq!(report["capacity"]["huge_pages_bytes"], huge_pages);
    assert_eq!(report["allocatable"]["memory_bytes"], left_mib << 20);

    let hardware = &report["hardware"];
    let identity = json!({"vendor": "acme", "product": "Board 2", "firmware": null});
    assert_eq!(hardware["architecture"], "aarch64");
    assert_eq!(hardware["identity"], identity);
    assert_eq!(hardware["cpus"]["sockets"], 1);
    assert_eq!(hardware["cpus"]["cores"], 2);
}

#[test]
fn the_clusters_of_one_arm_chip_are_one_socket() {
    let machine = Machine::new("0-1", 1 << 20);
    for cpu in 0..2 {
        machine.write(&format!("{CPUS}/cpu{cpu}/topology/core_siblings_list"), cpu);
    }

    for (second_part, sockets) in [("0xd46", 2), ("0xd4e", 1)] {
        let cpuinfo = format!("CPU part\t: 0xd46\n\nCPU part\t: {second_part}");
        machine.write("proc/cpuinfo", cpuinfo);
        assert_eq!(machine.report()["hardware"]["cpus"]["sockets"], sockets);
    }
}

#[test]
fn an_attached_volume_is_not_one_of_the_machine_s_disks() {
    let machine = Machine::new("0", 1 << 20);
    let block = machine.file("sys/block");
    fs::create_dir(&block).unwrap();
    for (name, bus) in [
        ("sda", "pci0000:00/ata1"),
        ("sdb", "platform/host3/session1"),
    ] {
        machine.write(&format!("sys/devices/{bus}/{name}/size"), 8);
        symlink(format!("../devices/{bus}/{name}"), block.join(name)).unwrap();
    }

    let disks = json!([{"name": "sda", "size_bytes": 4096, "rotational": null, "model": null}]);
    assert_eq!(machine.report()["hardware"]["disks"], disks);
}

#[test]
fn a_sysroot_without_memory_or_cpus_is_refused() {
    let machine = Machine::empty();

    for missing in ["proc/meminfo", "cpu/online"] {
        let error = &json_exiting(1, &mut machine.command())["error"];
        assert_eq!(error["reason"], "NoInventory");
        assert_contains(text(&error["message"]), missing);

        machine.set_memory(1 << 20);
    }
}

fn names_and_contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| names_and_contents(&entry.unwrap().path()))
            .collect(),
        Err(_) => format!("{}\n{}", path.display(), read(path)),
    }
}

#[test]
fn a_capture_reads_like_its_machine_and_holds_no_serial_or_address() {
    let machine = server();
    let captured = Machine::empty();

    let original = json_exiting(0, machine.command().arg("--capture").arg(captured.path()));

    let renamed = original.to_string().replace("enx0200005ec2e7", "enx1");
    let renamed: Value = serde_json::from_str(&renamed).unwrap();
    assert_eq!(captured.report(), renamed);

    let everything = names_and_contents(captured.path());
    assert_lacks(&everything, "SECRET");
    assert_lacks(&everything, "5ec2e7");

    let again = json_exiting(1, machine.command().arg("--capture").arg(captured.path()));
    assert_eq!(again["error"]["reason"], "CaptureFailed");
}

#[test]
fn a_capture_of_this_machine_records_its_storage() {
    let root = Machine::empty();
    let captured = Machine::empty();
    let mut capture = capacity_of_host(root.path());

    let live = json_exiting(0, capture.arg("--capture").arg(captured.path()));

    let replayed = captured.report();
    assert!(replayed["allocatable"]["ephemeral_storage_bytes"].is_u64());
    assert_eq!(replayed["allocatable"], live["allocatable"]);
    assert_eq!(replayed["hardware"]["cpus"], live["hardware"]["cpus"]);
}
