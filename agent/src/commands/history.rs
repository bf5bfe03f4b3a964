//! `plimsoll history` and `plimsoll rollback`: the generations of this node's profile.

use std::path::PathBuf;

use clap::Args;
use plimsoll_core::Reason;
use plimsoll_core::node::{self, Generation, History, Scope, Verdict};
use plimsoll_host::machine::Host;
use serde_json::{Value, json};

use crate::config::GlobalArgs;
use crate::exit::{CommandError, Exit};
use crate::output::summary;
use crate::pass::profile::{self, Consent, Setup};
use crate::pass::{Target, exit_for};

#[derive(Args, Debug)]
pub struct HistoryArguments {
    /// Read the state directory under this root
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

#[derive(Args, Debug)]
pub struct RollbackArguments {
    /// A good generation's number [default: the one before the current]
    generation: Option<u64>,
    /// The node is drained: allow the changes that would stop or strand what runs on it
    #[arg(long)]
    drained: bool,
    #[command(flatten)]
    target: Target,
}

/// `generations` leaves out the profiles themselves, which can hold a token.
pub fn document(history: &History) -> Value {
    let entry = |generation: &Generation| {
        let Generation {
            number,
            time,
            verdict,
            failure,
            changes,
            ..
        } = generation;
        json!({"number": number, "time": time, "verdict": verdict, "failure": failure, "changes": changes})
    };
    json!({"current": history.current, "generations": history.generations.iter().map(entry).collect::<Vec<_>>()})
}

pub fn show(arguments: &HistoryArguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let root = arguments.root.as_deref();
    let history =
        History::load(&Host::new(root, global.state(root))).map_err(CommandError::failed)?;
    global
        .output
        .print(&document(&history), |_| table(&history));
    Ok(Exit::Holds)
}

fn table(history: &History) -> String {
    let mut lines = Vec::new();
    for generation in &history.generations {
        let verdict = match generation.verdict {
            Verdict::Good => "good",
            Verdict::LeftInPlace => "failed, and left in place",
            Verdict::RolledBack => "rolled back",
        };
        let current = if history.current == Some(generation.number) {
            "  (current)"
        } else {
            ""
        };
        lines.push(format!(
            "{:<4} {:.0}  {verdict}{current}",
            generation.number, generation.time
        ));
        let cause = generation
            .failure
            .iter()
            .flat_map(|failure| failure.message.lines());
        lines.extend(
            generation
                .changes
                .iter()
                .map(String::as_str)
                .chain(cause)
                .map(|line| format!("       {line}")),
        );
    }
    if lines.is_empty() {
        "no profile has been applied to this running node".into()
    } else {
        lines.join("\n")
    }
}

pub fn roll_back(arguments: &RollbackArguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let RollbackArguments {
        generation,
        drained,
        target,
    } = arguments;
    let config = crate::commands::bundle::laid_over(
        global.config(target.root())?,
        &global.state(target.root()),
    )?;
    let declared = profile::declared(target, global, &config)?;
    let setup = Setup::new(
        target.root(),
        target.sysroot.as_deref(),
        &config,
        Consent {
            drained: *drained,
            retry: false,
        },
    )?;
    let mut pass = target.begin(global)?;
    let done = match node::roll_back(
        &mut pass.host,
        &declared,
        *generation,
        setup.options(Scope::Node, pass.mode),
    ) {
        Err(failure) if failure.reason == Reason::NoSuchGeneration => {
            return Err(CommandError::bad_input(failure));
        }
        result => profile::finish(result)?,
    };
    global
        .output
        .print(&json!({"local": done.report.states()}), |_| {
            summary::render(&done.report)
        });
    Ok(exit_for(&done.report))
}
