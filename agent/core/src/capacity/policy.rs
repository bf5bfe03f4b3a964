//! The `[capacity]` section of the configuration: what a machine should have, and what to say if it
//! has less.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Hardware, HardwarePart, PartAmounts};

/// The section. The comments on its fields are also those of the schema and the example file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CapacityPolicy {
    /// Counts, and sizes with a unit. A machine that has less is degraded.
    #[serde(deserialize_with = "expected_parts")]
    #[schemars(with = "BTreeMap<HardwarePart, NumberOrText>", example = json!({"cpus": 96, "memory": "512Gi"}))]
    pub expected: PartAmounts,
    /// Whether what the machine had at its first boot is expected of it, where nothing else is.
    #[schemars(example = true)]
    pub first_boot: bool,
    /// How much memory the firmware may keep before it counts as missing.
    #[serde(deserialize_with = "allowance")]
    #[schemars(with = "Option<NumberOrText>", example = &"8Gi")]
    pub memory_allowance: Option<u64>,
    /// Whether a degraded machine may "join" (the default), must "fail" its join, or must "block" its kubelet until it is whole.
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
    #[schemars(with = "BTreeMap<String, NumberOrText>", example = json!({"example.com/gpu": "gpus"}))]
    extended_resources: BTreeMap<ExtendedResourceName, ExtendedAmount>,
}

/// What a machine that lacks a part does about its join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnShortfall {
    Join,
    Fail,
    Block,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(
    dead_code,
    reason = "it only describes keys that have readers of their own"
)]
enum NumberOrText {
    Number(u64),
    Text(String),
}

/// A name such as `example.com/gpu`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ExtendedResourceName(pub(crate) String);

/// How much of an extended resource the Node offers.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
enum ExtendedAmount {
    Fixed(u64),
    Counted(HardwarePart),
}

impl Default for CapacityPolicy {
    fn default() -> Self {
        Self {
            expected: PartAmounts::new(),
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

impl CapacityPolicy {
    /// The amount of each extended resource on this machine, by name.
    pub fn extended_resources(&self, hardware: &Hardware) -> BTreeMap<String, u64> {
        let mut amounts = BTreeMap::new();
        for (name, amount) in &self.extended_resources {
            let amount = match amount {
                ExtendedAmount::Fixed(count) => *count,
                ExtendedAmount::Counted(part) => part.measured(hardware),
            };
            amounts.insert(name.0.clone(), amount);
        }
        amounts
    }
}

fn expected_parts<'de, D: Deserializer<'de>>(table: D) -> Result<PartAmounts, D::Error> {
    let mut expected = PartAmounts::new();
    for (part, value) in BTreeMap::<HardwarePart, Value>::deserialize(table)? {
        let amount = part
            .parse_amount(&value)
            .map_err(|problem| D::Error::custom(format!("expected {}: {problem}", part.name())))?;
        expected.insert(part, amount);
    }
    Ok(expected)
}

fn allowance<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u64>, D::Error> {
    let value = Value::deserialize(value)?;
    let bytes = HardwarePart::Memory.parse_amount(&value);
    bytes.map(Some).map_err(D::Error::custom)
}

impl TryFrom<String> for ExtendedResourceName {
    type Error = String;

    /// As `IsExtendedResourceName`, which also keeps the kubelet's own resources out of reach:
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/apis/core/v1/helper/helpers.go#L36>
    fn try_from(text: String) -> Result<Self, String> {
        let (domain, name) = text.split_once('/').unwrap_or_default();

        // The domain must still fit in 253 bytes with `requests.` before it, as quotas name it.
        let is_well_formed =
            domain.len() <= 244 && domain.split('.').all(is_dns_label) && is_name_segment(name);
        let is_reserved = domain.ends_with("kubernetes.io") || domain.starts_with("requests.");

        if !is_well_formed || is_reserved {
            return Err(format!(
                "`{text}` cannot be an extended resource; use your own domain, as in example.com/gpu"
            ));
        }
        Ok(Self(text))
    }
}

fn is_dns_label(text: &str) -> bool {
    is_name_segment(text) && !text.contains(|c: char| c.is_ascii_uppercase() || c == '_')
}

/// What may follow the slash in a qualified name.
fn is_name_segment(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(char::is_alphanumeric)
        && text.ends_with(char::is_alphanumeric)
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl TryFrom<Value> for ExtendedAmount {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if let Some(count) = value.as_u64() {
            return Ok(Self::Fixed(count));
        }

        match HardwarePart::ALL
            .into_iter()
            .find(|part| value == part.name())
        {
            Some(part) => Ok(Self::Counted(part)),
            None => {
                let parts = HardwarePart::ALL.map(HardwarePart::name).join(", ");
                Err(format!(
                    "{value} is neither a whole number nor one of {parts}"
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_kubernetes_leaves_to_users_are_extended_resources() {
        let allowed = |name: &str| ExtendedResourceName::try_from(name.to_owned()).is_ok();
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
