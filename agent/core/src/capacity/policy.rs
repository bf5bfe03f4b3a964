//! The `[capacity]` section of the configuration: what a machine should have, and what to say if it has less.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::{AcceleratorKind, Hardware, Quantity, rounded_size};

/// Below this, a size is surely a count of MiB or GiB that lacks its unit.
const SMALLEST_SIZE: u64 = 16 << 20;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Counts, and sizes with a unit. A machine that has less is degraded.
    #[serde(deserialize_with = "expected_parts")]
    #[schemars(with = "BTreeMap<Part, Amount>", example = json!({"cpus": 96, "memory": "512Gi"}))]
    pub expected: Parts,
    /// Whether what the machine had at its first boot is expected of it, where nothing else is.
    #[schemars(example = true)]
    pub first_boot: bool,
    /// How much memory the firmware may keep before it counts as missing.
    #[serde(deserialize_with = "allowance")]
    #[schemars(with = "Option<Amount>", example = &"8Gi")]
    pub memory_allowance: Option<u64>,
    /// Whether a degraded machine may "join" (the default), or must "fail" its join.
    #[schemars(example = &"fail")]
    pub on_shortfall: Option<OnShortfall>,
    /// Whether to write the measurements and the status on the Node.
    #[schemars(example = true)]
    pub publish: bool,
    /// By default the kubelet's.
    #[schemars(example = &"/etc/kubernetes/kubelet.conf")]
    pub kubeconfig: Option<PathBuf>,
    /// By default from the kubelet's certificate, else the host name.
    #[schemars(example = &"worker-7")]
    pub node_name: Option<String>,
    /// Each name takes a number, or a part to count.
    #[schemars(with = "BTreeMap<String, Amount>", example = json!({"example.com/gpu": "gpus"}))]
    extended_resources: BTreeMap<ResourceName, Supply>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnShortfall {
    Join,
    Fail,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(
    dead_code,
    reason = "it only describes keys that have readers of their own"
)]
enum Amount {
    Number(u64),
    Text(String),
}

/// What can be missing.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Cpus,
    Sockets,
    Memory,
    NumaNodes,
    Disks,
    DiskSize,
    Nics,
    Gpus,
    Accelerators,
}

/// Counts, and bytes for the two sizes.
pub type Parts = BTreeMap<Part, u64>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct ResourceName(String);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
enum Supply {
    Fixed(u64),
    Counted(Part),
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            expected: Parts::new(),
            first_boot: true,
            memory_allowance: None,
            on_shortfall: None,
            publish: true,
            kubeconfig: None,
            node_name: None,
            extended_resources: BTreeMap::new(),
        }
    }
}

impl Policy {
    pub fn extended_resources(&self, hardware: &Hardware) -> BTreeMap<String, u64> {
        let amount = |supply: &Supply| match supply {
            Supply::Fixed(count) => *count,
            Supply::Counted(part) => part.measured(hardware),
        };
        self.extended_resources
            .iter()
            .map(|(name, supply)| (name.0.clone(), amount(supply)))
            .collect()
    }
}

