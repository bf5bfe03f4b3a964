//! The running kernel's parameters and modules. The files that bring them back at boot are ordinary
//! files.

use std::path::Path;

use crate::engine::{PlanContext, Resource, ResourcePlan};
use crate::machine::{Action, Files, ModuleName, SysctlName};
use crate::text::single_spaced;
use crate::{Failure, Reason};

/// A kernel parameter with this value. The spaces between its fields do not count.
pub struct Sysctl {
    pub name: SysctlName,
    pub value: String,
}

impl Resource for Sysctl {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let Self { name, value } = self;
        if !context.machine.is_live() {
            return Ok(ResourcePlan::Deferred(format!("{name} is set at boot")));
        }

        let found = name.read(context.machine)?;
        if found == Some(single_spaced(value)) {
            return Ok(ResourcePlan::Holds(format!("{name} is {value}")));
        }

        // In a dry run, a module that is yet to be loaded may add it.
        if found.is_none() && !context.changes_pending {
            let cause = "this kernel has no such parameter; check its spelling, or load the module that adds it";
            return Err(Failure::cannot(Reason::SysctlUnknown, "set", name, cause));
        }

        let summary = format!("set {name} to {value}");
        let changes = [(name.as_str(), value.as_str().into())];
        let set = Action::SetSysctl {
            name: name.clone(),
            value: value.clone(),
        };
        Ok(ResourcePlan::change(summary, changes, vec![set]))
    }
}

/// A kernel module that is loaded or built in.
pub struct Module {
    pub name: ModuleName,
}

impl Module {
    fn is_present(&self, files: &dyn Files) -> Result<bool, Failure> {
        // The kernel takes `-` and `_` for the same, and shows `_`.
        let name = self.name.as_str().replace('-', "_");
        let directory = Path::new("/sys/module").join(&name);

        // A module that is built in shows there only if it has parameters.
        Ok(files.inspect(&directory)?.is_some() || is_built_in(files, &name)?)
    }
}

fn is_built_in(files: &dyn Files, name: &str) -> Result<bool, Failure> {
    let release = files.read_text(Path::new("/proc/sys/kernel/osrelease"))?;
    let directory = Path::new("/lib/modules").join(release.unwrap_or_default().trim());
    let Some(listing) = files.read_text(&directory.join("modules.builtin"))? else {
        return Ok(false);
    };

    let file = format!("/{name}.ko");
    Ok(listing
        .lines()
        .any(|line| line.replace('-', "_").ends_with(&file)))
}

impl Resource for Module {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let name = &self.name;
        if !context.machine.is_live() {
            return Ok(ResourcePlan::Deferred(format!("{name} is loaded at boot")));
        }
        if self.is_present(context.machine)? {
            return Ok(ResourcePlan::Holds(format!("{name} is loaded")));
        }

        let summary = format!("load {name}");
        let changes = [(name.as_str(), "loaded".into())];
        let load = Action::LoadModule { name: name.clone() };
        Ok(ResourcePlan::change(summary, changes, vec![load]))
    }
}
