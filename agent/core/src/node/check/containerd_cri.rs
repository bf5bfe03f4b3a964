//! The settings with which containerd starts, but without a CRI service that can run pods.
//!
//! See `ValidatePluginConfig` in
//! <https://github.com/containerd/containerd/blob/v1.7.27/pkg/cri/config/config.go>.

use serde_json::Value;

use crate::Reason;
use crate::node::effective::Program;
use crate::node::effective::containerd::{self, LEGACY_SHIM};
use crate::node::{Finding, Version};

/// What is wrong with the runtime that pods get by default.
pub(super) fn runtime_findings(program: &Program, version: Option<Version>) -> Vec<Finding> {
    let is_1x = version.is_some_and(|version| version.0 < 2);
    let may_be_1x = is_1x || version.is_none();

    let mut findings = Vec::new();
    findings.extend(obsolete_systemd_cgroup(program).map(|it| it.error_if(may_be_1x)));
    findings.extend(runtime_undefined(program, is_1x));
    if may_be_1x {
        findings.extend(runtime_type_missing(program).map(|it| it.error_if(is_1x)));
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

fn runtime_type_missing(program: &Program) -> Option<Finding> {
    let config = &program.settings.value;
    let runtime = containerd::default_runtime(config);
    if runtime.find(config).is_none() || containerd::default_shim(config).is_some() {
        return None;
    }

    let code = Reason::RuntimeTypeMissing;
    let message = format!(
        "on containerd 1.x, [{runtime}] replaces the built-in table, \
         and no pod starts without its runtime_type"
    );
    let fix = "add runtime_type = \"io.containerd.runc.v2\" to it";
    Some(Finding::error(code, &program.place(&runtime), message, fix))
}

/// Registries may be configured the old way or the new, but not both.
pub(super) fn mirrors_beside_config_path(program: &Program) -> Option<Finding> {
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
