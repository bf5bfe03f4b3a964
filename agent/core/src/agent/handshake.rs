//! The join and leave handshakes with Heat. An answer is stored before it is sent, and sent only
//! straight after a poll that lists its deployment. Polling goes on during a pass, so that a leave
//! is never stuck behind a slow join.

use std::time::Duration;

use super::{AgentPolicy, Contact, Effect, HeatPoll, Moment, Notice, RecordWrite};
use crate::Failure;
use crate::heat::{Answer, Deployment, DeploymentWork, HeatInputs, Ledger, PollPace};
use crate::safeguard::Safeguard;
use crate::status::PassSummary;

/// After so many, the settings themselves may be what is wrong.
const FAILURES_BEFORE_DISTRUST: u32 = 3;

#[derive(Default)]
pub(super) struct HeatHandshake {
    /// Kept here once read, since it may hold what a full disk refused.
    ledger: Option<Ledger>,
    work: Option<Work>,
    /// The uptime at which the next poll is due.
    poll_at: Duration,
    /// Whether a poll, or the signals that follow it, are in flight.
    is_polling: bool,
    /// An answer has been found that no poll has had the chance to send.
    has_new_answer: bool,
    /// The uptime at which Heat last had work, or took an answer.
    busy_at: Duration,
    failures_in_a_row: u32,
    /// From the poll in flight.
    unsupported_transport: Option<Failure>,
    last_contact: Option<Contact>,
    is_contact_news: bool,
}

enum Work {
    Join {
        deployments: Vec<Deployment>,
        stage: JoinStage,
    },
    Leave {
        deployment: Box<Deployment>,
        abandoned: Vec<Deployment>,
    },
}

enum JoinStage {
    Listed(HeatInputs),
    StoringInputs,
    /// The next pass to start answers it.
    AwaitingPass,
    InPass,
}

impl HeatHandshake {
    pub fn next_poll(&self) -> Option<Duration> {
        Some(self.poll_at)
    }

    pub fn begin_due_poll(&mut self, now: Moment) -> Option<Effect> {
        let is_due = self.has_new_answer || self.poll_at <= now.uptime;
        if self.is_polling || !is_due {
            return None;
        }

        self.is_polling = true;
        Some(match self.ledger {
            Some(_) => self.poll(),
            None => Effect::LoadLedger,
        })
    }

    fn poll(&self) -> Effect {
        Effect::PollHeat {
            distrust_settings: self.failures_in_a_row >= FAILURES_BEFORE_DISTRUST,
        }
    }

    /// Without the ledger, old work would look new, so nothing is polled until it has been read.
    pub fn take_ledger(
        &mut self,
        ledger: Result<Ledger, Failure>,
        policy: &AgentPolicy,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        match ledger {
            Err(failure) if Safeguard::UnknownLedgerWaits.is_on() => {
                self.end_poll(Contact::Broken(failure), policy, now, effects);
            }
            ledger => {
                self.ledger = Some(ledger.unwrap_or_default());
                effects.push(self.poll());
            }
        }
    }

    pub fn take_poll(
        &mut self,
        poll: HeatPoll,
        policy: &AgentPolicy,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        self.has_new_answer = false;

        let contact = match poll {
            HeatPoll::NoHeat => Contact::Fine,
            HeatPoll::BadSettings(failure) => Contact::Broken(failure),
            HeatPoll::Unreachable(failure) => Contact::Waiting(Some(failure)),
            HeatPoll::Listed {
                deployments,
                unsupported_transport,
            } => {
                self.unsupported_transport = unsupported_transport;
                if self.take_listing(&deployments, now, effects) {
                    return;
                }
                Contact::Fine
            }
        };
        self.end_poll(contact, policy, now, effects);
    }

    /// Says whether it sent signals, which are then part of this poll.
    fn take_listing(
        &mut self,
        listed: &[Deployment],
        now: Moment,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let Some(ledger) = &mut self.ledger else {
            return false;
        };

        let plan = ledger.plan(listed);
        if plan.work.is_some() {
            self.busy_at = now.uptime;
        }
        self.store_ledger(effects);
        self.take_work(plan.work, effects);

        let has_signals = !plan.signals.is_empty();
        if has_signals {
            effects.push(Effect::SignalHeat(plan.signals));
        }
        has_signals
    }

    fn take_work(&mut self, work: Option<DeploymentWork>, effects: &mut Vec<Effect>) {
        // Until a join has begun, a newer listing speaks for it.
        self.work.take_if(|work| {
            matches!(
                work,
                Work::Join {
                    stage: JoinStage::Listed(_),
                    ..
                }
            )
        });

        match work {
            Some(DeploymentWork::Leave {
                deployment,
                abandoned,
            }) => {
                self.work = Some(Work::Leave {
                    deployment: Box::new(deployment),
                    abandoned,
                });
            }
            Some(DeploymentWork::Join {
                deployments,
                inputs,
            }) if self.work.is_none() => {
                self.work = Some(Work::Join {
                    deployments,
                    stage: JoinStage::Listed(inputs),
                });
            }
            Some(DeploymentWork::Acknowledge(deployment)) => {
                self.finish(vec![deployment], &Answer::acknowledgement(), effects);
            }
            Some(DeploymentWork::Join { .. }) | None => {}
        }
    }

