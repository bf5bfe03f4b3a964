//! The settings with which containerd starts, but without a CRI service that can run pods.
//!
//! See `ValidatePluginConfig` in
//! <https://github.com/containerd/containerd/blob/v1.7.27/pkg/cri/config/config.go>.

use serde_json::{Value, json};

use crate::Reason;
use crate::node::effective::Program;
use crate::node::effective::containerd::DEFAULT_CNI_BIN_DIR;
use crate::node::effective::containerd::{self, LEGACY_SHIM, Layout};
use crate::node::effective::containerd_merge::{HAS_BIN_DIRS, MergedFiles, is_zero};
use crate::node::key::names_in;
use crate::node::{Finding, Version};

/// Of the merged configuration.
pub(super) fn findings(program: &Program, version: Option<Version>) -> Vec<Finding> {
    let is_1x = version.is_some_and(|version| version.0 < 2);
    let may_be_1x = is_1x || version.is_none();
    // What several files add up to depends on the release.
    let is_certain = version.is_some() || program.documents.len() == 1;

    let mut findings = Vec::new();
    findings.extend(obsolete_systemd_cgroup(program).map(|it| it.error_if(may_be_1x)));
    findings.extend(runtime_undefined(program, is_1x).map(|it| it.error_if(is_certain)));
    findings.extend(runtime_type_missing(program, version));
    findings.extend(mirrors_beside_config_path(program));
    findings.extend(registry_tls(program, version));

    if let Some(version @ Version(2.., _)) = version {
        findings.extend(removed_snapshotter(program));
        findings.extend(both_bin_dirs(program, version));
        findings.extend(mirrors_on_early_2_2(program, version));
    }
    findings
}

fn obsolete_systemd_cgroup(program: &Program) -> Option<Finding> {
    let config = &program.settings.value;
    let key = containerd::layout(program).cri_key(&["systemd_cgroup"]);
    let is_set = key.find(config) == Some(&Value::Bool(true));
    if !is_set || containerd::default_shim(config) == Some(LEGACY_SHIM) {
        return None;
    }

    let at = program.place(&key);
    let message = "`systemd_cgroup = true` is for a shim that is gone: \
                   containerd 1.x starts, but without its CRI service";
    let instead = containerd::systemd_cgroup_key(config);
    let fix = format!("remove it, and set {instead} = true");
    Some(Finding::error(Reason::ObsoleteKey, &at, message, fix))
}

fn runtime_undefined(program: &Program, is_1x: bool) -> Option<Finding> {
    let config = &program.settings.value;
    let layout = containerd::layout(program);
    let runtime = containerd::default_runtime(config);
    let runtimes = layout.cri_key(&["containerd", "runtimes"]);

    // On 1.x, a file's list of runtimes takes the place of the built-in one.
    let lost_built_in = is_1x && runtimes.find(config).is_some();
    let is_built_in = runtime.last() == "runc" && !lost_built_in;
    if is_built_in || runtime.find(config).is_some() {
        return None;
    }

    let name_key = layout.cri_key(&["containerd", "default_runtime_name"]);
    let at = match name_key.find(config) {
        Some(_) => program.place(&name_key),
        None => program.place(&runtimes),
    };
    let message = format!(
        "the default runtime is \"{}\", which has no table, so the CRI service does not load",
        runtime.last()
    );
    let fix = format!("add [{runtime}], or name a runtime that exists");
    Some(Finding::error(Reason::RuntimeUndefined, &at, message, fix))
}

/// On 2.x, only the built-in runtime has a type to fall back on.
fn runtime_type_missing(program: &Program, version: Option<Version>) -> Option<Finding> {
    let config = &program.settings.value;
    let runtime = containerd::default_runtime(config);
    if runtime.find(config).is_none() || containerd::default_shim(config).is_some() {
        return None;
    }

    let (message, certain) = match (runtime.last(), version) {
        ("runc", Some(Version(2.., _))) => return None,
        ("runc", _) => {
            let message = format!(
                "on containerd 1.x, [{runtime}] replaces the built-in table, \
                 and no pod starts without its runtime_type"
            );
            (message, version.is_some())
        }
        _ => {
            let message = format!("[{runtime}] has no runtime_type, so no pod starts");
            (message, version.is_some())
        }
    };
    let at = program.place(&runtime);
    let fix = "add runtime_type = \"io.containerd.runc.v2\" to it";
    Some(Finding::error(Reason::RuntimeTypeMissing, &at, message, fix).error_if(certain))
}

