//! Performs each effect of the state machine. A quick one is done on the spot; a slow one gets a
//! task, which sends its result back as a message.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::agent::{
    AgentStatus, Effect, Event, Notice, PassMode, Preparation, SystemdState, UnitActivities,
};
use plimsoll_core::{Failure, Reason, text};
use plimsoll_host::bundle::BundleStore;
use plimsoll_host::systemctl;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::pass_process::PassProcess;
use super::shell::{PassHandle, Shell};
use super::watcher::{self, Subject};
use super::{Message, Shared, heat, notify, records};

/// With the time to ask systemd and to end a pass, this still answers a leave in two minutes.
const UNIT_CONTROL_LIMIT: Duration = Duration::from_secs(35);

/// Boxed, so that the binary holds one copy of tokio's task code for all of them.
type Task = Pin<Box<dyn Future<Output = Message> + Send>>;

impl Shell {
    pub fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Inspect { units: None } => self.finish_inspection(None),
            Effect::Inspect { units: Some(units) } => {
                self.spawn(Box::pin(ask_systemd(units)));
            }
            Effect::Prepare(preparation) => self.prepare(preparation),
            Effect::Store(write) => {
                let result = records::store(&self.shared.state, &write);
                self.events.push_back(Event::Stored(write.name(), result));
            }

            Effect::StartPass(mode) => self.start_pass(mode),
            Effect::InterruptPass { grace } => self.interrupt_pass(grace),
            Effect::DismissCallers => self.waiting_callers.clear(),
            Effect::StartTrial { serial } => {
                self.trial = Some(self.spawn(Box::pin(run_trial(self.shared.clone(), serial))));
            }
            Effect::AbortTrial => self.trial.iter().for_each(AbortHandle::abort),
            Effect::StopUnits(units) => {
                self.spawn(Box::pin(stop_units(units)));
            }
            Effect::Watch { files, units } => self.watch(&files, &units),

            Effect::PollBundleServer => self.poll_bundle_server(),
            Effect::LoadLedger => {
                let ledger = records::load_ledger(&self.shared.state);
                self.events.push_back(Event::LedgerLoaded(ledger));
            }
            Effect::PollHeat { distrust_settings } => self.poll_heat(distrust_settings),
            Effect::SignalHeat(signals) => {
                let heat = self.heat.clone();
                self.spawn(Box::pin(async move {
                    Message::Event(Event::HeatSignalled(
                        heat.lock().await.signal(signals).await,
                    ))
                }));
            }

            Effect::PublishStatus(status) => self.publish_status(*status),
            Effect::PublishRollout(status) => drop(self.shared.rollout.send_replace(Some(status))),
            Effect::Log(notice) => log(notice),
            Effect::Exit => self.has_exited = true,
        }
    }

    fn spawn(&self, task: Task) -> AbortHandle {
        let shared = self.shared.clone();
        tokio::spawn(async move { shared.send(task.await).await }).abort_handle()
    }

    fn prepare(&mut self, preparation: Preparation) {
        let state = &self.shared.state;
        let result = match preparation {
            Preparation::HeatInputs(inputs) => {
                heat::store_inputs(state, inputs, &self.shared.config().bundle)
            }
            Preparation::Bundle(serial) => self.use_bundle(serial),
            Preparation::GrantedChange { record, bundle } => {
                let change = record.in_hand.as_ref().map(|change| change.name.as_str());
                tracing::info!(change, "the rollout has reached this node");

                let stored = records::store_rollout(state, &record);
                stored.and_then(|()| bundle.map_or(Ok(()), |serial| self.use_bundle(serial)))
            }
            Preparation::Rejoin { units } => {
                self.spawn(Box::pin(rejoin(self.shared.clone(), units)));
                return;
            }
        };
        self.events.push_back(Event::Prepared(result));
    }

    fn use_bundle(&self, serial: u64) -> Result<(), Failure> {
        BundleStore::new(self.shared.state.clone()).activate(serial)?;
        tracing::info!(bundle = serial, "using bundle {serial}");
        Ok(())
    }

    fn start_pass(&mut self, mode: PassMode) {
        let (interrupt, interruption) = oneshot::channel();
        self.spawn(Box::pin(run_pass(self.shared.clone(), mode, interruption)));
        self.pass = Some(PassHandle {
            interrupt: Some(interrupt),
            callers: std::mem::take(&mut self.waiting_callers),
        });
    }

    /// A pass that is cut short answers no caller.
    fn interrupt_pass(&mut self, grace: Duration) {
        if let Some(pass) = &mut self.pass {
            pass.callers.clear();
            if let Some(interrupt) = pass.interrupt.take() {
                let _ = interrupt.send(grace);
            }
        }
    }

    /// The record of the pause is always watched too.
    pub fn watch(&mut self, files: &[String], units: &[String]) {
        let root = self.shared.target.root().unwrap_or(Path::new("/"));
        let mut wanted = vec![(
            records::pause_file(&self.shared.state),
            Subject::PauseRecord,
        )];
        for file in files {
            wanted.push((
                root.join(file.trim_start_matches('/')),
                Subject::Managed(file.clone()),
            ));
        }
        for unit in units {
            wanted.push((watcher::link_of_unit(unit), Subject::Managed(unit.clone())));
        }

        if self.watcher.watch(wanted) {
            self.events.push_back(Event::WatchesAdded);
        }
    }

    fn poll_bundle_server(&self) {
        let source = self.bundle_source.clone();
        let config = self.shared.config();
        let store = BundleStore::new(self.shared.state.clone());

        self.spawn(Box::pin(async move {
            let contact = source.lock().await.poll(&config.bundle, &store).await;
            Message::Event(Event::BundlePolled(contact))
        }));
    }

    fn poll_heat(&self, distrust_settings: bool) {
        let heat = self.heat.clone();
        let shared = self.shared.clone();

        self.spawn(Box::pin(async move {
            let config = shared.config();
            let mut heat = heat.lock().await;
            let poll = heat
                .poll(shared.target.root(), &config.heat, distrust_settings)
                .await;
            Message::Event(Event::HeatPolled(poll))
        }));
    }

    /// systemd gets every change of wording; the log is spared each step of a pass.
    fn publish_status(&self, status: AgentStatus) {
        let headline = status.conditions.headline().clone();
        let is_failing = status.conditions.failing.holds == Some(true);
        let before = self.shared.status.send_replace(status);
        if before.conditions.headline().message == headline.message {
            return;
        }

        let message = text::printable(&headline.message).replace('\n', " ");
        notify::send_status(&message);

        let reason = headline.reason.as_str();
        if is_failing {
            tracing::error!(reason, "{message}");
        } else if headline.reason != Reason::Converging {
            tracing::info!(reason, "{message}");
        }
    }
}

