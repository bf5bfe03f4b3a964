//! Packages, installed in one transaction.

use super::{Context, Plan, Resource};
use crate::Failure;
use crate::machine::Action;
use crate::name::checked_name;

checked_name!(PackageName, "package name", "-+.:");

pub struct Packages {
    pub names: Vec<PackageName>,
}

impl Resource for Packages {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let listed = |names: &[PackageName]| {
            names
                .iter()
                .map(PackageName::as_str)
                .collect::<Vec<_>>()
                .join(", ")
        };
        if !context.machine.is_live() {
            return Ok(Plan::Deferred(format!(
                "installing {} needs the running machine",
                listed(&self.names)
            )));
        }
        let installed = context.machine.packages()?;
        let missing: Vec<_> = self
            .names
            .iter()
            .filter(|name| !installed.contains_key(name.as_str()))
            .cloned()
            .collect();
        if missing.is_empty() {
            return Ok(Plan::Holds(format!("installed: {}", listed(&self.names))));
        }
        let names = listed(&missing);
        Ok(Plan::change(
            format!("install {names}"),
            [("installed", names.into())],
            vec![Action::Install { packages: missing }],
        ))
    }
}
