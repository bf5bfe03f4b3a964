//! `plimsoll group`: show a node group, resize it, replace a member, or serve it to cluster-autoscaler.

mod replace;
mod resize;
mod serve;
mod show;
mod target;
mod unfence;
mod workload;

use std::time::Duration;

use clap::Subcommand;

use crate::config::GlobalArgs;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};

#[derive(Subcommand)]
pub enum Command {
    /// Show a node group's members, and how many more fit
    Show(show::Arguments),
    /// Resize a node group, if the result fits
    Resize(resize::Arguments),
    /// Add a member, and once that works, remove this one; with --kubeconfig it is drained first
    Replace(replace::Arguments),
    /// Run the controller, and serve cluster-autoscaler's externalgrpc provider
    Serve(serve::Arguments),
    /// Give each fenced node group its owner's maximum again
    Unfence(unfence::Arguments),
}

/// Runs one of the `group` commands.
pub fn run(command: &Command, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let policy = global.config(None)?.group;
    policy.check().map_err(CommandError::bad_input)?;

    block_on(async {
        match command {
            Command::Show(arguments) => Box::pin(show::run(arguments, &policy, global)).await,
            Command::Resize(arguments) => Box::pin(resize::run(arguments, &policy, global)).await,
            Command::Replace(arguments) => Box::pin(replace::run(arguments, &policy, global)).await,
            Command::Serve(arguments) => Box::pin(serve::run(arguments, policy, global)).await,
            Command::Unfence(arguments) => Box::pin(unfence::run(arguments, &policy, global)).await,
        }
    })?
}

/// The value of `--wait`, where 0 is no limit.
fn wait(seconds: u64) -> Duration {
    match seconds {
        0 => Duration::MAX,
        seconds => Duration::from_secs(seconds),
    }
}
