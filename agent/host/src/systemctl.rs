//! The running systemd, through `systemctl`. Every call blocks, and has a time limit.
//!
//! An answer that is late, short or garbled is an error: it never passes for "not running".
//! `systemctl` is not given `NOTIFY_SOCKET`, so it cannot speak to systemd in the agent's name.
//!
//! The verbs and the states are those of
//! <https://www.freedesktop.org/software/systemd/man/latest/systemctl.html>.

use std::fs::File;
use std::time::Duration;

use plimsoll_core::machine::{Command, UnitName, UnitState, Verb};
use plimsoll_core::systemd::Activity;
use plimsoll_core::{Failure, Reason};

use crate::process;

/// For the agent's own questions, which must not hold it up for long.
const QUERY_LIMIT: Duration = Duration::from_secs(10);
/// For what a pass asks and orders.
const PASS_LIMIT: Duration = Command::DEFAULT_TIME_LIMIT;

const STATE_PROPERTIES: &str =
    "--property=LoadState,ActiveState,UnitFileState,NeedDaemonReload,MainPID,NRestarts";
const ACTIVITY_PROPERTIES: &str = "--property=ActiveState,Result";

/// Whether the machine is on its way to a halt or a reboot.
pub fn is_shutting_down() -> Result<bool, Failure> {
    // The exit code is 0 only for `running`, so the word decides.
    let output = process::run(&command(&["is-system-running"], &[], QUERY_LIMIT))?;
    says_stopping(&output.stdout)
}

/// One for each unit, in their order. Fails unless systemd answers for all.
pub fn activities(units: &[String]) -> Result<Vec<Activity>, Failure> {
    if units.is_empty() {
        return Ok(Vec::new());
    }

    let shown = show(ACTIVITY_PROPERTIES, units, QUERY_LIMIT)?;
    Ok(shown.iter().map(Properties::activity).collect())
}

/// Stops the units, and waits until they are down. Past the limit, systemd goes on stopping them.
pub fn stop(units: &[String], limit: Duration) -> Result<(), Failure> {
    order(&["stop"], units, limit)
}

/// Queues a start of the units. It does not tell whether they come up.
pub fn start_without_waiting(units: &[String], limit: Duration) -> Result<(), Failure> {
    order(&["start", "--no-block"], units, limit)
}

/// One for each unit, in their order. Fails unless systemd answers for all.
pub(crate) fn unit_states(units: &[UnitName]) -> Result<Vec<UnitState>, Failure> {
    let names: Vec<String> = units.iter().map(UnitName::to_string).collect();
    let shown = show(STATE_PROPERTIES, &names, PASS_LIMIT)?;
    Ok(shown.iter().map(Properties::unit_state).collect())
}

pub(crate) fn unit_state(unit: &UnitName) -> Result<UnitState, Failure> {
    let mut states = unit_states(std::slice::from_ref(unit))?;
    states.pop().ok_or_else(|| no_answer(unit.as_str()))
}

pub(crate) fn daemon_reload() -> Result<(), Failure> {
    let output = process::run(&command(&["daemon-reload"], &[], PASS_LIMIT))?;
    output.or_failure(Reason::SystemdFailed, "reload", "systemd")?;
    Ok(())
}

/// Waits until the verb is done.
pub(crate) fn control(verb: Verb, unit: &UnitName) -> Result<(), Failure> {
    let units = [unit.to_string()];

    // A unit that has hit its start limit refuses to start until that is cleared.
    // If clearing it fails, the start says so.
    let starts = matches!(verb, Verb::Start | Verb::Restart);
    if starts && unit_state(unit).is_ok_and(|found| !found.active) {
        let _ = order(&["reset-failed"], &units, PASS_LIMIT);
    }

    order(&[&verb.to_string()], &units, PASS_LIMIT)?;

    // systemctl does not sync the links that it makes.
    if matches!(verb, Verb::Enable | Verb::Disable) {
        let _ = File::open("/etc/systemd/system").map(nix::unistd::syncfs);
    }
    Ok(())
}

fn command(words: &[&str], units: &[String], time_limit: Duration) -> Command {
    let mut command = Command::new("systemctl", words.iter().copied());
    command.arguments.extend_from_slice(units);
    command.time_limit = time_limit;
    command
}

