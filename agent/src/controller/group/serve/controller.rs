//! The controller's loop: read the cloud, take one step, store the record, and only then write.
//! Calls are answered from the last [`View`], so none of them waits for the cloud.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::group::{Action, Cluster, Decision, Group, Policy, Record, Step};
use plimsoll_core::text::printable;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::group::Cloud;
use plimsoll_remote::kube::Kube;
use tokio::sync::{Mutex, Notify, watch};

use super::metrics::Counters;
use super::view::View;
use crate::controller::group::clock::Clock;
use crate::controller::group::store::{Store, Stored};

/// Lets the autoscaler's concurrent deletions join into one request.
const GATHER: Duration = Duration::from_millis(200);
const WHILE_BUSY: Duration = Duration::from_secs(2);

pub struct Controller {
    cloud: Cloud,
    kube: Option<Arc<Kube>>,
    store: Store,
    pub policy: Policy,
    ledger: Mutex<Ledger>,
    pub view: watch::Sender<Option<Arc<View>>>,
    pub wake: Notify,
    pub counters: Counters,
    is_leading: AtomicBool,
    clock: Clock,
}

#[derive(Default)]
struct Ledger {
    stored: Stored,
    /// The last read, and when it began.
    read: Option<(Cluster, Instant)>,
}

impl Controller {
    pub fn new(cloud: Cloud, kube: Option<Arc<Kube>>, store: Store, policy: Policy) -> Self {
        let (ledger, view, wake) = (Mutex::default(), watch::Sender::new(None), Notify::new());
        Self {
            cloud,
            kube,
            store,
            policy,
            ledger,
            view,
            wake,
            counters: Counters::default(),
            is_leading: false.into(),
            clock: Clock::starting_at(Timestamp::now()),
        }
    }

    pub fn is_leading(&self) -> bool {
        self.is_leading.load(Ordering::Relaxed)
    }

    pub fn stand_down(&self) {
        self.is_leading.store(false, Ordering::Relaxed);
    }

    /// Ends only on a failure that waiting cannot mend.
    pub async fn run(&self) -> Failure {
        self.is_leading.store(true, Ordering::Relaxed);
        let mut last_trouble = Vec::new();
        loop {
            let trouble = match self.pass().await {
                Err(failure)
                    if matches!(failure.reason, Reason::StateCorrupt | Reason::StateTooNew) =>
                {
                    return failure;
                }
                Err(failure) => vec![failure],
                Ok(trouble) => trouble,
            };
            self.counters.count_pass(trouble.is_empty());
            for failure in trouble
                .iter()
                .filter(|failure| !last_trouble.contains(*failure))
            {
                tracing::warn!("{}", printable(&failure.message));
            }
            last_trouble = trouble;
            let is_busy = self.ledger.lock().await.stored.record.is_busy();
            let idle = Duration::from_secs(self.policy.refresh_seconds());
            let _ = tokio::time::timeout(
                if is_busy { WHILE_BUSY.min(idle) } else { idle },
                self.wake.notified(),
            )
            .await;
            tokio::time::sleep(GATHER).await;
        }
    }

    /// Checks one of the autoscaler's writes against the view, and stores it as an order.
    pub async fn order(&self, group: &str, place: &Placement<'_>) -> Result<(), Failure> {
        let mut ledger = self.ledger.lock().await;
        let mut placed = self.try_order(&mut ledger, group, place).await;
        if placed
            .as_ref()
            .is_err_and(|failure| failure.reason == Reason::Conflict)
        {
            ledger.stored = self.store.load().await?;
            self.publish(&ledger);
            placed = self.try_order(&mut ledger, group, place).await;
        }
        placed
    }

    async fn try_order(
        &self,
        ledger: &mut Ledger,
        name: &str,
        place: &Placement<'_>,
    ) -> Result<(), Failure> {
        let view = self.view.borrow().clone();
        let found = view
            .as_ref()
            .and_then(|view| Some((&view.cluster, view.cluster.group(name)?)));
        let (cluster, group) = found.ok_or_else(|| crate::controller::group::vanished(name))?;
        let (mut record, now) = (ledger.stored.record.clone(), self.clock.now());
        if let Err(refusal) = place(&mut record, cluster, group, now) {
            let decision = Decision::warning(cluster, group, refusal.clone(), now);
            self.announce(&decision);
            record.note(decision);
            let _ = self.store.save(&mut ledger.stored, record).await;
            return Err(refusal);
        }
        if record != ledger.stored.record {
            self.store.save(&mut ledger.stored, record).await?;
            self.publish(ledger);
            self.wake.notify_one();
        }
        Ok(())
    }

