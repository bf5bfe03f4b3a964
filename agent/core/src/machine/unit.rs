//! Whether a machine has a unit, and what systemd says of it.

use std::path::{Path, PathBuf};

use super::{Files, UnitName};
use crate::Failure;

/// Strongest first. See "Unit File Load Path" in
/// <https://www.freedesktop.org/software/systemd/man/latest/systemd.unit.html>.
pub(crate) const UNIT_DIRECTORIES: [&str; 6] = [
    "/etc/systemd/system.control",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// A unit's state at one moment. The default is that of a unit that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitState {
    /// systemd has a file for it.
    pub found: bool,
    pub masked: bool,
    /// `None` for a unit that has no `[Install]` section.
    pub enabled: Option<bool>,
    /// Up, or reloading. A unit that is waiting to be restarted is not active.
    pub active: bool,
    /// It gave up, and systemd will not start it again.
    pub failed: bool,
    /// Its files changed after systemd read them.
    pub stale: bool,
    /// 0 while it has no main process.
    pub main_pid: u32,
    /// How often systemd restarted it by itself.
    pub restarts: u32,
}

/// The unit's own file in the strongest directory that has one, or else its template's.
pub(crate) fn find_unit_file(
    files: &dyn Files,
    name: &UnitName,
) -> Result<Option<PathBuf>, Failure> {
    for file_name in name.file_names() {
        for directory in UNIT_DIRECTORIES {
            let path = Path::new(directory).join(&file_name);
            let target = files.resolve(&path)?;

            // An offline root may have no `/dev/null`.
            if is_masked(&target) || files.inspect(&target)?.is_some() {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}

/// Whether a unit file or a drop-in that resolves to this path is switched off.
pub(crate) fn is_masked(resolved: &Path) -> bool {
    resolved == Path::new("/dev/null")
}
