//! A program to run, and how it ended. Arguments are passed as they are: no shell reads them.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};

use super::Contents;
use crate::{Failure, Reason};

const MAX_QUOTED_LINES: usize = 5;

/// A program, and all that it is started with.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub program: String,
    pub arguments: Vec<String>,
    /// Added to plimsoll's own.
    pub environment: Vec<(String, String)>,
    /// plimsoll's own if `None`.
    pub directory: Option<PathBuf>,
    /// After this it is killed, with its process group.
    pub time_limit: Duration,
    /// Its standard input, which is otherwise empty.
    pub input: Option<String>,
    pub attachment: Option<Attachment>,
}

/// A private, executable file that exists while the command runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub contents: Contents,
    /// The system's temporary directory if `None`.
    pub directory: Option<PathBuf>,
    pub suffix: String,
    pub owner: Option<u32>,
}

impl Attachment {
    /// The environment variable that holds its path.
    pub const VARIABLE: &str = "PLIMSOLL_FILE";
}

impl Command {
    /// What [`Self::new`] allows.
    pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(600);

    /// The program is looked up in `PATH`.
    pub fn new<S: Into<String>>(
        program: impl Into<String>,
        arguments: impl IntoIterator<Item = S>,
    ) -> Self {
        Self {
            program: program.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            environment: Vec::new(),
            directory: None,
            time_limit: Self::DEFAULT_TIME_LIMIT,
            input: None,
            attachment: None,
        }
    }

    /// For a line that is meant for `/bin/sh`.
    pub fn shell(line: &str) -> Self {
        Self::new("/bin/sh", ["-c", line])
    }
}

/// How a command ended. Of a long output, only the end is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandOutput {
    /// The negated signal number if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// The `changes` of Salt's `cmd.run`.
    pub fn as_changes(&self) -> Map<String, Value> {
        let mut changes = Map::new();
        changes.insert("retcode".into(), self.code.into());
        changes.insert("stdout".into(), self.stdout.trim_end().into());
        changes.insert("stderr".into(), self.stderr.trim_end().into());
        changes
    }

    /// The output, or a failure that quotes the end of the program's complaint.
    pub fn or_failure(self, reason: Reason, action: &str, object: &str) -> Result<String, Failure> {
        if self.code == 0 {
            return Ok(self.stdout);
        }

        let complaint = match self.stderr.trim() {
            "" => self.stdout.trim(),
            stderr => stderr,
        };
        let lines: Vec<&str> = complaint.lines().collect();
        let last = &lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..];

        let cause = format!("exit code {}: {}", self.code, last.join("\n"));
        Err(Failure::cannot(reason, action, object, cause))
    }
}
