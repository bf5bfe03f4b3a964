//! Turns results into text: tables, JSON, Prometheus' format, progress and the log.
//! A command's one document goes to stdout; everything else goes to stderr.

pub mod agent_metrics;
pub mod capacity;
pub mod logging;
pub mod progress;
pub mod prometheus;
pub mod salt_json;
pub mod summary;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;

use clap::ValueEnum;
use plimsoll_core::status::PassReport;
use plimsoll_core::{Failure, Reason, text};
use serde::Serialize;

use crate::exit::Exit;

/// Why some of the output was lost.
static LOSS: OnceLock<Failure> = OnceLock::new();

/// The value of `--output`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Table,
    Json,
    /// For `capacity` only
    Prometheus,
}

impl OutputFormat {
    /// Prints the command's one document, as JSON or as the text that `table` makes of it.
    pub fn print<T: Serialize>(self, document: &T, table: impl FnOnce(&T) -> String) {
        match self {
            Self::Json => print_line(&serde_json::to_string_pretty(document).unwrap_or_default()),
            Self::Table | Self::Prometheus => print_line(&text::printable(&table(document))),
        }
    }
}

/// Prints a pass as `apply` and `rollback` do, and gives its exit code.
pub fn print_pass(report: &PassReport, format: OutputFormat) -> Exit {
    // A large tree's JSON takes time to build, so only the form that was asked for is.
    if format == OutputFormat::Json {
        let document = salt_json::local(salt_json::states(&report.states));
        format.print(&document, |_| String::new());
    } else {
        print_line(&text::printable(&summary::render(&report.states)));
    }
    Exit::of_pass(report)
}

/// A failure is kept for [`loss`], so that the command's work is not left half done. A reader that
/// has gone away (`| head`) has all that it wanted, and is none.
pub fn print_line(text: &str) {
    // `Stdout` itself hides that it is not open for writing.
    let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let line = [text.trim_end(), "\n"].concat();

    if let Err(error) = stdout.and_then(|mut stdout| stdout.write_all(line.as_bytes()))
        && error.kind() != ErrorKind::BrokenPipe
    {
        let failure = Failure::cannot(Reason::WriteFailed, "write", "the output", error);
        let _ = LOSS.set(failure);
    }
}

/// Why some of what was printed is missing, if any is.
pub fn loss() -> Option<&'static Failure> {
    LOSS.get()
}
