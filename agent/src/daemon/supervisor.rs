//! The agent's main loop. It runs one pass at a time, and after every event works the status out afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_core::fleet::Phase;
use plimsoll_core::status::{Cause, Condition, Hold, Progress, Report, Schedule, Situation, Wait};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::bundle::Store;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep};

use super::drift::{self, Subject, Watcher};
use super::holds::{self, Holds};
use super::pass::{Finished, Order, Pass};
use super::{
    Agent, Contact, Event, HELD, Purpose, Request, Snapshot, Totals, chance, heat, systemd, update,
};
use crate::config::Config;
use crate::config::GlobalArgs;
use crate::pass::Target;

const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// The first pass waits this long for Heat, whose inputs would change what it does.
const WAIT_FOR_INPUTS: Duration = Duration::from_secs(10);
/// Below the unit's `TimeoutStopSec`.
const GRACE_ON_STOP: Duration = Duration::from_secs(80);
const QUIET_FOR: Duration = Duration::from_secs(5);
const GRACE_ON_LEAVE: Duration = Duration::from_secs(5);

pub struct Supervisor {
    agent: Arc<Agent>,
    events: mpsc::Receiver<Event>,
    config: watch::Sender<Arc<Config>>,
    snapshot: watch::Sender<Snapshot>,
    signals: [Signal; 3],
    started: Instant,
    schedule: Schedule,
    watcher: Watcher,
    holds: Holds,
    /// Those not known to be fine, and since when.
    peers: BTreeMap<&'static str, (Contact, Instant)>,
    requests: Vec<Request>,
    running: Option<Running>,
    last: Option<Arc<Report>>,
    files: Vec<String>,
    totals: Totals,
}

struct Running {
    pass: Pass,
    /// A routine pass that finds nothing to do leaves the status alone.
    quiet_until: Instant,
    dry_run: bool,
    requests: Vec<Request>,
}

impl Supervisor {
    pub fn new(
        target: &Target,
        global: &GlobalArgs,
        config: Config,
    ) -> Result<(Self, Arc<Agent>), Failure> {
        let listen = |kind| {
            signal(kind)
                .map_err(|error| Failure::cannot(Reason::Internal, "handle", "signals", error))
        };
        let signals = [
            listen(SignalKind::hangup())?,
            listen(SignalKind::terminate())?,
            listen(SignalKind::interrupt())?,
        ];
        let starting = Situation {
            working: Some(Progress::default()),
            ..Situation::default()
        };
        let conditions = starting.conditions(None, Timestamp::now());
        let snapshot = watch::Sender::new(Snapshot {
            conditions,
            last: None,
            paused_until: None,
            totals: Totals::default(),
        });
        let config = watch::Sender::new(Arc::new(config));
        let (sender, events) = mpsc::channel(16);
        let agent = Arc::new(Agent {
            target: target.clone(),
            global: global.clone(),
            state: global.state(target.root()),
            config: config.subscribe(),
            snapshot: snapshot.subscribe(),
            events: sender,
            measured: watch::Sender::new(None),
            standing: watch::Sender::new(None),
            grant: watch::Sender::new(None),
            reloaded: Notify::new(),
        });
        let (schedule, peers, requests, running, last, files, totals) = Default::default();
        let holds = Holds::load(agent.state.clone(), target.root.is_none());
        let (started, watcher) = (Instant::now(), Watcher::new());
        let supervisor = Self {
            agent: agent.clone(),
            events,
            config,
            snapshot,
            signals,
            started,
            schedule,
            watcher,
            holds,
            peers,
            requests,
            running,
            last,
            files,
            totals,
        };
        Ok((supervisor, agent))
    }

    /// The agent is not settled until it has heard from this peer.
    pub fn expect(&mut self, peer: &'static str) {
        self.peers
            .entry(peer)
            .or_insert((Contact::Waiting(None), Instant::now()));
    }

