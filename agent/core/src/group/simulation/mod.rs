//! Drives the real step through seeded histories of late and lost requests, old reads, repeated
//! calls, a rival writer, a moving quota and crashes. `PLIMSOLL_HISTORIES` sets how many, and
//! `PLIMSOLL_DRIVER` keeps to one driver: `heat`, `cluster-api` or `capi-helm`.
//! It assumes what the controller assumes: a request arrives, and a read catches up, within 25 s.

mod autoscaler;
mod cloud;
mod cluster_api;
mod history;
mod losses;
mod nodes;
mod operator;
mod repairs;
mod rival;

use self::history::{History, Setup, Writers};
use self::losses::Totals;
use crate::group::Driver;
use crate::safeguard::{SWITCHED_OFF, Safeguard};

/// A second copy of a request rebuilds a failed member, after a read has shown it as failed.
const RARE_SEEDS: [u64; 2] = [23_117, 72_453];
const RARE_FENCE_SEEDS: [(Driver, u64); 3] = [
    // The rival's request for the same count fails first, and ours then rebuilds the failed member.
    (Driver::Heat, 75_417),
    // A command gives up a request whose second copy is still on its way.
    (Driver::CapiHelm, 434_191),
    // A write of the maximum is lost, and an old read seems to confirm it.
    (Driver::ClusterApi, 697_095),
];
/// A drained node is uncordoned, and is faulty for long enough again within a minute.
const RARE_REPAIR_SEED: u64 = 28_051;
const LONGEST_SEARCH: u64 = 20_000;

fn histories_or(usual: u64) -> u64 {
    std::env::var("PLIMSOLL_HISTORIES").map_or(usual, |count| count.parse().unwrap())
}

/// Every driver, or the one that was asked for.
fn drivers() -> Vec<Driver> {
    match std::env::var("PLIMSOLL_DRIVER").as_deref() {
        Err(_) => vec![Driver::Heat, Driver::ClusterApi, Driver::CapiHelm],
        Ok("heat") => vec![Driver::Heat],
        Ok("cluster-api") => vec![Driver::ClusterApi],
        Ok("capi-helm") => vec![Driver::CapiHelm],
        Ok(other) => panic!("PLIMSOLL_DRIVER is {other}: use heat, cluster-api or capi-helm"),
    }
}

/// Which rule the history of this seed breaks, if any.
fn breach(seed: u64, setup: Setup) -> Option<String> {
    History::new(seed, setup, &mut Totals::default())
        .run()
        .err()
}

/// Runs the history of each seed, and panics with the transcript of the first that breaks a rule.
fn assert_all_hold(seeds: impl Iterator<Item = u64>, setup: Setup) -> Totals {
    let mut totals = Totals::default();
    let broken: Vec<_> = seeds
        .filter_map(|seed| Some((seed, History::new(seed, setup, &mut totals).run().err()?)))
        .take(10)
        .collect();

    if let Some((seed, _)) = broken.first() {
        let transcript = History::new(*seed, setup, &mut totals).transcript();
        panic!("{transcript}\n{setup:?}; the first seeds that break: {broken:#?}");
    }

    println!("{setup:?}\n    {totals:?}");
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
    for driver in drivers() {
        let count = histories_or(if driver == Driver::Heat { 1500 } else { 400 });
        let rare = RARE_SEEDS.into_iter().filter(|seed| *seed >= count);

        let totals = assert_all_hold(
            (0..count).chain(rare),
            Setup::of(driver, Writers::Controller),
        );

        assert!(totals.resizes > count * 2);
    }
}

#[test]
fn no_history_of_commands_does_either() {
    for driver in drivers() {
        let count = histories_or(if driver == Driver::Heat { 1500 } else { 300 });

        for writers in [Writers::Commands, Writers::Both] {
            let totals = assert_all_hold(0..count, Setup::of(driver, writers));

            assert!(totals.resizes > count * 2);
            assert!(totals.commands_resized > count / 2);
        }
    }
}

/// A history fails by itself if a healthy node goes without a rival, or if one that plimsoll had
/// seen goes behind the fence.
#[test]
fn the_fence_prevents_nine_tenths_of_the_losses_to_a_rival() {
    let count = histories_or(300);

    for driver in drivers() {
        let run = |has_rival, has_fence| {
            let setup = Setup {
                has_rival: Some(has_rival),
                has_fence,
                ..Setup::contest(driver)
            };
            assert_all_hold(0..count, setup)
        };
        let (alone, open, fenced) = (run(false, false), run(true, false), run(true, true));

        assert_eq!(alone.lost_to_a_rival(), 0);
        assert!(open.lost_to_a_rival() > 0);
        assert!(fenced.lost_to_a_rival() * 10 <= open.lost_to_a_rival());
        assert!(fenced.healthy_lost_to_a_rival() * 10 <= open.healthy_lost_to_a_rival());
    }
}

/// A request for another group takes the place of one whose second copy then rebuilds a failed member.
#[test]
fn a_request_is_outwaited_after_another_has_taken_its_place() {
    let setup = Setup {
        has_rival: Some(false),
        ..Setup::contest(Driver::Heat)
    };
    assert_eq!(breach(936_045, setup), None);
}

#[test]
fn the_fence_holds_in_rare_histories() {
    for (driver, seed) in RARE_FENCE_SEEDS {
        let setup = Setup {
            has_rival: Some(true),
            has_fence: true,
            ..Setup::contest(driver)
        };
        assert_eq!(breach(seed, setup), None);
    }
}

#[test]
fn each_safeguard_of_the_fence_is_needed() {
    let setup = Setup {
        has_rival: Some(true),
        has_fence: true,
        ..Setup::contest(Driver::Heat)
    };
    for safeguard in [
        Safeguard::OutwaitRivalBehindFence,
        Safeguard::RecallOwnersMax,
    ] {
        assert_needed(safeguard, 0, setup);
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
        (RepairOnlyVacant, 0),
        (Repair, 0),
    ] {
        assert_needed(
            safeguard,
            first_seed,
            Setup::of(Driver::Heat, Writers::Controller),
        );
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
        KnownBeforeChoosing,
    ] {
        assert_needed(safeguard, 0, Setup::of(Driver::Heat, Writers::Commands));
    }
}

#[test]
fn each_safeguard_for_cluster_api_is_needed() {
    use Safeguard::*;

    let setup = Setup {
        has_rival: Some(false),
        ..Setup::of(Driver::ClusterApi, Writers::Both)
    };
    for (safeguard, first_seed) in [
        (DriverLimits, 0),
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

#[test]
fn no_repair_takes_a_node_without_a_lasting_fault_and_each_ends() {
    let count = histories_or(400);
    for driver in drivers() {
        let rare = Some(RARE_REPAIR_SEED).filter(|seed| *seed >= count);
        let totals = assert_all_hold((0..count).chain(rare), Setup::with_repairs(driver));

        // capi-helm can remove a chosen node only through the management cluster.
        assert!(totals.faulty_removed > count / 20);
        assert!(totals.dead_removed > 0);
    }
}

#[test]
fn each_safeguard_of_repairs_is_needed() {
    use Safeguard::*;

    for safeguard in [
        FlapRestartsClock,
        OutageRestartsClock,
        StopWhenManyFail,
        DeliverFirst,
        OffBeforeRelease,
        GiveUpOnce,
        RememberMachines,
    ] {
        assert_needed(safeguard, 0, Setup::with_repairs(Driver::Heat));
    }
    assert_needed(
        RepairNamesVictims,
        0,
        Setup::with_repairs(Driver::ClusterApi),
    );
}
