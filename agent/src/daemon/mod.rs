//! The agent: `plimsoll run` without `--once`. One [`supervisor`] runs every pass and owns the status;
//! the API and each peer have a task of their own, so a slow peer delays nothing but itself.

mod api;
pub mod child;
mod drift;
pub mod heat;
pub mod holds;
mod metrics;
mod node;
mod pass;
pub mod settings;
pub mod socket;
mod supervisor;
mod systemd;
mod update;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_core::fleet::{Grant, Standing};
use plimsoll_core::status::{Conditions, Report};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::{Lock, StateDir};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use self::pass::Finished;
use self::supervisor::Supervisor;
use crate::capacity;
use crate::config::Config;
use crate::config::GlobalArgs;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};
use crate::pass::Target;

/// Held by the one process that may serve the socket and answer Heat.
const LOCK: &str = "agent";
/// The record of the generation that last held.
const HELD: &str = "held-generation";

/// How the other tasks reach the supervisor.
struct Agent {
    target: Target,
    global: GlobalArgs,
    state: StateDir,
    config: watch::Receiver<Arc<Config>>,
    snapshot: watch::Receiver<Snapshot>,
    events: mpsc::Sender<Event>,
    measured: watch::Sender<Option<Result<capacity::Report, Failure>>>,
    /// For the Node, and from it.
    standing: watch::Sender<Option<Standing>>,
    grant: watch::Sender<Option<Grant>>,
    reloaded: Notify,
}

#[derive(Clone, PartialEq)]
struct Snapshot {
    conditions: Conditions,
    last: Option<Arc<Report>>,
    /// Set only once no pass is running.
    paused_until: Option<Timestamp>,
    totals: Totals,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Totals {
    passes: u64,
    failed_passes: u64,
    changes: u64,
    last_pass: Option<Timestamp>,
}

enum Event {
    /// Answered by a pass that starts after it. Dropped if that pass is cut short.
    Pass(Request),
    /// Answered with what was stopped.
    Leave(oneshot::Sender<String>),
    Peer(&'static str, Contact),
}

struct Request {
    purpose: Purpose,
    reply: oneshot::Sender<Arc<Finished>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Caller,
    Deployment,
    Grant,
}

#[derive(Clone, Debug, PartialEq)]
enum Contact {
    Fine,
    /// It may mend by itself.
    Waiting(Option<Failure>),
    /// It is waiting its turn, which may take any time.
    Queued(String),
    Broken(Failure),
}

impl Agent {
    fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    fn manages(&self) -> bool {
        self.config.borrow().manage && !self.target.dry_run
    }

    /// Empty if none ever has.
    fn held_generation(&self) -> String {
        self.state.load(HELD).ok().flatten().unwrap_or_default()
    }

    /// Fails only once the supervisor has ended, and then so does the process.
    async fn tell(&self, event: Event) {
        let _ = self.events.send(event).await;
    }

    async fn request_pass(&self, purpose: Purpose) -> oneshot::Receiver<Arc<Finished>> {
        let (reply, result) = oneshot::channel();
        self.tell(Event::Pass(Request { purpose, reply })).await;
        result
    }
}

/// Runs until SIGTERM or SIGINT.
pub fn serve(target: &Target, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let config = global.config(target.root())?;
    let state = global.state(target.root());
    let _lock = (!target.dry_run)
        .then(|| take_lock(&state))
        .transpose()
        .map_err(CommandError::failed)?;
    block_on(run(target, global, config))?.map_err(CommandError::failed)?;
    Ok(Exit::Holds)
}

/// An agent that was killed while starting a program leaves the lock with that child for a moment.
fn take_lock(state: &StateDir) -> Result<Lock, Failure> {
    for _ in 0..20 {
        if let Some(lock) = state.try_lock(LOCK)? {
            return Ok(lock);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Err(Failure::cannot(
        Reason::AlreadyRunning,
        "start in",
        state.path().display(),
        "another agent uses it",
    ))
}

async fn run(target: &Target, global: &GlobalArgs, config: Config) -> Result<(), Failure> {
    let metrics_address = config.agent.metrics_listen;
    let (mut supervisor, agent) = Supervisor::new(target, global, config)?;
    if let Some(address) = metrics_address {
        tokio::spawn(metrics::serve(
            metrics::listen(address).await?,
            agent.clone(),
        ));
    }
    // A dry run writes nothing: no socket, no record, and no answer to a peer.
    if target.dry_run {
        supervisor.run().await;
        return Ok(());
    }
    let (listener, _socket_file) = socket::listen(&agent.state)?;
    tokio::spawn(api::serve(listener, agent.clone()));
    supervisor.expect(heat::PEER);
    tokio::spawn(heat::attend(agent.clone()));
    if agent.config().bundle.fetched_url().is_some() {
        supervisor.expect(update::SERVER);
    }
    tokio::spawn(update::attend(agent.clone()));
    tokio::select! {
        () = supervisor.run() => {}
        () = node::attend(&agent) => {}
    }
    Ok(())
}

/// From 0 to 1, for jitter.
fn chance() -> f64 {
    f64::from(RandomState::new().hash_one(()) as u32) / f64::from(u32::MAX)
}
