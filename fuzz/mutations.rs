//! The fuzz targets as seeded property tests, for `cargo test`: each gets its seeds, cut and
//! spliced.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// An edit that replaces a few characters of one seed with a few of another.
struct Splice {
    at: Index,
    removed: usize,
    donor: &'static str,
    from: Index,
    added: usize,
}

impl Splice {
    fn apply_to(&self, seed: &str) -> String {
        let at = self.at.index(seed.chars().count());
        let from = self.from.index(self.donor.chars().count());

        let before = seed.chars().take(at);
        let graft = self.donor.chars().skip(from).take(self.added);
        let after = seed.chars().skip(at + self.removed);
        before.chain(graft).chain(after).collect()
    }
}

fn mutations_of(seeds: Vec<&'static str>) -> impl Strategy<Value = String> {
    let choices = (
        select(seeds.clone()),
        select(seeds),
        any::<[Index; 2]>(),
        0..8_usize,
        0..12_usize,
    );
    choices.prop_map(|(seed, donor, [at, from], removed, added)| {
        let splice = Splice {
            at,
            removed,
            donor,
            from,
            added,
        };
        splice.apply_to(seed)
    })
}

/// Gives the target each seed of a seed file, and then the same 400 mutations on every run.
pub fn check(seed_file: &'static str, target: fn(&str)) {
    let seeds: Vec<&str> = seed_file.trim_end().split("\n%%\n").collect();
    for seed in &seeds {
        target(seed);
    }

    let mut runner = TestRunner::new(Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&mutations_of(seeds), |input| {
        target(&input);
        Ok(())
    });
    assert!(outcome.is_ok(), "{outcome:?}");
}

/// Makes a test for each named function of the calling module, from `fuzz/seeds/NAME.txt`.
macro_rules! seeded_tests {
    ($($target:ident),*) => {
        mod holds_on_mutated_seeds {$(
            #[test]
            fn $target() {
                let seeds = include_str!(concat!(
                    env!("CARGO_MANIFEST_DIR"),
                    "/../../fuzz/seeds/",
                    stringify!($target),
                    ".txt"
                ));
                super::mutations::check(seeds, super::$target);
            }
        )*}
    };
}
pub(crate) use seeded_tests;
