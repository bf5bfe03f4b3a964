//! Wires the node profile to this machine: the configuration, Heat's inputs, the measurements and
//! the probes.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use plimsoll_core::capacity::{Hardware, OnShortfall};
use plimsoll_core::engine::Mode;
use plimsoll_core::heat::HeatInputs;
use plimsoll_core::node::{
    self, Adoption, ConvergeOptions, ConvergeReport, Finding, HostFacts, Profile, ProfileScope,
    VerifyTiming, Versions,
};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::machine::Host;
use plimsoll_host::text;
use plimsoll_remote::http::Proxies;
use plimsoll_remote::runtime::LocalProber;

use super::{Goal, PassRequest, download};
use crate::capacity::{CapacitySurvey, labels};
use crate::config::{ConsentArgs, DesiredState, TargetArgs};
use crate::event_loop::block_on;
use crate::exit::CommandError;

/// What the rules for a kubelet and a runtime need to know of the machine. Measuring changes
/// nothing.
pub struct MeasuredNode {
    hardware: Hardware,
    /// Not so for an offline root with no `--sysroot`: that measures the machine that builds the
    /// image.
    hardware_is_the_nodes: bool,
    is_live: bool,
}

impl MeasuredNode {
    /// Takes the values of `--root` and `--sysroot`.
    pub fn measure(root: Option<&Path>, sysroot: Option<&Path>) -> Result<Self, Failure> {
        Ok(Self {
            hardware: CapacitySurvey::measure(sysroot, root)?,
            hardware_is_the_nodes: root.is_none() || sysroot.is_some(),
            is_live: root.is_none(),
        })
    }

    /// In the form that the checks take.
    pub fn facts(&self) -> HostFacts<'_> {
        HostFacts {
            hardware: &self.hardware,
            hardware_is_the_nodes: self.hardware_is_the_nodes,
            live: self.is_live,
        }
    }

    pub(super) fn change_options(
        &self,
        scope: ProfileScope,
        mode: Mode,
        timing: VerifyTiming,
        consent: ConsentArgs,
    ) -> ConvergeOptions<'_> {
        ConvergeOptions {
            scope,
            mode,
            facts: self.facts(),
            versions: Versions::default(),
            prober: &LocalProber,
            timing,
            drained: consent.drained,
            reboot: consent.reboot(),
            retry: consent.retry,
            unattended: consent.unattended,
            may_stage: consent.may_stage,
            doubts_pods: false,
            now: Timestamp::now(),
        }
    }
}

/// The profile's part of a pass, with its input checked.
pub(super) struct ProfileRun<'a> {
    profile: Profile,
    node: MeasuredNode,
    sysroot: Option<&'a Path>,
    timing: VerifyTiming,
    blocks_join: bool,
    request: PassRequest<'a>,
}

impl<'a> ProfileRun<'a> {
    pub fn prepare(
        desired: &'a DesiredState,
        request: PassRequest<'a>,
    ) -> Result<Self, CommandError> {
        let profile = declared_profile(desired)?;
        let node = MeasuredNode::measure(desired.target.root(), desired.target.sysroot());

        Ok(Self {
            profile,
            node: node.map_err(CommandError::bad_input)?,
            sysroot: desired.target.sysroot(),
            timing: desired.config.verify,
            blocks_join: desired.config.capacity.on_shortfall == Some(OnShortfall::Block),
            request,
        })
    }

    /// A short name for what the profile declares.
    pub fn generation(&self) -> String {
        node::generation_name(&self.profile)
    }

    /// A profile that sets the number of huge pages takes two rounds: only once the kernel has made
    /// them is it known what they leave for pods, and so whether the kubelet may be restarted.
    pub fn converge(&self, host: &mut Host, mode: Mode) -> Result<ConvergeReport, CommandError> {
        let proxies = Proxies::from_variables(&self.profile.proxy.variables());
        host.fetch = download::through(proxies, "its file");

        let gate = node::gate_join(host, self.blocks_join, mode).map_err(CommandError::failed)?;
        let mut first = self.converge_once(&self.node, host, mode)?;
        first.report.append(gate);

        let is_real = self.node.is_live && mode == Mode::Apply && !first.is_rebooting;
        if !is_real || first.report.changed() == 0 || first.report.failed() > 0 {
            return Ok(first);
        }

        let node = MeasuredNode::measure(None, self.sysroot).map_err(CommandError::failed)?;
        if node.hardware.huge_pages != self.node.hardware.huge_pages {
            let mut second = self.converge_once(&node, host, mode)?.report;
            second
                .steps
                .retain(|it| it.changed() || it.result() == Some(false));
            first.report.steps.append(&mut second.steps);
        }
        Ok(first)
    }

