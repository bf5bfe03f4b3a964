//! Turns results into text: tables, JSON, Prometheus' format, progress and the log.
//! A command's one document goes to stdout; everything else goes to stderr.

pub mod capacity;
pub mod logging;
pub mod progress;
pub mod prometheus;
pub mod summary;

use std::io::Write;

use clap::ValueEnum;
use plimsoll_core::text;
use serde::Serialize;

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

/// A reader that has gone away (`| head`) is no reason to fail, or to change the exit code.
pub fn print_line(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", text.trim_end());
}
