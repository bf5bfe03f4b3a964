//! Sets of CPU numbers in the list form (`0-3,8`) that the kernel and the kubelet share.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

/// Linux can be built for 8192.
const MAX_CPUS: u32 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(BTreeSet<u32>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a list of CPUs; write numbers below {MAX_CPUS} and ranges, with no spaces, such as 0-3,8"
)]
pub struct BadCpuSet(String);

impl CpuSet {
    /// The kernel's other form: hexadecimal words, highest first (`00000000,0000010f`).
    pub fn from_mask(mask: &str) -> Option<Self> {
        let mut cpus = BTreeSet::new();
        for (digit, first) in mask
            .chars()
            .rev()
            .filter(|c| *c != ',')
            .zip((0..MAX_CPUS).step_by(4))
        {
            let bits = digit.to_digit(16)?;
            cpus.extend(
                (0..4)
                    .filter(|bit| bits >> bit & 1 == 1)
                    .map(|bit| first + bit),
            );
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

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }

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
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last && last < MAX_CPUS).then_some((first, last))
        };
        let ranges: Option<BTreeSet<(u32, u32)>> = text.split(',').map(range).collect();
        let mut cpus = BTreeSet::new();
        // In order and without overlap, so that many long ranges cost no more than one.
        for (first, last) in ranges.ok_or_else(|| BadCpuSet(text.to_owned()))? {
            let next = cpus.last().map_or(0, |highest| highest + 1);
            cpus.extend(first.max(next)..=last);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        let runs = cpus
            .chunk_by(|cpu, next| cpu + 1 == *next)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            });
        out.write_str(&runs.collect::<Vec<_>>().join(","))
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
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_written_reads_back(cpus in prop::collection::vec(0..64u32, 0..64)) {
            let set: CpuSet = cpus.into_iter().collect();
            prop_assert_eq!(set.to_string().parse(), Ok(set));
        }
    }
}
