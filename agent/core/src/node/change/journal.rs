//! Says why a program or a pod does not work, in the program's own words from the journal.

use std::time::Duration;

use crate::machine::{Command, Machine};
use crate::node::Component;
use crate::{Failure, Reason};

/// How far before the change the journal is read from.
const LOOK_BACK_SECONDS: u64 = 30;
const MAX_QUOTED_CHARS: usize = 700;

/// What the programs write as they exit, or as containerd gives up on CRI and runs on without it.
const LAST_WORDS: [&str; 9] = [
    "Failed to listen and serve",
    "command failed",
    "Failed to start ContainerManager",
    "failed to start daemon",
    "unable to configure the Docker daemon",
    "Error reloading configuration",
    "level=fatal",
    "failed to create CRI service",
    "invalid plugin config",
];

/// The kubelet's complaint about one pod.
#[derive(PartialEq, Eq)]
pub(super) struct PodError {
    pub text: String,
    /// With its time, which tells one try from the next.
    line: String,
}

/// A failure that quotes the line that matters most. `since` is a reading of [`Machine::elapsed`].
pub(super) fn unhealthy(
    machine: &dyn Machine,
    component: Component,
    why: &str,
    since: Duration,
) -> Failure {
    let mut message = format!("{component} does not work: {why}");
    if let Some(line) = fatal_line(&read(machine, component, since)) {
        message.push_str("\n  ");
        message.push_str(&quoted(without_header(line)));
    }
    Failure::new(Reason::Unhealthy, message)
}

/// The kubelet's last error in starting the pod whose name begins with `pod`.
pub(super) fn last_pod_error(
    machine: &dyn Machine,
    pod: &str,
    since: Duration,
) -> Option<PodError> {
    let journal = read(machine, Component::Kubelet, since);
    let mut lines = journal.lines();
    let line = lines.rfind(|line| line.contains("Error syncing pod") && line.contains(pod))?;

    Some(PodError {
        text: quoted(&pod_cause(line)),
        line: line.to_owned(),
    })
}

/// Empty if the journal cannot be read, which costs only the quotation.
fn read(machine: &dyn Machine, component: Component, since: Duration) -> String {
    let seconds = machine.elapsed().saturating_sub(since).as_secs() + LOOK_BACK_SECONDS;
    last_seconds(machine, component, seconds)
}

/// What the program has logged within so many seconds, or else nothing.
pub(super) fn last_seconds(machine: &dyn Machine, component: Component, seconds: u64) -> String {
    let since = format!("--since=-{seconds}s");
    let own_lines = format!("_SYSTEMD_UNIT={}", component.unit());
    let arguments = [
        "--quiet",
        "--output=cat",
        "--lines=1000",
        &since,
        &own_lines,
    ];

    let journal = machine.query(&Command::new("journalctl", arguments));
    journal.map(|it| it.stdout).unwrap_or_default()
}

/// The newest line with which the program gave up, or else its newest error.
fn fatal_line(journal: &str) -> Option<&str> {
    let newest_first = || journal.lines().rev().filter(|line| !is_info_level(line));
    let fatal = newest_first().find(|line| is_fatal(line));
    fatal.or_else(|| newest_first().find(|line| sounds_like_error(line)))
}

fn is_fatal(line: &str) -> bool {
    line.starts_with("panic: ")
        || line.starts_with("containerd: ")
        || matches!(line.as_bytes(), [b'F', b'0'..=b'9', ..])
        || LAST_WORDS.iter().any(|words| line.contains(words))
}

fn sounds_like_error(line: &str) -> bool {
    let line = line.to_lowercase();
    let words = ["fail", "error", "unable", "invalid"];
    words.iter().any(|word| line.contains(word))
}

/// The runtimes write `level=info`; the kubelet starts such a line with `I` and the date.
fn is_info_level(line: &str) -> bool {
    line.contains("level=info") || matches!(line.as_bytes(), [b'I', b'0'..=b'9', ..])
}

/// Less the time and the place in the source, as klog and logrus write them.
fn without_header(line: &str) -> &str {
    let end_of_header = match line.as_bytes() {
        [b'E' | b'F' | b'W', b'0'..=b'9', ..] => "] ",
        _ if line.starts_with("time=") => " msg=",
        _ => return line,
    };
    line.split_once(end_of_header)
        .map_or(line, |(_, rest)| rest)
}

/// The innermost cause. The kubelet wraps it several times, each with the pod's name and quotes.
fn pod_cause(line: &str) -> String {
    let mut cause = without_header(line);
    for wrapper in ["err=\"", "desc = "] {
        cause = cause.split_once(wrapper).map_or(cause, |(_, inner)| inner);
    }

    let cause = cause
        .rsplit_once("\" pod=")
        .map_or(cause, |(inner, _)| inner);
    let cause = cause.strip_suffix("\\\"").unwrap_or(cause);
    cause.replace('\\', "")
}

fn quoted(line: &str) -> String {
    line.chars().take(MAX_QUOTED_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fatal_line_is_quoted_alone_whatever_follows_it() {
        let kubelet = "\
E0102 10:00:00.1 71 reflector.go:205] \"Failed to watch\" err=\"connection refused\"
E0102 10:00:00.2 71 kubelet.go:1710] \"Failed to start ContainerManager\" err=\"invalid kernel flag\"
I0102 10:00:10.0 90 server.go:529] \"Kubelet version\" note=\"command failed\"
E0102 10:00:10.1 90 event.go:368] \"Unable to write event\"";
        let containerd = "\
time=\"t\" level=warning msg=\"failed to load plugin\" error=\"invalid plugin config: no runtime\"
time=\"t\" level=error msg=\"failed to initialize a tracing processor\"";

        for (journal, expected) in [
            (
                kubelet,
                "\"Failed to start ContainerManager\" err=\"invalid kernel flag\"",
            ),
            (
                containerd,
                "\"failed to load plugin\" error=\"invalid plugin config: no runtime\"",
            ),
            (
                "panic: no such gate\ngoroutine 1:\npanic({0x1})",
                "panic: no such gate",
            ),
            ("an error\nanother error\nbye", "another error"),
        ] {
            assert_eq!(fatal_line(journal).map(without_header), Some(expected));
        }
    }
}
