//! Gives a group its owner's maximum again, for `group unfence` and at the end of a command.
//! The record forgets that maximum only once Magnum shows it.

use std::time::Duration;

use plimsoll_core::group::{ControllerPolicy, FenceStep};
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::Kube;
use plimsoll_remote::openstack::MagnumCluster;
use tokio::time::{sleep, timeout};

use super::warn;
use crate::controller::clock::SteadyClock;
use crate::controller::signals::StopSignals;
use crate::controller::store::RecordStore;

const POLLING: Duration = Duration::from_secs(1);
/// How long the owner's maximum may take to come back, after a command's order has ended.
const LIFTING: Duration = Duration::from_secs(65);

/// What it takes to lift a fence.
pub struct Lifting<'a> {
    pub cloud: &'a MagnumCluster,
    pub kube: Option<&'a Kube>,
    pub store: &'a RecordStore,
    pub policy: &'a ControllerPolicy,
    pub clock: &'a SteadyClock,
    /// Whether to wait for a request that may still arrive, or to leave the fence to it.
    pub outwaits_requests: bool,
}

/// Where one turn has left it.
enum Progress {
    /// With the `max_node_count` that the group has now.
    Lifted(Option<u32>),
    Waiting(Failure),
}

impl Lifting<'_> {
    /// Gives the group's `max_node_count`. A failure with the reason `Fencing` or `EarlierResize`
    /// says what was still awaited.
    pub async fn run(&self, group: &str, wait: Duration) -> Result<Option<u32>, Failure> {
        let mut awaited = Failure::new(Reason::Fencing, "the cloud did not answer in time");
        let turns = async {
            loop {
                match self.take_turn(group).await {
                    Ok(Progress::Lifted(max)) => return Ok(max),
                    Ok(Progress::Waiting(what)) => awaited = what,
                    Err(failure) if failure.reason == Reason::Conflict => {}
                    Err(failure) => return Err(failure),
                }

                if awaited.reason == Reason::EarlierResize && !self.outwaits_requests {
                    return Err(awaited.clone());
                }
                sleep(POLLING).await;
            }
        };

        let ended = timeout(wait, Box::pin(turns)).await;
        ended.unwrap_or(Err(awaited))
    }

    /// Lifts the fence that a command has put up, and warns if it cannot. One that a controller
    /// keeps is left to it.
    pub(super) async fn after_command(
        &self,
        group: &str,
        signals: &mut StopSignals,
    ) -> Result<(), Failure> {
        let lifted = tokio::select! {
            lifted = Box::pin(self.lift_if_loose(group)) => lifted,
            () = signals.received() => Err(Failure::new(Reason::Fencing, "interrupted")),
        };

        lifted.map_err(|mut failure| {
            failure.message += ", so the fence may still stand; `plimsoll group unfence` lifts it";
            warn(&failure.message);
            failure
        })
    }

    async fn lift_if_loose(&self, group: &str) -> Result<(), Failure> {
        let is_fenced = match self.store.load().await {
            Ok(stored) => stored.record.has_loose_fence(group),
            Err(_) => self.policy.fence,
        };
        if is_fenced {
            self.run(group, LIFTING).await?;
        }
        Ok(())
    }

    async fn take_turn(&self, name: &str) -> Result<Progress, Failure> {
        let mut stored = self.store.load().await?;
        let mut record = stored.record.clone();
        let mut cluster = Box::pin(self.cloud.read(Some(name), self.kube))
            .await?
            .cluster;
        let now = self.clock.now();
        record.inform(&mut cluster, self.policy, now);

        let group = cluster.existing_group(name)?;
        let step = record.lift_fence(&cluster, group, now);
        self.store.save(&mut stored, record).await?;

        let max = match step {
            FenceStep::Done => return Ok(Progress::Lifted(group.stored_max)),
            FenceStep::Wait(awaited) => return Ok(Progress::Waiting(awaited)),
            FenceStep::Move(max) => max,
        };

        match self.cloud.set_max(name, max).await {
            Err(error) if !error.may_have_acted => {
                let mut record = stored.record.clone();
                record.fence_refused(name);
                self.store.save(&mut stored, record).await?;
                Err(error.cannot("restore the maximum of", name))
            }
            _ => {
                let message = format!("Magnum does not show the maximum of {name} yet");
                Ok(Progress::Waiting(Failure::new(Reason::Fencing, message)))
            }
        }
    }
}
