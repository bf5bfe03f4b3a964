//! The keys of a KubeletConfiguration. The kubelet refuses a wrong type, but ignores a wrong name in silence.

use serde_json::Value;

use super::spelling::near_miss;
use crate::Reason;
use crate::node::document::Document;
use crate::node::effective::kubelet::{
    API_VERSION, DEFAULT_EVICTION, Field, fields, parse_duration,
};
use crate::node::effective::{Origin, Program};
use crate::node::key::leaves;
use crate::node::{Finding, Key, Version};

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

pub(super) fn findings(kubelet: &Program, version: Option<Version>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for document in &kubelet.documents {
        findings.extend(header(document));
        for (key, value) in leaves(&document.value) {
            let at = document.origin(&key);
            match Field::of(&key) {
                Some(field)
                    if version.is_some_and(|found| found < Version(1, field.since_minor)) =>
                {
                    let message = format!(
                        "`{}` is ignored before Kubernetes 1.{}",
                        field.name, field.since_minor
                    );
                    let fix = if field.flag == "-" {
                        "remove it".into()
                    } else {
                        format!("pass --{} instead", field.flag)
                    };
                    findings.push(Finding::warning(Reason::KeyTooNew, &at, message, fix));
                }
                Some(field) => findings.extend(wrong_type(
                    field,
                    field.key().find(&document.value).unwrap_or(value),
                    &at,
                )),
                None => findings.extend(unknown(&key, value, document)),
            }
        }
    }
    for source in kubelet
        .settings
        .sources
        .iter()
        .filter(|source| source.origin.flag.is_some())
    {
        let field = Field::of(&source.key).filter(|field| field.key() == source.key);
        findings.extend(field.and_then(|field| wrong_type(field, &source.value, &source.origin)));
    }
    findings.extend(
        CHOICES
            .iter()
            .filter_map(|(name, choices)| wrong_choice(kubelet, name, choices)),
    );
    findings.extend(out_of_order(kubelet));
    findings.extend(eviction(kubelet));
    findings.dedup();
    findings
}

fn header(document: &Document) -> Option<Finding> {
    let wanted = [
        ("kind", "KubeletConfiguration"),
        ("apiVersion", API_VERSION),
    ];
    let (name, value) = wanted
        .into_iter()
        .find(|(name, value)| document.value[name] != *value)?;
    let message = format!("the kubelet reads only a file whose `{name}` is {value}");
    Some(Finding::error(
        Reason::WrongKind,
        &document.origin(&Key::of(&[name])),
        message,
        format!("write `{name}: {value}`"),
    ))
}

fn wrong_type(field: Field, value: &Value, at: &Origin) -> Option<Finding> {
    let all = |test: fn(&Value) -> bool| {
        value
            .as_object()
            .is_some_and(|entries| entries.values().all(|inner| inner.is_null() || test(inner)))
    };
    let (fits, wanted) = match field.kind {
        _ if value.is_null() => return None,
        "text" => (
            value.is_string(),
            "text, in quotes if it looks like a number",
        ),
        "switch" => (value.is_boolean(), "true or false, without quotes"),
        "whole" => (
            value.as_f64().is_some_and(|number| number.fract() == 0.0),
            "a whole number, without quotes",
        ),
        "number" => (value.is_number(), "a number, without quotes"),
        "duration" => (
            value.as_str().and_then(parse_duration).is_some(),
            "a duration such as 30s or 2m",
        ),
        "list" => (
            value
                .as_array()
                .is_some_and(|items| items.iter().all(Value::is_string)),
            "a list of text",
        ),
        "items" => (value.is_array(), "a list"),
        "map" => (
            all(Value::is_string),
            "a mapping whose values are text, with numbers in quotes",
        ),
        "gates" => (
            all(Value::is_boolean),
            "a mapping whose values are true or false",
        ),
        _ => (value.is_object(), "a mapping"),
    };
    let message = format!(
        "the kubelet refuses {} for `{}`",
        field.key().shown(value),
        field.name
    );
    (!fits).then(|| Finding::error(Reason::WrongType, at, message, format!("write {wanted}")))
}

