//! The kubelet's command line: flags that it does not know, and values that it cannot parse.

use std::ops::RangeInclusive;

use super::kubelet_release::Kubelet;
use super::spelling::near_miss;
use crate::Reason;
use crate::node::effective::go::{parse_bool, parse_duration, parse_integer, parse_ip};
use crate::node::effective::kubelet_fields::{FieldType, KubeletField};
use crate::node::effective::kubelet_flags::KubeletFlag;
use crate::node::effective::{Flag, Program};
use crate::node::{Finding, Origin, Version};

/// The releases for which the list of flags is known to be whole.
const FLAGS_LISTED: RangeInclusive<Version> = Version(1, 25)..=Version(1, 37);

/// Before 1.30, the kubelet takes `--config-dir` only if this is set.
const DROP_IN_VARIABLE: &str = "KUBELET_CONFIG_DROPIN_DIR_ALPHA";

/// The flags that this version does not have. What only a later one has removed is a warning.
pub(super) fn unknown_or_removed(kubelet: &Program, version: Option<Version>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for flag in &kubelet.flags {
        match KubeletFlag::named(&flag.name) {
            Some(known) => {
                findings.extend(removed_flag(flag, known, version));
                findings.extend(flag_too_new(flag, known, version));
            }
            None => findings.push(unknown_flag(flag, version)),
        }
    }
    findings.extend(stray_word(kubelet));
    findings
}

fn removed_flag(flag: &Flag, known: KubeletFlag, version: Option<Version>) -> Option<Finding> {
    let name = known.name;
    let removed = known.removed_in?;

    let at = flag.origin();
    let consequence = consequence(version, removed);
    let message = format!("Kubernetes {removed} removed the flag --{name}{consequence}");
    let fix = format!(
        "remove it from {}, or add \"{name}\" to `remove_flags` in [kubelet]",
        at.file.display()
    );
    Some(Finding::error(Reason::RemovedFlag, &at, message, fix).error_if(version >= Some(removed)))
}

/// What a removal means for this version, as the end of a sentence.
pub(super) fn consequence(version: Option<Version>, removed: Version) -> String {
    match version {
        Some(version) if version >= removed => format!(", so kubelet {version} will not start"),
        Some(_) => ", so an upgrade to that release will stop the kubelet".into(),
        None => ", and no kubelet since starts with it".into(),
    }
}

fn flag_too_new(flag: &Flag, known: KubeletFlag, version: Option<Version>) -> Option<Finding> {
    let added = known.added_in?;
    if version? >= added {
        return None;
    }

    let at = flag.origin();
    let message = format!(
        "the kubelet exits on --{} before Kubernetes {added}",
        known.name
    );
    Some(Finding::error(
        Reason::UnknownFlag,
        &at,
        message,
        "remove it",
    ))
}

