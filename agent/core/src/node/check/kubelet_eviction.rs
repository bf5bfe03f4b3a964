//! The kubelet's eviction settings, which it reads only once its runtime has answered.
//!
//! See `ParseThresholdConfig` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/eviction/helpers.go>.

use super::kubelet_release::Kubelet;
use crate::Reason;
use crate::capacity::{Quantity, is_eviction_signal, threshold_is_in_use};
use crate::node::Finding;
use crate::node::effective::go::parse_duration;
use crate::node::effective::kubelet::{DEFAULT_EVICTION, merges_default_eviction};

const HARD: &str = "evictionHard";
const SOFT: &str = "evictionSoft";
const GRACE: &str = "evictionSoftGracePeriod";
const RECLAIM: &str = "evictionMinimumReclaim";

pub(super) fn findings(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for key in [HARD, SOFT, GRACE, RECLAIM] {
        for (signal, value) in kubelet.entries(key) {
            if let Some((why, fix)) = objection(kubelet, key, signal, value) {
                findings.push(kubelet.refuses_entry(key, signal, &why, &fix));
            }
        }
    }
    findings.extend(defaults_lost(kubelet));
    findings
}

/// What is wrong with one entry of the mapping `key`, and the fix.
fn objection(
    kubelet: Kubelet<'_>,
    key: &str,
    signal: &str,
    value: &str,
) -> Option<(String, String)> {
    if !is_eviction_signal(signal) {
        let fix = "use one such as memory.available or nodefs.available";
        return Some((format!("{signal} is not an eviction signal"), fix.into()));
    }

    let fix = match key {
        GRACE if parse_duration(value).is_some_and(|period| !period.is_negative()) => return None,
        GRACE => "write a duration such as 90s".into(),
        RECLAIM if is_reclaim(value) => return None,
        RECLAIM => "write a size such as 1Gi, or a percentage above zero".into(),
        _ => match threshold_is_in_use(value) {
            Ok(true) if key == SOFT => return missing_grace_period(kubelet, signal),
            Ok(_) => return None,
            Err(bad) => bad.problem,
        },
    };
    Some((format!("{signal} cannot be `{value}`"), fix))
}

fn missing_grace_period(kubelet: Kubelet<'_>, signal: &str) -> Option<(String, String)> {
    if kubelet.entries(GRACE).iter().any(|(it, _)| *it == signal) {
        return None;
    }

    let why = format!("the soft threshold {signal} has no grace period");
    Some((why, format!("add it to {GRACE}")))
}

fn is_reclaim(value: &str) -> bool {
    if value.ends_with('%') {
        let percent = value.trim_end_matches('%').parse::<f32>();
        return percent.is_ok_and(|percent| percent > 0.0);
    }
    value.parse::<Quantity>().is_ok_and(|it| !it.is_negative())
}

/// See the note on `evictionHard` in
/// <https://kubernetes.io/docs/tasks/administer-cluster/kubelet-config-file/>.
fn defaults_lost(kubelet: Kubelet<'_>) -> Option<Finding> {
    // With no threshold at all, eviction is off on purpose.
    let thresholds = kubelet.given(HARD)?.as_object()?;
    if thresholds.is_empty() || (kubelet.minor >= 33 && merges_default_eviction(kubelet.program)) {
        return None;
    }

    // The last default is too new to expect.
    let [expected @ .., _] = DEFAULT_EVICTION;
    let lost: Vec<String> = expected
        .iter()
        .filter(|(signal, _)| !thresholds.contains_key(*signal))
        .map(|(signal, default)| format!("{signal}: {default}"))
        .collect();
    if lost.is_empty() {
        return None;
    }

    let code = Reason::EvictionDefaultsLost;
    let at = kubelet.program.place_of(&[HARD]);
    let message = format!(
        "setting evictionHard turns off the defaults that it leaves out ({})",
        lost.join(", ")
    );
    let fix = "list them too, or set them in the main file with \
               `mergeDefaultEvictionSettings: true` (1.33 and later)";
    Some(Finding::warning(code, &at, message, fix))
}
