//! Something wrong with a node's configuration: where it is, and how to mend it.

use std::path::PathBuf;

use serde::Serialize;

use super::origin::Origin;
use crate::{Failure, Reason};

/// Ordered so that errors sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A program will not start, or will not run pods as it should.
    Error,
    /// The failure is not certain, or a setting is only ignored.
    Warning,
}

/// One entry of `plimsoll check`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Reason,
    pub file: PathBuf,
    pub line: Option<usize>,
    pub message: String,
    /// What to do about it, as an instruction.
    pub fix: String,
    /// The name of the flag that it is about, if any.
    #[serde(skip)]
    pub(super) flag: Option<String>,
}

impl Finding {
    /// Refuses a change, and makes `check` exit 2.
    pub(super) fn error(
        code: Reason,
        at: &Origin,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Error,
            code,
            file: at.file.clone(),
            line: at.line,
            message: message.into(),
            fix: fix.into(),
            flag: at.flag.clone(),
        }
    }

    /// Is reported, and stops nothing.
    pub(super) fn warning(
        code: Reason,
        at: &Origin,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self::error(code, at, message, fix).error_if(false)
    }

    /// An error if the failure is certain, and otherwise a warning.
    pub(super) fn error_if(self, certain: bool) -> Self {
        let severity = if certain {
            Severity::Error
        } else {
            Severity::Warning
        };
        Self { severity, ..self }
    }

    /// As it is if the failure is certain, and otherwise a warning.
    pub(super) fn only_if_certain(self, certain: bool) -> Self {
        let stays_error = certain && self.is_error();
        self.error_if(stays_error)
    }

    /// Otherwise it is a warning.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// `file:line`.
    pub fn place(&self) -> String {
        Origin {
            file: self.file.clone(),
            line: self.line,
            flag: None,
        }
        .to_string()
    }
}

impl From<Finding> for Failure {
    fn from(finding: Finding) -> Self {
        let message = format!("{}: {}; {}", finding.place(), finding.message, finding.fix);
        Self::new(finding.code, message)
    }
}
