//! `group resize`: takes turns until one ends it, the wait runs out or the user interrupts, and
//! then says what became of the request.

mod turn;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args};
use jiff::Timestamp;
use plimsoll_core::group::{Intent, Policy};
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::group::{Cloud, Drain};
use plimsoll_remote::kube::Kube;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use self::turn::Turn;
use super::clock::Clock;
use super::store::Store;
use super::{Target, stop};
use crate::config::GlobalArgs;
use crate::exit::{CommandError, Exit};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long the turn in hand may run on after the wait has ended.
const LAST_TURN: Duration = Duration::from_secs(30);

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct Arguments {
    /// The final size
    #[arg(long, value_name = "N", group = "change")]
    to: Option<u32>,
    /// A member to remove, by stack index, server UUID, provider ID or node name; repeatable
    #[arg(long, value_name = "ID", group = "change")]
    remove: Vec<String>,
    /// Grant what fits, rather than all or nothing
    #[arg(long)]
    partial: bool,
    /// Cordon and drain the members that go
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How long to wait; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    wait: u64,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Resized,
    Unchanged,
    Refused,
    Progressing,
    Failed,
}

#[derive(Serialize)]
struct Document {
    requested: u32,
    granted: u32,
    outcome: Outcome,
    #[serde(flatten)]
    said: Failure,
    limited_by: Vec<String>,
    not_members: Vec<String>,
    /// The ids of the members that go.
    removed: Vec<String>,
}

struct Job<'a> {
    arguments: &'a Arguments,
    policy: &'a Policy,
    cloud: Cloud,
    group: String,
    store: Store,
    kube: Option<&'a Kube>,
    drain: Option<Drain<'a>>,
    /// The request that this run sent or took over, and its serial in the record.
    sent: Option<(u64, Intent)>,
    /// The members may go, so their Nodes stay cordoned.
    is_committed: bool,
    /// How often Magnum has turned the request away for now.
    deferrals: u32,
    clock: Clock,
    document: Document,
}

pub async fn run(
    arguments: &Arguments,
    policy: &Policy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let kube = arguments
        .kubeconfig
        .as_deref()
        .map(Kube::from_kubeconfig)
        .transpose()
        .map_err(CommandError::bad_input)?;
    let (cloud, group) = arguments.target.open().await?;
    let (outcome, said) = (
        Outcome::Progressing,
        Failure::new(Reason::Starting, format!("reading {group}")),
    );
    let document = Document {
        requested: 0,
        granted: 0,
        outcome,
        said,
        limited_by: vec![],
        not_members: vec![],
        removed: vec![],
    };
    let (store, kube) = (Store::directory(global, cloud.uuid()), kube.as_ref());
    let drain = kube.map(Drain::new);
    let mut job = Job {
        arguments,
        policy,
        cloud,
        group,
        store,
        kube,
        drain,
        sent: None,
        is_committed: false,
        deferrals: 0,
        clock: Clock::starting_at(Timestamp::now()),
        document,
    };
    let ended = job.work().await;
    let mut notes = job.uncordon().await;
    job.document.outcome = ended.map_err(stop)?;
    notes.extend(job.notes());
    job.document.said.message = [job.document.said.message]
        .into_iter()
        .chain(notes)
        .collect::<Vec<_>>()
        .join("; ");
    global
        .output
        .print(&job.document, |document| document.said.message.clone());
    Ok(match job.document.outcome {
        Outcome::Resized | Outcome::Unchanged => Exit::Holds,
        Outcome::Refused | Outcome::Failed => Exit::Failed,
        Outcome::Progressing => Exit::Progressing,
    })
}

impl Job<'_> {
    async fn work(&mut self) -> Result<Outcome, Failure> {
        let listen = |kind| {
            signal(kind)
                .map_err(|error| Failure::cannot(Reason::Internal, "listen for", "signals", error))
        };
        let (mut interrupt, mut terminate) = (
            listen(SignalKind::interrupt())?,
            listen(SignalKind::terminate())?,
        );
        let limit = if self.arguments.wait == 0 {
            Duration::MAX
        } else {
            Duration::from_secs(self.arguments.wait)
        };
        let (began, mut pause) = (Instant::now(), Duration::ZERO);
        loop {
            let is_last = began.elapsed().saturating_add(pause) >= limit;
            let rest = pause.min(limit.saturating_sub(began.elapsed()));
            let turn = tokio::select! {
                turn = async { tokio::time::sleep(rest).await; Box::pin(self.turn()).await } => turn?,
                () = tokio::time::sleep(limit.saturating_sub(began.elapsed()).saturating_add(LAST_TURN)) => return self.hang_up(),
                _ = interrupt.recv() => return Ok(self.give_up("interrupted")),
                _ = terminate.recv() => return Ok(self.give_up("interrupted")),
            };
            match turn {
                Turn::End(outcome, said) => {
                    self.document.said = said;
                    return Ok(outcome);
                }
                Turn::Again(waiting) if waiting == self.document.said => {
                    pause = pause.mul_f32(1.5).min(LONGEST_PAUSE)
                }
                Turn::Again(waiting) => {
                    tracing::info!("{}", plimsoll_core::text::printable(&waiting.message));
                    (self.document.said, pause) = (waiting, FIRST_PAUSE);
                }
            }
            if is_last || (self.arguments.dry_run && self.sent.is_none()) {
                return Ok(self.give_up(&format!(
                    "stopped waiting after {} s",
                    began.elapsed().as_secs()
                )));
            }
        }
    }

    fn hang_up(&mut self) -> Result<Outcome, Failure> {
        if self.sent.is_none() {
            return Err(Failure::cannot(
                Reason::NoAnswer,
                "read node group",
                &self.group,
                "the cloud did not answer in time",
            ));
        }
        Ok(self.give_up("the cloud stopped answering"))
    }

    fn give_up(&mut self, why: &str) -> Outcome {
        let said = &mut self.document.said;
        said.message = format!("{}; {why}", said.message);
        if !matches!(said.reason, Reason::DrainBlocked | Reason::RateLimited)
            || self.is_committed
            || self.sent.is_some()
        {
            return Outcome::Progressing;
        }
        said.message += ", and removed nothing";
        Outcome::Refused
    }

    async fn uncordon(&mut self) -> Vec<String> {
        match &mut self.drain {
            Some(drain) if !self.is_committed => drain
                .undo(&[])
                .await
                .into_iter()
                .map(|failure| failure.message)
                .collect(),
            _ => Vec::new(),
        }
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let Document {
            requested,
            granted,
            outcome,
            limited_by,
            not_members,
            removed,
            ..
        } = &self.document;
        let trimmed = (*outcome != Outcome::Refused
            && granted < requested
            && !limited_by.is_empty())
        .then(|| {
            format!(
                "granted {granted} of {requested}, limited by {}",
                limited_by.join(", ")
            )
        });
        let strangers =
            (!not_members.is_empty()).then(|| format!("not members: {}", not_members.join(", ")));
        let undrained = (!removed.is_empty() && self.kube.is_none())
            .then(|| "nothing is drained without --kubeconfig".into());
        [trimmed, strangers, undrained].into_iter().flatten()
    }
}
