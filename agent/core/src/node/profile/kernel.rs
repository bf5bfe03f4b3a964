//! The modules and sysctls that a node needs, now and at every boot.

use std::collections::BTreeMap;

use serde_json::Value;

use super::edit::FileEdit;
use super::owned::OwnedSettings;
use super::spec::KernelSpec;
use super::units::HEADER;
use crate::capacity::KUBELET_SYSCTLS;
use crate::machine::{Files, ModuleName, SysctlName};
use crate::node::boot_loader;
use crate::node::effective::go::parse_integer;
use crate::node::{Finding, Key, Origin};
use crate::{Failure, Reason};

const MODULES_FILE: &str = "/etc/modules-load.d/plimsoll.conf";
/// It sorts after 99-sysctl.conf, which would otherwise undo it at boot.
const SYSCTL_FILE: &str = "/etc/sysctl.d/99-zz-plimsoll.conf";

const DEFAULT_MODULES: [&str; 2] = ["overlay", "br_netfilter"];
/// Each is set to 1. Pod traffic is routed, and crosses a bridge that kube-proxy's rules must see.
const DEFAULT_SYSCTLS: [&str; 3] = [
    "net.ipv4.ip_forward",
    "net.bridge.bridge-nf-call-iptables",
    "net.bridge.bridge-nf-call-ip6tables",
];

/// What to load and set in the running kernel, and the files that do so at boot.
#[derive(Default)]
pub(super) struct KernelPlan {
    pub modules: Vec<ModuleName>,
    pub sysctls: BTreeMap<SysctlName, String>,
    pub files: Vec<FileEdit>,
}

impl KernelPlan {
    /// An adopted node gets only what `spec` names.
    pub fn new(spec: &KernelSpec, adopted: bool, owned: &OwnedSettings) -> Result<Self, Failure> {
        let mut plan = Self::default();
        if !adopted {
            for name in DEFAULT_MODULES {
                plan.modules.push(name.try_into()?);
            }
            for name in DEFAULT_SYSCTLS {
                plan.sysctls.insert(name.try_into()?, "1".into());
            }
        }

        for name in &spec.modules {
            if !plan.modules.contains(name) {
                plan.modules.push(name.clone());
            }
        }
        for (name, value) in &spec.sysctl.0 {
            plan.sysctls.insert(name.clone(), value.0.clone());
        }
        plan.files = plan.boot_files();

        // A sysctl that was dropped from the profile goes back to what it was, and into no file.
        for (name, before) in &owned.sysctls {
            plan.sysctls.entry(name.clone()).or_insert(before.clone());
        }
        Ok(plan)
    }

    fn boot_files(&self) -> Vec<FileEdit> {
        let mut modules = String::new();
        for name in &self.modules {
            modules += &format!("{name}\n");
        }

        let mut sysctls = String::new();
        for (name, value) in &self.sysctls {
            sysctls += &format!("{name} = {value}\n");
        }

        vec![
            boot_file(MODULES_FILE, &modules),
            boot_file(SYSCTL_FILE, &sysctls),
        ]
    }
}

/// An error for a sysctl that would hold only until the kubelet next starts.
pub(super) fn reset_by_kubelet(spec: &KernelSpec) -> Option<Finding> {
    for (name, value) in &spec.sysctl.0 {
        let dotted = name.as_str().replace('/', ".");
        let Some(own) = KUBELET_SYSCTLS.iter().find(|it| it.name == dotted) else {
            continue;
        };

        if parse_integer(value.0.trim()) != Some(own.value) {
            let message = format!(
                "{name} would not stay {}, because the kubelet sets it to {} each time it starts, \
                 or with protectKernelDefaults exits",
                value.0, own.value
            );
            let fix = "drop it from [kernel.sysctl]";
            let at = Origin::file(SYSCTL_FILE);
            return Some(Finding::error(Reason::Overridden, &at, message, fix));
        }
    }
    None
}

/// The keys of `[kernel]` that would give plimsoll's own two files, and its arguments, again.
pub(super) fn settings_in_boot_files(files: &dyn Files) -> Result<Vec<(Key, Value)>, Failure> {
    let mut settings = Vec::new();

    let modules = lines_of(files, MODULES_FILE)?;
    if !modules.is_empty() {
        settings.push((Key::of(&["kernel", "modules"]), modules.into()));
    }
    for line in lines_of(files, SYSCTL_FILE)? {
        if let Some((name, value)) = line.split_once(" = ") {
            settings.push((Key::of(&["kernel", "sysctl", name]), value.into()));
        }
    }

    let added = boot_loader::added_arguments(files)?;
    if !added.is_empty() {
        settings.push((Key::of(&["kernel", "arguments"]), added.into()));
    }
    Ok(settings)
}

fn lines_of(files: &dyn Files, path: &str) -> Result<Vec<String>, Failure> {
    let text = files.read_text(path.as_ref())?.unwrap_or_default();
    let lines = text.lines();
    let settings = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    Ok(settings.map(str::to_owned).collect())
}

/// A file that would have no lines is removed.
fn boot_file(path: &str, lines: &str) -> FileEdit {
    let contents = (!lines.is_empty()).then(|| format!("{HEADER}{lines}"));
    FileEdit::new(path, contents, None)
}
