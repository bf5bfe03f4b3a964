//! dockerd's `daemon.json` and flags. dockerd exits on any key that it does not know.

use serde_json::Value;

use super::spelling::near_miss;
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::effective::{Origin, Program, docker};
use crate::node::{Finding, Key, Version};
use crate::{Failure, Reason};

const KEYS: [(&str, &str); 5] = [
    (
        "true or false",
        "allow-direct-routing cri-containerd debug experimental icc init ip-forward ip-forward-no-drop ip-masq ip6tables \
         iptables ipv6 live-restore no-new-privileges raw-logs rootless selinux-enabled tls tlsverify userland-proxy",
    ),
    (
        "a whole number",
        "cpu-rt-period cpu-rt-runtime default-stop-timeout max-concurrent-downloads max-concurrent-uploads \
         max-download-attempts mtu network-control-plane-mtu network-diagnostic-port oom-score-adjust shutdown-timeout \
         swarm-raft-election-tick swarm-raft-heartbeat-tick",
    ),
    (
        "a list",
        "allow-nondistributable-artifacts authorization-plugins cdi-spec-dirs default-address-pools dns dns-opts dns-search \
         exec-opts host-gateway-ips hosts insecure-registries labels node-generic-resources registry-mirrors storage-opts",
    ),
    (
        "an object",
        "builder cluster-store-opts default-network-opts default-ulimits features log-opts nri-opts proxies runtimes",
    ),
    (
        "text",
        "api-cors-header bip bip6 bridge bridge-accept-fwmark cgroup-parent cluster-advertise cluster-store containerd \
         containerd-namespace containerd-plugin-namespace containerd-plugins-namespace data-root default-cgroupns-mode \
         default-gateway default-gateway-v6 default-ipc-mode default-runtime default-shm-size deprecated-key-path exec-root \
         firewall-backend fixed-cidr fixed-cidr-v6 graph group host-gateway-ip http-proxy https-proxy init-path ip log-driver \
         log-format log-level metrics-addr min-api-version no-proxy pidfile resolv-conf seccomp-profile storage-driver \
         swarm-default-advertise-addr tlscacert tlscert tlskey userland-proxy-path userns-remap",
    ),
];
/// The last major release that the list above covers.
const LISTED_UP_TO: u32 = 29;
const ADDED: [(&str, u32); 6] = [
    ("proxies", 23),
    ("default-network-opts", 24),
    ("cdi-spec-dirs", 25),
    ("log-format", 25),
    ("firewall-backend", 29),
    ("default-stop-timeout", 29),
];
const REMOVED: [(&str, u32, &str); 2] = [
    ("graph", 23, "write `data-root`"),
    ("cluster-store", 23, "remove it"),
];
const STORAGE_DRIVERS: [&str; 8] = [
    "overlay2",
    "overlay",
    "btrfs",
    "zfs",
    "devicemapper",
    "aufs",
    "fuse-overlayfs",
    "vfs",
];
const LOG_DRIVERS: &str =
    "awslogs fluentd gcplogs gelf journald json-file local logentries none splunk syslog";

