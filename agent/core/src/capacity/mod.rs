//! What a machine has, and what the kubelet will offer of it. Start with [`Hardware`] and [`allocate`].
//! [`HardwareVerdict`] says whether parts are missing, and [`DesiredNodeStatus`] is what the Node
//! should carry. Nothing here reads the machine: `plimsoll_host::capacity` does.

mod allocatable;
mod annotation;
mod cpu_set;
mod hardware;
mod kubelet_settings;
mod node_object;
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

pub use allocatable::{Allocation, Subtraction, allocate};
pub use annotation::{CAPACITY_ANNOTATION, CapacityAnnotation};
pub use cpu_set::{BadCpuSet, CpuSet};
pub use hardware::{
    Accelerator, AcceleratorKind, Cpus, Disk, Filesystem, Filesystems, Hardware, HugePages,
    MachineIdentity, MemoryErrors, Nic, NumaNode,
};
pub use kubelet_settings::BadKubeletSetting;
pub use node_object::NodeObject;
pub use node_status::{DesiredNodeStatus, NodeCondition};
pub use part::{HardwarePart, PartAmounts};
pub use policy::{CapacityPolicy, OnShortfall};
pub use quantity::{BadQuantity, Quantity, rounded_size, spell_bytes, spell_millis};
pub use reservations::{Reservations, default_reservations};
pub use resources::{Resource, Resources};
pub use staleness::disagreements;
pub use usage::{Gauge, GaugeSummary, Usage, UsageSample, UsageWindow};
pub use verdict::{ExpectationSource, HardwareOutcome, HardwareVerdict, PartComparison};

pub use annotation::CapacityAnnotation as Published; // OLD-NAME
pub use node_status::DesiredNodeStatus as Publication; // OLD-NAME
pub use policy::CapacityPolicy as Policy; // OLD-NAME
pub use verdict::HardwareOutcome as Outcome; // OLD-NAME
