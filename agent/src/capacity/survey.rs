//! Finds how this node's kubelet is set up, and measures the machine where that kubelet would.

use std::path::{Path, PathBuf};

use plimsoll_core::Failure;
use plimsoll_host::capacity::Places;
use serde_json::Value;

use super::{Report, kubelet_file};

pub struct Survey<'a> {
    sysroot: Option<&'a Path>,
    root: Option<&'a Path>,
    kubelet: Value,
    pub kubeconfig: Option<PathBuf>,
    pub hostname_override: Option<String>,
}

impl<'a> Survey<'a> {
    pub fn begin(sysroot: Option<&'a Path>, root: Option<&'a Path>, named: Option<&Path>) -> Result<Self, Failure> {
        let kubelet = named.map(kubelet_file::read).transpose()?.unwrap_or_default();
        Ok(Self { sysroot, root, kubelet, kubeconfig: None, hostname_override: None })
    }

    pub fn places(&self) -> Places<'_> {
        Places { sysroot: self.sysroot, root: self.root, ..Places::default() }
    }

    pub fn report(&self) -> Result<Report, Failure> {
        Report::new(plimsoll_host::capacity::measure(self.places())?, &self.kubelet)
    }
}
