//! Drives the real controller step through seeded histories of late and lost requests, old reads,
//! repeated calls, a rival writer, a moving quota and crashes. `PLIMSOLL_HISTORIES` sets how many.
//! It assumes what the controller assumes: a request arrives, and a read catches up, within 25 s.

mod cloud;

use std::collections::VecDeque;

use jiff::Timestamp;

use self::cloud::{Basis, Call, Cloud, NAMES, Phase};
use super::safeguard::{SWITCHED_OFF, Safeguard};
use super::{Action, Cluster, Driver, Policy, Record, Resize, State, Status, instance_id};

const TICK: u64 = 5;
const MOST_TICKS_LATE: u32 = 5;
const FAULTY_TICKS: u32 = 36;
const CALM_TICK: u64 = 31;
const MOST_CALM_TICKS: u32 = 60;
/// A second copy of a request rebuilds a failed member, after a read has shown it as failed.
const RARE_SEEDS: [u64; 2] = [23_117, 72_453];

/// SplitMix64.
pub struct Dice(u64);

impl Dice {
    pub fn below(&mut self, bound: u32) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % u64::from(bound)) as u32
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.below(odds) == 0
    }
}

#[derive(Debug, Default)]
struct Totals {
    resizes: u64,
    /// Healthy nodes lost because the rival wrote between our read and the start of our request.
    lost_to_a_later_write: u64,
    /// Those lost because its earlier write still waited in Heat's queue, with a count that matched the members.
    lost_to_a_queued_write: u64,
}

struct History<'a> {
    dice: Dice,
    now: u64,
    cloud: Cloud,
    /// The cloud at earlier ticks, newest first.
    past: VecDeque<Cloud>,
    wire: Vec<Call>,
    record: Record,
    /// The controller's last read, which a crash forgets.
    cache: Option<Cluster>,
    /// Instance ids that the autoscaler has been told, however long ago.
    known: Vec<(usize, String)>,
    /// Servers that somebody asked to have removed.
    doomed: Vec<u32>,
    has_rival: bool,
    is_calm: bool,
    log: Option<Vec<String>>,
    totals: &'a mut Totals,
}

type Verdict = Result<(), String>;

