//! containerd's files. It starts with almost anything, and merely runs without the plugin or the
//! setting.
//!
//! What it refuses is in `ValidateV2` of
//! <https://github.com/containerd/containerd/blob/v1.7.27/services/server/config/config.go>, and in
//! `ValidateVersion` of
//! <https://github.com/containerd/containerd/blob/v2.0.0/cmd/containerd/server/config/config.go>.

use serde_json::Value;

use super::spelling::{has_byte_order_mark, near_miss};
use super::{containerd_cri, containerd_ignored, containerd_paths};
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::effective::Program;
use crate::node::effective::containerd::{self, CRI_PLUGIN, IMAGES_PLUGIN, Layout, RUNTIME_PLUGIN};
use crate::node::effective::containerd_merge::stated_layout;
use crate::node::key::{leaves, names_in, texts_in};
use crate::node::{Finding, Key, Origin, Version};
use crate::{Failure, Reason};

const TOP_LEVEL_KEYS: &str = "version root state temp plugin_dir disabled_plugins \
    required_plugins oom_score imports grpc ttrpc debug metrics cgroup plugins proxy_plugins \
    timeouts stream_processors subreaper";
const RUNC_OPTIONS: &str = "BinaryName CriuImagePath CriuPath CriuWorkPath IoGid IoUid \
    NoNewKeyring NoPivotRoot Root ShimCgroup SystemdCgroup";

/// Of each file by itself, and then of all of them merged. Unless the machine is `live`, a path
/// that is missing may yet be installed.
pub(super) fn findings(
    files: &dyn Files,
    program: &Program,
    version: Option<Version>,
    live: bool,
) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    for document in &program.documents {
        // 1.x judges the names only once it has merged the files.
        let layout = match version {
            Some(Version(2.., _)) => Layout::of(&document.value),
            Some(_) => containerd::layout(program),
            None => stated_layout(&document.value).unwrap_or(containerd::layout(program)),
        };

        findings.extend(short_plugin_names(document, layout, version));
        findings.extend(byte_order_mark(files, document, version)?);
        findings.extend(newer_syntax(document, version));
        findings.extend(relative_pattern(document, version));

        for (key, value) in leaves(&document.value) {
            let ignored = ignored_key(document, &key);
            findings.extend(ignored.or_else(|| wrong_type(document, &key, value)));
        }
    }

    // containerd looks only at the last version that is stated.
    let mut documents = program.documents.iter();
    let last_stated = documents.rfind(|it| stated_layout(&it.value).is_some());
    let too_new = last_stated.and_then(|document| layout_too_new(document, version));
    match too_new {
        Some(too_new) => findings.push(too_new),
        None => findings.extend(containerd_ignored::findings(program, version)),
    }

    findings.extend(import_newer_than_main(program, version));
    findings.extend(containerd_cri::findings(program, version));
    findings.extend(containerd_paths::findings(files, program, version, live));
    findings.dedup();
    Ok(findings)
}

fn may_be_1x(version: Option<Version>) -> bool {
    version.is_none_or(|version| version.0 < 2)
}

fn byte_order_mark(
    files: &dyn Files,
    document: &Document,
    version: Option<Version>,
) -> Result<Option<Finding>, Failure> {
    if may_be_1x(version) || !has_byte_order_mark(files, document)? {
        return Ok(None);
    }

    let at = Origin::file(&document.path);
    let message = "the file starts with a byte order mark, which containerd 2 refuses";
    let fix = "save it as UTF-8 without one";
    let finding = Finding::error(Reason::MalformedFile, &at, message, fix);
    Ok(Some(finding))
}

/// Whether a containerd 2 takes it depends on the TOML library that it was built with.
fn newer_syntax(document: &Document, version: Option<Version>) -> Option<Finding> {
    let (at, what) = document.newer_toml_syntax()?;
    let message = format!("{what} is TOML 1.1, which containerd 1.x and some builds of 2 refuse");
    let finding = Finding::error(Reason::MalformedFile, &at, message, "write it as TOML 1.0");
    Some(finding.error_if(version.is_some_and(|version| version.0 < 2)))
}

fn relative_pattern(document: &Document, version: Option<Version>) -> Option<Finding> {
    if version? > Version(1, 6) {
        return None;
    }
    let mut imports = texts_in(&document.value["imports"]);
    let pattern = imports.find(|it| it.contains('*') && !it.starts_with('/'))?;

    let at = document.origin_of(&["imports"]);
    let message = format!(
        "early releases of containerd 1.6 look for `{pattern}` in their working directory, \
         and so import nothing"
    );
    let fix = "write the whole path";
    Some(Finding::warning(Reason::MissingFile, &at, message, fix))
}

/// The first of the plugins that 2.0 split off from CRI for which the file has a table.
fn split_cri_table(document: &Document) -> Option<&'static str> {
    let plugins = &document.value["plugins"];
    let mut split = [RUNTIME_PLUGIN, IMAGES_PLUGIN].into_iter();
    split.find(|name| plugins.get(name).is_some())
}

