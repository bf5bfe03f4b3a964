//! containerd's files. It starts with almost anything, and merely runs without the plugin or the
//! setting.
//!
//! What it refuses is in `ValidateV2` of
//! <https://github.com/containerd/containerd/blob/v1.7.27/services/server/config/config.go>, and in
//! `ValidateVersion` of
//! <https://github.com/containerd/containerd/blob/v2.0.0/cmd/containerd/server/config/config.go>.

use serde_json::Value;

use super::containerd_cri;
use super::spelling::{has_byte_order_mark, near_miss};
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::effective::Program;
use crate::node::effective::containerd::{
    self, CRI_PLUGIN, IMAGES_PLUGIN, Layout, RUNTIME_PLUGIN, is_server_setting,
};
use crate::node::key::{leaves, names_in, texts_in};
use crate::node::{Finding, Key, Origin, Version};
use crate::{Failure, Reason};

const TOP_LEVEL_KEYS: &str = "version root state temp plugin_dir disabled_plugins \
    required_plugins oom_score imports grpc ttrpc debug metrics cgroup plugins proxy_plugins \
    timeouts stream_processors subreaper";
const RUNC_OPTIONS: &str = "BinaryName CriuImagePath CriuPath CriuWorkPath IoGid IoUid \
    NoNewKeyring NoPivotRoot Root ShimCgroup SystemdCgroup";

/// Of each file by itself, and then of all of them merged.
pub(super) fn findings(
    files: &dyn Files,
    program: &Program,
    version: Option<Version>,
) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    for document in &program.documents {
        let layout = match document.value["version"] {
            Value::Null => containerd::layout(program),
            _ => Layout::of(&document.value),
        };

        findings.extend(short_plugin_names(document, layout, version));
        findings.extend(byte_order_mark(files, document, version)?);
        match layout_too_new(document, version) {
            Some(too_new) => findings.push(too_new),
            None => findings.extend(ignored_table(document, layout, version)),
        }

        for (key, value) in leaves(&document.value) {
            let ignored = ignored_key(document, &key);
            findings.extend(ignored.or_else(|| wrong_type(document, &key, value)));
        }
    }

    findings.extend(import_newer_than_main(program, version));
    findings.extend(containerd_cri::runtime_findings(program, version));
    findings.extend(import_replaces_table(program));
    findings.extend(containerd_cri::mirrors_beside_config_path(program));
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

/// A CRI table under a name that this layout does not look for.
fn ignored_table(document: &Document, layout: Layout, version: Option<Version>) -> Option<Finding> {
    let cri_table = document.value["plugins"].get(CRI_PLUGIN);

    let (plugin, fix) = if layout > Layout(2) {
        if names_in(cri_table?).all(is_server_setting) {
            return None;
        }
        let fix = format!("move its keys under \"{RUNTIME_PLUGIN}\" and \"{IMAGES_PLUGIN}\"");
        (CRI_PLUGIN, fix)
    } else if !may_be_1x(version) {
        return None;
    } else if let Some(plugin) = split_cri_table(document) {
        (plugin, format!("move its keys under \"{CRI_PLUGIN}\""))
    } else if layout == Layout(1) && cri_table.is_some() {
        let fix = "put `version = 2` at the top of the file";
        (CRI_PLUGIN, fix.into())
    } else {
        return None;
    };

    let at = document.origin_of(&["plugins", plugin]);
    let message = format!(
        "in layout {}, containerd ignores the settings under \"{plugin}\"",
        layout.0
    );
    Some(Finding::warning(Reason::MisplacedKey, &at, message, fix))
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

/// Settings that an earlier file gave, and that the merged configuration no longer has.
fn import_replaces_table(program: &Program) -> Option<Finding> {
    let settings = &program.settings;
    let lost: Vec<_> = (settings.sources.iter())
        .filter(|source| source.key.first() == "plugins" && !source.value.is_object())
        .filter(|source| source.key.find(&settings.value).is_none())
        .collect();
    let first = lost.first()?;
    let import = first.overridden_by.as_ref()?;

    let names: Vec<&str> = lost.iter().map(|source| source.key.last()).collect();
    let message = format!(
        "on containerd 1.x this import replaces the plugin's whole table, which loses {} from {}",
        names.join(", "),
        first.origin.file.display()
    );
    let fix = "keep all of one plugin's settings in one file";
    let code = Reason::ImportReplacesTable;
    Some(Finding::warning(code, import, message, fix))
}
