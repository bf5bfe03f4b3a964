//! The agent's main loop: waits for anything to happen, and hands it to the state machine as an
//! event.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::agent::{Agent, AgentPolicy, Event, Inspection, Moment, SystemdState};
use plimsoll_core::status::PassReport;
use plimsoll_remote::jitter::chance;
use tokio::signal::unix::{Signal, SignalKind};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::bundle_source::BundleSource;
use super::heat::HeatClient;
use super::notify::{self, Watchdog};
use super::watcher::{Subject, Watcher};
use super::{Message, Shared, changes, records};
use crate::config::{Config, GlobalArgs, TargetArgs};
use crate::event_loop::listen_for;

/// A task that finds the queue full waits its turn.
const QUEUED_MESSAGES: usize = 16;

/// A caller of the API, waiting for a pass.
pub type Caller = oneshot::Sender<Arc<PassReport>>;

/// The state machine, and the handles that its effects need.
pub struct Shell {
    pub shared: Arc<Shared>,
    agent: Agent,
    global: GlobalArgs,
    started: Instant,
    messages: mpsc::Receiver<Message>,
    signals: Signals,

    /// The results of effects that took no time, in order.
    pub events: VecDeque<Event>,
    pub watcher: Watcher,
    pub heat: Arc<Mutex<HeatClient>>,
    pub bundle_source: Arc<Mutex<BundleSource>>,
    pub pass: Option<PassHandle>,
    pub trial: Option<AbortHandle>,
    /// Those that the next pass answers.
    pub waiting_callers: Vec<Caller>,
    pub has_exited: bool,
}

/// The pass that is running.
pub struct PassHandle {
    /// Takes the time that the pass has left.
    pub interrupt: Option<oneshot::Sender<Duration>>,
    pub callers: Vec<Caller>,
}

struct Signals {
    hangup: Signal,
    terminate: Signal,
    interrupt: Signal,
}

impl Shell {
    pub fn new(target: &TargetArgs, global: &GlobalArgs, config: Config) -> Result<Self, Failure> {
        let signals = Signals {
            hangup: listen_for(SignalKind::hangup())?,
            terminate: listen_for(SignalKind::terminate())?,
            interrupt: listen_for(SignalKind::interrupt())?,
        };

        let state = global.state(target.root());
        let started = Instant::now();
        let agent = Agent::new(
            config.agent_policy(target),
            records::load_leave(&state),
            moment(started),
        );

        let (sender, messages) = mpsc::channel(QUEUED_MESSAGES);
        let shared = Shared {
            target: target.clone(),
            state,
            config: watch::Sender::new(Arc::new(config)),
            status: watch::Sender::new(agent.status(moment(started))),
            rollout: watch::Sender::new(None),
            capacity: watch::Sender::new(None),
            faults: watch::Sender::default(),
            doubts_pods: false.into(),
            messages: sender,
        };

        Ok(Self {
            shared: Arc::new(shared),
            agent,
            global: global.clone(),
            started,
            messages,
            signals,
            events: VecDeque::from([Event::Tick]),
            watcher: Watcher::new(),
            heat: Arc::default(),
            bundle_source: Arc::default(),
            pass: None,
            trial: None,
            waiting_callers: Vec::new(),
            has_exited: false,
        })
    }

    /// Returns once the state machine has said to exit.
    pub async fn run(&mut self) {
        self.watch(&[], &[]);

        // Ready means answering, not converged: a broken kubelet must not hold up the boot.
        notify::send("READY=1");
        let mut watchdog = Watchdog::from_environment();

        loop {
            let mut now = moment(self.started);
            while let Some(event) = self.events.pop_front() {
                now = moment(self.started);
                for effect in self.agent.handle(event, now) {
                    self.perform(effect);
                }
            }
            if self.has_exited {
                return;
            }

            // From the moment that the agent last saw, or a deadline that has come since would be
            // missed.
            let wake_at = now.uptime + self.agent.sleep_limit(now);
            let until_waking = wake_at.saturating_sub(self.started.elapsed());
            self.wait_for_events(until_waking.min(watchdog.feed_if_due()))
                .await;
        }
    }

    async fn wait_for_events(&mut self, limit: Duration) {
        tokio::select! {
            biased;
            _ = self.signals.terminate.recv() => self.stop(),
            _ = self.signals.interrupt.recv() => self.stop(),
            _ = self.signals.hangup.recv() => self.reload(),
            Some(message) = self.messages.recv() => self.take_message(message),
            subjects = self.watcher.next() => self.take_hints(subjects),
            () = sleep(limit) => {}
        }

        // A stream of changes to files that are not ours must not keep the timers from firing.
        if self.events.is_empty() {
            self.events.push_back(Event::Tick);
        }
    }

    fn stop(&mut self) {
        notify::send("STOPPING=1\nSTATUS=Stopping");
        self.events.push_back(Event::Stop);
    }

    fn reload(&mut self) {
        tracing::info!("reloading");
        let policy = self.read_config();
        self.events.push_back(Event::Reload(policy));
    }

    /// A file that does not parse leaves the old settings in force; the next pass reports it.
    fn read_config(&self) -> AgentPolicy {
        if let Ok(config) = self.global.config(self.shared.target.root()) {
            self.shared.config.send_replace(Arc::new(config));
        }
        self.shared.config().agent_policy(&self.shared.target)
    }

    fn take_message(&mut self, message: Message) {
        match message {
            Message::Event(event) => self.events.push_back(event),
            Message::Apply(caller) => {
                self.waiting_callers.retain(|caller| !caller.is_closed());
                self.waiting_callers.push(caller);
                self.events.push_back(Event::PassRequested);
            }
            Message::SystemdAnswered(systemd) => self.finish_inspection(Some(systemd)),
            Message::PassEnded { report, units } => {
                // The pass's own writes must arrive while it still counts as running.
                self.take_hints(self.watcher.queued());

                changes::log(&report);
                let summary = Box::new(report.summary());
                self.events.push_back(Event::PassEnded { summary, units });
                self.answer_callers(*report);
            }
        }
    }

    fn answer_callers(&mut self, report: PassReport) {
        let report = Arc::new(report);
        for caller in self.pass.take().into_iter().flat_map(|pass| pass.callers) {
            let _ = caller.send(report.clone());
        }
    }

    pub fn finish_inspection(&mut self, systemd: Option<SystemdState>) {
        let inspection = Inspection {
            policy: self.read_config(),
            rollout: records::load_rollout(&self.shared.state, self.shared.target.root()),
            pause: records::load_corrected_pause(&self.shared.state),
            systemd,
        };
        self.events
            .push_back(Event::Inspected(Box::new(inspection)));
    }

    fn take_hints(&mut self, subjects: BTreeSet<Subject>) {
        for subject in subjects {
            self.events.push_back(match subject {
                Subject::Managed(name) => Event::Touched(name),
                Subject::PauseRecord => Event::PauseTouched,
            });
        }
    }
}

fn moment(started: Instant) -> Moment {
    Moment {
        wall: Timestamp::now(),
        uptime: started.elapsed(),
        chance: chance(),
    }
}
