//! The fuzz targets as seeded property tests, for `cargo test`: each gets its seeds, cut and spliced.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub fn check(seeds: &'static str, target: fn(&str)) {
    let seeds: Vec<&str> = seeds.trim_end().split("\n%%\n").collect();
    seeds.iter().for_each(|seed| target(seed));
    let config = Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let splices = (
        select(seeds.clone()),
        select(seeds),
        any::<[Index; 2]>(),
        0..8_usize,
        0..12_usize,
    );
    let inputs = splices.prop_map(|(host, donor, [at, from], removed, added)| {
        let at = at.index(host.chars().count());
        let graft = donor
            .chars()
            .skip(from.index(donor.chars().count()))
            .take(added);
        host.chars()
            .take(at)
            .chain(graft)
            .chain(host.chars().skip(at + removed))
            .collect::<String>()
    });
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        target(&input);
        Ok(())
    });
    assert!(outcome.is_ok(), "{outcome:?}");
}

macro_rules! seeded_tests {
    ($($target:ident),*) => {
        mod holds_on_mutated_seeds {$(
            #[test]
            fn $target() {
                let seeds = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fuzz/seeds/", stringify!($target), ".txt"));
                super::mutations::check(seeds, super::$target);
            }
        )*}
    };
}
pub(crate) use seeded_tests;
