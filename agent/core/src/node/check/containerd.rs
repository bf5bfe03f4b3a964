//! containerd's files. It starts with almost anything, and merely runs without the plugin or the setting.

use serde_json::Value;

use super::spelling::near_miss;
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::effective::containerd::{
    self, CRI_PLUGIN, IMAGES_PLUGIN, Layout, RUNTIME_PLUGIN, is_server_setting,
};
use crate::node::effective::{Origin, Program};
use crate::node::key::leaves;
use crate::node::{Finding, Key, Version};
use crate::{Failure, Reason};

const TOP_LEVEL: &str = "version root state temp plugin_dir disabled_plugins required_plugins oom_score imports grpc ttrpc \
    debug metrics cgroup plugins proxy_plugins timeouts stream_processors subreaper";
const RUNC_OPTIONS: &str = "BinaryName CriuImagePath CriuPath CriuWorkPath IoGid IoUid NoNewKeyring NoPivotRoot Root \
    ShimCgroup SystemdCgroup";

pub(super) fn findings(
    files: &dyn Files,
    program: &Program,
    version: Option<Version>,
) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    let layout = containerd::layout(program);
    for document in &program.documents {
        let own = if document.value["version"].is_null() {
            layout
        } else {
            Layout::of(&document.value)
        };
        findings.extend(short_names(document, own, version));
        if version >= Some(Version(2, 0)) && super::has_byte_order_mark(files, document)? {
            let message = "the file starts with a byte order mark, which containerd 2 refuses";
            findings.push(Finding::error(
                Reason::MalformedFile,
                &Origin::file(&document.path),
                message,
                "save it as UTF-8 without one",
            ));
        }
        findings
            .extend(too_new(document, version).or_else(|| ignored_tables(document, own, version)));
        findings.extend(
            leaves(&document.value)
                .into_iter()
                .filter_map(|(key, value)| wrong_key(document, &key, value)),
        );
    }
    findings.extend(newer_import(program, version));
    findings.extend(runtime_table(program, version));
    findings.extend(wiped_tables(program));
    findings.extend(rival_mirrors(program));
    findings.dedup();
    Ok(findings)
}

fn too_new(document: &Document, version: Option<Version>) -> Option<Finding> {
    let stated = Layout::of(&document.value).0;
    let (message, certain) = match version {
        Some(Version(1, minor)) if stated > 2 => {
            let loses = [RUNTIME_PLUGIN, IMAGES_PLUGIN]
                .iter()
                .any(|name| document.value["plugins"].get(name).is_some());
            let before = "earlier ones read it as 2, and ignore the CRI tables of later layouts";
            (
                format!(
                    "containerd 1.x exits on `version = {stated}` from 1.6.32 and 1.7.17; {before}"
                ),
                loses || minor > 6,
            )
        }
        Some(found @ Version(2, 0..3)) if stated > 3 => (
            format!("containerd {found} exits on `version = {stated}`"),
            true,
        ),
        _ if stated > 4 => (
            format!("no containerd known to plimsoll reads `version = {stated}`"),
            false,
        ),
        _ => return None,
    };
    let fix = "write the file in layout 2, or upgrade containerd";
    Some(
        Finding::error(
            Reason::LayoutTooNew,
            &document.origin(&Key::of(&["version"])),
            message,
            fix,
        )
        .only_if(certain),
    )
}

/// Only 2.3 minds this.
fn newer_import(program: &Program, version: Option<Version>) -> Option<Finding> {
    version.filter(|version| *version == Version(2, 3))?;
    let mut stated = program
        .documents
        .iter()
        .filter_map(|file| Some((file, file.value["version"].as_u64()?)));
    let (main, first) = stated.find(|(_, number)| *number > 0)?;
    let (import, later) = stated.find(|(_, number)| *number > first)?;
    let message = format!(
        "containerd 2.3 exits on an import with `version = {later}`, since {} has {first}",
        main.path.display()
    );
    let fix = "write both files in one layout; `containerd config migrate` prints the newest";
    Some(Finding::error(
        Reason::LayoutTooNew,
        &import.origin(&Key::of(&["version"])),
        message,
        fix,
    ))
}

