//! What every command shares: the common flags, the exit codes and the way that results are printed.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::machine::place_under;
use plimsoll_host::state::StateDir;
use serde::Serialize;

use crate::config::Config;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Configuration file [default: etc/plimsoll/plimsoll.toml under the root, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where records are kept [default: var/lib/plimsoll under the root]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// How to print the result
    #[arg(long, global = true, value_enum, default_value = "table")]
    pub output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Table,
    Json,
    /// For `capacity` only
    Prometheus,
}

impl Common {
    /// `root` is the value of `--root`, for the commands that have it.
    pub fn config(&self, root: Option<&Path>) -> Result<Config, Stop> {
        let loaded = match &self.config {
            Some(named) => Config::read(named),
            None => Config::read_if_present(&under(root, "etc/plimsoll/plimsoll.toml")),
        };
        loaded.map_err(Stop::bad_input)
    }

    pub fn state(&self, root: Option<&Path>) -> StateDir {
        match (&self.state_dir, root) {
            (Some(named), _) => StateDir::new(named),
            (None, Some(root)) => StateDir::under(root, Path::new("var/lib/plimsoll")),
            (None, None) => StateDir::new("/var/lib/plimsoll"),
        }
    }

    /// Prints the command's one document on stdout.
    pub fn print<T: Serialize>(&self, document: &T, table: impl FnOnce(&T) -> String) {
        match self.output {
            Output::Json => print_line(&serde_json::to_string_pretty(document).unwrap_or_default()),
            Output::Table | Output::Prometheus => {
                print_line(&plimsoll_core::text::printable(&table(document)))
            }
        }
    }
}

fn under(root: Option<&Path>, relative: &str) -> PathBuf {
    root.map_or_else(
        || Path::new("/").join(relative),
        |root| place_under(root, relative.as_ref()),
    )
}

/// A reader that has gone away (`| head`) is no reason to fail, or to change the exit code.
pub fn print_line(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", text.trim_end());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Holds = 0,
    /// Nothing was changed.
    BadInput = 1,
    Failed = 2,
    /// Still progressing, or the outcome is unknown.
    Progressing = 3,
}

/// Ends a command without its own document.
#[derive(Debug)]
pub struct Stop {
    pub exit: Exit,
    pub failure: Failure,
}

impl Stop {
    pub fn bad_input(failure: Failure) -> Self {
        Self {
            exit: Exit::BadInput,
            failure,
        }
    }

    pub fn failed(failure: Failure) -> Self {
        Self {
            exit: Exit::Failed,
            failure,
        }
    }
}

/// Runs network code on the process's one thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Stop> {
    block_on_waking(|| (), work)
}

/// `on_waking` is called each time the event loop has slept.
pub fn block_on_waking<T>(on_waking: fn(), work: impl Future<Output = T>) -> Result<T, Stop> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .on_thread_unpark(on_waking)
        .enable_all()
        .build();
    let runtime = runtime.map_err(|error| {
        Stop::failed(Failure::cannot(
            Reason::Internal,
            "start",
            "the event loop",
            error,
        ))
    })?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}