/// `words` is a verb and its flags.
fn order(words: &[&str], units: &[String], limit: Duration) -> Result<(), Failure> {
    if units.is_empty() {
        return Ok(());
    }

    let output = process::run(&command(words, units, limit))?;
    output.or_failure(Reason::SystemdFailed, words[0], &units.join(", "))?;
    Ok(())
}

fn show(properties: &str, units: &[String], limit: Duration) -> Result<Vec<Properties>, Failure> {
    let names = units.join(", ");
    let output = process::run(&command(&["show", properties], units, limit))?;
    let shown = output.or_failure(Reason::SystemdFailed, "ask systemd about", &names)?;

    split_by_unit(&shown, units.len()).ok_or_else(|| no_answer(&names))
}

/// `None` unless there is a paragraph for each unit, and each gives at least its `ActiveState`.
fn split_by_unit(shown: &str, units: usize) -> Option<Vec<Properties>> {
    let mut all = Vec::new();
    for paragraph in shown.trim().split("\n\n") {
        let properties = Properties(paragraph.to_owned());
        properties.get("ActiveState")?;
        all.push(properties);
    }

    (all.len() == units).then_some(all)
}

fn says_stopping(stdout: &str) -> Result<bool, Failure> {
    match stdout.trim() {
        "" | "unknown" => Err(no_answer("the machine")),
        state => Ok(state == "stopping"),
    }
}

fn no_answer(object: &str) -> Failure {
    Failure::cannot(
        Reason::SystemdFailed,
        "ask systemd about",
        object,
        "its answer is incomplete",
    )
}

/// The `Key=value` lines that `systemctl show` prints for one unit.
struct Properties(String);

impl Properties {
    fn get(&self, key: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    /// For the counts that only a service has.
    fn count(&self, key: &str) -> u32 {
        self.get(key)
            .and_then(|value| value.parse().ok())
            .unwrap_or(0)
    }

    fn activity(&self) -> Activity {
        match (self.get("ActiveState"), self.get("Result")) {
            (Some("active" | "activating" | "reloading"), _) => Activity::Running,
            (Some("inactive" | "deactivating"), Some("success")) => Activity::StoppedCleanly,
            _ => Activity::Other,
        }
    }

    fn unit_state(&self) -> UnitState {
        let enabled = match self.get("UnitFileState") {
            Some("enabled") => Some(true),
            Some("disabled" | "enabled-runtime" | "linked" | "linked-runtime") => Some(false),
            _ => None,
        };

        UnitState {
            found: self.get("LoadState") != Some("not-found"),
            masked: self.get("LoadState") == Some("masked"),
            enabled,
            active: matches!(self.get("ActiveState"), Some("active" | "reloading")),
            failed: self.get("ActiveState") == Some("failed"),
            stale: self.get("NeedDaemonReload") == Some("yes"),
            main_pid: self.count("MainPID"),
            restarts: self.count("NRestarts"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_unit_gets_its_own_activity() {
        let shown = "Result=success\nActiveState=activating\n\n\
                     Result=success\nActiveState=inactive\n\n\
                     Result=timeout\nActiveState=deactivating\n\n\
                     Result=exit-code\nActiveState=failed\n\n";

        let units = split_by_unit(shown, 4).unwrap();
        let found: Vec<Activity> = units.iter().map(Properties::activity).collect();

        assert_eq!(
            found,
            [
                Activity::Running,
                Activity::StoppedCleanly,
                Activity::Other,
                Activity::Other
            ]
        );
    }

    #[test]
    fn an_answer_that_leaves_a_unit_out_is_no_answer() {
        assert!(split_by_unit("", 1).is_none());
        assert!(split_by_unit("Running in chroot, ignoring command\n", 1).is_none());
        assert!(split_by_unit("ActiveState=active\n", 2).is_none());
        assert!(split_by_unit("ActiveState=active\n\nResult=success\n", 2).is_none());
    }

    #[test]
    fn silence_does_not_pass_for_a_machine_that_stays_up() {
        assert_eq!(says_stopping("stopping\n"), Ok(true));
        assert_eq!(says_stopping("degraded\n"), Ok(false));
        assert!(says_stopping("").is_err());
        assert!(says_stopping("unknown\n").is_err());
    }

    #[test]
    fn nothing_is_run_for_no_units() {
        // Any run would overstep this limit.
        let limit = Duration::ZERO;

        assert_eq!(stop(&[], limit), Ok(()));
        assert_eq!(start_without_waiting(&[], limit), Ok(()));
    }
}
