//! The keys of a KubeletConfiguration. The kubelet refuses a wrong type, but ignores a wrong name
//! in silence.

use serde_json::Value;

use super::spelling::near_miss;
use crate::Reason;
use crate::node::document::Document;
use crate::node::effective::Program;
use crate::node::effective::go::parse_duration;
use crate::node::effective::kubelet::{API_VERSION, KIND};
use crate::node::effective::kubelet_fields::{FieldType, KubeletField, fields};
use crate::node::key::leaves;
use crate::node::{Finding, Key, Origin, Version};

/// The whole numbers that have 64 bits. The others have 32.
const LONG_INTEGERS: [&str; 4] = [
    "idsPerPod",
    "maxOpenFiles",
    "podPidsLimit",
    "shutdownGracePeriodSeconds",
];

/// The types inside the fields that are tables or lists of tables. `*` is each item or entry.
const INNER_TYPES: [(&str, FieldType); 23] = [
    ("logging.format", FieldType::Text),
    ("logging.options", FieldType::Table),
    ("logging.options.json", FieldType::Table),
    ("logging.options.json.splitStream", FieldType::Bool),
    ("logging.verbosity", FieldType::Integer),
    ("logging.vmodule", FieldType::List),
    ("logging.vmodule.*", FieldType::Table),
    ("logging.vmodule.*.filePattern", FieldType::Text),
    ("logging.vmodule.*.verbosity", FieldType::Integer),
    ("registerWithTaints.*", FieldType::Table),
    ("registerWithTaints.*.effect", FieldType::Text),
    ("registerWithTaints.*.key", FieldType::Text),
    ("registerWithTaints.*.value", FieldType::Text),
    ("reservedMemory.*", FieldType::Table),
    ("reservedMemory.*.limits", FieldType::Table),
    ("reservedMemory.*.numaNode", FieldType::Integer),
    ("shutdownGracePeriodByPodPriority.*", FieldType::Table),
    (
        "shutdownGracePeriodByPodPriority.*.priority",
        FieldType::Integer,
    ),
    (
        "shutdownGracePeriodByPodPriority.*.shutdownGracePeriodSeconds",
        FieldType::Integer,
    ),
    ("staticPodURLHeader.*", FieldType::TextList),
    ("tlsCurvePreferences.*", FieldType::Integer),
    ("tracing.endpoint", FieldType::Text),
    ("tracing.samplingRatePerMillion", FieldType::Integer),
];

/// Of each file and flag by itself.
pub(super) fn findings(kubelet: &Program, version: Option<Version>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (index, document) in kubelet.documents.iter().enumerate() {
        let is_drop_in = kubelet.config_path.as_ref() != Some(&document.path);
        findings.extend(wrong_kind(document, is_drop_in, version));

        // The drop-ins are merged before their types are looked at.
        let later = &kubelet.documents[index + 1..];
        for (key, value) in leaves(&document.value) {
            let is_replaced = is_drop_in && later.iter().any(|it| key.find(&it.value).is_some());
            let finding = wrong_key(document, &key, value, version);
            findings.extend(finding.map(|finding| finding.only_if_certain(!is_replaced)));
        }
    }

    for source in &kubelet.settings.sources {
        if source.origin.flag.is_some()
            && let Some(field) = KubeletField::at(&source.key)
            && let Some(finding) = wrong_type(field.name, field.kind, &source.value, &source.origin)
        {
            findings.push(finding.error_if(kubelet.is_literal(&source.origin)));
        }
    }
    findings.dedup();
    findings
}

fn wrong_kind(document: &Document, is_drop_in: bool, version: Option<Version>) -> Option<Finding> {
    // These two names alone may be written in any case.
    let written = |name: &str| {
        let mut entries = document.value.as_object()?.iter();
        let (_, value) = entries.rfind(|(key, _)| key.eq_ignore_ascii_case(name))?;
        value.as_str()
    };
    let mut header = [("kind", KIND), ("apiVersion", API_VERSION)].into_iter();
    let (name, value) = header.find(|(name, value)| written(name) != Some(value))?;

    // Before 1.32, any kind will do for a drop-in.
    let is_lenient = is_drop_in && version.is_some_and(|version| version < Version(1, 32));
    let certain = !is_lenient || written("kind").is_none();

    let at = document.origin_of(&[name]);
    let message = format!("the kubelet reads only a file whose `{name}` is {value}");
    let fix = format!("write `{name}: {value}`");
    Some(Finding::error(Reason::WrongKind, &at, message, fix).error_if(certain))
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
    wrong_type(field.name, field.kind, whole_value, &at)
        .or_else(|| wrong_inner_type(field, whole_value, &document.origin(&field.key())))
}

fn wrong_inner_type(field: KubeletField, value: &Value, at: &Origin) -> Option<Finding> {
    INNER_TYPES.into_iter().find_map(|(name, kind)| {
        let path = name.strip_prefix(field.name)?.strip_prefix('.')?;

        let mut found = vec![value];
        for part in path.split('.') {
            found = found.into_iter().flat_map(|it| inside(it, part)).collect();
        }
        found
            .into_iter()
            .find_map(|it| wrong_type(name, kind, it, at))
    })
}

fn inside<'a>(value: &'a Value, part: &str) -> Vec<&'a Value> {
    match (part, value) {
        ("*", Value::Array(items)) => items.iter().collect(),
        ("*", Value::Object(entries)) => entries.values().collect(),
        _ => Vec::from_iter(value.get(part)),
    }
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

fn wrong_type(name: &str, kind: FieldType, value: &Value, at: &Origin) -> Option<Finding> {
    let key = Key::dotted(name);
    let fix = if !value.is_null() && !has_type(value, kind) {
        format!("write {}", describe(kind))
    } else if kind == FieldType::Integer && overflows(&key, value) {
        "write a smaller number".into()
    } else {
        return None;
    };

    let message = format!("the kubelet refuses {} for `{name}`", key.redacted(value));
    Some(Finding::error(Reason::WrongType, at, message, fix))
}

fn overflows(key: &Key, value: &Value) -> bool {
    let allowed = if LONG_INTEGERS.contains(&key.last()) {
        i64::MIN as f64..=i64::MAX as f64
    } else {
        f64::from(i32::MIN)..=f64::from(i32::MAX)
    };
    value
        .as_f64()
        .is_some_and(|number| !allowed.contains(&number))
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
        (FieldType::TextList, Value::Array(items)) => {
            items.iter().all(|it| it.is_null() || it.is_string())
        }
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
