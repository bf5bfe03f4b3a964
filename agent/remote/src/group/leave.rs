//! Completes the leave deployment of a member that will never answer it, so that Heat does not hold
//! the whole stack until its timeout. A deployment of any other group is left alone.

use std::time::{Duration, Instant};

use plimsoll_core::Failure;
use plimsoll_core::group::{Driver, Group, Member, State};
use serde_json::json;

use super::Cloud;
use super::api::{items, text};
use crate::http::{Error, Method, Request, escape};

/// Well past any `leave_seconds`.
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

impl Cloud {
    /// Answers at once for a server that is down or a Node that is not ready, and after `patience` for any other.
    /// Gives each member that it answered for, or why it could not.
    pub async fn release_dead(
        &self,
        group: &Group,
        patience: Duration,
    ) -> Vec<Result<String, Failure>> {
        self.memory()
            .leaving_since
            .retain(|_, since| since.elapsed() < FORGET_AFTER);
        let mut results = Vec::new();
        let is_leaving =
            |member: &&Member| member.state == State::Deleting && member.problem.is_none();
        for member in group
            .members
            .iter()
            .filter(|_| group.driver == Driver::Heat)
            .filter(is_leaving)
        {
            let is_dead = member.is_down || member.node.as_ref().is_some_and(|node| !node.is_ready);
            match self
                .release(member, if is_dead { Duration::ZERO } else { patience })
                .await
            {
                Ok(false) => {}
                Ok(true) => results.push(Ok(format!(
                    "answered the leave deployment of {}, whose agent did not",
                    member.name
                ))),
                Err(error) if error.status() == Some(404) => {}
                Err(error) => results.push(Err(
                    error.cannot("complete the leave deployment of", &member.name)
                )),
            }
        }
        results
    }

    async fn release(&self, member: &Member, patience: Duration) -> Result<bool, Error> {
        let Some(server) = member.server_id.as_ref().or(member.lost_server_id.as_ref()) else {
            return Ok(false);
        };
        let heat = self.session.endpoint(&["orchestration"]).await?;
        let listed = self
            .get(format!(
                "{heat}/software_deployments?server_id={}",
                escape(server)
            ))
            .await?;
        let mut released = false;
        for deployment in items(&listed["software_deployments"]) {
            let id = text(&deployment["id"]);
            let is_waiting =
                deployment["action"] == "DELETE" && deployment["status"] == "IN_PROGRESS";
            if !is_waiting
                || deployment["server_id"]
                    .as_str()
                    .is_some_and(|its| its != server)
            {
                continue;
            }
            if self
                .memory()
                .leaving_since
                .entry(id.to_owned())
                .or_insert_with(Instant::now)
                .elapsed()
                < patience
            {
                continue;
            }
            let config = self
                .get(format!(
                    "{heat}/software_configs/{}",
                    escape(text(&deployment["config_id"]))
                ))
                .await?;
            if config["software_config"]["group"] == "plimsoll" {
                let answer = json!({"status": "COMPLETE", "status_reason": "The agent did not answer; plimsoll did."});
                let request = Request::new(
                    Method::PUT,
                    format!("{heat}/software_deployments/{}", escape(id)),
                );
                self.session.send(request.json(&answer)).await?.success()?;
                released = true;
            }
        }
        Ok(released)
    }
}