pub(super) fn findings(
    files: &dyn Files,
    program: &Program,
    version: Option<Version>,
    live: bool,
) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    if let Some(document) = program.main_document() {
        findings.extend(unreadable_by_old(files, document, version)?);
        for (name, value) in document.value.as_object().into_iter().flatten() {
            findings.extend(wrong_key(
                name,
                value,
                &document.origin(&Key::of(&[name])),
                version,
            ));
        }
        for flag in program
            .flags
            .iter()
            .filter(|flag| docker::key_of(flag) != "runtimes")
        {
            let (name, written) = (
                docker::key_of(flag),
                flag.written.text.split('=').next().unwrap_or_default(),
            );
            let message = format!(
                "`{name}` is set here and by {written} in {}, and dockerd refuses to start with both",
                flag.written.file.display()
            );
            let fix = format!(
                "remove one of the two; `remove_flags = [\"{}\"]` in [runtime.docker] drops the flag",
                flag.name
            );
            findings.extend(document.value.get(name).map(|_| {
                Finding::error(
                    Reason::OptionSetTwice,
                    &document.origin(&Key::of(&[name])),
                    message,
                    fix,
                )
            }));
        }
    }
    if let Some(driver) =
        docker::cgroup_driver(program).filter(|driver| !["systemd", "cgroupfs"].contains(driver))
    {
        let message = format!("dockerd refuses the cgroup driver `{driver}`");
        findings.push(Finding::error(
            Reason::InvalidValue,
            &program.place(&Key::of(&["exec-opts"])),
            message,
            "use systemd or cgroupfs",
        ));
    }
    findings.extend(missing_log_driver(files, program, live));
    findings.extend(hidden_images(files, program)?);
    findings.dedup();
    Ok(findings)
}

fn unreadable_by_old(
    files: &dyn Files,
    document: &Document,
    version: Option<Version>,
) -> Result<Option<Finding>, Failure> {
    let (problem, fix) = match (
        super::has_byte_order_mark(files, document)?,
        document.text.trim().is_empty(),
    ) {
        (true, _) => (
            "starts with a byte order mark",
            "save it as UTF-8 without one",
        ),
        (_, true) => ("is empty", "write {} in it"),
        _ => return Ok(None),
    };
    let message = format!("the file {problem}, which dockerd refuses before 23.0");
    let finding = Finding::error(
        Reason::MalformedFile,
        &Origin::file(&document.path),
        message,
        fix,
    )
    .only_if(version.is_some());
    Ok(version
        .is_none_or(|version| version.0 < 23)
        .then_some(finding))
}

fn wrong_key(name: &str, value: &Value, at: &Origin, version: Option<Version>) -> Option<Finding> {
    let major = version.map(|version| version.0);
    // dockerd lets any flag's name be a key, and then does not read it.
    let is_singular = |(flag, _): &&(&str, &str)| *flag == name && !value.is_object();
    if let Some((_, plural)) = docker::PLURALS.iter().find(is_singular) {
        return Some(Finding::warning(
            Reason::MisspelledKey,
            at,
            format!("dockerd ignores `{name}`"),
            format!("write `{plural}`"),
        ));
    }
    let Some((wanted, _)) = KEYS
        .iter()
        .find(|(_, names)| names.split_whitespace().any(|known| known == name))
    else {
        let meant = near_miss(
            name,
            KEYS.iter().flat_map(|(_, names)| names.split_whitespace()),
        );
        let (code, fix) = meant.map_or((Reason::UnknownKey, "remove it".into()), |meant| {
            (Reason::MisspelledKey, format!("write `{meant}`"))
        });
        let certain = meant.is_some() || major.is_none_or(|major| major <= LISTED_UP_TO);
        return Some(
            Finding::error(
                code,
                at,
                format!("dockerd exits on the unknown key `{name}`"),
                fix,
            )
            .only_if(certain),
        );
    };
    if let Some((_, since)) = ADDED
        .iter()
        .find(|(key, since)| *key == name && major.is_some_and(|major| major < *since))
    {
        return Some(Finding::error(
            Reason::KeyTooNew,
            at,
            format!("dockerd exits on `{name}` before {since}.0"),
            "remove it, or upgrade docker",
        ));
    }
    if let Some((_, since, fix)) = REMOVED.iter().find(|(key, ..)| *key == name) {
        return Some(
            Finding::error(
                Reason::ObsoleteKey,
                at,
                format!("dockerd exits on `{name}` from {since}.0"),
                *fix,
            )
            .only_if(major >= Some(*since)),
        );
    }
    let (fits, wanted) = match (name, *wanted) {
        _ if value.is_null() => return None,
        ("default-shm-size", _) => (value.is_string() || value.is_i64(), *wanted),
        ("log-opts", _) => (
            value
                .as_object()
                .is_some_and(|options| options.values().all(Value::is_string)),
            "an object whose values are in quotes",
        ),
        (_, "true or false") => (value.is_boolean(), *wanted),
        (_, "a whole number") => (value.is_i64(), *wanted),
        (_, "a list") => (value.is_array(), *wanted),
        (_, "an object") => (value.is_object(), *wanted),
        _ => (value.is_string(), *wanted),
    };
    let message = format!(
        "dockerd refuses {} for `{name}`",
        Key::of(&[name]).shown(value)
    );
    (!fits).then(|| Finding::error(Reason::WrongType, at, message, format!("write {wanted}")))
}

