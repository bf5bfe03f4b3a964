//! Proves a change again at the first boot after it. A configuration can work only because of what
//! its forerunner left in the kernel or in `/run`.
//!
//! Much else can be wrong after a boot, so a generation is blamed only if its API server answers, it
//! keeps failing for the whole timeout and after a restart, and an earlier generation then works in
//! its place.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::attempt::AttemptOutcome;
use super::pod::{PodNetwork, PodResult};
use super::probe::Probes;
use super::proof::{Proof, ProofOutcome};
use super::record::{GenerationVerdict, HeldProfile};
use super::report::ConvergeReport;
use super::room::Cluster;
use super::transaction::{Transaction, WAITS_FOR_RETRY, rolled_back};
use crate::engine::{Mode, StepReport};
use crate::machine::{Action, Machine, Verb};
use crate::node::effective::NodeConfig;
use crate::node::profile::label;
use crate::node::{Component, Profile, ProfileScope};
use crate::{Failure, Reason};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// The changes that no boot has proved yet. It is stored in the node's record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Unbooted {
    /// The boot in which the last of them was made.
    boot_id: String,
    /// The number of the first.
    since: u64,
    /// The programs that answered after the last.
    programs: Probes,
    /// A pod started on the pod network after one that was to the runtime's CNI settings.
    needs_network: bool,
    /// A pod did not start after the last, so no pod can speak against it.
    pods_were_broken: bool,
}

