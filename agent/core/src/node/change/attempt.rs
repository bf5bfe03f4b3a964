//! One try at one profile: check it, apply it, verify it, and then keep it or undo it.

use super::guard::Guard;
use super::health::{Probes, probes};
use super::live_restore::{self, Need};
use super::record::{Generation, Verdict};
use super::{Change, Converged};
use crate::engine::{self, Graph, Mode, Outcome, StepReport};
use crate::node::effective::{Node, kubelet};
use crate::node::profile::{self, Consent, Owned, Plan, Situation, label};
use crate::node::{Component, Finding, Profile, Scope, ask_versions};
use crate::{Failure, Reason};

pub(super) enum Ending {
    /// It is in force, whether or not every step worked.
    Applied,
    /// Nothing was written.
    Refused,
    RolledBack(Failure),
}

/// What went wrong while the graph ran.
struct Damage {
    failed: Vec<Component>,
    write_failed: bool,
}

impl Change<'_> {
    pub(super) fn attempt(
        &mut self,
        profile: &Profile,
        done: &mut Converged,
    ) -> Result<Ending, Failure> {
        let options = self.options;
        let adopted = self.adopted()?;
        let packages = profile::packages(self.machine, profile, options.scope)?;
        let installed = engine::converge(&packages, self.machine, options.mode)?;
        let lacks_packages = installed.failed() > 0;
        done.packages = installed.steps;
        if lacks_packages {
            return Ok(Ending::Refused);
        }
        self.options.versions = ask_versions(self.machine, options.versions)?;
        let (owned, versions) = (self.record.owned.clone(), self.options.versions);
        let situation = Situation {
            scope: options.scope,
            facts: options.facts,
            versions,
            adopted,
            owned: &owned,
        };
        let mut plan = match Plan::new(self.machine, profile, &situation) {
            Ok(plan) => plan,
            Err(failure) => return Ok(done.refuse(vec![failure])),
        };
        let (before, after) = (
            Node::read(self.machine, versions)?,
            Node::read(&plan.outcome(self.machine)?, versions)?,
        );
        let mut findings = plan.preflight(self.machine, &after, &situation, options.consent())?;
        let graph = plan.graph(&plan.outcome(self.machine)?, self.machine.is_live())?;
        let live_restore =
            live_restore::need(self.machine, &plan, (&before, &after), options.doctor())?;
        if let (Need::Drain(finding), Consent::None) = (&live_restore, options.consent()) {
            findings.push(*finding.clone());
        }
        let (errors, warnings): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(Finding::is_error);
        done.warnings = warnings;
        if !errors.is_empty() {
            return Ok(done.refuse(errors.into_iter().map(Failure::from).collect()));
        }
        if matches!(live_restore, Need::SwitchOn)
            && options.mode == Mode::Apply
            && let Err(failure) = live_restore::switch_on(self.machine, &before, options.doctor())
        {
            return Ok(done.refuse(vec![failure]));
        }
        done.manages(&graph);
        let watched = if self.machine.is_live() {
            plan.components.as_slice()
        } else {
            &[]
        };
        let after_probes = probes(&after, watched);
        let damage = self.run(
            &graph,
            &plan.owned,
            &after,
            (&probes(&before, watched), &after_probes),
            done,
        )?;
        self.conclude(profile, plan.owned, &after_probes, damage, done)
    }

    /// Whether a kubelet has worked here before plimsoll set anything. Its checkpoint says so even
    /// just after a reboot, when it is not up yet.
    fn adopted(&mut self) -> Result<bool, Failure> {
        if self.record.adopted.is_none()
            && self.machine.is_live()
            && self.options.scope == Scope::Node
        {
            let node = Node::read(self.machine, self.options.versions)?;
            let checkpoint =
                kubelet::root_directory(node.program(Component::Kubelet)).join("cpu_manager_state");
            let has_run = self.machine.exists(&checkpoint)? || profile::has_pods(self.machine)?;
            self.record.adopted = Some(has_run && self.record.owned.files.is_empty());
        }
        Ok(self.record.adopted == Some(true))
    }

    fn run(
        &mut self,
        graph: &Graph,
        owned: &Owned,
        node: &Node,
        (before, after): (&Probes, &Probes),
        done: &mut Converged,
    ) -> Result<Damage, Failure> {
        let (scope, doctor) = (self.options.scope, self.options.doctor());
        let mut guard = Guard {
            machine: self.machine,
            record: &mut self.record,
            scope,
            doctor,
            node,
            owned,
            before,
            after,
            failed: Vec::new(),
            write_failed: false,
        };
        done.report = engine::converge(graph, &mut guard, self.options.mode)?;
        Ok(Damage {
            failed: guard.failed,
            write_failed: guard.write_failed,
        })
    }

    fn conclude(
        &mut self,
        profile: &Profile,
        owned: Owned,
        probes: &Probes,
        mut damage: Damage,
        done: &mut Converged,
    ) -> Result<Ending, Failure> {
        // A pass that was told to stop leaves the change open, for the next one to finish.
        if done
            .failures()
            .any(|failure| failure.reason == Reason::Cancelled)
        {
            return Ok(Ending::Applied);
        }
        if damage.failed.is_empty() && !damage.write_failed {
            damage.failed.extend(self.verify(probes, done));
        }
        if self.options.mode == Mode::DryRun {
            return Ok(Ending::Applied);
        }
        let worked_before = |component| {
            self.record
                .pending
                .as_ref()
                .is_some_and(|pending| pending.passed.contains_key(component))
        };
        let failure = done.failures().last().cloned();
        if damage.write_failed {
            // The profile is not at fault, so the next pass tries it again.
            self.undo().ok();
            return Ok(Ending::Applied);
        }
        if let Some(failure) = failure
            .clone()
            .filter(|_| damage.failed.iter().any(worked_before))
        {
            return Ok(Ending::RolledBack(failure));
        }
        (self.record.pending, self.record.owned) = (None, owned);
        if self.machine.is_live() {
            let verdict = if failure.is_none() {
                Verdict::Good
            } else {
                Verdict::LeftInPlace
            };
            self.record
                .note(self.generation(profile, verdict, failure, done));
        }
        self.save().map(|()| Ending::Applied)
    }

    /// A pass that changed nothing only waits for an answer, and a dry run only looks.
    fn verify(&self, probes: &Probes, done: &mut Converged) -> Option<Component> {
        let (machine, doctor) = (&*self.machine, self.options.doctor());
        let each = |test: &dyn Fn(Component, &_) -> Result<(), Failure>| {
            probes.iter().try_for_each(|(component, probe)| {
                test(*component, probe).map_err(|failure| (*component, failure))
            })
        };
        let verdict = match (self.options.mode, &self.record.pending) {
            _ if probes.is_empty() => return None,
            (Mode::DryRun, _) if done.report.changed() > 0 => return None,
            (Mode::DryRun, _) => {
                each(&|component, probe| doctor.examine(machine, component, probe))
            }
            (Mode::Apply, None) => each(&|component, probe| doctor.wait(machine, component, probe)),
            (Mode::Apply, Some(_)) => doctor.hold(machine, probes),
        };
        let step = label("verify", "node.verified", "health");
        let (failed, report) = match verdict {
            Ok(()) => (
                None,
                StepReport::new(step, Outcome::Unchanged, "every program answers"),
            ),
            Err((component, failure)) => (Some(component), StepReport::failed(step, failure)),
        };
        done.report.steps.push(report);
        failed
    }

    pub(super) fn generation(
        &self,
        profile: &Profile,
        verdict: Verdict,
        failure: Option<Failure>,
        done: &Converged,
    ) -> Generation {
        let changed = done
            .report
            .steps
            .iter()
            .filter(|step| step.outcome == Outcome::Changed);
        let changes = changed.map(|step| step.comment.clone()).collect();
        Generation {
            number: 0,
            time: self.options.now,
            verdict,
            failure,
            changes,
            profile: profile.clone(),
        }
    }
}
