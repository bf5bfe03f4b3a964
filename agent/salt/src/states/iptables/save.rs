//! The `save` of an `iptables` state: all the rules in force, in a file for the next boot.
//!
//! Copies `save` in <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/iptables.py>

use std::path::PathBuf;

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::Action;

use crate::error::{Error, Result};
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{Value, string_list};
use crate::states::config_file::persist;
use crate::states::plan::PlanBuilder;
use crate::states::tool::{ask, tool};
use crate::states::{DeclaredState, RunResult};

/// Where the rules of one family are kept.
pub struct SavedRules {
    program: String,
    file: PathBuf,
    /// A line that any of them matches is left out, such as one of kube-proxy's.
    filters: Vec<Regex>,
}

impl SavedRules {
    /// `None` if the state does not save. `program` is `iptables` or `ip6tables`.
    pub fn read(state: &DeclaredState<'_, '_>, program: &str) -> Result<Option<Self>> {
        let file = match state.params.take("save") {
            Value::Bool(true) => usual_file(&state.os_family(), program)?,
            path if path.is_true() => path.to_string(),
            _ => return Ok(None),
        };

        let mut filters = Vec::new();
        for pattern in string_list(&state.module_option("iptables.save_filters")) {
            filters.push(Regex::new(&pattern, RegexFlags::new(false, false))?);
        }
        Ok(Some(Self {
            program: format!("{program}-save"),
            file: file.into(),
            filters,
        }))
    }

    /// What writes the file. Nothing, if it differs only in its dates and counters.
    pub fn actions(&self, context: &PlanContext<'_>) -> RunResult<Vec<Action>> {
        let mut in_force = String::new();
        for line in ask(context.machine, &tool(&self.program, &[]))?.lines() {
            if !self.is_filtered(line)? {
                in_force += line;
                in_force += "\n";
            }
        }

        let update = |saved: &str| {
            let is_current = substance(saved) == substance(&in_force);
            if is_current { saved } else { &in_force }.to_owned()
        };
        let mut plan = PlanBuilder::default();
        plan.include("saved", persist(context, &self.file, &update)?);
        Ok(plan.actions)
    }

    fn is_filtered(&self, line: &str) -> Result<bool> {
        for filter in &self.filters {
            if filter.is_match(line)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn usual_file(os_family: &str, program: &str) -> Result<String> {
    Ok(match os_family {
        "Debian" if program == "iptables" => "/etc/iptables/rules.v4".into(),
        "Debian" => "/etc/iptables/rules.v6".into(),
        "RedHat" => format!("/etc/sysconfig/{program}"),
        "Arch" => format!("/etc/iptables/{program}.rules"),
        _ => {
            let message = "`save: True` is not supported on this system; give `save` a path";
            return Err(Error::unsupported(message));
        }
    })
}

/// The lines but the comments, and a chain's without its counters.
fn substance(rules: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    for line in rules.lines().filter(|line| !line.starts_with('#')) {
        match line.rsplit_once(" [") {
            Some((chain, _)) if line.starts_with(':') => lines.push(chain),
            _ => lines.push(line),
        }
    }
    lines
}
