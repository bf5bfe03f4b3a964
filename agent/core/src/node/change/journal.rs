//! Says why a program does not work, in its own words from the journal.

use std::time::Duration;

use crate::machine::{Command, Machine};
use crate::node::Component;
use crate::{Failure, Reason};

/// How far before the change the journal is read from.
const LOOK_BACK_SECONDS: u64 = 30;
const MAX_QUOTED_LINES: usize = 3;
const MAX_QUOTED_CHARS: usize = 500;

/// A failure that quotes the program's last errors. `since` is a reading of [`Machine::elapsed`].
pub(super) fn unhealthy(
    machine: &dyn Machine,
    component: Component,
    why: &str,
    since: Duration,
) -> Failure {
    let seconds = machine.elapsed().saturating_sub(since).as_secs() + LOOK_BACK_SECONDS;
    let since = format!("--since=-{seconds}s");
    let own_lines = format!("_SYSTEMD_UNIT={}", component.unit());
    let arguments = ["--quiet", "--output=cat", "--lines=300", &since, &own_lines];

    // The program has failed either way: a journal that cannot be read only costs the quotation.
    let mut message = format!("{component} does not work: {why}");
    if let Ok(journal) = machine.query(&Command::new("journalctl", arguments)) {
        for line in last_errors(&journal.stdout) {
            message.push_str("\n  ");
            message.extend(line.chars().take(MAX_QUOTED_CHARS));
        }
    }
    Failure::new(Reason::Unhealthy, message)
}

/// Oldest first.
fn last_errors(journal: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = journal
        .lines()
        .rev()
        .filter(|line| sounds_like_error(line) && !is_info_level(line))
        .take(MAX_QUOTED_LINES)
        .collect();

    lines.dedup();
    lines.reverse();
    lines
}

fn sounds_like_error(line: &str) -> bool {
    let line = line.to_lowercase();
    let words = ["fail", "error", "unable", "invalid", "panic"];
    words.iter().any(|word| line.contains(word))
}

/// The runtimes write `level=info`; the kubelet starts such a line with `I` and the date.
fn is_info_level(line: &str) -> bool {
    line.contains("level=info") || matches!(line.as_bytes(), [b'I', b'0'..=b'9', ..])
}
