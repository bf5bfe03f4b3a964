//! One pass's hold on a node and its record, and the ways to take a change back.

use std::time::Duration;

use super::health::HoldStart;
use super::options::ConvergeOptions;
use super::pod::PodResult;
use super::record::{Generation, GenerationVerdict, HeldProfile, NodeRecord, generation_name};
use super::report::ConvergeReport;
use super::undo::{self, Undone};
use crate::engine::Mode;
use crate::machine::{Machine, StepLabel};
use crate::node::Profile;
use crate::node::effective::NodeConfig;
use crate::node::profile::remove_emptied_directories;
use crate::node::programs::collect_unused;
use crate::{Failure, Reason};

/// What becomes of a profile that is held back.
pub(super) const WAITS_FOR_RETRY: &str = "waits for a new profile or `plimsoll apply --retry`";

/// A change to a node that ends either kept or undone, even across a crash.
pub(super) struct Transaction<'a> {
    pub machine: &'a mut dyn Machine,
    pub record: NodeRecord,
    pub options: ConvergeOptions<'a>,
}

impl<'a> Transaction<'a> {
    /// Loads the record, removes a pod that a crash left, and finishes an undo that one cut short.
    pub fn resume(
        machine: &'a mut dyn Machine,
        options: ConvergeOptions<'a>,
    ) -> Result<Self, Failure> {
        let record = NodeRecord::load(machine, options.scope)?;
        let was_undoing = record.pending.as_ref().is_some_and(|log| log.undoing);
        let mut transaction = Self {
            machine,
            record,
            options,
        };

        if options.mode == Mode::Apply {
            // A runtime that is down must not keep the pass from repairing it.
            transaction.remove_pod().ok();
            if was_undoing {
                transaction.undo()?;
            }
        }
        Ok(transaction)
    }

    /// Undoes a profile that broke the node, and holds it back from later passes.
    pub fn reject(&mut self, profile: &Profile, cause: &Failure, done: &mut ConvergeReport) {
        if !self.record.worked_last_time(profile) {
            self.record.hold = Some(HeldProfile {
                profile: profile.clone(),
                why: rolled_back(WAITS_FOR_RETRY, cause),
                instead: self.record.fallback_for(profile),
            });
        }
        let verdict = GenerationVerdict::RolledBack;
        self.add_generation(profile, verdict, Some(cause.clone()), done);

        let mut undone = Undone::default();
        let needs_pod = cause.reason == Reason::PodDoesNotStart;
        let reported = match self.undo_and_verify(needs_pod, &mut undone) {
            Ok(()) => rolled_back("the node works again", cause),
            Err(failure) => Failure::new(
                Reason::RollbackFailed,
                format!("{cause}\nand after putting the old files back, {failure}"),
            ),
        };
        done.replace_failure(cause, &reported);
        done.add_undo(&undone);
    }

    /// Fails if the old state cannot be put back, or does not work either.
    pub fn undo(&mut self) -> Result<(), Failure> {
        self.undo_and_verify(false, &mut Undone::default())
    }

    /// As [`Self::undo`]. With `needs_pod`, the old state works only if a pod starts on it.
    pub fn undo_and_verify(&mut self, needs_pod: bool, undone: &mut Undone) -> Result<(), Failure> {
        let Some(log) = &mut self.record.pending else {
            return Ok(());
        };
        log.undoing = true;
        let log = log.clone();

        // On a full disk this cannot be saved, and the old files are all the more worth putting
        // back.
        self.save().ok();
        if let Err(failure) = undo::restore(self.machine, &log, &self.options, undone) {
            if let Some(log) = &mut self.record.pending {
                log.is_stuck = true;
            }
            self.save().ok();
            return Err(failure);
        }

        self.record.pending = None;
        self.record.owned = log.owned;
        self.save()?;

        // The runtime may have been unable to remove it under the change.
        self.remove_pod().ok();
        if log.passed.is_empty() {
            return Ok(());
        }

        let checker = self.options.health_checker();
        let answers = checker.wait_for_all(self.machine, &log.passed);
        answers.map_err(|(_, failure)| failure)?;

        let hold = HoldStart::now(self.machine, &log.passed);
        if needs_pod {
            let node = NodeConfig::read(self.machine, self.options.versions)?;
            if let PodResult::Failed(failure) = self.prove(&node, &[], log.pod.as_ref()) {
                return Err(failure);
            }
        }
        let stability = checker.finish_hold(self.machine, &log.passed, hold);
        stability.map_err(|(_, failure)| failure)
    }

    /// Notes in the history what became of `profile`, and says whether that is a new generation. It
    /// is not saved yet.
    pub fn add_generation(
        &mut self,
        profile: &Profile,
        verdict: GenerationVerdict,
        failure: Option<Failure>,
        done: &ConvergeReport,
    ) -> bool {
        self.record.add_generation(Generation {
            number: self.record.next_generation_number(),
            time: self.options.now,
            verdict,
            failure,
            changes: done.changes(),
            profile: profile.clone(),
            name: Some(generation_name(profile)),
            settings: done.settings(),
            proof: done.proof.clone(),
            boot_proof: None,
            repairs: Vec::new(),
            restores: None,
        })
    }

    /// Ends the pass. The undo of a change that is still open may need its directories.
    pub fn finish(self, done: ConvergeReport) -> ConvergeReport {
        if self.options.mode == Mode::Apply && self.record.pending.is_none() {
            // What cannot be removed now stays in its record, for the next pass.
            remove_emptied_directories(self.machine).ok();
            collect_unused(self.machine).ok();
        }
        done.finished()
    }

    /// Waits at `step` for the pass to be told to stop.
    pub fn is_stopped_within(&mut self, limit: Duration, step: &StepLabel) -> bool {
        let until = self.machine.elapsed() + limit;
        while self.machine.step_begins(0, 1, step) {
            if self.machine.elapsed() >= until {
                return false;
            }
            self.machine.sleep(Duration::from_secs(1));
        }
        true
    }

    /// Durable once it returns.
    pub fn save(&mut self) -> Result<(), Failure> {
        self.record.save(self.machine, self.options.scope)
    }
}

/// `fate` says what became of the node, or of the profile.
pub(super) fn rolled_back(fate: &str, cause: &Failure) -> Failure {
    let message = format!("the change was rolled back and {fate}, because {cause}");
    Failure::new(Reason::RolledBack, message)
}
