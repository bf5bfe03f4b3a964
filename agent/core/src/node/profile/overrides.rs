//! Finds the desired keys and flags that would have no effect, because something stronger sets
//! them.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::desired::{DesiredProgram, has_value};
use crate::machine::Files;
use crate::node::effective::{NodeConfig, Program, exec_start_origin};
use crate::node::{Component, Finding, Key, Origin};
use crate::systemd::variable;
use crate::{Failure, Reason};

/// What must be in force once a plan is carried out.
#[derive(Default)]
pub(super) struct ExpectedSettings {
    executables: Vec<(Component, PathBuf)>,
    keys: Vec<(Component, Key, Value)>,
    flags: Vec<(Component, String, String)>,
    absent_flags: Vec<(Component, String)>,
    variables: Vec<(Component, &'static str, String)>,
}

impl ExpectedSettings {
    /// Expects all that is desired of one program.
    pub fn add(&mut self, desired: &DesiredProgram<'_>) {
        let component = desired.component();
        if let Some(executable) = &desired.executable {
            self.executables.push((component, executable.clone()));
        }
        for (key, value) in &desired.keys {
            self.keys.push((component, key.clone(), value.clone()));
        }
        for (name, value) in &desired.flags {
            self.flags.push((component, name.clone(), value.clone()));
        }
        for (name, value) in desired
            .environment
            .iter()
            .chain(&desired.expected_variables)
        {
            self.variables.push((component, name, value.clone()));
        }
        for name in &desired.remove_flags {
            if desired.desired_flag(name).is_none() {
                self.absent_flags.push((component, name.clone()));
            }
        }
    }

    /// An error for each expectation that the node, as it will be, does not meet.
    pub fn overridden(&self, after: &NodeConfig) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (component, executable) in &self.executables {
            findings.extend(other_executable(after.program(*component), executable));
        }
        for (component, key, value) in &self.keys {
            findings.extend(overridden_key(after.program(*component), key, value));
        }
        for (component, name, value) in &self.flags {
            findings.extend(cancelled_flag(after.program(*component), name, value));
        }
        for (component, name) in &self.absent_flags {
            findings.extend(remaining_flag(after.program(*component), name));
        }
        findings
    }

    /// An error for each variable that another drop-in or an environment file would replace.
    pub fn overridden_variables(
        &self,
        files: &dyn Files,
        after: &NodeConfig,
    ) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        for (component, name, value) in &self.variables {
            let Some(unit) = &after.program(*component).unit else {
                continue;
            };
            let Some(winner) = variable(files, unit, name)?.filter(|it| it.text != *value) else {
                continue;
            };

            let at = Origin::line(&winner.file, winner.line);
            let message =
                format!("{component} would not get the profile's {name}, because {at} wins");
            findings.push(Finding::error(
                Reason::Overridden,
                &at,
                message,
                "remove it there",
            ));
        }
        Ok(findings)
    }

    /// The keys of one program that `before` does not have in force.
    pub fn new_keys(&self, before: &Program) -> Vec<Key> {
        let its_own = self.keys.iter().filter(|(it, ..)| *it == before.component);
        its_own
            .filter(|(_, key, value)| !has_value(before, key, value))
            .map(|(_, key, _)| key.clone())
            .collect()
    }
}

fn overridden_key(program: &Program, key: &Key, value: &Value) -> Option<Finding> {
    if value.is_null() || has_value(program, key, value) {
        return None;
    }

    let at = (program.settings.sources.iter().rev())
        .filter(|source| source.key == *key)
        .find_map(|source| source.overridden_by.clone())
        .unwrap_or_else(|| program.place(key));

    let shown = key.redacted(value);
    let message = format!("`{key}` would not be {shown}, because {at} wins");
    let fix = match &at.flag {
        Some(flag) => format!("add \"{flag}\" to `remove_flags`, or change it there"),
        None => "change it there".into(),
    };
    Some(Finding::error(Reason::Overridden, &at, message, fix))
}

fn other_executable(program: &Program, wanted: &Path) -> Option<Finding> {
    let invocation = program.invocation.as_ref()?;
    if invocation.program.as_deref().map(Path::new) == Some(wanted) {
        return None;
    }

    let at = exec_start_origin(invocation);
    let message = format!(
        "{} would not be started, because {at} wins",
        wanted.display()
    );
    let fix = "give that drop-in a name that sorts before 90-plimsoll.conf";
    Some(Finding::error(Reason::Overridden, &at, message, fix))
}

fn cancelled_flag(program: &Program, name: &str, value: &str) -> Option<Finding> {
    if program.passes(name, value) {
        return None;
    }

    let at = exec_start_origin(program.invocation.as_ref()?);
    let message = format!("--{name} would not be passed, because {at} wins");
    let fix = "give that drop-in a name that sorts before 90-plimsoll.conf, or pass the flag there";
    Some(Finding::error(Reason::Overridden, &at, message, fix))
}

fn remaining_flag(program: &Program, name: &str) -> Option<Finding> {
    let at = program.flag(name)?.origin();
    let message = format!("--{name} cannot be removed from this unit file");
    let fix = "remove it there";
    Some(Finding::error(Reason::Overridden, &at, message, fix))
}
