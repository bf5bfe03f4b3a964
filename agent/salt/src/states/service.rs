//! The `service` states, for systemd. The kubelet or a runtime is restarted only if its files pass `check`.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use plimsoll_core::machine::{Action, Command, Finished, Kind, Verb};
use plimsoll_core::node::Component;
use plimsoll_core::resource::{Context, Plan, Resource, Service, Verdict, missing_parents};
use plimsoll_core::systemd::UnitName;
use plimsoll_core::{Failure, Reason};

use super::{BuildResult, DeclaredState, PlanResult, closure_resource};
use crate::tree::Tree;

struct Unit {
    tree: Rc<Tree>,
    service: Service,
    unmasks: bool,
    /// Between starting it and seeing whether it still runs.
    settling: Option<Duration>,
}

pub(super) fn build(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let (running, enabled) = match &*state.chunk.function {
        "running" => (Some(true), params.lenient_switch("enable")),
        "dead" => (Some(false), params.lenient_switch("enable")),
        other => (None, Some(other == "enabled")),
    };
    params.accept("full_restart force");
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
    Ok(Rc::new(Unit {
        tree: state.tree.clone(),
        service,
        unmasks: params.flag("unmask", false),
        settling: params.seconds("init_delay")?,
    }))
}

impl Resource for Unit {
    fn plan(&self, context: &Context<'_>) -> PlanResult {
        let unit = &self.service.unit;
        if self.unmasks && context.prepared.is_empty() {
            match masking(context, unit, false)? {
                Plan::Change(change) if !context.dry_run => {
                    return Ok(Plan::Prepare(change.actions));
                }
                pending @ Plan::Change(_) => return Ok(pending),
                _ => {}
            }
        }
        let mut plan = self.service.plan(context)?;
        // A dry run has not written the files that would be checked.
        if context.owed.is_some() && !context.dry_run && context.machine.unit(unit)?.active {
            let component = Component::ALL
                .into_iter()
                .find(|component| component.unit() == *unit);
            component.map_or(Ok(()), |component| {
                self.tree.input.node.check(context.machine, component)
            })?;
        }
        if let Plan::Change(change) = &mut plan
            && change.actions.iter().any(|action| {
                matches!(
                    action,
                    Action::Control {
                        verb: Verb::Start | Verb::Restart,
                        ..
                    }
                )
            })
        {
            change.actions.extend(self.settling.map(Action::Wait));
            change.actions.push(Action::Tool(Command::new(
                "systemctl",
                ["is-active", unit.as_str()],
            )));
        }
        Ok(plan)
    }

    fn conclude(&self, ended: &Result<Finished, Failure>) -> Option<Verdict> {
        let unit = &self.service.unit;
        let stopped = || {
            Failure::cannot(
                Reason::UnitStopped,
                "keep",
                unit,
                format!("it stopped after it started; see `journalctl -u {unit}`"),
            )
        };
        ended
            .as_ref()
            .is_err_and(|failure| failure.reason == Reason::ToolFailed)
            .then(|| Verdict {
                result: Err(stopped()),
                changes: Default::default(),
            })
    }

    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        self.service.unit()
    }
}

pub(super) fn mask(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (unit, wanted) = (
        UnitName::try_from(state.name.as_str())?,
        *state.chunk.function == *"masked",
    );
    closure_resource(move |context| masking(context, &unit, wanted))
}

/// A mask is a link to `/dev/null`, so this works in an offline root too.
pub(super) fn masking(context: &Context<'_>, unit: &UnitName, wanted: bool) -> PlanResult {
    let (path, target) = (
        Path::new("/etc/systemd/system").join(unit.as_str()),
        Path::new("/dev/null").to_owned(),
    );
    let found = context.machine.inspect(&path)?.map(|found| found.kind);
    let (verb, mut actions) = if wanted {
        (
            "mask",
            missing_parents(context.machine, &path, Default::default())?,
        )
    } else {
        ("unmask", Vec::new())
    };
    actions.push(match found {
        _ if (found == Some(Kind::Link(target.clone()))) == wanted => {
            return Ok(Plan::Holds(format!("{unit} is {verb}ed")));
        }
        Some(_) if wanted => {
            return Err(Failure::cannot(
                Reason::WrongFileType,
                "mask",
                unit,
                format!("{} is in the way", path.display()),
            ));
        }
        Some(_) => Action::Remove { path },
        None => Action::Link { path, target },
    });
    Ok(Plan::change(
        format!("{verb} {unit}"),
        [("masked", wanted.into())],
        actions,
    ))
}