    fn converge_once(
        &self,
        measured: &MeasuredNode,
        host: &mut Host,
        mode: Mode,
    ) -> Result<ConvergeReport, CommandError> {
        let mut options =
            measured.change_options(ProfileScope::Node, mode, self.timing, self.request.consent);
        options.doubts_pods = self.request.order.is_some_and(|order| order.doubts_pods);

        let result = match self.request.goal {
            Goal::Rollback(generation) => node::roll_back(host, &self.profile, generation, options),
            Goal::Everything | Goal::Sls(_) => node::converge(host, &self.profile, options),
        };
        let mut converged = result.map_err(|failure| match failure.reason {
            Reason::NoSuchGeneration => CommandError::bad_input(failure),
            _ => CommandError::failed(failure),
        })?;

        // The agent would repeat them on every pass that changes nothing; `check` lists them.
        let is_persons = self.request.order.is_none();
        let tells = converged.report.changed() > 0 && (is_persons || mode == Mode::Apply);
        if tells {
            log_warnings(&converged.warnings);
        }

        if converged.awaits_join {
            let (mut refusals, warnings) =
                node::judge_awaited_settings(host, &self.profile).map_err(CommandError::failed)?;
            converged.report.steps.append(&mut refusals);

            if tells || is_persons {
                log_warnings(&warnings);
                tracing::info!("the kubelet is left alone until another program has joined it");
            }
        }
        Ok(converged)
    }
}

/// For a person's pass, since no agent need be running. A failure is only a warning, as an API server
/// that is down fails no pass.
pub(super) fn publish_labels(desired: &DesiredState) {
    let Ok(Some(declared)) = labels::declared(&desired.state) else {
        return;
    };

    let published = block_on(labels::publish_once(&desired.config.capacity, &declared));
    if let Ok(Err(failure)) | Err(CommandError { failure, .. }) = published {
        tracing::warn!("the Node may lack the profile's labels: {failure}");
    }
}

/// The profile that spells out the node's present settings. It only reads.
pub fn adopt(
    host: &Host,
    target: &TargetArgs,
    desired: Option<&DesiredState>,
    with_secrets: bool,
) -> Result<Adoption, CommandError> {
    let configured = desired.and_then(|desired| declared_profile(desired).ok());
    let node =
        MeasuredNode::measure(target.root(), target.sysroot()).map_err(CommandError::bad_input)?;

    let options = node.change_options(
        ProfileScope::Node,
        Mode::DryRun,
        VerifyTiming::default(),
        ConsentArgs::default(),
    );
    node::adopt(host, configured.as_ref(), with_secrets, options).map_err(CommandError::failed)
}

/// The configuration's profile, with the inputs of the last Heat deployment laid over it.
fn declared_profile(desired: &DesiredState) -> Result<Profile, CommandError> {
    let inputs: Option<HeatInputs> = desired.state.load("inputs").map_err(CommandError::failed)?;
    let profile = desired.config.profile();

    let root = desired.target.root();
    profile
        .with_join(&inputs.unwrap_or_default(), |path| {
            text::read(&under_root_if_there(root, path))
        })
        .map_err(CommandError::bad_input)
}

/// A file that the profile names may be in the offline root, or on the machine that builds it.
fn under_root_if_there(root: Option<&Path>, path: &Path) -> PathBuf {
    match (root, path.strip_prefix("/")) {
        (Some(root), Ok(relative)) if root.join(relative).exists() => root.join(relative),
        _ => path.to_owned(),
    }
}

fn log_warnings(warnings: &[Finding]) {
    for warning in warnings {
        if warning.code != Reason::RulesSkipped {
            tracing::warn!("{}", Failure::from(warning.clone()));
        }
    }
}
