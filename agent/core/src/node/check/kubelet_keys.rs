//! The keys of a KubeletConfiguration. The kubelet refuses a wrong type, but ignores a wrong name
//! in silence.
//!
//! Most rules for values are those of `ValidateKubeletConfiguration` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.0/pkg/kubelet/apis/config/validation/validation.go>.

use serde_json::Value;

use super::spelling::near_miss;
use crate::Reason;
use crate::node::document::Document;
use crate::node::effective::Program;
use crate::node::effective::go::parse_duration;
use crate::node::effective::kubelet::{API_VERSION, DEFAULT_EVICTION, KIND};
use crate::node::effective::kubelet_fields::{FieldType, KubeletField, fields};
use crate::node::key::{leaves, names_in};
use crate::node::{Finding, Key, Origin, Version};

/// The fields that take one of a few words.
const CHOICES: [(&str, &[&str]); 8] = [
    ("authorization.mode", &["AlwaysAllow", "Webhook"]),
    ("cgroupDriver", &["cgroupfs", "systemd"]),
    ("cpuManagerPolicy", &["none", "static"]),
    (
        "hairpinMode",
        &["promiscuous-bridge", "hairpin-veth", "none"],
    ),
    ("memoryManagerPolicy", &["None", "Static"]),
    (
        "memorySwap.swapBehavior",
        &["NoSwap", "LimitedSwap", "UnlimitedSwap"],
    ),
    (
        "topologyManagerPolicy",
        &["none", "best-effort", "restricted", "single-numa-node"],
    ),
    ("topologyManagerScope", &["container", "pod"]),
];

/// Of each file and flag by itself, and then of the values in force.
pub(super) fn findings(kubelet: &Program, version: Option<Version>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for document in &kubelet.documents {
        findings.extend(wrong_kind(document));
        for (key, value) in leaves(&document.value) {
            findings.extend(wrong_key(document, &key, value, version));
        }
    }

    for source in &kubelet.settings.sources {
        if source.origin.flag.is_some()
            && let Some(field) = KubeletField::at(&source.key)
        {
            findings.extend(wrong_type(field, &source.value, &source.origin));
        }
    }

    for (name, choices) in CHOICES {
        findings.extend(wrong_choice(kubelet, name, choices));
    }
    findings.extend(image_gc_out_of_order(kubelet));
    findings.extend(eviction_defaults_lost(kubelet));
    findings.extend(missing_grace_periods(kubelet));
    findings.dedup();
    findings
}

fn wrong_kind(document: &Document) -> Option<Finding> {
    let mut header = [("kind", KIND), ("apiVersion", API_VERSION)].into_iter();
    let (name, value) = header.find(|(name, value)| document.value[name] != *value)?;

    let at = document.origin_of(&[name]);
    let message = format!("the kubelet reads only a file whose `{name}` is {value}");
    let fix = format!("write `{name}: {value}`");
    Some(Finding::error(Reason::WrongKind, &at, message, fix))
}

fn wrong_key(
    document: &Document,
    key: &Key,
    value: &Value,
    version: Option<Version>,
) -> Option<Finding> {
    let Some(field) = KubeletField::holding(key) else {
        return outside_any_field(document, key, value);
    };

    let at = document.origin(key);
    if version.is_some_and(|version| version < Version(1, field.since_minor)) {
        return Some(key_too_new(field, &at));
    }

    let whole_value = field.key().find(&document.value).unwrap_or(value);
    wrong_type(field, whole_value, &at)
}

fn key_too_new(field: KubeletField, at: &Origin) -> Finding {
    let message = format!(
        "`{}` is ignored before Kubernetes 1.{}",
        field.name, field.since_minor
    );
    let fix = match field.flag {
        "-" => "remove it".into(),
        flag => format!("pass --{flag} instead"),
    };
    Finding::warning(Reason::KeyTooNew, at, message, fix)
}

fn wrong_type(field: KubeletField, value: &Value, at: &Origin) -> Option<Finding> {
    if value.is_null() || has_type(value, field.kind) {
        return None;
    }

    let shown = field.key().redacted(value);
    let message = format!("the kubelet refuses {shown} for `{}`", field.name);
    let fix = format!("write {}", describe(field.kind));
    Some(Finding::error(Reason::WrongType, at, message, fix))
}

fn has_type(value: &Value, kind: FieldType) -> bool {
    match (kind, value) {
        (FieldType::Text, Value::String(_))
        | (FieldType::Bool, Value::Bool(_))
        | (FieldType::Number, Value::Number(_))
        | (FieldType::List, Value::Array(_))
        | (FieldType::Table, Value::Object(_)) => true,
        (FieldType::Integer, _) => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        (FieldType::Duration, Value::String(text)) => parse_duration(text).is_some(),
        (FieldType::TextList, Value::Array(items)) => items.iter().all(Value::is_string),
        (FieldType::TextMap, Value::Object(map)) => {
            map.values().all(|it| it.is_null() || it.is_string())
        }
        (FieldType::FeatureGates, Value::Object(map)) => {
            map.values().all(|it| it.is_null() || it.is_boolean())
        }
        _ => false,
    }
}