impl History<'_> {
    fn run(&mut self) -> Verdict {
        for _ in 0..FAULTY_TICKS {
            self.disturb();
            self.tick(TICK)?;
        }
        (self.is_calm, self.cloud.limit, self.cloud.quota_reads) = (true, 1000, true);
        self.settle()?;
        let before = self.cloud.pools[0].count(Phase::Active);
        self.call(0, |record, cluster, group, now| {
            record.increase(cluster, group, 1, now)
        });
        self.settle()?;
        if self.cloud.pools[0].count(Phase::Active) == before + 1 {
            Ok(())
        } else {
            Err("the group is wedged".into())
        }
    }

    fn settle(&mut self) -> Verdict {
        for _ in 0..MOST_CALM_TICKS {
            self.tick(CALM_TICK)?;
            let is_whole = |pool: &cloud::Pool| {
                let is_over = pool.status == Status::Complete
                    || (pool.status == Status::Failed && self.cloud.driver != Driver::Heat);
                is_over
                    && pool.count(Phase::Active) == pool.node_count
                    && pool.machines.len() == pool.node_count as usize
            };
            if self.wire.is_empty()
                && !self.record.is_busy()
                && self.cloud.pools.iter().all(is_whole)
            {
                self.control(&self.cloud.clone())?;
                return Ok(());
            }
        }
        Err("it does not converge".into())
    }

    fn disturb(&mut self) {
        let (group, nodes) = (self.dice.below(2) as usize, 1 + self.dice.below(3));
        match self.dice.below(24) {
            0 => self.cloud.limit = (self.cloud.limit + self.dice.below(7)).saturating_sub(3),
            1 => self.cloud.quota_reads = !self.cloud.quota_reads || !self.dice.one_in(3),
            2 => self.cloud.pools[group]
                .machines
                .iter_mut()
                .take(1)
                .for_each(|machine| machine.is_flaky ^= true),
            3 | 4 if self.has_rival => self.rival(group),
            5..=8 => self.call(group, |record, cluster, group, now| {
                record.increase(cluster, group, nodes, now)
            }),
            9 => self.call(group, |record, cluster, group, now| {
                record.decrease(cluster, group, nodes, now)
            }),
            10..=14 => (0..nodes).for_each(|_| self.delete()),
            _ => {}
        }
    }

    /// Somebody with the `openstack` client, who may name a member.
    fn rival(&mut self, group: usize) {
        let pool = &self.cloud.pools[group];
        let count = (pool.node_count + self.dice.below(5)).saturating_sub(2);
        let victim = pool.staying().nth(self.dice.below(12) as usize);
        self.doomed
            .extend(victim.and_then(|machine| machine.server));
        let names = Vec::from_iter(victim.and_then(|machine| self.cloud.name_of(machine)));
        self.wire.push(Call {
            group,
            count,
            names,
            due: self.now,
            basis: None,
        });
    }

    fn delete(&mut self) {
        if let Some(cluster) = &self.cache {
            let group = self.dice.below(2) as usize;
            let members = &cluster.groups[group].members;
            let failed = members
                .iter()
                .find(|member| member.state == State::Failed)
                .filter(|_| self.dice.one_in(2));
            let chosen = failed.or(members.get(self.dice.below(6) as usize));
            self.known
                .extend(chosen.map(|member| (group, instance_id(&cluster.groups[group], member))));
        }
        let pick = self
            .known
            .len()
            .saturating_sub(1 + self.dice.below(3) as usize);
        let Some((group, id)) = self.known.get(pick).cloned() else {
            return;
        };
        let mut named = None;
        self.call(group, |record, cluster, group, now| {
            record.delete(cluster, group, &[("", &id)], now)?;
            // A member may have got its server since the autoscaler learnt its name.
            let last = id.rsplit('/').next().unwrap();
            let building = group
                .member(last)
                .and_then(|member| member.server_id.as_deref());
            named = if id.starts_with("openstack") {
                Some(last)
            } else {
                building
            }
            .map(|it| it.parse::<u32>().unwrap());
            Ok(())
        });
        self.doomed.extend(named);
    }

    fn call(
        &mut self,
        group: usize,
        place: impl FnOnce(
            &mut Record,
            &Cluster,
            &super::Group,
            Timestamp,
        ) -> Result<(), crate::Failure>,
    ) {
        let Some(cluster) = self
            .cache
            .clone()
            .map(|cluster| self.record.foresee(cluster))
        else {
            return;
        };
        let time = self.time();
        let answer = place(&mut self.record, &cluster, &cluster.groups[group], time);
        self.say(|it| {
            format!(
                "call: {:?}",
                answer
                    .map(|()| it.record.orders.back().map(|order| &order.change))
                    .map_err(|no| no.reason)
            )
        });
    }

    fn tick(&mut self, seconds: u64) -> Verdict {
        self.now += seconds;
        for call in self
            .wire
            .extract_if(.., |call| call.due <= self.now)
            .collect::<Vec<_>>()
        {
            self.say(|_| format!("Magnum takes {call:?}"));
            self.cloud.accept(call, self.now, &mut self.dice);
            self.start_due()?;
        }
        self.start_due()?;
        self.cloud.work(self.now, self.is_calm, &mut self.dice);
        self.past.truncate(MOST_TICKS_LATE as usize);
        self.past.push_front(self.cloud.clone());
        let age = if !self.is_calm && self.dice.one_in(4) {
            self.dice.below(self.past.len() as u32)
        } else {
            0
        };
        let past = std::mem::take(&mut self.past);
        let verdict = self.control(&past[age as usize]);
        self.past = past;
        verdict
    }

    fn start_due(&mut self) -> Verdict {
        for group in 0..NAMES.len() {
            let Some(call) = self.cloud.pools[group]
                .queued
                .take_if(|call| call.due <= self.now)
            else {
                continue;
            };
            let killed = self.cloud.start(&call, &mut self.dice);
            self.say(|_| format!("the driver starts {call:?}"));
            let Some(basis) = &call.basis else { continue };
            for machine in killed {
                let was_named = self.doomed.contains(&machine.server.unwrap())
                    || (self.cloud.driver == Driver::Heat
                        && basis.unbuilt.contains(&machine.index));
                match self.cloud.pools[group].rival {
                    _ if was_named => {}
                    rival if rival == basis.rival => {
                        return Err(format!("a healthy node was removed: {machine:?}"));
                    }
                    rival if rival.arrived > basis.rival.arrived => {
                        self.totals.lost_to_a_later_write += 1
                    }
                    _ => self.totals.lost_to_a_queued_write += 1,
                }
            }
        }
        Ok(())
    }

    fn control(&mut self, seen: &Cloud) -> Verdict {
        let (mut cluster, policy, time) = (seen.read(), Policy::default(), self.time());
        let crash = if self.is_calm { 2 } else { self.dice.below(24) };
        let stored = (crash == 0).then(|| self.record.clone());
        self.record.inform(&mut cluster, &policy, time);
        let step = self.record.step(&cluster, &policy, time);
        self.say(|_| {
            format!(
                "read {} | {} {:?}",
                seen.pools[0],
                seen.pools[1],
                step.decisions
                    .iter()
                    .map(|it| &it.message)
                    .collect::<Vec<_>>()
            )
        });
        self.record.decisions.clear();
        self.cache = Some(cluster).filter(|_| crash > 1);
        match (stored, step.action) {
            (Some(stored), _) => self.record = stored,
            (None, Some(Action::Resize { group, resize })) if crash > 1 => {
                return self.send(seen, &group, &resize);
            }
            _ => {}
        }
        Ok(())
    }

    fn send(&mut self, seen: &Cloud, name: &str, resize: &Resize) -> Verdict {
        self.totals.resizes += 1;
        let group = NAMES.iter().position(|known| *known == name).unwrap();
        let names: Vec<u32> = resize
            .remove
            .iter()
            .map(|victim| victim.id.parse().unwrap())
            .collect();
        let pool = &seen.pools[group];
        let is_named = |machine: &cloud::Machine| {
            seen.name_of(machine)
                .is_some_and(|name| names.contains(&name))
        };
        let kept = pool
            .staying()
            .filter(|machine| machine.phase != Phase::Failed && !is_named(machine))
            .count() as u32;
        let new = resize
            .count
            .saturating_sub(kept + pool.owed() - pool.count(Phase::Ordered));
        let room = seen
            .limit
            .saturating_sub(seen.servers() + seen.pools.iter().map(cloud::Pool::owed).sum::<u32>());
        let grows = resize.count >= pool.staying().count() as u32;
        if new > 0 && if seen.quota_reads { new > room } else { grows } {
            return Err(format!("a request went beyond known quota: {resize:?}"));
        }
        let unbuilt = pool
            .machines
            .iter()
            .filter(|it| is_named(it) && it.phase == Phase::Ordered)
            .map(|it| it.index)
            .collect();
        let basis = Some(Basis {
            rival: pool.rival,
            unbuilt,
        });
        let late = if !self.is_calm && self.dice.one_in(2) {
            self.dice.below(MOST_TICKS_LATE + 1)
        } else {
            0
        };
        let call = Call {
            group,
            count: resize.count,
            names,
            due: self.now + u64::from(late) * TICK,
            basis,
        };
        let copies = if self.is_calm {
            1
        } else {
            [0, 2, 1, 1, 1, 1, 1, 1][self.dice.below(8) as usize]
        };
        self.wire.extend(std::iter::repeat_n(call, copies));
        Ok(())
    }

    fn time(&self) -> Timestamp {
        Timestamp::from_second(self.now as i64).unwrap()
    }

    fn say(&mut self, line: impl FnOnce(&Self) -> String) {
        if let Some(mut log) = self.log.take() {
            log.push(format!("{:4} {}", self.now, line(self)));
            self.log = Some(log);
        }
    }
}

