//! `plimsoll rollback`: goes back to an earlier generation of this node's profile.

use clap::Args;

use crate::config::{ConsentArgs, DesiredState, GlobalArgs, TargetArgs};
use crate::exit::{CommandError, Exit};
use crate::output;
use crate::pass::{self, Goal, PassRequest};

#[derive(Args, Debug)]
pub struct Arguments {
    /// A good generation's number [default: the one before the current]
    generation: Option<u64>,
    /// The node is drained: allow the changes that would stop or strand what runs on it
    #[arg(long)]
    drained: bool,
    /// Allow a reboot, if that generation has other kernel arguments
    #[arg(long)]
    reboot: bool,
    #[command(flatten)]
    target: TargetArgs,
}

/// The node stays at that generation until its profile changes.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let desired = DesiredState::resolve(global, &arguments.target, None, None)?;
    let request = PassRequest {
        goal: Goal::Rollback(arguments.generation),
        consent: ConsentArgs {
            drained: arguments.drained,
            reboot: arguments.reboot,
            ..ConsentArgs::default()
        },
        order: None,
    };

    let report = pass::run(&desired, request)?;
    Ok(output::print_pass(&report, global.output))
}
