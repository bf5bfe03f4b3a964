//! Checks what a pass has applied: every program answers, and after a change a new pod starts.

use super::attempt::CheckedPlan;
use super::health::{HealthResult, HoldStart};
use super::pod::PodResult;
use super::probe::{Probes, probes};
use super::proof::Proof;
use super::report::ConvergeReport;
use super::transaction::Transaction;
use super::undo_recorder::ApplyFailures;
use crate::engine::{Mode, StepOutcome, StepReport};
use crate::node::profile::label;
use crate::node::{Component, Finding, Profile};

impl Transaction<'_> {
    /// Adds the steps that check the node, and notes in `failures` what failed them.
    pub fn verify(
        &mut self,
        profile: &Profile,
        checked: &CheckedPlan,
        probes: &Probes,
        failures: &mut ApplyFailures,
        done: &mut ConvergeReport,
    ) {
        let is_dry_run = self.options.mode == Mode::DryRun;
        if probes.is_empty() || (is_dry_run && done.report.changed() > 0) {
            return;
        }

        // A dry run only looks, and a pass that changed nothing only waits for an answer.
        let checker = self.options.health_checker();
        let health = if is_dry_run {
            checker.check_all_once(self.machine, probes).map(|()| None)
        } else if self.record.pending.is_none() {
            checker.wait_for_all(self.machine, probes).map(|()| None)
        } else {
            self.verify_change(profile, checked, probes)
        };

        let step = label("verify", "node.verified", "health");
        match health {
            Ok(pod) => {
                let step = StepReport::new(step, StepOutcome::Unchanged, "every program answers");
                done.report.steps.push(step);
                if let Some(result) = pod {
                    failures.broke_pods = self.report_pod(result, checked, done);
                }
            }
            Err((component, failure)) => {
                done.report.steps.push(StepReport::failed(step, failure));
                failures.programs.push(component);
            }
        }
    }

    /// The pod and the heartbeat come within the time for which the programs must stay up.
    fn verify_change(
        &mut self,
        profile: &Profile,
        checked: &CheckedPlan,
        probes: &Probes,
    ) -> HealthResult<Option<PodResult>> {
        let checker = self.options.health_checker();
        checker.wait_for_all(self.machine, probes)?;
        self.confirm_releases(profile)?;

        let hold = HoldStart::now(self.machine, probes);
        let was_heard = self.record.pending.iter().any(|log| log.was_heard);
        let running = checked.last_written.as_ref().unwrap_or(&checked.before);
        let lease = was_heard.then(|| self.watch_lease(running, &checked.after));

        let pod = self.prove_change(profile, checked);
        checker.finish_hold(self.machine, probes, hold)?;

        // A pod that fails says more of the cause.
        if let Some(lease) = lease.flatten()
            && !matches!(pod, Some(PodResult::Failed(_)))
        {
            self.await_renewal(&lease)?;
        }
        Ok(pod)
    }

    /// `None` if the result could not reject the change, and is of no use to the history either.
    fn prove_change(&mut self, profile: &Profile, checked: &CheckedPlan) -> Option<PodResult> {
        let log = self.record.pending.as_ref()?;
        let baseline = log.pod.clone();
        let is_repair = self.record.worked_last_time(profile);
        let is_harmless = log.verbs_sent.is_empty() && log.links.is_empty();
        if baseline.is_none() && (is_harmless || is_repair) {
            return None;
        }

        // A Salt state for the runtime alone can run before there is a kubelet.
        let kubelet = probes(&checked.after, &[Component::Kubelet]);
        let checker = self.options.health_checker();
        if baseline.is_none() && checker.check_all_once(self.machine, &kubelet).is_err() {
            return Some(PodResult::NotTried("the kubelet does not answer".into()));
        }

        let last_written = checked.last_written.as_ref().unwrap_or(&checked.before);
        let earlier = [&checked.before, last_written];
        Some(self.prove(&checked.after, &earlier, baseline.as_ref()))
    }

    /// Says whether the result rejects the change.
    fn report_pod(
        &self,
        result: PodResult,
        checked: &CheckedPlan,
        done: &mut ConvergeReport,
    ) -> bool {
        let step = label("verify", "node.verified", "pod");
        let mut proof = Proof::from(&result);
        let started_before = self.record.pending.iter().any(|log| log.pod.is_some());

        if let PodResult::Failed(failure) = result {
            if started_before {
                done.report.steps.push(StepReport::failed(step, failure));
                done.proof = Some(proof);
                return true;
            }

            proof.message += "; none was seen to start before the change either";
            let at = checked.after.program(Component::Kubelet).place_of(&[]);
            let fix = "see `journalctl -u kubelet`";
            let warning = Finding::warning(failure.reason, &at, &proof.message, fix);
            done.warnings.push(warning);
        }

        let step = StepReport::new(step, StepOutcome::Unchanged, &proof.message);
        done.report.steps.push(step);
        done.proof = Some(proof);
        false
    }
}
