//! A second opinion on a resize, which shares no code with the planner. It works out what the
//! driver would do, and objects if that deletes a member that the request does not name.

use std::collections::BTreeSet;

use super::{Cluster, Driver, Group, Resize, Route};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// Fails with `UnsafeResize` if the resize must not be sent.
pub(super) fn check_resize(
    cluster: &Cluster,
    group: &Group,
    resize: &Resize,
) -> Result<(), Failure> {
    let Some(cause) = objection(cluster, group, resize) else {
        return Ok(());
    };

    let request = format!("\"{}\" for {}", resize.describe(), group.name);
    Err(Failure::cannot(
        Reason::UnsafeResize,
        "send",
        request,
        cause,
    ))
}

fn objection(cluster: &Cluster, group: &Group, resize: &Resize) -> Option<String> {
    for victim in &resize.remove {
        if !group.members.iter().any(|member| victim.is(member)) {
            return Some(format!(
                "{} is no longer the member that was chosen",
                victim.id
            ));
        }
    }

    if places_needed(group, resize) > resize.count as usize {
        return Some("the driver would delete a member that is not named".to_owned());
    }

    if let Some(cause) = machine_objection(group, resize) {
        return Some(cause);
    }
    group_cut_by_a_write_to(cluster, group).map(|other| {
        format!(
            "it would cut {} to its stale count of {}; resize that first",
            other.name, other.node_count
        )
    })
}

/// capi-helm applies every group's count whenever anything of one group changes.
pub(super) fn group_cut_by_a_write_to<'a>(
    cluster: &'a Cluster,
    group: &Group,
) -> Option<&'a Group> {
    if group.driver != Driver::CapiHelm {
        return None;
    }

    let mut others = cluster.groups.iter();
    others.find(|it| it.name != group.name && !it.autoscaled && it.node_count < it.listed())
}

/// Under Cluster API the marks and the Machines' health decide who goes, whatever is named.
fn machine_objection(group: &Group, resize: &Resize) -> Option<String> {
    let dropped = group.size().saturating_sub(resize.count);
    if group.driver == Driver::Heat || dropped == 0 || resize.route == Route::Marks {
        return None;
    }

    if let Some(member) = group.marked().find(|member| !resize.may_take(member)) {
        return Some(format!("{} may be marked, and would go", member.name));
    }

    if resize.route == Route::Names {
        let mut members = group.members.iter();
        let lacks_id =
            members.any(|it| !group.has_provider_id(it, resize.names(it))) || group.unlisted > 0;
        let is_guarded = Safeguard::NamesNeedProviderIds.is_on() && Safeguard::DriverLimits.is_on();
        return (lacks_id && is_guarded).then(|| "the driver would fail half-way".to_owned());
    }

    let mut unhealthy = group.unlisted;
    for member in group.staying() {
        if group.goes_first(member) && (resize.names(member) || member.is_stillborn()) {
            unhealthy += 1;
        } else if !resize.may_take(member)
            && group.why_unhealthy(member).is_some()
            && Safeguard::CountNeedsHealthyRest.is_on()
        {
            return Some(format!("{} could go instead", member.name));
        }
    }
    (unhealthy < dropped).then(|| "the count would delete a healthy member".to_owned())
}

/// The least count at which the driver keeps every member that is not named.
fn places_needed(group: &Group, resize: &Resize) -> usize {
    let unnamed: Vec<&str> = group
        .staying()
        .filter(|member| !resize.names(member))
        .map(|member| member.id.as_str())
        .collect();

    match group.driver {
        Driver::Heat => places_in_heat(&unnamed, group, resize),
        Driver::CapiHelm if resize.route == Route::Names && Safeguard::DriverLimits.is_on() => {
            group.staying().count()
        }
        Driver::ClusterApi | Driver::CapiHelm => unnamed.len(),
    }
}

/// Heat keeps the lowest indices that were never named, so a gap below a member takes a place too.
/// See `_resource_names` in
/// <https://github.com/openstack/heat/blob/dbd09e8d6ec53e343a1185d70b0276adb6853066/heat/engine/resources/openstack/heat/resource_group.py>.
fn places_in_heat(unnamed: &[&str], group: &Group, resize: &Resize) -> usize {
    let highest = unnamed.iter().filter_map(|id| id.parse::<u32>().ok()).max();
    let (Some(highest), Some(retired)) = (highest, &group.retired) else {
        return unnamed.len();
    };

    let named = resize
        .remove
        .iter()
        .filter_map(|victim| victim.id.parse::<u32>().ok());
    let mut skipped: BTreeSet<u32> = retired.clone();
    skipped.extend(named);

    highest as usize + 1 - skipped.range(..highest).count()
}
