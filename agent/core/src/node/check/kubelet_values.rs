//! What the kubelet demands of one key's value by itself. Most rules are in `kubelet-values.txt`.
//!
//! They are those of `ValidateKubeletConfiguration` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.37.3/pkg/kubelet/apis/config/validation/validation.go>,
//! and of `NewMainKubelet`, which runs once the runtime has answered.

use serde_json::{Value, json};

use super::kubelet_release::{Kubelet, duration_of};
use crate::capacity::Quantity;
use crate::node::effective::go::{parse_duration, parse_ip};
use crate::node::effective::kubelet::means_the_same;
use crate::node::effective::kubelet_fields::KubeletField;
use crate::node::{Finding, Key};

/// Go's names for the cipher suites, each without `TLS_`.
const CIPHERS: &str = "AES_128_GCM_SHA256 AES_256_GCM_SHA384 CHACHA20_POLY1305_SHA256 \
    ECDHE_ECDSA_WITH_AES_128_CBC_SHA ECDHE_ECDSA_WITH_AES_128_CBC_SHA256 \
    ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 ECDHE_ECDSA_WITH_AES_256_CBC_SHA \
    ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 ECDHE_ECDSA_WITH_CHACHA20_POLY1305 \
    ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 ECDHE_ECDSA_WITH_RC4_128_SHA \
    ECDHE_RSA_WITH_3DES_EDE_CBC_SHA ECDHE_RSA_WITH_AES_128_CBC_SHA \
    ECDHE_RSA_WITH_AES_128_CBC_SHA256 ECDHE_RSA_WITH_AES_128_GCM_SHA256 \
    ECDHE_RSA_WITH_AES_256_CBC_SHA ECDHE_RSA_WITH_AES_256_GCM_SHA384 \
    ECDHE_RSA_WITH_CHACHA20_POLY1305 ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 \
    ECDHE_RSA_WITH_RC4_128_SHA RSA_WITH_3DES_EDE_CBC_SHA RSA_WITH_AES_128_CBC_SHA \
    RSA_WITH_AES_128_CBC_SHA256 RSA_WITH_AES_128_GCM_SHA256 RSA_WITH_AES_256_CBC_SHA \
    RSA_WITH_AES_256_GCM_SHA384 RSA_WITH_RC4_128_SHA";

/// A row of the table.
struct ValueRule {
    first_minor: u32,
    last_minor: u32,
    key: &'static str,
    demand: Demand,
}

enum Demand {
    OneOf(Vec<&'static str>),
    /// As the table spells the two ends.
    Between(&'static str, &'static str),
    NeedsGate(&'static str),
}

fn rows() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("kubelet-values.txt").lines();
    lines.filter(|line| !line.starts_with('#'))
}

impl ValueRule {
    fn from_row(row: &'static str) -> Option<Self> {
        let mut words = row.split(' ');
        Some(Self {
            first_minor: words.next()?.parse().unwrap_or(0),
            last_minor: words.next()?.parse().unwrap_or(u32::MAX),
            key: words.next()?,
            demand: match words.next()? {
                "one-of" => Demand::OneOf(words.collect()),
                "between" => Demand::Between(words.next()?, words.next()?),
                "needs-gate" => Demand::NeedsGate(words.next()?),
                _ => return None,
            },
        })
    }