    pub async fn run(&mut self) {
        self.watch();
        // Ready means answering, not converged: a broken kubelet must not hold up the boot.
        systemd::notify("READY=1");
        let watchdog = systemd::watchdog_interval();
        let mut fed_at = Instant::now();
        loop {
            let idle_for = self.start_due_pass().await.min(LONGEST_SLEEP);
            self.publish();
            if watchdog.is_some_and(|interval| fed_at.elapsed() >= interval) {
                systemd::notify("WATCHDOG=1");
                fed_at = Instant::now();
            }
            let until_feeding = watchdog.map_or(Duration::MAX, |interval| {
                interval.saturating_sub(fed_at.elapsed())
            });
            let [hangup, terminate, interrupt] = &mut self.signals;
            tokio::select! {
                biased;
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv() => self.reload(),
                Some(event) = self.events.recv() => self.handle(event).await,
                finished = advance(&mut self.running) => if let Some(finished) = finished {
                    self.end_pass(finished).await;
                },
                subjects = self.watcher.next() => self.take_hints(subjects),
                () = sleep(idle_for.min(until_feeding)) => {}
            }
        }
        systemd::notify("STOPPING=1\nSTATUS=Stopping");
        if let Some(Running {
            pass,
            requests: _unanswered,
            ..
        }) = self.running.take()
        {
            pass.stop(GRACE_ON_STOP).await;
        }
    }

    fn reload(&mut self) {
        tracing::info!("reloading");
        self.read_config();
        self.holds.read_pause();
        self.schedule.ask();
        if self.agent.config().bundle.fetched_url().is_some() {
            self.expect(update::SERVER);
        }
        self.agent.reloaded.notify_one();
    }

    /// A file that does not parse leaves the old settings in force; the pass reports it.
    fn read_config(&mut self) {
        if let Ok(config) = self.agent.global.config(self.agent.target.root()) {
            self.config.send_replace(Arc::new(config));
        }
    }

    async fn handle(&mut self, event: Event) {
        match event {
            Event::Pass(request) => {
                if request.purpose == Purpose::Deployment {
                    self.holds.rejoin(self.agent.manages()).await;
                }
                self.requests.retain(|request| !request.reply.is_closed());
                self.requests.push(request);
                self.schedule.ask();
            }
            Event::Leave(reply) => {
                self.expect(heat::PEER);
                let _ = reply.send(self.leave().await);
            }
            Event::Peer(peer, Contact::Fine) => drop(self.peers.remove(peer)),
            Event::Peer(peer, contact) => {
                let since = self
                    .peers
                    .get(peer)
                    .map_or_else(Instant::now, |(_, since)| *since);
                self.peers.insert(peer, (contact, since));
            }
        }
    }

    async fn leave(&mut self) -> String {
        self.read_config();
        if !self.agent.manages() {
            return "Leaving: stopped nothing, because `manage = true` is not set".into();
        }
        self.requests.clear();
        if let Some(running) = self.running.take() {
            running.pass.stop(GRACE_ON_LEAVE).await;
        }
        self.schedule.ask();
        self.holds.leave().await
    }

    fn take_hints(&mut self, subjects: BTreeSet<Subject>) {
        for subject in subjects {
            match subject {
                Subject::Managed(name) => {
                    self.schedule.hint(&name, self.started.elapsed());
                    // Either the pass is changing something, or someone else is.
                    self.running
                        .iter_mut()
                        .for_each(|running| running.quiet_until = Instant::now());
                }
                Subject::PauseRecord => self.holds.read_pause(),
            }
        }
    }

    /// Gives the time until there may be something to do.
    async fn start_due_pass(&mut self) -> Duration {
        if let Some(running) = &self.running {
            let changes_of_status = [
                running.quiet_until,
                running.pass.moved_at + self.agent.config().agent.patience(),
            ];
            let ahead = changes_of_status
                .into_iter()
                .filter_map(|at| at.checked_duration_since(Instant::now()));
            return ahead.min().unwrap_or(Duration::MAX);
        }
        if self.holds.has_outstayed_leave() {
            self.holds.rejoin(self.agent.manages()).await;
        }
        if let Some(hold) = self.holds.declared() {
            self.holds.read_pause();
            return time_left(&hold);
        }
        let (now, (due, cause)) = (self.started.elapsed(), self.schedule.next());
        let due = if self.last.is_none() {
            due.max(self.first_pass_due())
        } else {
            due
        };
        if due > now {
            return due - now;
        }
        self.read_config();
        self.holds.read_pause();
        let ignore_stopped_units = cause == Cause::Asked || !self.agent.manages();
        self.holds.look_at_machine(ignore_stopped_units).await;
        match self.holds.current() {
            Some(hold) => time_left(&hold),
            None => {
                self.start_pass(cause).await;
                Duration::ZERO
            }
        }
    }

