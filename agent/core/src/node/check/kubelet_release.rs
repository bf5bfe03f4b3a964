//! The kubelet's settings as one release of it sees them: with its defaults and its feature gates,
//! and without the keys that it does not have yet.
//!
//! A rule is written for one release. Where the node's is unknown, [`judge`] tries them all.

use std::ops::RangeInclusive;

use jiff::SignedDuration;
use serde_json::Value;

use super::kubelet_gates;
use crate::Reason;
use crate::node::effective::Program;
use crate::node::effective::go::parse_duration;
use crate::node::effective::kubelet::value_of;
use crate::node::effective::kubelet_fields::{FieldType, KubeletField};
use crate::node::key::texts_in;
use crate::node::{Finding, Key, Origin, Version};

/// The minor releases of Kubernetes 1 for which the tables are whole.
pub(super) const LISTED: RangeInclusive<u32> = 29..=37;

/// The oldest release against which most of the rules have been held.
pub(super) const OLDEST_TRIED: u32 = 25;

/// In a file, zero stands for the default, except in these, which Go holds by pointer.
const KEEP_ZERO: &str = "containerLogMaxFiles containerLogMaxWorkers containerLogMonitorInterval \
    cpuCFSQuotaPeriod crashLoopBackOff.maxContainerRestartPeriod eventRecordQPS healthzPort \
    imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit \
    kubeAPIQPS maxParallelImagePulls nodeStatusMaxImages oomScoreAdj podPidsLimit registryPullQPS \
    userNamespaces.idsPerPod";

/// A kubelet of a known release. Keys are named with dots, as in `authorization.mode`.
#[derive(Clone, Copy)]
pub(super) struct Kubelet<'a> {
    pub program: &'a Program,
    /// 34 for Kubernetes 1.34.
    pub minor: u32,
}

/// What `rules` find for this version. An error stays one only if the version is not newer than the
/// tables or, where it is unknown, if every listed release has an error in the same place. On a
/// `live` node an unknown kubelet may be older than those, so the oldest with rules must agree too.
pub(super) fn judge(
    program: &Program,
    version: Option<Version>,
    live: bool,
    rules: &dyn Fn(Kubelet<'_>) -> Vec<Finding>,
) -> Vec<Finding> {
    let newest = *LISTED.end();
    let minor = version.map_or(newest, |version| version.1.min(newest));
    let mut findings = rules(Kubelet { program, minor });

    if version > Some(Version(1, newest)) {
        return findings.into_iter().map(|it| it.error_if(false)).collect();
    }
    if version.is_some() {
        return findings;
    }

    for minor in LISTED.chain(live.then_some(OLDEST_TRIED)) {
        if !findings.iter().any(Finding::is_error) {
            break;
        }

        let others = rules(Kubelet { program, minor });
        let confirm = |finding: Finding| {
            let mut errors = others.iter().filter(|other| other.is_error());
            let certain = errors.any(|other| other.place() == finding.place());
            finding.only_if_certain(certain)
        };
        findings = findings.into_iter().map(confirm).collect();
    }
    findings
}

impl<'a> Kubelet<'a> {
    /// The value that a file or a flag gives the key, unless this release ignores it, or takes it
    /// for a request for the default.
    pub fn given(self, name: &str) -> Option<&'a Value> {
        let key = Key::dotted(name);
        let value = key.find(&self.program.settings.value)?;
        if self.program.settings.flag_setting(&key).is_some() {
            return Some(value);
        }

        let field = KubeletField::holding(&key)?;
        let is_zero = match field.kind {
            FieldType::Text => *value == "",
            FieldType::Integer => value.as_f64() == Some(0.0),
            FieldType::Duration => duration_of(value).is_some_and(|it| it.is_zero()),
            _ => false,
        };
        let is_default = is_zero && !KEEP_ZERO.split(' ').any(|kept| kept == name);
        (self.minor >= field.since_minor && !is_default).then_some(value)
    }

    /// The value in force; null if the key has no default.
    pub fn value(self, name: &str) -> Value {
        if let Some(given) = self.given(name) {
            return given.clone();
        }

        let key = Key::dotted(name);
        let default = match key.find(&self.program.settings.value) {
            Some(_) => KubeletField::at(&key).and_then(KubeletField::default),
            None => value_of(self.program, &key),
        };
        default.unwrap_or_default()
    }

    /// The text that is given, unless it is empty.
    pub fn text(self, name: &str) -> Option<&'a str> {
        self.given(name)?.as_str().filter(|text| !text.is_empty())
    }

    /// Whether the switch is on, if only by default.
    pub fn is_on(self, name: &str) -> bool {
        self.value(name) == true
    }

    /// The number in force.
    pub fn number(self, name: &str) -> Option<f64> {
        self.value(name).as_f64()
    }

    /// The duration in force; zero if there is none.
    pub fn duration(self, name: &str) -> SignedDuration {
        duration_of(&self.value(name)).unwrap_or_default()
    }

    /// The items of the list that is given.
    pub fn items(self, name: &str) -> &'a [Value] {
        let items = self.given(name).and_then(Value::as_array);
        items.map_or(&[], Vec::as_slice)
    }

    /// Those of them that are text.
    pub fn texts(self, name: &str) -> Vec<&'a str> {
        self.given(name).into_iter().flat_map(texts_in).collect()
    }

    /// The names and texts of the mapping that is given.
    pub fn entries(self, name: &str) -> Vec<(&'a str, &'a str)> {
        let mapping = self.given(name).and_then(Value::as_object);
        let entries = mapping.into_iter().flatten();
        entries
            .filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
            .collect()
    }

    /// Whether the feature is on; `None` if this release is not known to have a gate for it.
    pub fn gate(self, name: &str) -> Option<bool> {
        kubelet_gates::is_on(self, name)
    }

    /// An error about the key: the kubelet exits on its value.
    pub fn refuses(self, name: &str, why: &str, fix: &str) -> Finding {
        let at = self.program.place(&Key::dotted(name));
        self.refuses_at(&at, name, why, fix)
    }

    /// [`Self::refuses`], for one entry of a mapping.
    pub fn refuses_entry(self, name: &str, entry: &str, why: &str, fix: &str) -> Finding {
        let at = self.program.place_of(&[name, entry]);
        self.refuses_at(&at, name, why, fix)
    }

    /// [`Self::refuses`], for the last flag of this name.
    pub fn refuses_flag(self, name: &str, why: &str, fix: &str) -> Finding {
        let at = match self.program.flag(name) {
            Some(flag) => flag.origin(),
            None => self.program.place_of(&[name]),
        };
        self.refuses_at(&at, &format!("--{name}"), why, fix)
    }

    /// [`Self::refuses`], for a setting whose place is known.
    pub fn refuses_at(self, at: &Origin, setting: &str, why: &str, fix: &str) -> Finding {
        let message = format!("the kubelet refuses `{setting}`: {why}");
        let finding = Finding::error(Reason::InvalidValue, at, message, fix);
        finding.error_if(self.program.is_literal(at))
    }
}

/// `None` unless it is text that Go reads as a duration.
pub(super) fn duration_of(value: &Value) -> Option<SignedDuration> {
    parse_duration(value.as_str()?)
}
