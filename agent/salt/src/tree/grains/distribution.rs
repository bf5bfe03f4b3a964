//! The grains that name the distribution, from os-release.
//!
//! `os_data` in <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

use super::{GrainSource, value_in};
use crate::error::Result;
use crate::python::{Dict, Value};

/// By the `ID` in os-release: Salt's `os` and `os_family`.
const DISTRIBUTIONS: [(&str, &str, &str); 14] = [
    ("debian", "Debian", "Debian"),
    ("ubuntu", "Ubuntu", "Debian"),
    ("rhel", "RedHat", "RedHat"),
    ("centos", "CentOS Stream", "RedHat"),
    ("rocky", "Rocky", "RedHat"),
    ("almalinux", "AlmaLinux", "RedHat"),
    ("fedora", "Fedora", "RedHat"),
    ("ol", "OEL", "RedHat"),
    ("amzn", "Amazon", "RedHat"),
    ("sles", "SUSE", "Suse"),
    ("suse", "SUSE", "Suse"),
    ("opensuse-leap", "SUSE", "Suse"),
    ("arch", "Arch", "Arch"),
    ("alpine", "Alpine", "Alpine"),
];

pub(super) fn add(grains: &Dict, source: &GrainSource) -> Result<()> {
    let os_release = match source.system("/etc/os-release")? {
        Some(text) => text,
        None => source.system("/usr/lib/os-release")?.unwrap_or_default(),
    };
    if os_release.is_empty() {
        let message =
            "the grains that name the system are empty, since there is no /etc/os-release";
        source.notes.warn(message.into());
    }

    let architecture = source.facts().architecture.as_str();
    let name = field(&os_release, "NAME");
    let short_name = name.trim_end_matches(" GNU/Linux");
    let (mut os, family) = os_and_family(&os_release, short_name);
    if name == "CentOS Linux" && source.notes.allows_newer_rule() {
        os = "CentOS";
    }

    let release = field(&os_release, "VERSION_ID");
    let series = if os == "Ubuntu" {
        release
    } else {
        release.split('.').next().unwrap_or(release)
    };
    let finger_name = if family == "Debian" { os } else { short_name };
    let codename = codename(&os_release, os, source);
    let package_architecture = match (family, architecture) {
        ("Debian", "x86_64") => "amd64",
        ("Debian", "aarch64") => "arm64",
        _ => architecture,
    };

    grains.set("os", os);
    grains.set("os_family", family);
    grains.set("osfullname", name);
    grains.set("osrelease", release);
    grains.set("oscodename", codename);
    grains.set("osarch", package_architecture);
    grains.set("osfinger", format!("{finger_name}-{series}"));
    grains.set("lsb_distrib_id", name);
    grains.set("lsb_distrib_release", release);
    grains.set("lsb_distrib_codename", codename);

    let numbers: Vec<i64> = release
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    if let Some(major) = numbers.first() {
        grains.set("osmajorrelease", *major);
    }
    grains.set(
        "osrelease_info",
        Value::tuple(numbers.into_iter().map(Value::Int)),
    );
    Ok(())
}

/// Red Hat and its rebuilds have theirs only in brackets: `Rocky Linux 9.4 (Blue Onyx)`.
fn codename<'a>(os_release: &'a str, os: &str, source: &GrainSource) -> &'a str {
    let pretty = match field(os_release, "VERSION_CODENAME") {
        "" => field(os_release, "PRETTY_NAME"),
        codename => return codename,
    };

    let is_bracketed = matches!(os, "RedHat" | "Rocky" | "AlmaLinux");
    match pretty.split(['(', ')']).nth(1) {
        Some(codename) if is_bracketed && source.notes.allows_newer_rule() => codename,
        _ => pretty,
    }
}

fn field<'a>(os_release: &'a str, key: &str) -> &'a str {
    value_in(os_release, key, '=').unwrap_or_default()
}

/// A distribution that is not listed keeps its own name, and joins the family of one that it is
/// like.
fn os_and_family<'a>(os_release: &str, name: &'a str) -> (&'a str, &'a str) {
    if let Some(known) = listed(field(os_release, "ID")) {
        return known;
    }

    match field(os_release, "ID_LIKE").split(' ').find_map(listed) {
        Some((_, family)) => (name, family),
        None => (name, name),
    }
}

fn listed(id: &str) -> Option<(&'static str, &'static str)> {
    let &(_, os, family) = DISTRIBUTIONS.iter().find(|(known, ..)| *known == id)?;
    Some((os, family))
}
