//! The sysctls that the kubelet sets when it starts, or with `protectKernelDefaults` demands.
//!
//! See `setupKernelTunables` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/cm/container_manager_linux.go>.

/// One of them, and the kubelet's value for it.
#[derive(Clone, Copy)]
pub struct KubeletSysctl {
    pub name: &'static str,
    pub value: i64,
    /// Whether every kernel boots with that value.
    pub is_kernels_default: bool,
}

/// All six.
pub const KUBELET_SYSCTLS: [KubeletSysctl; 6] = [
    sysctl("vm.overcommit_memory", 1, false),
    sysctl("vm.panic_on_oom", 0, true),
    sysctl("kernel.panic", 10, false),
    sysctl("kernel.panic_on_oops", 1, false),
    sysctl("kernel.keys.root_maxkeys", 1_000_000, true),
    sysctl("kernel.keys.root_maxbytes", 25_000_000, true),
];

const fn sysctl(name: &'static str, value: i64, is_kernels_default: bool) -> KubeletSysctl {
    KubeletSysctl {
        name,
        value,
        is_kernels_default,
    }
}
