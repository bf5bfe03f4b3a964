//! What every command shares: the common flags, the exit codes and the way that results are printed.

use std::path::{Path, PathBuf};

use clap::Args;
use plimsoll_host::machine::place_under;
use plimsoll_host::state::StateDir;

use super::Config;
use crate::exit::CommandError;
use crate::output::OutputFormat;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Common options")]
pub struct GlobalArgs {
    /// Configuration file [default: etc/plimsoll/plimsoll.toml under the root, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where records are kept [default: var/lib/plimsoll under the root]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// How to print the result
    #[arg(long, global = true, value_enum, default_value = "table")]
    pub output: OutputFormat,
}

impl GlobalArgs {
    /// `root` is the value of `--root`, for the commands that have it.
    pub fn config(&self, root: Option<&Path>) -> Result<Config, CommandError> {
        let loaded = match &self.config {
            Some(named) => Config::read(named),
            None => Config::read_if_present(&under(root, "etc/plimsoll/plimsoll.toml")),
        };
        loaded.map_err(CommandError::bad_input)
    }

    pub fn state(&self, root: Option<&Path>) -> StateDir {
        match (&self.state_dir, root) {
            (Some(named), _) => StateDir::new(named),
            (None, Some(root)) => StateDir::under(root, Path::new("var/lib/plimsoll")),
            (None, None) => StateDir::new("/var/lib/plimsoll"),
        }
    }
}

fn under(root: Option<&Path>, relative: &str) -> PathBuf {
    root.map_or_else(
        || Path::new("/").join(relative),
        |root| place_under(root, relative.as_ref()),
    )
}
