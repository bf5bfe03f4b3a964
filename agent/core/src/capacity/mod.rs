//! What a machine has, and what the kubelet will offer of it. Start with [`Hardware`] and [`allocate`].

mod allocatable;
mod cpu_set;
mod hardware;
mod quantity;
mod reservations;
mod settings;

pub use allocatable::{Allocation, Resource, Resources, Subtraction, allocate};
pub use cpu_set::{BadCpuSet, CpuSet};
pub use hardware::{
    Accelerator, AcceleratorKind, Cpus, Disk, Filesystem, Filesystems, Hardware, HugePages, Identity, MemoryErrors,
    Nic, NumaNode,
};
pub use quantity::{BadQuantity, Quantity, rounded_size, spell_bytes, spell_millis};
pub use reservations::{Reservations, default_reservations};
pub use settings::BadSetting;
