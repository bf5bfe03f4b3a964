//! dockerd's `daemon.json` against its flags, its plugins and the images that are on disk.

use std::path::Path;

use super::docker_images::{self, hidden_images};
use super::spelling::{has_byte_order_mark, near_miss};
use super::{docker_flags, docker_keys};
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::effective::{Flag, Program, docker};
use crate::node::key::names_in;
use crate::node::{Finding, Key, Origin, Version};
use crate::{Failure, Reason};

/// See <https://github.com/moby/moby/blob/v27.3.1/daemon/logdrivers_linux.go>. Releases before
/// 25.0 have `logentries` too.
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

    findings.extend(docker_flags::findings(program, version));
    findings.extend(docker_images::removed_storage(program, version));
    findings.extend(unknown_cgroup_driver(program));
    findings.extend(removed_log_driver(program, version));
    if live {
        findings.extend(missing_runtimes(files, program));
    }
    findings.extend(missing_log_driver(files, program, live));

    // Only root may look at the images, and `check` should work for anyone. A change that moves
    // them asks again, and is refused if it cannot look.
    if let Ok(hidden) = hidden_images(files, program, version) {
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
    let mut places = [Key::of(&[name]), Key::of(&["proxies", name])].into_iter();
    let key = places.find(|key| key.find(&document.value).is_some())?;
    if name == "runtimes" {
        return None;
    }

    let at = document.origin(&key);
    let written = flag.written.text.split('=').next().unwrap_or_default();
    let message = format!(
        "`{key}` is set here and by {written} in {}, and dockerd refuses to start with both",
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

fn removed_log_driver(program: &Program, version: Option<Version>) -> Option<Finding> {
    if program.settings.text(&["log-driver"])? != "logentries" {
        return None;
    }

    let at = program.place_of(&["log-driver"]);
    let message =
        "Docker 25.0 removed the log driver `logentries`, and starts no container with it";
    let finding = Finding::error(Reason::LogDriverMissing, &at, message, "use another");
    Some(finding.error_if(version >= Some(Version(25, 0))))
}

/// dockerd looks for a runtime's program only when a container is to use it.
fn missing_runtimes(files: &dyn Files, program: &Program) -> Vec<Finding> {
    let settings = &program.settings;

    let mut findings = Vec::new();
    for name in names_in(&settings.value["runtimes"]) {
        let key = ["runtimes", name, "path"];
        let Some(path) = settings.text(&key).filter(|path| path.starts_with('/')) else {
            continue;
        };

        if files.exists(Path::new(path)) == Ok(false) {
            let at = program.place_of(&key);
            let message = format!("dockerd's runtime `{name}` is {path}, which does not exist");
            let fix = "install it first, or correct the path";
            let is_default = settings.text(&["default-runtime"]) == Some(name);
            let finding = Finding::error(Reason::ProgramMissing, &at, message, fix);
            findings.push(finding.error_if(is_default));
        }
    }
    findings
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
