use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Machine, stdout};
use crate::support::{json, plimsoll};

const CPUS: &str = "sys/devices/system/cpu";

/// Two sockets of two cores of two threads, with one core switched off.
fn server() -> Machine {
    let machine = Machine::new("0-2,4-6", 264_110_532);
    machine.write_all(
        CPUS,
        &[
            ("present", "0-7"),
            ("possible", "0-239"),
            ("offline", "3,7-239"),
            ("isolated", "1,5"),
        ],
    );
    for cpu in [0, 1, 2, 4, 5, 6] {
        let (threads, socket) = (
            format!("{},{}", cpu % 4, cpu % 4 + 4),
            ["0-1,4-5", "2,6"][cpu % 4 / 2],
        );
        let files = [
            ("thread_siblings_list", threads.as_str()),
            ("core_siblings_list", socket),
        ];
        machine.write_all(&format!("{CPUS}/cpu{cpu}/topology"), &files);
    }
    for (node, cpus) in [(0, "0-1,4-5"), (1, "2,6")] {
        let info = format!("\nNode {node} MemTotal:       132055266 kB");
        let files = [
            ("cpulist", cpus),
            ("meminfo", &info),
            ("hugepages/hugepages-2048kB/nr_hugepages", "2048"),
        ];
        machine.write_all(&format!("sys/devices/system/node/node{node}"), &files);
    }
    machine
        .write(
            "proc/cpuinfo",
            "processor\t: 0\nmodel name\t: Example 9000\nflags\t\t: fpu lm\nSerial\t\t: SECRET",
        )
        .write(
            "proc/swaps",
            "Filename Type Size Used Priority\n/dev/mapper/luks-SECRET partition 1048576 0 -2",
        )
        .write("sys/fs/cgroup/cgroup.controllers", "cpu memory")
        .write_all(
            "sys/class/dmi/id",
            &[
                ("sys_vendor", "Acme"),
                ("product_name", "R1"),
                ("product_serial", "SECRET"),
            ],
        )
        .write_all(
            "sys/devices/system/edac/mc",
            &[
                ("mc0/ce_count", "3"),
                ("mc1/ce_count", "4"),
                ("mc1/ue_count", "1"),
            ],
        )
        .write_all(
            "sys/block/nvme0n1",
            &[
                ("size", "2097152"),
                ("device/model", "Fast "),
                ("device/serial", "SECRET"),
            ],
        )
        .write_all(
            "sys/block",
            &[
                ("nvme0c1n1/size", "2097152"),
                ("nvme0c1n1/hidden", "1"),
                ("dm-0/size", "8"),
            ],
        )
        .write_all(
            "sys/block",
            &[
                ("sda/size", "8"),
                ("sda/removable", "1"),
                ("sdb/size", "0"),
                ("loop0/size", "8"),
            ],
        )
        .write_all(
            "sys/class/net/eno1",
            &[
                ("device/vendor", ""),
                ("speed", "25000"),
                ("operstate", "up"),
            ],
        )
        .write_all(
            "sys/class/net/enx0200005ec2e7",
            &[
                ("device/vendor", ""),
                ("speed", "-1"),
                ("address", "SECRET"),
            ],
        )
        .write_all(
            "sys/class/net",
            &[("eno1v0/device/physfn/vendor", ""), ("cni0/speed", "10000")],
        )
        .write_all(
            "sys/bus/pci/devices/0000:03:00.0",
            &[("class", "0x030000"), ("vendor", "0x1a03")],
        )
        .write_all(
            "sys/bus/pci/devices/0000:3b:00.0",
            &[("class", "0x030200"), ("vendor", "0x10de")],
        )
        .write_all(
            "sys/bus/pci/devices/0000:3b:00.0",
            &[("device", "0x20b5"), ("numa_node", "1")],
        )
        .write_all(
            "sys/bus/pci/devices/0000:3b:00.4",
            &[("class", "0x030200"), ("physfn/class", "0x030200")],
        )
        .write_all(
            "sys/bus/pci/devices/0000:5e:00.0",
            &[("class", "0x120000"), ("vendor", "0x1da3")],
        )
        .write_all(
            "sys/bus/pci/devices/0000:5e:00.0",
            &[("device", "0x1020"), ("numa_node", "-1")],
        )
        .set_filesystem(960_317_832 << 10);
    machine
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
    let cpus = machine.write(&format!("{CPUS}/cpu2/online"), 0).report()["hardware"]["cpus"].take();
    assert_eq!(
        (&cpus["online"], &cpus["offline"]),
        (&json!("0-1,3"), &json!("2"))
    );
}

#[test]
fn an_arm_machine_with_64_kib_pages_is_read() {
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
    machine
        .write(
            "proc/cpuinfo",
            "processor\t: 0\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c",
        )
        .write_all(
            "sys/firmware/devicetree/base",
            &[
                ("model", "Board 2\0"),
                ("compatible", "acme,board\0acme,soc\0"),
            ],
        )
        .write_all(
            &format!("{CPUS}/cpu0/topology"),
            &[("physical_package_id", "-1"), ("core_id", "0")],
        )
        .write_all(
            &format!("{CPUS}/cpu1/topology"),
            &[("physical_package_id", "-1"), ("core_id", "1")],
        );
    let report = machine.report();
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
    assert_eq!(
        (&hardware["cpus"]["sockets"], &hardware["cpus"]["cores"]),
        (&json!(1), &json!(2))
    );
}

#[test]
fn the_clusters_of_one_arm_chip_are_one_socket() {
    let machine = Machine::new("0-1", 1 << 20);
    for cpu in 0..2 {
        machine.write(&format!("{CPUS}/cpu{cpu}/topology/core_siblings_list"), cpu);
    }
    let sockets = |second: &str| {
        machine.write(
            "proc/cpuinfo",
            format!("CPU part\t: 0xd46\n\nCPU part\t: {second}"),
        );
        machine.report()["hardware"]["cpus"]["sockets"].take()
    };
    assert_eq!([sockets("0xd46"), sockets("0xd4e")], [2, 1]);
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
        assert_eq!(
            (exit, &document["error"]["reason"]),
            (1, &json!("NoInventory"))
        );
        assert!(
            document["error"]["message"]
                .as_str()
                .unwrap()
                .contains(missing)
        );
        machine.set_memory(1 << 20);
    }
}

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
    let (machine, captured) = (server(), Machine::empty());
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
    assert_eq!(
        (exit, &refusal["error"]["reason"]),
        (1, &json!("CaptureFailed"))
    );
}

#[test]
fn a_capture_of_this_machine_records_its_storage() {
    let (root, captured) = (Machine::empty(), Machine::empty());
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