fn unknown_flag(flag: &Flag, version: Option<Version>) -> Finding {
    let name = &flag.name;
    let meant = near_miss(name, KubeletFlag::names());
    let is_listed = version.is_some_and(|version| FLAGS_LISTED.contains(&version));

    let message = format!("the kubelet exits on the unknown flag --{name}");
    let fix = match meant {
        Some(meant) => format!("write --{meant}"),
        None => "remove it".into(),
    };
    let finding = Finding::error(Reason::UnknownFlag, &flag.origin(), message, fix);
    finding.error_if(meant.is_some() || is_listed)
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

/// The flags whose values this release refuses.
pub(super) fn findings(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let mut findings = unparsed_values(kubelet);

    let rules = [
        built_in_cloud_provider,
        bad_node_ip,
        lock_without_file,
        drop_ins_without_variable,
    ];
    findings.extend(rules.iter().filter_map(|rule| rule(kubelet)));
    findings
}

/// The flags whose values do not have the right form.
pub(super) fn unparsed_values(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for flag in &kubelet.program.flags {
        // The value is not shown: some flags hold passwords.
        if let Some(form) = unmet_form(flag, kubelet.minor) {
            let setting = format!("--{}", flag.name);
            let why = "its value does not parse";
            let fix = format!("give it {form}");
            findings.push(kubelet.refuses_at(&flag.origin(), &setting, why, &fix));
        }
    }
    findings
}

/// The form that the flag's value must have, if it does not have it.
fn unmet_form(flag: &Flag, minor: u32) -> Option<&'static str> {
    let KubeletFlag { name, kind, .. } = KubeletFlag::named(&flag.name)?;
    let Some(text) = flag.value.as_deref() else {
        return (kind != FieldType::Bool).then_some("a value");
    };

    let mut items = text.split(',').filter(|item| !item.is_empty());
    let is_level = |text: &str| !text.starts_with(['+', '-']) && text.parse::<i32>().is_ok();
    let is_module = |(pattern, level): (&str, &str)| !pattern.is_empty() && is_level(level);
    let is_gate = |(_, on): (&str, &str)| parse_bool(on.trim()).is_some();

    let (is_met, form) = match (name, kind) {
        ("v", _) => (is_level(text), "a level, such as 2"),
        ("vmodule", _) => (
            items.all(|item| item.split_once('=').is_some_and(is_module)),
            "a list of PATTERN=LEVEL",
        ),
        ("address" | "healthz-bind-address", _) => {
            (text.is_empty() || parse_ip(text).is_some(), "an IP address")
        }
        ("container-runtime-endpoint", _) => (!text.is_empty(), "the runtime's socket"),
        ("root-dir", _) => (!text.is_empty(), "a directory"),
        ("eviction-hard" | "eviction-soft", _) => {
            (items.all(|it| it.contains('<')), "a list of SIGNAL<AMOUNT")
        }
        ("manifest-url-header", _) => (items.all(|it| it.contains(':')), "a list of NAME:VALUE"),
        ("cpu-manager-policy-options", _) => (text.contains('='), "NAME=VALUE"),
        ("topology-manager-policy-options", _) if minor <= 30 => (text.contains('='), "NAME=VALUE"),
        (_, FieldType::TextMap) => (items.all(|it| it.contains('=')), "a list of NAME=VALUE"),
        (_, FieldType::FeatureGates) => (
            items.all(|item| item.split_once('=').is_some_and(is_gate)),
            "a list of NAME=true or NAME=false",
        ),

        // Such a flag's value is judged as its key's.
        _ if KubeletField::for_flag(name).is_some() => return None,
        (_, FieldType::Bool) => (parse_bool(text).is_some(), "true or false"),
        (_, FieldType::Integer) => (parse_integer(text).is_some(), "a whole number"),
        (_, FieldType::Duration) => (parse_duration(text).is_some(), "a duration, such as 30s"),
        _ => return None,
    };
    (!is_met).then_some(form)
}

/// OpenStack's went in 1.26. From 1.29 a gate switches off the three that were left.
fn built_in_cloud_provider(kubelet: Kubelet<'_>) -> Option<Finding> {
    let provider = kubelet.program.flag_value("cloud-provider")?;
    let is_built_in = match kubelet.minor {
        ..26 => true,
        26..29 => provider != "openstack",
        _ => {
            ["azure", "gce", "vsphere"].contains(&provider)
                && kubelet.gate("DisableCloudProviders") == Some(false)
        }
    };
    if provider == "external" || is_built_in {
        return None;
    }

    let why = format!("it has no provider `{provider}` built in");
    let fix = "write --cloud-provider=external, and run the cloud's controller manager";
    Some(kubelet.refuses_flag("cloud-provider", &why, fix))
}

/// As `ParseNodeIPArgument`, which skips what is no address:
/// <https://github.com/kubernetes/component-helpers/blob/v0.37.3/node/util/ips.go>.
fn bad_node_ip(kubelet: Kubelet<'_>) -> Option<Finding> {
    let list = kubelet.program.flag_value("node-ip")?.split(',');
    let addresses: Vec<_> = list.filter_map(|it| parse_ip(it.trim())).collect();

    let is_good = match addresses.as_slice() {
        [] | [_] => true,
        [one, other] => {
            one.is_ipv6() != other.is_ipv6() && !one.is_unspecified() && !other.is_unspecified()
        }
        _ => false,
    };
    let why = "it is neither one address nor a dual-stack pair";
    let fix = "give at most one IPv4 and one IPv6 address";
    (!is_good).then(|| kubelet.refuses_flag("node-ip", why, fix))
}

fn lock_without_file(kubelet: Kubelet<'_>) -> Option<Finding> {
    const FLAG: &str = "exit-on-lock-contention";

    let lacks_file =
        kubelet.program.switch_flag(FLAG) && kubelet.program.flag_value("lock-file").is_none();
    lacks_file.then(|| kubelet.refuses_flag(FLAG, "there is no lock", "pass --lock-file too"))
}

fn drop_ins_without_variable(kubelet: Kubelet<'_>) -> Option<Finding> {
    let program = kubelet.program;
    program.flag_value("config-dir")?;

    let variables = &program.invocation.as_ref()?.variable_names;
    let is_set = program.is_wrapped() || variables.iter().any(|name| name == DROP_IN_VARIABLE);
    if is_set || !matches!(kubelet.minor, 28 | 29) {
        return None;
    }

    let why = format!("before Kubernetes 1.30 it needs the variable {DROP_IN_VARIABLE}");
    let fix = format!("add `Environment={DROP_IN_VARIABLE}=1` to the unit");
    Some(kubelet.refuses_flag("config-dir", &why, &fix))
}
