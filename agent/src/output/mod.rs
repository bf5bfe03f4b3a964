//! Turns results into text: tables, JSON, Prometheus' format, progress and the log.
//! A command's one document goes to stdout; everything else goes to stderr.

pub mod agent_metrics;
pub mod capacity;
pub mod logging;
pub mod progress;
pub mod prometheus;
pub mod salt_json;
pub mod summary;

use std::io::Write;

use clap::ValueEnum;
use plimsoll_core::status::PassReport;
use plimsoll_core::text;
use serde::Serialize;

use crate::exit::Exit;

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

/// A reader that has gone away (`| head`) is no reason to fail, or to change the exit code.
pub fn print_line(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", text.trim_end());
}
