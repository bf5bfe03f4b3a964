//! Flags and feature gates that the kubelet does not know. It exits on either.

use serde_json::Value;

use super::spelling::near_miss;
use crate::Reason;
use crate::node::effective::kubelet::fields;
use crate::node::effective::{Flag, Origin, Program};
use crate::node::{Finding, Key, Version};

/// The releases for which the list of flags is known to be whole.
const LISTED: std::ops::RangeInclusive<Version> = Version(1, 25)..=Version(1, 34);
const OWN_LABELS: &str = "kubernetes.io/hostname kubernetes.io/os kubernetes.io/arch beta.kubernetes.io/os \
    beta.kubernetes.io/arch beta.kubernetes.io/instance-type topology.kubernetes.io/zone topology.kubernetes.io/region \
    failure-domain.beta.kubernetes.io/zone failure-domain.beta.kubernetes.io/region";

/// Each name of this kind, with the minor release that removed it, or 0.
fn history(kind: &'static str) -> impl Iterator<Item = (&'static str, u32)> {
    include_str!("kubelet-history.txt")
        .lines()
        .flat_map(move |line| {
            let mut words = line.split(' ');
            let minor = words
                .next()
                .and_then(|minor| minor.parse().ok())
                .filter(|_| words.next() == Some(kind));
            words.filter_map(move |name| Some((name, minor?)))
        })
}

fn removal(kind: &'static str, name: &str) -> Option<Version> {
    history(kind)
        .find(|(found, minor)| *found == name && *minor > 0)
        .map(|(_, minor)| Version(1, minor))
}

pub(super) fn findings(kubelet: &Program, version: Option<Version>) -> Vec<Finding> {
    let gates = kubelet
        .settings
        .get(&["featureGates"])
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(|gates| gates.keys());
    let removed_gates = gates.filter_map(|gate| {
        let removed = removal("gate", gate)?;
        let message = format!(
            "Kubernetes {removed} removed the feature gate {gate}{}",
            consequence(version, removed)
        );
        let at = kubelet.place(&Key::of(&["featureGates", gate]));
        Some(
            Finding::error(Reason::RemovedFeatureGate, &at, message, "remove it")
                .only_if(version >= Some(removed)),
        )
    });
    let flags = kubelet
        .flags
        .iter()
        .filter_map(|flag| unusable(flag, version).or_else(|| reserved_label(flag)));
    flags
        .chain(removed_gates)
        .chain(stray_word(kubelet))
        .collect()
}

fn stray_word(kubelet: &Program) -> Option<Finding> {
    // In a shell's line, such a word may be the shell's own.
    kubelet.invocation.as_ref()?.program.as_ref()?;
    let word = kubelet.strays.iter().find(|word| !word.text.is_empty())?;
    let fix = match word.text.starts_with('#') {
        true => "put the comment on a line of its own",
        false => "join a value to its flag with `=`, as in --fail-swap-on=false",
    };
    let at = Origin {
        line: Some(word.line),
        ..Origin::file(&word.file)
    };
    Some(Finding::error(
        Reason::UnknownFlag,
        &at,
        "the kubelet exits on a word here that belongs to no flag",
        fix,
    ))
}

/// A node may give itself only a few of the labels in Kubernetes' own domains.
fn reserved_label(flag: &Flag) -> Option<Finding> {
    let is_reserved = |label: &&str| {
        let domain = label.split_once('/').map_or("", |(domain, _)| domain);
        let is_in = |parent: &str| {
            domain
                .strip_suffix(parent)
                .is_some_and(|sub| sub.is_empty() || sub.ends_with('.'))
        };
        let is_allowed = is_in("kubelet.kubernetes.io")
            || is_in("node.kubernetes.io")
            || OWN_LABELS.split_whitespace().any(|own| own == *label);
        (is_in("kubernetes.io") || is_in("k8s.io")) && !is_allowed
    };
    let pairs = flag
        .value
        .as_deref()
        .filter(|_| flag.name == "node-labels")?
        .split(',');
    let label = pairs
        .filter_map(|pair| pair.split('=').next())
        .map(str::trim)
        .find(is_reserved)?;
    let message = format!("the kubelet exits when told to give itself the label {label}");
    let fix =
        "set that label with kubectl, or use one under node.kubernetes.io/ or your own domain";
    Some(Finding::error(
        Reason::InvalidValue,
        &flag.origin(),
        message,
        fix,
    ))
}

fn unusable(flag: &Flag, version: Option<Version>) -> Option<Finding> {
    let (name, at) = (&flag.name, flag.origin());
    if let Some(removed) = removal("flag", name) {
        let message = format!(
            "Kubernetes {removed} removed the flag --{name}{}",
            consequence(version, removed)
        );
        let fix = format!(
            "remove it from {}, or add \"{name}\" to `remove_flags` in [kubelet]",
            at.file.display()
        );
        return Some(
            Finding::error(Reason::RemovedFlag, &at, message, fix)
                .only_if(version >= Some(removed)),
        );
    }
    let known = || {
        fields()
            .map(|field| field.flag)
            .chain(history("flag").map(|(name, _)| name))
    };
    if known().any(|known| known == name) {
        return None;
    }
    let meant = near_miss(name, known());
    let fix = meant.map_or_else(|| "remove it".into(), |meant| format!("write --{meant}"));
    let certain = meant.is_some() || version.is_some_and(|version| LISTED.contains(&version));
    Some(
        Finding::error(
            Reason::UnknownFlag,
            &at,
            format!("the kubelet exits on the unknown flag --{name}"),
            fix,
        )
        .only_if(certain),
    )
}

fn consequence(version: Option<Version>, removed: Version) -> String {
    match version {
        Some(version) if version >= removed => format!(", so kubelet {version} will not start"),
        Some(_) => ", so an upgrade to that release will stop the kubelet".into(),
        None => ", and no kubelet since starts with it".into(),
    }
}
