//! The join and leave handshakes with Heat. Polling goes on during a pass, so that a leave is never
//! stuck behind a slow join.

mod find;
mod handshake;
pub mod once;

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::heat::{Answer, Deployment, Pace, Work};
use plimsoll_core::{Failure, Reason};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use self::handshake::{Handshake, Round};
use super::pass::Finished;
use super::{Agent, Contact, Event, Purpose, chance};

pub(super) const PEER: &str = "Heat";

struct Attendant {
    agent: Arc<Agent>,
    handshake: Option<Handshake>,
    joining: Option<Joining>,
    busy_at: Instant,
    failures_in_a_row: u32,
    told: Option<Contact>,
}

struct Joining {
    deployments: Vec<Deployment>,
    result: oneshot::Receiver<Arc<Finished>>,
}

pub(super) async fn attend(agent: Arc<Agent>) {
    let (handshake, joining, told) = Default::default();
    let mut attendant = Attendant {
        agent,
        handshake,
        joining,
        busy_at: Instant::now(),
        failures_in_a_row: 0,
        told,
    };
    loop {
        if let Some(contact) = attendant.turn().await {
            attendant.report(contact).await;
            attendant.rest().await;
        }
    }
}

impl Attendant {
    /// `None` if there is an answer to deliver at once.
    async fn turn(&mut self) -> Option<Contact> {
        if let Err(failure) = self.open() {
            return Some(Contact::Broken(failure));
        }
        let Some(handshake) = &mut self.handshake else {
            return Some(Contact::Fine);
        };
        let Round {
            work,
            delivered,
            contact,
        } = handshake.round().await;
        if delivered || work.is_some() {
            self.busy_at = Instant::now();
        }
        match work {
            Some(Work::Acknowledge(deployment)) => {
                handshake.finish(&[deployment], &acknowledgement())
            }
            Some(Work::Leave {
                deployment,
                abandoned,
            }) => {
                let (reply, details) = oneshot::channel();
                self.joining = None;
                self.agent.tell(Event::Leave(reply)).await;
                let Ok(details) = details.await else {
                    return Some(contact);
                };
                handshake.finish(&abandoned, &overtaken());
                handshake.finish(&[deployment], &Answer::to_leave(&details));
            }
            Some(Work::Join {
                deployments,
                inputs,
            }) if self.joining.is_none() => {
                match handshake.take_inputs(inputs, &self.agent.config().bundle) {
                    Ok(()) => {
                        self.joining = Some(Joining {
                            deployments,
                            result: self.agent.request_pass(Purpose::Deployment).await,
                        });
                        return Some(contact);
                    }
                    Err(failure) => handshake.finish(&deployments, &Answer::failure(failure)),
                }
            }
            _ => match self
                .joining
                .as_mut()
                .map(|joining| joining.result.try_recv())
            {
                None | Some(Err(oneshot::error::TryRecvError::Empty)) => return Some(contact),
                Some(finished) => self.end_join(finished.ok()),
            },
        }
        None
    }

    /// Reads the settings again while there are none, or while they do not work.
    fn open(&mut self) -> Result<(), Failure> {
        let config = self.agent.config();
        if self.failures_in_a_row < 3
            && self
                .handshake
                .as_ref()
                .is_some_and(|it| it.settings == config.heat)
        {
            return Ok(());
        }
        let mut opened =
            Handshake::open(self.agent.target.root(), &self.agent.state, &config.heat)?;
        if let (Some(opened), Some(earlier)) = (&mut opened, self.handshake.take()) {
            opened.succeed(earlier);
        }
        self.handshake = opened;
        Ok(())
    }

    async fn report(&mut self, contact: Contact) {
        self.failures_in_a_row = if contact == Contact::Fine {
            0
        } else {
            self.failures_in_a_row.saturating_add(1)
        };
        if let Contact::Waiting(Some(failure)) = &contact
            && self.told.as_ref() != Some(&contact)
        {
            tracing::warn!(
                reason = failure.reason.as_str(),
                "{}",
                plimsoll_core::text::printable(&failure.message)
            );
        }
        self.told = Some(contact.clone());
        self.agent.tell(Event::Peer(PEER, contact)).await;
    }

    /// Until the next poll is due, or the join's pass ends.
    async fn rest(&mut self) {
        let delay = self.delay();
        let Some(joining) = &mut self.joining else {
            return sleep(delay).await;
        };
        if let Ok(finished) = tokio::time::timeout(delay, &mut joining.result).await {
            self.end_join(finished.ok());
        }
    }

    fn delay(&self) -> Duration {
        let pace = Pace {
            joined: self.handshake.as_ref().is_some_and(Handshake::has_joined),
            quiet_for: self.busy_at.elapsed(),
            failures_in_a_row: self.failures_in_a_row,
            settled: self.agent.config().heat.settled_poll(),
        };
        pace.delay(chance())
    }

    /// A pass that was cut short answers nothing; the deployment is still new, and runs again.
    fn end_join(&mut self, finished: Option<Arc<Finished>>) {
        if let (Some(joining), Some(finished), Some(handshake)) =
            (self.joining.take(), finished, &mut self.handshake)
        {
            handshake.finish(&joining.deployments, &Answer::to_join(&finished.report));
        }
    }
}

fn acknowledgement() -> Answer {
    Answer::success("Nothing to do")
}

fn overtaken() -> Answer {
    Answer::failure(Failure::new(
        Reason::Leaving,
        "the node was told to leave before this deployment finished",
    ))
}
