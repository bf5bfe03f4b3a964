//! One pass's hold on a node and its record, and the ways to take a change back.

use super::options::ConvergeOptions;
use super::record::{Generation, GenerationVerdict, HeldProfile, NodeRecord};
use super::report::ConvergeReport;
use super::undo;
use crate::engine::Mode;
use crate::machine::Machine;
use crate::node::Profile;
use crate::{Failure, Reason};

/// A change to a node that ends either kept or undone, even across a crash.
pub(super) struct Transaction<'a> {
    pub machine: &'a mut dyn Machine,
    pub record: NodeRecord,
    pub options: ConvergeOptions<'a>,
}

impl<'a> Transaction<'a> {
    /// Loads the record, and finishes an undo that a crash cut short.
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

        if was_undoing && options.mode == Mode::Apply {
            transaction.undo()?;
        }
        Ok(transaction)
    }

    /// Undoes a profile that broke a program, and holds it back from later passes.
    pub fn reject(&mut self, profile: &Profile, cause: &Failure, done: &mut ConvergeReport) {
        if !self.record.worked_last_time(profile) {
            let fate = "waits for a new profile or `plimsoll apply --retry`";
            self.record.hold = Some(HeldProfile {
                profile: profile.clone(),
                why: rolled_back(fate, cause),
                instead: self.record.fallback_for(profile),
            });
        }
        let verdict = GenerationVerdict::RolledBack;
        self.add_generation(profile, verdict, Some(cause.clone()), done);

        let reported = match self.undo() {
            Ok(()) => rolled_back("the node works again", cause),
            Err(failure) => Failure::new(
                Reason::RollbackFailed,
                format!("{cause}\nand after putting the old files back, {failure}"),
            ),
        };
        done.replace_failure(cause, &reported);
    }

    /// Fails if the old state cannot be put back, or does not work either.
    pub fn undo(&mut self) -> Result<(), Failure> {
        let Some(log) = &mut self.record.pending else {
            return Ok(());
        };
        log.undoing = true;
        let log = log.clone();

        // On a full disk this cannot be saved, and the old files are all the more worth putting
        // back.
        self.save().ok();
        undo::restore(self.machine, &log, &self.options)?;

        self.record.pending = None;
        self.record.owned = log.owned;
        self.save()?;

        if log.passed.is_empty() {
            return Ok(());
        }
        let checker = self.options.health_checker();
        checker
            .wait_until_stable(self.machine, &log.passed)
            .map_err(|(_, failure)| failure)
    }

    /// Notes in the history what became of `profile`. It is not saved yet.
    pub fn add_generation(
        &mut self,
        profile: &Profile,
        verdict: GenerationVerdict,
        failure: Option<Failure>,
        done: &ConvergeReport,
    ) {
        self.record.add_generation(Generation {
            number: self.record.next_generation_number(),
            time: self.options.now,
            verdict,
            failure,
            changes: done.changes(),
            profile: profile.clone(),
        });
    }

    /// Durable once it returns.
    pub fn save(&mut self) -> Result<(), Failure> {
        self.record.save(self.machine, self.options.scope)
    }
}

fn rolled_back(fate: &str, cause: &Failure) -> Failure {
    let message = format!("the change was rolled back and {fate}, because {cause}");
    Failure::new(Reason::RolledBack, message)
}
