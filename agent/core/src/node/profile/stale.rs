//! Finds a kubelet that runs with what is no longer so, although none of its files has changed. It
//! is loaded, and counts the machine's huge pages, only when it starts.

use std::path::Path;

use super::plan::{PlanInputs, ProfilePlan};
use crate::capacity::{HugePages, spell_bytes};
use crate::engine::{PlanContext, Resource, ResourcePlan};
use crate::machine::{FileKind, Files, Machine};
use crate::node::effective::{NodeConfig, Program};
use crate::node::{Component, Finding};
use crate::{Failure, Reason};

/// Why the kubelet is to be restarted. As a step it does nothing but make that happen.
#[derive(Clone)]
pub(in crate::node) struct StaleKubelet {
    pub why: String,
    /// It may leave less memory for pods.
    pub for_huge_pages: bool,
}

impl Resource for StaleKubelet {
    fn plan(&self, _: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let changes = [("stale", true.into())];
        Ok(ResourcePlan::change(self.why.clone(), changes, Vec::new()))
    }
}

impl StaleKubelet {
    /// What cannot be read is not stale, since that would restart a kubelet on a guess.
    fn find(
        machine: &dyn Machine,
        kubelet: &Program,
        pools: &[HugePages],
        counted: &[HugePages],
    ) -> Option<Self> {
        if !machine.is_live() || kubelet.unit.is_none() {
            return None;
        }
        let state = machine.unit(&Component::Kubelet.unit()).ok();
        let pid = state.filter(|it| it.active)?.main_pid;

        // The program comes first, so that huge pages do not restart into another one unasked.
        let replaced = replaced_program(machine, kubelet, pid);
        let for_huge_pages = replaced.is_none();
        let why = replaced.or_else(|| pools.iter().find_map(|it| uncounted_pages(it, counted)))?;
        Some(Self {
            why,
            for_huge_pages,
        })
    }

    fn warning(self, kubelet: &Program) -> Finding {
        let fix = "restart the kubelet, as `plimsoll apply` does";
        Finding::warning(Reason::NodeStale, &kubelet.place_of(&[""]), self.why, fix)
    }
}

/// A warning, if the running kubelet is stale. `pools` are the machine's, and `counted` the Node's.
pub fn stale_kubelet(
    machine: &dyn Machine,
    node: &NodeConfig,
    pools: &[HugePages],
    counted: &[HugePages],
) -> Option<Finding> {
    let kubelet = node.program(Component::Kubelet);
    Some(StaleKubelet::find(machine, kubelet, pools, counted)?.warning(kubelet))
}

impl ProfilePlan {
    /// Plans the restart of a stale kubelet, or else gives a warning.
    pub(super) fn plan_for_stale_kubelet(
        &mut self,
        machine: &dyn Machine,
        node: &NodeConfig,
        inputs: &PlanInputs<'_>,
    ) -> Option<Finding> {
        if !self.components.contains(&Component::Kubelet) {
            return None;
        }
        let kubelet = node.program(Component::Kubelet);
        let stale = StaleKubelet::find(
            machine,
            kubelet,
            &inputs.facts.hardware.huge_pages,
            inputs.counted_huge_pages,
        )?;

        let may_restart = if !stale.for_huge_pages {
            // No rollback brings the old program back, so this is never done unasked.
            inputs.is_asked && inputs.versions.kubelet.is_some()
        } else if inputs.only_upgraded {
            false
        } else {
            // If one restart did not help, another will not.
            self.owned.restarted_for = Some(stale.why.clone());
            self.owned.restarted_for != inputs.owned.restarted_for
        };

        if !may_restart {
            return Some(stale.warning(kubelet));
        }
        self.stale_kubelet = Some(stale);
        None
    }
}

fn uncounted_pages(pool: &HugePages, counted: &[HugePages]) -> Option<String> {
    let counted = counted.iter().find(|it| it.size_bytes == pool.size_bytes)?;

    (counted.count != pool.count).then(|| {
        format!(
            "the kubelet started with {} huge pages of {}, and the machine now has {}",
            counted.count,
            spell_bytes(pool.size_bytes),
            pool.count
        )
    })
}

/// The link `exe` follows a program's file when that is renamed, and says so when it is deleted.
fn replaced_program(files: &dyn Files, kubelet: &Program, pid: u32) -> Option<String> {
    let started = kubelet.invocation.as_ref()?.program.as_ref()?;
    let installed = files.resolve(Path::new(started)).ok()?;

    let link = format!("/proc/{pid}/exe");
    let FileKind::Link(running) = files.inspect(link.as_ref()).ok()??.kind else {
        return None;
    };

    // A script is never the file that runs, and is small enough to be read.
    let was_deleted = running.to_str()?.strip_suffix(" (deleted)") == installed.to_str();
    let was_moved = running != installed
        && [&running, &installed].iter().all(|it| is_named_kubelet(it))
        && !is_script(files, &installed);
    (was_deleted || was_moved)
        .then(|| format!("{started} has been replaced since the kubelet started"))
}

/// Not so for a launcher, such as snap's.
fn is_named_kubelet(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().starts_with("kubelet")
}

fn is_script(files: &dyn Files, path: &Path) -> bool {
    matches!(files.read(path), Ok(Some(bytes)) if bytes.starts_with(b"#!"))
}
