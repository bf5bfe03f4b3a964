//! The flags that several commands share. The structs have plain comments, since clap would show a
//! doc comment as the help text of each command that uses them.

use std::path::{Path, PathBuf};

use clap::Args;
use plimsoll_core::node::RebootConsent;
use plimsoll_host::machine::Host;
use plimsoll_host::place_under;
use plimsoll_host::state::StateDir;

use super::Config;
use crate::exit::CommandError;
use crate::output::OutputFormat;

const CONFIG_FILE: &str = "etc/plimsoll/plimsoll.toml";
const STATE_DIRECTORY: &str = "var/lib/plimsoll";

// Accepted by every command.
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

// The machine that a pass works on.
#[derive(Args, Clone, Debug)]
pub struct TargetArgs {
    /// Manage this directory as an offline root: write files and enable units, but run nothing
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Measure a captured proc/ and sys/ instead of this machine's
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
    /// Show what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
}

// What a person allows for one pass.
#[derive(Args, Clone, Copy, Debug, Default)]
pub struct ConsentArgs {
    /// The node is drained: allow the changes that would stop or strand what runs on it
    #[arg(long)]
    pub drained: bool,
    /// Allow a reboot, to try other kernel arguments or because the system requires one
    #[arg(long)]
    pub reboot: bool,
    /// Try a profile again that was rolled back
    #[arg(long)]
    pub retry: bool,
    // Set for the agent's own passes, in which nobody has allowed anything.
    #[arg(skip)]
    pub unattended: bool,
    // Set for the agent's trial of a bundle, which is a dry run but for fetching its programs.
    #[arg(skip)]
    pub may_stage: bool,
    // Set if `drained` and `reboot` are the controller's word, and not a person's.
    #[arg(skip)]
    pub is_granted: bool,
}

impl ConsentArgs {
    /// Who has allowed a reboot, if anyone has.
    pub fn reboot(self) -> RebootConsent {
        match (self.reboot, self.is_granted) {
            (false, _) => RebootConsent::None,
            (true, false) => RebootConsent::Operator,
            (true, true) => RebootConsent::Grant,
        }
    }
}

impl GlobalArgs {
    /// Reads the configuration. `root` is the value of `--root`, for the commands that have it.
    pub fn config(&self, root: Option<&Path>) -> Result<Config, CommandError> {
        let loaded = match (&self.config, root) {
            (Some(named), _) => Config::read(named),
            (None, Some(root)) => Config::read_if_present(&place_under(root, CONFIG_FILE.as_ref())),
            (None, None) => Config::read_if_present(&Path::new("/").join(CONFIG_FILE)),
        };
        loaded.map_err(CommandError::bad_input)
    }

    /// The state directory, which need not exist yet.
    pub fn state(&self, root: Option<&Path>) -> StateDir {
        match (&self.state_dir, root) {
            (Some(named), _) => StateDir::new(named),
            (None, Some(root)) => StateDir::under(root, STATE_DIRECTORY.as_ref()),
            (None, None) => StateDir::new(Path::new("/").join(STATE_DIRECTORY)),
        }
    }

    /// The machine, or the offline root, with its state directory.
    pub fn host(&self, root: Option<&Path>) -> Host {
        Host::new(root, self.state(root))
    }
}

impl TargetArgs {
    /// The offline root, or `None` for this machine.
    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    /// The captured `proc/` and `sys/`, or `None` for this machine's.
    pub fn sysroot(&self) -> Option<&Path> {
        self.sysroot.as_deref()
    }
}
