//! The agent's shell: `plimsoll run` without `--once`. It decides nothing. It turns sockets, timers
//! and signals into events for [`plimsoll_core::agent::Agent`], and performs the effects that come
//! back. Whatever can be slow runs in a task of its own, so a slow peer delays nothing but itself.

mod api;
mod bundle_source;
mod changes;
mod effects;
mod heat;
mod node;
mod notify;
mod pass_process;
pub mod records;
mod shell;
pub mod socket;
mod watcher;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use plimsoll_core::agent::{AgentStatus, Event, SystemdState, UnitActivities};
use plimsoll_core::capacity::Fault;
use plimsoll_core::fleet::RolloutStatus;
use plimsoll_core::status::PassReport;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::capacity::is_on_read_only_mount;
use plimsoll_host::state::{Lock, StateDir};
use plimsoll_host::text;
use plimsoll_remote::http::{Client, TlsOptions};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};

pub use self::heat::HeatOnce;
use self::shell::Shell;
use crate::capacity::CapacityReport;
use crate::capacity::monitor::CapacityMonitor;
use crate::config::{Config, GlobalArgs, TargetArgs};
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};
use crate::output;

/// Held by the one process that may serve the socket and answer Heat.
const LOCK: &str = "agent";
const LOCK_TRIES: u32 = 20;
const LOCK_POLL: Duration = Duration::from_millis(100);
const MOUNT_POLL: Duration = Duration::from_secs(5);

/// What the shell shares with its tasks.
struct Shared {
    target: TargetArgs,
    state: StateDir,
    config: watch::Sender<Arc<Config>>,
    status: watch::Sender<AgentStatus>,
    /// For the Node. `None` until the agent knows it.
    rollout: watch::Sender<Option<RolloutStatus>>,
    /// `None` until the machine has been measured.
    capacity: watch::Sender<Option<Result<CapacityReport, Failure>>>,
    /// They are known even when the machine cannot be measured.
    faults: watch::Sender<Vec<Fault>>,
    /// For the next pass, which then tries a pod.
    doubts_pods: AtomicBool,
    messages: mpsc::Sender<Message>,
}

/// What a task tells the shell.
enum Message {
    Event(Event),
    /// A caller wants the report of a pass that starts from now on.
    Apply(oneshot::Sender<Arc<PassReport>>),
    /// The slow half of an inspection. The shell reads the records only now, so that they are
    /// fresh.
    SystemdAnswered(SystemdState),
    PassEnded {
        report: Box<PassReport>,
        units: Option<Result<UnitActivities, Failure>>,
    },
}

impl Shared {
    fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// Fails only once the shell has ended, and then so does the process.
    async fn send(&self, message: Message) {
        let _ = self.messages.send(message).await;
    }
}

/// Runs until SIGTERM or SIGINT.
pub fn serve(target: &TargetArgs, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let config = global.config(target.root())?;
    let state = global.state(target.root());

    // A node whose disk has failed must still say so.
    let lock = if target.dry_run || is_on_read_only_mount(state.path()) {
        None
    } else {
        Some(take_lock(&state).map_err(CommandError::failed)?)
    };

    block_on(run(target, global, config, lock))?.map_err(CommandError::failed)?;
    Ok(Exit::Holds)
}

/// An agent that was killed while starting a program leaves the lock with that child for a moment.
fn take_lock(state: &StateDir) -> Result<Lock, Failure> {
    for _ in 0..LOCK_TRIES {
        if let Some(lock) = state.try_lock(LOCK)? {
            return Ok(lock);
        }
        std::thread::sleep(LOCK_POLL);
    }
    Err(Failure::cannot(
        Reason::AlreadyRunning,
        "start in",
        state.path().display(),
        "another agent uses it",
    ))
}

async fn run(
    target: &TargetArgs,
    global: &GlobalArgs,
    config: Config,
    lock: Option<Lock>,
) -> Result<(), Failure> {
    let metrics_address = config.agent.metrics_listen;
    let mut shell = Shell::new(target, global, config)?;
    let shared = shell.shared.clone();

    if let Some(address) = metrics_address {
        let listener = TcpListener::bind(address).await.map_err(|error| {
            Failure::cannot(Reason::ListenFailed, "serve metrics on", address, error)
        })?;
        let shared = shared.clone();
        tokio::spawn(plimsoll_remote::server::metrics::serve(
            listener,
            Arc::new(move || metrics_page(&shared)),
        ));
    }

    // A dry run writes nothing: no socket, and nothing on the Node.
    if target.dry_run {
        shell.run().await;
        return Ok(());
    }

    let monitor = CapacityMonitor::start(target.sysroot(), target.root(), shared.state.clone())?;

    // The socket comes first, so that it is there when systemd hears that the agent is ready.
    tokio::select! {
        biased;
        ended = serve_socket(&shared, lock) => ended,
        () = shell.run() => Ok(()),
        () = node::keep_in_sync(&shared, monitor) => Ok(()),
    }
}

/// Ends only if it cannot begin. Without the lock, it first waits for the state directory to take
/// writes again.
async fn serve_socket(shared: &Arc<Shared>, lock: Option<Lock>) -> Result<(), Failure> {
    let _lock = match lock {
        Some(lock) => lock,
        None => {
            while is_on_read_only_mount(shared.state.path()) {
                tokio::time::sleep(MOUNT_POLL).await;
            }
            take_lock(&shared.state)?
        }
    };

    let (listener, _socket_file) = socket::listen(&shared.state)?;
    tokio::spawn(api::serve(listener, shared.clone()));
    std::future::pending().await
}

/// A scrape reads what was last published, so it starts no pass and waits for none.
fn metrics_page(shared: &Shared) -> String {
    let mut page = output::agent_metrics::render(&shared.status.borrow());
    match &*shared.capacity.borrow() {
        Some(Ok(capacity)) => page += &output::capacity::prometheus(capacity),
        Some(Err(_)) => page += &output::capacity::fault_metrics(&shared.faults.borrow()),
        None => {}
    }
    page
}

/// An HTTP client that trusts this CA beside the system's.
fn client_trusting(ca_file: Option<&Path>) -> Result<Client, Failure> {
    let ca_pem = ca_file.map(text::read).transpose()?;
    Client::new(&TlsOptions {
        ca_pem,
        ..TlsOptions::default()
    })
}
