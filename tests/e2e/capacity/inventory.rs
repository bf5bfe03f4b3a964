//! The inventory, read from trees that imitate `/proc` and `/sys`, and from captures of them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Machine, error_message};
use crate::support::{json, plimsoll, stdout};

const CPUS: &str = "sys/devices/system/cpu";

/// A server with some of everything. `SECRET` stands wherever a capture must not look.
fn server() -> Machine {
    let machine = Machine::new("0-2,4-6", 264_110_532);
    add_cpus(&machine);
    add_memory(&machine);
    add_disks(&machine);
    add_nics(&machine);
    add_pci_devices(&machine);

    machine
        .write("sys/fs/cgroup/cgroup.controllers", "cpu memory")
        .write("sys/class/dmi/id/sys_vendor", "Acme")
        .write("sys/class/dmi/id/product_name", "R1")
        .write("sys/class/dmi/id/product_serial", "SECRET")
        .set_filesystem(960_317_832 << 10);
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

    for cpu in [0, 1, 2, 4, 5, 6] {
        let core = cpu % 4;
        let threads = format!("{core},{}", core + 4);
        let socket = ["0-1,4-5", "2,6"][core / 2];

        let files = [
            ("thread_siblings_list", threads.as_str()),
            ("core_siblings_list", socket),
        ];
        machine.write_all(&format!("{CPUS}/cpu{cpu}/topology"), &files);
    }

    let info = "processor\t: 0\nmodel name\t: Example 9000\nflags\t\t: fpu lm\nSerial\t\t: SECRET";
    machine.write("proc/cpuinfo", info);
}

/// Two NUMA nodes with huge pages, swap, and memory errors on two controllers.
fn add_memory(machine: &Machine) {
    for (node, cpus) in [(0, "0-1,4-5"), (1, "2,6")] {
        let info = format!("\nNode {node} MemTotal:       132055266 kB");
        let files = [
            ("cpulist", cpus),
            ("meminfo", &info),
            ("hugepages/hugepages-2048kB/nr_hugepages", "2048"),
        ];
        machine.write_all(&format!("sys/devices/system/node/node{node}"), &files);
    }

    let swaps = "Filename Type Size Used Priority\n/dev/mapper/luks-SECRET partition 1048576 0 -2";
    machine
        .write("proc/swaps", swaps)
        .write("sys/devices/system/edac/mc/mc0/ce_count", 3)
        .write("sys/devices/system/edac/mc/mc1/ce_count", 4)
        .write("sys/devices/system/edac/mc/mc1/ue_count", 1);
}

fn add_disks(machine: &Machine) {
    let disk = [
        ("size", "2097152"),
        ("device/model", "Fast "),
        ("device/serial", "SECRET"),
    ];
    machine.write_all("sys/block/nvme0n1", &disk);

    // A second path to that disk, a USB stick, an empty slot and two virtual devices.
    machine
        .write_all(
            "sys/block/nvme0c1n1",
            &[("size", "2097152"), ("hidden", "1")],
        )
        .write_all("sys/block/sda", &[("size", "8"), ("removable", "1")])
        .write("sys/block/sdb/size", 0)
        .write("sys/block/dm-0/size", 8)
        .write("sys/block/loop0/size", 8);
}

fn add_nics(machine: &Machine) {
    let up = [
        ("device/vendor", ""),
        ("speed", "25000"),
        ("operstate", "up"),
    ];
    let down = [
        ("device/vendor", ""),
        ("speed", "-1"),
        ("address", "SECRET"),
    ];
    machine
        .write_all("sys/class/net/eno1", &up)
        .write_all("sys/class/net/enx0200005ec2e7", &down);

    // An SR-IOV function and a bridge.
    machine
        .write("sys/class/net/eno1v0/device/physfn/vendor", "")
        .write("sys/class/net/cni0/speed", 10000);
}

fn add_pci_devices(machine: &Machine) {
    let console = [("class", "0x030000"), ("vendor", "0x1a03")];
    let gpu = [
        ("class", "0x030200"),
        ("vendor", "0x10de"),
        ("device", "0x20b5"),
        ("numa_node", "1"),
    ];
    let virtual_function = [("class", "0x030200"), ("physfn/class", "0x030200")];
    let accelerator = [
        ("class", "0x120000"),
        ("vendor", "0x1da3"),
        ("device", "0x1020"),
        ("numa_node", "-1"),
    ];

    machine
        .write_all("sys/bus/pci/devices/0000:03:00.0", &console)
        .write_all("sys/bus/pci/devices/0000:3b:00.0", &gpu)
        .write_all("sys/bus/pci/devices/0000:3b:00.4", &virtual_function)
        .write_all("sys/bus/pci/devices/0000:5e:00.0", &accelerator);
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

    assert_eq!(
        report["capacity"]["huge_pages_bytes"],
        json!({"hugepages-2Mi": 8u64 << 30})
    );
    for node in 0..2 {
        let pools = &report["hardware"]["numa_nodes"][node]["huge_pages"];
        assert_eq!(pools, &json!([{"size_bytes": 2 << 20, "count": 2048}]));
    }

    assert_eq!(report["allocatable"]["memory_bytes"], 255_619_524u64 << 10);
    assert_eq!(
        report["allocatable"]["ephemeral_storage_bytes"],
        885_028_912_506u64
    );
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
    let cpus = machine.report()["hardware"]["cpus"].take();
    assert_eq!(cpus["online"], "0-1,3");
    assert_eq!(cpus["offline"], "2");
}

