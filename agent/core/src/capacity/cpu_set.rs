//! Sets of CPU numbers in the list form (`0-3,8`) that the kernel and the kubelet share.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

/// Linux can be built for 8192.
const MAX_CPUS: u32 = 1 << 16;

/// It parses from the list form, and prints in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(BTreeSet<u32>);

/// Text that is not in the list form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a list of CPUs; write numbers below {MAX_CPUS} and ranges, with no spaces, such as 0-3,8"
)]
pub struct BadCpuSet(String);

impl CpuSet {
    /// The kernel's other form: hexadecimal words, highest first (`00000000,0000010f`).
    pub fn from_mask(mask: &str) -> Option<Self> {
        let lowest_first = mask.chars().rev().filter(|c| *c != ',');

        let mut cpus = BTreeSet::new();
        for (digit, first_cpu) in lowest_first.zip((0..MAX_CPUS).step_by(4)) {
            let bits = digit.to_digit(16)?;
            for bit in 0..4 {
                if bits & (1 << bit) != 0 {
                    cpus.insert(first_cpu + bit);
                }
            }
        }
        Some(Self(cpus))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.contains(&cpu)
    }

    /// From the lowest number up.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }

    /// The CPUs that are in this set and not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        self.iter().filter(|cpu| !other.contains(*cpu)).collect()
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut set = BTreeSet::new();
        set.extend(cpus);
        Self(set)
    }
}

impl FromStr for CpuSet {
    type Err = BadCpuSet;

    fn from_str(text: &str) -> Result<Self, BadCpuSet> {
        if text.is_empty() {
            return Ok(Self::default());
        }

        let ranges: Option<BTreeSet<_>> = text.split(',').map(parse_range).collect();
        let ranges = ranges.ok_or_else(|| BadCpuSet(text.to_owned()))?;

        // In order and without overlap, so that many long ranges cost no more than one.
        let mut cpus = BTreeSet::new();
        for (first, last) in ranges {
            let next = cpus.last().map_or(0, |highest| highest + 1);
            cpus.extend(first.max(next)..=last);
        }
        Ok(Self(cpus))
    }
}

/// The first and the last CPU of `3` or `0-3`.
fn parse_range(text: &str) -> Option<(u32, u32)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first: u32 = first.parse().ok()?;
    let last: u32 = last.parse().ok()?;
    (first <= last && last < MAX_CPUS).then_some((first, last))
}

impl fmt::Display for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();

        let mut separator = "";
        for run in cpus.chunk_by(|cpu, next| cpu + 1 == *next) {
            match run {
                [first, .., last] => write!(out, "{separator}{first}-{last}")?,
                _ => write!(out, "{separator}{}", run[0])?,
            }
            separator = ",";
        }
        Ok(())
    }
}

impl Serialize for CpuSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lists_and_masks_name_the_same_cpus() {
        let list: CpuSet = "8,2-3,0-2,32".parse().unwrap();
        assert_eq!(list.to_string(), "0-3,8,32");
        assert_eq!(CpuSet::from_mask("00000001,0000010f"), Some(list));
    }

    #[test]
    fn what_the_kubelet_refuses_is_refused() {
        for text in [
            "0, 1",
            "3-1",
            "0-",
            "-1",
            "a",
            "0,,1",
            "1-2-3",
            "0-4000000000",
        ] {
            assert!(text.parse::<CpuSet>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_written_reads_back(cpus in prop::collection::vec(0..64u32, 0..64)) {
            let set: CpuSet = cpus.into_iter().collect();
            prop_assert_eq!(set.to_string().parse(), Ok(set));
        }
    }
}
