//! `plimsoll run`: the agent, or with `--once` a single round of its work.

use clap::Args;
use plimsoll_core::agent::PassMode;
use plimsoll_core::status::{PassReport, PassSummary};
use plimsoll_core::{Failure, Reason};
use serde_json::{Value, json};

use crate::capacity::CapacityReport;
use crate::config::{ConsentArgs, DesiredState, GlobalArgs, TargetArgs, TreeArgs};
use crate::daemon::{self, HeatOnce};
use crate::exit::{CommandError, Exit};
use crate::output::{self, salt_json, summary};
use crate::pass::link::{self, PassMessage, PassOrder};
use crate::pass::{self, Goal, PassRequest};

#[derive(Args, Debug)]
pub struct Arguments {
    /// Make one pass and exit. Typing this is consent: it needs no `manage = true`
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    tree: TreeArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    consent: ConsentArgs,
}

/// Without `--once`, it returns only when the agent is told to stop.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    if arguments.once {
        return run_once(arguments, global);
    }

    if arguments.consent.drained || arguments.consent.reboot || arguments.consent.retry {
        let message = "--drained, --reboot and --retry are consent for one pass; \
                       add --once, or use `plimsoll apply`";
        return Err(CommandError::bad_input(Failure::new(
            Reason::BadUsage,
            message,
        )));
    }
    daemon::serve(&arguments.target, global)
}

/// Makes one pass for the agent that has these arguments, and sends it the report.
pub fn run_for_agent(
    mut arguments: Arguments,
    global: &GlobalArgs,
    order: &PassOrder,
) -> Result<Exit, CommandError> {
    arguments.consent.may_stage = order.bundle_on_trial.is_some() && !arguments.target.dry_run;
    arguments.target.dry_run = order.mode == PassMode::DryRun;
    arguments.consent.reboot = order.mode == PassMode::ApplyWithReboot;
    arguments.consent.drained = order.mode == PassMode::ApplyDrained || arguments.consent.reboot;
    arguments.consent.is_granted = true;

    let (report, result) = match converge(&arguments, global, Some(order)) {
        Ok((report, _)) => (report, Ok(Exit::Holds)),
        Err(error) => (PassReport::broken(error.failure.clone()), Err(error)),
    };
    link::send(&PassMessage::Report(Box::new(report)));
    result
}

fn run_once(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let config = global.config(arguments.target.root())?;

    // Trouble with Heat is no reason to leave the node unconverged.
    let heat = HeatOnce::begin(&arguments.target, global, &config);
    let converged = converge(arguments, global, None);

    let pass_summary = match &converged {
        Ok((report, _)) => report.summary(),
        Err(error) => PassSummary::broken(error.failure.clone()),
    };
    let answered = match heat {
        Ok(Some(heat)) => heat.end(&pass_summary),
        Ok(None) => Ok(()),
        Err(failure) => Err(failure),
    };

    let (report, capacity) = converged?;
    let mut document = document(&report, &capacity);
    let mut exit = Exit::of_pass(&report);
    if let Err(failure) = answered {
        tracing::error!("{failure}");
        document["error"] = json!(failure);
        exit = Exit::Failed;
    }

    global
        .output
        .print(&document, |_| table(&report, &capacity));
    Ok(exit)
}

fn converge(
    arguments: &Arguments,
    global: &GlobalArgs,
    order: Option<&PassOrder>,
) -> Result<(PassReport, CapacityReport), CommandError> {
    let on_trial = order.and_then(|order| order.bundle_on_trial);
    let desired =
        DesiredState::resolve(global, &arguments.target, Some(&arguments.tree), on_trial)?;

    let request = PassRequest {
        goal: Goal::Everything,
        consent: ConsentArgs {
            unattended: true,
            may_stage: arguments.consent.may_stage && desired.config.manage,
            ..arguments.consent
        },
        order,
    };
    pass::run_measured(&desired, request)
}

fn document(report: &PassReport, capacity: &CapacityReport) -> Value {
    json!({
        "capacity": capacity,
        "states": salt_json::states(&report.states),
        "changed": report.states.changed(),
        "failed": report.states.failed(),
        "generation": report.generation,
        "managed": report.managed,
    })
}

fn table(report: &PassReport, capacity: &CapacityReport) -> String {
    format!(
        "{}\n\n{}",
        output::capacity::table(capacity).trim_end(),
        summary::render(&report.states)
    )
}