/// From layout 2 on, a plugin is named by its whole URI.
fn short_names(document: &Document, layout: Layout, version: Option<Version>) -> Vec<Finding> {
    let listed = |list| {
        document.value[list]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(move |name| (name, Key::of(&[list])))
    };
    let tables = document.value["plugins"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| (name.as_str(), Key::of(&["plugins", name])));
    let short = listed("disabled_plugins")
        .chain(listed("required_plugins"))
        .chain(tables)
        .filter(|(name, _)| layout.0 > 1 && !name.contains('.'));
    let refused = |(name, key): (&str, Key)| {
        let exits = key.first() != "plugins" || version.is_none_or(|version| version.0 < 2);
        let outcome = if exits { "exits on" } else { "may ignore" };
        let message = format!(
            "with `version = {}`, containerd {outcome} the short plugin name \"{name}\"",
            layout.0
        );
        Finding::error(
            Reason::InvalidPluginName,
            &document.origin(&key),
            message,
            format!("write the whole name in quotes, as in \"{CRI_PLUGIN}\""),
        )
        .only_if(exits)
    };
    short.map(refused).collect()
}

fn ignored_tables(
    document: &Document,
    layout: Layout,
    version: Option<Version>,
) -> Option<Finding> {
    let plugins = &document.value["plugins"];
    let may_be_old = version.is_none_or(|version| version.0 < 2);
    let (plugin, fix) = match layout.0 {
        1 | 2 if may_be_old && plugins.get(RUNTIME_PLUGIN).is_some() => (
            RUNTIME_PLUGIN,
            format!("move its keys under \"{CRI_PLUGIN}\""),
        ),
        1 | 2 if may_be_old && plugins.get(IMAGES_PLUGIN).is_some() => (
            IMAGES_PLUGIN,
            format!("move its keys under \"{CRI_PLUGIN}\""),
        ),
        1 if may_be_old && plugins.get(CRI_PLUGIN).is_some() => (
            CRI_PLUGIN,
            "put `version = 2` at the top of the file".into(),
        ),
        3.. if plugins[CRI_PLUGIN]
            .as_object()?
            .keys()
            .any(|name| !is_server_setting(name)) =>
        {
            (
                CRI_PLUGIN,
                format!("move its keys under \"{RUNTIME_PLUGIN}\" and \"{IMAGES_PLUGIN}\""),
            )
        }
        _ => return None,
    };
    let message = format!(
        "in layout {}, containerd ignores the settings under \"{plugin}\"",
        layout.0
    );
    Some(Finding::warning(
        Reason::MisplacedKey,
        &document.origin(&Key::of(&["plugins", plugin])),
        message,
        fix,
    ))
}

fn wrong_key(document: &Document, key: &Key, value: &Value) -> Option<Finding> {
    let at = document.origin(key);
    let ignored = |code, fix: String| {
        Some(Finding::warning(
            code,
            &at,
            format!("containerd ignores `{key}`"),
            fix,
        ))
    };
    let parent = key.0.iter().rev().nth(1).map_or("", String::as_str);
    if key.last() == "SystemdCgroup" && parent != "options" {
        return ignored(
            Reason::MisplacedKey,
            format!(
                "move it to {}",
                containerd::systemd_cgroup_key(&document.value)
            ),
        );
    }
    if !TOP_LEVEL.split_whitespace().any(|name| name == key.first()) {
        return match near_miss(key.first(), TOP_LEVEL.split_whitespace()) {
            Some(meant) => ignored(Reason::MisspelledKey, format!("write `{meant}`")),
            None => ignored(
                Reason::UnknownKey,
                "remove it, or move it under its plugin's table".into(),
            ),
        };
    }
    let meant = (parent == "options")
        .then(|| near_miss(key.last(), RUNC_OPTIONS.split_whitespace()))
        .flatten();
    if let Some(meant) = meant.filter(|meant| !meant.eq_ignore_ascii_case(key.last())) {
        return ignored(Reason::MisspelledKey, format!("write `{meant}`"));
    }
    let wanted = match (key.0.len(), key.last()) {
        (_, "SystemdCgroup") if !value.is_boolean() => "true or false, without quotes",
        (1, "version" | "oom_score") if !value.is_i64() => "a whole number, without quotes",
        (1, "disabled_plugins" | "required_plugins" | "imports") if !value.is_array() => "a list",
        _ => return None,
    };
    Some(Finding::error(
        Reason::WrongType,
        &at,
        format!("containerd refuses {value} for `{key}`"),
        format!("write {wanted}"),
    ))
}

