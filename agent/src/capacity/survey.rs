//! Finds how this node's kubelet is set up, and measures the machine where that kubelet would.

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_core::capacity::Hardware;
use plimsoll_core::node::KubeletSetup;
use plimsoll_host::capacity::{Places, measure};
use plimsoll_host::machine::Host;
use plimsoll_host::state::StateDir;

use super::{Report, kubelet_file};

pub struct Survey<'a> {
    sysroot: Option<&'a Path>,
    root: Option<&'a Path>,
    pub kubelet: KubeletSetup,
}

impl<'a> Survey<'a> {
    pub fn begin(
        sysroot: Option<&'a Path>,
        root: Option<&'a Path>,
        named: Option<&Path>,
    ) -> Result<Self, Failure> {
        let Some(named) = named else {
            return Ok(Self {
                sysroot,
                root,
                kubelet: read_setup(sysroot, root)?,
            });
        };
        let mut survey = Self::lenient(sysroot, root);
        survey.kubelet.config = kubelet_file::read(named)?;
        Ok(survey)
    }

    /// The machine alone, which can be measured however broken the kubelet's files are.
    pub fn measure(sysroot: Option<&Path>, root: Option<&Path>) -> Result<Hardware, Failure> {
        measure(Survey::lenient(sysroot, root).places())
    }

    fn lenient(sysroot: Option<&'a Path>, root: Option<&'a Path>) -> Self {
        Self {
            sysroot,
            root,
            kubelet: read_setup(sysroot, root).unwrap_or_default(),
        }
    }

    pub fn places(&self) -> Places<'_> {
        let (kubelet_dir, runtime_dir) = (
            self.kubelet.root_directory.as_deref(),
            self.kubelet.image_directory.as_deref(),
        );
        Places {
            sysroot: self.sysroot,
            root: self.root,
            kubelet_dir,
            runtime_dir,
        }
    }

    pub fn report(&self) -> Result<Report, Failure> {
        let locate = |bad: Failure| Failure {
            message: format!("{bad} (`plimsoll check` names the file)"),
            ..bad
        };
        Report::new(measure(self.places())?, &self.kubelet.config).map_err(locate)
    }
}

/// This machine's own kubelet says nothing about a captured or offline one, whose figures must in turn
/// never reach this machine's Node.
fn read_setup(sysroot: Option<&Path>, root: Option<&Path>) -> Result<KubeletSetup, Failure> {
    let elsewhere = root.or(sysroot);
    let setup = KubeletSetup::read(&Host::new(elsewhere, StateDir::new("")))?;
    Ok(KubeletSetup {
        kubeconfig: setup.kubeconfig.filter(|_| elsewhere.is_none()),
        ..setup
    })
}
