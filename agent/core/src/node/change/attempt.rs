//! One try at one profile: check it, apply it, verify it, and then keep it or ask for its undoing.

use super::adoption::already_set_up;
use super::live_restore::{self, DockerRestart};
use super::pod::PodNetwork;
use super::probe::{Probes, probes};
use super::record::GenerationVerdict;
use super::report::ConvergeReport;
use super::room;
use super::taints;
use super::transaction::Transaction;
use super::undo::Undone;
use super::undo_recorder::{ApplyFailures, UndoRecorder};
use crate::capacity::{HugePages, LABELS_RECORD, Labels};
use crate::engine::{self, Graph, Mode, PendingRestarts};
use crate::machine::{self, Verb};
use crate::node::check::{UnansweredVersion, ask_each_version};
use crate::node::effective::NodeConfig;
use crate::node::profile::{self, PlanInputs, ProfilePlan, Standing};
use crate::node::programs::Build;
use crate::node::{Component, Finding, KernelSpec, Profile};
use crate::{Failure, Reason};

/// How one try ended.
pub(super) enum AttemptOutcome {
    /// It is in force, whether or not every step worked.
    Applied,
    /// Nothing was written.
    Refused,
    /// It broke a program that worked, or new pods. The caller must undo it.
    RolledBack(Failure),
}

/// A plan that has passed every check.
pub(super) struct CheckedPlan {
    pub plan: ProfilePlan,
    graph: Graph,
    /// The node's files now.
    pub before: NodeConfig,
    /// The same without any edit by hand, which the programs may not have read yet. `None` if
    /// nothing is to be restarted or reloaded, and `[kernel]` and the programs are as they were.
    pub last_written: Option<NodeConfig>,
    pub after: NodeConfig,
    docker_restart: DockerRestart,
}

