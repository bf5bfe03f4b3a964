//! Drives the real step through seeded histories of late and lost requests, old reads, repeated
//! calls, a rival writer, a moving quota and crashes. `PLIMSOLL_HISTORIES` sets how many.
//! It assumes what the controller assumes: a request arrives, and a read catches up, within 25 s.

mod autoscaler;
mod cloud;
mod cluster_api;
mod history;
mod losses;
mod operator;

use self::history::{History, Setup, Writers};
use self::losses::Totals;
use crate::group::Driver;
use crate::safeguard::{SWITCHED_OFF, Safeguard};

/// A second copy of a request rebuilds a failed member, after a read has shown it as failed.
const RARE_SEEDS: [u64; 2] = [23_117, 72_453];
const LONGEST_SEARCH: u64 = 20_000;

fn histories() -> u64 {
    std::env::var("PLIMSOLL_HISTORIES").map_or(3000, |count| count.parse().unwrap())
}

/// Which rule the history of this seed breaks, if any.
fn breach(seed: u64, setup: Setup) -> Option<String> {
    History::new(seed, setup, &mut Totals::default())
        .run()
        .err()
}

/// Runs each history, and panics with the transcript of the first that breaks a rule.
fn assert_all_hold(seeds: impl Iterator<Item = u64>, setup: Setup) -> Totals {
    let mut totals = Totals::default();
    let broken_seeds: Vec<u64> = seeds
        .filter(|seed| History::new(*seed, setup, &mut totals).run().is_err())
        .take(10)
        .collect();

    if let Some(&seed) = broken_seeds.first() {
        let transcript = History::new(seed, setup, &mut totals).transcript();
        panic!("{transcript}\n{setup:?}; the first seeds that break: {broken_seeds:?}");
    }

    println!("{} histories, {setup:?}: {totals:?}", histories());
    totals
}

/// Finds a history that breaks without the safeguard, and holds with it.
fn assert_needed(safeguard: Safeguard, first_seed: u64, setup: Setup) {
    SWITCHED_OFF.set(Some(safeguard));
    let mut seeds = first_seed..first_seed + LONGEST_SEARCH;
    let found = seeds.find_map(|seed| Some((seed, breach(seed, setup)?)));
    SWITCHED_OFF.set(None);

    let Some((seed, broken)) = found else {
        panic!("nothing breaks without {safeguard:?}")
    };
    assert_eq!(
        breach(seed, setup),
        None,
        "seed {seed} breaks even with {safeguard:?}"
    );
    println!("{setup:?} without {safeguard:?}, seed {seed}: {broken}");
}

#[test]
fn no_history_loses_a_healthy_node_exceeds_quota_or_wedges() {
    let count = histories();
    let rare = RARE_SEEDS.into_iter().filter(|seed| *seed >= count);

    let totals = assert_all_hold((0..count).chain(rare), Setup::of(Writers::Controller));

    assert!(totals.resizes > count * 2);
}

#[test]
fn no_history_of_commands_does_either() {
    let count = histories();

    for writers in [Writers::Commands, Writers::Both] {
        let totals = assert_all_hold(0..count, Setup::of(writers));

        assert!(totals.resizes > count * 2);
        assert!(totals.commands_resized > count);
    }
}

#[test]
fn each_safeguard_is_needed() {
    use Safeguard::*;

    // One needs a history so rare that its search starts at a known seed. A change to the model
    // moves it.
    for (safeguard, first_seed) in [
        (OneRequestAtATime, 0),
        (OutwaitRepeats, 0),
        (DistrustOlderRead, 0),
        (IgnoreOlderRevision, 101_913),
        (AwaitOtherWriter, 0),
        (DebitOrdered, 0),
        (RecheckQuota, 0),
        (RecheckBeforeRepeat, 0),
        (SameServer, 0),
        (DriverLimits, 0),
        (RepairOnlyVacant, 0),
        (Repair, 0),
    ] {
        assert_needed(safeguard, first_seed, Setup::of(Writers::Controller));
    }
}

#[test]
fn a_command_needs_the_controller_s_safeguards() {
    use Safeguard::*;

    for safeguard in [
        OneRequestAtATime,
        DistrustOlderRead,
        AwaitOtherWriter,
        DebitOrdered,
        RecheckBeforeRepeat,
        DriverLimits,
        KnownBeforeChoosing,
    ] {
        assert_needed(safeguard, 0, Setup::of(Writers::Commands));
    }
}

#[test]
fn each_safeguard_for_cluster_api_is_needed() {
    use Safeguard::*;

    let setup = Setup {
        driver: Some(Driver::ClusterApi),
        has_rival: Some(false),
        ..Setup::of(Writers::Both)
    };
    for (safeguard, first_seed) in [
        (NamesNeedProviderIds, 0),
        (AwaitProviderId, 0),
        (CountNeedsHealthyRest, 0),
        (OfferOnlyGranted, 0),
        (WriteOff, 0),
        (UnreadNodesWait, 0),
        (RememberMarks, 0),
    ] {
        assert_needed(safeguard, first_seed, setup);
    }
}
