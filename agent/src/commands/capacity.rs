//! `plimsoll capacity`: what this machine has, what the kubelet will offer of it, and what is
//! missing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use plimsoll_core::capacity::{Hardware, Usage, UsageWindow};
use plimsoll_core::node;
use plimsoll_host::capacity::{DeviceProbes, UsageSampler, capture, first_boot};

use crate::capacity::{CapacityReport, CapacitySurvey, OwnNodeClient};
use crate::config::GlobalArgs;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};
use crate::output::{self, OutputFormat};

#[derive(Args, Debug)]
pub struct Arguments {
    /// Read proc/ and sys/ from this captured tree
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Read the node's files under this directory
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// A KubeletConfiguration [default: the node's effective one, else the kubelet's defaults]
    #[arg(long, value_name = "FILE")]
    kubelet_config: Option<PathBuf>,
    /// Ask the API server for this machine's Node, and say where the two disagree
    #[arg(long)]
    compare_node: bool,
    /// Sample usage and pressure once a second for this long
    #[arg(long, value_name = "SECONDS", conflicts_with = "sysroot", value_parser = clap::value_parser!(u8).range(1..=60))]
    usage: Option<u8>,
    /// Save a sysroot there, without serial numbers or addresses, for a bug report
    #[arg(long, value_name = "DIR")]
    capture: Option<PathBuf>,
    /// Expect from now on what the machine has now, in place of what it had at first boot
    #[arg(long)]
    accept_hardware: bool,
    /// Print no report, and fail only if the kubelet has yet to join. `on_shortfall = "block"` runs this
    #[arg(long)]
    before_join: bool,
}

/// Prints the report. Findings alone do not fail it; a verdict of `refused` does.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    // In doubt a kubelet has joined, since such a one must never be kept down.
    if arguments.before_join
        && node::has_joined(&global.host(arguments.root.as_deref())) != Ok(false)
    {
        return Ok(Exit::Holds);
    }
    let report = measure(arguments, global)?;

    let render = match global.output {
        OutputFormat::Prometheus => output::capacity::prometheus,
        OutputFormat::Table | OutputFormat::Json => output::capacity::table,
    };
    if !arguments.before_join {
        global.output.print(&report, render);
    }

    match report.verdict.refusal() {
        Some(refusal) if arguments.before_join => Err(CommandError::failed(refusal)),
        Some(_) => Ok(Exit::Failed),
        None => Ok(Exit::Holds),
    }
}

fn measure(arguments: &Arguments, global: &GlobalArgs) -> Result<CapacityReport, CommandError> {
    let sysroot = arguments.sysroot.as_deref();
    let root = arguments.root.as_deref();
    let config = global.config(root)?;
    let policy = config.capacity;
    let state = global.state(root);

    let survey = CapacitySurvey::begin(sysroot, root, arguments.kubelet_config.as_deref())
        .map_err(CommandError::bad_input)?;
    let mut report = survey.report().map_err(CommandError::bad_input)?;

    if let Some(into) = &arguments.capture {
        capture(survey.paths(), into).map_err(CommandError::bad_input)?;
    }

    // Before the verdict, so that it is reached with the new record.
    if arguments.accept_hardware {
        first_boot::save(&state, sysroot, &report.hardware).map_err(CommandError::failed)?;
    }
    report
        .judge(&policy, &state, sysroot)
        .map_err(CommandError::bad_input)?;

    let mut probes = DeviceProbes::default();
    let found = survey.faults(Some(&report), &state, &mut probes, config.manage);
    report.faults = found.faults;
    report.findings.extend(found.unread);

    if arguments.compare_node {
        let own = OwnNodeClient::find(&policy, &survey.kubelet).map_err(CommandError::bad_input)?;
        let node = block_on(own.read())?.map_err(CommandError::failed)?;
        report.findings.extend(report.disagreements(&node));
    }

    if let Some(seconds) = arguments.usage {
        report.usage = Some(sample_usage(seconds, &report.hardware, root));
    }
    Ok(report)
}

fn sample_usage(seconds: u8, hardware: &Hardware, root: Option<&Path>) -> Usage {
    let mut sampler = UsageSampler::start();
    let mut window = UsageWindow::default();

    for _ in 0..seconds {
        std::thread::sleep(Duration::from_secs(1));
        window.push(sampler.sample(hardware, root));
    }
    window.usage()
}
