//! Wires the node profile to this machine: the configuration, Heat's inputs, the measurements and the probes.

use std::path::Path;

use clap::Args;
use jiff::Timestamp;
use plimsoll_core::capacity::Hardware;
use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::Mode;
use plimsoll_core::node::{self, Converged, Facts, Options, Profile, Scope, Timing, Versions};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::text;
use plimsoll_remote::probe::LocalProber;
use serde_json::{Map, Value};

use crate::capacity::Survey;
use crate::config::Config;
use crate::config::GlobalArgs;
use crate::exit::CommandError;
use crate::pass::Target;

#[derive(Args, Clone, Copy, Debug, Default)]
pub struct Consent {
    /// The node is drained: allow the changes that would stop or strand what runs on it
    #[arg(long)]
    pub drained: bool,
    /// Try a profile again that was rolled back
    #[arg(long)]
    pub retry: bool,
}

/// All that a change to the node needs besides the machine. Making it changes nothing.
#[derive(Clone)]
pub struct Setup {
    pub hardware: Hardware,
    hardware_is_the_nodes: bool,
    live: bool,
    timing: Timing,
    consent: Consent,
}

impl Setup {
    pub fn new(
        root: Option<&Path>,
        sysroot: Option<&Path>,
        config: &Config,
        consent: Consent,
    ) -> Result<Self, CommandError> {
        let hardware = Survey::measure(sysroot, root).map_err(CommandError::bad_input)?;
        let (live, timing) = (root.is_none(), config.verify);
        Ok(Self {
            hardware,
            hardware_is_the_nodes: live || sysroot.is_some(),
            live,
            timing,
            consent,
        })
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            hardware: &self.hardware,
            hardware_is_the_nodes: self.hardware_is_the_nodes,
            live: self.live,
        }
    }

    pub fn options(&self, scope: Scope, mode: Mode) -> Options<'_> {
        let (Consent { drained, retry }, timing) = (self.consent, self.timing);
        let (facts, versions, now) = (self.facts(), Versions::default(), Timestamp::now());
        Options {
            scope,
            mode,
            facts,
            versions,
            prober: &LocalProber,
            timing,
            drained,
            retry,
            now,
        }
    }
}

/// The configuration's profile, with the inputs of the last Heat deployment laid over it.
pub fn declared(
    target: &Target,
    global: &GlobalArgs,
    config: &Config,
) -> Result<Profile, CommandError> {
    let inputs: Option<Map<String, Value>> = global
        .state(target.root())
        .load("inputs")
        .map_err(CommandError::failed)?;
    let profile = Profile {
        kubelet: config.kubelet.clone(),
        runtime: config.runtime.clone(),
        kernel: config.kernel.clone(),
    };
    let on_node = |path: &Path| match (target.root(), path.strip_prefix("/")) {
        (Some(root), Ok(relative)) if root.join(relative).exists() => root.join(relative),
        _ => path.to_owned(),
    };
    profile
        .with_join(&inputs.unwrap_or_default(), |path| {
            text::read(&on_node(path))
        })
        .map_err(CommandError::bad_input)
}

pub fn converge(
    profile: &Profile,
    target: &Target,
    global: &GlobalArgs,
    config: &Config,
    consent: Consent,
) -> Result<Converged, CommandError> {
    let setup = Setup::new(target.root(), target.sysroot.as_deref(), config, consent)?;
    let mut pass = target.begin(global)?;
    pass.report_progress(&generation(profile));
    finish(node::converge(
        &mut pass.host,
        profile,
        setup.options(Scope::Node, pass.mode),
    ))
}

/// A short name for what a profile declares.
pub fn generation(profile: &Profile) -> String {
    let mut name = Algorithm::Sha256.hex(serde_json::json!(profile).to_string().as_bytes());
    name.truncate(8);
    name
}

pub fn finish(result: Result<Converged, Failure>) -> Result<Converged, CommandError> {
    let done = result.map_err(CommandError::failed)?;
    // The agent would repeat them on every pass; `check` lists them.
    if done.report.changed() > 0 && !crate::daemon::child::is_supervised() {
        for warning in done
            .warnings
            .iter()
            .filter(|warning| warning.code != Reason::RulesSkipped)
        {
            tracing::warn!("{}", Failure::from(warning.clone()));
        }
    }
    Ok(done)
}
