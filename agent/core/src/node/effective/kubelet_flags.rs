//! Every flag that a kubelet has had: its type and its releases, from `kubelet-flags.txt` and the
//! fields that have a flag.

use std::sync::LazyLock;

use super::kubelet_fields::{FieldType, fields};
use crate::node::Version;

/// A flag, as the kubelet defines it.
#[derive(Clone, Copy)]
pub(in crate::node) struct KubeletFlag {
    /// Without dashes.
    pub name: &'static str,
    pub kind: FieldType,
    /// `None` if it is older than any kubelet in use.
    pub added_in: Option<Version>,
    pub removed_in: Option<Version>,
}

static FLAGS: LazyLock<Vec<KubeletFlag>> = LazyLock::new(|| {
    let rows = include_str!("kubelet-flags.txt").lines();
    let mut flags: Vec<KubeletFlag> = rows.filter_map(flags_of_row).flatten().collect();

    // These come last, so that a row with a flag's releases is found first.
    for field in fields().filter(|field| field.flag != "-") {
        flags.push(KubeletFlag {
            name: field.flag,
            kind: field.kind,
            added_in: None,
            removed_in: None,
        });
    }
    flags
});

/// `None` for a comment.
fn flags_of_row(row: &'static str) -> Option<impl Iterator<Item = KubeletFlag>> {
    let mut words = row.split(' ');
    let added_in = release(words.next()?.parse().ok()?);
    let removed_in = release(words.next()?.parse().ok()?);
    let kind = FieldType::from_column(words.next()?)?;

    Some(words.map(move |name| KubeletFlag {
        name,
        kind,
        added_in,
        removed_in,
    }))
}

fn release(minor: u32) -> Option<Version> {
    (minor > 0).then_some(Version(1, minor))
}

impl KubeletFlag {
    /// `None` if no release has had it.
    pub fn named(name: &str) -> Option<Self> {
        FLAGS.iter().find(|flag| flag.name == name).copied()
    }

    /// Of every release.
    pub fn names() -> impl Iterator<Item = &'static str> {
        FLAGS.iter().map(|flag| flag.name)
    }

    /// Whether passing it again adds to its value. For any other flag, the last one wins.
    pub fn accumulates(self) -> bool {
        use FieldType::{FeatureGates, Table, TextList, TextMap};

        matches!(self.kind, FeatureGates | Table | TextList | TextMap)
            || matches!(self.name, "reserved-memory" | "vmodule")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_holds_flags() {
        let rows = include_str!("kubelet-flags.txt").lines();
        for row in rows.filter(|row| !row.starts_with('#')) {
            assert!(flags_of_row(row).is_some(), "{row}");
        }
    }
}
