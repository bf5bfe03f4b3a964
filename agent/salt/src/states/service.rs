//! The `service` states, for systemd. The kubelet or a runtime is restarted only if its files pass
//! `check`.
//!
//! Copies the functions of the same names, and `mod_watch`, in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/service.py>

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use plimsoll_core::engine::{Changes, PlanContext, Resource, ResourcePlan, StepResult};
use plimsoll_core::machine::{
    Action, Attributes, Command, CommandOutput, FileKind, Verb, missing_parents,
};
use plimsoll_core::node::Component;
use plimsoll_core::resource::Service;
use plimsoll_core::systemd::UnitName;
use plimsoll_core::{Failure, Reason};

use super::resource::closure_resource;
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::bail;
use crate::tree::Tree;

struct ServiceState {
    tree: Rc<Tree>,
    service: Service,
    unmask: bool,
    /// Between starting it and seeing whether it still runs.
    init_delay: Option<Duration>,
}

/// Builds `service.running`, and also `dead`, `enabled` and `disabled`.
pub fn running(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("full_restart");
    if params.has("enabled") && matches!(state.function(), "running" | "dead") {
        bail!("the argument is `enable`, not `enabled`");
    }
    if params.flag("force", false) && params.flag("reload", false) {
        state.warn(
            "force",
            "has no effect: a unit that cannot reload fails, where Salt would restart it",
        );
    }

    let (running, enabled) = match state.function() {
        "running" => (Some(true), params.lenient_switch("enable")),
        "dead" => (Some(false), params.lenient_switch("enable")),
        other => (None, Some(other == "enabled")),
    };
    let on_change = if params.flag("reload", false) {
        Verb::Reload
    } else {
        Verb::Restart
    };
    let service = Service {
        unit: UnitName::try_from(state.name.as_str())?,
        running,
        enabled,
        on_change,
    };

    Ok(Rc::new(ServiceState {
        tree: state.tree.clone(),
        service,
        unmask: params.flag("unmask", false),
        init_delay: params.seconds("init_delay")?,
    }))
}

impl ServiceState {
    /// Fails if a running kubelet or runtime is to be restarted onto files that would stop it.
    fn check_before_restart(&self, context: &PlanContext<'_>) -> RunResult<()> {
        let unit = &self.service.unit;
        // A dry run has not written the files that would be checked.
        if context.pending_restart.is_none()
            || context.dry_run
            || !context.machine.unit(unit)?.active
        {
            return Ok(());
        }

        for component in Component::ALL {
            if component.unit() == *unit {
                return self.tree.input.node.check(context.machine, component);
            }
        }
        Ok(())
    }
}

fn starts_a_unit(action: &Action) -> bool {
    matches!(
        action,
        Action::Control {
            verb: Verb::Start | Verb::Restart,
            ..
        }
    )
}

impl Resource for ServiceState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let unit = &self.service.unit;
        if self.unmask
            && context.prepared.is_empty()
            && let ResourcePlan::Change(unmasking) = plan_mask(context, unit, false)?
        {
            // What else the unit needs can be seen only once it is unmasked.
            return Ok(if context.dry_run {
                ResourcePlan::Change(unmasking)
            } else {
                ResourcePlan::Prepare(unmasking.actions)
            });
        }

        let mut plan = self.service.plan(context)?;
        self.check_before_restart(context)?;

        // As in Salt, a unit that starts and then stops fails the state.
        if let ResourcePlan::Change(change) = &mut plan
            && change.actions.iter().any(starts_a_unit)
        {
            let is_active = Command::new("systemctl", ["is-active", unit.as_str()]);
            change.actions.extend(self.init_delay.map(Action::Wait));
            change.actions.push(Action::Tool(is_active));
        }
        Ok(plan)
    }

    fn conclude(&self, ended: &RunResult<CommandOutput>) -> Option<StepResult> {
        // The only tool in the plan is `systemctl is-active`.
        if ended.as_ref().err()?.reason != Reason::ToolFailed {
            return None;
        }

        let unit = &self.service.unit;
        let cause = format!("it stopped after it started; see `journalctl -u {unit}`");
        Some(StepResult {
            result: Err(Failure::cannot(Reason::UnitStopped, "keep", unit, cause)),
            changes: Changes::new(),
        })
    }

    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        self.service.unit()
    }
}

/// Builds `service.masked` and `service.unmasked`.
pub fn masked(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let unit = UnitName::try_from(state.name.as_str())?;
    let masked = state.function() == "masked";
    closure_resource(move |context| plan_mask(context, &unit, masked))
}

/// A mask is a link to `/dev/null`, so this works in an offline root too.
pub fn plan_mask(context: &PlanContext<'_>, unit: &UnitName, masked: bool) -> PlanResult {
    let verb = if masked { "mask" } else { "unmask" };
    let path = Path::new("/etc/systemd/system").join(unit.as_str());
    let target = PathBuf::from("/dev/null");

    let found = context.machine.inspect(&path)?.map(|found| found.kind);
    let is_masked = matches!(&found, Some(FileKind::Link(old)) if *old == target);
    if is_masked == masked {
        return Ok(ResourcePlan::Holds(format!("{unit} is {verb}ed")));
    }

    let actions = if is_masked {
        vec![Action::Remove { path }]
    } else if found.is_some() {
        let cause = format!("{} is in the way", path.display());
        return Err(Failure::cannot(Reason::WrongFileType, "mask", unit, cause));
    } else {
        let mut actions = missing_parents(context.machine, &path, Attributes::default())?;
        actions.push(Action::Link { path, target });
        actions
    };
    Ok(ResourcePlan::change(
        format!("{verb} {unit}"),
        [("masked", masked.into())],
        actions,
    ))
}