/// dockerd starts and answers without its log driver, and then runs no new container.
fn missing_log_driver(files: &dyn Files, program: &Program, live: bool) -> Option<Finding> {
    let built_in = || LOG_DRIVERS.split(' ');
    let name = program
        .settings
        .text(&["log-driver"])
        .filter(|name| !name.is_empty())?;
    if built_in().any(|known| known == name) {
        return None;
    }
    let has_plugin = || -> Result<bool, Failure> {
        let plugins = docker::data_root(program).join("plugins");
        for plugin in files.list(&plugins)? {
            if files
                .read_text(&plugins.join(plugin).join("config.json"))?
                .is_some_and(|it| it.contains(name))
            {
                return Ok(true);
            }
        }
        let lists_it = |directory: &str| {
            Ok::<_, Failure>(
                files
                    .list(directory.as_ref())?
                    .iter()
                    .any(|it| it.starts_with(name)),
            )
        };
        Ok(lists_it("/run/docker/plugins")?
            || lists_it("/etc/docker/plugins")?
            || lists_it("/usr/lib/docker/plugins")?)
    };
    // Only root may look for plugins.
    let certain = match has_plugin() {
        Ok(true) => return None,
        Ok(false) => live,
        Err(_) => false,
    };
    let message = format!(
        "the log driver `{name}` is neither built in nor a plugin here, so no container starts"
    );
    let fix = near_miss(name, built_in()).map_or("install that plugin first".into(), |meant| {
        format!("write `{meant}`")
    });
    Some(
        Finding::error(
            Reason::LogDriverMissing,
            &program.place(&Key::of(&["log-driver"])),
            message,
            fix,
        )
        .only_if(certain),
    )
}

/// dockerd keeps images by directory and by driver, and starts happily with none in sight.
fn hidden_images(files: &dyn Files, program: &Program) -> Result<Option<Finding>, Failure> {
    // Only root may look in these directories, and `check` should work for anyone.
    let has_images = |root: &std::path::Path, driver: &str| {
        files
            .list(
                &root
                    .join("image")
                    .join(driver)
                    .join("imagedb/content/sha256"),
            )
            .is_ok_and(|images| !images.is_empty())
    };
    let (root, chosen) = (
        docker::data_root(program),
        program.settings.text(&["storage-driver"]),
    );
    let in_sight = STORAGE_DRIVERS
        .iter()
        .any(|driver| chosen.is_none_or(|chosen| chosen == *driver) && has_images(&root, driver));
    let places = [
        (root.as_path(), "storage-driver"),
        ("/var/lib/docker".as_ref(), "data-root"),
    ];
    let hidden = places.iter().find_map(|(place, key)| {
        Some((
            place,
            key,
            STORAGE_DRIVERS
                .iter()
                .find(|driver| has_images(place, driver))?,
        ))
    });
    Ok(hidden.filter(|_| !in_sight).map(|(place, key, driver)| {
        let message = format!(
            "with this {key}, dockerd does not see the {driver} images in {}",
            place.display()
        );
        Finding::warning(
            Reason::ImagesHidden,
            &program.place(&Key::of(&[key])),
            message,
            "move or delete them, or keep the old setting",
        )
    }))
}
