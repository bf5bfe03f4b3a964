//! A second opinion on a resize, which shares no code with the planner. It works out what the
//! driver would do, and objects if that deletes a member that the request does not name.

use std::collections::BTreeSet;

use super::safeguard::Safeguard;
use super::{Cluster, Driver, Group, Resize, State};
use crate::{Failure, Reason};

pub fn check(cluster: &Cluster, group: &Group, resize: &Resize) -> Result<(), Failure> {
    let object = |cause: String| {
        Err(Failure::cannot(
            Reason::UnsafeResize,
            "send",
            format_args!("\"{}\" for {}", resize.describe(), group.name),
            cause,
        ))
    };
    if let Some(stranger) = resize
        .remove
        .iter()
        .find(|victim| !group.members.iter().any(|member| victim.is(member)))
    {
        return object(format!(
            "{} is no longer the member that was chosen",
            stranger.id
        ));
    }
    let staying = || {
        group
            .members
            .iter()
            .filter(|member| member.state != State::Deleting)
    };
    let unnamed: Vec<&str> = staying()
        .filter(|member| !resize.names(member))
        .map(|member| &*member.id)
        .collect();
    let places_needed = match group.driver {
        Driver::Heat => places_in_heat(&unnamed, group, resize),
        Driver::CapiHelm if Safeguard::DriverLimits.is_on() => staying().count(),
        Driver::ClusterApi | Driver::CapiHelm => unnamed.len(),
    };
    if places_needed > resize.count as usize {
        return object("the driver would delete a member that is not named".to_owned());
    }
    // This driver applies every group's count whenever one changes.
    let shrunk = |other: &&Group| {
        other.name != group.name && !other.autoscaled && other.node_count < other.listed()
    };
    match cluster.groups.iter().find(shrunk) {
        Some(other) if group.driver == Driver::CapiHelm => object(format!(
            "it would cut {} to its stale count of {}; resize that first",
            other.name, other.node_count
        )),
        _ => Ok(()),
    }
}

/// Heat keeps the lowest indices that were never named, so a gap below a member takes a place too.
fn places_in_heat(unnamed: &[&str], group: &Group, resize: &Resize) -> usize {
    let highest = unnamed.iter().filter_map(|id| id.parse::<u32>().ok()).max();
    let (Some(highest), Some(retired)) = (highest, &group.retired) else {
        return unnamed.len();
    };
    let named = resize
        .remove
        .iter()
        .filter_map(|victim| victim.id.parse().ok());
    let skipped: BTreeSet<u32> = retired
        .iter()
        .copied()
        .chain(named)
        .filter(|index| *index < highest)
        .collect();
    highest as usize + 1 - skipped.len()
}
