//! How a command ends: its exit code and, if it has no document to print, the error.

use plimsoll_core::Failure;
use plimsoll_core::status::PassReport;

/// The exit codes, which are the same for every command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Holds = 0,
    /// Nothing was changed.
    BadInput = 1,
    Failed = 2,
    /// Still progressing, or the outcome is unknown.
    Progressing = 3,
}

impl Exit {
    /// A dry run that leaves changes pending still holds.
    pub fn of_pass(report: &PassReport) -> Self {
        if report.states.failed() > 0 || report.error.is_some() {
            Self::Failed
        } else if report.is_rebooting {
            Self::Progressing
        } else {
            Self::Holds
        }
    }
}

/// Ends a command without its own document.
#[derive(Debug)]
pub struct CommandError {
    pub exit: Exit,
    pub failure: Failure,
}

impl CommandError {
    /// The usage or the input is wrong, and nothing was changed.
    pub fn bad_input(failure: Failure) -> Self {
        Self {
            exit: Exit::BadInput,
            failure,
        }
    }

    /// The input was good, and the work failed or was refused.
    pub fn failed(failure: Failure) -> Self {
        Self {
            exit: Exit::Failed,
            failure,
        }
    }
}