impl Transaction<'_> {
    /// Notes that the generation that was just added has yet to boot. It is not saved yet.
    pub fn await_boot(&mut self, programs: &Probes, needs_network: bool) {
        let (ProfileScope::Node, Some(boot_id)) = (self.options.scope, self.boot_id()) else {
            return;
        };
        let Some(added) = self.record.generations.last() else {
            return;
        };

        let earlier = self.record.unbooted.take();
        let outcome = added.proof.as_ref().map(|proof| proof.outcome);
        self.record.unbooted = Some(Unbooted {
            boot_id,
            since: earlier.as_ref().map_or(added.number, |it| it.since),
            programs: programs.clone(),
            needs_network: needs_network || earlier.is_some_and(|it| it.needs_network),
            pods_were_broken: outcome == Some(ProofOutcome::Failed),
        });
    }

    /// If this is the first boot after a change, proves it or rolls it back. `done` is the pass so
    /// far, which has repaired any drift and started the programs.
    pub fn prove_boot(
        &mut self,
        declared: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<(), Failure> {
        let is_cancelled = done.failures().any(|it| it.reason == Reason::Cancelled);
        let Some(unbooted) = self.boot_to_prove().filter(|_| !is_cancelled) else {
            return Ok(());
        };

        let node = NodeConfig::read(self.machine, self.options.versions)?;
        let prober = self.options.prober;
        let was_silent = Cluster::ask(self.machine, &node, prober).is_silent();
        let mut result = self.try_node(&node, &unbooted, !was_silent);

        if let PodResult::Failed(_) = result {
            if was_silent || Cluster::ask(self.machine, &node, prober).is_silent() {
                // A later pass tries again, when the rest of the site is up.
                let why = "the node does not work, and its API server does not answer either";
                self.note_boot(&PodResult::NotTried(why.into()));
                return self.save();
            }

            // Going back restarts programs too, and must not get the credit for what that cures.
            self.restart(&unbooted.programs);
            result = self.try_node(&node, &unbooted, false);
        }
        if let PodResult::Failed(cause) = &result
            && self.step_back(declared, &unbooted, cause, done)?
        {
            return self.save();
        }

        self.note_boot(&result);
        self.record.unbooted = None;
        self.save()
    }

    /// Why the programs do not work, if this is the first boot after a change. It does not wait.
    pub fn boot_failure(&self) -> Option<Failure> {
        let programs = self.boot_to_prove()?.programs;
        let checker = self.options.health_checker();
        let (_, failure) = checker.check_all_once(self.machine, &programs).err()?;
        Some(after_boot(&failure))
    }

    pub fn boot_to_prove(&self) -> Option<Unbooted> {
        let unbooted = self.record.unbooted.as_ref()?;
        let is_due = self.options.mode == Mode::Apply
            && self.record.pending.is_none()
            && self.record.reboot.is_none()
            && self.boot_id()? != unbooted.boot_id;
        is_due.then(|| unbooted.clone())
    }

    pub fn boot_id(&self) -> Option<String> {
        boot_id(self.machine)
    }

    /// All but dockerd, whose containers could stop with it. A failure shows in the try that follows.
    fn restart(&mut self, programs: &Probes) {
        for component in programs.keys().filter(|it| **it != Component::Docker) {
            let (verb, unit) = (Verb::Restart, component.unit());
            self.machine.perform(&Action::Control { verb, unit }).ok();
        }
    }

    /// The programs, and then a pod. Just after a boot a program may exit a few times before the
    /// network or a disk is there, so a `patient` try goes on for the whole timeout.
    fn try_node(&mut self, node: &NodeConfig, unbooted: &Unbooted, patient: bool) -> PodResult {
        let checker = self.options.health_checker();
        let health = if patient {
            checker.wait_out_failures(self.machine, &unbooted.programs)
        } else {
            checker.wait_until_stable(self.machine, &unbooted.programs)
        };

        match health {
            Ok(()) => self.try_pod_after_boot(node, unbooted, patient),
            Err((_, failure)) => PodResult::Failed(failure),
        }
    }

    /// The pod network comes up with the pods of its own plugin, which can take any time. So it is
    /// required only of a change to the CNI settings.
    fn try_pod_after_boot(
        &mut self,
        node: &NodeConfig,
        unbooted: &Unbooted,
        patient: bool,
    ) -> PodResult {
        if unbooted.pods_were_broken {
            return PodResult::NotTried("none started before the boot".into());
        }

        let result = match self.find_site(node, &[]) {
            Err(why) => why.into(),
            Ok(site) if unbooted.needs_network && site.has_image && !site.cluster.is_silent() => {
                self.try_pod(&site, PodNetwork::Pod, patient)
            }
            Ok(site) => self.try_any_network(&site, patient),
        };

        self.remove_pod().ok();
        result
    }

    /// Goes back one generation at a time until one works, and says whether one did. If none does,
    /// the node is put back as it was, and the pass fails.
    fn step_back(
        &mut self,
        declared: &Profile,
        unbooted: &Unbooted,
        cause: &Failure,
        done: &mut ConvergeReport,
    ) -> Result<bool, Failure> {
        let cause = after_boot(cause);
        let history = self.record.generations.clone();
        let hold = self.record.hold.clone();
        let Some(in_force) = self.record.profile_in_force().cloned() else {
            return Ok(false);
        };

        let mut failed = in_force.clone();
        let mut has_stepped = false;
        let mut verdict = "no earlier generation does better";
        for earlier in self.record.ways_back(&in_force, unbooted.since) {
            // Both reach the disk with the first write, so a crash does not bring the failure back.
            self.record.condemn(&failed, unbooted.since, &cause);
            self.hold_at(&earlier, declared, &cause);

            let mut repair = ConvergeReport::default();
            has_stepped = true;
            if self.works_in_its_place(&earlier, unbooted, &cause, &mut repair)? {
                self.await_next_boot(&earlier, unbooted);

                let step = label("verify", "node.verified", "boot");
                let failure = rolled_back("the node works again", &cause);
                repair.report.steps.push(StepReport::failed(step, failure));
                *done = repair;
                return Ok(true);
            }

            if repair.failures().any(|it| it.reason == Reason::NeedsDrain) {
                verdict = "going back needs a drain, and then `plimsoll rollback --drained`";
            }
            failed = earlier;
        }

        if has_stepped {
            self.record.generations = history;
            self.record.hold = hold;
            self.keep_at(Some(&in_force), &mut ConvergeReport::default())?;
        }

        let step = label("verify", "node.verified", "boot");
        let failure = Failure::new(cause.reason.clone(), format!("{cause}; {verdict}"));
        done.report.steps.push(StepReport::failed(step, failure));
        Ok(false)
    }

    /// Keeps `declared` from being applied again, if it is one of those that failed.
    fn hold_at(&mut self, earlier: &Profile, declared: &Profile, cause: &Failure) {
        if let Some(held) = &mut self.record.hold {
            held.instead = Some(earlier.clone());
        } else if self.record.last_verdict(declared) == Some(GenerationVerdict::RolledBack) {
            self.record.hold = Some(HeldProfile {
                profile: declared.clone(),
                why: rolled_back(WAITS_FOR_RETRY, cause),
                instead: Some(earlier.clone()),
            });
        }
    }

    /// Applies `earlier`, and says whether that cures `cause`.
    fn works_in_its_place(
        &mut self,
        earlier: &Profile,
        unbooted: &Unbooted,
        cause: &Failure,
        repair: &mut ConvergeReport,
    ) -> Result<bool, Failure> {
        if let AttemptOutcome::RolledBack(_) = self.attempt(earlier, repair)? {
            self.undo().ok();
        }

        // If nothing had to change, the node has recovered by itself.
        if repair.failures().next().is_some() || repair.report.changed() == 0 {
            return Ok(false);
        }
        if cause.reason != Reason::PodDoesNotStart {
            return Ok(true);
        }

        let node = NodeConfig::read(self.machine, self.options.versions)?;
        let result = self.try_pod_after_boot(&node, unbooted, false);
        Ok(matches!(result, PodResult::Started(_)))
    }

    /// The generation that was gone back to was not the one that the machine booted with.
    fn await_next_boot(&mut self, earlier: &Profile, unbooted: &Unbooted) {
        let mut generations = self.record.generations.iter();
        let has_booted = generations.any(|it| it.number < unbooted.since && it.profile == *earlier);

        let boot_id = self.boot_id().filter(|_| !has_booted);
        self.record.unbooted = boot_id.map(|boot_id| Unbooted {
            boot_id,
            ..unbooted.clone()
        });
    }

    pub fn note_boot(&mut self, result: &PodResult) {
        let mut generations = self.record.generations.iter_mut();
        if let Some(kept) = generations.rfind(|it| it.verdict != GenerationVerdict::RolledBack) {
            kept.boot_proof = Some(Proof::from(result));
        }
    }
}

/// `None` under an offline root, and if it cannot be read: then no boot is known to be new.
pub fn boot_id(machine: &dyn Machine) -> Option<String> {
    if !machine.is_live() {
        return None;
    }
    let text = machine.read_text(Path::new(BOOT_ID)).ok()??;
    Some(text.trim().to_owned())
}

fn after_boot(failure: &Failure) -> Failure {
    Failure::new(failure.reason.clone(), format!("after a boot, {failure}"))
}
