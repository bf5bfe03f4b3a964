//! `plimsoll run`: the agent, or with `--once` a single round of its work.

use clap::Args;
use plimsoll_core::node::Converged;
use plimsoll_core::status;
use plimsoll_core::{Failure, Reason};
use serde_json::{Value, json};

use crate::capacity::{self, Survey};
use crate::commands::bundle;
use crate::config::Config;
use crate::config::GlobalArgs;
use crate::daemon::heat::once::Visit;
use crate::exit::{CommandError, Exit};
use crate::output::summary;
use crate::pass::Target;
use crate::pass::profile::{self, Consent};
use crate::pass::tree::{self, TreeArgs};

#[derive(Args, Debug)]
pub struct Arguments {
    /// Make one pass and exit. Typing this is consent: it needs no `manage = true`
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    tree: TreeArgs,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let target = &arguments.target;
    if !arguments.once {
        if arguments.consent.drained || arguments.consent.retry {
            let message = "--drained and --retry are consent for one pass; add --once, or use `plimsoll apply`";
            return Err(CommandError::bad_input(Failure::new(
                Reason::BadUsage,
                message,
            )));
        }
        return crate::daemon::serve(target, global);
    }
    let config = global.config(target.root())?;
    // Trouble with Heat is no reason to leave the node unconverged.
    let visit = Visit::begin(target, global, &config);
    let round = round(arguments, global, config);
    let told = visit.and_then(|visit| {
        visit.map_or(Ok(()), |visit| match &round {
            Ok(round) => visit.end(&status::Report::from_document(&round.document)),
            Err(stop) => visit.end(&status::Report::broken(stop.failure.clone())),
        })
    });
    let Round {
        mut document,
        table,
        mut exit,
    } = round?;
    if let Err(failure) = told {
        tracing::error!("{failure}");
        (document["error"], exit) = (json!(failure), Exit::Failed);
    }
    global.output.print(&document, |_| table);
    Ok(exit)
}

struct Round {
    document: Value,
    table: String,
    exit: Exit,
}

fn round(
    arguments: &Arguments,
    global: &GlobalArgs,
    config: Config,
) -> Result<Round, CommandError> {
    let target = &arguments.target;
    let config = &bundle::laid_over(config, &global.state(target.root()))?;
    // Bad expectations are bad input, so they must show before anything is changed.
    measure(target, global, config).map_err(CommandError::bad_input)?;
    let (parts, generations): (Vec<Converged>, Vec<String>) =
        converge(arguments, global, config)?.into_iter().unzip();
    let capacity = measure(target, global, config).map_err(CommandError::failed)?;
    let reports = || parts.iter().map(|part| &part.report);
    let failed: usize = reports().map(|report| report.failed()).sum();
    let document = json!({
        "capacity": capacity,
        "states": reports().flat_map(|report| report.states()).collect::<Value>(),
        "changed": reports().map(|report| report.changed()).sum::<usize>(),
        "failed": failed,
        "generation": generations.join("+"),
        "managed": {
            "files": parts.iter().flat_map(|part| &part.files).collect::<Vec<_>>(),
            "units": parts.iter().flat_map(|part| &part.units).collect::<Vec<_>>(),
        },
    });
    let exit = if failed > 0 || capacity.verdict.refusal().is_some() {
        Exit::Failed
    } else {
        Exit::Holds
    };
    let tables: Vec<String> = [capacity.table().trim_end().to_owned()]
        .into_iter()
        .chain(reports().map(summary::render))
        .collect();
    Ok(Round {
        document,
        table: tables.join("\n\n"),
        exit,
    })
}

/// Applies the tree if there is one, else the profile; a bundle may bring both. Each comes with its generation.
fn converge(
    arguments: &Arguments,
    global: &GlobalArgs,
    config: &Config,
) -> Result<Vec<(Converged, String)>, CommandError> {
    let Arguments {
        target, consent, ..
    } = arguments;
    let input = arguments.tree.input(target, global, config, *consent)?;
    let compiled = input
        .map(|input| plimsoll_salt::compile(input, &[], &tree::onlooker(target, global)))
        .transpose();
    let compiled = compiled.map_err(|errors| {
        CommandError::bad_input(Failure::new(Reason::InvalidTree, errors.join("\n")))
    })?;
    let mut parts = Vec::new();
    if compiled.is_none() || config.bundle.brought_profile {
        let declared = profile::declared(target, global, config)?;
        parts.push((
            profile::converge(&declared, target, global, config, *consent)?,
            profile::generation(&declared),
        ));
    }
    if let Some(compiled) = compiled {
        parts.push((
            tree::converge(&compiled, target, global)?,
            compiled.generation,
        ));
    }
    Ok(parts)
}

/// A kubelet configuration that cannot be read is the pass's to report, and leaves the kubelet's defaults here.
fn measure(
    target: &Target,
    global: &GlobalArgs,
    config: &Config,
) -> Result<capacity::Report, Failure> {
    let (sysroot, root) = (target.sysroot.as_deref(), target.root());
    let mut report = Survey::begin(sysroot, root, None)
        .and_then(|survey| survey.report())
        .or_else(|unreadable| {
            let mut report = capacity::Report::new(Survey::measure(sysroot, root)?, &Value::Null)?;
            report.findings.push(unreadable);
            Ok::<_, Failure>(report)
        })?;
    report.judge(&config.capacity, &global.state(root), sysroot)?;
    Ok(report)
}
