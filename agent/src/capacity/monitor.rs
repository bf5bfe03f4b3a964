//! The daemon's watch on capacity and faults. Each tick measures again, and writes the Node only
//! if it differs. A tick never fails: trouble is logged once, and the next starts afresh.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::capacity::own_node::means_no_node;
use plimsoll_core::capacity::{CapacityPolicy, DesiredNodeStatus, Fault, FaultReport};
use plimsoll_core::kubernetes::NodeObject;
use plimsoll_core::node::KubeletSetup;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::StateDir;
use plimsoll_remote::kube::NodeWatch;
use tokio::sync::{mpsc, oneshot};

use super::measurer::{Measurement, Measurer};
use super::{CapacityReport, OwnNodeClient, labels};

/// After this a measurement counts as hanging. Its own probes wait for half as long.
const PATIENCE: Duration = Duration::from_secs(20);

/// What lasts from one tick to the next.
pub struct CapacityMonitor {
    orders: mpsc::UnboundedSender<MeasureOrder>,
    /// The measurement that an earlier tick gave up waiting for.
    overdue: Option<oneshot::Receiver<Measurement>>,
    /// The last that could be made. The kubelet's credential may be on the disk that has failed.
    client: Option<Arc<OwnNodeClient>>,
    /// With the client that it was started with.
    watch: Option<(Arc<OwnNodeClient>, NodeWatch)>,
    /// The troubles of the last tick, which are not logged again.
    logged: Vec<Failure>,
}

struct MeasureOrder {
    policy: CapacityPolicy,
    manages: bool,
    reply: oneshot::Sender<Measurement>,
}

/// What one tick found.
pub struct CapacityTick {
    pub report: Result<CapacityReport, Failure>,
    pub faults: Vec<Fault>,
    /// The kubelet has lately failed to start some pod.
    pub doubts_pods: bool,
    /// As it is after this tick's write; `None` if it is not published to, or could not be reached.
    pub node: Option<NodeObject>,
    /// Why a Node that should be reached was not.
    pub trouble: Option<Failure>,
}

impl CapacityMonitor {
    /// Sixty ticks make the usage window a quarter of an hour.
    pub const INTERVAL: Duration = Duration::from_secs(15);

    /// Starts the thread that measures.
    pub fn start(
        sysroot: Option<&Path>,
        root: Option<&Path>,
        state: StateDir,
    ) -> Result<Self, Failure> {
        let mut measurer = Measurer::new(sysroot.map(Into::into), root.map(Into::into), state);
        let (orders, mut queue) = mpsc::unbounded_channel::<MeasureOrder>();

        let started = std::thread::Builder::new().spawn(move || {
            while let Some(order) = queue.blocking_recv() {
                let _ = order
                    .reply
                    .send(measurer.measure(&order.policy, order.manages));
            }
        });
        started.map_err(|error| Failure::cannot(Reason::Internal, "start", "a thread", error))?;

        Ok(Self {
            orders,
            overdue: None,
            client: None,
            watch: None,
            logged: Vec::new(),
        })
    }

    /// `desired` holds the caller's own conditions and annotations, which go out in the same write.
    pub async fn tick(
        &mut self,
        policy: &CapacityPolicy,
        manages: bool,
        desired: DesiredNodeStatus,
    ) -> CapacityTick {
        let mut found = self.measure(policy, manages).await;

        let client = match found.client.take() {
            None => Ok(None),
            Some(Ok(client)) => Ok(Some(self.client.insert(Arc::new(client)).clone())),
            Some(Err(failure)) if found.faults.faults.is_empty() => Err(failure),
            Some(Err(failure)) => self.client.clone().map(Some).ok_or(failure),
        };

        let watch = self.watch.take();
        let published = match client {
            Ok(Some(client)) => {
                self.watch = watch.filter(|(earlier, _)| earlier.is_same_as(&client));
                self.publish(client, policy, &mut found, desired)
                    .await
                    .map(Some)
            }
            without => without.map(|_| None),
        };
        let (node, trouble) = match published {
            Ok(node) => (node, None),
            Err(failure) => (None, Some(failure).filter(|it| !means_no_node(it))),
        };

        let tick = CapacityTick {
            report: found.report,
            faults: found.faults.faults,
            doubts_pods: found.doubts_pods,
            node,
            trouble,
        };
        self.log_new_troubles(&tick);
        tick
    }

    async fn measure(&mut self, policy: &CapacityPolicy, manages: bool) -> Measurement {
        let mut answer = self.overdue.take().unwrap_or_else(|| {
            let (reply, answer) = oneshot::channel();
            let policy = policy.clone();
            let _ = self.orders.send(MeasureOrder {
                policy,
                manages,
                reply,
            });
            answer
        });

        match tokio::time::timeout(PATIENCE, &mut answer).await {
            Ok(Ok(measurement)) => return measurement,
            Ok(Err(_)) => {}
            Err(_) => self.overdue = Some(answer),
        }

        let fault = Fault::hanging_read();
        let failure = Failure::new(fault.kind.clone(), &fault.message);
        Measurement {
            report: Err(failure.clone()),
            faults: FaultReport {
                faults: vec![fault],
                unread: None,
            },
            kubelet: KubeletSetup::default(),
            labels: Ok(None),
            client: policy.publish.then_some(Err(failure)),
            doubts_pods: false,
        }
    }

    /// Brings the Node up to date, and gives it as it is then. Where the Node disagrees with the
    /// report is added to the report's findings. Without a report, its figures are left as they are.
    async fn publish(
        &mut self,
        own: Arc<OwnNodeClient>,
        policy: &CapacityPolicy,
        found: &mut Measurement,
        mut desired: DesiredNodeStatus,
    ) -> Result<NodeObject, Failure> {
        let node = match self.watch.as_ref().and_then(|(_, it)| own.idle_node(it)) {
            Some(node) => node,
            None => own.read().await?,
        };
        let (_, watch) = self.watch.get_or_insert_with(|| (own.clone(), own.watch()));

        let labelled = match &found.labels {
            Ok(Some(declared)) => labels::keep(&own, &node, declared, &found.kubelet).await,
            unset => unset.clone().map(drop),
        };

        if let Ok(report) = &mut found.report {
            report.findings.extend(labelled.err());

            let stale = report.disagreements(&node);
            desired.add_capacity(&report.annotation(policy), &report.verdict, &stale);
            report.findings.extend(stale);
        }
        desired.add_faults(&found.faults);

        let Some(patch) = desired.patch(&node, jiff::Timestamp::now()) else {
            return Ok(node);
        };
        let patched = own.patch_status(&patch).await?;
        watch.note(&node, &patched);
        Ok(patched)
    }

    fn log_new_troubles(&mut self, tick: &CapacityTick) {
        let mut troubles = match &tick.report {
            Ok(report) => report.findings.clone(),
            Err(failure) => vec![failure.clone()],
        };
        troubles.extend(tick.trouble.clone());
        for fault in &tick.faults {
            troubles.push(Failure::new(fault.kind.clone(), fault.to_string()));
        }

        for trouble in &troubles {
            if !self.logged.contains(trouble) {
                tracing::warn!(reason = trouble.reason.as_str(), "{trouble}");
            }
        }
        self.logged = troubles;
    }
}
