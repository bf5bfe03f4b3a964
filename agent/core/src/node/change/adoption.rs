//! Whose node this is: plimsoll's own to set up, or another program's to take as it is found.

use std::path::PathBuf;

use super::options::ConvergeOptions;
use super::record::NodeRecord;
use super::report::ConvergeReport;
use super::transaction::Transaction;
use crate::engine::{StepOutcome, StepReport};
use crate::machine::Machine;
use crate::node::check::ask_versions;
use crate::node::effective::{NodeConfig, credentials, kubelet};
use crate::node::profile::{self, LeftOut, PlanInputs, PresentSettings, ProfilePlan, Standing};
use crate::node::{Component, Finding, Profile, ProfileScope};
use crate::{Failure, Reason};

/// The result of `plimsoll adopt`.
pub struct Adoption {
    /// The text of a configuration file.
    pub profile: String,
    pub left_out: Vec<LeftOut>,
}

/// Spells out the node's present settings, and writes nothing. It plans a pass with the result, and
/// fails rather than give a profile that would change a program's file.
///
/// `configured` is the profile that is declared now, which may or may not have been applied.
pub fn adopt(
    machine: &dyn Machine,
    configured: Option<&Profile>,
    with_secrets: bool,
    options: ConvergeOptions<'_>,
) -> Result<Adoption, Failure> {
    let record = NodeRecord::load(machine, ProfileScope::Node)?;
    let versions = ask_versions(machine, options.versions)?;
    let node = NodeConfig::read(machine, versions)?;
    if !Component::ALL.iter().any(|it| node.has(*it)) {
        let message = "found no kubelet and no runtime to adopt; run it on a node, or pass --root";
        return Err(Failure::new(Reason::NothingFound, message));
    }

    let is_adopted = !is_own_setup(machine, &record)?;
    let present = PresentSettings::read(machine, &node, &record.owned, is_adopted, with_secrets)?;

    let mut candidates = Vec::new();
    if let Some(declared) = record.profile_in_force().or(configured) {
        let whole = present.clone().with_network_of(declared);

        // A runtime that had no keys has not been given the registries or the proxy either.
        let partial = [Component::Docker, Component::Containerd].map(|it| whole.without(it));
        candidates.push(whole);
        candidates.extend(partial);
    }
    candidates.push(present);

    let mut changing = Vec::new();
    for candidate in candidates {
        let Some(profile) = candidate.profile() else {
            continue;
        };
        let inputs = PlanInputs {
            scope: ProfileScope::Node,
            facts: options.facts,
            versions,
            versions_before: versions,
            counted_huge_pages: &[],
            builds: &[],
            standing: standing(machine, &record, &profile, &node)?,
            drained: false,
            owned: &record.owned,
            only_upgraded: false,
            just_upgraded: false,
            is_asked: true,
        };

        let plan = ProfilePlan::new(machine, &profile, &inputs)?;
        if plan.changing.is_empty() {
            return Ok(Adoption {
                profile: candidate.text()?,
                left_out: candidate.left_out,
            });
        }
        if changing.is_empty() {
            changing = plan.changing;
        }
    }
    Err(cannot_adopt(&changing, with_secrets))
}

fn cannot_adopt(changing: &[PathBuf], with_secrets: bool) -> Failure {
    let mut message = "a profile of this node's settings would still change".to_owned();
    for path in changing {
        message += &format!(" {}", path.display());
    }

    message += if with_secrets {
        "; keep the profile that plimsoll wrote that from, and apply it first"
    } else {
        "; if plimsoll wrote a secret there, pass --with-secrets"
    };
    Failure::new(Reason::CannotAdopt, message)
}

/// Such a node stays plimsoll's whatever a profile says, since it works only with the defaults.
fn is_own_setup(machine: &dyn Machine, record: &NodeRecord) -> Result<bool, Failure> {
    match record.adopted {
        Some(adopted) => Ok(!adopted),
        None => profile::has_set_up_kubelet(machine, &record.owned),
    }
}