impl Transaction<'_> {
    /// Tries to bring the node to `profile`, and adds its steps to `done`.
    pub fn attempt(
        &mut self,
        profile: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<AttemptOutcome, Failure> {
        let standing = self.decide_standing(profile)?;
        let builds = match self.stage_releases(profile, done) {
            Ok(builds) => builds,
            Err(failure) => {
                done.add_refusals(vec![failure]);
                return Ok(AttemptOutcome::Refused);
            }
        };
        let packages = profile::package_graph(self.machine, profile, self.options.scope)?;
        if !self.install_packages(&packages, done)? {
            return Ok(AttemptOutcome::Refused);
        }

        let Some(checked) = self.plan_and_check(profile, standing, &builds, done)? else {
            return Ok(AttemptOutcome::Refused);
        };

        if let DockerRestart::NeedsLiveRestore { socket } = &checked.docker_restart
            && self.options.mode == Mode::Apply
        {
            let checker = self.options.health_checker();
            let switched = live_restore::switch_on(self.machine, &checked.before, socket, checker);
            if let Err(failure) = switched {
                done.add_refusals(vec![failure]);
                return Ok(AttemptOutcome::Refused);
            }
        }

        done.manages(&checked.graph);
        let probes = self.probes_for(&checked.plan, &checked.after);
        let outcome = self
            .apply(&checked, &probes, done)
            .and_then(|failures| self.conclude(profile, checked, &probes, failures, done));

        // The pod from before the change is still there if none was tried after it.
        if self.options.mode == Mode::Apply {
            self.remove_pod().ok();
        }

        if matches!(outcome, Ok(AttemptOutcome::Applied)) && done.failures().next().is_none() {
            self.switch_agent(&builds, done)?;
        }
        outcome
    }

    /// Repairs drift from a profile that is known to be good. Says whether it could.
    pub fn keep_at(
        &mut self,
        profile: Option<&Profile>,
        done: &mut ConvergeReport,
    ) -> Result<bool, Failure> {
        let Some(profile) = profile else {
            return Ok(false);
        };

        match self.attempt(profile, done)? {
            AttemptOutcome::Applied => Ok(true),
            AttemptOutcome::Refused => Ok(false),
            AttemptOutcome::RolledBack(_) => {
                // The fallback breaks the node too, so later passes leave the node alone.
                if let Some(held) = &mut self.record.hold {
                    held.instead = None;
                }
                self.undo()?;
                Ok(true)
            }
        }
    }

    /// As [`Self::attempt`], for a profile that was asked for. Only such a one moves packages to
    /// other versions, or the kernel to other arguments: a repair would move them back at every
    /// pass while that profile is refused.
    pub fn attempt_with_versions(
        &mut self,
        profile: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<AttemptOutcome, Failure> {
        let earlier = self.record.profile_in_force();
        let graph = profile::held_package_graph(profile, earlier, self.options.drained);

        if !self.install_packages(&graph, done)? {
            return Ok(AttemptOutcome::Refused);
        }
        self.attempt_with_arguments(profile, done)
    }

    /// Says whether all are installed.
    fn install_packages(
        &mut self,
        graph: &Graph,
        done: &mut ConvergeReport,
    ) -> Result<bool, Failure> {
        if graph.resources().next().is_none() {
            return Ok(true);
        }
        let mut report = engine::converge(graph, self.machine, self.options.mode)?;

        let all_installed = report.failed() == 0;
        done.package_steps.append(&mut report.steps);
        Ok(all_installed)
    }

    /// Writes nothing. Gives `None` if the profile is refused; `done` then says why.
    fn plan_and_check(
        &mut self,
        profile: &Profile,
        standing: Standing,
        builds: &[Build],
        done: &mut ConvergeReport,
    ) -> Result<Option<CheckedPlan>, Failure> {
        let (versions_before, mut unanswered) =
            ask_each_version(self.machine, self.options.versions)?;
        self.options.versions = versions_before;
        let versions = self.versions_after(builds)?;

        // A file that is about to be replaced need not work.
        unanswered.retain(|it| {
            builds
                .iter()
                .all(|new| new.name.daemon() != Some(it.component))
        });

        let machine = &*self.machine;
        let before = NodeConfig::read(machine, versions_before)?;
        let counted_huge_pages = self.counted_huge_pages(&before);
        let inputs = PlanInputs {
            scope: self.options.scope,
            facts: self.options.facts,
            versions,
            versions_before,
            counted_huge_pages: &counted_huge_pages,
            builds,
            standing,
            drained: self.options.drained,
            owned: &self.record.owned,
            only_upgraded: self.is_only_upgraded(profile),
            just_upgraded: self.is_just_upgraded(),
            is_asked: self.is_asked(),
        };
        let planned = ProfilePlan::new(machine, profile, &inputs);
        let mut plan = match planned.and_then(|plan| unless_guessed(plan, unanswered)) {
            Ok(plan) => plan,
            Err(failure) => {
                done.add_refusals(vec![failure]);
                return Ok(None);
            }
        };

        let after = NodeConfig::read(&plan.files_after(machine)?, versions)?;
        let mut findings = plan.preflight(machine, &after, &inputs)?;
        let graph = plan.graph(&plan.files_after(machine)?, machine.is_live())?;

        if standing == Standing::Fresh && profile.takes_node_as_found() {
            findings.push(already_set_up(&after));
        }

        findings.extend(self.upgrade_obstacles(&plan, &before, &after)?);

        let prober = self.options.prober;
        let docker_restart = live_restore::assess(machine, &plan, &before, &after, prober)?;
        if let DockerRestart::NeedsDrain(finding) = &docker_restart
            && !self.options.drained
        {
            findings.push(*finding.clone());
        }

        if !findings.iter().any(Finding::is_error) {
            findings.extend(self.restart_for_upgrade(profile, &plan, &after)?);
        }

        let last_written = self.last_written_if_risky(profile, &plan)?;
        if let Some(running) = &last_written
            && plan.restarts(Component::Kubelet)
            && !self.options.drained
            && !findings.iter().any(Finding::is_error)
            && profile::has_pods(machine)?
        {
            findings.extend(room::overflow(machine, running, &after, &self.options));
            findings.extend(room::static_pods_left_behind(machine, running, &after)?);
            findings.extend(room::unknown_after_huge_pages(
                machine, running, &plan, prober,
            ));
        }

        // A repair and a rollback must go ahead, whatever the Node's taints are by now.
        if plan.restarts(Component::Kubelet)
            && self.record.last_verdict(profile).is_none()
            && !findings.iter().any(Finding::is_error)
        {
            let running = last_written.as_ref().unwrap_or(&before);
            findings.extend(taints::unreachable_change(
                machine, running, &after, prober,
            )?);
        }

        let (errors, warnings): (Vec<_>, _) = findings.into_iter().partition(Finding::is_error);
        done.warnings = warnings;
        if !errors.is_empty() {
            done.add_refusals(errors.into_iter().map(Failure::from).collect());
            return Ok(None);
        }

        Ok(Some(CheckedPlan {
            plan,
            graph,
            before,
            last_written,
            after,
            docker_restart,
        }))
    }

    /// A node that has no huge pages, and whose profiles have set none, is spared the request.
    fn counted_huge_pages(&self, node: &NodeConfig) -> Vec<HugePages> {
        let pools = &self.options.facts.hardware.huge_pages;
        let mut generations = self.record.generations.iter();

        if pools.iter().all(|it| it.count == 0)
            && !generations.any(|it| it.profile.sets_huge_pages())
        {
            return Vec::new();
        }
        room::counted_huge_pages(self.machine, node, self.options.prober)
    }

    /// See [`CheckedPlan::last_written`].
    fn last_written_if_risky(
        &self,
        profile: &Profile,
        plan: &ProfilePlan,
    ) -> Result<Option<NodeConfig>, Failure> {
        if !self.machine.is_live() {
            return Ok(None);
        }
        let owed = PendingRestarts::load(self.machine)?.units;
        let mut components = plan.components.iter();
        let tells_a_program =
            components.any(|it| plan.verb_for(*it).is_some() || owed.contains_key(&it.unit()));

        // A sysctl or another runc restarts nothing, and can still keep every new pod from starting.
        let none = KernelSpec::default();
        let kernel_before = self
            .record
            .profile_in_force()
            .map_or(&none, |it| &it.kernel);
        if !tells_a_program && profile.kernel == *kernel_before && !plan.changes_programs() {
            return Ok(None);
        }

        let files = profile::as_last_written(self.machine, &self.record.owned)?;
        NodeConfig::read(&files, self.options.versions).map(Some)
    }

    /// None under an offline root, where nothing runs.
    fn probes_for(&self, plan: &ProfilePlan, node: &NodeConfig) -> Probes {
        if self.machine.is_live() {
            probes(node, &plan.components)
        } else {
            Probes::new()
        }
    }

    /// Runs the graph, recording how to undo each action.
    fn apply(
        &mut self,
        checked: &CheckedPlan,
        probes_after: &Probes,
        done: &mut ConvergeReport,
    ) -> Result<ApplyFailures, Failure> {
        let probes_before = self.probes_for(&checked.plan, &checked.before);

        // A change that a crash left open has its baseline already.
        let opens_change = self.options.mode == Mode::Apply && self.record.pending.is_none();
        let pod_before = match &checked.last_written {
            Some(last) if opens_change => self.pod_baseline(checked, last),
            _ => None,
        };

        let was_heard = opens_change
            && checked.plan.restarts(Component::Kubelet)
            && (checked.last_written.as_ref()).is_some_and(|running| self.is_heard(running));

        let mut recorder = UndoRecorder {
            machine: self.machine,
            record: &mut self.record,
            scope: self.options.scope,
            drained: self.options.drained,
            checker: self.options.health_checker(),
            node_after: &checked.after,
            owned_after: &checked.plan.owned,
            new_containerd_keys: &checked.plan.new_containerd_keys,
            probes_before: &probes_before,
            probes_after,
            pod_before,
            was_heard,
            failures: ApplyFailures::default(),
        };

        done.report = engine::converge(&checked.graph, &mut recorder, self.options.mode)?;
        Ok(recorder.failures)
    }

    /// Verifies what was applied, and decides whether it stays.
    fn conclude(
        &mut self,
        profile: &Profile,
        checked: CheckedPlan,
        probes: &Probes,
        mut failures: ApplyFailures,
        done: &mut ConvergeReport,
    ) -> Result<AttemptOutcome, Failure> {
        // A pass that was told to stop leaves the change open, for the next one to finish.
        if done.failures().any(|it| it.reason == Reason::Cancelled) {
            return Ok(AttemptOutcome::Applied);
        }

        if failures.programs.is_empty() && !failures.machine_at_fault {
            self.verify(profile, &checked, probes, &mut failures, done);
        }
        if self.options.mode == Mode::DryRun {
            return Ok(AttemptOutcome::Applied);
        }

        // Trying again at every pass would restart the other programs twice each time.
        if failures.was_unanswered
            && self.has_restarted_any()
            && let Some(cause) = done.failures().next()
        {
            return Ok(AttemptOutcome::RolledBack(cause.clone()));
        }

        // The profile is not to blame, so the next pass tries it again.
        if failures.machine_at_fault {
            let mut undone = Undone::default();
            let stuck = self.undo_and_verify(false, &mut undone).err();
            done.take_back(&undone, stuck);
            return Ok(AttemptOutcome::Applied);
        }

        let failure = done.failures().last().cloned();
        if let Some(cause) = &failure
            && (failures.broke_pods || self.record.any_worked_before(&failures.programs))
        {
            return Ok(AttemptOutcome::RolledBack(cause.clone()));
        }

        let log = self.record.pending.take();
        self.record.owned = checked.plan.owned.clone();
        self.options.versions = checked.after.versions;
        if self.machine.is_live() {
            let verdict = match failure {
                None => GenerationVerdict::Good,
                Some(_) => GenerationVerdict::LeftInPlace,
            };
            let is_new = self.add_generation(profile, verdict, failure, done);

            if let Some(log) = log.filter(|_| is_new && verdict == GenerationVerdict::Good) {
                let had_network = log.pod.is_some_and(|it| it.network == PodNetwork::Pod);
                let needs_network = had_network && checked.changes_network();
                self.await_boot(probes, needs_network);
            }
        }
        self.save()?;

        if let Some(labels) = &checked.plan.labels {
            self.note_labels(labels)?;
        }
        Ok(AttemptOutcome::Applied)
    }

    /// For the agent to put on the Node. A node that never had a label gets no such record.
    fn note_labels(&mut self, labels: &Labels) -> Result<(), Failure> {
        let noted = machine::load::<Labels>(self.machine, LABELS_RECORD);
        if noted.as_ref() == Ok(labels) {
            return Ok(());
        }
        machine::save(self.machine, LABELS_RECORD, labels)
    }

    fn has_restarted_any(&self) -> bool {
        let sent = self
            .record
            .pending
            .iter()
            .flat_map(|log| log.verbs_sent.values());
        sent.flatten().any(|verb| *verb == Verb::Restart)
    }
}

/// Which keys and flags a program takes depends on its version. So a plan that edits files is only
/// a guess if one of its programs failed to say which it is.
fn unless_guessed(
    plan: ProfilePlan,
    unanswered: Vec<UnansweredVersion>,
) -> Result<ProfilePlan, Failure> {
    for UnansweredVersion { component, failure } in unanswered {
        // No other program's settings depend on dockerd's version.
        let is_concerned = match component {
            Component::Docker => plan.verb_for(component).is_some(),
            _ => plan.changes_files(),
        };
        if is_concerned && plan.components.contains(&component) {
            return Err(failure);
        }
    }
    Ok(plan)
}
