//! The command line: parses it, runs one command, and turns the result into an exit code.

// The configuration is the same for every build, so some of it goes unread where a part is left out.
#![cfg_attr(
    not(all(feature = "controller", feature = "salt")),
    allow(dead_code, unused_imports)
)]

mod capacity;
mod commands;
mod config;
#[cfg(feature = "controller")]
mod controller;
mod daemon;
mod event_loop;
mod exit;
mod output;
mod pass;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use plimsoll_core::{Failure, Reason, text};
use serde_json::json;

use crate::commands::{
    adopt, apply, bundle, check, explain, history, pause, rollback, run, status,
};
use crate::config::GlobalArgs;
use crate::exit::{CommandError, Exit};
use crate::output::{OutputFormat, logging};
use crate::pass::link::PassOrder;

/// A pass makes many short-lived values. The static C library spreads them over more pages, and
/// grows them slowly.
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

#[derive(Parser)]
#[command(name = "plimsoll", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Be the agent: measure this node, keep it as declared, and answer Heat
    Run(run::Arguments),
    /// Make one pass of a Salt tree, or of the profile
    Apply(apply::Arguments),
    /// Print a profile that spells out this node's present settings
    Adopt(adopt::Arguments),
    /// Say whether the kubelet and the runtime will start, and agree
    Check(check::Arguments),
    /// Show where a setting of the kubelet or the runtime comes from, or what a reason code means
    Explain(explain::Arguments),
    /// List the generations of this node's profile
    History(history::Arguments),
    /// Go back to an earlier generation, and stay there until the profile changes
    Rollback(rollback::Arguments),
    /// Show what this machine has, and what the kubelet will offer of it
    Capacity(commands::capacity::Arguments),
    /// Ask the agent whether the node is available, progressing or failing
    Status(status::Arguments),
    /// Keep the agent from changing anything, for hands-on work
    Pause(pause::PauseArguments),
    /// End a pause early
    Resume(pause::ResumeArguments),
    /// Pack a profile, Salt trees and pillar into one file, for minisign to sign
    Bundle(bundle::Arguments),
    /// Watch or pace the rollout of a change to many nodes
    #[cfg(feature = "controller")]
    Fleet(commands::fleet::Arguments),
    /// Show, resize or autoscale a Magnum node group
    #[cfg(feature = "controller")]
    #[command(subcommand)]
    Group(commands::group::Command),
    #[cfg(not(feature = "controller"))]
    #[command(hide = true, alias = "fleet", disable_help_flag = true)]
    Group(commands::without_controller::Arguments),
    /// Write the man pages, the completions, the example configuration and its schema, as under /usr/share
    #[cfg(feature = "manual")]
    #[command(hide = true)]
    Manual { directory: std::path::PathBuf },
}

fn main() -> ExitCode {
    let exit = match PassOrder::receive() {
        Ok(None) => run_command(),
        Ok(Some(order)) => run_pass_for_agent(&order).unwrap_or_else(|error| report(&error, false)),
        Err(failure) => report(&CommandError::bad_input(failure), false),
    };
    ExitCode::from(with_lost_output(exit) as u8)
}

/// A command whose output was lost has failed. Any other exit code than 0 says more, and stays.
fn with_lost_output(exit: Exit) -> Exit {
    let Some(failure) = output::loss() else {
        return exit;
    };

    let failed = report(&CommandError::failed(failure.clone()), false);
    if exit == Exit::Holds { failed } else { exit }
}

fn run_command() -> Exit {
    let Arguments { command, global } =
        match Arguments::try_parse_from(std::env::args_os().collect::<Vec<_>>()) {
            Ok(arguments) => arguments,
            Err(error) => return report_usage(&error),
        };

    logging::start(std::env::var(logging::LEVEL_VARIABLE).ok().as_deref());
    dispatch(command, &global).unwrap_or_else(|error| {
        report(
            &error,
            global.output == OutputFormat::Json || asks_for_json(),
        )
    })
}

fn run_pass_for_agent(order: &PassOrder) -> Result<Exit, CommandError> {
    logging::start(order.log_level.as_deref());

    match Arguments::try_parse_from(order.agent_arguments.clone()) {
        Ok(Arguments {
            command: Command::Run(arguments),
            global,
        }) => run::run_for_agent(arguments, &global, order),
        _ => {
            let message = "only the agent may start a pass in this way; use `plimsoll run --once`";
            Err(CommandError::bad_input(Failure::new(
                Reason::BadUsage,
                message,
            )))
        }
    }
}

fn dispatch(command: Command, global: &GlobalArgs) -> Result<Exit, CommandError> {
    match command {
        Command::Run(arguments) => run::run(&arguments, global),
        Command::Apply(arguments) => apply::run(&arguments, global),
        Command::Adopt(arguments) => adopt::run(&arguments, global),
        Command::Check(arguments) => check::run(&arguments, global),
        Command::Explain(arguments) => explain::run(&arguments, global),
        Command::History(arguments) => history::run(&arguments, global),
        Command::Rollback(arguments) => rollback::run(&arguments, global),
        Command::Capacity(arguments) => commands::capacity::run(&arguments, global),
        Command::Status(arguments) => status::run(&arguments, global),
        Command::Pause(arguments) => pause::pause(&arguments, global),
        Command::Resume(arguments) => pause::resume(&arguments, global),
        Command::Bundle(arguments) => bundle::run(&arguments, global),
        #[cfg(feature = "controller")]
        Command::Fleet(arguments) => commands::fleet::run(&arguments, global),
        #[cfg(feature = "controller")]
        Command::Group(command) => commands::group::run(&command, global),
        #[cfg(not(feature = "controller"))]
        Command::Group(_) => Err(commands::without_controller::refusal()),
        #[cfg(feature = "manual")]
        Command::Manual { directory } => {
            commands::manual::run(&directory, &<Arguments as clap::CommandFactory>::command())
        }
    }
}

/// clap treats `--help` and `--version` as errors too.
fn report_usage(error: &clap::Error) -> Exit {
    let text = error.to_string();
    if !error.use_stderr() {
        output::print_line(&text);
        return Exit::Holds;
    }

    let message = text.trim_start_matches("error: ").trim_end();
    report(
        &CommandError::bad_input(Failure::new(Reason::BadUsage, message)),
        asks_for_json(),
    )
}

fn report(error: &CommandError, as_json: bool) -> Exit {
    if as_json {
        output::print_line(&json!({"error": error.failure}).to_string());
    }
    let _ = writeln!(
        std::io::stderr(),
        "plimsoll: {}",
        text::printable(&error.failure.message)
    );
    error.exit
}

/// For a command line that did not parse, or whose command this build lacks.
fn asks_for_json() -> bool {
    let words: Vec<_> = std::env::args_os().collect();
    words.iter().any(|word| word == "--output=json")
        || words.windows(2).any(|pair| pair == ["--output", "json"])
}
