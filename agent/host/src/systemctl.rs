//! The running systemd, through `systemctl`.

use std::collections::BTreeMap;

use plimsoll_core::machine::{Command, Verb};
use plimsoll_core::systemd::{UnitName, UnitState};
use plimsoll_core::{Failure, Reason};

use super::process;

const PROPERTIES: &str =
    "--property=LoadState,ActiveState,UnitFileState,NeedDaemonReload,MainPID,NRestarts";

pub(super) fn show(unit: &UnitName) -> Result<UnitState, Failure> {
    systemctl(
        &["show", PROPERTIES, unit.as_str()],
        "ask systemd about",
        unit.as_str(),
    )
    .map(|shown| parse(&shown))
}

/// `None` unless systemd answers for every one.
pub(super) fn show_all(units: &[UnitName]) -> Option<BTreeMap<UnitName, UnitState>> {
    let arguments: Vec<&str> = ["show", PROPERTIES]
        .into_iter()
        .chain(units.iter().map(UnitName::as_str))
        .collect();
    let shown = systemctl(&arguments, "ask", "systemd").ok()?;
    let states: Vec<UnitState> = shown.trim().split("\n\n").map(parse).collect();
    (states.len() == units.len()).then(|| units.iter().cloned().zip(states).collect())
}

fn parse(shown: &str) -> UnitState {
    let value = |key: &str| {
        shown
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
            .unwrap_or("")
    };
    UnitState {
        found: value("LoadState") != "not-found",
        masked: value("LoadState") == "masked",
        enabled: match value("UnitFileState") {
            "enabled" => Some(true),
            "disabled" | "enabled-runtime" | "linked" | "linked-runtime" => Some(false),
            _ => None,
        },
        active: matches!(value("ActiveState"), "active" | "reloading"),
        failed: value("ActiveState") == "failed",
        stale: value("NeedDaemonReload") == "yes",
        main_pid: value("MainPID").parse().unwrap_or(0),
        restarts: value("NRestarts").parse().unwrap_or(0),
    }
}

pub(super) fn reload_units() -> Result<(), Failure> {
    systemctl(&["daemon-reload"], "reload", "systemd").map(drop)
}

pub(super) fn control(verb: Verb, unit: &UnitName) -> Result<(), Failure> {
    // A unit that has hit its start limit refuses to start until that is cleared.
    if matches!(verb, Verb::Start | Verb::Restart) && show(unit).is_ok_and(|found| !found.active) {
        let _ = systemctl(
            &["reset-failed", unit.as_str()],
            "clear the failures of",
            unit.as_str(),
        );
    }
    let name = verb.to_string();
    systemctl(&[&name, unit.as_str()], &name, unit.as_str())?;
    // systemctl does not sync the links that it makes.
    if matches!(verb, Verb::Enable | Verb::Disable) {
        let _ = std::fs::File::open("/etc/systemd/system").map(nix::unistd::syncfs);
    }
    Ok(())
}

fn systemctl(arguments: &[&str], action: &str, object: &str) -> Result<String, Failure> {
    process::run(&Command::new("systemctl", arguments.iter().copied()))?.or_failure(
        Reason::SystemdFailed,
        action,
        object,
    )
}