impl Part {
    pub const ALL: [Self; 9] = [
        Self::Cpus,
        Self::Sockets,
        Self::Memory,
        Self::NumaNodes,
        Self::Disks,
        Self::DiskSize,
        Self::Nics,
        Self::Gpus,
        Self::Accelerators,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpus => "cpus",
            Self::Sockets => "sockets",
            Self::Memory => "memory",
            Self::NumaNodes => "numa_nodes",
            Self::Disks => "disks",
            Self::DiskSize => "disk_size",
            Self::Nics => "nics",
            Self::Gpus => "gpus",
            Self::Accelerators => "accelerators",
        }
    }

    pub fn measured(self, hardware: &Hardware) -> u64 {
        match self {
            Self::Cpus => hardware.cpus.threads,
            Self::Sockets => hardware.cpus.sockets,
            Self::Memory => hardware
                .memory_bytes
                .saturating_add(hardware.crash_kernel_bytes),
            // A kernel built without NUMA lists none.
            Self::NumaNodes => hardware.numa_nodes.len().max(1) as u64,
            Self::Disks => hardware.disks.len() as u64,
            Self::DiskSize => hardware
                .disks
                .iter()
                .map(|disk| disk.size_bytes)
                .fold(0, u64::saturating_add),
            Self::Nics => hardware.nics.len() as u64,
            Self::Gpus => hardware.accelerators_of(AcceleratorKind::Gpu),
            Self::Accelerators => hardware.accelerators_of(AcceleratorKind::Other),
        }
    }

    pub fn all_measured(hardware: &Hardware) -> Parts {
        Self::ALL
            .into_iter()
            .map(|part| (part, part.measured(hardware)))
            .collect()
    }

    pub fn spell(self, amount: u64) -> String {
        if self.is_size() {
            rounded_size(amount)
        } else {
            amount.to_string()
        }
    }

    /// From a number or its text: Heat hands every input over as text unless told otherwise.
    pub(super) fn read(self, value: &Value) -> Result<u64, String> {
        let text = text_of(value);
        if !self.is_size() {
            return text
                .parse()
                .map_err(|_| format!("`{text}` is not a whole number"));
        }
        match size(&text)? {
            1..SMALLEST_SIZE => Err(format!(
                "`{text}` would be only that many bytes; add a unit, as in \"256Gi\""
            )),
            bytes => Ok(bytes),
        }
    }

    fn is_size(self) -> bool {
        matches!(self, Self::Memory | Self::DiskSize)
    }
}

fn text_of(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

fn size(text: &str) -> Result<u64, String> {
    let quantity = text.parse::<Quantity>().map_err(|bad| bad.to_string())?;
    if quantity.is_negative() {
        Err(format!("`{text}` is negative"))
    } else {
        Ok(quantity.value())
    }
}

fn expected_parts<'de, D: Deserializer<'de>>(table: D) -> Result<Parts, D::Error> {
    let read = |(part, value): (Part, Value)| match part.read(&value) {
        Ok(amount) => Ok((part, amount)),
        Err(problem) => Err(D::Error::custom(format!(
            "expected {}: {problem}",
            part.name()
        ))),
    };
    BTreeMap::deserialize(table)?
        .into_iter()
        .map(read)
        .collect()
}

fn allowance<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u64>, D::Error> {
    Part::Memory
        .read(&Value::deserialize(value)?)
        .map(Some)
        .map_err(D::Error::custom)
}

impl TryFrom<String> for ResourceName {
    type Error = String;

    /// Kubernetes' `IsExtendedResourceName`. It also keeps the kubelet's own resources out of reach.
    fn try_from(text: String) -> Result<Self, String> {
        let fits = |part: &str, allowed: &dyn Fn(char) -> bool| {
            let ends = [part.chars().next(), part.chars().last()];
            part.len() <= 63
                && part.chars().all(allowed)
                && ends.iter().all(|c| c.is_some_and(char::is_alphanumeric))
        };
        let (domain, name) = text.split_once('/').unwrap_or_default();
        let in_label = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let well_formed = domain.len() <= 244
            && domain.split('.').all(|label| fits(label, &in_label))
            && fits(name, &|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !well_formed || domain.ends_with("kubernetes.io") || domain.starts_with("requests.") {
            return Err(format!(
                "`{text}` cannot be an extended resource; use your own domain, as in example.com/gpu"
            ));
        }
        Ok(Self(text))
    }
}

impl TryFrom<Value> for Supply {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let counted = Part::ALL
            .into_iter()
            .find(|part| value == part.name())
            .map(Self::Counted);
        counted.or(value.as_u64().map(Self::Fixed)).ok_or_else(|| {
            format!(
                "{value} is neither a whole number nor one of {}",
                Part::ALL.map(Part::name).join(", ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_has_one_name_everywhere() {
        for part in Part::ALL {
            assert_eq!(serde_json::to_value(part).unwrap(), part.name());
        }
    }

    #[test]
    fn only_names_that_kubernetes_leaves_to_users_are_extended_resources() {
        let allowed = |name: &str| ResourceName::try_from(name.to_owned()).is_ok();
        assert!(["example.com/gpu", "a/B_1.x"].into_iter().all(allowed));
        let refused = [
            "cpu",
            "hugepages-2Mi",
            "node.kubernetes.io/x",
            "requests.a/b",
            "A.com/b",
            "a/b/c",
            "a/",
            "a/-b",
        ];
        assert!(!refused.into_iter().any(allowed));
    }
}
