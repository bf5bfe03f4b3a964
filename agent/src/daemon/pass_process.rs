//! Runs one pass in a child process, so that the agent's memory stays flat and a stuck pass can be
//! killed. [`crate::pass::link`] is the other end.

use std::io;
use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::Duration;

use plimsoll_core::agent::{Event, PassMode};
use plimsoll_core::status::{PassReport, Progress};
use plimsoll_core::{Failure, Reason};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Message, Shared, records};
use crate::output::logging::LEVEL_VARIABLE;
use crate::pass::link::{ARGUMENTS, PassMessage, PassOrder};

const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// They are meant for the agent alone, and a command that a state runs would inherit them.
const AGENT_VARIABLES: [&str; 7] = [
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "NOTIFY_SOCKET",
    "SYSTEMD_EXEC_PID",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    LEVEL_VARIABLE,
];

/// The child is killed when this is dropped.
pub struct PassProcess {
    child: Child,
    /// Closing it asks the pass to stop.
    stdin: Option<ChildStdin>,
    stdout: BufReader<Take<ChildStdout>>,
    /// The part of a message that has arrived.
    line: Vec<u8>,
    step: Option<String>,
    step_limit: Duration,
    moved_at: Instant,
}

impl PassProcess {
    /// Makes a pass that changes nothing, through the bundle in use or a staged one.
    pub async fn dry_run(shared: &Shared, bundle_on_trial: Option<u64>) -> PassReport {
        match Self::start(shared, PassMode::DryRun, bundle_on_trial).await {
            Ok(mut process) => process.finish().await,
            Err(failure) => PassReport::broken(failure),
        }
    }

    /// Makes a pass, and tells the agent of each step. `interruption` gives it only so much more
    /// time.
    pub async fn run_reporting(
        shared: &Shared,
        mode: PassMode,
        mut interruption: oneshot::Receiver<Duration>,
    ) -> PassReport {
        let mut process = match Self::start(shared, mode, None).await {
            Ok(process) => process,
            Err(failure) => return PassReport::broken(failure),
        };

        loop {
            let message = tokio::select! {
                message = process.next_message() => message,
                grace = &mut interruption => return process.stop(grace.unwrap_or_default()).await,
            };
            match message {
                PassMessage::Progress(progress) => {
                    shared
                        .send(Message::Event(Event::PassProgressed(progress)))
                        .await
                }
                PassMessage::Report(report) => return *report,
            }
        }
    }

    async fn start(
        shared: &Shared,
        mode: PassMode,
        bundle_on_trial: Option<u64>,
    ) -> Result<Self, Failure> {
        let order = PassOrder {
            agent_arguments: std::env::args_os().collect(),
            mode,
            bundle_on_trial,
            held_generations: held_generations(shared),
            doubts_pods: mode != PassMode::DryRun
                && shared.doubts_pods.swap(false, Ordering::Relaxed),
            log_level: std::env::var(LEVEL_VARIABLE).ok(),
        };

        let started = Self::spawn(&order, shared.config().agent.step_limit()).await;
        started.map_err(|error| Failure::cannot(Reason::PassNotRun, "start", "a pass", error))
    }

    async fn spawn(order: &PassOrder, step_limit: Duration) -> io::Result<Self> {
        // This very program, even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("plimsoll").args(ARGUMENTS);
        for variable in AGENT_VARIABLES {
            command.env_remove(variable);
        }

        // In a group of its own, so that Ctrl-C reaches only the agent, which then ends it cleanly.
        command.process_group(0).kill_on_drop(true);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;

        let mut line = serde_json::to_vec(order)?;
        line.push(b'\n');
        stdin.write_all(&line).await?;

        Ok(Self {
            child,
            stdin: Some(stdin),
            stdout: BufReader::new(stdout.take(MAX_OUTPUT_BYTES)),
            line: Vec::new(),
            step: None,
            step_limit,
            moved_at: Instant::now(),
        })
    }

    async fn finish(&mut self) -> PassReport {
        loop {
            if let PassMessage::Report(report) = self.next_message().await {
                return *report;
            }
        }
    }

    /// Lets it end the step in hand, for so long. What it then reports is of no use to anyone.
    async fn stop(mut self, grace: Duration) -> PassReport {
        self.stdin = None;
        tracing::info!("stopping the pass after the step in hand");

        if timeout(grace, self.finish()).await.is_err() {
            let seconds = grace.as_secs();
            tracing::warn!(
                "killed a pass that did not stop in {seconds} s; the next one takes up its work"
            );
        }
        PassReport::broken(Failure::new(Reason::Cancelled, "the pass was stopped"))
    }

    /// A pass that crashes or is stuck gets a report that says so. Nothing is lost if the wait is
    /// given up.
    async fn next_message(&mut self) -> PassMessage {
        let deadline = self.moved_at + self.step_limit;
        let failure = match timeout_at(deadline, self.read_message()).await {
            Ok(Ok(message)) => return message,
            Ok(Err(failure)) => failure,
            Err(_) => self.timed_out(),
        };

        let _ = self.child.start_kill();
        PassMessage::Report(Box::new(PassReport::broken(failure)))
    }

    async fn read_message(&mut self) -> Result<PassMessage, Failure> {
        let _ = self.stdout.read_until(b'\n', &mut self.line).await;
        if self.stdout.get_ref().limit() == 0 {
            let cause = format!(
                "its report is larger than the limit of {} MiB",
                MAX_OUTPUT_BYTES >> 20
            );
            return Err(Failure::cannot(
                Reason::PassCrashed,
                "read",
                "the result of a pass",
                cause,
            ));
        }

        let Ok(message) = serde_json::from_slice(&self.line) else {
            return Err(self.crashed().await);
        };
        self.line.clear();

        match &message {
            PassMessage::Progress(Progress { step, .. }) => {
                self.step.clone_from(step);
                self.moved_at = Instant::now();
            }
            // It may still have something to log.
            PassMessage::Report(_) => drop(self.child.wait().await),
        }
        Ok(message)
    }

    async fn crashed(&mut self) -> Failure {
        let ending = match self.child.wait().await {
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        Failure::new(
            Reason::PassCrashed,
            format!("a pass ended without a result ({ending}); see the log"),
        )
    }

    fn timed_out(&self) -> Failure {
        let step = self.step.as_deref().unwrap_or("its start");
        let limit = self.step_limit.as_secs();
        let message = format!(
            "killed a pass that was stuck on {step} for {limit} s (`agent.step_limit_seconds`)"
        );
        Failure::new(Reason::PassTimedOut, message)
    }
}

/// If the record cannot be read, the states that change on every run are run once more, as Salt
/// would run them.
fn held_generations(shared: &Shared) -> Vec<String> {
    match records::load_held_generation(&shared.state) {
        Ok(held) => held
            .iter()
            .flat_map(|held| held.split('+'))
            .map(String::from)
            .collect(),
        Err(failure) => {
            tracing::warn!(reason = failure.reason.as_str(), "{failure}");
            Vec::new()
        }
    }
}