    /// The first pass gives the sources of desired state a chance to speak.
    fn first_pass_due(&self) -> Duration {
        let lacks_bundle = || {
            Store::new(self.agent.state.clone())
                .load()
                .is_ok_and(|bundles| bundles.active.is_none())
        };
        match (self.peers.get(update::SERVER), self.peers.get(heat::PEER)) {
            (Some((Contact::Waiting(_), _)), _) if lacks_bundle() => {
                self.agent.config().agent.patience()
            }
            (_, Some((Contact::Waiting(None), _))) => WAIT_FOR_INPUTS,
            _ => Duration::ZERO,
        }
    }

    async fn start_pass(&mut self, cause: Cause) {
        let subjects = self.schedule.begin().join(", ");
        if cause == Cause::Repair {
            tracing::info!(drift = subjects, "checking for drift");
        }
        let requests = std::mem::take(&mut self.requests);
        let is_drained = requests
            .iter()
            .any(|request| request.purpose == Purpose::Grant)
            && self
                .agent
                .grant
                .borrow()
                .as_ref()
                .is_some_and(|grant| grant.drain && grant.phase == Phase::Granted);
        let order = match (self.agent.manages(), is_drained) {
            (false, _) => Order::Look,
            (true, false) => Order::Apply,
            (true, true) => Order::ApplyDrained,
        };
        let quiet_until = Instant::now()
            + if cause == Cause::Routine {
                QUIET_FOR
            } else {
                Duration::ZERO
            };
        match Pass::start(&self.agent, order) {
            Ok(pass) => {
                self.running = Some(Running {
                    pass,
                    quiet_until,
                    dry_run: order == Order::Look,
                    requests,
                })
            }
            Err(failure) => self.record(failure.into(), requests).await,
        }
    }

    async fn end_pass(&mut self, finished: Finished) {
        let Some(Running {
            dry_run, requests, ..
        }) = self.running.take()
        else {
            return;
        };
        if let Some(generation) = &finished.report.generation
            && !dry_run
            && finished.report.causes.is_empty()
            && let Err(failure) = self.agent.state.save(HELD, generation)
        {
            tracing::warn!(reason = failure.reason.as_str(), "{failure}");
        }
        self.record(finished, requests).await;
    }

    async fn record(&mut self, finished: Finished, requests: Vec<Request>) {
        let report = &finished.report;
        if report.changed > 0 {
            tracing::info!(
                generation = report.generation,
                changed = report.changed,
                "a pass made changes"
            );
        }
        self.totals = Totals {
            passes: self.totals.passes + 1,
            failed_passes: self.totals.failed_passes + u64::from(!report.causes.is_empty()),
            changes: self.totals.changes + report.changed as u64,
            last_pass: Some(Timestamp::now()),
        };
        // A pass that never reached its states says nothing of what is managed.
        if finished.states.is_object() {
            self.files.clone_from(&report.files);
            self.holds
                .note_running(&report.units, report.changed > 0)
                .await;
        }
        self.take_hints(self.watcher.queued());
        let now = self.started.elapsed();
        self.schedule.end(
            report,
            now,
            self.agent.config().agent.pass_interval(),
            chance(),
        );
        if self.watch() && report.changed > 0 && report.causes.is_empty() {
            self.schedule.look_again(now);
        }
        self.last = Some(Arc::new(report.clone()));
        let finished = Arc::new(finished);
        for request in requests {
            if request.reply.send(finished.clone()).is_ok()
                && request.purpose == Purpose::Deployment
            {
                self.expect(heat::PEER);
            }
        }
    }

