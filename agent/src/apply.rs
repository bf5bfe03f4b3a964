//! `plimsoll apply`: one pass of a Salt tree, or of the profile, reported as salt-call would.

use std::mem::ManuallyDrop;

use clap::Args;
use plimsoll_core::engine::Report;
use plimsoll_core::{Failure, Reason};
use serde_json::{Map, Value};

use crate::cli::{Common, Exit, Stop};
use crate::pass::{Target, exit_for};
use crate::profile::{self, Consent};
use crate::summary;
use crate::tree::{self, TreeArgs};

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

pub fn run(arguments: &Arguments, common: &Common) -> Result<Exit, Stop> {
    let Arguments {
        names,
        target,
        consent,
        ..
    } = arguments;
    let config =
        &crate::bundle::laid_over(common.config(target.root())?, &common.state(target.root()))?;
    let Some(input) = arguments.tree.input(target, common, config, *consent)? else {
        if !names.is_empty() || arguments.low_state {
            return Err(Stop::bad_input(Failure::new(
                Reason::BadUsage,
                "there is no Salt tree; give --file-root",
            )));
        }
        let declared = profile::declared(target, common, config)?;
        return Ok(report(
            &profile::converge(&declared, target, common, config, *consent)?.report,
            common,
        ));
    };
    let onlooker = tree::onlooker(target, common);
    if arguments.low_state {
        return Ok(match plimsoll_salt::low_state(input, names, &onlooker) {
            Ok(states) => {
                common.print(&local(states), |document| {
                    format!("{:#}", document["local"])
                });
                Exit::Holds
            }
            Err(errors) => refuse(errors, common),
        });
    }
    // The process is about to end, so freeing the states one by one would only take time.
    Ok(
        match plimsoll_salt::compile(input, names, &onlooker).map(ManuallyDrop::new) {
            Ok(compiled) => report(&tree::converge(&compiled, target, common)?.report, common),
            Err(errors) => refuse(errors, common),
        },
    )
}

fn local(contents: impl Into<Value>) -> Value {
    Map::from_iter([("local".to_owned(), contents.into())]).into()
}

fn report(report: &Report, common: &Common) -> Exit {
    common.print(&local(report.states()), |_| summary::render(report));
    exit_for(report)
}

fn refuse(errors: Vec<String>, common: &Common) -> Exit {
    let table = format!(
        "{}\nnothing was changed, because the tree does not compile",
        errors.join("\n")
    );
    common.print(&local(errors), |_| table);
    Exit::BadInput
}