fn layout_too_new(document: &Document, version: Option<Version>) -> Option<Finding> {
    let Layout(stated) = Layout::of(&document.value);
    let (message, certain) = match version {
        Some(Version(1, minor)) if stated > 2 => {
            let message = format!(
                "containerd 1.x exits on `version = {stated}` from 1.6.32 and 1.7.17; \
                 earlier ones read it as 2, and ignore the CRI tables of later layouts"
            );
            (message, minor > 6 || split_cri_table(document).is_some())
        }
        Some(found @ Version(2, 0..3)) if stated > 3 => {
            let message = format!("containerd {found} exits on `version = {stated}`");
            (message, true)
        }
        _ if stated > 4 => {
            let message = format!("no containerd known to plimsoll reads `version = {stated}`");
            (message, false)
        }
        _ => return None,
    };

    let at = document.origin_of(&["version"]);
    let fix = "write the file in layout 2, or upgrade containerd";
    Some(Finding::error(Reason::LayoutTooNew, &at, message, fix).error_if(certain))
}

/// Only 2.3 minds this: see `rootConfigVersion` in
/// <https://github.com/containerd/containerd/blob/v2.3.0/cmd/containerd/server/config/config.go>.
fn import_newer_than_main(program: &Program, version: Option<Version>) -> Option<Finding> {
    if version != Some(Version(2, 3)) {
        return None;
    }

    let documents = program.documents.iter();
    let mut stated = documents.filter_map(|file| Some((file, file.value["version"].as_u64()?)));
    let (main, first) = stated.find(|(_, number)| *number > 0)?;
    let (import, later) = stated.find(|(_, number)| *number > first)?;

    let at = import.origin_of(&["version"]);
    let message = format!(
        "containerd 2.3 exits on an import with `version = {later}`, since {} has {first}",
        main.path.display()
    );
    let fix = "write both files in one layout; `containerd config migrate` prints the newest";
    Some(Finding::error(Reason::LayoutTooNew, &at, message, fix))
}

/// From layout 2 on, a plugin is named by its whole URI.
fn short_plugin_names(
    document: &Document,
    layout: Layout,
    version: Option<Version>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    if layout < Layout(2) {
        return findings;
    }

    for list in ["disabled_plugins", "required_plugins"] {
        for name in texts_in(&document.value[list]) {
            let at = document.origin_of(&[list]);
            findings.extend(short_plugin_name(name, &at, layout, true));
        }
    }
    for name in names_in(&document.value["plugins"]) {
        let at = document.origin_of(&["plugins", name]);
        findings.extend(short_plugin_name(name, &at, layout, may_be_1x(version)));
    }
    findings
}

fn short_plugin_name(name: &str, at: &Origin, layout: Layout, exits: bool) -> Option<Finding> {
    if name.contains('.') {
        return None;
    }

    let outcome = if exits { "exits on" } else { "may ignore" };
    let message = format!(
        "with `version = {}`, containerd {outcome} the short plugin name \"{name}\"",
        layout.0
    );
    let fix = format!("write the whole name in quotes, as in \"{CRI_PLUGIN}\"");
    Some(Finding::error(Reason::InvalidPluginName, at, message, fix).error_if(exits))
}

fn ignored_key(document: &Document, key: &Key) -> Option<Finding> {
    let is_runtime_option = matches!(key.0.as_slice(), [.., table, _] if table == "options");
    let top_level = TOP_LEVEL_KEYS.split_whitespace();

    let (code, fix) = if key.last() == "SystemdCgroup" && !is_runtime_option {
        let right = containerd::systemd_cgroup_key(&document.value);
        (Reason::MisplacedKey, format!("move it to {right}"))
    } else if top_level.clone().all(|name| name != key.first()) {
        match near_miss(key.first(), top_level) {
            Some(meant) => (Reason::MisspelledKey, format!("write `{meant}`")),
            None => {
                let fix = "remove it, or move it under its plugin's table";
                (Reason::UnknownKey, fix.into())
            }
        }
    } else if is_runtime_option
        && let Some(meant) = near_miss(key.last(), RUNC_OPTIONS.split_whitespace())
        && !meant.eq_ignore_ascii_case(key.last())
    {
        (Reason::MisspelledKey, format!("write `{meant}`"))
    } else {
        return None;
    };

    let message = format!("containerd ignores `{key}`");
    Some(Finding::warning(code, &document.origin(key), message, fix))
}

fn wrong_type(document: &Document, key: &Key, value: &Value) -> Option<Finding> {
    let wanted = match (key.0.len(), key.last()) {
        (_, "SystemdCgroup") if !value.is_boolean() => "true or false, without quotes",
        (1, "version" | "oom_score") if !value.is_i64() => "a whole number, without quotes",
        (1, "disabled_plugins" | "required_plugins" | "imports") if !value.is_array() => "a list",
        _ => return None,
    };

    let at = document.origin(key);
    let message = format!("containerd refuses {value} for `{key}`");
    let fix = format!("write {wanted}");
    Some(Finding::error(Reason::WrongType, &at, message, fix))
}
