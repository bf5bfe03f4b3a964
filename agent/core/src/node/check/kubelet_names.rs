//! Names with a grammar of their own: labels, taints, sysctls and images.
//!
//! For labels and taints, see `IsQualifiedName` and `IsValidLabelValue` in
//! <https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/util/validation/validation.go>.

use std::collections::BTreeMap;

use serde_json::Value;

use super::kubelet_release::Kubelet;
use super::kubelet_values::first_repeated;
use crate::Reason;
use crate::kubernetes::is_reserved_label;
use crate::node::effective::Program;
use crate::node::{Finding, Origin};

/// The sysctls that each pod has for itself, apart from whole families of them:
/// <https://github.com/kubernetes/component-helpers/blob/v0.37.3/node/util/sysctl/namespace.go>.
const POD_SYSCTLS: &str = "kernel.domainname kernel.sem kernel.shm kernel.shmall kernel.shmmax \
    kernel.shmmni kernel.shm_rmid_forced kernel.msg kernel.msgmax kernel.msgmnb kernel.msgmni";
const POD_SYSCTL_FAMILIES: [&str; 3] = ["net.", "fs.mqueue.", "user."];

const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const NAME_RULE: &str = "use at most 63 letters, digits, `-`, `_` and `.`, with a letter or \
                         a digit at each end; a key may start with a domain and `/`";

pub(super) fn findings(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let rules = [
        malformed_label,
        malformed_taint_flag,
        malformed_taint,
        bad_sysctl,
        bad_image_pattern,
    ];
    rules.iter().filter_map(|rule| rule(kubelet)).collect()
}

/// Each label's last value, and the flag that gives it.
fn labels(kubelet: &Program) -> BTreeMap<&str, (&str, Origin)> {
    let mut labels = BTreeMap::new();
    for flag in kubelet.flags_named("node-labels") {
        for pair in flag.value.iter().flat_map(|list| list.split(',')) {
            if let Some((key, value)) = pair.split_once('=') {
                labels.insert(key.trim(), (value.trim(), flag.origin()));
            }
        }
    }
    labels
}

/// A node may give itself only a few of the labels in Kubernetes' own domains.
pub(super) fn reserved_label(kubelet: &Program) -> Option<Finding> {
    let mut labels = labels(kubelet).into_iter();
    let (label, (_, at)) = labels.find(|(label, _)| is_reserved_label(label))?;

    let message = format!(
        "the kubelet exits when told to give itself the label {label}, \
         which the API server's NodeRestriction forbids"
    );
    let fix =
        "set that label with kubectl, or use one under node.kubernetes.io/ or your own domain";
    Some(Finding::error(Reason::InvalidValue, &at, message, fix))
}

fn malformed_label(kubelet: Kubelet<'_>) -> Option<Finding> {
    let mut labels = labels(kubelet.program).into_iter();
    let (key, (value, at)) = labels.find(|(key, (value, _))| !is_label(key, value))?;

    let why = format!("`{key}={value}` is not a label");
    Some(kubelet.refuses_at(&at, "--node-labels", &why, NAME_RULE))
}

