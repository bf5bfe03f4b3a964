//! Changes a node so that the change cannot take it down: checked before, verified after, and
//! undone if something that worked has stopped. That includes starting a pod, and getting through
//! the next boot.
//!
//! A profile that was undone is not tried again. While a profile is refused or undone, the node is
//! kept at its last good one.
//!
//! What could not be read or did not answer is never taken for "nothing there": the restart or the
//! write that depends on it is refused.

mod adoption;
mod after_reboot;
mod attempt;
mod boot;
mod failing_pods;
mod health;
mod heartbeat;
mod journal;
mod live_restore;
mod options;
mod own_release;
mod pod;
mod probe;
mod proof;
mod reboot;
mod record;
mod releases;
mod report;
mod room;
mod settings;
mod taints;
#[cfg(test)]
mod tests;
mod transaction;
mod undo;
mod undo_recorder;
mod upgrade;
mod verify;

pub use self::adoption::{Adoption, adopt};
use self::attempt::AttemptOutcome;
pub use self::boot::boot_id;
pub use self::failing_pods::{POD_FAILURE_RECORD, has_sandbox_failed};
pub use self::health::VerifyTiming;
pub use self::options::{ConvergeOptions, RebootConsent};
pub use self::probe::{BoundPod, BoundPods, DockerStatus, NodeIdentity, Prober, Sandbox};
pub use self::proof::{Proof, ProofOutcome};
use self::record::HeldProfile;
pub use self::record::{Generation, GenerationHistory, GenerationVerdict, Repair, generation_name};
pub use self::report::ConvergeReport;
pub use self::room::counted_huge_pages;
pub use self::settings::changed_settings;
use self::transaction::Transaction;
use super::profile::{Profile, label};
use crate::engine::StepReport;
use crate::machine::Machine;
use crate::{Failure, Reason};

/// Makes one pass towards `profile`.
///
/// A change that is refused or rolled back is a failed step of the report. An `Err` means that the
/// node or its record could not be read or saved.
pub fn converge(
    machine: &mut dyn Machine,
    profile: &Profile,
    options: ConvergeOptions<'_>,
) -> Result<ConvergeReport, Failure> {
    let mut transaction = Transaction::resume(machine, options)?;
    let Some(join) = transaction.awaited_join(profile)? else {
        return converge_in(transaction, profile);
    };

    let mut done = converge_in(transaction, &join.meanwhile)?;
    join.add_to(&mut done);
    Ok(done)
}

fn converge_in(
    mut transaction: Transaction<'_>,
    profile: &Profile,
) -> Result<ConvergeReport, Failure> {
    transaction.note_upgrade(profile)?;
    transaction.note_failed_trial(profile)?;

    let mut of_reboot = ConvergeReport::default();
    let mut done = if transaction.follow_reboot(profile, &mut of_reboot)? {
        of_reboot
    } else {
        let mut done = reach(&mut transaction, profile)?;
        done.report.steps.append(&mut of_reboot.report.steps);
        done
    };

    if !done.is_rebooting {
        transaction.prove_boot(profile, &mut done)?;
        transaction.settle_doubt_of_pods(&mut done)?;
        transaction.reboot_if_required(profile, &mut done)?;
    }
    Ok(transaction.finish(done))
}

/// Brings the node to `profile`, or keeps it at the last good one.
fn reach(transaction: &mut Transaction<'_>, profile: &Profile) -> Result<ConvergeReport, Failure> {
    let retry = transaction.options.retry;
    let mut done = ConvergeReport::default();

    // Another profile, or `--retry`, lifts a hold.
    let hold = &mut transaction.record.hold;
    hold.take_if(|held| held.profile != *profile || retry);

    if let Some(held) = hold.clone() {
        transaction.keep_at(held.instead.as_ref(), &mut done)?;

        let step = label("profile", "node.configured", "profile");
        done.report.steps.push(StepReport::failed(step, held.why));
        return Ok(done);
    }

    match transaction.attempt_with_versions(profile, &mut done)? {
        AttemptOutcome::Applied => {}
        AttemptOutcome::RolledBack(cause) => transaction.reject(profile, &cause, &mut done),
        AttemptOutcome::Refused => {
            let last_good = transaction.record.fallback_for(profile);
            let mut repair = ConvergeReport::default();
            if transaction.keep_at(last_good.as_ref(), &mut repair)? {
                done = repair.followed_by(done);
            }
        }
    }
    Ok(done)
}

/// Goes back to an earlier good generation, by default the one before the current, and stays there
/// until `profile`, the one that is declared now, changes.
pub fn roll_back(
    machine: &mut dyn Machine,
    profile: &Profile,
    to: Option<u64>,
    options: ConvergeOptions<'_>,
) -> Result<ConvergeReport, Failure> {
    let history = GenerationHistory::load(machine)?;
    let Some(target) = history.rollback_target(to) else {
        let message = "there is no such good generation to go back to; see `plimsoll history`";
        return Err(Failure::new(Reason::NoSuchGeneration, message));
    };

    let mut transaction = Transaction::resume(machine, options)?;
    let join = transaction.awaited_join(profile)?;
    let profile = join.as_ref().map_or(profile, |join| &join.meanwhile);

    let earlier_hold = transaction.record.hold.take();
    if target.profile != *profile {
        let message = format!(
            "`plimsoll rollback` holds this node at generation {}; \
             change the profile, or run `plimsoll apply --retry`",
            target.number
        );
        transaction.record.hold = Some(HeldProfile {
            profile: profile.clone(),
            why: Failure::new(Reason::RolledBack, message),
            instead: Some(target.profile.clone()),
        });
    }

    let boot_failure = transaction.boot_failure();
    let next_number = transaction.record.next_generation_number();

    let mut done = ConvergeReport::default();
    if let AttemptOutcome::RolledBack(_) =
        transaction.attempt_with_versions(&target.profile, &mut done)?
    {
        transaction.record.hold = earlier_hold;
        transaction.undo()?;
    } else if let Some(added) = transaction.record.generations.last_mut()
        && added.number == next_number
    {
        added.restores = Some(target.restores.unwrap_or(target.number));

        // The rollback has mended a node that did not get through its boot.
        if let Some(cause) = boot_failure.filter(|_| added.verdict == GenerationVerdict::Good)
            && let Some(left) = history.in_force()
        {
            transaction
                .record
                .condemn(&left.profile, left.number, &cause);
        }
        transaction.save()?;
    }
    Ok(transaction.finish(done))
}
