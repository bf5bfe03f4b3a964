//! The kubelet and the runtime as they are installed, which `check` and `explain` both start from.
//! Reading them changes nothing, and under `--root` runs no program.

use std::path::PathBuf;

use clap::Args;
use plimsoll_core::node::{self, NodeConfig, Version, Versions};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::machine::Host;
use plimsoll_host::state::StateDir;

// The flags that say which node to read. clap would show a doc comment here as help.
#[derive(Args, Debug)]
pub struct InstalledNodeArgs {
    /// Read the node's files under this directory, and run none of its programs
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Measure a captured proc/ and sys/ instead of this machine's
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
    /// Assume this version instead of asking the installed kubelet
    #[arg(long, value_name = "VERSION")]
    kubelet_version: Option<Version>,
    /// Likewise for containerd
    #[arg(long, value_name = "VERSION")]
    containerd_version: Option<Version>,
    /// Likewise for dockerd
    #[arg(long, value_name = "VERSION")]
    docker_version: Option<Version>,
}

impl InstalledNodeArgs {
    /// The machine, or the tree under `--root`. Unlike a pass, it does not make a missing root.
    pub fn host(&self, state: StateDir) -> Result<Host, Failure> {
        match self.root.as_deref() {
            Some(root) if !root.is_dir() => Err(Failure::cannot(
                Reason::BadRoot,
                "read",
                root.display(),
                "no such directory",
            )),
            root => Ok(Host::new(root, state)),
        }
    }

    /// Reads the programs' units and files. A version that no flag gives is asked of the program.
    pub fn read(&self, host: &Host) -> Result<NodeConfig, Failure> {
        let given = Versions {
            kubelet: self.kubelet_version,
            containerd: self.containerd_version,
            docker: self.docker_version,
        };

        let versions = node::ask_versions(host, given)?;
        NodeConfig::read(host, versions)
    }
}
