//! `run --once` on a node that Heat made: one poll before the pass, and the answer after it.
//! It leaves Heat to a running agent, and leaves a leave to the agent too, which alone can undo it.

use plimsoll_core::Failure;
use plimsoll_core::heat::{Answer, Deployment, Work};
use plimsoll_core::status::Report;
use plimsoll_host::state::Lock;

use super::super::{Contact, LOCK, child};
use super::acknowledgement;
use super::handshake::Handshake;
use crate::config::Config;
use crate::config::GlobalArgs;
use crate::event_loop::block_on;
use crate::pass::Target;

pub struct Visit {
    handshake: Handshake,
    joins: Vec<Deployment>,
    contact: Contact,
    _lock: Lock,
}

impl Visit {
    /// Saves the inputs of the deployments that are waiting.
    pub fn begin(
        target: &Target,
        global: &GlobalArgs,
        config: &Config,
    ) -> Result<Option<Self>, Failure> {
        if target.dry_run || child::is_supervised() {
            return Ok(None);
        }
        let state = global.state(target.root());
        let Some(handshake) = Handshake::open(target.root(), &state, &config.heat)? else {
            return Ok(None);
        };
        let Some(lock) = state.try_lock(LOCK)? else {
            return Ok(None);
        };
        let mut visit = Self {
            handshake,
            joins: Vec::new(),
            contact: Contact::Fine,
            _lock: lock,
        };
        if let Some(Work::Join {
            deployments,
            inputs,
        }) = visit.rounds()?
        {
            visit.joins = deployments;
            if let Err(failure) = visit.handshake.take_inputs(inputs, &config.bundle) {
                return visit
                    .end(&Report::broken(failure.clone()))
                    .and(Err(failure));
            }
        }
        Ok(Some(visit))
    }

    /// An answer that Heat does not take stays stored, for the next run.
    pub fn end(mut self, report: &Report) -> Result<(), Failure> {
        if !self.joins.is_empty() {
            self.handshake.finish(&self.joins, &Answer::to_join(report));
            self.rounds()?;
        }
        match self.contact {
            Contact::Waiting(Some(failure)) | Contact::Broken(failure) => Err(failure),
            _ => Ok(()),
        }
    }

    fn rounds(&mut self) -> Result<Option<Work>, Failure> {
        let rounds = async {
            loop {
                let round = self.handshake.round().await;
                self.contact = round.contact;
                match round.work {
                    Some(Work::Acknowledge(deployment)) => {
                        self.handshake.finish(&[deployment], &acknowledgement())
                    }
                    work => return work,
                }
            }
        };
        block_on(rounds).map_err(|stop| stop.failure)
    }
}
