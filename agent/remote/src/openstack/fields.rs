//! Values that OpenStack's services spell in more than one way.

use plimsoll_core::group::Properties;
use serde::Deserialize;
use serde_json::{Map, Value};

/// An object whose keys are data, and whose values are of mixed types: labels, extra specs, quotas.
pub(super) type JsonTable = Map<String, Value>;

/// An integer that may be in quotes, as some of Neutron's counts are. It holds `None` for anything
/// else, such as null or Nova's `"swap": ""`, so each reader must say what that means.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Value")]
pub(super) struct LooseInt(pub Option<i64>);

impl LooseInt {
    /// Reads a value that may be absent, such as a label.
    pub fn of(value: Option<&Value>) -> Self {
        Self(match value {
            Some(Value::String(text)) => text.trim().parse().ok(),
            Some(other) => other.as_i64(),
            None => None,
        })
    }

    /// `None` also if it is negative or too large.
    pub fn count(self) -> Option<u32> {
        self.0?.try_into().ok()
    }
}

impl From<Value> for LooseInt {
    fn from(value: Value) -> Self {
        Self::of(Some(&value))
    }
}

/// An extra spec or a property may be a number.
pub(super) fn as_text(table: JsonTable) -> Properties {
    let mut texts = Properties::new();
    for (key, value) in table {
        let text = match value {
            Value::String(text) => text,
            other => other.to_string(),
        };
        texts.insert(key, text);
    }
    texts
}

/// As oslo's `bool_from_string` reads a boolean:
/// <https://github.com/openstack/oslo.utils/blob/003cca8105372790989758a9267d60052bb7ff77/oslo_utils/strutils.py>.
pub(super) fn is_true(value: Option<&Value>) -> bool {
    match value {
        Some(Value::Bool(flag)) => *flag,
        Some(Value::String(text)) => ["1", "t", "true", "on", "y", "yes"]
            .iter()
            .any(|word| text.trim().eq_ignore_ascii_case(word)),
        _ => false,
    }
}
