//! `group.present`, through the shadow tools.

use super::account::{checked, conclude, names, tool};
use super::{BuildResult, DeclaredState, PlanBuilder, closure_resource};
use crate::error::bail;
use crate::functions::accounts;

pub(super) fn present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (params, name) = (state.params, checked(&state.name)?);
    params.accept("local");
    let (gid, members) = (params.int("gid")?, names(params, "members")?);
    let (added, dropped) = (
        names(params, "addusers")?.unwrap_or_default(),
        names(params, "delusers")?.unwrap_or_default(),
    );
    if (members.is_some() && !(added.is_empty() && dropped.is_empty()))
        || added.iter().any(|user| dropped.contains(user))
    {
        bail!("give `members`, or `addusers` and `delusers` with no name in both");
    }
    let (system, shared) = (
        params.flag("system", false),
        params.flag("non_unique", false),
    );
    closure_resource(move |context| {
        let (found, mut work) = (
            accounts::group(context.machine, &name)?,
            PlanBuilder::default(),
        );
        let numbering = gid
            .map(|gid| format!("--gid={gid}"))
            .into_iter()
            .chain(shared.then(|| "--non-unique".to_owned()));
        match &found {
            None => work.add(
                "group",
                "new",
                [tool(
                    "groupadd",
                    numbering.chain(system.then(|| "--system".to_owned())),
                    &name,
                )],
            ),
            Some(found) if gid.is_some_and(|gid| gid != i64::from(found.gid)) => {
                work.add("gid", gid, [tool("groupmod", numbering, &name)])
            }
            Some(_) => {}
        }
        let had: std::collections::BTreeSet<String> =
            found.into_iter().flat_map(|group| group.members).collect();
        let kept = had
            .iter()
            .chain(&added)
            .filter(|user| !dropped.contains(user));
        let wanted: std::collections::BTreeSet<String> = members.as_ref().map_or_else(
            || kept.cloned().collect(),
            |members| members.iter().cloned().collect(),
        );
        if wanted != had {
            let wanted = Vec::from_iter(wanted);
            work.add(
                "members",
                wanted.clone(),
                [tool(
                    "gpasswd",
                    ["--members".to_owned(), wanted.join(",")],
                    &name,
                )],
            );
        }
        Ok(conclude(context, work, "set up the group", &name))
    })
}
