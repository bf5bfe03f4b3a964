//! The fields of a KubeletConfiguration: the type, default and flag of each, from
//! `kubelet-keys.txt`.
//!
//! The kubelet's own account of its file is at
//! <https://kubernetes.io/docs/tasks/administer-cluster/kubelet-config-file/>.

use std::sync::LazyLock;

use serde_json::Value;

use super::go;
use crate::node::Key;

/// The type of a field's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::node) enum FieldType {
    Text,
    Bool,
    Integer,
    Number,
    Duration,
    TextList,
    /// A list that is not looked into.
    List,
    /// Names with text, such as `kubeReserved`.
    TextMap,
    FeatureGates,
    /// A mapping that is not looked into.
    Table,
}

impl FieldType {
    /// From its name in a table.
    pub(super) fn from_column(word: &str) -> Option<Self> {
        Some(match word {
            "text" => Self::Text,
            "switch" => Self::Bool,
            "whole" => Self::Integer,
            "number" => Self::Number,
            "duration" => Self::Duration,
            "list" => Self::TextList,
            "items" => Self::List,
            "map" => Self::TextMap,
            "gates" => Self::FeatureGates,
            "table" => Self::Table,
            _ => return None,
        })
    }
}

/// A row of `kubelet-keys.txt`.
#[derive(Clone, Copy)]
pub(in crate::node) struct KubeletField {
    /// With dots, as in `authorization.mode`.
    pub name: &'static str,
    pub kind: FieldType,
    /// The minor release of Kubernetes 1 that added it.
    pub since_minor: u32,
    /// As JSON, or `-`.
    default: &'static str,
    /// The flag that sets it too, or `-`.
    pub flag: &'static str,
}

fn rows() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("kubelet-keys.txt").lines();
    lines.filter(|line| !line.starts_with('#'))
}

/// Every field that any supported kubelet has.
pub(in crate::node) fn fields() -> impl Iterator<Item = KubeletField> {
    static FIELDS: LazyLock<Vec<KubeletField>> =
        LazyLock::new(|| rows().filter_map(KubeletField::from_row).collect());
    FIELDS.iter().copied()
}

/// What the kubelet takes for a field that its file leaves out.
pub(super) fn default_of(key: &Key) -> Option<Value> {
    KubeletField::at(key)?.default()
}

impl KubeletField {
    fn from_row(row: &'static str) -> Option<Self> {
        let mut columns = row.split(' ');
        Some(Self {
            name: columns.next()?,
            kind: FieldType::from_column(columns.next()?)?,
            since_minor: columns.next()?.parse().ok()?,
            default: columns.next()?,
            flag: columns.next()?,
        })
    }

    /// The field that holds this key: `kubeReserved` for `kubeReserved.cpu`.
    pub fn holding(key: &Key) -> Option<Self> {
        fields().find(|field| field.name.starts_with(key.first()) && key.is_under(&field.key()))
    }

    /// The field that is exactly this key.
    pub fn at(key: &Key) -> Option<Self> {
        Self::holding(key).filter(|field| field.key() == *key)
    }

    /// The field that this flag sets.
    pub fn for_flag(name: &str) -> Option<Self> {
        fields().find(|field| field.flag == name)
    }

    /// What the kubelet takes for it if its file leaves it out.
    pub fn default(self) -> Option<Value> {
        serde_json::from_str(self.default).ok()
    }

    /// Where a file has it.
    pub fn key(self) -> Key {
        Key::dotted(self.name)
    }

    /// A flag's value as a file would hold it. One that does not parse stays text, for `check` to
    /// find.
    pub(super) fn parse_flag(self, value: Option<&str>) -> Value {
        let text = value.unwrap_or_default();
        match self.kind {
            FieldType::Bool => value.map_or(true.into(), go::bool_or_text),
            FieldType::Integer => go::parse_integer(text).map_or(text.into(), Value::from),
            FieldType::TextList => items(text).map(|item| item.trim_matches('"')).collect(),
            FieldType::List => items(text).collect(),
            FieldType::TextMap | FieldType::Table => items(text).map(pair).collect(),
            FieldType::FeatureGates => items(text)
                .map(pair)
                .map(|(name, on)| (name, go::bool_or_text(on)))
                .collect(),
            FieldType::Text | FieldType::Number | FieldType::Duration => text.into(),
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    let items = list.split(',').map(str::trim);
    items.filter(|item| !item.is_empty())
}

/// `cpu=1`, or an eviction threshold such as `memory.available<1Gi`.
fn pair(item: &str) -> (&str, &str) {
    let (name, value) = item.split_once(['=', '<']).unwrap_or((item, ""));
    (name.trim(), value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_a_field() {
        for row in rows() {
            assert!(KubeletField::from_row(row).is_some(), "{row}");
        }
    }
}