    fn watch(&mut self) -> bool {
        let root = self.agent.target.root().unwrap_or(Path::new("/"));
        let files = self
            .files
            .iter()
            .map(|file| (root.join(file.trim_start_matches('/')), file));
        let units = self
            .holds
            .running_units()
            .iter()
            .map(|unit| (drift::link_of_unit(unit), unit));
        let managed = files
            .chain(units)
            .map(|(path, name)| (path, Subject::Managed(name.clone())));
        let pause = (
            self.agent
                .state
                .path()
                .join(format!("{}.json", holds::PAUSE)),
            Subject::PauseRecord,
        );
        self.watcher.watch(managed.chain([pause]))
    }

    fn publish(&self) {
        let hold = self.holds.current();
        let mut situation = Situation {
            last: self.last.as_deref(),
            working: (hold.is_none() && self.schedule.next().1 == Cause::Asked)
                .then(Progress::default),
            waits: Vec::new(),
            troubles: self
                .holds
                .troubles()
                .chain(self.schedule.fights(self.started.elapsed()))
                .collect(),
            hold: hold.as_ref(),
            patience: self.agent.config().agent.patience(),
        };
        if let Some(Running {
            pass, quiet_until, ..
        }) = &self.running
        {
            let lasted = pass.moved_at.elapsed();
            if *quiet_until <= Instant::now() {
                situation.working = Some(pass.progress.clone());
            }
            if lasted >= situation.patience {
                let on = pass
                    .progress
                    .step
                    .clone()
                    .unwrap_or("the start of a pass".into());
                situation.waits.push(Wait {
                    on,
                    cause: None,
                    lasted,
                });
            }
        }
        for (peer, (contact, since)) in &self.peers {
            match contact.clone() {
                Contact::Waiting(cause) => situation.waits.push(Wait {
                    on: (*peer).into(),
                    cause,
                    lasted: since.elapsed(),
                }),
                Contact::Queued(why) => {
                    let cause = Some(Failure::new(Reason::Queued, why));
                    situation.waits.push(Wait {
                        on: (*peer).into(),
                        cause,
                        lasted: Duration::ZERO,
                    });
                }
                Contact::Broken(failure) => situation.troubles.push(failure),
                Contact::Fine => {}
            }
        }
        let before = self.snapshot.borrow().clone();
        let snapshot = Snapshot {
            conditions: situation.conditions(Some(&before.conditions), Timestamp::now()),
            last: self.last.clone(),
            paused_until: self.holds.paused_until().filter(|_| self.running.is_none()),
            totals: self.totals,
        };
        if snapshot != before {
            announce(
                before.conditions.headline(),
                snapshot.conditions.headline(),
                snapshot.conditions.failing.holds,
            );
            self.snapshot.send_replace(snapshot);
        }
    }
}

async fn advance(running: &mut Option<Running>) -> Option<Finished> {
    match running {
        Some(running) => running.pass.advance().await,
        None => std::future::pending().await,
    }
}

fn time_left(hold: &Hold) -> Duration {
    match hold {
        Hold::Paused { until } | Hold::Leaving { until } | Hold::UnitStopped { until, .. } => until
            .duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default(),
        Hold::ShuttingDown => Duration::MAX,
    }
}

/// systemd gets every change of wording; the log is spared each step of a pass.
fn announce(before: &Condition, now: &Condition, failing: Option<bool>) {
    if before.message == now.message {
        return;
    }
    let (reason, message) = (
        now.reason.as_str(),
        plimsoll_core::text::printable(&now.message).replace('\n', " "),
    );
    // systemd drops a notification that is longer than a page.
    systemd::notify(&format!(
        "STATUS={}",
        &message[..message.floor_char_boundary(2000)]
    ));
    if failing == Some(true) {
        tracing::error!(reason, "{message}");
    } else if now.reason != Reason::Converging {
        tracing::info!(reason, "{message}");
    }
}