fn describe(kind: FieldType) -> &'static str {
    match kind {
        FieldType::Text => "text, in quotes if it looks like a number",
        FieldType::Bool => "true or false, without quotes",
        FieldType::Integer => "a whole number, without quotes",
        FieldType::Number => "a number, without quotes",
        FieldType::Duration => "a duration such as 30s or 2m",
        FieldType::TextList => "a list of text",
        FieldType::List => "a list",
        FieldType::TextMap => "a mapping whose values are text, with numbers in quotes",
        FieldType::FeatureGates => "a mapping whose values are true or false",
        FieldType::Table => "a mapping",
    }
}

/// Either a part of the key is unknown, or the key is a table of fields, such as `authentication`.
fn outside_any_field(document: &Document, key: &Key, value: &Value) -> Option<Finding> {
    for length in 1..=key.0.len() {
        let prefix = key.prefix(length);
        if !fields().any(|field| field.key().is_under(&prefix)) {
            return Some(unknown_key(&prefix, &document.origin(&prefix)));
        }
    }

    if value.is_object() || value.is_null() {
        return None;
    }
    let at = document.origin(key);
    let message = format!("the kubelet refuses {} for `{key}`", key.redacted(value));
    let fix = "write a mapping";
    Some(Finding::error(Reason::WrongType, &at, message, fix))
}

/// Guesses what was meant by `key`, of which only the last part is unknown.
fn unknown_key(key: &Key, at: &Origin) -> Finding {
    let name = key.last();
    let message = format!("the kubelet ignores the unknown key `{key}`");

    // A slip in a name of the same table, or a flag's name for the field's.
    let depth = key.0.len() - 1;
    let table = key.prefix(depth);
    let siblings = fields()
        .filter(|field| field.key().is_under(&table))
        .filter_map(|field| field.name.split('.').nth(depth));
    let by_flag = KubeletField::for_flag(name).map(|field| field.name);
    if let Some(meant) = near_miss(name, siblings).or(by_flag) {
        let fix = format!("write `{meant}`");
        return Finding::warning(Reason::MisspelledKey, at, message, fix);
    }

    // The right name in the wrong table.
    if let Some(field) = fields().find(|field| field.key().last() == name) {
        let fix = format!("move it to `{}`", field.name);
        return Finding::warning(Reason::MisplacedKey, at, message, fix);
    }

    Finding::warning(Reason::UnknownKey, at, message, "remove it")
}

fn wrong_choice(kubelet: &Program, name: &str, choices: &[&str]) -> Option<Finding> {
    let key: Vec<&str> = name.split('.').collect();
    let found = kubelet.settings.text(&key)?;
    if choices.contains(&found) {
        return None;
    }

    let at = kubelet.place_of(&key);
    let message = format!("the kubelet refuses `{found}` for `{name}`");
    let fix = format!("use one of: {}", choices.join(", "));
    Some(Finding::error(Reason::InvalidValue, &at, message, fix))
}

fn image_gc_out_of_order(kubelet: &Program) -> Option<Finding> {
    const LOW: &str = "imageGCLowThresholdPercent";
    const HIGH: &str = "imageGCHighThresholdPercent";

    let low = kubelet.settings.value[LOW].as_i64().unwrap_or(80);
    let high = kubelet.settings.value[HIGH].as_i64().unwrap_or(85);
    if 0 <= low && low < high && high <= 100 {
        return None;
    }

    let at = kubelet.place_of(&[HIGH]);
    let message = format!("{LOW} is {low} and {HIGH} is {high}");
    let fix = "keep 0 <= low < high <= 100";
    Some(Finding::error(Reason::InvalidValue, &at, message, fix))
}

/// See the note on `evictionHard` in
/// <https://kubernetes.io/docs/tasks/administer-cluster/kubelet-config-file/>.
fn eviction_defaults_lost(kubelet: &Program) -> Option<Finding> {
    let thresholds = kubelet.settings.get(&["evictionHard"])?.as_object()?;
    if kubelet.settings.switch(&["mergeDefaultEvictionSettings"]) == Some(true) {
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
    let at = kubelet.place_of(&["evictionHard"]);
    let message = format!(
        "setting evictionHard turns off the defaults that it leaves out ({})",
        lost.join(", ")
    );
    let fix = "list them too, or set `mergeDefaultEvictionSettings: true` (1.33 and later)";
    Some(Finding::warning(code, &at, message, fix))
}

fn missing_grace_periods(kubelet: &Program) -> Vec<Finding> {
    let config = &kubelet.settings.value;

    let mut findings = Vec::new();
    for signal in names_in(&config["evictionSoft"]) {
        if config["evictionSoftGracePeriod"].get(signal).is_none() {
            let at = kubelet.place_of(&["evictionSoft", signal]);
            let message = format!("the soft threshold {signal} has no grace period");
            let fix = "add it to evictionSoftGracePeriod";
            findings.push(Finding::error(Reason::InvalidValue, &at, message, fix));
        }
    }
    findings
}
