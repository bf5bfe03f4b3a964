//! Runs one pass in a child process, so that the agent's memory stays flat and a stuck pass can be killed.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use plimsoll_core::status::{Progress, Report};
use plimsoll_core::{Failure, Reason};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Take};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{Instant, timeout, timeout_at};

use super::Agent;
use super::child::{PROGRESS_PREFIX, SUPERVISED, TRIAL};

const MAX_OUTPUT_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Apply,
    ApplyDrained,
    Look,
    /// A look through this bundle, in place of the one in use.
    Trial(u64),
}

pub struct Pass {
    child: Child,
    stdout: BufReader<Take<ChildStdout>>,
    line: Vec<u8>,
    document: Vec<u8>,
    step_limit: Duration,
    pub progress: Progress,
    pub moved_at: Instant,
}

pub struct Finished {
    pub report: Report,
    pub states: Value,
}

impl From<Failure> for Finished {
    fn from(failure: Failure) -> Self {
        Self {
            report: Report::broken(failure),
            states: Value::Null,
        }
    }
}

impl Pass {
    pub fn start(agent: &Agent, order: Order) -> Result<Self, Failure> {
        let step_limit = agent.config().agent.step_limit();
        // This very program, even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("plimsoll")
            .args(arguments(std::env::args_os().skip(1), order));
        command
            .env(SUPERVISED, agent.held_generation())
            .env_remove("NOTIFY_SOCKET");
        command.env(
            TRIAL,
            if let Order::Trial(serial) = order {
                serial.to_string()
            } else {
                String::new()
            },
        );
        // In a group of its own, so that Ctrl-C reaches only the agent, which then ends it cleanly.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let failed = |cause: &dyn std::fmt::Display| {
            Failure::cannot(Reason::PassNotRun, "start", "a pass", cause)
        };
        let mut child = command.spawn().map_err(|error| failed(&error))?;
        let stdout = BufReader::new(
            child
                .stdout
                .take()
                .ok_or_else(|| failed(&"no pipe"))?
                .take(MAX_OUTPUT_BYTES),
        );
        let (line, document, progress) = Default::default();
        Ok(Self {
            child,
            stdout,
            line,
            document,
            step_limit,
            progress,
            moved_at: Instant::now(),
        })
    }

    /// Waits for the next step, or gives the result. Nothing is lost if the wait is given up.
    pub async fn advance(&mut self) -> Option<Finished> {
        timeout_at(self.moved_at + self.step_limit, self.read()).await.unwrap_or_else(|_| {
            let _ = self.child.start_kill();
            let (step, limit) = (self.progress.step.as_deref().unwrap_or("its start"), self.step_limit.as_secs());
            let message = format!("killed a pass that was stuck on {step} for {limit} s (`agent.step_limit_seconds`)");
            Some(Failure::new(Reason::PassTimedOut, message).into())
        })
    }

    pub async fn finish(mut self) -> Finished {
        loop {
            if let Some(finished) = self.advance().await {
                return finished;
            }
        }
    }

    /// Lets it end the step in hand, for so long.
    pub async fn stop(mut self, grace: Duration) {
        drop(self.child.stdin.take());
        tracing::info!("stopping the pass after the step in hand");
        if timeout(grace, self.finish()).await.is_err() {
            tracing::warn!(
                "killed a pass that did not stop in {} s; the next one takes up its work",
                grace.as_secs()
            );
        }
    }

    async fn read(&mut self) -> Option<Finished> {
        while self
            .stdout
            .read_until(b'\n', &mut self.line)
            .await
            .is_ok_and(|length| length > 0)
        {
            let Some(progress) = self.line.strip_prefix(PROGRESS_PREFIX.as_bytes()) else {
                self.document.append(&mut self.line);
                continue;
            };
            self.progress = serde_json::from_slice(progress).unwrap_or_default();
            self.moved_at = Instant::now();
            self.line.clear();
            return None;
        }
        if self.stdout.get_ref().limit() == 0 {
            let cause = format!(
                "its report is larger than the limit of {} MiB",
                MAX_OUTPUT_BYTES >> 20
            );
            return Some(
                Failure::cannot(Reason::PassCrashed, "read", "the result of a pass", cause).into(),
            );
        }
        let status = self.child.wait().await;
        let ended = status
            .as_ref()
            .map_or_else(ToString::to_string, ToString::to_string);
        let crashed = Failure::new(
            Reason::PassCrashed,
            format!("a pass ended without a result ({ended}); see the log"),
        );
        let Ok(mut document @ Value::Object(_)) = serde_json::from_slice(&self.document) else {
            return Some(crashed.into());
        };
        let mut report = Report::from_document(&document);
        if report.causes.is_empty() && !status.is_ok_and(|status| status.success()) {
            report.causes.push(crashed);
        }
        Some(Finished {
            report,
            states: document["states"].take(),
        })
    }
}

/// The agent's own arguments, turned into those of one pass.
fn arguments(mut given: impl Iterator<Item = OsString>, order: Order) -> Vec<OsString> {
    let mut kept = Vec::new();
    while let Some(word) = given.next() {
        match word.to_str() {
            Some("--output") => drop(given.next()),
            Some(flag) if flag == "--dry-run" || flag == "--" || flag.starts_with("--output=") => {}
            _ => kept.push(word),
        }
    }
    let mode = match order {
        Order::Apply => None,
        Order::ApplyDrained => Some("--drained"),
        Order::Look | Order::Trial(_) => Some("--dry-run"),
    };
    kept.extend(
        ["--once", "--output=json"]
            .into_iter()
            .chain(mode)
            .map(OsString::from),
    );
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_gets_the_agent_s_flags() {
        let given = [
            "run",
            "--output",
            "table",
            "--root",
            "a b",
            "--dry-run",
            "--output=table",
        ]
        .map(OsString::from);
        let wanted = [
            "run",
            "--root",
            "a b",
            "--once",
            "--output=json",
            "--dry-run",
        ];
        assert_eq!(arguments(given.into_iter(), Order::Look), wanted);
    }
}
