//! What is expected of a machine, how it is compared with its Node, and its metrics.

use serde_json::{Value, json};

use super::{Machine, error_message};
use crate::fakes::http::{Response, Server};
use crate::support::{json, plimsoll, stdout};

const MACHINE_ID: &str = "sys/class/dmi/id/product_uuid";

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

    let (exit, _) = json(machine.command().arg("--accept-hardware"));
    assert_eq!(exit, 0);

    machine.set_online("0-2").set_memory(12 << 20);
    let named =
        "hardware is missing: cpus 3 of 4 at first boot; memory 12 GiB of 16 GiB at first boot";
    assert_eq!(findings(&machine.report()), [named]);
    assert_eq!(machine.report()["verdict"]["outcome"], "degraded");

    machine.configure("[capacity]\non_shortfall = 'fail'");
    let (exit, report) = json(&mut machine.command());
    assert_eq!(exit, 2);
    assert_eq!(report["verdict"]["outcome"], "refused");

    let (_, report) = json(machine.command().arg("--accept-hardware"));
    assert_eq!(report["verdict"]["outcome"], "complete");
}

#[test]
fn a_record_cloned_from_another_machine_expects_nothing() {
    let machine = Machine::new("0-3", 16 << 20);
    machine.write(MACHINE_ID, "A");
    json(machine.command().arg("--accept-hardware"));
    machine.set_online("0");

    machine.write(MACHINE_ID, "a");
    assert_eq!(machine.report()["verdict"]["outcome"], "degraded");

    machine.write(MACHINE_ID, "b");
    assert_eq!(machine.report()["verdict"]["outcome"], "complete");
}

#[test]
fn a_machine_whose_id_cannot_be_read_is_not_taken_for_another() {
    let machine = Machine::new("0-3", 16 << 20);
    machine.write(MACHINE_ID, "a");
    json(machine.command().arg("--accept-hardware"));

    machine.make_unreadable(MACHINE_ID);

    let report = machine.report();
    assert_eq!(report["findings"][0]["reason"], "ReadFailed");
    assert!(findings(&report)[0].contains(MACHINE_ID), "{report}");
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
        ("on_shortfall = 'stop'", "one of `join`, `fail`, `block`"),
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
        machine.configure(&format!("[capacity]\n{setting}"));

        let (exit, document) = json(&mut machine.command());

        let message = error_message(&document);
        assert_eq!(exit, 1, "{message}");
        assert!(message.contains("plimsoll.toml:2: "), "{message}");
        assert!(message.contains(expected), "{message}");
    }
}

/// An API server whose only Node is `w1`.
fn api_with(node: Value) -> Server {
    Server::start(move |request| {
        if request.method == "GET" && request.path == "/api/v1/nodes/w1" {
            Response::json(200, node.clone())
        } else {
            Response::json(404, json!({}))
        }
    })
}

fn compare_node(machine: &Machine, api: &Server, name: &str) -> (i32, Value) {
    let path = machine.write_kubeconfig(&api.url());
    machine.configure(&format!(
        "[capacity]\nkubeconfig = {path:?}\nnode_name = '{name}'"
    ));
    json(machine.command().arg("--compare-node"))
}

#[test]
fn a_stale_node_is_explained_and_not_patched() {
    let api = api_with(json!({"status": {
        "capacity": {"cpu": "1", "memory": "264110532Ki", "hugepages-2Mi": "0", "pods": "110"},
        "allocatable": {"cpu": "1", "memory": "264008132Ki", "hugepages-2Mi": "0", "pods": "110"},
    }}));
    let machine = Machine::new("0-3", 264_110_532);
    machine.write(
        "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
        4096,
    );

    let (exit, report) = compare_node(&machine, &api, "w1");

    let [cpus, pages] = findings(&report)[..] else {
        panic!("{report}")
    };
    assert!(
        cpus.starts_with("the Node's capacity of cpu is 1, but the machine's is 4"),
        "{cpus}"
    );
    assert!(pages.contains("hugepages-2Mi is 0, but the machine's is 8Gi"));
    assert!(pages.ends_with("restart the kubelet"));
    assert_eq!(exit, 0);
    assert_eq!(api.requests().len(), 1);
}

#[test]
fn a_node_that_is_absent_or_malformed_does_not_pass_for_one_that_agrees() {
    let api = api_with(json!({"status": "Failure"}));
    let machine = Machine::new("0-3", 8 << 20);

    for (name, reason) in [("w2", "NodeNotRegistered"), ("w1", "BadReply")] {
        let (exit, document) = compare_node(&machine, &api, name);
        assert_eq!(exit, 2);
        assert_eq!(document["error"]["reason"], reason);
    }
}

#[test]
fn metrics_are_in_base_units_and_a_label_stays_text() {
    let machine = Machine::new("0-3", 8 << 20);
    machine
        .configure("capacity.expected.cpus = 8")
        .write("sys/class/dmi/id/sys_vendor", "a\"} 1\nb\\");

    let mut command = machine.with_kubelet("kubeReserved: {cpu: 250m}");
    let metrics = stdout(command.args(["--output", "prometheus"]));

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
    let arguments = ["capacity", "--usage", "1", "--root"];

    let (_, report) = json(plimsoll().args(arguments).arg(root.path()));

    assert_eq!(report["usage"]["samples"], 1);
    for (gauge, least) in [
        ("cpu_millis", 0.0),
        ("memory_bytes", 1e6),
        ("ephemeral_storage_bytes", 0.0),
    ] {
        let used = report["usage"][gauge]["last"].as_f64().unwrap();
        let capacity = report["capacity"][gauge].as_f64().unwrap();
        assert!((least..=capacity).contains(&used), "{gauge}: {used}");
    }
}
