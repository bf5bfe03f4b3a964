//! Capacity and allocatable, from the kubelet's configuration to the table.

use plimsoll_core::capacity::Quantity;
use serde_json::{Value, json};

use super::{Machine, error_message};
use crate::support::{json, plimsoll, stdout};

/// A Node's quantities, in the report's shape.
fn resources(node: &Value) -> Value {
    let quantity = |name: &str| node[name].as_str().unwrap().parse::<Quantity>().unwrap();

    json!({
        "cpu_millis": quantity("cpu").millis(),
        "memory_bytes": quantity("memory").value(),
        "ephemeral_storage_bytes": quantity("ephemeral-storage").value(),
        "pods": quantity("pods").value(),
        "huge_pages_bytes": {"hugepages-2Mi": quantity("hugepages-2Mi").value()},
    })
}

/// The machine on which a case was recorded.
fn machine_of(case: &Value) -> Machine {
    let machine = Machine::empty();
    for (path, contents) in case["sysroot"].as_object().unwrap() {
        machine.write(path, contents.as_str().unwrap());
    }

    let capacity = resources(&case["capacity"]);
    machine.set_filesystem(capacity["ephemeral_storage_bytes"].as_u64().unwrap());
    machine
}

#[test]
fn figures_equal_those_recorded_from_a_real_kubelet() {
    let recorded: Vec<Value> = serde_json::from_str(include_str!("kubelet-1.34.3.json")).unwrap();
    assert_eq!(recorded.len(), 9);

    for case in recorded {
        let machine = machine_of(&case);
        let config = case["kubelet_config"].as_str().unwrap();

        let (exit, report) = json(&mut machine.with_kubelet(config));

        assert_eq!(exit, 0);
        for figures in ["capacity", "allocatable"] {
            let of_kubelet = resources(&case[figures]);
            assert_eq!(report[figures], of_kubelet, "{} {figures}", case["name"]);
        }
    }
}

#[test]
fn without_a_named_file_the_node_s_own_unit_and_files_decide() {
    let machine = Machine::new("0-3", 8 << 20);
    let head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    let start = "/usr/bin/kubelet --config=/etc/k.yaml --max-pods=30 --eviction-hard=memory.available<1Gi \
        --system-reserved=cpu=1 --kubeconfig=/etc/kubernetes/kubelet.conf";
    machine
        .write(
            "etc/systemd/system/kubelet.service",
            format!("[Service]\nExecStart={start}"),
        )
        .write(
            "etc/k.yaml",
            format!("{head}\nmaxPods: 50\nkubeReserved: {{cpu: 100m}}"),
        );

    let left = json!({"cpu_millis": 2900, "memory_bytes": 7u64 << 30, "ephemeral_storage_bytes": null, "pods": 30});
    assert_eq!(machine.report()["allocatable"], left);

    // The unit's kubeconfig would be the running machine's credential.
    let (_, document) = json(machine.command().arg("--compare-node"));
    assert_eq!(document["error"]["reason"], "NoKubeconfig");
}

#[test]
fn storage_is_null_in_a_sysroot_that_did_not_record_it() {
    let report = Machine::new("0-3", 8 << 20).report();

    let expected = json!({"cpu_millis": 4000, "memory_bytes": 8u64 << 30, "ephemeral_storage_bytes": null, "pods": 110});
    assert_eq!(report["capacity"], expected);
    assert_eq!(
        report["allocatable"]["ephemeral_storage_bytes"],
        Value::Null
    );
}

#[test]
fn the_live_filesystem_is_the_one_that_will_hold_the_kubelet() {
    let root = tempfile::tempdir().unwrap();
    let absent = root.path().join("not/yet");

    let (exit, report) = json(plimsoll().args(["capacity", "--root"]).arg(absent));

    let sizes = nix::sys::statvfs::statvfs(root.path()).unwrap();
    assert_eq!(exit, 0);
    assert_eq!(
        report["capacity"]["ephemeral_storage_bytes"],
        sizes.blocks() * sizes.fragment_size()
    );
    assert!(!root.path().join("not").exists());
}

#[test]
fn the_table_shows_each_subtraction() {
    let machine = Machine::new("0-3", 8 << 20);
    machine.set_filesystem(100 << 30).write(
        "sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages",
        2,
    );
    let config = "kubeReserved: {cpu: 80m, memory: 1.5Gi}\nsystemReserved: {memory: 500M}";

    insta::assert_snapshot!(stdout(&mut machine.with_kubelet(config)), @r"
    CPUs         1 socket, 4 cores, 4 threads
    Memory       8 GiB, 2Gi of hugepages-1Gi
    Filesystems  /var/lib/kubelet: 100 GiB

    cpu                             4              capacity
                      -           80m              kubeReserved
                      =         3920m              allocatable
    memory                        8Gi       8 GiB  capacity
                      -        1536Mi     1.5 GiB  kubeReserved
                      -     500000000   476.8 MiB  systemReserved
                      -         100Mi     100 MiB  default evictionHard memory.available<100Mi
                      -           2Gi       2 GiB  hugepages-1Gi
                      =    4226980608     3.9 GiB  allocatable
    ephemeral-storage           100Gi     100 GiB  capacity
                      -   10737418400      10 GiB  default evictionHard nodefs.available<10%
                      =   96636764000      90 GiB  allocatable
    hugepages-1Gi                 2Gi              capacity and allocatable
    pods                          110              capacity and allocatable
    ");
}

#[test]
fn a_kubelet_configuration_reads_the_same_however_it_is_saved() {
    let machine = Machine::new("0-3", 8 << 20);
    let saved = [
        "\u{feff}# ours\r\nkind: KubeletConfiguration\r\nmaxPods: 30 # few\r\n",
        r#"{"kind": "KubeletConfiguration", "maxPods": 30}"#,
        r#"{"kubeletconfig": {"maxPods": 30}}"#,
        "kind: ClusterConfiguration\n---\nkind: KubeletConfiguration\nmaxPods: 30\n",
    ];

    for config in saved {
        let (_, report) = json(&mut machine.with_kubelet(config));
        assert_eq!(report["capacity"]["pods"], 30, "{config}");
    }
}

#[test]
fn a_bad_kubelet_configuration_is_refused_with_its_line() {
    let machine = Machine::new("0-3", 8 << 20);
    let refused = [
        (
            "maxPods: 9\nkubeReserved:\n  memory: 1GB\n",
            "kubelet.yaml:3: kubeReserved.memory: `1GB` is not a quantity",
        ),
        (
            "kubeReserved:\n  cpu: 1\n",
            "kubelet.yaml:2: kubeReserved.cpu: the kubelet refuses a bare number",
        ),
        (
            "kind: Config\n",
            "kubelet.yaml:1: not a KubeletConfiguration",
        ),
        ("a: [\n", "kubelet.yaml:"),
    ];

    for (config, message) in refused {
        let (exit, document) = json(&mut machine.with_kubelet(config));
        assert_eq!(exit, 1);
        assert!(error_message(&document).contains(message), "{document}");
    }
}
