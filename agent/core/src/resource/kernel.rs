//! The running kernel's parameters and modules. The files that bring them back at boot are ordinary files.

use std::path::{Path, PathBuf};

use super::{Context, Plan, Resource};
use crate::machine::{Action, Files};
use crate::name::checked_name;
use crate::{Failure, Reason};

checked_name!(SysctlName, "sysctl name", "-./");
checked_name!(ModuleName, "kernel module name", "-");

impl SysctlName {
    /// In the dotted spelling a slash stands for a dot: `net.ipv4.conf.eth0/100.forwarding`.
    pub fn path(&self) -> PathBuf {
        let dotted = self.0.chars().find(|c| matches!(c, '.' | '/')) == Some('.');
        let separator = if dotted { '.' } else { '/' };
        let parts = self.0.split(separator).map(|part| part.replace('/', "."));
        parts
            .filter(|part| part != "..")
            .fold(PathBuf::from("/proc/sys"), |path, part| path.join(part))
    }

    /// With single spaces between the fields; `None` if this kernel lacks it.
    pub fn read(&self, files: &dyn Files) -> Result<Option<String>, Failure> {
        Ok(files.read_text(&self.path())?.as_deref().map(single_spaced))
    }
}

fn single_spaced(value: &str) -> String {
    value.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub struct Sysctl {
    pub name: SysctlName,
    pub value: String,
}

impl Resource for Sysctl {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let Self { name, value } = self;
        if !context.machine.is_live() {
            return Ok(Plan::Deferred(format!("{name} is set at boot")));
        }
        match name.read(context.machine)? {
            Some(found) if found == single_spaced(value) => {
                Ok(Plan::Holds(format!("{name} is {value}")))
            }
            None if !context.changes_pending => {
                let cause = "this kernel has no such parameter; check its spelling, or load the module that adds it";
                Err(Failure::cannot(Reason::SysctlUnknown, "set", name, cause))
            }
            _ => {
                let actions = vec![Action::SetSysctl {
                    name: name.clone(),
                    value: value.clone(),
                }];
                Ok(Plan::change(
                    format!("set {name} to {value}"),
                    [(name.as_str(), value.as_str().into())],
                    actions,
                ))
            }
        }
    }
}

pub struct Module {
    pub name: ModuleName,
}

impl Module {
    /// A module that is built in shows in `/sys/module` only if it has parameters.
    fn is_present(&self, files: &dyn Files) -> Result<bool, Failure> {
        let name = self.name.as_str().replace('-', "_");
        if files
            .inspect(&Path::new("/sys/module").join(&name))?
            .is_some()
        {
            return Ok(true);
        }
        let release = files
            .read_text(Path::new("/proc/sys/kernel/osrelease"))?
            .unwrap_or_default();
        let built_in = files.read_text(
            &Path::new("/lib/modules")
                .join(release.trim())
                .join("modules.builtin"),
        )?;
        let file = format!("/{name}.ko");
        Ok(built_in
            .unwrap_or_default()
            .lines()
            .any(|line| line.replace('-', "_").ends_with(&file)))
    }
}

impl Resource for Module {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let name = &self.name;
        if !context.machine.is_live() {
            return Ok(Plan::Deferred(format!("{name} is loaded at boot")));
        }
        if self.is_present(context.machine)? {
            return Ok(Plan::Holds(format!("{name} is loaded")));
        }
        let actions = vec![Action::LoadModule { name: name.clone() }];
        Ok(Plan::change(
            format!("load {name}"),
            [(name.as_str(), "loaded".into())],
            actions,
        ))
    }
}
