//! `group resize`: takes the controller's step for one order until that ends, the wait runs out or
//! the operator interrupts. Whichever it is, the Nodes of members that stay are uncordoned.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::backoff::Backoff;
use plimsoll_core::group::{
    Cluster, ClusterRecord, ControllerAction, ControllerPolicy, Duty, Group, OrderStatus, Resize,
    ResizeOptions, ResizeOrder, ResizeReport, Route,
};
use plimsoll_core::text::printable;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::{Drain, Kube};
use plimsoll_remote::openstack::{ClusterSnapshot, MagnumCluster};
use tokio::time::{sleep, timeout};

use super::consent::UndrainedConsent;
use super::unfence::Lifting;
use super::{complete_leaves_aloud, warn};
use crate::controller::clock::SteadyClock;
use crate::controller::signals::StopSignals;
use crate::controller::store::{RecordStore, StoredRecord};

/// The pause between turns, which grows for as long as nothing changes.
pub(super) const POLLING: Backoff = Backoff {
    first: Duration::from_millis(250),
    longest: Duration::from_secs(5),
};
/// How long the turn in hand may run on after the wait has ended.
pub(super) const LAST_TURN: Duration = Duration::from_secs(30);
const LOCKED_OUT: &str =
    "Keystone no longer accepts the credential; renew it, and run the same command again";

/// One run of `group resize`.
pub struct Resizer<'a> {
    cloud: &'a MagnumCluster,
    kube: Option<&'a Kube>,
    drain: Option<Drain<'a>>,
    policy: &'a ControllerPolicy,
    store: RecordStore,
    /// The state directory's, while the controller's is in use. Only its marks count.
    other_record: ClusterRecord,
    clock: SteadyClock,
    order: ResizeOrder,
    is_dry_run: bool,
    consent: UndrainedConsent,
    /// The Nodes whose Machines an earlier run may have marked. They keep any cordon.
    marked_nodes: Option<Vec<String>>,
}

impl<'a> Resizer<'a> {
    /// `options.drain` needs a `kube`.
    pub fn new(
        cloud: &'a MagnumCluster,
        kube: Option<&'a Kube>,
        group: String,
        options: ResizeOptions,
        policy: &'a ControllerPolicy,
        store: RecordStore,
    ) -> Self {
        Self {
            cloud,
            kube,
            drain: kube.map(Drain::new),
            policy,
            store,
            other_record: ClusterRecord::default(),
            clock: SteadyClock::starting_at(Timestamp::now()),
            is_dry_run: options.dry_run,
            consent: UndrainedConsent::default(),
            marked_nodes: None,
            order: ResizeOrder::new(group, options),
        }
    }

    /// Never asks before it removes a member undrained.
    pub fn assume_yes(&mut self) {
        self.consent.assume();
    }

    /// Heeds the delete marks that an earlier run has noted in another store.
    pub async fn recall_marks(&mut self, other: &RecordStore) {
        match other.load().await {
            Ok(stored) => self.other_record = stored.record,
            Err(failure) => warn(&failure.message),
        }
    }

    /// Carries out the order, waiting at most `wait`. It fails only if nothing was sent.
    pub async fn run(mut self, wait: Duration) -> Result<ResizeReport, Failure> {
        let mut signals = StopSignals::listen()?;
        tokio::select! {
            () = self.take_turns(wait) => {}
            () = signals.received() => self.order.give_up("interrupted"),
        }

        let marked = self.marked_nodes.iter().flatten();
        let marked: Vec<&str> = marked.map(String::as_str).collect();
        let mut left_undone = match &mut self.drain {
            Some(drain) if !self.order.keeps_cordons() => drain.undo(&marked).await,
            _ => Vec::new(),
        };

        let lifting = Lifting {
            cloud: self.cloud,
            kube: self.kube,
            store: &self.store,
            policy: self.policy,
            clock: &self.clock,
            outwaits_requests: false,
        };
        if !self.is_dry_run {
            let lifted = lifting
                .after_command(self.order.group(), &mut signals)
                .await;
            left_undone.extend(lifted.err());
        }

        let mut report = self.order.into_report()?;
        for failure in left_undone {
            report.explanation.message += &format!("; {failure}");
        }
        Ok(report)
    }

