//! The hardware that a machine is expected to have, and the findings when it or its Node differs.

use serde_json::{Value, json};

use super::{Machine, capacity_of_host};
use crate::fakes::http::{Response, Server};
use crate::support::{assert_contains, assert_ends_with, json_exiting, stdout, text};

const PRODUCT_UUID: &str = "sys/class/dmi/id/product_uuid";

/// The message of each finding.
fn findings(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.map(|finding| text(&finding["message"])).collect()
}

fn accept_hardware(machine: &Machine) -> Value {
    json_exiting(0, machine.command().arg("--accept-hardware"))
}

#[test]
fn lost_hardware_is_named_until_it_is_accepted() {
    let machine = Machine::new("0-3", 16 << 20);
    assert_eq!(machine.report()["verdict"]["comparisons"], json!([]));
    assert!(!machine.file("var").exists());
    accept_hardware(&machine);

    machine.set_online_cpus("0-2");
    machine.set_memory(12 << 20);
    let report = machine.report();
    assert_eq!(
        findings(&report),
        ["hardware is missing: cpus 3 of 4 at first boot; memory 12 GiB of 16 GiB at first boot"]
    );
    assert_eq!(report["verdict"]["outcome"], "degraded");

    machine.configure("[capacity]\non_shortfall = 'fail'");
    let report = json_exiting(2, &mut machine.command());
    assert_eq!(report["verdict"]["outcome"], "refused");

    assert_eq!(accept_hardware(&machine)["verdict"]["outcome"], "complete");
}

#[test]
fn a_record_cloned_from_another_machine_expects_nothing() {
    let machine = Machine::new("0-3", 16 << 20);
    machine.write(PRODUCT_UUID, "A");
    accept_hardware(&machine);
    machine.set_online_cpus("0");

    // Kernels differ in the case that they print a UUID in.
    machine.write(PRODUCT_UUID, "a");
    assert_eq!(machine.report()["verdict"]["outcome"], "degraded");

    machine.write(PRODUCT_UUID, "b");
    assert_eq!(machine.report()["verdict"]["outcome"], "complete");
}

#[test]
fn a_deployment_can_say_what_is_expected() {
    let machine = Machine::new("0-3", 16 << 20);
    let inputs = json!({"format": 1, "record": {"expected_gpus": "2"}});
    machine.write("var/lib/plimsoll/inputs.json", inputs);

    assert_eq!(
        findings(&machine.report()),
        ["hardware is missing: gpus 0 of 2 in the deployment"]
    );
}

#[test]
fn a_bad_setting_is_refused_with_its_line() {
    let machine = Machine::new("0-3", 16 << 20);
    for (setting, expected) in [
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
    ] {
        machine.configure(&format!("[capacity]\n{setting}"));

        let document = json_exiting(1, &mut machine.command());

        let message = text(&document["error"]["message"]);
        assert_contains(message, "plimsoll.toml:2: ");
        assert_contains(message, expected);
    }
}

/// Has only the Node `w1`, with one CPU and no huge pages.
fn api_server_with_stale_node() -> Server {
    let node = json!({"status": {
        "capacity": {"cpu": "1", "memory": "264110532Ki", "hugepages-2Mi": "0", "pods": "110"},
        "allocatable": {"cpu": "1", "memory": "264008132Ki", "hugepages-2Mi": "0", "pods": "110"},
    }});
    Server::start(move |request| match (&*request.method, &*request.path) {
        ("GET", "/api/v1/nodes/w1") => Response::json(200, node.clone()),
        _ => Response::json(404, json!({})),
    })
}

#[test]
fn a_stale_node_is_explained_and_not_patched() {
    let api = api_server_with_stale_node();
    let machine = Machine::new("0-3", 264_110_532);
    machine.set_huge_pages(2048, 4096);

    machine.configure(&machine.config_as_node("w1", &api.url()));
    let report = json_exiting(0, machine.command().arg("--compare-node"));
    let [cpus, pages] = findings(&report)[..] else {
        panic!("{report}")
    };
    let stale_cpus = "the Node's capacity of cpu is 1, but the machine's is 4";
    assert!(cpus.starts_with(stale_cpus), "{cpus}");
    assert_contains(pages, "hugepages-2Mi is 0, but the machine's is 8Gi");
    assert_ends_with(pages, "restart the kubelet");
    assert_eq!(api.requests().len(), 1);

    machine.configure(&machine.config_as_node("w2", &api.url()));
    let document = json_exiting(2, machine.command().arg("--compare-node"));
    assert_eq!(document["error"]["reason"], "NodeNotRegistered");
}

#[test]
fn metrics_are_in_base_units_and_a_label_stays_text() {
    let machine = Machine::new("0-3", 8 << 20);
    machine.configure("capacity.expected.cpus = 8");
    machine.write("sys/class/dmi/id/sys_vendor", "a\"} 1\nb\\");
    let mut command = machine.command_with_kubelet("kubeReserved: {cpu: 250m}");

    let metrics = stdout(command.args(["--output", "prometheus"]));

    let lines: Vec<_> = metrics.lines().collect();
    for line in [
        r#"plimsoll_machine_info{architecture="",kernel="",vendor="a\"} 1 b\\",product=""} 1"#,
        "# TYPE plimsoll_allocatable gauge",
        r#"plimsoll_allocatable{resource="cpu"} 3.75"#,
        r#"plimsoll_capacity{resource="memory"} 8589934592"#,
        r#"plimsoll_hardware_shortfall{part="cpus"} 1"#,
        r#"plimsoll_capacity_findings{reason="HardwareShortfall"} 1"#,
    ] {
        assert!(lines.contains(&line), "{line} in\n{metrics}");
    }
}

#[test]
fn live_usage_lies_within_capacity() {
    let root = Machine::empty();

    let report = json_exiting(0, capacity_of_host(root.path()).args(["--usage", "1"]));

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
