//! `plimsoll history`: the generations of this node's profile.

use std::path::PathBuf;

use clap::Args;
use plimsoll_core::node::{Generation, GenerationHistory, GenerationVerdict};
use serde_json::{Value, json};

use crate::config::GlobalArgs;
use crate::exit::{CommandError, Exit};

#[derive(Args, Debug)]
pub struct Arguments {
    /// Read the state directory under this root
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

/// Only reads.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let history = GenerationHistory::load(&global.host(arguments.root.as_deref()))
        .map_err(CommandError::failed)?;

    let generations: Vec<Value> = history.generations.iter().map(entry).collect();
    let document = json!({"current": history.current, "generations": generations});
    global.output.print(&document, |_| table(&history));
    Ok(Exit::Holds)
}

/// It leaves out the profile itself, which can hold a token.
fn entry(generation: &Generation) -> Value {
    json!({
        "number": generation.number,
        "time": generation.time,
        "verdict": generation.verdict,
        "failure": generation.failure,
        "changes": generation.changes,
    })
}

fn table(history: &GenerationHistory) -> String {
    if history.generations.is_empty() {
        return "no profile has been applied to this running node".into();
    }

    let mut lines = Vec::new();
    for generation in &history.generations {
        lines.push(heading(
            generation,
            history.current == Some(generation.number),
        ));

        let changes = generation.changes.iter().map(String::as_str);
        let cause = generation
            .failure
            .iter()
            .flat_map(|failure| failure.message.lines());
        lines.extend(changes.chain(cause).map(|line| format!("       {line}")));
    }
    lines.join("\n")
}

fn heading(generation: &Generation, is_current: bool) -> String {
    let verdict = match generation.verdict {
        GenerationVerdict::Good => "good",
        GenerationVerdict::LeftInPlace => "failed, and left in place",
        GenerationVerdict::RolledBack => "rolled back",
    };
    let mark = if is_current { "  (current)" } else { "" };
    format!(
        "{:<4} {:.0}  {verdict}{mark}",
        generation.number, generation.time
    )
}
