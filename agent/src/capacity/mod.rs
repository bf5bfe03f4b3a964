//! `plimsoll capacity`: what this machine has, and what the kubelet will offer of it.

mod kubelet_file;
mod table;

use std::path::{Path, PathBuf};

use clap::Args;
use plimsoll_core::Failure;
use plimsoll_core::capacity::{Allocation, Hardware, Resources, Subtraction, allocate};
use plimsoll_host::capacity::Places;
use serde::Serialize;
use serde_json::Value;

use crate::cli::{Common, Exit, Stop};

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
    /// Also save a sysroot there, without serial numbers or addresses, for a bug report
    #[arg(long, value_name = "DIR")]
    capture: Option<PathBuf>,
}

/// The command's document.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub subtractions: Vec<Subtraction>,
    pub hardware: Hardware,
    pub findings: Vec<Failure>,
}

impl Report {
    /// `kubelet` is a KubeletConfiguration; null stands for the kubelet's defaults.
    pub fn new(hardware: Hardware, kubelet: &Value) -> Result<Self, Failure> {
        let Allocation { capacity, allocatable, subtractions, unmet } = allocate(&hardware, kubelet)?;
        Ok(Self { capacity, allocatable, subtractions, hardware, findings: unmet })
    }

    pub fn table(&self) -> String {
        table::render(self)
    }
}

/// Takes the values of `--sysroot` and `--root`.
pub fn measure(sysroot: Option<&Path>, root: Option<&Path>) -> Result<Hardware, Failure> {
    plimsoll_host::capacity::measure(Places { sysroot, root, ..Places::default() })
}

pub fn run(arguments: &Arguments, common: &Common) -> Result<Exit, Stop> {
    let (sysroot, root) = (arguments.sysroot.as_deref(), arguments.root.as_deref());
    common.config(root)?;
    let hardware = measure(sysroot, root).map_err(Stop::bad_input)?;
    let kubelet = arguments.kubelet_config.as_deref().map(kubelet_file::read).transpose().map_err(Stop::bad_input)?;
    let report = Report::new(hardware, &kubelet.unwrap_or_default()).map_err(Stop::bad_input)?;
    if let Some(into) = &arguments.capture {
        let places = Places { sysroot, root, ..Places::default() };
        plimsoll_host::capacity::capture(places, into).map_err(Stop::bad_input)?;
    }
    common.print(&report, Report::table);
    Ok(Exit::Holds)
}
