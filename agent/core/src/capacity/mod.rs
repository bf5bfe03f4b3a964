//! What a machine has, and what the kubelet will offer of it. Start with [`Hardware`] and
//! [`allocate`]. [`HardwareVerdict`] says whether parts are missing, and [`DesiredNodeStatus`] is
//! what the Node should carry. Nothing here reads the machine: `plimsoll_host::capacity` does.

mod allocatable;
mod annotation;
mod cpu_set;
mod fault;
mod hardware;
mod health;
mod kubelet_settings;
mod kubelet_sysctls;
mod labels;
mod node_status;
pub mod own_node;
mod part;
mod policy;
mod quantity;
mod reservations;
mod resources;
mod staleness;
mod usage;
mod verdict;

pub use self::allocatable::{Allocation, Subtraction, allocate};
pub use self::annotation::{CAPACITY_ANNOTATION, CapacityAnnotation};
pub use self::cpu_set::{BadCpuSet, CpuSet};
pub use self::fault::{FAULT_CONDITION, Fault, FaultEffect, FaultReport};
pub use self::hardware::{
    Accelerator, AcceleratorKind, Cpus, Disk, Filesystem, Filesystems, Hardware, HugePages,
    MachineIdentity, MemoryErrors, Nic, NumaNode,
};
pub use self::health::{
    DiskReading, DiskTrouble, ErrorCount, HealthReadings, Port, PortLink, RaidArray,
    UnwritableFilesystem,
};
pub use self::kubelet_settings::{
    BadKubeletSetting, MAX_PODS_FLAG, is_eviction_signal, memory_kept_back, threshold_is_in_use,
};
pub use self::kubelet_sysctls::{KUBELET_SYSCTLS, KubeletSysctl};
pub use self::labels::{LABELS_RECORD, Labels, label_patch, parse_labels};
pub use self::node_status::{
    DesiredNodeStatus, HEARTBEAT_CONDITION, HEARTBEAT_INTERVAL, NodeCondition,
};
pub use self::part::{HardwarePart, PartAmounts};
pub(crate) use self::policy::ExtendedResourceName;
pub use self::policy::{CapacityPolicy, OnShortfall};
pub use self::quantity::{BadQuantity, Quantity, rounded_size, spell_bytes, spell_millis};
pub use self::reservations::{Reservations, default_reservations};
pub use self::resources::{Resource, Resources};
pub use self::staleness::disagreements;
pub use self::usage::{Gauge, GaugeSummary, Usage, UsageSample, UsageWindow};
pub use self::verdict::{ExpectationSource, HardwareOutcome, HardwareVerdict, PartComparison};