    fn broken_by(&self, kubelet: Kubelet<'_>) -> Option<Finding> {
        if !(self.first_minor..=self.last_minor).contains(&kubelet.minor) {
            return None;
        }
        let value = kubelet.given(self.key)?;

        match &self.demand {
            Demand::OneOf(choices) => wrong_choice(kubelet, self.key, choices),
            Demand::Between(low, high) => out_of_range(kubelet, self.key, value, [low, high]),
            Demand::NeedsGate(gate) if is_unused(self.key, value) => None,
            Demand::NeedsGate(gate) => lacks_gate(kubelet, self.key, gate),
        }
    }
}

/// The rules of the table, which also knows the oldest kubelets.
pub(super) fn by_table(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let rules = rows().filter_map(ValueRule::from_row);
    rules.filter_map(|rule| rule.broken_by(kubelet)).collect()
}

/// The same, for a kubelet whose gates are not all known.
pub(super) fn by_table_without_gates(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let rules = rows().filter_map(ValueRule::from_row);
    let rules = rules.filter(|rule| !matches!(rule.demand, Demand::NeedsGate(_)));
    rules.filter_map(|rule| rule.broken_by(kubelet)).collect()
}

/// Of a text, or of the first item of a list that is none of the `choices`.
pub(super) fn wrong_choice(kubelet: Kubelet<'_>, name: &str, choices: &[&str]) -> Option<Finding> {
    let mut given = kubelet.texts(name);
    given.extend(kubelet.given(name)?.as_str());
    let is_choice = |text: &str| match text {
        "" => choices.contains(&"-"),
        _ => text != "-" && choices.contains(&text),
    };
    let wrong = given.into_iter().find(|text| !is_choice(text))?;

    let named = choices.strip_suffix(&["-"]).unwrap_or(choices);
    let fix = format!("use one of: {}", named.join(", "));
    Some(Finding {
        message: format!("the kubelet refuses `{wrong}` for `{name}`"),
        ..kubelet.refuses(name, "", &fix)
    })
}

fn out_of_range(
    kubelet: Kubelet<'_>,
    name: &str,
    value: &Value,
    [low, high]: [&str; 2],
) -> Option<Finding> {
    let seconds = duration_of(value).map(|duration| duration.as_secs_f64());
    let found = value.as_f64().or(seconds)?;

    let is_too_low = range_end(low).is_some_and(|low| found < low);
    let is_too_high = range_end(high).is_some_and(|high| found > high);
    if !is_too_low && !is_too_high {
        return None;
    }

    let fix = match high {
        "-" => format!("use {low} or more"),
        _ => format!("use a value from {low} to {high}"),
    };
    Some(kubelet.refuses(name, &format!("{value} is out of range"), &fix))
}

/// A number, or the seconds of a duration. `None` for an open end.
fn range_end(text: &str) -> Option<f64> {
    let seconds = parse_duration(text).map(|duration| duration.as_secs_f64());
    text.parse().ok().or(seconds)
}

/// Whether the value asks for nothing that its feature gate guards.
fn is_unused(name: &str, value: &Value) -> bool {
    let key = Key::dotted(name);
    let default = KubeletField::at(&key).and_then(KubeletField::default);

    match name {
        // 1.37 dropped this default, and still lets a file spell it out.
        "memoryThrottlingFactor" => *value == json!(0.9),
        "defaultPodSysctls" => *value == json!({}),
        _ => *value == json!([]) || default.is_some_and(|it| means_the_same(&key, value, &it)),
    }
}

/// An error if the release has this gate, and it is off.
pub(super) fn lacks_gate(kubelet: Kubelet<'_>, name: &str, gate: &str) -> Option<Finding> {
    if kubelet.gate(gate)? {
        return None;
    }

    let why = format!("it needs the feature gate {gate}, which is off");
    let fix = format!("remove it, or set `{gate}: true` in featureGates");
    Some(kubelet.refuses(name, &why, &fix))
}

/// The rules that the table cannot express.
pub(super) fn findings(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let rules = [
        unknown_cipher,
        bad_curve,
        bad_address,
        bad_log_size,
        bad_pod_logs_directory,
        bad_throttling_factor,
        bad_ids_per_pod,
        bad_qos_reservation,
        bad_metrics_version,
        bad_change_detection,
    ];
    rules.iter().filter_map(|rule| rule(kubelet)).collect()
}

fn unknown_cipher(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "tlsCipherSuites";

    let is_known = |name: &str| {
        let name = name.strip_prefix("TLS_");
        CIPHERS.split(' ').any(|known| Some(known) == name)
    };
    let unknown = kubelet.texts(KEY).into_iter().find(|it| !is_known(it))?;

    let why = format!("Go has no cipher suite `{unknown}`");
    let fix = "use a name such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
    Some(kubelet.refuses(KEY, &why, fix))
}

/// Which numbers name a curve depends on the Go that built the kubelet.
fn bad_curve(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "tlsCurvePreferences";

    let curves = kubelet.items(KEY);
    let is_in_range = |curve: &Value| matches!(curve.as_u64(), Some(1..=65535));
    let is_wrong = !curves.iter().all(is_in_range) || first_repeated(curves).is_some();

    let fix = "list each curve once, by its number, such as 29 for X25519";
    is_wrong.then(|| kubelet.refuses(KEY, "a curve is repeated, or out of range", fix))
}

/// The first item that equals an earlier one.
pub(super) fn first_repeated<T: PartialEq>(items: &[T]) -> Option<&T> {
    let at = (0..items.len()).find(|&at| items[..at].contains(&items[at]))?;
    items.get(at)
}

fn bad_address(kubelet: Kubelet<'_>) -> Option<Finding> {
    let address = kubelet.text("address")?;
    if parse_ip(address).is_some() || !kubelet.is_on("enableServer") {
        return None;
    }

    let why = format!("`{address}` is not an IP address");
    Some(kubelet.refuses("address", &why, "write one, such as 0.0.0.0"))
}

fn bad_log_size(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "containerLogMaxSize";

    let bad = kubelet.given(KEY)?.as_str()?.parse::<Quantity>().err()?;
    Some(kubelet.refuses(KEY, &bad.to_string(), "write a size such as 50Mi"))
}

fn bad_pod_logs_directory(kubelet: Kubelet<'_>) -> Option<Finding> {
    let path = kubelet.text("podLogsDir")?;
    let is_clean = |below_root: &str| {
        let mut parts = below_root.split('/');
        below_root.is_empty() || parts.all(|part| !matches!(part, "" | "." | ".."))
    };
    // The main file's relative paths are joined to its directory, which cleans them.
    let at = kubelet.program.place_of(&["podLogsDir"]);
    let is_in_main_file = kubelet.program.config_path.as_ref() == Some(&at.file);
    if path.is_ascii() && path.strip_prefix('/').map_or(is_in_main_file, is_clean) {
        return None;
    }

    let why = format!("`{path}` is not a plain absolute path");
    let fix = "write it in ASCII, with no `.`, `..` or spare slash";
    Some(kubelet.refuses("podLogsDir", &why, fix))
}

fn bad_throttling_factor(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "memoryThrottlingFactor";

    let factor = kubelet.number(KEY).filter(|it| *it <= 0.0 || *it > 1.0)?;
    let why = format!("{factor} is out of range");
    Some(kubelet.refuses(KEY, &why, "use a value above 0, and at most 1"))
}

fn bad_ids_per_pod(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "userNamespaces.idsPerPod";

    let ids = kubelet.number(KEY).filter(|ids| ids % 65536.0 != 0.0)?;
    let why = format!("{ids} is no multiple of 65536");
    Some(kubelet.refuses(KEY, &why, "round it to one"))
}

fn bad_qos_reservation(kubelet: Kubelet<'_>) -> Option<Finding> {
    let is_percentage = |text: &str| {
        let number = text.trim_end_matches('%').parse::<i64>();
        text.ends_with('%') && matches!(number, Ok(0..=100))
    };
    let mut entries = kubelet.entries("qosReserved").into_iter();
    let (name, _) = entries.find(|(name, share)| *name != "memory" || !is_percentage(share))?;

    let why = "it takes only a whole percentage of memory";
    Some(kubelet.refuses_entry("qosReserved", name, why, "write, say, `memory: 50%`"))
}

fn bad_metrics_version(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "showHiddenMetricsForVersion";

    let previous = format!("1.{}", kubelet.minor - 1);
    let given = kubelet.text(KEY).filter(|given| *given != previous)?;
    let why = format!("{given} is not the release before its own");
    Some(kubelet.refuses(KEY, &why, &format!("write \"{previous}\", or remove it")))
}

/// A kubelet with no cluster has no secrets to watch, and does not look at the key.
fn bad_change_detection(kubelet: Kubelet<'_>) -> Option<Finding> {
    kubelet.program.flag_value("kubeconfig")?;

    let key = "configMapAndSecretChangeDetectionStrategy";
    wrong_choice(kubelet, key, &["Watch", "Cache", "Get"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_a_rule_about_a_field() {
        for row in rows() {
            let rule = ValueRule::from_row(row).expect(row);
            assert!(
                KubeletField::holding(&Key::dotted(rule.key)).is_some(),
                "{row}"
            );
        }
    }
}
