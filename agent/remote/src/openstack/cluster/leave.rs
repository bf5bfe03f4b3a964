//! Completes the leave deployment of a member that will never answer it, so that Heat does not hold
//! the whole stack until its timeout. A deployment of any other config group is left alone.

use std::collections::HashMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use plimsoll_core::Failure;
use plimsoll_core::group::{Driver, Group, Member, MemberState};

use super::MagnumCluster;
use crate::http::HttpError;
use crate::openstack::heat::{self, SoftwareDeployment};

/// Well past any `leave_seconds`.
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);
const CONFIG_GROUP: &str = "plimsoll";
const STATUS_REASON: &str = "The agent did not answer; plimsoll did.";

impl MagnumCluster {
    /// Answers at once for a server that is down or a Node that is not ready, and after `patience`
    /// for any other. Gives a line for each member that it answered for, or why it could not.
    pub async fn complete_stuck_leaves(
        &self,
        group: &Group,
        patience: Duration,
    ) -> Vec<Result<String, Failure>> {
        self.leaving_since()
            .retain(|_, since| since.elapsed() < FORGET_AFTER);
        if group.driver != Driver::Heat {
            return Vec::new();
        }

        let mut results = Vec::new();
        for member in &group.members {
            if member.state != MemberState::Deleting || member.problem.is_some() {
                continue;
            }

            let name = &member.name;
            let patience = if is_dead(member) {
                Duration::ZERO
            } else {
                patience
            };
            match self.complete_leave(member, patience).await {
                Ok(false) => {}
                Ok(true) => {
                    let line =
                        format!("answered the leave deployment of {name}, whose agent did not");
                    results.push(Ok(line));
                }
                // Heat has got past it meanwhile.
                Err(error) if error.status() == Some(404) => {}
                Err(error) => {
                    results.push(Err(error.cannot("complete the leave deployment of", name)))
                }
            }
        }
        results
    }

    /// Says whether there was one that had waited for `patience`.
    async fn complete_leave(&self, member: &Member, patience: Duration) -> Result<bool, HttpError> {
        let Some(server_id) = member.server_id.as_ref().or(member.lost_server_id.as_ref()) else {
            return Ok(false);
        };

        let mut has_completed = false;
        for deployment in heat::deployments_of(&self.session, server_id).await? {
            if !is_pending_delete(&deployment, server_id)
                || self.time_waiting(&deployment) < patience
            {
                continue;
            }

            let config_group = heat::config_group(&self.session, &deployment.config_id).await?;
            if config_group.as_deref() == Some(CONFIG_GROUP) {
                heat::complete_deployment(&self.session, &deployment.id, STATUS_REASON).await?;
                has_completed = true;
            }
        }
        Ok(has_completed)
    }

    /// Counted from the first call for this deployment.
    fn time_waiting(&self, deployment: &SoftwareDeployment) -> Duration {
        let mut first_seen = self.leaving_since();
        let since = first_seen
            .entry(deployment.id.clone())
            .or_insert_with(Instant::now);
        since.elapsed()
    }

    fn leaving_since(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.leaving_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_dead(member: &Member) -> bool {
    member.is_down || member.node.as_ref().is_some_and(|node| !node.is_ready)
}

fn is_pending_delete(deployment: &SoftwareDeployment, server_id: &str) -> bool {
    deployment.action.as_deref() == Some("DELETE")
        && deployment.status.as_deref() == Some("IN_PROGRESS")
        && deployment
            .server_id
            .as_ref()
            .is_none_or(|its| its == server_id)
}
