//! The controller's loop: read the cloud, take one step, store the record, and only then write.
//! Calls are answered from the last [`ClusterView`], so none of them waits for the cloud.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::group::{
    Cluster, ClusterRecord, ControllerAction, ControllerOutcome, ControllerPolicy, Decision, Duty,
    Group, Offer,
};
use plimsoll_core::text::printable;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::{Kube, NodeSource, NodeWatch};
use plimsoll_remote::openstack::{ClusterSnapshot, MagnumCluster};
use tokio::sync::{Mutex, Notify, watch};

use crate::controller::clock::SteadyClock;
use crate::controller::group::write::carry_out;
use crate::controller::group::{complete_leaves, warn};
use crate::controller::store::{RecordStore, StoredRecord};

/// Lets the autoscaler's concurrent deletions join into one request.
const GATHER: Duration = Duration::from_millis(200);
/// Between reads, while something waits to be sent or to show.
const WHILE_BUSY: Duration = Duration::from_secs(2);

/// Queues one of the autoscaler's writes in the record, or refuses it. It may be called twice.
pub type PlaceOrder<'a> =
    dyn Fn(&mut ClusterRecord, &Cluster, &Group, Timestamp) -> Result<(), Failure> + Sync + 'a;

/// What the loop, the provider and the metrics share.
pub struct GroupController {
    cloud: MagnumCluster,
    kube: Option<Arc<Kube>>,
    store: RecordStore,
    pub policy: ControllerPolicy,
    memory: Mutex<ControllerMemory>,
    view: watch::Sender<Option<Arc<ClusterView>>>,
    wake: Notify,
    counters: std::sync::Mutex<Counters>,
    is_leading: AtomicBool,
    clock: SteadyClock,
}

/// Locked for each change of the record, and never while the cloud is read.
#[derive(Default)]
struct ControllerMemory {
    stored: StoredRecord,
    /// The last read, and when it began.
    read: Option<(Cluster, Instant)>,
}

/// The last read and the last stored record, as the autoscaler and Prometheus are told them.
pub struct ClusterView {
    pub offer: Offer,
    pub record: ClusterRecord,
    /// When the read began.
    pub read_at: Instant,
}

enum PassEnd {
    /// With what went wrong without stopping it.
    Done { trouble: Vec<Failure> },
    /// It would act, but has only the watch's copy of the Nodes. It has stored nothing.
    NeedsList,
}

/// What this process has done since it started.
#[derive(Default)]
pub struct Counters {
    pub clean_passes: u64,
    pub troubled_passes: u64,
    /// By reason code.
    pub decisions: BTreeMap<String, u64>,
}

impl GroupController {
    /// A standby, until it is [run](Self::run).
    pub fn new(
        cloud: MagnumCluster,
        kube: Option<Arc<Kube>>,
        store: RecordStore,
        policy: ControllerPolicy,
    ) -> Self {
        Self {
            cloud,
            kube,
            store,
            policy,
            memory: Mutex::default(),
            view: watch::Sender::new(None),
            wake: Notify::new(),
            counters: std::sync::Mutex::default(),
            is_leading: false.into(),
            clock: SteadyClock::starting_at(Timestamp::now()),
        }
    }

    /// Whether it may answer the autoscaler.
    pub fn is_leading(&self) -> bool {
        self.is_leading.load(Ordering::Relaxed)
    }

    /// Makes the provider refuse every call from now on.
    pub fn stand_down(&self) {
        self.is_leading.store(false, Ordering::Relaxed);
    }

    /// Has the next pass begin without its usual rest.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// `None` until the cloud has been read once.
    pub fn latest_view(&self) -> Option<Arc<ClusterView>> {
        self.view.borrow().clone()
    }

    /// Returns once the cloud has been read.
    pub async fn has_view(&self) {
        let _ = self.view.subscribe().wait_for(Option::is_some).await;
    }

    /// Must not be held across an `await`.
    pub fn counters(&self) -> MutexGuard<'_, Counters> {
        self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leads. Ends only on a failure that waiting cannot mend.
    pub async fn run(&self) -> Failure {
        self.is_leading.store(true, Ordering::Relaxed);

        let watch = self.kube.clone().map(|kube| NodeWatch::start(kube, None));
        let mut needs_list = false;
        let mut last_trouble = Vec::new();
        loop {
            let usable_watch = watch.as_ref().filter(|it| it.has_copy() && !needs_list);
            let trouble = match self.pass(usable_watch).await {
                Ok(PassEnd::Done { trouble }) => trouble,
                Ok(PassEnd::NeedsList) => {
                    needs_list = true;
                    continue;
                }
                Err(failure) if is_fatal(&failure) => return failure,
                Err(failure) => vec![failure],
            };

            if trouble.is_empty() {
                self.counters().clean_passes += 1;
            } else {
                self.counters().troubled_passes += 1;
            }

            for failure in &trouble {
                if !last_trouble.contains(failure) {
                    warn(&failure.message);
                }
            }
            last_trouble = trouble;

            // Whoever wakes it has something to be written.
            let is_woken = self.rest().await;
            let view = self.latest_view();
            needs_list = is_woken || view.is_some_and(|it| it.offer.cluster.needs_fresh_nodes());
        }
    }

