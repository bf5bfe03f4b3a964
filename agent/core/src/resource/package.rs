//! Packages, installed in one transaction.

use crate::Failure;
use crate::engine::{PlanContext, Resource, ResourcePlan};
use crate::machine::{Action, PackageName};

/// Packages that are installed, in any version.
pub struct Packages {
    pub names: Vec<PackageName>,
}

impl Resource for Packages {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let wanted = comma_separated(&self.names);
        if !context.machine.is_live() {
            let why = format!("installing {wanted} needs the running machine");
            return Ok(ResourcePlan::Deferred(why));
        }

        let installed = context.machine.packages()?;
        let mut missing = self.names.clone();
        missing.retain(|name| !installed.contains_key(name.as_str()));
        if missing.is_empty() {
            return Ok(ResourcePlan::Holds(format!("installed: {wanted}")));
        }

        let names = comma_separated(&missing);
        let summary = format!("install {names}");
        let changes = [("installed", names.into())];
        let install = Action::Install { packages: missing };
        Ok(ResourcePlan::change(summary, changes, vec![install]))
    }
}

fn comma_separated(names: &[PackageName]) -> String {
    let names: Vec<&str> = names.iter().map(PackageName::as_str).collect();
    names.join(", ")
}
