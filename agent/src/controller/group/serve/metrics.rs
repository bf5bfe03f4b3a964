//! The controller's Prometheus page. A series appears once there is something to say.

use std::collections::BTreeMap;

use plimsoll_core::group::{Headroom, MemberState, Offer};

use super::controller::{ClusterView, Counters};
use super::wire;
use crate::output::prometheus::{MetricsPage, Sample};

/// `view` is `None` until the cloud has been read.
pub fn render(counters: &Counters, view: Option<&ClusterView>) -> String {
    let mut page = MetricsPage::new("plimsoll_group");
    add_counters(&mut page, counters);

    if let Some(view) = view {
        let age = view.read_at.elapsed().as_secs() as f64;
        page.add_one(
            "read_age_seconds",
            "Time since the last read of the cloud began.",
            age,
        );

        let orders = view.record.waiting_orders() as f64;
        page.add_one(
            "orders_waiting",
            "Writes that were acknowledged and are not yet sent.",
            orders,
        );

        add_groups(&mut page, &view.offer);
    }
    page.into_text()
}

fn add_counters(page: &mut MetricsPage, counters: &Counters) {
    let mut passes = Vec::new();
    for (result, count) in [
        ("error", counters.troubled_passes),
        ("ok", counters.clean_passes),
    ] {
        if count > 0 {
            passes.push(Sample::new(&[("result", result)], count as f64));
        }
    }
    page.add("passes_total", "Passes over the cloud.", &passes);

    let mut decisions = Vec::new();
    for (reason, count) in &counters.decisions {
        decisions.push(Sample::new(&[("reason", reason)], *count as f64));
    }
    page.add("decisions_total", "Decisions and refusals.", &decisions);
}

fn add_groups(page: &mut MetricsPage, offer: &Offer) {
    let mut sizes = Vec::new();
    let mut max_sizes = Vec::new();
    let mut members = Vec::new();
    let mut headrooms = Vec::new();
    let mut limits = Vec::new();

    for (group, offered) in offer.cluster.groups.iter().zip(&offer.groups) {
        let of_group = ("group", group.name.as_str());
        sizes.push(Sample::new(&[of_group], group.size().into()));
        max_sizes.push(Sample::new(
            &[of_group],
            wire::size(offered.max_size).into(),
        ));

        for state in MemberState::ALL {
            let labels = [of_group, ("state", state.name())];
            members.push(Sample::new(&labels, group.count_in(state).into()));
        }

        let headroom = Headroom::of(&offer.cluster, group);
        if let Some(nodes) = headroom.nodes() {
            headrooms.push(Sample::new(&[of_group], nodes.into()));
        }
        for (limit, room) in room_by_limit(&headroom) {
            limits.push(Sample::new(&[of_group, ("limit", limit)], room as f64));
        }
    }

    page.add("size", "Members, once every order is carried out.", &sizes);
    page.add("max_size", "The largest size on offer.", &max_sizes);
    page.add("members", "Members by state.", &members);
    page.add("headroom", "How many more nodes fit.", &headrooms);
    page.add("limit_headroom", "How many fit under one limit.", &limits);
}

/// Nova may have a legacy and a unified limit of one name. The tighter one counts.
fn room_by_limit(headroom: &Headroom) -> BTreeMap<&str, i64> {
    let mut rooms = BTreeMap::new();
    for gauge in &headroom.gauges {
        let room = rooms.entry(gauge.name.as_str()).or_insert(i64::MAX);
        *room = gauge.fits.clamp(0, *room);
    }
    rooms
}
