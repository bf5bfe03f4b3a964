//! Finds how this node's kubelet is set up, and measures the machine where that kubelet would.

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{FaultReport, Hardware};
use plimsoll_core::node::{self, KubeletSetup, NodeConfig, Versions};
use plimsoll_host::capacity::{DeviceProbes, InventoryPaths, measure, read_health};
use plimsoll_host::machine::Host;
use plimsoll_host::state::StateDir;

use super::{CapacityReport, kubelet_file};

/// A machine whose kubelet has been read, and which is ready to be measured.
pub struct CapacitySurvey<'a> {
    sysroot: Option<&'a Path>,
    root: Option<&'a Path>,
    pub kubelet: KubeletSetup,
}

impl<'a> CapacitySurvey<'a> {
    /// Reads the kubelet's setup. With a `kubelet_config` to use in place of the node's own, the
    /// node's files may be broken.
    pub fn begin(
        sysroot: Option<&'a Path>,
        root: Option<&'a Path>,
        kubelet_config: Option<&Path>,
    ) -> Result<Self, Failure> {
        let kubelet = match kubelet_config {
            Some(path) => KubeletSetup {
                config: kubelet_file::read(path)?,
                ..setup_or_defaults(sysroot, root)
            },
            None => read_setup(sysroot, root)?,
        };

        Ok(Self::of(sysroot, root, kubelet))
    }

    /// With a setup that is known already.
    pub fn of(sysroot: Option<&'a Path>, root: Option<&'a Path>, kubelet: KubeletSetup) -> Self {
        Self {
            sysroot,
            root,
            kubelet,
        }
    }

    /// However broken the kubelet's files are.
    pub fn lenient(sysroot: Option<&'a Path>, root: Option<&'a Path>) -> Self {
        Self::of(sysroot, root, setup_or_defaults(sysroot, root))
    }

    /// The machine alone, which can be measured however broken the kubelet's files are.
    pub fn measure(sysroot: Option<&'a Path>, root: Option<&'a Path>) -> Result<Hardware, Failure> {
        measure(Self::lenient(sysroot, root).paths())
    }

    /// Finds the parts that have failed. `report` has been judged, and is `None` if none could be
    /// made. Only the running machine is probed, and written to only if it `may_write`.
    pub fn faults(
        &self,
        report: Option<&CapacityReport>,
        state: &StateDir,
        probes: &mut DeviceProbes,
        may_write: bool,
    ) -> FaultReport {
        let mut readings = read_health(self.paths());
        if self.sysroot.or(self.root).is_none() {
            probes.add_to(&mut readings, self.paths(), may_write);
        }

        // The state directory is closed to all but root.
        let pod_failure = state.load::<Option<Failure>>(node::POD_FAILURE_RECORD);
        let measured = report.map(|it| (&it.hardware, &it.verdict));
        FaultReport::find(&readings, measured, pod_failure.ok().flatten().flatten())
    }

    /// A warning for each of the kubelet's certificates that is about to end.
    pub fn expiring_certificates(&self) -> Result<Vec<Failure>, Failure> {
        let host = Host::new(self.root.or(self.sysroot), StateDir::new(""));
        let node = NodeConfig::read(&host, Versions::default())?;

        let findings = node::expiring_certificates(&host, &node, jiff::Timestamp::now());
        Ok(findings.into_iter().map(Failure::from).collect())
    }

    /// Where the inventory looks.
    pub fn paths(&self) -> InventoryPaths<'_> {
        InventoryPaths {
            sysroot: self.sysroot,
            root: self.root,
            kubelet_dir: self.kubelet.root_directory.as_deref(),
            runtime_dir: self.kubelet.image_directory.as_deref(),
        }
    }

    /// Measures, and works out allocatable. The verdict is left to [`CapacityReport::judge`].
    pub fn report(&self) -> Result<CapacityReport, Failure> {
        let hardware = measure(self.paths())?;

        CapacityReport::new(hardware, &self.kubelet.config).map_err(|bad| Failure {
            message: format!("{bad} (`plimsoll check` names the file)"),
            ..bad
        })
    }
}

fn read_setup(sysroot: Option<&Path>, root: Option<&Path>) -> Result<KubeletSetup, Failure> {
    // This machine's own kubelet says nothing about a captured or offline one.
    let elsewhere = root.or(sysroot);
    let mut setup = KubeletSetup::read(&Host::new(elsewhere, StateDir::new("")))?;

    // Nor may the figures of that one ever reach this machine's Node.
    if elsewhere.is_some() {
        setup.kubeconfig = None;
    }
    Ok(setup)
}

/// A pass must measure the machine before it can mend the kubelet's files. Until then the usual
/// directories are measured, and the inventory names them.
fn setup_or_defaults(sysroot: Option<&Path>, root: Option<&Path>) -> KubeletSetup {
    read_setup(sysroot, root).unwrap_or_default()
}
