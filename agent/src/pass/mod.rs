//! The only way to converge a node: a [`DesiredState`] goes in, and a [`PassReport`] comes out.
//! `apply`, `run --once`, `rollback` and the agent's passes and trials all call [`run`].
//! All input is checked before anything is changed, and one pass holds the machine at a time.

mod download;
#[cfg(feature = "salt")]
mod facts;
pub mod link;
mod measure;
pub mod profile;
#[cfg(feature = "salt")]
mod tree;
#[cfg(feature = "salt")]
mod tree_rules;
#[cfg(not(feature = "salt"))]
mod without_salt;

use std::mem::ManuallyDrop;
use std::time::Duration;

use plimsoll_core::engine::Mode;
use plimsoll_core::node::ConvergeReport;
use plimsoll_core::status::{Managed, PassReport, Progress};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::machine::Host;
use plimsoll_host::state::{Lock, StateDir};

use self::link::PassOrder;
pub use self::measure::run_measured;
use self::profile::ProfileRun;
#[cfg(feature = "salt")]
pub use self::tree::low_state;
#[cfg(feature = "salt")]
use self::tree_rules::TreeUnderRules;
#[cfg(not(feature = "salt"))]
use self::without_salt::TreeUnderRules;
#[cfg(not(feature = "salt"))]
pub use self::without_salt::low_state;
use crate::config::{ConsentArgs, DesiredState};
use crate::exit::CommandError;
use crate::output::progress::Ticker;

const LOCK_POLL: Duration = Duration::from_millis(100);

/// What a pass is asked to do, besides the desired state itself.
#[derive(Clone, Copy)]
pub struct PassRequest<'a> {
    pub goal: Goal<'a>,
    pub consent: ConsentArgs,
    /// Set if the agent started this pass, and not a person.
    pub order: Option<&'a PassOrder>,
}

/// How much of the desired state a pass applies.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    /// The profile or the tree's top file; both, if a bundle brings both or `[salt]` asks.
    Everything,
    /// These SLS files of the tree.
    Sls(&'a [String]),
    /// An earlier generation of the profile, by default the one before the current.
    Rollback(Option<u64>),
}

/// Who wants a pass.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Person,
    /// Also `run --once`.
    Agent,
}

/// Why a pass has no report.
pub enum PassError {
    /// Every reason why the tree does not compile. Nothing was changed.
    InvalidTree(Vec<String>),
    Other(CommandError),
}

impl From<CommandError> for PassError {
    fn from(error: CommandError) -> Self {
        Self::Other(error)
    }
}

impl From<PassError> for CommandError {
    fn from(error: PassError) -> Self {
        match error {
            PassError::InvalidTree(errors) => {
                Self::bad_input(Failure::new(Reason::InvalidTree, errors.join("\n")))
            }
            PassError::Other(error) => error,
        }
    }
}

/// Makes one pass.
pub fn run(desired: &DesiredState, request: PassRequest<'_>) -> Result<PassReport, PassError> {
    run_for(Caller::Person, desired, request)
}

fn run_for(
    caller: Caller,
    desired: &DesiredState,
    request: PassRequest<'_>,
) -> Result<PassReport, PassError> {
    let compile = |names| TreeUnderRules::compile(desired, names, request, caller);
    let tree = match request.goal {
        Goal::Everything if desired.tree.is_some() => Some(compile(&[])?),
        Goal::Sls(names) => Some(compile(names)?),
        Goal::Everything | Goal::Rollback(_) => None,
    };
    // The process is about to end, so freeing the states one by one would only take time.
    let tree = ManuallyDrop::new(tree);

    let profile = match request.goal {
        Goal::Everything if !desired.includes_profile() => {
            desired.warn_of_unused_profile();
            None
        }
        Goal::Sls(_) => None,
        Goal::Everything | Goal::Rollback(_) => Some(ProfileRun::prepare(desired, request)?),
    };

    let _lock = claim_machine(desired)?;
    let mode = if desired.target.dry_run {
        Mode::DryRun
    } else {
        Mode::Apply
    };
    let mut report = PassReport::default();

    if let Some(profile) = profile {
        let generation = profile.generation();
        let mut host = reporting_host(desired, request, &generation);
        add(&mut report, &generation, profile.converge(&mut host, mode)?);

        if mode == Mode::Apply && desired.target.root().is_none() && request.order.is_none() {
            profile::publish_labels(desired);
        }
    }
    if let Some(ruled) = tree.as_ref().filter(|_| !report.is_rebooting) {
        ruled.converge(desired, request, mode, &mut report)?;
    }
    Ok(report)
}

/// Adds the profile's or the tree's result. With both, the generation has both names.
fn add(report: &mut PassReport, generation: &str, converged: ConvergeReport) {
    report.generation = Some(match &report.generation {
        Some(first) => format!("{first}+{generation}"),
        None => generation.into(),
    });

    let managed: &mut Managed = report.managed.get_or_insert_default();
    managed.files.extend(
        converged
            .files
            .iter()
            .map(|file| file.to_string_lossy().into_owned()),
    );
    managed
        .units
        .extend(converged.units.iter().map(|unit| unit.as_str().to_owned()));

    report.awaits_join |= converged.awaits_join;
    report.is_rebooting |= converged.is_rebooting;
    report.wants_reboot = report.wants_reboot.take().or(converged.wants_reboot);
    report.states.append(converged.report);
}

/// Makes the root, and waits for any other pass to end. A dry run does neither.
fn claim_machine(desired: &DesiredState) -> Result<Option<Lock>, CommandError> {
    if desired.target.dry_run {
        return Ok(None);
    }

    if let Some(root) = desired.target.root() {
        std::fs::create_dir_all(root)
            .map_err(|error| Failure::cannot(Reason::BadRoot, "create", root.display(), error))
            .map_err(CommandError::bad_input)?;
    }
    wait_for_lock(&desired.state)
        .map(Some)
        .map_err(CommandError::failed)
}

fn wait_for_lock(state: &StateDir) -> Result<Lock, Failure> {
    let mut is_announced = false;
    loop {
        if let Some(lock) = state.try_lock("apply")? {
            return Ok(lock);
        }

        if !is_announced {
            tracing::info!("waiting for another pass over this machine to end");
            is_announced = true;
        }
        std::thread::sleep(LOCK_POLL);
    }
}

/// A host that tells whoever started this pass of each step, and stops if that is the agent and it
/// asks.
fn reporting_host(desired: &DesiredState, request: PassRequest<'_>, generation: &str) -> Host {
    let generation = generation.to_owned();
    let ticker = request.order.is_none().then(Ticker::start);

    let mut host = desired.host();
    if !desired.target.dry_run {
        host.collect_leftovers();
    }
    host.before_step = Some(Box::new(move |done, total, label| {
        let progress = Progress {
            generation: Some(generation.clone()),
            done,
            total,
            step: Some(label.id.clone()),
        };
        announce_step(progress, ticker.as_ref())
    }));
    host
}

/// Says whether to go on.
fn announce_step(progress: Progress, ticker: Option<&Ticker>) -> bool {
    match ticker {
        Some(ticker) => {
            ticker.set(progress);
            true
        }
        None => {
            link::send(&link::PassMessage::Progress(progress));
            !link::is_asked_to_stop()
        }
    }
}
