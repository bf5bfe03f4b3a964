//! The figures in a Node's `status.capacity` and `status.allocatable`, as whole numbers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Quantity, spell_bytes, spell_millis};

/// What the kubelet can keep back from pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Cpu,
    Memory,
    EphemeralStorage,
}

/// A machine's capacity, or its allocatable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    /// `None` if the filesystem is unknown, or the kubelet is set not to offer it.
    pub ephemeral_storage_bytes: Option<u64>,
    pub pods: u64,
    /// By resource name: `hugepages-2Mi`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub huge_pages_bytes: BTreeMap<String, u64>,
}

impl Resource {
    /// In the order that reports list them.
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::EphemeralStorage];

    /// As Kubernetes spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::EphemeralStorage => "ephemeral-storage",
        }
    }

    /// Millicores or bytes, as `kubectl` would show them.
    pub fn spell(self, amount: u64) -> String {
        match self {
            Self::Cpu => spell_millis(amount),
            Self::Memory | Self::EphemeralStorage => spell_bytes(amount),
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name)
    }

    /// The quantity in millicores or bytes, rounded up.
    pub fn amount(self, quantity: Quantity) -> u64 {
        match self {
            Self::Cpu => quantity.millis(),
            Self::Memory | Self::EphemeralStorage => quantity.value(),
        }
    }
}

impl Resources {
    /// Millicores or bytes.
    pub fn of(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => Some(self.cpu_millis),
            Resource::Memory => Some(self.memory_bytes),
            Resource::EphemeralStorage => self.ephemeral_storage_bytes,
        }
    }
}