    async fn take_turns(&mut self, wait: Duration) {
        let began = Instant::now();
        let mut turns_alike = 0;
        loop {
            let is_last = began.elapsed() >= wait;
            let before = self.order.status().clone();

            let limit = wait
                .saturating_sub(began.elapsed())
                .saturating_add(LAST_TURN);
            match timeout(limit, Box::pin(self.take_turn())).await {
                Ok(Ok(())) => {}
                Ok(Err(failure)) => self.order.failed(failure),
                Err(_) => return self.order.timed_out(),
            }

            // The answer may take long, so another turn reads the cloud again before it sends.
            match self.consent.ask().await {
                Some(true) => continue,
                Some(false) => self.order.declined(),
                None => {}
            }

            let OrderStatus::Waiting(awaited) = self.order.status() else {
                return;
            };
            if self.is_dry_run {
                return self.order.give_up("a dry run does not wait");
            }
            if *self.order.status() != before {
                tracing::info!("{}", printable(&awaited.message));
                turns_alike = 0;
            }
            turns_alike += 1;

            if self.cloud.is_locked_out() {
                return self.order.give_up(LOCKED_OUT);
            }
            if is_last {
                let seconds = began.elapsed().as_secs();
                return self
                    .order
                    .give_up(&format!("stopped waiting after {seconds} s"));
            }
            let left = wait.saturating_sub(began.elapsed());
            sleep(POLLING.after(turns_alike).min(left)).await;
        }
    }

    async fn take_turn(&mut self) -> Result<(), Failure> {
        // The record comes first: if it is unchanged when saved, nobody sent anything during the
        // read.
        let mut stored = self.store.load().await?;
        let mut record = stored.record.clone();
        record.adopt_marks(&self.other_record);
        let ClusterSnapshot {
            mut cluster,
            nodes_unread,
        } = self.read(&record).await?;
        record.inform(&mut cluster, self.policy, self.clock.now());
        self.order.read_anew(nodes_unread);
        if self.marked_nodes.is_none() {
            self.marked_nodes = cluster.group(self.order.group()).map(Group::marked_nodes);
        }

        let was_sent = self.order.is_sent();
        let action = self.step_and_drain(&mut record, &cluster).await;
        if !was_sent && let Some(group) = cluster.group(self.order.group()) {
            Box::pin(self.uncordon_the_spared(group)).await;
        }

        match action {
            Some(ControllerAction::Resize { resize, .. }) => {
                if self.may_send(&cluster, &resize) {
                    self.send(&mut stored, record, &cluster, &resize).await?;
                }
            }
            Some(ControllerAction::MoveFence { max, .. }) => {
                self.move_fence(&mut stored, record, max).await?
            }
            _ if matches!(self.order.status(), OrderStatus::Aborted(_)) => {}
            _ => self.remember(&mut stored, record).await,
        }

        if self.order.is_sent()
            && let Some(group) = cluster.group(self.order.group())
        {
            complete_leaves_aloud(self.cloud, group, self.policy).await;
        }
        Ok(())
    }

    fn may_send(&mut self, cluster: &Cluster, resize: &Resize) -> bool {
        let group = cluster.group(self.order.group());
        self.order.is_sent() || group.is_none_or(|group| self.consent.covers(group, resize))
    }

    /// Reads the order's group with its Nodes, and any other group whose request may hold it up.
    async fn read(&self, record: &ClusterRecord) -> Result<ClusterSnapshot, Failure> {
        let ours = self.order.group();

        // The other first, so that ours is as fresh as it can be.
        let mut other = None;
        if let Some(name) = record.group_in_flight(self.clock.now())
            && name != ours
        {
            let groups = self.cloud.read(Some(name), self.kube).await?.cluster.groups;
            other = groups.into_iter().find(|group| group.name == name);
        }

        let mut snapshot = self.cloud.read(Some(ours), self.kube).await?;
        if let Some(other) = other
            && snapshot.cluster.group(&other.name).is_none()
        {
            snapshot.cluster.groups.push(other);
        }
        Ok(snapshot)
    }

