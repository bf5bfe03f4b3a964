//! A second opinion on a resize, which shares no code with the planner. It works out what the
//! driver would do, and objects if that deletes a member that the request does not name.

use std::collections::BTreeSet;

use super::{Cluster, Driver, Group, Resize};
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

    // This driver applies every group's count whenever one changes.
    if group.driver == Driver::CapiHelm {
        for other in &cluster.groups {
            if other.name != group.name && !other.autoscaled && other.node_count < other.listed() {
                return Some(format!(
                    "it would cut {} to its stale count of {}; resize that first",
                    other.name, other.node_count
                ));
            }
        }
    }
    None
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
        Driver::CapiHelm if Safeguard::DriverLimits.is_on() => group.staying().count(),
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