fn live(
    seed: u64,
    totals: &mut Totals,
    log: Option<Vec<String>>,
) -> Result<(), (String, Vec<String>)> {
    let mut dice = Dice(seed);
    let driver = [
        Driver::Heat,
        Driver::Heat,
        Driver::ClusterApi,
        Driver::CapiHelm,
    ][dice.below(4) as usize];
    let (cloud, has_rival) = (Cloud::new(driver, &mut dice), dice.one_in(2));
    let (past, wire, record, known, doomed) = Default::default();
    let mut history = History {
        dice,
        now: 0,
        cloud,
        past,
        wire,
        record,
        cache: None,
        known,
        doomed,
        has_rival,
        is_calm: false,
        log,
        totals,
    };
    history.run().map_err(|broken| {
        (
            format!("seed {seed}, {driver:?}: {broken}"),
            history.log.unwrap_or_default(),
        )
    })
}

#[test]
fn no_history_loses_a_healthy_node_exceeds_quota_or_wedges() {
    let histories =
        std::env::var("PLIMSOLL_HISTORIES").map_or(3000, |count| count.parse().unwrap());
    let mut totals = Totals::default();
    let seeds = (0..histories).chain(RARE_SEEDS.into_iter().filter(|seed| *seed >= histories));
    let broken_seeds: Vec<u64> = seeds
        .filter(|seed| live(*seed, &mut totals, None).is_err())
        .take(10)
        .collect();
    if let Some(&seed) = broken_seeds.first() {
        let (broken, log) = live(seed, &mut totals, Some(Vec::new())).unwrap_err();
        panic!(
            "{}\n{broken}\nthe first seeds that break: {broken_seeds:?}",
            log.join("\n")
        );
    }
    println!("{histories} histories: {totals:?}");
    assert!(totals.resizes > histories * 2);
}

#[test]
fn each_safeguard_is_needed() {
    use Safeguard::*;
    // One needs a history so rare that its search starts at a known seed. A change to the model moves it.
    for (safeguard, first_seed) in [
        (OneRequestAtATime, 0),
        (OutwaitRepeats, 0),
        (DistrustOlderRead, 0),
        (IgnoreOlderRevision, 85_193),
        (AwaitOtherWriter, 0),
        (DebitOrdered, 0),
        (RecheckQuota, 0),
        (RecheckBeforeRepeat, 0),
        (SameServer, 0),
        (DriverLimits, 0),
        (RepairOnlyVacant, 0),
        (Repair, 0),
    ] {
        SWITCHED_OFF.set(Some(safeguard));
        let mut seeds = first_seed..first_seed + 200_000;
        let broken =
            seeds.find_map(|seed| Some((seed, live(seed, &mut Totals::default(), None).err()?.0)));
        let (seed, broken) =
            broken.unwrap_or_else(|| panic!("nothing breaks without {safeguard:?}"));
        SWITCHED_OFF.set(None);
        assert!(
            live(seed, &mut Totals::default(), None).is_ok(),
            "{broken}, even with {safeguard:?}"
        );
        println!("without {safeguard:?}: {broken}");
    }
}
