//! Something wrong with a node's configuration: where it is, and how to mend it.

use std::path::PathBuf;

use serde::Serialize;

use super::effective::Origin;
use crate::{Failure, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A program will not start, or will not run pods as it should.
    Error,
    Warning,
}

impl Severity {
    pub(super) fn error_if(certain: bool) -> Self {
        if certain { Self::Error } else { Self::Warning }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Reason,
    pub file: PathBuf,
    pub line: Option<usize>,
    pub message: String,
    pub fix: String,
}

impl Finding {
    pub(super) fn error(
        code: Reason,
        at: &Origin,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let (file, line) = (at.file.clone(), at.line);
        Self {
            severity: Severity::Error,
            code,
            file,
            line,
            message: message.into(),
            fix: fix.into(),
        }
    }

    pub(super) fn warning(
        code: Reason,
        at: &Origin,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self::error(code, at, message, fix).only_if(false)
    }

    /// Stays an error only if the failure is certain.
    pub(super) fn only_if(self, certain: bool) -> Self {
        Self {
            severity: Severity::error_if(certain),
            ..self
        }
    }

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
        Self::new(
            finding.code.clone(),
            format!("{}: {}; {}", finding.place(), finding.message, finding.fix),
        )
    }
}
