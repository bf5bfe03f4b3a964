//! The programs and directories that containerd's settings name. It starts and answers without
//! them, and then starts no pod.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Reason;
use crate::machine::Files;
use crate::node::effective::Program;
use crate::node::effective::containerd::{self, DEFAULT_CNI_BIN_DIR, LEGACY_SHIM, RUNC_SHIM};
use crate::node::key::{names_in, texts_in};
use crate::node::{Finding, Key, Version};
use crate::systemd::{SERVICE_PATH, words};

const DEFAULT_CNI_CONF_DIR: &str = "/etc/cni/net.d";
const SHIMS_GONE_IN_2: [&str; 2] = [LEGACY_SHIM, "io.containerd.runc.v1"];

/// Unless the machine is `live`, what is missing may yet be installed. A path that cannot be looked
/// at is not reported.
pub(super) fn findings(
    files: &dyn Files,
    program: &Program,
    version: Option<Version>,
    live: bool,
) -> Vec<Finding> {
    let config = &program.settings.value;
    let runtimes = containerd::layout(program).cri_key(&["containerd", "runtimes"]);
    let default = containerd::default_runtime(config);
    let node = NodePaths { files, program };

    let mut findings = Vec::new();
    for name in runtimes.find(config).into_iter().flat_map(names_in) {
        let runtime = runtimes.join(&[name]);
        let mut its_own = Vec::from_iter(node.removed_shim(&runtime, version));
        if live && its_own.is_empty() {
            its_own.extend(node.missing_shim(&runtime));
            its_own.extend(node.missing_program(&runtime.join(&["options", "BinaryName"])));
            its_own.extend(node.missing_file(&runtime.join(&["base_runtime_spec"])));
        }

        // Only pods that ask for it use another runtime.
        for finding in its_own {
            let certain = finding.is_error() && runtime == default;
            findings.push(finding.error_if(certain));
        }
    }

    if live {
        findings.extend(node.missing_cni_directories());
    }
    findings
}

struct NodePaths<'a> {
    files: &'a dyn Files,
    program: &'a Program,
}

impl NodePaths<'_> {
    fn text(&self, key: &Key) -> Option<&str> {
        let text = key
            .find(&self.program.settings.value)
            .and_then(Value::as_str);
        text.filter(|text| !text.is_empty())
    }

    fn lacks(&self, path: impl AsRef<Path>) -> bool {
        self.files.exists(path.as_ref()) == Ok(false)
    }

    /// A bare name is looked for in the unit's `PATH`, and beside containerd itself.
    fn lacks_program(&self, name: &str) -> bool {
        if name.contains('/') {
            return self.lacks(name);
        }

        let mut directories: Vec<PathBuf> = SERVICE_PATH.split(':').map(Into::into).collect();
        let binary = self.program.binary.as_deref();
        directories.extend(binary.and_then(Path::parent).map(Into::into));

        let units = self.program.unit.iter();
        for list in units.flat_map(|unit| unit.values("Service", "Environment")) {
            for word in words::split(&list.value) {
                let paths = word.strip_prefix("PATH=").into_iter();
                directories.extend(paths.flat_map(|it| it.split(':')).map(Into::into));
            }
        }
        directories.iter().all(|it| self.lacks(it.join(name)))
    }

    fn removed_shim(&self, runtime: &Key, version: Option<Version>) -> Option<Finding> {
        let key = runtime.join(&["runtime_type"]);
        let shim = self.text(&key)?;
        if version?.0 < 2 || !SHIMS_GONE_IN_2.contains(&shim) {
            return None;
        }

        // One that an earlier release left behind may still work.
        let certain = self.lacks_program(&shim_program(shim));
        let at = self.program.place(&key);
        let message = format!("containerd 2 has no shim {shim}, so no pod starts with it");
        let fix = format!("write \"{RUNC_SHIM}\"");
        Some(Finding::error(Reason::InvalidValue, &at, message, fix).error_if(certain))
    }

    fn missing_shim(&self, runtime: &Key) -> Option<Finding> {
        let path_key = runtime.join(&["runtime_path"]);
        if self.text(&path_key).is_some() {
            return self.missing_program(&path_key);
        }

        // These come with containerd, or are built into it.
        let key = runtime.join(&["runtime_type"]);
        let shim = self
            .text(&key)
            .filter(|it| ![RUNC_SHIM, LEGACY_SHIM].contains(it))?;
        self.unless_installed(&key, &shim_program(shim))
    }

    fn missing_program(&self, key: &Key) -> Option<Finding> {
        self.unless_installed(key, self.text(key)?)
    }

    fn unless_installed(&self, key: &Key, name: &str) -> Option<Finding> {
        if !self.lacks_program(name) {
            return None;
        }

        let at = self.program.place(key);
        let message = format!("`{key}` needs the program {name}, which is not on this node");
        let fix = "install it first, or correct the name";
        // An environment file may give containerd another `PATH`.
        let certain = name.starts_with('/');
        Some(Finding::error(Reason::ProgramMissing, &at, message, fix).error_if(certain))
    }

    fn missing_file(&self, key: &Key) -> Option<Finding> {
        let path = self.text(key).filter(|path| self.lacks(path))?;
        Some(self.not_there(key, path))
    }

    fn not_there(&self, key: &Key, path: &str) -> Finding {
        let message = format!("`{key}` names {path}, which does not exist");
        let fix = "create it first, or correct the path";
        Finding::error(Reason::MissingFile, &self.program.place(key), message, fix)
    }

    /// Warnings, since a network's own pods may yet create them. On a node that has no network so
    /// far, the usual directories are expected to be missing.
    fn missing_cni_directories(&self) -> Vec<Finding> {
        let layout = containerd::layout(self.program);
        let [conf_key, bin_key, list_key, template_key] =
            ["conf_dir", "bin_dir", "bin_dirs", "conf_template"]
                .map(|it| layout.cri_key(&["cni", it]));

        let mut findings = Vec::from_iter(self.missing_file(&template_key));
        let conf_dir = self.text(&conf_key).unwrap_or(DEFAULT_CNI_CONF_DIR);
        if conf_dir != DEFAULT_CNI_CONF_DIR {
            findings.extend(self.missing_file(&conf_key));
        }

        let list = list_key.find(&self.program.settings.value);
        let (key, bin_dirs): (_, Vec<&str>) = match self.text(&bin_key) {
            Some(directory) => (&bin_key, vec![directory]),
            None => (&list_key, list.into_iter().flat_map(texts_in).collect()),
        };
        let has_network = self
            .files
            .list(Path::new(conf_dir))
            .is_ok_and(|it| !it.is_empty());
        let is_expected = !has_network && bin_dirs.contains(&DEFAULT_CNI_BIN_DIR);
        if !is_expected && !bin_dirs.is_empty() && bin_dirs.iter().all(|it| self.lacks(it)) {
            findings.push(self.not_there(key, &bin_dirs.join(", ")));
        }

        findings.into_iter().map(|it| it.error_if(false)).collect()
    }
}

/// `io.containerd.kata.v2` is run as `containerd-shim-kata-v2`: see `BinaryName` in
/// <https://github.com/containerd/containerd/blob/v2.1.4/pkg/shim/util.go>.
fn shim_program(shim: &str) -> String {
    let mut parts = shim.rsplit('.');
    match (parts.next(), parts.next()) {
        (Some(version), Some(name)) if !shim.contains('/') => {
            format!("containerd-shim-{name}-{version}")
        }
        _ => shim.to_owned(),
    }
}