fn removed_snapshotter(program: &Program) -> Option<Finding> {
    let path = ["containerd", "snapshotter"];
    if containerd::cri_text(&program.settings.value, &path)? != "aufs" {
        return None;
    }

    // Another program may serve it.
    let certain = program.settings.get(&["proxy_plugins", "aufs"]).is_none();
    let at = program.place(&containerd::layout(program).cri_key(&path));
    let message = "containerd 2 has no aufs snapshotter, and starts without its CRI service";
    let fix = "use overlayfs, on a drained node";
    Some(Finding::error(Reason::InvalidValue, &at, message, fix).error_if(certain))
}

/// See `ValidateRuntimeConfig` in
/// <https://github.com/containerd/containerd/blob/v2.1.4/internal/cri/config/config.go>.
fn both_bin_dirs(program: &Program, version: Version) -> Option<Finding> {
    if version < HAS_BIN_DIRS {
        return None;
    }

    let merged = MergedFiles::of_documents(&program.documents, Some(version));
    let key = Layout(3).cri_key(&["cni", "bin_dir"]);
    let mut last_first = merged.assignments.iter().rev();
    let single = last_first
        .clone()
        .find(|it| it.is_in_force() && it.written == key)?;
    let list = last_first.find(|it| it.sets_bin_dirs())?.value;

    let is_default = *list == DEFAULT_CNI_BIN_DIR || *list == json!([DEFAULT_CNI_BIN_DIR]);
    if is_zero(single.value) || is_zero(list) || is_default {
        return None;
    }

    let at = program.documents[single.file].origin(&key);
    let message = "with both `bin_dir` and `bin_dirs` for CNI, \
                   containerd starts without its CRI service";
    let fix = "list every directory in `bin_dirs`, and remove `bin_dir`";

    // Debian's build has this list for its default, and so lets it pass.
    let certain = *list != json!(["/usr/lib/cni", DEFAULT_CNI_BIN_DIR]);
    Some(Finding::error(Reason::InvalidValue, &at, message, fix).error_if(certain))
}

/// 1.x refuses a registry's `tls` table beside `config_path`, and 2.x no longer reads it.
fn registry_tls(program: &Program, version: Option<Version>) -> Option<Finding> {
    let config = &program.settings.value;
    let configs = containerd::layout(program).cri_key(&["registry", "configs"]);
    let tls = names_in(configs.find(config)?)
        .map(|host| configs.join(&[host, "tls"]))
        .find(|tls| tls.find(config).is_some())?;

    let at = program.place(&tls);
    let fix = "put it in that registry's hosts.toml, as `ca_file` in [registries] does";
    if version.is_some_and(|version| version.0 >= 2) {
        let message = format!("containerd 2 ignores `{tls}`");
        return Some(Finding::warning(Reason::ObsoleteKey, &at, message, fix));
    }

    containerd::cri_text(config, &["registry", "config_path"])?;
    let message = "with both a `tls` table and `config_path` for its registries, \
                   containerd 1.x starts without its CRI service";
    Some(Finding::error(Reason::InvalidValue, &at, message, fix).error_if(version.is_some()))
}

/// See `DefaultImageConfig` in
/// <https://github.com/containerd/containerd/blob/v2.2.0/internal/cri/config/config_unix.go>.
fn mirrors_on_early_2_2(program: &Program, version: Version) -> Option<Finding> {
    let config = &program.settings.value;
    let mirrors = containerd::layout(program).cri_key(&["registry", "mirrors"]);
    let has_path = containerd::cri_text(config, &["registry", "config_path"]).is_some();
    if version != Version(2, 2) || has_path || is_zero(mirrors.find(config)?) {
        return None;
    }

    let message = "containerd 2.2.0 and 2.2.1 set `config_path` themselves, \
                   and with `mirrors` beside it start without their CRI service";
    let fix = "name the mirrors in [registries] instead";
    Some(Finding::warning(
        Reason::InvalidValue,
        &program.place(&mirrors),
        message,
        fix,
    ))
}

/// Registries may be configured the old way or the new, but not both.
fn mirrors_beside_config_path(program: &Program) -> Option<Finding> {
    let config = &program.settings.value;
    let layout = containerd::layout(program);
    let mirrors_key = layout.cri_key(&["registry", "mirrors"]);
    let path_key = layout.cri_key(&["registry", "config_path"]);

    let path = path_key.find(config)?.as_str()?;
    let mirrors = mirrors_key.find(config)?.as_object()?;
    if path.is_empty() || mirrors.is_empty() {
        return None;
    }

    let at = program.place(&mirrors_key);
    let message = "with both `mirrors` and `config_path` for its registries, \
                   containerd starts without its CRI service";
    let fix = format!("put each mirror in a hosts.toml under {path}, or set `config_path = \"\"`");
    Some(Finding::error(Reason::InvalidValue, &at, message, fix))
}
