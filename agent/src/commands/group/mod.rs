//! `plimsoll group`: show a node group, resize it, or serve it to cluster-autoscaler.

mod resize;
mod serve;
mod show;
mod target;

use clap::Subcommand;

use self::target::GroupArguments;
use crate::config::GlobalArgs;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};

#[derive(Subcommand)]
pub enum Command {
    /// Show a node group's members, and how many more fit
    Show(GroupArguments),
    /// Resize a node group, if the result fits
    Resize(resize::Arguments),
    /// Run the controller, and serve cluster-autoscaler's externalgrpc provider
    Serve(serve::Arguments),
}

/// Runs one of the `group` commands.
pub fn run(command: &Command, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let policy = global.config(None)?.group;

    block_on(async {
        match command {
            Command::Show(target) => show::run(target, &policy, global).await,
            Command::Resize(arguments) => Box::pin(resize::run(arguments, &policy, global)).await,
            Command::Serve(arguments) => Box::pin(serve::run(arguments, policy, global)).await,
        }
    })?
}
