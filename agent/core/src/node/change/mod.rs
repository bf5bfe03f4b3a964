//! Changes a node so that the change cannot take it down: checked before, verified after, and undone
//! if something that worked has stopped. A profile that is refused or undone is not tried again, and
//! the node is kept at its last good one until the profile changes.

mod attempt;
mod guard;
mod health;
mod live_restore;
mod record;
#[cfg(test)]
mod tests;
mod undo;

use std::path::PathBuf;

use jiff::Timestamp;

pub use health::{DockerStatus, Prober, Timing};
pub use record::{Generation, History, Verdict};

use self::attempt::Ending;
use self::health::Doctor;
use self::record::{Hold, Record};
use super::profile::{Consent, label};
use super::{Facts, Finding, Profile, Scope, Versions};
use crate::engine::{Graph, Mode, Outcome, Report, StepReport};
use crate::machine::Machine;
use crate::systemd::UnitName;
use crate::{Failure, Reason};

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub scope: Scope,
    pub mode: Mode,
    pub facts: Facts<'a>,
    /// Those not given are asked of the programs.
    pub versions: Versions,
    pub prober: &'a dyn Prober,
    pub timing: Timing,
    /// Allows the changes that need a drained node.
    pub drained: bool,
    /// Tries a profile again that was rolled back.
    pub retry: bool,
    pub now: Timestamp,
}

impl<'a> Options<'a> {
    fn doctor(&self) -> Doctor<'a> {
        Doctor {
            prober: self.prober,
            timing: self.timing,
        }
    }

    fn consent(&self) -> Consent {
        if self.drained {
            Consent::Drained
        } else {
            Consent::None
        }
    }
}

#[derive(Default)]
pub struct Converged {
    pub report: Report,
    pub warnings: Vec<Finding>,
    /// What to watch for drift.
    pub files: Vec<PathBuf>,
    pub units: Vec<UnitName>,
    /// These ran as a graph of their own, and join the report at the end.
    packages: Vec<StepReport>,
}

impl Converged {
    fn refuse(&mut self, failures: Vec<Failure>) -> Ending {
        for (number, failure) in (1..).zip(failures) {
            let name = format!("{}-{number}", failure.reason);
            self.report.steps.push(StepReport::failed(
                label("check", "node.checked", &name),
                failure,
            ));
        }
        Ending::Refused
    }

    pub fn manages(&mut self, graph: &Graph) {
        self.files = graph
            .resources()
            .filter_map(|resource| Some(resource.path()?.to_owned()))
            .collect();
        self.units = graph
            .resources()
            .filter_map(|resource| Some(resource.unit()?.0.clone()))
            .collect();
        self.units.sort();
        self.units.dedup();
    }

    fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.report
            .steps
            .iter()
            .filter_map(|step| match &step.outcome {
                Outcome::Failed(failure) => Some(failure),
                _ => None,
            })
    }
}

pub fn converge(
    machine: &mut dyn Machine,
    profile: &Profile,
    options: Options<'_>,
) -> Result<Converged, Failure> {
    let mut change = Change::resume(machine, options)?;
    change
        .record
        .hold
        .take_if(|hold| hold.profile != *profile || options.retry);
    let mut done = Converged::default();
    if let Some(Hold { why, instead, .. }) = change.record.hold.clone() {
        change.keep_at(instead.as_ref(), &mut done)?;
        done.report.steps.push(StepReport::failed(
            label("profile", "node.configured", "profile"),
            why,
        ));
        return Ok(done.finished());
    }
    match change.attempt(profile, &mut done)? {
        Ending::Applied => {}
        Ending::RolledBack(failure) => change.reject(profile, &failure, &mut done)?,
        Ending::Refused => {
            let last_good = change
                .record
                .last_good()
                .map(|good| good.profile.clone())
                .filter(|good| good != profile);
            let mut kept = Converged::default();
            if change.keep_at(last_good.as_ref(), &mut kept)? {
                kept.report.steps.append(&mut done.report.steps);
                done = Converged {
                    packages: done.packages,
                    ..kept
                };
            }
        }
    }
    Ok(done.finished())
}