    /// Takes a step, and another if that asks for a drain which then finishes. Gives what to send.
    async fn step_and_drain(
        &mut self,
        record: &mut ClusterRecord,
        cluster: &Cluster,
    ) -> Option<ControllerAction> {
        loop {
            let duty = Duty::Resize(&mut self.order);
            let nodes = match record.step(cluster, duty, self.clock.now()).action? {
                ControllerAction::Drain { nodes, .. } => nodes,
                write => return Some(write),
            };

            // A fresh read may have changed who goes.
            let drain = self.drain.as_mut()?;
            let names: Vec<&str> = nodes.iter().map(String::as_str).collect();
            uncordon_all_but(drain, &names).await;

            let obstacles = drain.round(&names).await;
            if !self.order.drained(nodes, obstacles) {
                return None;
            }
        }
    }

    /// A request that the order has taken over may remove other members than those it was draining.
    async fn uncordon_the_spared(&mut self, group: &Group) {
        let (Some(drain), Some(at_stake)) = (&mut self.drain, self.order.nodes_at_stake(group))
        else {
            return;
        };

        let kept = at_stake.iter().chain(self.marked_nodes.iter().flatten());
        let kept: Vec<&str> = kept.map(String::as_str).collect();
        uncordon_all_but(drain, &kept).await;
    }

    /// Fails if the record cannot be stored: before the request, with nothing sent, or after it.
    async fn send(
        &mut self,
        stored: &mut StoredRecord,
        record: ClusterRecord,
        cluster: &Cluster,
        resize: &Resize,
    ) -> Result<(), Failure> {
        self.store.save(stored, record).await?;
        self.order.sending(&stored.record);

        let answer = self.cloud.resize(self.order.group(), resize).await;

        // An intent that certainly had no effect must go, or a controller would repeat it
        // undrained. For as long as it stays, the order counts as sent and keeps its cordons.
        let note_answer = |record: &mut ClusterRecord| {
            let mut order = self.order.clone();
            order.answered(record, resize, answer.as_ref().copied());
            order
        };
        let noted = Box::pin(self.store.amend(stored, note_answer)).await;
        if let (Err(_), Err(error)) = (&noted, &answer) {
            let refusal = error.cannot("resize", self.order.group());
            warn(&format!(
                "{refusal}; the record may still hold the request, so its cordons and marks stay"
            ));
        }
        self.order = noted?;

        if resize.route == Route::Marks && !self.order.is_sent() {
            Box::pin(self.take_marks_back(cluster, resize)).await;
        }
        Ok(())
    }

    /// The request was turned away after its Machines may have been marked. If that cannot be
    /// undone their Nodes keep the cordon, since the next lower count would take them undrained.
    async fn take_marks_back(&mut self, cluster: &Cluster, resize: &Resize) {
        let name = self.order.group();
        let (Err(error), Some(group)) =
            (self.cloud.mark_only(name, &[]).await, cluster.group(name))
        else {
            return;
        };
        warn(&error.cannot("clear the delete marks of", name).message);

        let nodes = resize.nodes_at_stake(group);
        self.marked_nodes.get_or_insert_default().extend(nodes);
    }

    /// Fails, with nothing written, if the owner's maximum cannot be stored.
    async fn move_fence(
        &mut self,
        stored: &mut StoredRecord,
        record: ClusterRecord,
        max: Option<u32>,
    ) -> Result<(), Failure> {
        self.store.save(stored, record).await?;

        if let Err(error) = self.cloud.set_max(self.order.group(), max).await {
            let mut record = stored.record.clone();
            self.order.fence_failed(&mut record, &error);
            self.remember(stored, record).await;
        }
        Ok(())
    }

    /// Stores a change that nothing is sent on the strength of.
    async fn remember(&self, stored: &mut StoredRecord, record: ClusterRecord) {
        if self.is_dry_run {
            return;
        }

        // After a conflict the next turn starts from the other writer's record.
        if let Err(failure) = self.store.save(stored, record).await
            && failure.reason != Reason::Conflict
        {
            warn(&failure.message);
        }
    }
}

/// A Node that cannot be uncordoned does not stop the resize.
async fn uncordon_all_but(drain: &mut Drain<'_>, kept: &[&str]) {
    for failure in drain.undo(kept).await {
        warn(&failure.message);
    }
}
