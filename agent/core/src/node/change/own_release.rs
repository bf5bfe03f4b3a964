//! Replaces the agent with the release in `[programs.plimsoll]`.
//!
//! A pass cannot restart the agent that runs it and then undo that, so this comes after the change
//! has been kept. The old program first judges a dry run of the new. The new one then runs on trial,
//! and ends the trial with its first pass. Until then it must store nothing that the old cannot read.

use std::path::Path;
use std::time::Duration;

use super::record::HeldProfile;
use super::report::ConvergeReport;
use super::transaction::{Transaction, WAITS_FOR_RETRY, rolled_back};
use crate::engine::{self, Mode, StepOutcome, StepReport};
use crate::machine::{Action, Command};
use crate::node::profile::{AgentUnit, FAILED_TRIAL, TRIAL, TRIAL_SECONDS, label};
use crate::node::programs::{self, Build, ProgramName, Slot};
use crate::node::{Profile, ProfileScope};
use crate::{Failure, Reason};

/// How long a pass waits for its agent to be stopped.
const STOP_TIME_LIMIT: Duration = Duration::from_secs(30);

fn agent_among(builds: &[Build]) -> Option<&Build> {
    builds.iter().find(|it| it.name == ProgramName::Plimsoll)
}

impl Transaction<'_> {
    /// Fails unless the new agent gets through a dry run, with the configuration and the records
    /// that it would have.
    pub fn judge_new_agent(&self, builds: &[Build]) -> Result<(), Failure> {
        let Some(build) = agent_among(builds) else {
            return Ok(());
        };
        let unit = AgentUnit::read(self.machine)?;

        let is_due = self.machine.is_live()
            && self.options.mode == Mode::Apply
            && Slot::Current.read(self.machine, build.name)? != Some(build.id())
            && !programs::runs(self.machine, "self", &build.executable())?;
        let Some(invocation) = unit.invocation.filter(|_| is_due) else {
            return Ok(());
        };

        let own = invocation.arguments.iter().map(|it| it.text.as_str());
        let arguments = own.chain(["--once", "--dry-run", "--output=json"]);
        let command = Command::new(build.executable().to_string_lossy(), arguments);
        let output = self.machine.query(&command)?;

        // A state that fails is no fault of the program's. It prints this key once it has run them all.
        if matches!(output.code, 0 | 2) && output.stdout.contains("\"managed\":") {
            return Ok(());
        }
        let object = format!("a dry run of plimsoll {}", build.version);
        output.or_failure(Reason::Unhealthy, "finish", &object)?;
        let cause = "it printed no result";
        Err(Failure::cannot(Reason::Unhealthy, "finish", object, cause))
    }

    /// For the end of a change that was kept.
    pub fn switch_agent(
        &mut self,
        builds: &[Build],
        done: &mut ConvergeReport,
    ) -> Result<(), Failure> {
        let build = agent_among(builds);
        let is_on_trial = self.machine.inspect(Path::new(TRIAL))?.is_some();
        let is_ours = is_on_trial
            || Slot::Current
                .read(self.machine, ProgramName::Plimsoll)?
                .is_some();
        if self.options.scope != ProfileScope::Node || (build.is_none() && !is_ours) {
            return Ok(());
        }

        let state = self.machine.unit(&AgentUnit::name())?;
        let is_running = self.machine.is_live() && state.active;
        let (runs_it, is_its_pass) = match build.map(Build::executable) {
            Some(file) if is_running => (
                programs::runs(self.machine, &state.main_pid.to_string(), &file)?,
                programs::runs(self.machine, "self", &file)? && self.options.unattended,
            ),
            _ => (false, false),
        };
        let must_restart = is_running && !runs_it;

        let unit = AgentUnit::read(self.machine)?;
        let graph = match build {
            Some(build) if must_restart => unit.trial(build),
            // Only the new agent can show that it works.
            Some(_) if is_on_trial && !is_its_pass => return Ok(()),
            _ => unit.keep(self.machine, build)?,
        };

        let mut report = engine::converge(&graph, self.machine, self.options.mode)?;
        let has_worked = report.failed() == 0;
        done.report.steps.append(&mut report.steps);

        if must_restart && has_worked {
            done.report.steps.push(self.restart_agent()?);
        }
        Ok(())
    }

    fn restart_agent(&mut self) -> Result<StepReport, Failure> {
        let unit = AgentUnit::name();
        let step = label("plimsoll", "service.running", unit.as_str());
        let restart = Command::new("systemctl", ["restart", "--no-block", unit.as_str()]);
        let restart = Action::Tool(restart);

        let mut report = if self.options.mode == Mode::DryRun {
            let outcome = StepOutcome::Pending(vec![restart]);
            StepReport::new(step, outcome, format!("would restart {unit}"))
        } else {
            self.machine.perform(&restart)?;

            // The old agent must not get to report this pass: it is for the new one to finish.
            if self.options.unattended {
                self.is_stopped_within(STOP_TIME_LIMIT, &step);
            }
            StepReport::new(step, StepOutcome::Changed, format!("restart {unit}"))
        };

        report.changes.insert(unit.to_string(), "restart".into());
        Ok(report)
    }

    /// If systemd has brought the old agent back, the generation that named the new one is rolled
    /// back as a whole.
    pub fn note_failed_trial(&mut self, declared: &Profile) -> Result<(), Failure> {
        let path = Path::new(FAILED_TRIAL).to_owned();
        let is_due = self.options.scope == ProfileScope::Node && self.options.mode == Mode::Apply;
        if !is_due || self.machine.inspect(&path)?.is_none() {
            return Ok(());
        }

        let message = format!(
            "the new agent failed, or ended no pass within {TRIAL_SECONDS} s; \
             see `journalctl -u plimsoll`"
        );
        let cause = Failure::new(Reason::Unhealthy, message);

        // After a crash here, a hold shows that the blame has been laid.
        let in_force = self.record.profile_in_force().cloned();
        if let Some(failed) = in_force.filter(|_| self.record.hold.is_none()) {
            self.record.condemn(&failed, 0, &cause);
            self.record.hold = (failed == *declared).then(|| HeldProfile {
                why: rolled_back(WAITS_FOR_RETRY, &cause),
                instead: self.record.fallback_for(&failed),
                profile: failed,
            });
            self.save()?;
        }
        self.machine.perform(&Action::Remove { path }).map(drop)
    }
}
