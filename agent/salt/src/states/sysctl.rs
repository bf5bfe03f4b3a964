//! `sysctl.present`.
//!
//! Copies `present` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/sysctl.py>, and `persist` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/linux_sysctl.py>

use std::path::{Path, PathBuf};

use plimsoll_core::engine::{PlanContext, Resource};
use plimsoll_core::machine::SysctlName;
use plimsoll_core::resource::Sysctl;

use super::config_file::{persist, with_line};
use super::plan::PlanBuilder;
use super::resource::closure_resource;
use super::{BuildResult, DeclaredState, PlanResult};
use crate::error::bail;

/// Salt's own, so that a machine that it has managed needs no change.
const DEFAULT_FILE: &str = "/etc/sysctl.d/99-salt.conf";

/// Sets the value in the kernel, and in a file for the next boot.
pub fn present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let sysctl = Sysctl {
        name: SysctlName::try_from(state.name.as_str())?,
        value: params.required("value")?.trim().to_owned(),
    };
    if sysctl.value.contains(|c: char| c.is_control() && c != '\t') {
        bail!("the value must be one line");
    }

    let file = PathBuf::from(params.nonempty("config").unwrap_or(DEFAULT_FILE.into()));
    closure_resource(move |context| plan(context, &sysctl, &file))
}

fn plan(context: &PlanContext<'_>, sysctl: &Sysctl, file: &Path) -> PlanResult {
    let mut plan = PlanBuilder::default();

    // The kernel first, so that a value that it refuses is not kept for the next boot.
    plan.include("now", sysctl.plan(context)?);
    plan.include(
        "at boot",
        persist(context, file, &|text| with_setting(text, sysctl))?,
    );
    Ok(plan.into_plan("set", &sysctl.name))
}

fn with_setting(text: &str, Sysctl { name, value }: &Sysctl) -> String {
    with_line(
        text,
        &format!("{name} = {value}"),
        &|line| has_key(line, name.as_str()),
        &|line| has_value(line, value),
    )
}

fn has_key(line: &str, key: &str) -> bool {
    line.split_once('=')
        .is_some_and(|(found, _)| found.trim() == key)
}

/// However its words are spaced.
fn has_value(line: &str, value: &str) -> bool {
    line.split_once('=')
        .is_some_and(|(_, found)| found.split_whitespace().eq(value.split_whitespace()))
}
