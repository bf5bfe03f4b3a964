//! `plimsoll fleet serve`: reads every Node, plans a round, and carries it out, while it holds the Lease.

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use clap::Args;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::fleet::{self, Grant, Member, Phase, Policy, Step};
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::group::{Drain, Lease};
use plimsoll_remote::kube::Kube;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::exit::Exit;

const LEASE: &str = "plimsoll-rollout";
const BUSY_INTERVAL: Duration = Duration::from_secs(3);
const IDLE_INTERVAL: Duration = Duration::from_secs(20);
/// It rests this many times as long as a round took, so that a large fleet is listed less often.
const REST_FACTOR: u32 = 4;

#[derive(Args, Debug)]
pub struct Arguments {
    /// How many nodes may be changing at once, after the canary
    #[arg(long, value_name = "N", default_value = "1")]
    max_unavailable: NonZeroUsize,
    /// Halt if a node takes longer than this to drain, or to report on its change
    #[arg(long, value_name = "SECONDS", default_value = "1200")]
    node_timeout: NonZeroU32,
}

pub async fn run(kube: &Kube, arguments: &Arguments) -> Result<Exit, Failure> {
    let node_timeout = SignedDuration::from_secs(arguments.node_timeout.get().into());
    let policy = Policy {
        max_unavailable: arguments.max_unavailable.get(),
        node_timeout,
    };
    let host = nix::unistd::gethostname().unwrap_or_default();
    let identity = format!(
        "{}-{}-{}",
        host.display(),
        std::process::id(),
        Timestamp::now().subsec_nanosecond()
    );
    let mut lease = Lease::new(
        kube.namespace().as_deref().unwrap_or("kube-system"),
        LEASE,
        identity,
    );
    let listen = |kind| {
        signal(kind).map_err(|error| Failure::cannot(Reason::Internal, "handle", "signals", error))
    };
    let (mut terminate, mut interrupt) = (
        listen(SignalKind::terminate())?,
        listen(SignalKind::interrupt())?,
    );
    tokio::select! {
        () = contend(kube, &mut lease, policy) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = timeout(Lease::RETRY, lease.release(kube)).await;
    Ok(Exit::Holds)
}

async fn contend(kube: &Kube, lease: &mut Lease, policy: Policy) {
    let mut said = Said::default();
    loop {
        let deadline = Instant::now() + Lease::DEADLINE;
        match timeout_at(deadline, lease.claim(kube)).await {
            Ok(Ok(true)) => {
                said.now(vec!["leading the rollout".into()]);
                tokio::select! {
                    () = renew(kube, lease, deadline) => said.now(vec![format!("lost the Lease {LEASE}")]),
                    () = lead(kube, policy) => {}
                }
            }
            Ok(Ok(false)) => said.now(vec![format!("another controller holds the Lease {LEASE}")]),
            Ok(Err(error)) => said.now(vec![error.cannot("claim the Lease", LEASE).message]),
            Err(_) => said.now(vec![format!(
                "cannot claim the Lease {LEASE}: the API server does not answer"
            )]),
        }
        sleep(Lease::RETRY).await;
    }
}

/// Returns as soon as another controller might take over.
async fn renew(kube: &Kube, lease: &mut Lease, mut deadline: Instant) {
    loop {
        let attempt = async {
            sleep(Lease::RETRY).await;
            (Instant::now(), lease.claim(kube).await)
        };
        match timeout_at(deadline, attempt).await {
            Ok((began, Ok(true))) => deadline = began + Lease::DEADLINE,
            Ok((_, Err(_))) => {}
            Ok((_, Ok(false))) | Err(_) => return,
        }
    }
}

async fn lead(kube: &Kube, policy: Policy) {
    let mut said = Said::default();
    loop {
        let began = Instant::now();
        let (is_busy, notes) = round(kube, policy)
            .await
            .unwrap_or_else(|failure| (true, vec![failure.message]));
        said.now(notes);
        let interval = if is_busy {
            BUSY_INTERVAL
        } else {
            IDLE_INTERVAL
        };
        sleep((began.elapsed() * REST_FACTOR).clamp(interval, Duration::from_secs(60))).await;
    }
}

/// Says whether a rollout is moving, and what is in its way.
async fn round(kube: &Kube, policy: Policy) -> Result<(bool, Vec<String>), Failure> {
    let members = super::members(kube).await?;
    let halt = |(node, failure)| {
        format!("halted by {node}: {failure}; `plimsoll fleet resume` goes on without it")
    };
    let mut notes: Vec<String> = fleet::halts(&members).map(halt).collect();
    let steps = fleet::plan(&members, policy, Timestamp::now());
    let is_changing = |member: &Member| {
        matches!(
            member.grant,
            Some(Grant {
                phase: Phase::Granted,
                ..
            })
        )
    };
    let is_busy = !steps.is_empty() || members.iter().any(is_changing);
    for (index, step) in steps {
        match take(kube, &members[index], step).await {
            Ok(obstacles) => notes.extend(obstacles),
            Err(failure) if failure.reason == Reason::Conflict => {}
            Err(failure) => notes.push(failure.message),
        }
    }
    Ok((is_busy, notes))
}

async fn take(kube: &Kube, member: &Member, step: Step) -> Result<Vec<String>, Failure> {
    let (grant, cordon) = match step {
        Step::Write { grant, cordon } => (grant, cordon),
        Step::Drain { then } => match Drain::new(kube).round(&[&member.name]).await? {
            obstacles if obstacles.is_empty() => (Some(then), None),
            obstacles => return Ok(obstacles),
        },
    };
    super::write(kube, member, grant.as_ref(), cordon).await?;
    let done = match grant.as_ref().map(|grant| &grant.phase) {
        None => "released",
        Some(Phase::Draining) => "draining",
        Some(Phase::Granted) => "granted",
        Some(Phase::Halted(_)) => "halted",
        Some(Phase::Excused) => "left out",
    };
    tracing::info!(
        change = grant.as_ref().map(|grant| &grant.change),
        cordon,
        "{}: {done}",
        member.name
    );
    Ok(Vec::new())
}

/// Logs each line once for as long as it stays true.
#[derive(Default)]
struct Said(Vec<String>);

impl Said {
    fn now(&mut self, lines: Vec<String>) {
        for line in lines.iter().filter(|line| !self.0.contains(line)) {
            tracing::info!("{}", plimsoll_core::text::printable(line));
        }
        self.0 = lines;
    }
}