    /// Gives whether it was woken.
    async fn rest(&self) -> bool {
        let mut interval = Duration::from_secs(self.policy.refresh_seconds());
        if self.memory.lock().await.stored.record.is_busy() {
            interval = interval.min(WHILE_BUSY);
        }

        let woken = tokio::time::timeout(interval, self.wake.notified()).await;
        tokio::time::sleep(GATHER).await;
        woken.is_ok()
    }

    /// Checks one of the autoscaler's writes against the view, and stores it as an order.
    pub async fn order(&self, group: &str, place: &PlaceOrder<'_>) -> Result<(), Failure> {
        let mut memory = self.memory.lock().await;
        match self.try_order(&mut memory, group, place).await {
            Err(failure) if failure.reason == Reason::Conflict => {}
            placed => return placed,
        }

        // A `group resize` that shares the record has changed it.
        memory.stored = self.store.load().await?;
        self.publish(&memory);
        self.try_order(&mut memory, group, place).await
    }

    async fn try_order(
        &self,
        memory: &mut ControllerMemory,
        name: &str,
        place: &PlaceOrder<'_>,
    ) -> Result<(), Failure> {
        let Some(view) = self.latest_view() else {
            return Err(Failure::new(
                Reason::Starting,
                "the cloud has not been read yet",
            ));
        };
        let cluster = &view.offer.cluster;
        let group = cluster.existing_group(name)?;

        let mut record = memory.stored.record.clone();
        let now = self.clock.now();
        if let Err(refusal) = place(&mut record, cluster, group, now) {
            let decision = Decision::warning(cluster, group, refusal.clone(), now);
            self.announce(&decision);
            record.note(decision);
            // The refusal stands whether or not its note is kept.
            let _ = self.store.save(&mut memory.stored, record).await;
            return Err(refusal);
        }

        if record.last_decision() != memory.stored.record.last_decision()
            && let Some(decision) = record.last_decision()
        {
            self.announce(decision);
        }
        if record != memory.stored.record {
            self.store.save(&mut memory.stored, record).await?;
            self.publish(memory);
            self.wake();
        }
        Ok(())
    }

    /// Every write is decided on a fresh list of the Nodes. Other passes make do with the watch.
    async fn pass(&self, watch: Option<&NodeWatch>) -> Result<PassEnd, Failure> {
        let serial = self.reload().await?;
        let nodes = self.kube.as_deref().map(|kube| match watch {
            Some(watch) => NodeSource::Watch(watch, kube),
            None => NodeSource::ApiServer(kube),
        });
        let is_fresh = watch.is_none();

        let began = Instant::now();
        let ClusterSnapshot {
            mut cluster,
            nodes_unread,
        } = self.cloud.read_with(None, nodes).await?;
        if let Some(failure) = &nodes_unread
            && failure.reason == Reason::WrongCluster
            && self.latest_view().is_none()
        {
            return Err(failure.clone());
        }

        let mut trouble = Vec::from_iter(nodes_unread);
        trouble.extend(self.find_local_volumes(&mut cluster).await.err());
        if is_fresh {
            self.read_again_before_writing(&mut cluster).await?;
        }
        trouble.extend(cluster.read_failures());

        let Some((step, asked)) = self.step(cluster, began, serial, is_fresh).await? else {
            return Ok(PassEnd::NeedsList);
        };
        for decision in &step.decisions {
            self.announce(decision);
        }
        if let Some(action) = &step.action {
            trouble.extend(self.write(action, &asked).await.err());
        }

        trouble.extend(self.complete_all_leaves().await);
        Ok(PassEnd::Done { trouble })
    }

    /// Loads the record, and gives its serial.
    async fn reload(&self) -> Result<u64, Failure> {
        let mut memory = self.memory.lock().await;
        memory.stored = self.store.load().await?;

        if memory.stored.record.is_idle() {
            self.clock.set(Timestamp::now());
        }
        Ok(memory.stored.record.serial)
    }

    /// Reading many groups takes a while, so the one about to be changed is read once more.
    async fn read_again_before_writing(&self, cluster: &mut Cluster) -> Result<(), Failure> {
        if cluster.groups.len() < 2 {
            return Ok(());
        }
        let Some(action) = self.rehearse(cluster.clone()).await else {
            return Ok(());
        };

        let kube = self.kube.as_deref();
        let mut fresh = self.cloud.read(Some(action.group()), kube).await?.cluster;
        // A failure leaves them unknown, and the first listing has told of it.
        let _ = self.find_local_volumes(&mut fresh).await;
        cluster.refresh(fresh);
        Ok(())
    }