/// Goes back to an earlier good generation, by default the one before the current, and stays there
/// until `profile`, the one that is declared now, changes.
pub fn roll_back(
    machine: &mut dyn Machine,
    profile: &Profile,
    to: Option<u64>,
    options: Options<'_>,
) -> Result<Converged, Failure> {
    let History {
        generations,
        current,
    } = History::load(machine)?;
    let in_force = generations
        .iter()
        .find(|generation| Some(generation.number) == current)
        .map(|generation| &generation.profile);
    let is_wanted = |found: &&Generation| {
        to.map_or(
            Some(found.number) < current && Some(&found.profile) != in_force,
            |number| found.number == number,
        )
    };
    let target = generations
        .iter()
        .filter(|found| found.verdict == Verdict::Good)
        .rfind(is_wanted);
    let target = target.ok_or_else(|| {
        Failure::new(
            Reason::NoSuchGeneration,
            "there is no such good generation to go back to; see `plimsoll history`",
        )
    })?;
    let mut change = Change::resume(machine, options)?;
    let message = format!(
        "`plimsoll rollback` holds this node at generation {}; change the profile, or run `plimsoll apply --retry`",
        target.number
    );
    let hold = Hold {
        profile: profile.clone(),
        why: Failure::new(Reason::RolledBack, message),
        instead: Some(target.profile.clone()),
    };
    let earlier = std::mem::replace(
        &mut change.record.hold,
        Some(hold).filter(|_| target.profile != *profile),
    );
    let mut done = Converged::default();
    if let Ending::RolledBack(_) = change.attempt(&target.profile, &mut done)? {
        change.record.hold = earlier;
        change.undo()?;
    }
    Ok(done.finished())
}

impl Converged {
    fn finished(mut self) -> Self {
        self.report.steps.append(&mut self.packages);
        self
    }
}

struct Change<'a> {
    machine: &'a mut dyn Machine,
    record: Record,
    options: Options<'a>,
}

impl<'a> Change<'a> {
    /// Finishes an undo that a crash cut short.
    fn resume(machine: &'a mut dyn Machine, options: Options<'a>) -> Result<Self, Failure> {
        let mut change = Self {
            record: Record::load(machine, options.scope)?,
            machine,
            options,
        };
        if options.mode == Mode::Apply
            && change
                .record
                .pending
                .as_ref()
                .is_some_and(|pending| pending.undoing)
        {
            change.undo()?;
        }
        Ok(change)
    }

    /// Repairs drift from a profile that is known to be good. Says whether it could.
    fn keep_at(
        &mut self,
        profile: Option<&Profile>,
        done: &mut Converged,
    ) -> Result<bool, Failure> {
        let Some(profile) = profile else {
            return Ok(false);
        };
        let ending = self.attempt(profile, done)?;
        if matches!(ending, Ending::RolledBack(_)) {
            self.record
                .hold
                .iter_mut()
                .for_each(|hold| hold.instead = None);
            self.undo()?;
        }
        Ok(!matches!(ending, Ending::Refused))
    }

    fn reject(
        &mut self,
        profile: &Profile,
        cause: &Failure,
        done: &mut Converged,
    ) -> Result<(), Failure> {
        let why = |fate: &str| {
            Failure::new(
                Reason::RolledBack,
                format!("the change was rolled back{fate}, because {cause}"),
            )
        };
        if !self.record.is_in_good_standing(profile) {
            let instead = self
                .record
                .last_good()
                .map(|good| good.profile.clone())
                .filter(|good| good != profile);
            let held = why(" and waits for a new profile or `plimsoll apply --retry`");
            self.record.hold = Some(Hold {
                profile: profile.clone(),
                why: held,
                instead,
            });
        }
        self.record
            .note(self.generation(profile, Verdict::RolledBack, Some(cause.clone()), done));
        let told = match self.undo() {
            Ok(()) => why(" and the node works again"),
            Err(failure) => Failure::new(
                Reason::RollbackFailed,
                format!("{cause}\nand after putting the old files back, {failure}"),
            ),
        };
        for step in done
            .report
            .steps
            .iter_mut()
            .filter(|step| step.outcome == Outcome::Failed(cause.clone()))
        {
            *step = StepReport::failed(step.label.clone(), told.clone());
        }
        Ok(())
    }

    /// Fails if the old state cannot be put back, or does not work either.
    fn undo(&mut self) -> Result<(), Failure> {
        let Some(pending) = &mut self.record.pending else {
            return Ok(());
        };
        pending.undoing = true;
        let pending = pending.clone();
        // On a full disk this cannot be saved, and the old files are all the more worth putting back.
        self.save().ok();
        undo::restore(self.machine, &pending, self.options.doctor())?;
        (self.record.pending, self.record.owned) = (None, pending.owned);
        self.save()?;
        if pending.passed.is_empty() {
            return Ok(());
        }
        self.options
            .doctor()
            .hold(self.machine, &pending.passed)
            .map_err(|(_, failure)| failure)
    }

    fn save(&mut self) -> Result<(), Failure> {
        self.record.save(self.machine, self.options.scope)
    }
}
