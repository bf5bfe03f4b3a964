//! The kubelet against what it finds on the machine: checkpoints, files and sysctls.

use serde_json::json;

use super::TestNode;
use crate::capacity::{HugePages, KUBELET_SYSCTLS, NumaNode};

fn with_keys(keys: &str) -> TestNode {
    TestNode::new().kubelet_keys(&format!("cgroupDriver: systemd\n{keys}"))
}

#[test]
fn a_cpu_checkpoint_must_match_what_is_reserved() {
    let strict = "\ncpuManagerPolicyOptions: {strict-cpu-reservation: 'True'}";
    for (reserved, option, shared, held, is_valid) in [
        ("reservedSystemCPUs: '0-1'", "", "0-2", "3", true),
        ("reservedSystemCPUs: '0-1'", "", "0,2-3", "1", false),
        ("reservedSystemCPUs: '0'", strict, "0-2", "3", false),
        ("reservedSystemCPUs: '0'", strict, "1-2", "3", true),
        ("reservedSystemCPUs: '0'", strict, "2", "3", false),
        ("reservedSystemCPUs: '0'", "", "1-2", "3", false),
        ("kubeReserved: {cpu: 500m}", strict, "1-2", "3", true),
        ("kubeReserved: {cpu: 1500m}", strict, "1-2", "3", false),
        ("kubeReserved: {cpu: 1500m}", "", "0", "1-3", false),
    ] {
        let checkpoint =
            json!({"policyName": "static", "defaultCpuSet": shared, "entries": {"p": {"c": held}}});
        let node = with_keys(&format!("cpuManagerPolicy: static\n{reserved}{option}")).file(
            "/var/lib/kubelet/cpu_manager_state",
            &checkpoint.to_string(),
        );

        let expected = if is_valid { "" } else { "CpuCheckpointInvalid" };
        assert_eq!(node.codes(), expected, "{reserved}{option} {shared}");
    }
}

/// The codes against a checkpoint with 100 MiB reserved and no huge pages.
fn with_memory(reserved_mib: u64, huge_pages: u64) -> String {
    let memory_map = json!({
        "memory": {"total": 8_u64 << 30, "systemReserved": 100 << 20},
        "hugepages-2Mi": {"total": 0, "systemReserved": 0},
    });
    let checkpoint =
        json!({"policyName": "Static", "machineState": {"0": {"memoryMap": memory_map}}});

    let keys = format!(
        "memoryManagerPolicy: Static\nkubeReserved: {{memory: {}Mi}}",
        reserved_mib - 100
    );
    let mut node = with_keys(&keys)
        .kubelet_flags(&format!("--reserved-memory=0:memory={reserved_mib}Mi"))
        .file(
            "/var/lib/kubelet/memory_manager_state",
            &checkpoint.to_string(),
        );
    node.hardware.numa_nodes.push(NumaNode {
        id: 0,
        cpus: (0..4).collect(),
        memory_bytes: Some(8 << 30),
        huge_pages: vec![HugePages {
            size_bytes: 2 << 20,
            count: huge_pages,
        }],
    });
    node.codes()
}

#[test]
fn a_memory_checkpoint_must_match_what_is_reserved_and_the_huge_pages() {
    assert_eq!(with_memory(100, 0), "");
    assert_eq!(with_memory(200, 0), "MemoryCheckpointInvalid");
    assert_eq!(with_memory(100, 64), "MemoryCheckpointInvalid");
}

#[test]
fn a_file_is_missing_only_if_the_kubelet_needs_it() {
    let no_kubeconfig =
        || TestNode::new().kubelet_flags("--kubeconfig=/none --bootstrap-kubeconfig=/b");
    assert_eq!(no_kubeconfig().codes(), "MissingFile");
    assert_eq!(no_kubeconfig().file("/b", "").codes(), "");

    let relative = with_keys("authentication: {x509: {clientCAFile: ca.crt}}");
    assert_eq!(relative.codes(), "MissingFile");
    assert_eq!(relative.file("/var/lib/kubelet/ca.crt", "").codes(), "");

    let providers = TestNode::new()
        .kubelet_flags(
            "--image-credential-provider-config=/p.yaml --image-credential-provider-bin-dir=/p",
        )
        .file("/p.yaml", "providers: [{name: a}, {name: b}]")
        .file("/p/a", "");
    assert!(providers.first_finding().message.contains("/p/b"));
    assert_eq!(providers.file("/p/b", "").codes(), "");
}

#[test]
fn name_servers_that_pods_cannot_use_are_a_warning() {
    assert_eq!(with_keys("resolvConf: /none").codes(), "PodDnsBroken?");
    assert_eq!(with_keys("resolvConf: ''").codes(), "");
    assert_eq!(
        with_keys("clusterDNS: [10.96.0.300]").codes(),
        "PodDnsBroken?"
    );
    assert_eq!(
        with_keys("clusterDNS: [10.96.0.010, 'fd00::a']").codes(),
        ""
    );
}

#[test]
fn protected_kernel_defaults_must_hold_now_and_after_a_reboot() {
    let mut node = with_keys("protectKernelDefaults: true");
    node.hardware.kubelet_sysctls = KUBELET_SYSCTLS
        .iter()
        .map(|it| (it.name, it.value))
        .collect();
    assert_eq!(node.codes(), "KernelDefaultsUnmet?");

    let sysctls = "vm.overcommit_memory = 1\nkernel/panic=10\n-kernel.panic_on_oops = 1\n";
    let mut node = node.file("/usr/lib/sysctl.d/50-kubelet.conf", sysctls);
    assert_eq!(node.codes(), "");

    node.hardware.kubelet_sysctls.insert("kernel.panic", 0);
    assert_eq!(node.codes(), "KernelDefaultsUnmet");

    node.hardware.kubelet_sysctls.insert("kernel.panic", 10);
    let undone = node.file("/etc/sysctl.d/60-later.conf", "kernel.panic = 0");
    assert!(
        undone
            .first_finding()
            .message
            .ends_with(": kernel.panic = 10")
    );
}
