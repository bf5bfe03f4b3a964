//! Flags and feature gates that the kubelet does not know. It exits on either.

use super::spelling::near_miss;
use crate::Reason;
use crate::node::effective::kubelet_fields::fields;
use crate::node::effective::{Flag, Program};
use crate::node::key::names_in;
use crate::node::{Finding, Origin, Version};

/// The releases for which the list of flags is known to be whole.
const LISTED: std::ops::RangeInclusive<Version> = Version(1, 25)..=Version(1, 34);

/// The labels in Kubernetes' own domains that a node may give itself: see `IsKubeletLabel` in
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.0/staging/src/k8s.io/kubelet/pkg/apis/well_known_labels.go>.
const KUBELET_LABELS: &str = "kubernetes.io/hostname kubernetes.io/os kubernetes.io/arch \
    beta.kubernetes.io/os beta.kubernetes.io/arch beta.kubernetes.io/instance-type \
    topology.kubernetes.io/zone topology.kubernetes.io/region \
    failure-domain.beta.kubernetes.io/zone failure-domain.beta.kubernetes.io/region";

/// A flag or a feature gate of `kubelet-history.txt`.
struct HistoryEntry {
    name: &'static str,
    /// `None` if the kubelet still has it.
    removed_in: Option<Version>,
}

/// `kind` is `flag` or `gate`. A line holds a minor release, a kind, and the names that it removed.
fn history(kind: &str) -> Vec<HistoryEntry> {
    let mut entries = Vec::new();
    for line in include_str!("kubelet-history.txt").lines() {
        let mut words = line.split(' ');
        let Some(Ok(minor)) = words.next().map(str::parse::<u32>) else {
            continue;
        };

        if words.next() == Some(kind) {
            let removed_in = (minor > 0).then_some(Version(1, minor));
            entries.extend(words.map(|name| HistoryEntry { name, removed_in }));
        }
    }
    entries
}

fn removed_in(kind: &str, name: &str) -> Option<Version> {
    let mut entries = history(kind).into_iter();
    entries.find_map(|entry| entry.removed_in.filter(|_| entry.name == name))
}

/// What only a later release has removed is a warning.
pub(super) fn findings(kubelet: &Program, version: Option<Version>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for flag in &kubelet.flags {
        let finding = removed_flag(flag, version)
            .or_else(|| unknown_flag(flag, version))
            .or_else(|| reserved_label(flag));
        findings.extend(finding);
    }

    for gate in names_in(&kubelet.settings.value["featureGates"]) {
        findings.extend(removed_gate(kubelet, gate, version));
    }
    findings.extend(stray_word(kubelet));
    findings
}

fn removed_flag(flag: &Flag, version: Option<Version>) -> Option<Finding> {
    let name = &flag.name;
    let removed = removed_in("flag", name)?;

    let at = flag.origin();
    let consequence = consequence(version, removed);
    let message = format!("Kubernetes {removed} removed the flag --{name}{consequence}");
    let fix = format!(
        "remove it from {}, or add \"{name}\" to `remove_flags` in [kubelet]",
        at.file.display()
    );
    Some(Finding::error(Reason::RemovedFlag, &at, message, fix).error_if(version >= Some(removed)))
}

fn removed_gate(kubelet: &Program, gate: &str, version: Option<Version>) -> Option<Finding> {
    let removed = removed_in("gate", gate)?;

    let at = kubelet.place_of(&["featureGates", gate]);
    let consequence = consequence(version, removed);
    let message = format!("Kubernetes {removed} removed the feature gate {gate}{consequence}");
    let finding = Finding::error(Reason::RemovedFeatureGate, &at, message, "remove it");
    Some(finding.error_if(version >= Some(removed)))
}

fn consequence(version: Option<Version>, removed: Version) -> String {
    match version {
        Some(version) if version >= removed => format!(", so kubelet {version} will not start"),
        Some(_) => ", so an upgrade to that release will stop the kubelet".into(),
        None => ", and no kubelet since starts with it".into(),
    }
}

/// Every flag that any listed release has had.
fn known_flags() -> impl Iterator<Item = &'static str> {
    let without_field = history("flag").into_iter().map(|entry| entry.name);
    fields().map(|field| field.flag).chain(without_field)
}

fn unknown_flag(flag: &Flag, version: Option<Version>) -> Option<Finding> {
    let name = &flag.name;
    if known_flags().any(|known| known == name) {
        return None;
    }

    let meant = near_miss(name, known_flags());
    let certain = meant.is_some() || version.is_some_and(|version| LISTED.contains(&version));

    let message = format!("the kubelet exits on the unknown flag --{name}");
    let fix = match meant {
        Some(meant) => format!("write --{meant}"),
        None => "remove it".into(),
    };
    Some(Finding::error(Reason::UnknownFlag, &flag.origin(), message, fix).error_if(certain))
}

fn stray_word(kubelet: &Program) -> Option<Finding> {
    // In a shell's line, such a word may be the shell's own.
    if kubelet.is_wrapped() {
        return None;
    }
    let word = kubelet.stray_words.iter().find(|it| !it.text.is_empty())?;

    let at = Origin::line(&word.file, word.line);
    let message = "the kubelet exits on a word here that belongs to no flag";
    let fix = if word.text.starts_with('#') {
        "put the comment on a line of its own"
    } else {
        "join a value to its flag with `=`, as in --fail-swap-on=false"
    };
    Some(Finding::error(Reason::UnknownFlag, &at, message, fix))
}

/// A node may give itself only a few of the labels in Kubernetes' own domains.
fn reserved_label(flag: &Flag) -> Option<Finding> {
    if flag.name != "node-labels" {
        return None;
    }
    let pairs = flag.value.as_deref()?.split(',');
    let label = pairs
        .filter_map(|pair| pair.split('=').next())
        .map(str::trim)
        .find(|label| is_reserved(label))?;

    let at = flag.origin();
    let message = format!("the kubelet exits when told to give itself the label {label}");
    let fix =
        "set that label with kubectl, or use one under node.kubernetes.io/ or your own domain";
    Some(Finding::error(Reason::InvalidValue, &at, message, fix))
}

fn is_reserved(label: &str) -> bool {
    let Some((domain, _)) = label.split_once('/') else {
        return false;
    };

    let is_kubernetes = is_in_domain(domain, "kubernetes.io") || is_in_domain(domain, "k8s.io");
    let is_allowed = is_in_domain(domain, "kubelet.kubernetes.io")
        || is_in_domain(domain, "node.kubernetes.io")
        || KUBELET_LABELS.split_whitespace().any(|it| it == label);
    is_kubernetes && !is_allowed
}

fn is_in_domain(domain: &str, parent: &str) -> bool {
    let below = domain.strip_suffix(parent);
    below.is_some_and(|below| below.is_empty() || below.ends_with('.'))
}
