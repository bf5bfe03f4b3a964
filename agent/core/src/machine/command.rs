//! A program to run, and how it ended. Arguments are passed as they are: no shell reads them.

use std::path::PathBuf;
use std::time::Duration;

use super::Contents;
use crate::resource::Changes;
use crate::{Failure, Reason};

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub program: String,
    pub arguments: Vec<String>,
    /// Added to plimsoll's own.
    pub environment: Vec<(String, String)>,
    pub directory: Option<PathBuf>,
    pub time_limit: Duration,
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
    pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(600);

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

    pub fn shell(line: &str) -> Self {
        Self::new("/bin/sh", ["-c", line])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finished {
    /// The negated signal number if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn as_changes(&self) -> Changes {
        let (stdout, stderr) = (self.stdout.trim_end().into(), self.stderr.trim_end().into());
        Changes::from_iter([
            ("retcode".into(), self.code.into()),
            ("stdout".into(), stdout),
            ("stderr".into(), stderr),
        ])
    }

    /// The output, or a failure that quotes the end of the program's complaint.
    pub fn or_failure(self, reason: Reason, action: &str, object: &str) -> Result<String, Failure> {
        if self.code == 0 {
            return Ok(self.stdout);
        }
        let said = if self.stderr.trim().is_empty() {
            &self.stdout
        } else {
            &self.stderr
        };
        let lines: Vec<&str> = said.trim().lines().collect();
        let last = lines[lines.len().saturating_sub(5)..].join("\n");
        Err(Failure::cannot(
            reason,
            action,
            object,
            format!("exit code {}: {last}", self.code),
        ))
    }
}