async fn run_pass(
    shared: Arc<Shared>,
    mode: PassMode,
    interruption: oneshot::Receiver<Duration>,
) -> Message {
    let report = PassProcess::run_reporting(&shared, mode, interruption).await;

    let units = match &report.managed {
        Some(managed) if shared.target.root.is_none() => {
            Some(activities(managed.units.clone()).await)
        }
        _ => None,
    };
    Message::PassEnded {
        report: Box::new(report),
        units,
    }
}

async fn run_trial(shared: Arc<Shared>, serial: u64) -> Message {
    let report = PassProcess::dry_run(&shared, Some(serial)).await;
    Message::Event(Event::TrialEnded {
        serial,
        summary: Box::new(report.summary()),
    })
}

async fn ask_systemd(units: Vec<String>) -> Message {
    let (is_shutting_down, units) =
        tokio::join!(off_thread(systemctl::is_shutting_down), activities(units));
    Message::SystemdAnswered(SystemdState {
        is_shutting_down,
        units,
    })
}

async fn activities(units: Vec<String>) -> Result<UnitActivities, Failure> {
    let asked = units.clone();
    let found = off_thread(move || systemctl::activities(&asked)).await?;
    Ok(units.into_iter().zip(found).collect())
}

async fn stop_units(units: Vec<String>) -> Message {
    let result = off_thread(move || systemctl::stop(&units, UNIT_CONTROL_LIMIT)).await;
    Message::Event(Event::UnitsStopped(result))
}

/// Units that do not start are the next pass's to report, so they do not keep the node leaving.
async fn rejoin(shared: Arc<Shared>, units: Vec<String>) -> Message {
    tracing::info!("the node is still here, so it rejoins");

    if shared.target.root.is_none() {
        let started =
            off_thread(move || systemctl::start_without_waiting(&units, UNIT_CONTROL_LIMIT));
        if let Err(failure) = started.await {
            tracing::warn!("{failure}");
        }
    }
    Message::Event(Event::Prepared(records::remove_leave(&shared.state)))
}

/// The `systemctl` client blocks, and the main loop must not.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let (sender, result) = oneshot::channel();
    let started = std::thread::Builder::new().spawn(move || drop(sender.send(work())));

    started.map_err(|error| Failure::cannot(Reason::Internal, "start", "a thread", error))?;
    result
        .await
        .map_err(|error| Failure::cannot(Reason::Internal, "ask", "systemd", error))?
}

fn log(notice: Notice) {
    match notice {
        Notice::Drift(subjects) => {
            tracing::info!(drift = subjects.join(", "), "checking for drift")
        }
        Notice::PassMadeChanges {
            generation,
            changed,
        } => tracing::info!(generation, changed, "a pass made changes"),
        Notice::DeploymentFinished { deployment, reason } => {
            heat::log_finished(&deployment, reason.as_ref())
        }
        Notice::HeatUnreachable(failure) => {
            tracing::warn!(
                reason = failure.reason.as_str(),
                "{}",
                text::printable(&failure.message)
            );
        }
    }
}
