//! Decides when a staged bundle is put in use, and is the agent's side of a rollout. Consent to a
//! drain is never stored: it is read from the Node, so it cannot outlive the drain.

use std::sync::Arc;

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::fleet::{Attempt, Change, Standing};
use plimsoll_core::status::Report;
use plimsoll_host::bundle::Store;
use serde::{Deserialize, Serialize};

use super::super::pass::{Order, Pass};
use super::super::settings::Rollout;
use super::super::{Agent, Contact, Event, Purpose};

const RECORD: &str = "rollout";

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// Begun, and not yet reported.
    in_hand: Option<Change>,
    last: Option<Attempt>,
}

pub struct Gate {
    agent: Arc<Agent>,
    store: Store,
    started: Timestamp,
    /// What a dry run of the staged bundle found: the change, none, or why it cannot be used.
    trial: Option<(u64, Result<Option<Change>, Failure>)>,
}

impl Gate {
    pub fn new(agent: Arc<Agent>, store: Store) -> Self {
        Self {
            agent,
            store,
            started: Timestamp::now(),
            trial: None,
        }
    }

    /// For when the node may have changed since.
    pub fn forget_trial(&mut self) {
        self.trial = None;
    }

    pub async fn step(&mut self) -> Result<Contact, Failure> {
        loop {
            let mut record: Record = self.agent.state.load(RECORD)?.unwrap_or_default();
            let staged = self.store.load()?.staged.map(|staged| staged.serial);
            let (from_bundle, refusal) = match self.consider(staged).await {
                Ok(change) => (change, None),
                Err(failure) => (None, Some(Contact::Broken(failure))),
            };
            let staged = staged.filter(|_| from_bundle.is_some());
            let is_open = self.is_gated() && self.agent.snapshot.borrow().paused_until.is_none();
            let wants = from_bundle
                .or(record.in_hand.clone())
                .or(self.awaiting_drain())
                .filter(|_| is_open);
            self.publish(&wants, &record)?;
            let Some(change) = wants else {
                return Ok(refusal.unwrap_or(Contact::Fine));
            };
            let is_used = |at| record.last.as_ref().is_some_and(|last| last.grant == at);
            let Some(grant) = self
                .agent
                .grant
                .borrow()
                .clone()
                .filter(|it| it.allows(&change) && !is_used(it.at))
            else {
                let needs = if change.drain {
                    "needs a drain"
                } else {
                    "is ready"
                };
                return Ok(refusal.unwrap_or(Contact::Queued(format!("{} {needs}", change.name))));
            };
            tracing::info!(change = change.name, "the rollout has reached this node");
            self.agent
                .tell(Event::Peer(super::ROLLOUT, Contact::Fine))
                .await;
            record.in_hand = Some(change.clone());
            self.agent.state.save(RECORD, &record)?;
            staged.map_or(Ok(()), |serial| self.store.activate(serial))?;
            let Ok(finished) = self.agent.request_pass(Purpose::Grant).await.await else {
                return Ok(Contact::Fine);
            };
            let last = Attempt {
                change: change.name,
                grant: grant.at,
                failure: finished.report.failure(),
            };
            self.agent.state.save(
                RECORD,
                &Record {
                    in_hand: None,
                    last: Some(last),
                },
            )?;
        }
    }

    /// Puts the staged bundle in use, unless it has to wait for a grant.
    async fn consider(&mut self, staged: Option<u64>) -> Result<Option<Change>, Failure> {
        let Some(serial) = staged else {
            return Ok(None);
        };
        let found = match self.trial.take().filter(|(tried, _)| *tried == serial) {
            Some((_, found)) => found,
            None => self.try_out(serial).await,
        };
        self.trial = Some((serial, found.clone()));
        let has_converged_before = !self.agent.held_generation().is_empty();
        if let Some(change) = found?.filter(|_| self.is_gated() && has_converged_before) {
            return Ok(Some(change));
        }
        self.store.activate(serial)?;
        tracing::info!(bundle = serial, "using bundle {serial}");
        drop(self.agent.request_pass(Purpose::Caller).await);
        Ok(None)
    }

    async fn try_out(&self, serial: u64) -> Result<Option<Change>, Failure> {
        let finished = Pass::start(&self.agent, Order::Trial(serial))?
            .finish()
            .await;
        let report = finished.report;
        if let Some(failure) = report.failure().filter(|_| !finished.states.is_object()) {
            return Err(Failure {
                message: format!("cannot use bundle {serial}: {failure}"),
                ..failure
            });
        }
        let changes_nothing = report.pending == 0 && report.causes.is_empty();
        Ok((!changes_nothing).then(|| change(format!("bundle-{serial}"), &report)))
    }

    /// A change from the node's own configuration or from Heat, which the last pass had to refuse.
    fn awaiting_drain(&self) -> Option<Change> {
        let last = self
            .agent
            .snapshot
            .borrow()
            .last
            .clone()
            .filter(|report| report.needs_drain())?;
        Some(change(last.generation.clone()?, &last))
    }

    fn is_gated(&self) -> bool {
        self.agent.config().rollout == Rollout::Controller && self.agent.manages()
    }

    fn publish(&self, wants: &Option<Change>, record: &Record) -> Result<(), Failure> {
        let bundle = self.store.load()?.active.map(|active| active.serial);
        let standing = Some(Standing {
            started: self.started,
            bundle,
            wants: wants.clone(),
            last: record.last.clone(),
        });
        if *self.agent.standing.borrow() != standing {
            self.agent.standing.send_replace(standing);
        }
        Ok(())
    }
}

fn change(name: String, report: &Report) -> Change {
    Change {
        name,
        generation: report.generation.clone(),
        drain: report.needs_drain(),
    }
}
