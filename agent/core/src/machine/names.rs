//! The names that an [`Action`](super::Action) may put in a path or a command.
//!
//! A doc comment on one of these types is published in the configuration's schema.

use std::path::PathBuf;

use super::Files;
use crate::Failure;
use crate::name::checked_name;
use crate::text::single_spaced;

checked_name!(PackageName, "package name", "-+.:");
checked_name!(ModuleName, "kernel module name", "-");
checked_name!(SysctlName, "sysctl name", "-./");
checked_name!(
    /// With its suffix: `kubelet` becomes `kubelet.service`.
    UnitName,
    "unit name",
    "-.:@\\",
    with_unit_type
);

/// See <https://www.freedesktop.org/software/systemd/man/latest/systemd.unit.html>.
const UNIT_TYPES: [&str; 10] = [
    "service",
    "socket",
    "timer",
    "target",
    "mount",
    "automount",
    "swap",
    "path",
    "slice",
    "device",
];

fn with_unit_type(name: String) -> String {
    match name.rsplit_once('.') {
        Some((_, suffix)) if UNIT_TYPES.contains(&suffix) => name,
        _ => name + ".service",
    }
}

impl UnitName {
    /// For the names written in this crate.
    pub(crate) fn known(name: &'static str) -> Self {
        Self(name.to_owned())
    }

    /// The name itself, and then any template: `getty@.service` for `getty@tty1.service`.
    pub(crate) fn file_names(&self) -> Vec<String> {
        let mut names = vec![self.0.clone()];
        if let Some((prefix, rest)) = self.0.split_once('@')
            && let Some((_, unit_type)) = rest.rsplit_once('.')
        {
            names.push(format!("{prefix}@.{unit_type}"));
        }
        names
    }
}

impl SysctlName {
    /// Its file under `/proc/sys`.
    ///
    /// In the dotted spelling a slash stands for a dot: `net.ipv4.conf.eth0/100.forwarding`. See
    /// <https://www.freedesktop.org/software/systemd/man/latest/sysctl.d.html>.
    pub fn path(&self) -> PathBuf {
        let first_separator = self.0.chars().find(|c| matches!(c, '.' | '/'));

        let mut path = PathBuf::from("/proc/sys");
        for part in self.0.split(first_separator.unwrap_or('/')) {
            let part = part.replace('/', ".");
            if part != ".." {
                path.push(part);
            }
        }
        path
    }

    /// With single spaces between the fields; `None` if this kernel lacks it.
    pub fn read(&self, files: &dyn Files) -> Result<Option<String>, Failure> {
        Ok(files.read_text(&self.path())?.as_deref().map(single_spaced))
    }
}