    /// Gives what went wrong without stopping it.
    async fn pass(&self) -> Result<Vec<Failure>, Failure> {
        let serial = self.reload().await?;
        let began = Instant::now();
        let snapshot = self.cloud.read(None, self.kube.as_deref()).await?;
        let (mut cluster, mut trouble) = (snapshot.cluster, Vec::from_iter(snapshot.nodes_unread));
        self.read_again_before_writing(&mut cluster).await?;
        for group in &cluster.groups {
            trouble.extend(
                group
                    .unread
                    .iter()
                    .chain(&group.quota.unread)
                    .filter(|it| !trouble.contains(it))
                    .cloned()
                    .collect::<Vec<_>>(),
            );
        }
        let Step { action, decisions } = self.step(cluster, began, serial).await?;
        decisions
            .iter()
            .for_each(|decision| self.announce(decision));
        if let Some(action) = action {
            trouble.extend(self.write(&action).await.err());
        }
        let view = self.view.borrow().clone();
        for group in view.iter().flat_map(|view| &view.cluster.groups) {
            for released in self
                .cloud
                .release_dead(group, Duration::from_secs(self.policy.leave_seconds()))
                .await
            {
                match (released, &view) {
                    (Ok(said), Some(view)) => self.announce(&Decision::new(
                        &view.cluster,
                        group,
                        Reason::LeaveCompleted,
                        said,
                        self.clock.now(),
                    )),
                    (released, _) => trouble.extend(released.err()),
                }
            }
        }
        Ok(trouble)
    }

    async fn reload(&self) -> Result<u64, Failure> {
        let mut ledger = self.ledger.lock().await;
        ledger.stored = self.store.load().await?;
        if ledger.stored.record.intent.is_none() && !ledger.stored.record.is_busy() {
            self.clock.set(Timestamp::now());
        }
        Ok(ledger.stored.record.serial)
    }

    /// Reading many groups takes a while, so the one about to be changed is read once more.
    async fn read_again_before_writing(&self, cluster: &mut Cluster) -> Result<(), Failure> {
        if cluster.groups.len() < 2 {
            return Ok(());
        }
        let (mut record, mut trial) = (
            self.ledger.lock().await.stored.record.clone(),
            cluster.clone(),
        );
        record.inform(&mut trial, &self.policy, self.clock.now());
        let Some(action) = record.step(&trial, &self.policy, self.clock.now()).action else {
            return Ok(());
        };
        drop(trial);
        for fresh in self
            .cloud
            .read(Some(action.group()), self.kube.as_deref())
            .await?
            .cluster
            .groups
        {
            if let Some(group) = cluster
                .groups
                .iter_mut()
                .find(|group| group.name == fresh.name)
            {
                *group = fresh;
            }
        }
        Ok(())
    }

    async fn step(
        &self,
        mut cluster: Cluster,
        began: Instant,
        serial: u64,
    ) -> Result<Step, Failure> {
        let mut ledger = self.ledger.lock().await;
        let (mut record, now) = (ledger.stored.record.clone(), self.clock.now());
        record.inform(&mut cluster, &self.policy, now);
        // A `group resize` that shares the record may have sent something during the read.
        let step = if record.serial == serial {
            record.step(&cluster, &self.policy, now)
        } else {
            Step::default()
        };
        if let Some((before, _)) = ledger.read.take() {
            keep_last_known(&mut cluster, before);
        }
        ledger.read = Some((cluster, began));
        let saved = self.store.save(&mut ledger.stored, record).await;
        self.publish(&ledger);
        saved.map(|()| step)
    }

    async fn write(&self, action: &Action) -> Result<(), Failure> {
        let (group, resize) = match action {
            Action::Resize { group, resize } => (group, resize),
            Action::SetMax { group, max } => {
                return self
                    .cloud
                    .set_max(group, *max)
                    .await
                    .map_err(|error| error.cannot("set the maximum of", group));
            }
        };
        let Err(error) = self.cloud.resize(group, resize).await else {
            return Ok(());
        };
        // Otherwise the intent stays, and is repeated if it has no effect.
        if !error.may_have_acted() && !error.is_transient() {
            let mut ledger = self.ledger.lock().await;
            let mut record = ledger.stored.record.clone();
            record.unsent();
            self.store.save(&mut ledger.stored, record).await?;
            self.publish(&ledger);
        }
        Err(error.cannot("resize", group))
    }

    fn publish(&self, ledger: &Ledger) {
        if let Some((cluster, read_at)) = &ledger.read {
            self.view.send_replace(Some(Arc::new(View::new(
                cluster,
                &ledger.stored.record,
                *read_at,
                self.clock.now(),
            ))));
        }
    }

    fn announce(&self, decision: &Decision) {
        let Decision {
            reason,
            message,
            size,
            node_count,
            headroom,
            limited_by,
            ..
        } = decision;
        let (message, limited_by) = (printable(message), limited_by.join(","));
        if decision.is_warning {
            tracing::warn!(
                reason = reason.as_str(),
                size,
                node_count,
                headroom,
                limited_by,
                "{message}"
            );
        } else {
            tracing::info!(
                reason = reason.as_str(),
                size,
                node_count,
                headroom,
                limited_by,
                "{message}"
            );
        }
        self.counters.count_decision(reason.as_str());
        if let Some(posting) = self.store.event(decision) {
            tokio::spawn(posting);
        }
    }
}

pub type Placement<'a> =
    dyn Fn(&mut Record, &Cluster, &Group, Timestamp) -> Result<(), Failure> + Sync + 'a;

/// The autoscaler would take a group that could not be read for one that had lost its nodes.
fn keep_last_known(cluster: &mut Cluster, before: Cluster) {
    for old in before.groups {
        if let Some(group) = cluster
            .groups
            .iter_mut()
            .find(|group| group.name == old.name && group.unread.is_some())
        {
            *group = Group {
                unread: group.unread.take(),
                ..old
            };
        }
    }
}
