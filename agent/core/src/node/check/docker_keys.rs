//! The keys of `daemon.json`. dockerd exits on any that it does not know.
//!
//! See `findConfigurationConflicts` in
//! <https://github.com/moby/moby/blob/v27.3.1/daemon/config/config.go>.

use serde_json::Value;

use super::spelling::near_miss;
use crate::Reason;
use crate::node::effective::docker::REPEATABLE_FLAGS;
use crate::node::{Finding, Key, Origin, Version};

#[derive(Clone, Copy)]
enum JsonType {
    Bool,
    Integer,
    List,
    Object,
    Text,
}

const KEYS: [(JsonType, &str); 5] = [
    (
        JsonType::Bool,
        "allow-direct-routing cri-containerd debug experimental icc init ip-forward \
         ip-forward-no-drop ip-masq ip6tables iptables ipv6 live-restore no-new-privileges \
         raw-logs rootless selinux-enabled tls tlsverify userland-proxy",
    ),
    (
        JsonType::Integer,
        "cpu-rt-period cpu-rt-runtime default-stop-timeout max-concurrent-downloads \
         max-concurrent-uploads max-download-attempts mtu network-control-plane-mtu \
         network-diagnostic-port oom-score-adjust shutdown-timeout swarm-raft-election-tick \
         swarm-raft-heartbeat-tick",
    ),
    (
        JsonType::List,
        "allow-nondistributable-artifacts authorization-plugins cdi-spec-dirs \
         default-address-pools dns dns-opts dns-search exec-opts host-gateway-ips hosts \
         insecure-registries labels node-generic-resources registry-mirrors storage-opts",
    ),
    (
        JsonType::Object,
        "builder cluster-store-opts default-network-opts default-ulimits features log-opts \
         nri-opts proxies runtimes",
    ),
    (
        JsonType::Text,
        "api-cors-header bip bip6 bridge bridge-accept-fwmark cgroup-parent cluster-advertise \
         cluster-store containerd containerd-namespace containerd-plugin-namespace \
         containerd-plugins-namespace data-root default-cgroupns-mode default-gateway \
         default-gateway-v6 default-ipc-mode default-runtime default-shm-size \
         deprecated-key-path exec-root firewall-backend fixed-cidr fixed-cidr-v6 graph group \
         host-gateway-ip http-proxy https-proxy init-path ip log-driver log-format log-level \
         metrics-addr min-api-version no-proxy pidfile resolv-conf seccomp-profile \
         storage-driver swarm-default-advertise-addr tlscacert tlscert tlskey \
         userland-proxy-path userns-remap",
    ),
];
/// The last major release that the list above covers.
const LISTED_UP_TO: u32 = 29;

/// Each with the major release that added it.
const ADDED: [(&str, u32); 6] = [
    ("proxies", 23),
    ("default-network-opts", 24),
    ("cdi-spec-dirs", 25),
    ("log-format", 25),
    ("firewall-backend", 29),
    ("default-stop-timeout", 29),
];
/// Each with the major release that removed it, and the fix.
const REMOVED: [(&str, u32, &str); 2] = [
    ("graph", 23, "write `data-root`"),
    ("cluster-store", 23, "remove it"),
];

/// The first thing that is wrong with one top-level key.
pub(super) fn finding(
    name: &str,
    value: &Value,
    at: &Origin,
    version: Option<Version>,
) -> Option<Finding> {
    if let Some(ignored) = flag_name_as_key(name, value, at) {
        return Some(ignored);
    }

    let major = version.map(|version| version.0);
    let Some(wanted) = type_of(name) else {
        return Some(unknown_key(name, at, major));
    };
    wrong_release(name, at, major).or_else(|| wrong_type(name, value, at, wanted))
}

fn type_of(name: &str) -> Option<JsonType> {
    for (kind, names) in KEYS {
        if names.split_whitespace().any(|known| known == name) {
            return Some(kind);
        }
    }
    None
}

/// dockerd lets any flag's name be a key, and then does not read it.
fn flag_name_as_key(name: &str, value: &Value, at: &Origin) -> Option<Finding> {
    let (_, plural) = REPEATABLE_FLAGS.iter().find(|(flag, _)| *flag == name)?;
    if value.is_object() {
        return None;
    }

    let message = format!("dockerd ignores `{name}`");
    let fix = format!("write `{plural}`");
    Some(Finding::warning(Reason::MisspelledKey, at, message, fix))
}

fn unknown_key(name: &str, at: &Origin, major: Option<u32>) -> Finding {
    let message = format!("dockerd exits on the unknown key `{name}`");

    let known = KEYS.iter().flat_map(|(_, names)| names.split_whitespace());
    if let Some(meant) = near_miss(name, known) {
        let fix = format!("write `{meant}`");
        return Finding::error(Reason::MisspelledKey, at, message, fix);
    }

    // A later release may have added it.
    let certain = major.is_none_or(|major| major <= LISTED_UP_TO);
    Finding::error(Reason::UnknownKey, at, message, "remove it").error_if(certain)
}

fn wrong_release(name: &str, at: &Origin, major: Option<u32>) -> Option<Finding> {
    if let Some((_, since)) = ADDED.into_iter().find(|(key, _)| *key == name)
        && major.is_some_and(|major| major < since)
    {
        let message = format!("dockerd exits on `{name}` before {since}.0");
        let fix = "remove it, or upgrade docker";
        return Some(Finding::error(Reason::KeyTooNew, at, message, fix));
    }

    let (_, since, fix) = REMOVED.into_iter().find(|(key, ..)| *key == name)?;
    let message = format!("dockerd exits on `{name}` from {since}.0");
    Some(Finding::error(Reason::ObsoleteKey, at, message, fix).error_if(major >= Some(since)))
}

fn wrong_type(name: &str, value: &Value, at: &Origin, wanted: JsonType) -> Option<Finding> {
    let (fits, wanted) = match (name, wanted) {
        ("default-shm-size", _) => (value.is_string() || value.is_i64(), "text"),
        ("log-opts", _) => {
            let options = value.as_object();
            let fits = options.is_some_and(|it| it.values().all(Value::is_string));
            (fits, "an object whose values are in quotes")
        }
        (_, JsonType::Bool) => (value.is_boolean(), "true or false"),
        (_, JsonType::Integer) => (value.is_i64(), "a whole number"),
        (_, JsonType::List) => (value.is_array(), "a list"),
        (_, JsonType::Object) => (value.is_object(), "an object"),
        (_, JsonType::Text) => (value.is_string(), "text"),
    };
    if fits || value.is_null() {
        return None;
    }

    let shown = Key::of(&[name]).redacted(value);
    let message = format!("dockerd refuses {shown} for `{name}`");
    let fix = format!("write {wanted}");
    Some(Finding::error(Reason::WrongType, at, message, fix))
}
