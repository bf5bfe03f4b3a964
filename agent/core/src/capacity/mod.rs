//! What a machine has, and what the kubelet will offer of it. Start with [`Hardware`] and [`allocate`];
//! [`Verdict`] says whether parts are missing, and [`Published`] is what the Node carries.

mod allocatable;
mod cpu_set;
mod hardware;
mod node;
mod policy;
mod publish;
mod quantity;
mod reservations;
mod settings;
mod usage;
mod verdict;

pub use allocatable::{Allocation, Resource, Resources, Subtraction, allocate};
pub use cpu_set::{BadCpuSet, CpuSet};
pub use hardware::{
    Accelerator, AcceleratorKind, Cpus, Disk, Filesystem, Filesystems, Hardware, HugePages,
    Identity, MemoryErrors, Nic, NumaNode,
};
pub use node::disagreements;
pub use policy::{OnShortfall, Part, Parts, Policy};
pub use publish::{ANNOTATION, NodeCondition, Publication, Published};
pub use quantity::{BadQuantity, Quantity, rounded_size, spell_bytes, spell_millis};
pub use reservations::{Reservations, default_reservations};
pub use settings::BadSetting;
pub use usage::{Gauge, Sample, Spread, Usage, Window};
pub use verdict::{Comparison, Outcome, Source, Verdict};
