//! `timezone.system`. It reads and writes the files that `timedatectl` does, so it works offline.
//!
//! Copies `system` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/timezone.py>, and `set_zone` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/timezone.py>

use std::path::Path;

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::{Action, FileKind, Machine};
use plimsoll_core::{Failure, Reason};

use super::config_file::persist;
use super::plan::PlanBuilder;
use super::resource::closure_resource;
use super::tool::{allow_for_pending, one_word, tool};
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::bail;

const LOCALTIME: &str = "/etc/localtime";
const ZONES: &str = "/usr/share/zoneinfo/";

struct Timezone {
    name: String,
    /// The hardware clock is to keep UTC. As in Salt, false leaves it alone.
    utc: bool,
    is_debian: bool,
}

/// Builds `timezone.system`.
pub fn system(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let zone = Timezone {
        name: one_word(&state.name, "name")?,
        utc: state.params.flag("utc", true),
        is_debian: state.os_family() == "Debian",
    };
    if zone.name.starts_with('/') || zone.name.contains("..") {
        bail!("`name` must be a zone, such as Europe/Berlin");
    }

    closure_resource(move |context| allow_for_pending(context, zone.plan(context)))
}

impl Timezone {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let machine = context.machine;

        let mut plan = PlanBuilder::default();
        if current_zone(machine)?.as_ref() != Some(&self.name) {
            self.plan_zone(context, &mut plan)?;
        }

        if self.utc && clock_keeps_local_time(machine)? {
            if machine.is_live() {
                let command = tool("timedatectl", &["set-local-rtc", "false"]);
                plan.add("utc", true, [Action::Tool(command)]);
            } else {
                plan.deferred = true;
            }
        }
        Ok(plan.into_plan("set the time zone to", &self.name))
    }

    fn plan_zone(&self, context: &PlanContext<'_>, plan: &mut PlanBuilder) -> RunResult<()> {
        let name = &self.name;
        let target = Path::new(ZONES).join(name);
        let found = context
            .machine
            .inspect(&context.machine.resolve(&target)?)?;
        if found.is_none_or(|entry| entry.kind != FileKind::File) {
            let cause = "there is no such zone; check its name, and install tzdata";
            return Err(Failure::cannot(Reason::FileNotFound, "use", name, cause));
        }

        // The link comes last, since it is what tells the next pass that all is done.
        if self.is_debian {
            let file = Path::new("/etc/timezone");
            plan.include("name", persist(context, file, &|_| format!("{name}\n"))?);
        }
        let path = LOCALTIME.into();
        plan.add("timezone", name.as_str(), [Action::Link { path, target }]);
        Ok(())
    }
}

/// As systemd has it: UTC without the link, and unknown if the link is a copy or leads elsewhere.
fn current_zone(machine: &dyn Machine) -> RunResult<Option<String>> {
    let Some(entry) = machine.inspect(Path::new(LOCALTIME))? else {
        return Ok(Some("UTC".into()));
    };
    let FileKind::Link(target) = entry.kind else {
        return Ok(None);
    };

    let target = target.to_string_lossy();
    let name = target.trim_start_matches("..").strip_prefix(ZONES);
    Ok(name.map(str::to_owned))
}

fn clock_keeps_local_time(machine: &dyn Machine) -> RunResult<bool> {
    let adjustments = machine.read_text(Path::new("/etc/adjtime"))?;
    Ok(adjustments.is_some_and(|text| text.lines().nth(2) == Some("LOCAL")))
}
