//! The controller's Prometheus page.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use plimsoll_core::group::{Headroom, State};

use super::controller::Controller;

const STATES: [State; 5] = [
    State::Running,
    State::Degraded,
    State::Creating,
    State::Deleting,
    State::Failed,
];

/// Each by its series: the metric's name and labels.
#[derive(Default)]
pub struct Counters(Mutex<BTreeMap<String, u64>>);

impl Counters {
    pub fn count_pass(&self, was_whole: bool) {
        *self
            .all()
            .entry(series(
                "passes_total",
                &[("result", if was_whole { "ok" } else { "error" })],
            ))
            .or_default() += 1;
    }

    pub fn count_decision(&self, reason: &str) {
        *self
            .all()
            .entry(series("decisions_total", &[("reason", reason)]))
            .or_default() += 1;
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn render(controller: &Controller) -> String {
    let mut samples = controller.counters.all().clone();
    if let Some(view) = controller.view.borrow().as_ref() {
        samples.insert(
            series("read_age_seconds", &[]),
            view.read_at.elapsed().as_secs(),
        );
        samples.insert(
            series("orders_waiting", &[]),
            view.record.waiting_orders() as u64,
        );
        for (group, bounds) in view.cluster.groups.iter().zip(&view.bounds) {
            let (of_group, headroom) = (
                ("group", group.name.as_str()),
                Headroom::of(&view.cluster, group),
            );
            samples.insert(series("size", &[of_group]), group.size().into());
            samples.insert(
                series("max_size", &[of_group]),
                bounds.max_size.unsigned_abs().into(),
            );
            samples.extend(
                headroom
                    .nodes()
                    .map(|nodes| (series("headroom", &[of_group]), nodes.into())),
            );
            for state in STATES {
                let members = group.count(|member| member.state == state);
                samples.insert(
                    series("members", &[of_group, ("state", state.name())]),
                    members.into(),
                );
            }
            for gauge in &headroom.gauges {
                let fits = samples
                    .entry(series(
                        "limit_headroom",
                        &[of_group, ("limit", &gauge.name)],
                    ))
                    .or_insert(u64::MAX);
                *fits = gauge.fits.try_into().unwrap_or(0).min(*fits);
            }
        }
    }
    let (mut page, mut last) = (String::new(), "");
    for (series, value) in &samples {
        let name = series.split('{').next().unwrap_or_default();
        if std::mem::replace(&mut last, name) != name {
            let _ = writeln!(
                page,
                "# TYPE {name} {}",
                if name.ends_with("_total") {
                    "counter"
                } else {
                    "gauge"
                }
            );
        }
        let _ = writeln!(page, "{series} {value}");
    }
    page
}

fn series(name: &str, labels: &[(&str, &str)]) -> String {
    let pair = |(key, value): &(&str, &str)| {
        format!(
            "{key}=\"{}\"",
            value
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        )
    };
    let labels: Vec<_> = labels.iter().map(pair).collect();
    if labels.is_empty() {
        format!("plimsoll_group_{name}")
    } else {
        format!("plimsoll_group_{name}{{{}}}", labels.join(","))
    }
}
