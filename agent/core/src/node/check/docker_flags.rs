//! dockerd's flags. It exits on any that it does not know.
//!
//! See <https://github.com/moby/moby/blob/v28.5.2/cmd/dockerd/config.go> and the files beside it.

use super::docker_keys::{LISTED_UP_TO, added_in, known_keys, removed_in};
use super::spelling::near_miss;
use crate::Reason;
use crate::node::effective::docker::REPEATABLE_FLAGS;
use crate::node::effective::{Flag, Program};
use crate::node::{Finding, Version};

/// The keys of `daemon.json` that no flag stands for under the same name, besides the plurals.
const ONLY_KEYS: &str = "builder cluster-store-opts deprecated-key-path extension-config \
    host-gateway-ips min-api-version proxies";
/// The flags that no key stands for. `h`, `r` and `v` are short for three of them.
const ONLY_FLAGS: &str = "cluster-store-opt config-file h help r restart v validate version";

/// Of each flag that this release would exit on.
pub(super) fn findings(program: &Program, version: Option<Version>) -> Vec<Finding> {
    let major = version.map(|version| version.0);
    let flags = program.flags.iter();
    flags.filter_map(|flag| finding(flag, major)).collect()
}

fn known_flags() -> Vec<&'static str> {
    let mut flags: Vec<&str> = known_keys().collect();
    flags.retain(|key| ONLY_KEYS.split_whitespace().all(|only| only != *key));
    flags.retain(|key| REPEATABLE_FLAGS.iter().all(|(_, plural)| plural != key));

    flags.extend(REPEATABLE_FLAGS.map(|(flag, _)| flag));
    flags.extend(ONLY_FLAGS.split(' '));
    flags
}

fn finding(flag: &Flag, major: Option<u32>) -> Option<Finding> {
    let name = flag.name.as_str();
    let at = flag.origin();
    let remove = format!("remove it, or add \"{name}\" to `remove_flags` in [runtime.docker]");

    let known = known_flags();
    if !known.contains(&name) {
        let message = format!("dockerd exits on the unknown flag --{name}");
        let meant = near_miss(name, known.into_iter());
        let fix = meant.map_or(remove, |meant| format!("write --{meant}"));

        // A later release may have added it.
        let certain = major.is_none_or(|major| major <= LISTED_UP_TO);
        return Some(Finding::error(Reason::UnknownFlag, &at, message, fix).error_if(certain));
    }

    if let Some(since) = added_in(name)
        && major.is_some_and(|major| major < since)
    {
        let message = format!("dockerd exits on --{name} before {since}.0");
        let fix = "remove it, or upgrade docker";
        return Some(Finding::error(Reason::UnknownFlag, &at, message, fix));
    }

    // As a key it is still let through.
    let since = match name {
        "allow-nondistributable-artifacts" if major >= Some(29) => 29,
        _ => removed_in(name)?,
    };
    let message = format!("dockerd exits on --{name} from {since}.0");
    let fix = match name {
        "graph" => "write --data-root".into(),
        _ => remove,
    };
    Some(Finding::error(Reason::RemovedFlag, &at, message, fix).error_if(major >= Some(since)))
}
