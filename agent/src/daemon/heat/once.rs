//! `run --once` on a node that Heat made: one poll before the pass, and the answer after it.
//! It leaves Heat to a running agent, and leaves a leave to the agent too, which alone can undo it.

use std::path::PathBuf;

use plimsoll_core::Failure;
use plimsoll_core::agent::HeatPoll;
use plimsoll_core::heat::{Answer, Deployment, DeploymentWork, Ledger};
use plimsoll_core::status::PassSummary;
use plimsoll_host::state::{Lock, StateDir};

use super::{HeatClient, log_finished, store_inputs};
use crate::config::{Config, GlobalArgs, HeatSettings, TargetArgs};
use crate::daemon::{LOCK, records};
use crate::event_loop::block_on;

/// A handshake that has begun, and waits for the pass.
pub struct HeatOnce {
    client: HeatClient,
    root: Option<PathBuf>,
    settings: HeatSettings,
    state: StateDir,
    ledger: Ledger,
    /// The deployments that the pass answers.
    joins: Vec<Deployment>,
    /// What went wrong in the last exchange with Heat.
    trouble: Option<Failure>,
    _lock: Lock,
}

impl HeatOnce {
    /// Stores the inputs of the deployments that are waiting. `None` if Heat is not this run's
    /// business.
    pub fn begin(
        target: &TargetArgs,
        global: &GlobalArgs,
        config: &Config,
    ) -> Result<Option<Self>, Failure> {
        if target.dry_run || !HeatClient::is_set_up(target.root(), &config.heat)? {
            return Ok(None);
        }
        let state = global.state(target.root());
        let Some(lock) = state.try_lock(LOCK)? else {
            return Ok(None);
        };

        let mut once = Self {
            client: HeatClient::default(),
            root: target.root.clone(),
            settings: config.heat.clone(),
            ledger: records::load_ledger(&state)?,
            state,
            joins: Vec::new(),
            trouble: None,
            _lock: lock,
        };
        if let Some(DeploymentWork::Join {
            deployments,
            inputs,
        }) = once.find_work()?
        {
            once.joins = deployments;
            if let Err(failure) = store_inputs(&once.state, inputs, &config.bundle) {
                return once
                    .end(&PassSummary::broken(failure.clone()))
                    .and(Err(failure));
            }
        }
        Ok(Some(once))
    }

    /// Answers the joins. An answer that Heat does not take stays stored, for the next run.
    pub fn end(mut self, pass: &PassSummary) -> Result<(), Failure> {
        if !self.joins.is_empty() {
            let joins = std::mem::take(&mut self.joins);
            self.finish(&joins, &Answer::to_join(pass));
            self.find_work()?;
        }
        self.trouble.map_or(Ok(()), Err)
    }

    /// Acknowledges whatever asks nothing of the node, and gives the rest.
    fn find_work(&mut self) -> Result<Option<DeploymentWork>, Failure> {
        let search = async {
            loop {
                match self.exchange().await {
                    Some(DeploymentWork::Acknowledge(deployment)) => {
                        self.finish(&[deployment], &Answer::acknowledgement())
                    }
                    work => return work,
                }
            }
        };
        block_on(search).map_err(|error| error.failure)
    }

    /// Polls, and sends the answers that are owed.
    async fn exchange(&mut self) -> Option<DeploymentWork> {
        let (listed, trouble) = match self
            .client
            .poll(self.root.as_deref(), &self.settings, false)
            .await
        {
            HeatPoll::Listed {
                deployments,
                unsupported_transport,
            } => (deployments, unsupported_transport),
            HeatPoll::NoHeat => return None,
            HeatPoll::BadSettings(failure) | HeatPoll::Unreachable(failure) => {
                self.trouble = Some(failure);
                return None;
            }
        };
        self.trouble = trouble;

        let plan = self.ledger.plan(&listed);
        for (deployment, receipt) in self.client.signal(plan.signals).await {
            match receipt {
                Ok(()) => self.ledger.accepted(&deployment),
                Err(failure) => self.trouble = Some(failure),
            }
        }
        self.store_ledger();
        plan.work
    }

    fn finish(&mut self, deployments: &[Deployment], answer: &Answer) {
        for deployment in deployments {
            log_finished(
                deployment,
                answer.failure.as_ref().map(|failure| &failure.reason),
            );
            self.ledger.finish(deployment, answer);
        }
        self.store_ledger();
    }

    fn store_ledger(&mut self) {
        if !self.ledger.is_empty()
            && let Err(failure) = records::store_ledger(&self.state, &self.ledger)
        {
            self.trouble = Some(failure);
        }
    }
}
