//! systemd's units, read from their files in the order that systemd reads them.

mod environment;
mod invocation;
mod unit;
pub(crate) mod words;

pub(crate) use environment::without_flag;
pub use invocation::{Argument, Flaw, Invocation};
pub use unit::{Assignment, Unit, is_unit_path};

use crate::name::checked_name;

checked_name!(
    /// With its suffix: `kubelet` becomes `kubelet.service`.
    UnitName,
    "unit name",
    "-.:@\\",
    with_suffix
);

fn with_suffix(name: String) -> String {
    const KINDS: [&str; 10] = [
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
    let has_suffix = name
        .rsplit_once('.')
        .is_some_and(|(_, kind)| KINDS.contains(&kind));
    if has_suffix { name } else { name + ".service" }
}

impl UnitName {
    /// For the names written in this crate.
    pub(crate) fn known(name: &'static str) -> Self {
        Self(name.to_owned())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitState {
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
    pub main_pid: u32,
    /// How often systemd restarted it by itself.
    pub restarts: u32,
}

/// What a unit is doing, as far as the agent cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// Someone stopped it; it did not fail.
    StoppedCleanly,
    /// Failed, or in a state that says nothing of either.
    Other,
}