fn unknown(key: &Key, value: &Value, document: &Document) -> Option<Finding> {
    let holds_fields = |table: &Key| fields().any(|field| field.key().is_under(table));
    let Some(wrong) = (1..=key.0.len())
        .map(|length| key.prefix(length))
        .find(|prefix| !holds_fields(prefix))
    else {
        let message = format!("the kubelet refuses {} for `{key}`", key.shown(value));
        let refused = Finding::error(
            Reason::WrongType,
            &document.origin(key),
            message,
            "write a mapping",
        );
        return (!value.is_object() && !value.is_null()).then_some(refused);
    };
    let (at, depth) = (document.origin(&wrong), wrong.0.len() - 1);
    let siblings = fields()
        .filter(|field| field.key().is_under(&wrong.prefix(depth)))
        .filter_map(|field| field.name.split('.').nth(depth));
    let by_flag = || {
        fields()
            .find(|field| field.flag == wrong.last())
            .map(|field| field.name)
    };
    let elsewhere = || fields().find(|field| field.name.rsplit('.').next() == Some(wrong.last()));
    let ignored = format!("the kubelet ignores the unknown key `{wrong}`");
    Some(
        match (
            near_miss(wrong.last(), siblings).or_else(by_flag),
            elsewhere(),
        ) {
            (Some(meant), _) => Finding::warning(
                Reason::MisspelledKey,
                &at,
                ignored,
                format!("write `{meant}`"),
            ),
            (None, Some(field)) => Finding::warning(
                Reason::MisplacedKey,
                &at,
                ignored,
                format!("move it to `{}`", field.name),
            ),
            (None, None) => Finding::warning(Reason::UnknownKey, &at, ignored, "remove it"),
        },
    )
}

fn wrong_choice(kubelet: &Program, name: &str, choices: &[&str]) -> Option<Finding> {
    let parts: Vec<&str> = name.split('.').collect();
    let found = kubelet
        .settings
        .text(&parts)
        .filter(|found| !choices.contains(found))?;
    let message = format!("the kubelet refuses `{found}` for `{name}`");
    Some(Finding::error(
        Reason::InvalidValue,
        &kubelet.place(&Key::of(&parts)),
        message,
        format!("use one of: {}", choices.join(", ")),
    ))
}

fn out_of_order(kubelet: &Program) -> Option<Finding> {
    let read = |name, default| {
        kubelet
            .settings
            .get(&[name])
            .and_then(Value::as_i64)
            .unwrap_or(default)
    };
    let (low, high) = (
        read("imageGCLowThresholdPercent", 80),
        read("imageGCHighThresholdPercent", 85),
    );
    let message =
        format!("imageGCLowThresholdPercent is {low} and imageGCHighThresholdPercent is {high}");
    let at = kubelet.place(&Key::of(&["imageGCHighThresholdPercent"]));
    (low >= high || low < 0 || high > 100).then(|| {
        Finding::error(
            Reason::InvalidValue,
            &at,
            message,
            "keep 0 <= low < high <= 100",
        )
    })
}

fn eviction(kubelet: &Program) -> Vec<Finding> {
    let signals = |name| kubelet.settings.get(&[name]).and_then(Value::as_object);
    let mut findings = Vec::new();
    if let Some(hard) = signals("evictionHard")
        .filter(|_| kubelet.settings.switch(&["mergeDefaultEvictionSettings"]) != Some(true))
    {
        // The last default is too new to expect.
        let lost = DEFAULT_EVICTION[..4]
            .iter()
            .filter(|(signal, _)| !hard.contains_key(*signal));
        let lost: Vec<String> = lost
            .map(|(signal, default)| format!("{signal}: {default}"))
            .collect();
        let message = format!(
            "setting evictionHard turns off the defaults that it leaves out ({})",
            lost.join(", ")
        );
        let fix = "list them too, or set `mergeDefaultEvictionSettings: true` (1.33 and later)";
        let at = kubelet.place(&Key::of(&["evictionHard"]));
        findings.extend(
            (!lost.is_empty())
                .then(|| Finding::warning(Reason::EvictionDefaultsLost, &at, message, fix)),
        );
    }
    for signal in signals("evictionSoft")
        .into_iter()
        .flat_map(|soft| soft.keys())
    {
        if !signals("evictionSoftGracePeriod").is_some_and(|periods| periods.contains_key(signal)) {
            let message = format!("the soft threshold {signal} has no grace period");
            let at = kubelet.place(&Key::of(&["evictionSoft", signal]));
            findings.push(Finding::error(
                Reason::InvalidValue,
                &at,
                message,
                "add it to evictionSoftGracePeriod",
            ));
        }
    }
    findings
}
