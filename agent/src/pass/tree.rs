//! Wires a Salt tree to this machine: its files, downloads, and the states that configure the node.

use std::cell::OnceCell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::{self, GraphReport, Mode};
use plimsoll_core::machine::Machine;
use plimsoll_core::node::{
    self, Component, ConvergeReport, Finding, Profile, ProfileScope, VerifyTiming, Versions,
};
use plimsoll_core::{Failure, Reason, text};
use plimsoll_host::machine::Host;
use plimsoll_remote::http::Proxies;
use plimsoll_salt::{CompiledTree, NodeConfigurator, TreeInput, TreeRules};
use serde_json::{Map, Value};

use super::profile::MeasuredNode;
use super::{PassError, PassRequest, download, facts};
use crate::config::{ConsentArgs, DesiredState, SaltTree, TargetArgs};
use crate::exit::CommandError;

const MAX_HASHED_BYTES: u64 = 64 << 10;

/// Compiles the named SLS files, or with none named, those of the top file. Templates may look at
/// the machine.
pub(super) fn compile(
    desired: &DesiredState,
    names: &[String],
    request: PassRequest<'_>,
    rules: TreeRules,
) -> Result<CompiledTree, PassError> {
    let input = tree_input(desired, request, rules)?;
    plimsoll_salt::compile(input, names, &desired.host()).map_err(PassError::InvalidTree)
}

/// The tree's states in run order, as Salt's `state.show_lowstate` gives them. Nothing is applied.
pub fn low_state(
    desired: &DesiredState,
    names: &[String],
    request: PassRequest<'_>,
) -> Result<Vec<Value>, PassError> {
    let input = tree_input(desired, request, TreeRules::Current)?;
    let low = plimsoll_salt::low_state(input, names, &desired.host());
    let low = low.map_err(PassError::InvalidTree)?;

    log_warnings(&low.warnings);
    Ok(low.states)
}

fn log_warnings(warnings: &[String]) {
    for warning in warnings {
        tracing::warn!("{}", text::printable(warning));
    }
}

pub(super) fn converge(
    tree: &CompiledTree,
    host: &mut Host,
    mode: Mode,
    request: PassRequest<'_>,
) -> Result<ConvergeReport, CommandError> {
    // The agent would repeat them on every pass.
    let has_held = request
        .order
        .is_some_and(|order| order.held_generations.contains(&tree.generation));
    if !has_held {
        log_warnings(&tree.warnings);
    }

    host.fetch = download::through(Proxies::as_kubectl(), "the source");
    let mut converged = ConvergeReport::default();
    converged.report = engine::converge(&tree.graph, host, mode).map_err(CommandError::failed)?;
    converged.manages(&tree.graph);

    if !has_held {
        let mut later = tree.notes.take_warnings();
        later.retain(|warning| !tree.warnings.contains(warning));
        log_warnings(&later);
    }
    Ok(converged)
}

fn tree_input(
    desired: &DesiredState,
    request: PassRequest<'_>,
    rules: TreeRules,
) -> Result<TreeInput, CommandError> {
    let Some(SaltTree {
        file_roots,
        pillar_roots,
        pillar,
        grains,
    }) = &desired.tree
    else {
        let message = "there is no Salt tree; give --file-root";
        return Err(CommandError::bad_input(Failure::new(
            Reason::BadUsage,
            message,
        )));
    };

    let target = &desired.target;
    let root = target.root.clone();
    let configurator = ThisNode {
        target: target.clone(),
        timing: desired.config.verify,
        consent: request.consent,
        measured: OnceCell::new(),
    };

    Ok(TreeInput {
        outside: Rc::new(Host::new(None, desired.state.clone())),
        inside: Rc::new(desired.host()),
        file_roots: file_roots.clone(),
        pillar_roots: pillar_roots.clone(),
        sysroot: absolute_sysroot(target).map_err(CommandError::bad_input)?,
        facts: Box::new(move || facts::system_facts(root.as_deref())),
        grains: grains.clone(),
        pillar: pillar.clone(),
        rules,
        dry_run: target.dry_run,
        uid: nix::unistd::geteuid().as_raw(),
        environment: facts::environment(),
        // Only the agent needs to tell one generation of a tree from the next.
        version_of: if request.order.is_some() {
            version_of
        } else {
            |_| String::new()
        },
        held_generations: request
            .order
            .map_or(Vec::new(), |order| order.held_generations.clone()),
        node: Box::new(configurator),
    })
}

fn absolute_sysroot(target: &TargetArgs) -> Result<PathBuf, Failure> {
    let sysroot = target.sysroot().unwrap_or(Path::new("/"));
    std::path::absolute(sysroot)
        .map_err(|error| Failure::cannot(Reason::BadUsage, "use", "--sysroot", error))
}

/// Text that differs once the file has changed. A file that cannot be read fails the state that
/// needs it.
fn version_of(path: &Path) -> String {
    match path.metadata() {
        Ok(found) if found.len() > MAX_HASHED_BYTES => format!("{} {}", found.len(), found.mtime()),
        Ok(_) => Algorithm::Sha256.hex(&std::fs::read(path).unwrap_or_default()),
        Err(_) => String::new(),
    }
}

/// Gives a tree's `kubelet.configured` and its like the guarded change that the profile has.
struct ThisNode {
    target: TargetArgs,
    timing: VerifyTiming,
    consent: ConsentArgs,
    /// Most trees never need it.
    measured: OnceCell<Result<MeasuredNode, Failure>>,
}

impl ThisNode {
    fn measured(&self) -> Result<&MeasuredNode, Failure> {
        let measured = self
            .measured
            .get_or_init(|| MeasuredNode::measure(self.target.root(), self.target.sysroot()));
        measured.as_ref().map_err(Failure::clone)
    }
}

impl NodeConfigurator for ThisNode {
    fn configure(
        &self,
        machine: &mut dyn Machine,
        component: Component,
        keys: Map<String, Value>,
        mode: Mode,
    ) -> Result<GraphReport, Failure> {
        let options = self.measured()?.change_options(
            ProfileScope::Only(component),
            mode,
            self.timing,
            self.consent,
        );
        let converged = node::converge(machine, &Profile::only(component, keys), options)?;
        Ok(converged.report)
    }

    fn check(&self, machine: &dyn Machine, component: Component) -> Result<(), Failure> {
        let versions = node::ask_versions(machine, Versions::default())?;
        let found = node::NodeConfig::read(machine, versions)?;
        let findings = node::check_one(machine, &found, self.measured()?.facts(), component)?;

        let errors: Vec<Failure> = findings
            .into_iter()
            .filter(Finding::is_error)
            .map(Failure::from)
            .collect();
        let Some(first) = errors.first() else {
            return Ok(());
        };

        let causes: Vec<&str> = errors.iter().map(|error| error.message.as_str()).collect();
        let message = format!(
            "{component} was left running, since it would not start again: {}",
            causes.join("\n")
        );
        Err(Failure::new(first.reason.clone(), message))
    }
}
