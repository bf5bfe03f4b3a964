//! `kmod.present` and `kmod.absent`.
//!
//! Copies `present` and `absent` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/kmod.py>, and `load` and `remove` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/kmod.py>

use std::path::Path;

use plimsoll_core::engine::{PlanContext, Resource};
use plimsoll_core::machine::{Action, Command, Machine, ModuleName};
use plimsoll_core::resource::Module;

use super::config_file::{persist, with_line};
use super::plan::PlanBuilder;
use super::resource::closure_resource;
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::python::string_list;

/// Salt's own, so that a machine that it has managed needs no change.
const MODULES_FILE: &str = "/etc/modules-load.d/salt_managed.conf";

struct KmodState {
    modules: Vec<Module>,
    present: bool,
    persist: bool,
    /// An absent module's line is commented out, and not removed.
    comment: bool,
}

/// Builds either state, for the modules under `mods` or else the state's name.
pub fn present_or_absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let present = state.function() == "present";

    // As in Salt, an empty list names no module, and anything but a list is passed over.
    let mods = params.take("mods");
    let names = match mods.as_sequence() {
        Some(_) => string_list(&mods),
        None => vec![state.name.clone()],
    };
    if mods.is_true() && mods.as_sequence().is_none() {
        state.warn("mods", "is not a list, so Salt ignores it");
    }
    let mut modules = Vec::new();
    for name in &names {
        modules.push(Module {
            name: ModuleName::try_from(name.as_str())?,
        });
    }

    let kmod = KmodState {
        modules,
        present,
        persist: params.flag("persist", false),
        comment: !present && params.flag("comment", true),
    };
    closure_resource(move |context| kmod.plan(context))
}

impl KmodState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let mut plan = PlanBuilder::default();
        if self.present {
            for module in &self.modules {
                plan.include(&module.name, module.plan(context)?);
            }
        } else if context.machine.is_live() {
            self.plan_unloading(context.machine, &mut plan)?;
        }

        if self.persist {
            let file = Path::new(MODULES_FILE);
            plan.include("at boot", persist(context, file, &|text| self.edit(text))?);
        }

        let verb = if self.present { "load" } else { "unload" };
        let names: Vec<&str> = self.names().collect();
        Ok(plan.into_plan(verb, names.join(", ")))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.modules.iter().map(|module| module.name.as_str())
    }

    fn plan_unloading(&self, machine: &dyn Machine, plan: &mut PlanBuilder) -> RunResult<()> {
        // A kernel without this file cannot load modules, and so has none to unload.
        let Some(loaded) = machine.read_text(Path::new("/proc/modules"))? else {
            return Ok(());
        };

        for name in self.names() {
            let listed_as = name.replace('-', "_");
            if loaded
                .lines()
                .any(|row| row.split(' ').next() == Some(&listed_as))
            {
                // `modprobe -r` would also unload the modules that it alone was using.
                let unload = Command::new("rmmod", [&listed_as]);
                plan.add(name, "removed", [Action::Tool(unload)]);
            }
        }
        Ok(())
    }

    fn edit(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for name in self.names() {
            text = if self.present {
                with_module(&text, name)
            } else {
                without_module(&text, name, self.comment)
            };
        }
        text
    }
}

/// A line that is commented out is used again.
fn with_module(text: &str, name: &str) -> String {
    with_line(
        text,
        name,
        &|line| line.trim().trim_start_matches('#').trim() == name,
        &|line| line.trim() == name,
    )
}

fn without_module(text: &str, name: &str, comment: bool) -> String {
    let mut new = String::new();
    for line in text.split_inclusive('\n') {
        if line.trim() != name {
            new += line;
        } else if comment {
            new += "#";
            new += line;
        }
    }
    new
}
