//! `plimsoll run`: the agent, or with `--once` a single round of its work.

use clap::Args;
use plimsoll_core::node::Converged;
use plimsoll_core::status;
use plimsoll_core::{Failure, Reason};
use serde_json::{Value, json};

use crate::bundle;
use crate::capacity::{self, Survey};
use crate::cli::{Common, Exit, Stop};
use crate::config::Config;
use crate::daemon::heat::once::Visit;
use crate::pass::Target;
use crate::profile::{self, Consent};
use crate::summary;
use crate::tree::{self, TreeArgs};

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

pub fn run(arguments: &Arguments, common: &Common) -> Result<Exit, Stop> {
    let target = &arguments.target;
    if !arguments.once {
        if arguments.consent.drained || arguments.consent.retry {
            let message = "--drained and --retry are consent for one pass; add --once, or use `plimsoll apply`";
            return Err(Stop::bad_input(Failure::new(Reason::BadUsage, message)));
        }
        return crate::daemon::serve(target, common);
    }
    let config = common.config(target.root())?;
    // Trouble with Heat is no reason to leave the node unconverged.
    let visit = Visit::begin(target, common, &config);
    let round = round(arguments, common, config);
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
    common.print(&document, |_| table);
    Ok(exit)
}

struct Round {
    document: Value,
    table: String,
    exit: Exit,
}

fn round(arguments: &Arguments, common: &Common, config: Config) -> Result<Round, Stop> {
    let target = &arguments.target;
    let config = &bundle::laid_over(config, &common.state(target.root()))?;
    // Bad expectations are bad input, so they must show before anything is changed.
    measure(target, common, config).map_err(Stop::bad_input)?;
    let (parts, generations): (Vec<Converged>, Vec<String>) =
        converge(arguments, common, config)?.into_iter().unzip();
    let capacity = measure(target, common, config).map_err(Stop::failed)?;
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
    common: &Common,
    config: &Config,
) -> Result<Vec<(Converged, String)>, Stop> {
    let Arguments {
        target, consent, ..
    } = arguments;
    let input = arguments.tree.input(target, common, config, *consent)?;
    let compiled = input
        .map(|input| plimsoll_salt::compile(input, &[], &tree::onlooker(target, common)))
        .transpose();
    let compiled = compiled
        .map_err(|errors| Stop::bad_input(Failure::new(Reason::InvalidTree, errors.join("\n"))))?;
    let mut parts = Vec::new();
    if compiled.is_none() || config.bundle.brought_profile {
        let declared = profile::declared(target, common, config)?;
        parts.push((
            profile::converge(&declared, target, common, config, *consent)?,
            profile::generation(&declared),
        ));
    }
    if let Some(compiled) = compiled {
        parts.push((
            tree::converge(&compiled, target, common)?,
            compiled.generation,
        ));
    }
    Ok(parts)
}

/// A kubelet configuration that cannot be read is the pass's to report, and leaves the kubelet's defaults here.
fn measure(target: &Target, common: &Common, config: &Config) -> Result<capacity::Report, Failure> {
    let (sysroot, root) = (target.sysroot.as_deref(), target.root());
    let mut report = Survey::begin(sysroot, root, None)
        .and_then(|survey| survey.report())
        .or_else(|unreadable| {
            let mut report = capacity::Report::new(Survey::measure(sysroot, root)?, &Value::Null)?;
            report.findings.push(unreadable);
            Ok::<_, Failure>(report)
        })?;
    report.judge(&config.capacity, &common.state(root), sysroot)?;
    Ok(report)
}
