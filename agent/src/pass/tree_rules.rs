//! Keeps an upgrade alone from changing what a tree does.
//!
//! An agent that ran a tree under [`TreeRules::Earlier`] goes on under them, and so still repairs
//! drift. The node moves on at a pass that shows the two to be the same for its tree, at an
//! `apply`, or at a grant for which it was drained.

use plimsoll_core::Failure;
use plimsoll_core::engine::Mode;
use plimsoll_core::status::PassReport;
use plimsoll_core::text;
use plimsoll_salt::{CompiledTree, TreeRules};

use super::link::HELD_GENERATION;
use super::{Caller, Goal, PassError, PassRequest, add, reporting_host, tree};
use crate::config::DesiredState;
use crate::exit::CommandError;

/// Holds the newest edition of the rules that this node has taken on.
const RECORD: &str = "tree-rules";
const CURRENT_EDITION: u32 = 2;
/// A tree's generation is longer.
const PROFILE_GENERATION_DIGITS: usize = 8;

const EXPLANATION: &str = "this plimsoll reads a tree more as Salt does, with the minion's \
    configuration and more grains, and this node keeps the earlier reading until `plimsoll apply` \
    or a grant; `plimsoll apply --dry-run` shows what would change";

/// A compiled tree, and what its pass means for the rules that the node follows.
pub(super) struct TreeUnderRules {
    compiled: CompiledTree,
    standing: Standing,
}

enum Standing {
    /// There is nothing to record.
    Settled,
    /// This pass is the node's first under the current rules.
    MovingOn,
    /// Under the earlier rules, and the current ones compile to the same.
    Alike,
    /// Under the earlier rules, and the current ones compile to this generation.
    Differs(String),
    /// Under the earlier rules, and the current ones refuse the tree.
    Refused,
}

impl TreeUnderRules {
    /// Compiles the tree under the rules that this pass must follow.
    pub fn compile(
        desired: &DesiredState,
        names: &[String],
        request: PassRequest<'_>,
        caller: Caller,
    ) -> Result<Self, PassError> {
        let under = |rules| tree::compile(desired, names, request, rules);

        let edition: Option<u32> = desired.state.load(RECORD).map_err(CommandError::failed)?;
        let has_moved_on = edition.is_some_and(|edition| edition >= CURRENT_EDITION);
        let is_behind = !has_moved_on && has_run_a_tree(desired);

        if !is_behind || caller == Caller::Person || request.consent.drained {
            // Some SLS files are not the whole of what the agent would change.
            let is_whole = matches!(request.goal, Goal::Everything);
            let is_first = !has_moved_on && request.order.is_some();
            let standing = if is_whole && (is_behind || is_first) {
                Standing::MovingOn
            } else {
                Standing::Settled
            };
            let compiled = under(TreeRules::Current)?;
            return Ok(Self { compiled, standing });
        }

        let compiled = match under(TreeRules::Earlier) {
            Err(PassError::InvalidTree(mut errors)) if under(TreeRules::Current).is_ok() => {
                errors.push(EXPLANATION.into());
                return Err(PassError::InvalidTree(errors));
            }
            other => other?,
        };
        let standing = if compiled.notes.take_passed_over() {
            compare(&compiled, under(TreeRules::Current))?
        } else {
            Standing::Alike
        };
        Ok(Self { compiled, standing })
    }

    /// Applies the tree, and adds its result to the report.
    pub fn converge(
        &self,
        desired: &DesiredState,
        request: PassRequest<'_>,
        mode: Mode,
        report: &mut PassReport,
    ) -> Result<(), CommandError> {
        self.begin(desired).map_err(CommandError::failed)?;

        let generation = &self.compiled.generation;
        let mut host = reporting_host(desired, request, generation);
        let converged = tree::converge(&self.compiled, &mut host, mode, request)?;
        add(report, generation, converged);

        self.end(desired, report).map_err(CommandError::failed)
    }

    /// Call before the first change, so that a crash cannot take the node back.
    fn begin(&self, desired: &DesiredState) -> Result<(), Failure> {
        match self.standing {
            Standing::MovingOn => move_on(desired),
            _ => Ok(()),
        }
    }

    /// Says in the report what still waits, or else moves the node on if that changes nothing.
    fn end(&self, desired: &DesiredState, report: &mut PassReport) -> Result<(), Failure> {
        let ours = &self.compiled.generation;
        let waiting = match &self.standing {
            Standing::Differs(generation) => generation,
            // A state, or a template that asks about the machine, can meet a rule as it runs.
            Standing::Alike if self.compiled.notes.take_passed_over() => ours,
            Standing::Alike if report.states.failed() == 0 => return move_on(desired),
            _ => return Ok(()),
        };

        tracing::warn!("{EXPLANATION}");
        report.withheld = report
            .generation
            .as_ref()
            .map(|whole| whole.replace(ours, waiting));
        Ok(())
    }
}

fn compare(
    earlier: &CompiledTree,
    current: Result<CompiledTree, PassError>,
) -> Result<Standing, PassError> {
    match current {
        Ok(current) if current.generation == earlier.generation => Ok(Standing::Alike),
        Ok(current) => Ok(Standing::Differs(current.generation)),
        Err(PassError::InvalidTree(errors)) => {
            let errors = errors.join("; ");
            tracing::warn!("{EXPLANATION}: {}", text::printable(&errors));
            Ok(Standing::Refused)
        }
        Err(other) => Err(other),
    }
}

/// An empty record is of an agent whose passes have all failed, and one that cannot be read may say
/// anything. Both count.
fn has_run_a_tree(desired: &DesiredState) -> bool {
    match desired.state.load::<String>(HELD_GENERATION) {
        Ok(held) => held.is_some_and(|held| held.len() != PROFILE_GENERATION_DIGITS),
        Err(_) => true,
    }
}

fn move_on(desired: &DesiredState) -> Result<(), Failure> {
    if desired.target.dry_run {
        return Ok(());
    }
    desired.state.save(RECORD, &CURRENT_EDITION)
}
