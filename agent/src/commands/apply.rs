//! `plimsoll apply`: one pass of a Salt tree, or of the profile, reported as salt-call would.

use clap::Args;
use serde_json::Value;

use crate::config::{ConsentArgs, DesiredState, GlobalArgs, TargetArgs, TreeArgs};
use crate::exit::{CommandError, Exit};
use crate::output::{self, OutputFormat, salt_json};
use crate::pass::{self, Goal, PassError, PassRequest};

#[derive(Args, Debug)]
pub struct Arguments {
    /// SLS files to apply, such as `kube.node` [default: those of top.sls]
    #[arg(value_name = "SLS")]
    names: Vec<String>,
    #[command(flatten)]
    tree: TreeArgs,
    /// Print the tree's states in run order, as Salt's state.show_lowstate does, and apply nothing
    #[arg(long)]
    low_state: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    consent: ConsentArgs,
}

/// With no SLS named, it applies just what the agent would.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let desired = DesiredState::resolve(global, &arguments.target, Some(&arguments.tree), None)?;
    let names = &arguments.names;
    let request = PassRequest {
        goal: if names.is_empty() {
            Goal::Everything
        } else {
            Goal::Sls(names)
        },
        consent: arguments.consent,
        order: None,
    };

    let result = if arguments.low_state {
        pass::low_state(&desired, names, request)
            .map(|states| print_low_state(states, global.output))
    } else {
        pass::run(&desired, request).map(|report| output::print_pass(&report, global.output))
    };

    match result {
        Ok(exit) => Ok(exit),
        Err(PassError::InvalidTree(errors)) => Ok(print_refusal(errors, global.output)),
        Err(PassError::Other(error)) => Err(error),
    }
}

fn print_low_state(states: Vec<Value>, format: OutputFormat) -> Exit {
    format.print(&salt_json::local(states.into()), |document| {
        format!("{:#}", document["local"])
    });
    Exit::Holds
}

fn print_refusal(errors: Vec<String>, format: OutputFormat) -> Exit {
    let table = format!(
        "{}\nnothing was changed, because the tree does not compile",
        errors.join("\n")
    );
    format.print(&salt_json::local(errors.into()), |_| table);
    Exit::BadInput
}