/// Two cores with 64 KiB pages, a device tree, and no lists of siblings.
fn arm_board() -> Machine {
    let machine = Machine::new("0-1", 32 << 20);
    let pools = [
        ("hugepages-2048kB", "0"),
        ("hugepages-524288kB", "3"),
        ("hugepages-16777216kB", "1"),
    ];
    for (pool, count) in pools {
        machine.write(
            &format!("sys/kernel/mm/hugepages/{pool}/nr_hugepages"),
            count,
        );
    }

    let info = "processor\t: 0\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c";
    let tree = [
        ("model", "Board 2\0"),
        ("compatible", "acme,board\0acme,soc\0"),
    ];
    machine
        .write("proc/cpuinfo", info)
        .write_all("sys/firmware/devicetree/base", &tree);

    for cpu in ["0", "1"] {
        let ids = [("physical_package_id", "-1"), ("core_id", cpu)];
        machine.write_all(&format!("{CPUS}/cpu{cpu}/topology"), &ids);
    }
    machine
}

#[test]
fn an_arm_machine_with_64_kib_pages_is_read() {
    let report = arm_board().report();

    let huge =
        json!({"hugepages-2Mi": 0, "hugepages-512Mi": 1536 << 20, "hugepages-16Gi": 16u64 << 30});
    assert_eq!(report["capacity"]["huge_pages_bytes"], huge);
    assert_eq!(
        report["allocatable"]["memory_bytes"],
        (16384u64 - 1536 - 100) << 20
    );

    let hardware = &report["hardware"];
    assert_eq!(hardware["architecture"], "aarch64");
    assert_eq!(
        hardware["identity"],
        json!({"vendor": "acme", "product": "Board 2", "firmware": null})
    );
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
        let info = format!("CPU part\t: 0xd46\n\nCPU part\t: {second_part}");
        machine.write("proc/cpuinfo", info);
        assert_eq!(machine.report()["hardware"]["cpus"]["sockets"], sockets);
    }
}

#[test]
fn an_attached_volume_is_not_one_of_the_machine_s_disks() {
    let machine = Machine::new("0", 1 << 20);
    fs::create_dir(machine.file("sys/block")).unwrap();
    for (name, bus) in [
        ("sda", "pci0000:00/ata1"),
        ("sdb", "platform/host3/session1"),
    ] {
        machine.write(&format!("sys/devices/{bus}/{name}/size"), 8);
        std::os::unix::fs::symlink(
            format!("../devices/{bus}/{name}"),
            machine.file("sys/block").join(name),
        )
        .unwrap();
    }

    let disks = json!([{"name": "sda", "size_bytes": 4096, "rotational": null, "model": null}]);
    assert_eq!(machine.report()["hardware"]["disks"], disks);
}

#[test]
fn a_sysroot_without_memory_or_cpus_is_refused() {
    let machine = Machine::empty();

    for missing in ["proc/meminfo", "cpu/online"] {
        let (exit, document) = json(&mut machine.command());
        assert_eq!(exit, 1);
        assert_eq!(document["error"]["reason"], "NoInventory");
        assert!(error_message(&document).contains(missing));

        machine.set_memory(1 << 20);
    }
}

#[test]
fn a_part_that_cannot_be_read_is_not_counted_as_lost() {
    for path in [
        "sys/block",
        "sys/block/sda/size",
        "sys/class/net",
        "sys/bus/pci/devices/0000:3b:00.0/class",
        "sys/devices/system/node",
        "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
    ] {
        let machine = Machine::new("0-3", 1 << 20);
        machine.make_unreadable(path);

        let (exit, document) = json(&mut machine.command());

        assert_eq!(exit, 1, "{path}");
        assert_eq!(document["error"]["reason"], "ReadFailed");
        assert!(error_message(&document).contains(path), "{document}");
    }
}

#[test]
fn a_detail_that_cannot_be_read_is_null() {
    let machine = server();
    machine.make_unreadable("sys/class/net/eno1/speed");
    machine.make_unreadable("sys/devices/system/edac/mc/mc1/ue_count");

    let hardware = machine.report()["hardware"].take();

    let port = json!({"name": "eno1", "up": true, "speed_mbps": null});
    assert_eq!(hardware["nics"][0], port);
    assert_eq!(hardware["memory_errors"], Value::Null);
}

/// Every file under the path, as one text to search.
fn names_and_contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| names_and_contents(&entry.unwrap().path()))
            .collect(),
        Err(_) => format!("{}\n{}", path.display(), fs::read_to_string(path).unwrap()),
    }
}

#[test]
fn a_capture_reads_like_its_machine_and_holds_no_serial_or_address() {
    let machine = server();
    let captured = Machine::empty();

    let (exit, original) = json(machine.command().arg("--capture").arg(captured.path()));
    assert_eq!(exit, 0);

    let renamed: Value =
        serde_json::from_str(&original.to_string().replace("enx0200005ec2e7", "enx1")).unwrap();
    assert_eq!(captured.report(), renamed);

    let everything = names_and_contents(captured.path());
    assert!(
        !everything.contains("SECRET") && !everything.contains("5ec2e7"),
        "{everything}"
    );

    let (exit, refusal) = json(machine.command().arg("--capture").arg(captured.path()));
    assert_eq!(exit, 1);
    assert_eq!(refusal["error"]["reason"], "CaptureFailed");
}

#[test]
fn a_capture_of_this_machine_records_its_storage() {
    let root = Machine::empty();
    let captured = Machine::empty();

    let (_, live) = json(
        plimsoll()
            .args(["capacity", "--root"])
            .arg(root.path())
            .arg("--capture")
            .arg(captured.path()),
    );
    let replayed = captured.report();

    assert!(replayed["allocatable"]["ephemeral_storage_bytes"].is_u64());
    assert_eq!(replayed["allocatable"], live["allocatable"]);
    assert_eq!(replayed["hardware"]["cpus"], live["hardware"]["cpus"]);
}
