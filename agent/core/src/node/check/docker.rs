//! dockerd's `daemon.json` against its flags, its plugins and the images that are on disk.

use std::path::Path;

use super::docker_keys;
use super::spelling::{has_byte_order_mark, near_miss};
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::effective::{Flag, Program, docker};
use crate::node::{Finding, Origin, Version};
use crate::{Failure, Reason};

const STORAGE_DRIVERS: &str = "overlay2 overlay btrfs zfs devicemapper aufs fuse-overlayfs vfs";

/// See <https://github.com/moby/moby/blob/v27.3.1/daemon/logdrivers_linux.go>. Older releases have
/// `logentries` too.
const BUILT_IN_LOG_DRIVERS: &str =
    "awslogs fluentd gcplogs gelf journald json-file local logentries none splunk syslog";

/// Where dockerd finds a plugin that it does not manage itself.
const PLUGIN_DIRECTORIES: [&str; 3] = [
    "/run/docker/plugins",
    "/etc/docker/plugins",
    "/usr/lib/docker/plugins",
];

/// Unless the machine is `live`, a plugin that is missing may yet be installed.
pub(super) fn findings(
    files: &dyn Files,
    program: &Program,
    version: Option<Version>,
    live: bool,
) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    if let Some(document) = program.main_document() {
        findings.extend(refused_before_23(files, document, version)?);
        for (name, value) in document.value.as_object().into_iter().flatten() {
            let at = document.origin_of(&[name]);
            findings.extend(docker_keys::finding(name, value, &at, version));
        }
        for flag in &program.flags {
            findings.extend(option_set_twice(flag, document));
        }
    }

    findings.extend(unknown_cgroup_driver(program));
    findings.extend(missing_log_driver(files, program, live));

    // Only root may look at the images, and `check` should work for anyone. A change that moves
    // them asks again, and is refused if it cannot look.
    if let Ok(hidden) = hidden_images(files, program) {
        findings.extend(hidden);
    }

    findings.dedup();
    Ok(findings)
}

fn refused_before_23(
    files: &dyn Files,
    document: &Document,
    version: Option<Version>,
) -> Result<Option<Finding>, Failure> {
    if version >= Some(Version(23, 0)) {
        return Ok(None);
    }
    let (problem, fix) = if has_byte_order_mark(files, document)? {
        let fix = "save it as UTF-8 without one";
        ("starts with a byte order mark", fix)
    } else if document.text.trim().is_empty() {
        ("is empty", "write {} in it")
    } else {
        return Ok(None);
    };

    let at = Origin::file(&document.path);
    let message = format!("the file {problem}, which dockerd refuses before 23.0");
    let finding = Finding::error(Reason::MalformedFile, &at, message, fix);
    Ok(Some(finding.error_if(version.is_some())))
}

/// See `findConfigurationConflicts` in
/// <https://github.com/moby/moby/blob/v27.3.1/daemon/config/config.go>.
fn option_set_twice(flag: &Flag, document: &Document) -> Option<Finding> {
    let name = docker::key_of(flag);
    if name == "runtimes" || document.value.get(name).is_none() {
        return None;
    }

    let at = document.origin_of(&[name]);
    let written = flag.written.text.split('=').next().unwrap_or_default();
    let message = format!(
        "`{name}` is set here and by {written} in {}, and dockerd refuses to start with both",
        flag.written.file.display()
    );
    let fix = format!(
        "remove one of the two; `remove_flags = [\"{}\"]` in [runtime.docker] drops the flag",
        flag.name
    );
    Some(Finding::error(Reason::OptionSetTwice, &at, message, fix))
}

/// See `verifyCgroupDriver` in <https://github.com/moby/moby/blob/v27.3.1/daemon/daemon_unix.go>.
fn unknown_cgroup_driver(program: &Program) -> Option<Finding> {
    let driver = docker::cgroup_driver(program)?;
    if matches!(driver, "systemd" | "cgroupfs") {
        return None;
    }

    let at = program.place_of(&["exec-opts"]);
    let message = format!("dockerd refuses the cgroup driver `{driver}`");
    let fix = "use systemd or cgroupfs";
    Some(Finding::error(Reason::InvalidValue, &at, message, fix))
}

/// dockerd starts and answers without its log driver, and then runs no new container.
fn missing_log_driver(files: &dyn Files, program: &Program, live: bool) -> Option<Finding> {
    let name = program.settings.text(&["log-driver"])?;
    let built_in = BUILT_IN_LOG_DRIVERS.split(' ');
    if built_in.clone().any(|known| known == name) {
        return None;
    }

    let certain = match has_plugin(files, program, name) {
        Ok(true) => return None,
        Ok(false) => live,
        // Only root may look for plugins.
        Err(_) => false,
    };

    let at = program.place_of(&["log-driver"]);
    let message = format!(
        "the log driver `{name}` is neither built in nor a plugin here, so no container starts"
    );
    let fix = match near_miss(name, built_in) {
        Some(meant) => format!("write `{meant}`"),
        None => "install that plugin first".into(),
    };
    Some(Finding::error(Reason::LogDriverMissing, &at, message, fix).error_if(certain))
}

fn has_plugin(files: &dyn Files, program: &Program, name: &str) -> Result<bool, Failure> {
    let managed = docker::data_root(program).join("plugins");
    for id in files.list(&managed)? {
        let config = files.read_text(&managed.join(id).join("config.json"))?;
        if config.is_some_and(|config| config.contains(name)) {
            return Ok(true);
        }
    }

    for directory in PLUGIN_DIRECTORIES {
        let entries = files.list(Path::new(directory))?;
        if entries.iter().any(|entry| entry.starts_with(name)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// dockerd keeps images by directory and by driver, and starts happily with none in sight.
pub(in crate::node) fn hidden_images(
    files: &dyn Files,
    program: &Program,
) -> Result<Option<Finding>, Failure> {
    let root = docker::data_root(program);
    let in_root = drivers_with_images(files, &root)?;

    let chosen = program.settings.text(&["storage-driver"]);
    let sees_images = chosen.map_or(!in_root.is_empty(), |chosen| in_root.contains(&chosen));
    if sees_images {
        return Ok(None);
    }
    if let Some(driver) = in_root.first() {
        return Ok(Some(hidden_by(program, "storage-driver", driver, &root)));
    }

    let usual = Path::new(docker::DEFAULT_DATA_ROOT);
    let left_behind = drivers_with_images(files, usual)?;
    let driver = left_behind.first();
    Ok(driver.map(|driver| hidden_by(program, "data-root", driver, usual)))
}

fn drivers_with_images(files: &dyn Files, root: &Path) -> Result<Vec<&'static str>, Failure> {
    let mut drivers = Vec::new();
    for driver in STORAGE_DRIVERS.split(' ') {
        let images = root.join(format!("image/{driver}/imagedb/content/sha256"));
        if !files.list(&images)?.is_empty() {
            drivers.push(driver);
        }
    }
    Ok(drivers)
}

fn hidden_by(program: &Program, key: &str, driver: &str, root: &Path) -> Finding {
    let at = program.place_of(&[key]);
    let root = root.display();
    let message = format!("with this {key}, dockerd does not see the {driver} images in {root}");
    let fix = "move or delete them, or keep the old setting";
    Finding::warning(Reason::ImagesHidden, &at, message, fix)
}
