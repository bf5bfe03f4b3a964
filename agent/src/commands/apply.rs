//! `plimsoll apply`: one pass of a Salt tree, or of the profile, reported as salt-call would.

use std::mem::ManuallyDrop;

use clap::Args;
use plimsoll_core::engine::Report;
use plimsoll_core::{Failure, Reason};
use serde_json::{Map, Value};

use crate::config::GlobalArgs;
use crate::exit::{CommandError, Exit};
use crate::output::summary;
use crate::pass::profile::{self, Consent};
use crate::pass::tree::{self, TreeArgs};
use crate::pass::{Target, exit_for};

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
    target: Target,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let Arguments {
        names,
        target,
        consent,
        ..
    } = arguments;
    let config = &crate::commands::bundle::laid_over(
        global.config(target.root())?,
        &global.state(target.root()),
    )?;
    let Some(input) = arguments.tree.input(target, global, config, *consent)? else {
        if !names.is_empty() || arguments.low_state {
            return Err(CommandError::bad_input(Failure::new(
                Reason::BadUsage,
                "there is no Salt tree; give --file-root",
            )));
        }
        let declared = profile::declared(target, global, config)?;
        return Ok(report(
            &profile::converge(&declared, target, global, config, *consent)?.report,
            global,
        ));
    };
    let onlooker = tree::onlooker(target, global);
    if arguments.low_state {
        return Ok(match plimsoll_salt::low_state(input, names, &onlooker) {
            Ok(states) => {
                global.output.print(&local(states), |document| {
                    format!("{:#}", document["local"])
                });
                Exit::Holds
            }
            Err(errors) => refuse(errors, global),
        });
    }
    // The process is about to end, so freeing the states one by one would only take time.
    Ok(
        match plimsoll_salt::compile(input, names, &onlooker).map(ManuallyDrop::new) {
            Ok(compiled) => report(&tree::converge(&compiled, target, global)?.report, global),
            Err(errors) => refuse(errors, global),
        },
    )
}

fn local(contents: impl Into<Value>) -> Value {
    Map::from_iter([("local".to_owned(), contents.into())]).into()
}

fn report(report: &Report, global: &GlobalArgs) -> Exit {
    global
        .output
        .print(&local(report.states()), |_| summary::render(report));
    exit_for(report)
}

fn refuse(errors: Vec<String>, global: &GlobalArgs) -> Exit {
    let table = format!(
        "{}\nnothing was changed, because the tree does not compile",
        errors.join("\n")
    );
    global.output.print(&local(errors), |_| table);
    Exit::BadInput
}
