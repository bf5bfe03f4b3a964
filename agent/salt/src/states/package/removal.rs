//! `pkg.removed` and `pkg.purged`.

use plimsoll_core::machine::Action;
use plimsoll_core::machine::packages::Manager;
use serde_json::json;

use super::versions::meets;
use super::{Versions, listed};
use crate::error::bail;
use crate::python::glob;
use crate::states::{BuildResult, DeclaredState, PlanBuilder, live_resource};

pub(in crate::states) fn removed(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    state.builder.batch = None;
    state.params.accept("normalize ignore_epoch");
    let (unwanted, purges) = (listed(state, "pkgs"), *state.chunk.function == *"purged");
    if unwanted
        .iter()
        .any(|(name, _)| !name.starts_with(|c: char| c.is_ascii_alphanumeric()))
    {
        bail!("a package's name must start with a letter or a digit");
    }
    live_resource(move |context| {
        let (manager, mut work) = (Manager::of(context.machine)?, PlanBuilder::default());
        let mut present = context.machine.packages()?;
        present.extend(
            if purges {
                manager.residues(context.machine)?
            } else {
                Vec::new()
            }
            .into_iter()
            .map(|name| (name, String::new())),
        );
        let is_unwanted = |(name, found): &(String, String)| {
            unwanted.iter().any(|(pattern, version)| {
                glob::matches(pattern, name)
                    && version
                        .given()
                        .is_none_or(|demand| meets(manager, found, &demand.to_string()))
            })
        };
        let doomed: Versions = present.into_iter().filter(is_unwanted).collect();
        doomed
            .iter()
            .for_each(|(name, old)| work.add(name, json!({"old": old, "new": ""}), []));
        work.actions.extend(
            (!doomed.is_empty())
                .then(|| Action::Tool(manager.remove(purges, doomed.into_keys().collect()))),
        );
        Ok(work.into_plan(
            "remove",
            unwanted
                .iter()
                .map(|(name, _)| name.as_str())
                .collect::<Vec<_>>()
                .join(", "),
        ))
    })
}