fn runtime_table(program: &Program, version: Option<Version>) -> Vec<Finding> {
    let config = &program.settings.value;
    let (layout, runtime) = (Layout::of(config), containerd::default_runtime(config));
    let mut findings = Vec::new();
    let obsolete = layout.cri_key(&["systemd_cgroup"]);
    let runtime_type = runtime
        .join(&["runtime_type"])
        .find(config)
        .and_then(Value::as_str)
        .filter(|name| !name.is_empty());
    let is_old = version.is_some_and(|version| version.0 < 2);
    if obsolete.find(config) == Some(&Value::Bool(true))
        && runtime_type != Some("io.containerd.runtime.v1.linux")
    {
        let message = "`systemd_cgroup = true` is for a shim that is gone: containerd 1.x starts, but without its CRI service";
        let fix = format!(
            "remove it, and set {} = true",
            containerd::systemd_cgroup_key(config)
        );
        findings.push(
            Finding::error(Reason::ObsoleteKey, &program.place(&obsolete), message, fix)
                .only_if(is_old || version.is_none()),
        );
    }
    // On 1.x, a file's list of runtimes takes the place of the built-in one.
    let runtimes = layout.cri_key(&["containerd", "runtimes"]);
    let lost_runc = is_old && runtimes.find(config).is_some();
    if runtime.find(config).is_none() && (runtime.last() != "runc" || lost_runc) {
        let named = layout.cri_key(&["containerd", "default_runtime_name"]);
        let at = program.place(if named.find(config).is_some() {
            &named
        } else {
            &runtimes
        });
        let message = format!(
            "the default runtime is \"{}\", which has no table, so the CRI service does not load",
            runtime.last()
        );
        findings.push(Finding::error(
            Reason::RuntimeUndefined,
            &at,
            message,
            format!("add [{runtime}], or name a runtime that exists"),
        ));
    } else if runtime.find(config).is_some()
        && runtime_type.is_none()
        && version.is_none_or(|_| is_old)
    {
        let message = format!(
            "on containerd 1.x, [{runtime}] replaces the built-in table, and no pod starts without its runtime_type"
        );
        let fix = "add runtime_type = \"io.containerd.runc.v2\" to it";
        findings.push(
            Finding::error(
                Reason::RuntimeTypeMissing,
                &program.place(&runtime),
                message,
                fix,
            )
            .only_if(is_old),
        );
    }
    findings
}

fn rival_mirrors(program: &Program) -> Option<Finding> {
    let config = &program.settings.value;
    let [directory, mirrors] =
        ["config_path", "mirrors"].map(|name| Layout::of(config).cri_key(&["registry", name]));
    let path = directory
        .find(config)?
        .as_str()
        .filter(|path| !path.is_empty())?;
    mirrors
        .find(config)?
        .as_object()
        .filter(|mirrors| !mirrors.is_empty())?;
    let message = "with both `mirrors` and `config_path` for its registries, containerd starts without its CRI service";
    let fix = format!("put each mirror in a hosts.toml under {path}, or set `config_path = \"\"`");
    Some(Finding::error(
        Reason::InvalidValue,
        &program.place(&mirrors),
        message,
        fix,
    ))
}

fn wiped_tables(program: &Program) -> Option<Finding> {
    let is_lost =
        |key: &Key| key.first() == "plugins" && key.find(&program.settings.value).is_none();
    let lost: Vec<_> = program
        .settings
        .sources
        .iter()
        .filter(|source| is_lost(&source.key) && !source.value.is_object())
        .collect();
    let import = lost.first()?.overridden_by.as_ref()?;
    let names: Vec<&str> = lost.iter().map(|source| source.key.last()).collect();
    let message = format!(
        "on containerd 1.x this import replaces the plugin's whole table, which loses {} from {}",
        names.join(", "),
        lost[0].origin.file.display()
    );
    Some(Finding::warning(
        Reason::ImportReplacesTable,
        import,
        message,
        "keep all of one plugin's settings in one file",
    ))
}
