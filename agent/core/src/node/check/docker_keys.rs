//! The keys of `daemon.json`. dockerd exits on any that it does not know.
//!
//! See `findConfigurationConflicts` in
//! <https://github.com/moby/moby/blob/v27.3.1/daemon/config/config.go>.

use serde_json::Value;

use super::spelling::near_miss;
use crate::Reason;
use crate::node::effective::docker::REPEATABLE_FLAGS;
use crate::node::key::names_in;
use crate::node::{Finding, Key, Origin, Version};

#[derive(Clone, Copy)]
enum JsonType {
    Bool,
    Integer,
    List,
    Object,
    Text,
}

/// Those that it has, or had. Most are flags too.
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
         network-diagnostic-port oom-score-adjust shutdown-timeout",
    ),
    (
        JsonType::List,
        "allow-nondistributable-artifacts authorization-plugins cdi-spec-dirs \
         default-address-pools dns dns-opts dns-search exec-opts extension-dirs \
         host-gateway-ips hosts insecure-registries labels node-generic-resources \
         registry-mirrors storage-opts",
    ),
    (
        JsonType::Object,
        "builder cluster-store-opts default-network-opts default-ulimits extension-config \
         features log-opts nri-opts proxies runtimes",
    ),
    (
        JsonType::Text,
        "api-cors-header apparmor-profile bip bip6 bridge bridge-accept-fwmark cgroup-parent \
         cluster-advertise cluster-store containerd containerd-namespace \
         containerd-plugins-namespace data-root default-cgroupns-mode default-gateway \
         default-gateway-v6 default-ipc-mode default-runtime default-shm-size \
         deprecated-key-path exec-root firewall-backend fixed-cidr fixed-cidr-v6 graph group \
         host-gateway-ip http-proxy https-proxy init-path ip log-driver log-format log-level \
         metrics-addr min-api-version no-proxy pidfile seccomp-profile \
         storage-driver swarm-default-advertise-addr tlscacert tlscert tlskey \
         userland-proxy-path userns-remap",
    ),
];
/// The last major release that the list above covers.
pub(super) const LISTED_UP_TO: u32 = 29;

/// Keys and flags, by the major release that added them.
const ADDED: [(u32, &str); 6] = [
    (23, "proxies http-proxy https-proxy no-proxy validate"),
    (24, "default-network-opts default-network-opt"),
    (25, "cdi-spec-dirs cdi-spec-dir log-format"),
    (27, "feature"),
    (
        28,
        "allow-direct-routing bip6 host-gateway-ips ip-forward-no-drop",
    ),
    (
        29,
        "apparmor-profile bridge-accept-fwmark default-stop-timeout extension-config \
         extension-dir extension-dirs firewall-backend min-api-version nri-opts",
    ),
];
/// The same, by the major release that first refused them.
const REMOVED: [(u32, &str); 3] = [
    (
        23,
        "graph cluster-advertise cluster-store cluster-store-opt cluster-store-opts",
    ),
    (26, "oom-score-adjust"),
    (28, "api-cors-header"),
];

/// The major release that added a key or a flag, if that is later than 20.
pub(super) fn added_in(name: &str) -> Option<u32> {
    release_in(&ADDED, name)
}

/// The major release that first refused a key or a flag.
pub(super) fn removed_in(name: &str) -> Option<u32> {
    release_in(&REMOVED, name)
}

fn release_in(table: &[(u32, &str)], name: &str) -> Option<u32> {
    let mut rows = table.iter();
    let (major, _) = rows.find(|(_, names)| names.split_whitespace().any(|it| it == name))?;
    Some(*major)
}

/// Every key of every release.
pub(super) fn known_keys() -> impl Iterator<Item = &'static str> + Clone {
    KEYS.iter().flat_map(|(_, names)| names.split_whitespace())
}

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
        // dockerd takes the keys of an unknown object for keys of the file itself.
        let mut inner = names_in(value);
        let passes = value.is_object() && inner.all(|name| type_of(name).is_some());
        let finding = unknown_key(name, at, major);
        return Some(if passes {
            ignored(finding, name)
        } else {
            finding
        });
    };
    wrong_release(name, at, major).or_else(|| wrong_type(name, value, at, wanted))
}

fn ignored(finding: Finding, name: &str) -> Finding {
    Finding {
        message: format!("dockerd ignores `{name}`"),
        ..finding.error_if(false)
    }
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

    if let Some(meant) = near_miss(name, known_keys()) {
        let fix = format!("write `{meant}`");
        return Finding::error(Reason::MisspelledKey, at, message, fix);
    }

    // A later release may have added it.
    let certain = major.is_none_or(|major| major <= LISTED_UP_TO);
    Finding::error(Reason::UnknownKey, at, message, "remove it").error_if(certain)
}

fn wrong_release(name: &str, at: &Origin, major: Option<u32>) -> Option<Finding> {
    if let Some(since) = added_in(name)
        && major.is_some_and(|major| major < since)
    {
        let message = format!("dockerd exits on `{name}` before {since}.0");
        let fix = "remove it, or upgrade docker";
        return Some(Finding::error(Reason::KeyTooNew, at, message, fix));
    }

    let since = removed_in(name)?;
    let fix = match name {
        "graph" => "write `data-root`",
        _ => "remove it",
    };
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
