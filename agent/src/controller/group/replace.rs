//! `group replace`: takes the controller's step for one replacement until that ends, the wait runs
//! out or the operator interrupts. What is left undone stays in the record, for the next run.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::group::{
    ControllerAction, ControllerPolicy, Duty, ReplaceOrder, ReplaceOutcome,
};
use plimsoll_core::text::printable;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::Kube;
use plimsoll_remote::openstack::MagnumCluster;
use tokio::time::{sleep, timeout};

use super::complete_leaves_aloud;
use super::resize::{LAST_TURN, POLLING};
use super::unfence::Lifting;
use super::write::carry_out;
use crate::controller::clock::SteadyClock;
use crate::controller::signals::StopSignals;
use crate::controller::store::RecordStore;

/// One run of `group replace`.
pub struct Replacer<'a> {
    pub cloud: &'a MagnumCluster,
    pub kube: Option<&'a Kube>,
    pub policy: &'a ControllerPolicy,
    pub store: RecordStore,
    pub order: ReplaceOrder,
    pub is_dry_run: bool,
}

impl Replacer<'_> {
    /// Gives the order as it stands after at most `wait`. It fails only if nothing was changed.
    pub async fn run(mut self, wait: Duration) -> Result<ReplaceOrder, Failure> {
        let clock = SteadyClock::starting_at(Timestamp::now());
        let mut signals = StopSignals::listen()?;
        tokio::select! {
            ended = self.take_turns(wait, &clock) => ended?,
            () = signals.received() => {}
        }

        let lifting = Lifting {
            cloud: self.cloud,
            kube: self.kube,
            store: &self.store,
            policy: self.policy,
            clock: &clock,
            outwaits_requests: false,
        };
        if !self.is_dry_run
            && let Err(failure) = lifting
                .after_command(self.order.group(), &mut signals)
                .await
        {
            self.order.status.message += &format!("; {failure}");
        }
        Ok(self.order)
    }

    async fn take_turns(&mut self, wait: Duration, clock: &SteadyClock) -> Result<(), Failure> {
        let began = Instant::now();
        let mut said = None;
        let mut turns_alike = 0;
        loop {
            let left = wait.saturating_sub(began.elapsed());
            let turn = Box::pin(self.take_turn(clock));
            match timeout(left.saturating_add(LAST_TURN), turn).await {
                Ok(Ok(true)) => turns_alike = 0,
                Ok(Ok(false)) => {}
                // A controller that shares the record has changed it.
                Ok(Err(failure)) if failure.reason == Reason::Conflict => {}
                Ok(Err(failure)) if !self.order.has_begun() => return Err(failure),
                Ok(Err(failure)) => (self.order.status, turns_alike) = (failure, u32::MAX),
                Err(_) => return Ok(()),
            }

            let is_over = self.is_dry_run || began.elapsed() >= wait || self.cloud.is_locked_out();
            if self.order.outcome != ReplaceOutcome::Progressing || is_over {
                return Ok(());
            }
            if said.replace(self.order.status.clone()).as_ref() != Some(&self.order.status) {
                tracing::info!("{}", printable(&self.order.status.message));
            }

            turns_alike = turns_alike.saturating_add(1);
            sleep(POLLING.after(turns_alike).min(left)).await;
        }
    }

    /// Whether it wrote something whose effect may show at once.
    async fn take_turn(&mut self, clock: &SteadyClock) -> Result<bool, Failure> {
        // The record comes first: if it is unchanged when saved, nobody sent anything during the
        // read.
        let mut stored = self.store.load().await?;
        let mut record = stored.record.clone();
        let snapshot = Box::pin(self.cloud.read(None, self.kube)).await?;
        if let Some(failure) = snapshot.nodes_unread {
            return Err(failure);
        }

        let mut cluster = snapshot.cluster;
        if let Some(kube) = self.kube.filter(|_| self.order.needs_volumes()) {
            kube.find_local_volumes(&mut cluster).await?;
        }
        record.inform(&mut cluster, self.policy, clock.now());

        let mut order = self.order.clone();
        let step = record.step(&cluster, Duty::Replace(&mut order), clock.now());
        if !self.is_dry_run && order.outcome != ReplaceOutcome::Refused {
            self.store.save(&mut stored, record).await?;
        }
        self.order = order;

        if let Some(group) = cluster
            .group(self.order.group())
            .filter(|_| self.order.has_begun())
        {
            complete_leaves_aloud(self.cloud, group, self.policy).await;
        }
        let Some(action) = step.action else {
            return Ok(false);
        };

        let Some(answer) = Box::pin(carry_out(&action, self.cloud, self.kube)).await? else {
            return Ok(true);
        };

        let is_progress = answer.is_drained() || !matches!(action, ControllerAction::Drain { .. });
        let asked = stored.record.clone();
        self.store
            .note_answer(&mut stored, &asked, answer, clock.now())
            .await?;
        Ok(is_progress)
    }
}