fn standing(
    machine: &dyn Machine,
    record: &NodeRecord,
    profile: &Profile,
    node: &NodeConfig,
) -> Result<Standing, Failure> {
    if is_own_setup(machine, record)? {
        return Ok(Standing::Fresh);
    }

    let kubelet = node.program(Component::Kubelet);
    if profile.kubelet.wait_for_join && !credentials::has_joined(machine, kubelet)? {
        return Ok(Standing::AwaitingJoin);
    }
    if record.adopted == Some(true) || profile.takes_node_as_found() {
        return Ok(Standing::Adopted);
    }

    // A kubelet's checkpoint says that it has run even just after a reboot, when it is not up yet.
    let checkpoint = kubelet::root_directory(kubelet).join("cpu_manager_state");
    let has_worked = if machine.is_live() {
        machine.exists(&checkpoint)? || profile::has_pods(machine)?
    } else {
        // A copy of a node may have its configuration alone.
        let can_start = kubelet.invocation.is_some() && kubelet.unreadable.is_empty();
        can_start && (machine.exists(&checkpoint)? || credentials::has_joined(machine, kubelet)?)
    };

    if has_worked && record.owned.files.is_empty() {
        Ok(Standing::Adopted)
    } else {
        Ok(Standing::Fresh)
    }
}

impl Transaction<'_> {
    /// The first pass that can tell decides for good. An offline root that looks fresh may yet be
    /// joined before plimsoll first runs on it.
    pub fn decide_standing(&mut self, profile: &Profile) -> Result<Standing, Failure> {
        if self.options.scope != ProfileScope::Node {
            return Ok(Standing::Adopted);
        }
        match self.record.adopted {
            Some(false) => return Ok(Standing::Fresh),
            Some(true) if !profile.kubelet.wait_for_join => return Ok(Standing::Adopted),
            _ => {}
        }

        let node = NodeConfig::read(self.machine, self.options.versions)?;
        let standing = standing(self.machine, &self.record, profile, &node)?;
        match standing {
            Standing::Adopted => self.record.adopted = Some(true),
            Standing::Fresh if self.machine.is_live() => self.record.adopted = Some(false),
            Standing::Fresh | Standing::AwaitingJoin => {}
        }
        Ok(standing)
    }

    /// `None` unless the kubelet must be left alone for now.
    pub fn awaited_join(&mut self, profile: &Profile) -> Result<Option<AwaitedJoin>, Failure> {
        if !profile.kubelet.wait_for_join
            || self.decide_standing(profile)? != Standing::AwaitingJoin
        {
            return Ok(None);
        }

        let node = NodeConfig::read(self.machine, self.options.versions)?;
        Ok(Some(AwaitedJoin {
            meanwhile: profile.before_join(),
            signs: credentials::signs_of_join(node.program(Component::Kubelet)),
        }))
    }
}

/// A join that another program has yet to make.
pub(super) struct AwaitedJoin {
    /// What to apply until then. The kubelet's settings become a generation of their own, so that
    /// none is called good before it has been tried.
    pub meanwhile: Profile,
    signs: Vec<PathBuf>,
}

impl AwaitedJoin {
    /// Says that the kubelet was left alone, and has the agent watch for the join.
    pub fn add_to(self, done: &mut ConvergeReport) {
        let step = profile::label("kubelet", "node.joined", "kubelet");
        let comment = "the kubelet is left alone until another program has joined it";
        let step = StepReport::new(step, StepOutcome::NotNeeded, comment);

        done.report.steps.push(step);
        done.files.extend(self.signs);
        done.awaits_join = true;
    }
}

/// For a profile that comes too late to keep plimsoll from setting the kubelet up.
pub(super) fn already_set_up(node: &NodeConfig) -> Finding {
    let at = node.program(Component::Kubelet).place_of(&[""]);
    let message = "plimsoll has set this kubelet up itself, \
                   so `adopt` and `wait_for_join` have no effect here";
    let fix = "set them before the first pass, or drop them";
    Finding::warning(Reason::CannotAdopt, &at, message, fix)
}