    pub fn take_receipts(
        &mut self,
        receipts: Vec<(Deployment, Result<(), Failure>)>,
        policy: &AgentPolicy,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        let mut contact = Contact::Fine;
        for (deployment, receipt) in receipts {
            match receipt {
                Ok(()) => {
                    self.busy_at = now.uptime;
                    if let Some(ledger) = &mut self.ledger {
                        ledger.accepted(&deployment);
                    }
                }
                Err(failure) if deployment.signal.is_err() => contact = Contact::Broken(failure),
                Err(failure) => contact = Contact::Waiting(Some(failure)),
            }
        }

        self.store_ledger(effects);
        self.end_poll(contact, policy, now, effects);
    }

    fn end_poll(
        &mut self,
        contact: Contact,
        policy: &AgentPolicy,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        let contact = self
            .unsupported_transport
            .take()
            .map_or(contact, Contact::Broken);
        if let Contact::Waiting(Some(failure)) = &contact
            && self.last_contact.as_ref() != Some(&contact)
        {
            effects.push(Effect::Log(Notice::HeatUnreachable(failure.clone())));
        }

        self.failures_in_a_row = match contact {
            Contact::Fine => 0,
            Contact::Waiting(_) | Contact::Broken(_) => self.failures_in_a_row.saturating_add(1),
        };
        let pace = PollPace {
            joined: self.ledger.as_ref().is_some_and(Ledger::has_joined),
            quiet_for: now.uptime.saturating_sub(self.busy_at),
            failures_in_a_row: self.failures_in_a_row,
            settled: policy.heat_poll,
        };
        self.poll_at = now.uptime + pace.delay(now.chance);
        self.is_polling = false;

        self.last_contact = Some(contact);
        self.is_contact_news = true;
    }

    /// How the last poll went, given once.
    pub fn take_contact(&mut self) -> Option<Contact> {
        let is_news = std::mem::take(&mut self.is_contact_news);
        self.last_contact.clone().filter(|_| is_news)
    }

    /// Whether Heat is about to get an answer.
    pub fn owes_answer(&self) -> bool {
        self.has_new_answer || self.wants_leave()
    }

    pub fn wants_leave(&self) -> bool {
        matches!(self.work, Some(Work::Leave { .. }))
    }

    pub fn wants_join(&self) -> bool {
        matches!(self.work, Some(Work::Join { .. }))
    }

    /// The inputs of a join that has not begun.
    pub fn inputs_to_store(&self) -> Option<&HeatInputs> {
        match &self.work {
            Some(Work::Join {
                stage: JoinStage::Listed(inputs),
                ..
            }) => Some(inputs),
            _ => None,
        }
    }

    pub fn begin_storing_inputs(&mut self) {
        if let Some(Work::Join { stage, .. }) = &mut self.work {
            *stage = JoinStage::StoringInputs;
        }
    }

    /// Inputs that cannot be stored fail the join.
    pub fn end_storing_inputs(&mut self, result: Result<(), Failure>, effects: &mut Vec<Effect>) {
        let Some(Work::Join { stage, .. }) = &mut self.work else {
            return;
        };
        match result {
            Ok(()) => *stage = JoinStage::AwaitingPass,
            Err(failure) => self.finish_join(&Answer::failure(failure), effects),
        }
    }

    pub fn begin_pass(&mut self) {
        if let Some(Work::Join {
            stage: stage @ JoinStage::AwaitingPass,
            ..
        }) = &mut self.work
        {
            *stage = JoinStage::InPass;
        }
    }

    /// Only a pass that started after the inputs were stored can answer for them.
    pub fn end_pass(&mut self, summary: &PassSummary, effects: &mut Vec<Effect>) {
        let Some(Work::Join { stage, .. }) = &self.work else {
            return;
        };
        if matches!(stage, JoinStage::InPass) || !Safeguard::JoinAwaitsOwnPass.is_on() {
            self.finish_join(&Answer::to_join(summary), effects);
        }
    }

    fn finish_join(&mut self, answer: &Answer, effects: &mut Vec<Effect>) {
        if let Some(Work::Join { deployments, .. }) = self.work.take() {
            self.finish(deployments, answer, effects);
        }
    }

    pub fn finish_leave(&mut self, details: &str, effects: &mut Vec<Effect>) {
        if let Some(Work::Leave {
            deployment,
            abandoned,
        }) = self.work.take()
        {
            self.finish(abandoned, &Answer::overtaken_by_leave(), effects);
            self.finish(vec![*deployment], &Answer::to_leave(details), effects);
        }
    }

    /// The answer goes out after the next poll, even if it could not be stored; the status says so.
    fn finish(&mut self, deployments: Vec<Deployment>, answer: &Answer, effects: &mut Vec<Effect>) {
        let Some(ledger) = &mut self.ledger else {
            return;
        };

        for deployment in deployments {
            ledger.finish(&deployment, answer);
            let reason = answer
                .failure
                .as_ref()
                .map(|failure| failure.reason.clone());
            effects.push(Effect::Log(Notice::DeploymentFinished {
                deployment: Box::new(deployment),
                reason,
            }));
        }
        self.has_new_answer = true;
        self.store_ledger(effects);
    }

    /// The store writes nothing if the record is unchanged, so this also retries a write that
    /// failed.
    fn store_ledger(&self, effects: &mut Vec<Effect>) {
        if let Some(ledger) = &self.ledger
            && !ledger.is_empty()
            && Safeguard::StoreAnswerFirst.is_on()
        {
            effects.push(Effect::Store(RecordWrite::Ledger(ledger.clone())));
        }
    }
}
