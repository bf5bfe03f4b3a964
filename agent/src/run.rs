//! `plimsoll run`: the agent, or with `--once` a single round of its work.

use std::hash::{DefaultHasher, Hash, Hasher};

use clap::Args;
use plimsoll_core::Failure;
use plimsoll_core::node::Converged;
use plimsoll_core::status;
use serde_json::{Value, json};

use crate::bundle;
use crate::capacity::{self, Survey};
use crate::cli::{Common, Exit, Stop};
use crate::config::Config;
use crate::daemon::heat::once::Visit;
use crate::pass::{Target, exit_for};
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
            return Err(Stop::bad_input(Failure::new("BadUsage", message)));
        }
        return crate::daemon::serve(target, common);
    }
    let config = common.config(target.root())?;
    let visit = Visit::begin(target, common, &config).map_err(Stop::failed)?;
    let round = round(arguments, common, config);
    let told = visit.map_or(Ok(()), |visit| {
        visit.end(&match &round {
            Ok(round) => status::Report::from_document(&round.document),
            Err(stop) => status::Report::broken(stop.failure.clone()),
        })
    });
    let Round { mut document, table, mut exit } = round?;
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
    let (done, generation) = converge(arguments, common, config)?;
    let capacity = measure(target, common, config).map_err(Stop::failed)?;
    let document = json!({
        "capacity": capacity,
        "states": done.report.states(),
        "changed": done.report.changed(),
        "failed": done.report.failed(),
        "generation": generation,
        "managed": {"files": done.files, "units": done.units},
    });
    let exit = if capacity.verdict.refusal().is_some() { Exit::Failed } else { exit_for(&done.report) };
    Ok(Round { document, table: format!("{}\n\n{}", capacity.table().trim_end(), summary::render(&done.report)), exit })
}

/// Applies the tree if there is one, or else the profile, and names the generation.
fn converge(arguments: &Arguments, common: &Common, config: &Config) -> Result<(Converged, String), Stop> {
    let Arguments { target, consent, .. } = arguments;
    let Some(input) = arguments.tree.input(target, common, config, *consent)? else {
        let declared = profile::declared(target, common, config)?;
        return Ok((profile::converge(&declared, target, common, config, *consent)?, fingerprint(&json!(declared))));
    };
    let compiled = plimsoll_salt::compile(input, &[], &tree::onlooker(target, common));
    let compiled = compiled.map_err(|errors| Stop::bad_input(Failure::new("InvalidTree", errors.join("\n"))))?;
    Ok((tree::converge(&compiled, target, common)?, compiled.generation))
}

/// A kubelet configuration that cannot be read is the pass's to report, and leaves the kubelet's defaults here.
fn measure(target: &Target, common: &Common, config: &Config) -> Result<capacity::Report, Failure> {
    let (sysroot, root) = (target.sysroot.as_deref(), target.root());
    let mut report = Survey::begin(sysroot, root, None).and_then(|survey| survey.report()).or_else(|unreadable| {
        let mut report = capacity::Report::new(Survey::measure(sysroot, root)?, &Value::Null)?;
        report.findings.push(unreadable);
        Ok::<_, Failure>(report)
    })?;
    report.judge(&config.capacity, &common.state(root), sysroot)?;
    Ok(report)
}

/// A short name for a desired state.
fn fingerprint(desired: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    desired.to_string().hash(&mut hasher);
    format!("{:08x}", hasher.finish() >> 32)
}
