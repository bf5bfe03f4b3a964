//! `plimsoll capacity`: what this machine has, what the kubelet will offer of it, and what is missing.

mod kubelet_file;
pub mod monitor;
mod own_node;
mod prometheus;
mod report;
mod survey;
mod table;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use plimsoll_core::capacity::{Hardware, Usage, Window};
use plimsoll_host::capacity::{Sampler, capture, first_boot};

use self::own_node::OwnNode;
pub use self::report::Report;
pub use self::survey::Survey;
use crate::config::GlobalArgs;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};
use crate::output::OutputFormat;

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
}

pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let (sysroot, root) = (arguments.sysroot.as_deref(), arguments.root.as_deref());
    let (policy, state) = (global.config(root)?.capacity, global.state(root));
    let survey = Survey::begin(sysroot, root, arguments.kubelet_config.as_deref())
        .map_err(CommandError::bad_input)?;
    let mut report = survey.report().map_err(CommandError::bad_input)?;
    if let Some(into) = &arguments.capture {
        capture(survey.places(), into).map_err(CommandError::bad_input)?;
    }
    if arguments.accept_hardware {
        first_boot::save(&state, sysroot, &report.hardware).map_err(CommandError::failed)?;
    }
    report
        .judge(&policy, &state, sysroot)
        .map_err(CommandError::bad_input)?;
    if arguments.compare_node {
        let own = OwnNode::find(&policy, &survey.kubelet).map_err(CommandError::bad_input)?;
        let node = block_on(own.read())?.map_err(CommandError::failed)?;
        report.findings.extend(report.disagreements(&node));
    }
    report.usage = arguments
        .usage
        .map(|seconds| watch(seconds, &report.hardware, arguments));
    global.output.print(
        &report,
        if global.output == OutputFormat::Prometheus {
            Report::prometheus
        } else {
            Report::table
        },
    );
    Ok(if report.verdict.refusal().is_some() {
        Exit::Failed
    } else {
        Exit::Holds
    })
}

fn watch(seconds: u8, hardware: &Hardware, arguments: &Arguments) -> Usage {
    let (mut sampler, mut window) = (Sampler::start(), Window::default());
    for _ in 0..seconds {
        std::thread::sleep(Duration::from_secs(1));
        window.push(sampler.sample(hardware, arguments.root.as_deref()));
    }
    window.usage()
}