fn is_label(key: &str, value: &str) -> bool {
    let is_key = match key.split_once('/') {
        Some((domain, name)) => is_domain(domain) && is_name(name),
        None => is_name(key),
    };
    is_key && (value.is_empty() || is_name(value))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

fn is_domain(text: &str) -> bool {
    text.len() <= 253 && is_lowercase(text) && text.split('.').all(|part| is_word(part, "-"))
}

fn is_lowercase(text: &str) -> bool {
    !text.contains(char::is_uppercase)
}

/// Letters and digits, with any of `marks` between them.
fn is_word(text: &str, marks: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let has_plain_ends = text.starts_with(is_plain) && text.ends_with(is_plain);
    has_plain_ends && text.chars().all(|c| is_plain(c) || marks.contains(c))
}

/// As `ParseTaints` in <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/util/taints/taints.go>.
fn malformed_taint_flag(kubelet: Kubelet<'_>) -> Option<Finding> {
    for flag in kubelet.program.flags_named("register-with-taints") {
        let Some(list) = flag.value.as_deref().filter(|list| !list.is_empty()) else {
            continue;
        };

        let mut added = Vec::new();
        for taint in list.split(',') {
            let parsed = parse_taint(taint.strip_suffix('-').unwrap_or(taint));
            match parsed {
                // A `-` asks for its removal, which the kubelet reads and then ignores.
                Some(_) if taint.ends_with('-') => {}
                Some(parsed @ (_, Some(_))) if !added.contains(&parsed) => added.push(parsed),
                _ => {
                    let why = format!("`{taint}` is not a taint, or repeats one");
                    let fix = "write KEY=VALUE:EFFECT, such as gpu=true:NoSchedule";
                    let setting = "--register-with-taints";
                    return Some(kubelet.refuses_at(&flag.origin(), setting, &why, fix));
                }
            }
        }
    }
    None
}

/// Its key and its effect.
fn parse_taint(taint: &str) -> Option<(&str, Option<&str>)> {
    let Some((pair, effect)) = taint.split_once(':') else {
        return is_label(taint, "").then_some((taint, None));
    };

    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    (is_label(key, value) && TAINT_EFFECTS.contains(&effect)).then_some((key, Some(effect)))
}

/// Of a file's list. A flag's items are text, and have their own rule.
fn malformed_taint(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "registerWithTaints";

    let is_taint = |taint: &Value| {
        let [key, value, effect] =
            ["key", "value", "effect"].map(|part| taint[part].as_str().unwrap_or_default());
        let has_effect = effect.is_empty() || TAINT_EFFECTS.contains(&effect);
        is_label(key, value) && has_effect && taint["timeAdded"].is_null()
    };
    let mut taints = kubelet.items(KEY).iter();
    let wrong = taints.find(|taint| !taint.is_string() && !is_taint(taint))?;

    let why = format!("{wrong} is not a taint");
    let fix = format!(
        "give it a key and a value as a label has, and one of these effects: {}",
        TAINT_EFFECTS.join(", ")
    );
    Some(kubelet.refuses(KEY, &why, &fix))
}

fn bad_sysctl(kubelet: Kubelet<'_>) -> Option<Finding> {
    const ALLOWED: &str = "allowedUnsafeSysctls";
    const DEFAULTS: &str = "defaultPodSysctls";
    let fix = "name only those under net., fs.mqueue., kernel.shm, kernel.msg or kernel.sem";

    // Before 1.29 any name that only started as one of them passed.
    let mut patterns = kubelet.texts(ALLOWED).into_iter();
    if kubelet.minor >= 29
        && let Some(wrong) = patterns.find(|pattern| !is_pod_sysctl(pattern))
    {
        let why = format!("`{wrong}` is not a sysctl that each pod has for itself");
        return Some(kubelet.refuses(ALLOWED, &why, fix));
    }

    let mut dotted = Vec::new();
    for (name, _) in kubelet.entries(DEFAULTS) {
        if name.ends_with('*') || !is_pod_sysctl(name) {
            let why = format!("`{name}` is not a sysctl that each pod has for itself");
            return Some(kubelet.refuses_entry(DEFAULTS, name, &why, fix));
        }
        dotted.push(with_dots(name));
    }

    let why = format!("{} is there in two spellings", first_repeated(&dotted)?);
    Some(kubelet.refuses(DEFAULTS, &why, "keep one"))
}

/// A name, or the start of one and then `*`.
fn is_pod_sysctl(pattern: &str) -> bool {
    let completed = pattern.strip_suffix('*').map(|start| format!("{start}a"));
    let mut parts = completed.as_deref().unwrap_or(pattern).split(['.', '/']);
    let is_well_formed = is_lowercase(pattern) && parts.all(|part| is_word(part, "-_"));

    let name = with_dots(pattern.trim_end_matches('*'));
    let is_in_family = POD_SYSCTL_FAMILIES.iter().any(|it| name.starts_with(it));
    is_well_formed && (is_in_family || POD_SYSCTLS.split(' ').any(|it| it == name))
}

fn with_dots(sysctl: &str) -> String {
    sysctl.replace('/', ".")
}

/// As `getAllowlistImagePattern` in the kubelet's `images/pullmanager`.
fn bad_image_pattern(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "preloadedImagesVerificationAllowlist";

    let mut patterns = kubelet.texts(KEY).into_iter();
    let wrong = patterns.find(|pattern| !is_image_pattern(pattern))?;

    let why = format!("`{wrong}` is neither an image's full name nor a prefix of one");
    let fix = "write REGISTRY/NAME with no tag, or REGISTRY/*";
    Some(kubelet.refuses(KEY, &why, fix))
}

fn is_image_pattern(pattern: &str) -> bool {
    if let Some(prefix) = pattern.strip_suffix("/*") {
        return !prefix.is_empty() && !prefix.contains('*') && pattern == pattern.trim();
    }
    let Some((registry, path)) = pattern.split_once('/') else {
        return false;
    };

    let is_registry =
        registry.contains(['.', ':']) || registry == "localhost" || !is_lowercase(registry);
    let is_path = is_lowercase(path) && path.split('/').all(|part| is_word(part, "-_."));
    is_registry && is_path && !registry.contains(['*', ' '])
}