    /// The volumes are listed only while they could keep a member from being replaced.
    async fn find_local_volumes(&self, cluster: &mut Cluster) -> Result<(), Failure> {
        let policy = &self.policy.repair;
        let matter = policy.is_watching() && !policy.local_volumes;
        match &self.kube {
            Some(kube) if matter && cluster.has_ailing_members(policy) => {
                kube.find_local_volumes(cluster).await
            }
            _ => Ok(()),
        }
    }

    /// What a step would ask for. The record stays as it is.
    async fn rehearse(&self, mut cluster: Cluster) -> Option<ControllerAction> {
        let mut record = self.memory.lock().await.stored.record.clone();
        let now = self.clock.now();

        record.inform(&mut cluster, &self.policy, now);
        record.step(&cluster, Duty::Serve(&self.policy), now).action
    }

    /// Takes a step, and gives it with the record that it has stored. `serial` is the record's from
    /// before the read `began`.
    /// `None`, with nothing stored, if it needs a fresh list of the Nodes and has not had one.
    async fn step(
        &self,
        mut cluster: Cluster,
        began: Instant,
        serial: u64,
        is_fresh: bool,
    ) -> Result<Option<(ControllerOutcome, ClusterRecord)>, Failure> {
        let mut memory = self.memory.lock().await;
        let mut record = memory.stored.record.clone();
        let now = self.clock.now();
        record.inform(&mut cluster, &self.policy, now);

        // A `group resize` that shares the record may have sent something during the read.
        let step = if record.serial == serial {
            record.step(&cluster, Duty::Serve(&self.policy), now)
        } else {
            ControllerOutcome::default()
        };
        let is_at_stake = step.action.is_some()
            || cluster.needs_fresh_nodes()
            || record.is_replacing() != memory.stored.record.is_replacing();
        if is_at_stake && !is_fresh {
            return Ok(None);
        }

        if let Some((earlier, _)) = memory.read.take() {
            cluster.keep_last_known(earlier);
        }
        memory.read = Some((cluster, began));

        let saved = self.store.save(&mut memory.stored, record).await;
        self.publish(&memory);
        saved.map(|()| Some((step, memory.stored.record.clone())))
    }

    async fn write(&self, action: &ControllerAction, asked: &ClusterRecord) -> Result<(), Failure> {
        let written = carry_out(action, &self.cloud, self.kube.as_deref());
        let Some(answer) = Box::pin(written).await? else {
            return Ok(());
        };
        if answer.is_drained() {
            self.wake();
        }

        let mut memory = self.memory.lock().await;
        let now = self.clock.now();
        let noted = self
            .store
            .note_answer(&mut memory.stored, asked, answer, now)
            .await;
        self.publish(&memory);
        noted
    }

    /// Gives why some could not be completed.
    async fn complete_all_leaves(&self) -> Vec<Failure> {
        let mut trouble = Vec::new();
        let Some(view) = self.latest_view() else {
            return trouble;
        };

        let cluster = &view.offer.cluster;
        for group in &cluster.groups {
            for completed in complete_leaves(&self.cloud, group, &self.policy).await {
                match completed {
                    Ok(message) => self.announce(&Decision::new(
                        cluster,
                        group,
                        Reason::LeaveCompleted,
                        message,
                        self.clock.now(),
                    )),
                    Err(failure) => trouble.push(failure),
                }
            }
        }
        trouble
    }

    fn publish(&self, memory: &ControllerMemory) {
        let Some((cluster, read_at)) = &memory.read else {
            return;
        };

        let record = memory.stored.record.clone();
        let view = ClusterView {
            offer: Offer::new(cluster, &record, self.clock.now()),
            record,
            read_at: *read_at,
        };
        self.view.send_replace(Some(Arc::new(view)));
    }

    /// Logs a decision, counts it, and posts it as an Event.
    fn announce(&self, decision: &Decision) {
        let Decision {
            size,
            node_count,
            headroom,
            ..
        } = *decision;
        let reason = decision.reason.as_str();
        let message = printable(&decision.message);
        let limited_by = decision.limited_by.join(",");

        if decision.is_warning {
            tracing::warn!(reason, size, node_count, headroom, limited_by, "{message}");
        } else {
            tracing::info!(reason, size, node_count, headroom, limited_by, "{message}");
        }

        *self.counters().decisions.entry(reason.into()).or_default() += 1;
        self.store.post_event(decision);
    }
}

fn is_fatal(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::StateCorrupt | Reason::StateTooNew | Reason::WrongCluster
    )
}
