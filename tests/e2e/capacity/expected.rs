use serde_json::{Value, json};

use super::{Machine, stdout};
use crate::fakes::http::{Response, Server};
use crate::support::{json, plimsoll};

fn findings(report: &Value) -> Vec<&str> {
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["message"].as_str().unwrap())
        .collect()
}

#[test]
fn lost_hardware_is_named_until_it_is_accepted() {
    let machine = Machine::new("0-3", 16 << 20);
    assert_eq!(machine.report()["verdict"]["comparisons"], json!([]));
    assert!(!machine.file("var").exists());
    assert_eq!(json(machine.command().arg("--accept-hardware")).0, 0);

    machine
        .write("sys/devices/system/cpu/online", "0-2")
        .set_memory(12 << 20);
    let named =
        "hardware is missing: cpus 3 of 4 at first boot; memory 12 GiB of 16 GiB at first boot";
    assert_eq!(findings(&machine.report()), [named]);
    assert_eq!(machine.report()["verdict"]["outcome"], "degraded");

    let (exit, report) = json(
        &mut machine
            .configure("[capacity]\non_shortfall = 'fail'")
            .command(),
    );
    assert_eq!(
        (exit, &report["verdict"]["outcome"]),
        (2, &json!("refused"))
    );
    assert_eq!(
        json(machine.command().arg("--accept-hardware")).1["verdict"]["outcome"],
        "complete"
    );
}

#[test]
fn a_record_cloned_from_another_machine_expects_nothing() {
    let machine = Machine::new("0-3", 16 << 20);
    json(
        machine
            .write("sys/class/dmi/id/product_uuid", "A")
            .command()
            .arg("--accept-hardware"),
    );
    machine.write("sys/devices/system/cpu/online", "0");
    assert_eq!(
        machine.write("sys/class/dmi/id/product_uuid", "a").report()["verdict"]["outcome"],
        "degraded"
    );
    assert_eq!(
        machine.write("sys/class/dmi/id/product_uuid", "b").report()["verdict"]["outcome"],
        "complete"
    );
}

#[test]
fn a_deployment_can_say_what_is_expected() {
    let machine = Machine::new("0-3", 16 << 20);
    machine.write(
        "var/lib/plimsoll/inputs.json",
        json!({"format": 1, "record": {"expected_gpus": "2"}}),
    );
    assert_eq!(
        findings(&machine.report()),
        ["hardware is missing: gpus 0 of 2 in the deployment"]
    );
}

#[test]
fn a_bad_setting_is_refused_with_its_line() {
    let machine = Machine::new("0-3", 16 << 20);
    let refused = [
        (
            "expected = {memory = 4096}",
            "expected memory: `4096` would be only that many bytes",
        ),
        ("expected = {ram = '4Gi'}", "unknown variant `ram`"),
        ("on_shortfall = 'stop'", "`join` or `fail`"),
        (
            "extended_resources = {memory = 1}",
            "`memory` cannot be an extended resource",
        ),
        (
            "extended_resources = {'a.test/b' = 'tpus'}",
            "is neither a whole number nor one of cpus",
        ),
    ];
    for (setting, expected) in refused {
        let (exit, document) = json(
            &mut machine
                .configure(&format!("[capacity]\n{setting}"))
                .command(),
        );
        let message = document["error"]["message"].as_str().unwrap();
        assert!(
            exit == 1 && message.contains("plimsoll.toml:2: ") && message.contains(expected),
            "{message}"
        );
    }
}

#[test]
fn a_stale_node_is_explained_and_not_patched() {
    let figures =
        |memory| json!({"cpu": "1", "memory": memory, "hugepages-2Mi": "0", "pods": "110"});
    let node = json!({"status": {"capacity": figures("264110532Ki"), "allocatable": figures("264008132Ki")}});
    let api =
        Server::start(
            move |request| match (request.method.as_str(), request.path.as_str()) {
                ("GET", "/api/v1/nodes/w1") => Response::json(200, node.clone()),
                _ => Response::json(404, json!({})),
            },
        );
    let machine = Machine::new("0-3", 264_110_532);
    let path = machine.write_kubeconfig(&api.url());
    let compare = |name: &str| {
        machine.configure(&format!(
            "[capacity]\nkubeconfig = {path:?}\nnode_name = '{name}'"
        ));
        json(machine.command().arg("--compare-node"))
    };
    machine.write(
        "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
        4096,
    );
    let (exit, report) = compare("w1");
    let [cpus, pages] = findings(&report)[..] else {
        panic!("{report}")
    };
    assert!(
        cpus.starts_with("the Node's capacity of cpu is 1, but the machine's is 4"),
        "{cpus}"
    );
    assert!(
        pages.contains("hugepages-2Mi is 0, but the machine's is 8Gi")
            && pages.ends_with("restart the kubelet")
    );
    assert_eq!((exit, api.requests().len()), (0, 1));

    let (exit, document) = compare("w2");
    assert_eq!(
        (exit, &document["error"]["reason"]),
        (2, &json!("NodeNotRegistered"))
    );
}

#[test]
fn metrics_are_in_base_units_and_a_label_stays_text() {
    let machine = Machine::new("0-3", 8 << 20);
    machine
        .configure("capacity.expected.cpus = 8")
        .write("sys/class/dmi/id/sys_vendor", "a\"} 1\nb\\");
    let metrics = stdout(
        machine
            .with_kubelet("kubeReserved: {cpu: 250m}")
            .args(["--output", "prometheus"]),
    );
    for line in [
        r#"plimsoll_machine_info{architecture="",kernel="",vendor="a\"} 1 b\\",product=""} 1"#,
        "# TYPE plimsoll_allocatable gauge",
        r#"plimsoll_allocatable{resource="cpu"} 3.75"#,
        r#"plimsoll_capacity{resource="memory"} 8589934592"#,
        r#"plimsoll_hardware_shortfall{part="cpus"} 1"#,
        r#"plimsoll_capacity_findings{reason="HardwareShortfall"} 1"#,
    ] {
        assert!(
            metrics.lines().any(|found| found == line),
            "{line} in\n{metrics}"
        );
    }
}

#[test]
fn live_usage_lies_within_capacity() {
    let root = Machine::empty();
    let (_, report) = json(
        plimsoll()
            .args(["capacity", "--usage", "1", "--root"])
            .arg(root.path()),
    );
    assert_eq!(report["usage"]["samples"], 1);
    for (gauge, least) in [
        ("cpu_millis", 0.0),
        ("memory_bytes", 1e6),
        ("ephemeral_storage_bytes", 0.0),
    ] {
        let (used, capacity) = (&report["usage"][gauge]["last"], &report["capacity"][gauge]);
        assert!(
            (least..=capacity.as_f64().unwrap()).contains(&used.as_f64().unwrap()),
            "{gauge}: {used}"
        );
    }
}
