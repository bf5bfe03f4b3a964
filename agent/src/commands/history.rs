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
    let mut entry = json!({
        "number": generation.number,
        "time": generation.time,
        "verdict": generation.verdict,
        "failure": generation.failure,
        "changes": generation.changes,
    });

    // A generation that an earlier release added has none of these.
    for (name, value) in [
        ("name", json!(generation.name)),
        ("settings", json!(generation.settings)),
        ("proof", json!(generation.proof)),
        ("boot_proof", json!(generation.boot_proof)),
        ("repairs", json!(generation.repairs)),
        ("restores", json!(generation.restores)),
    ] {
        if !value.is_null() && value != json!([]) {
            entry[name] = value;
        }
    }
    entry
}

fn table(history: &GenerationHistory) -> String {
    if history.generations.is_empty() {
        return "no profile has been applied to this running node; an offline root keeps no history".into();
    }

    let mut lines = Vec::new();
    for generation in &history.generations {
        lines.push(heading(
            generation,
            history.current == Some(generation.number),
        ));

        for line in details(generation) {
            lines.push(format!("       {line}"));
        }
    }
    lines.join("\n")
}

fn details(generation: &Generation) -> Vec<String> {
    let mut lines = [&generation.settings[..], &generation.changes[..]].concat();

    // A pod that rejected the change is its failure too.
    let failure = generation.failure.as_ref().map(|it| it.message.as_str());
    if let Some(proof) = &generation.proof
        && Some(proof.message.as_str()) != failure
    {
        lines.push(proof.message.clone());
    }
    if let Some(proof) = &generation.boot_proof {
        lines.push(format!("after a boot, {}", proof.message));
    }
    lines.extend(failure.unwrap_or_default().lines().map(String::from));

    for repair in &generation.repairs {
        let what = [&repair.settings[..], &repair.changes[..]].concat();
        lines.push(format!("{:.0} repaired: {}", repair.time, what.join(", ")));
    }
    lines
}

fn heading(generation: &Generation, is_current: bool) -> String {
    let verdict = match generation.verdict {
        GenerationVerdict::Good => "good",
        GenerationVerdict::LeftInPlace => "failed, and left in place",
        GenerationVerdict::RolledBack => "rolled back",
    };

    let mut line = format!("{:<4} {:.0}", generation.number, generation.time);
    if let Some(name) = &generation.name {
        line += &format!("  {name}");
    }
    line += &format!("  {verdict}");
    if let Some(number) = generation.restores {
        line += &format!(", a rollback to {number}");
    }
    if is_current {
        line += "  (current)";
    }
    line
}
