//! One turn of a resize. Each starts from a fresh read: wait out an earlier request, plan, drain,
//! record the intent, send it, and then follow it until the members match.

use std::time::Duration;

use plimsoll_core::group::{
    Cluster, Group, Progress, Record, Request, Resize, State, Status, check, plan,
};
use plimsoll_core::text::printable;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::group::Snapshot;

use super::{Arguments, Job, Outcome};
use crate::controller::group::store::Stored;
use crate::controller::group::vanished;

/// How often a request that Magnum turned away with 429 is planned and sent again.
const MAX_DEFERRALS: u32 = 3;

pub(super) enum Turn {
    /// With what is being waited for.
    Again(Failure),
    End(Outcome, Failure),
}

impl Job<'_> {
    pub(super) async fn turn(&mut self) -> Result<Turn, Failure> {
        let turn = match self.observe().await {
            Ok((stored, record, snapshot)) if self.sent.is_some() => {
                self.follow(stored, record, &snapshot.cluster).await
            }
            Ok((stored, record, snapshot)) => self.begin(stored, record, &snapshot).await,
            Err(failure) => Err(failure),
        };
        match turn {
            Err(failure) if self.sent.is_some() && failure.reason == Reason::UnknownCluster => {
                Ok(Turn::End(
                    Outcome::Failed,
                    Failure::cannot(
                        Reason::ClusterDeleted,
                        "resize",
                        &self.group,
                        "the cluster has been deleted",
                    ),
                ))
            }
            Err(failure) if self.sent.is_some() || failure.reason == Reason::Conflict => {
                Ok(Turn::Again(failure))
            }
            turn => turn,
        }
    }

    /// The record comes first: if it is unchanged when saved, nobody sent anything during the read.
    async fn observe(&self) -> Result<(Stored, Record, Snapshot), Failure> {
        let stored = self.store.load().await?;
        let mut snapshot = self
            .cloud
            .read(Some(&self.group), self.kube.filter(|_| self.sent.is_none()))
            .await?;
        let mut record = stored.record.clone();
        record.inform(&mut snapshot.cluster, self.policy, self.clock.now());
        Ok((stored, record, snapshot))
    }

    async fn begin(
        &mut self,
        mut stored: Stored,
        mut record: Record,
        snapshot: &Snapshot,
    ) -> Result<Turn, Failure> {
        let (cluster, now) = (&snapshot.cluster, self.clock.now());
        let group = cluster
            .group(&self.group)
            .ok_or_else(|| vanished(&self.group))?;
        if let Some(failure) = &group.unread {
            return Err(failure.clone());
        }
        let request = self.request(group)?;
        let planned = plan(cluster, group, &request);
        (self.document.requested, self.document.granted) = (planned.requested, group.size());
        self.document.limited_by = planned.limited_by;
        let earlier = self
            .earlier(
                &mut record,
                cluster,
                &request,
                planned.resize.as_ref().ok().and_then(Option::as_ref),
            )
            .await?;
        let resize = match (earlier, planned.resize, group.unsettled()) {
            (Some(turn), ..) => Err(turn),
            (None, Err(refusal), _) => Err(Turn::End(Outcome::Refused, refusal)),
            (None, Ok(None), unsettled) => Err(self.unchanged(group, unsettled)),
            (None, Ok(Some(_)), Some(unsettled)) => Err(Turn::Again(unsettled)),
            (None, Ok(Some(resize)), None) => check(cluster, group, &resize)
                .map(|()| resize)
                .map_err(|objection| Turn::End(Outcome::Refused, objection)),
        };
        let resize = match resize {
            Ok(resize) => resize,
            Err(turn) => {
                self.remember(&mut stored, record).await;
                return Ok(turn);
            }
        };
        if let Some(failure) = snapshot
            .nodes_unread
            .as_ref()
            .filter(|_| !resize.remove.is_empty())
        {
            return Err(failure.clone());
        }
        if self.arguments.dry_run {
            self.grant(&resize);
            return Ok(Turn::End(
                Outcome::Resized,
                Failure::new(
                    Reason::DryRun,
                    format!("{}: would {}", group.name, resize.describe()),
                ),
            ));
        }
        if let Some(turn) = self.drain(group, &resize).await {
            return Ok(turn);
        }
        record.intend(group, resize.clone(), now);
        self.store.save(&mut stored, record).await?;
        self.send(stored, &resize).await
    }

    fn request(&mut self, group: &Group) -> Result<Request, Failure> {
        let Arguments {
            to,
            remove,
            partial,
            ..
        } = self.arguments;
        let mut ids = Vec::new();
        self.document.not_members.clear();
        for text in remove {
            match group.find(text)? {
                Some(member) => ids.push(member.id.clone()),
                None => self.document.not_members.push(text.clone()),
            }
        }
        Ok(Request {
            to: *to,
            remove: Some(ids).filter(|_| !remove.is_empty()),
            partial: *partial,
        })
    }

    /// Takes over the recorded request if it is the same as ours, and otherwise waits until it is seen or expires.
    async fn earlier(
        &mut self,
        record: &mut Record,
        cluster: &Cluster,
        request: &Request,
        ours: Option<&Resize>,
    ) -> Result<Option<Turn>, Failure> {
        let now = self.clock.now();
        let Some(intent) = &mut record.intent else {
            return Ok(None);
        };
        let elsewhere = if intent.group == self.group {
            None
        } else {
            Some(self.cloud.read(Some(&intent.group), None).await?.cluster)
        };
        let cluster = elsewhere.as_ref().unwrap_or(cluster);
        let progress = intent.advance(cluster, now);
        let is_same = intent.group == self.group
            && (Some(&intent.resize) == ours || intent.resize.meets(request));
        let waiting = format!(
            "waiting for an earlier request, \"{}\" for {}",
            intent.resize.describe(),
            intent.group
        );
        if is_same && !intent.has_ended() {
            self.document.requested = request.to.unwrap_or(intent.resize.count);
            self.grant(&intent.resize);
            self.sent = Some((record.serial, intent.clone())).filter(|_| !self.arguments.dry_run);
            return Ok(Some(Turn::Again(Failure::new(
                Reason::from("Progressing"),
                waiting,
            ))));
        }
        if progress == Progress::Repeat {
            intent.give_up();
        }
        record.close(cluster, now);
        Ok(record
            .is_held(cluster, now)
            .then(|| Turn::Again(Failure::new(Reason::EarlierResize, waiting))))
    }

    fn unchanged(&self, group: &Group, unsettled: Option<Failure>) -> Turn {
        let moving = group.unlisted
            + group.count(|member| matches!(member.state, State::Creating | State::Deleting));
        let names_nobody = self.arguments.to.is_none()
            && self.document.not_members.len() == self.arguments.remove.len();
        match unsettled {
            _ if names_nobody => {}
            Some(unsettled) => return Turn::Again(unsettled),
            None if self.arguments.to.is_some()
                && moving > 0
                && group.status == Status::Updating =>
            {
                return Turn::Again(Failure::new(
                    Reason::from("Progressing"),
                    format!("{moving} members of {} are still changing", group.name),
                ));
            }
            None => {}
        }
        Turn::End(
            Outcome::Unchanged,
            Failure::new(
                Reason::Unchanged,
                format!("{} has {} members; nothing to do", group.name, group.size()),
            ),
        )
    }

    /// `None` once the members that go are empty. Until then each turn plans again from a fresh read.
    async fn drain(&mut self, group: &Group, resize: &Resize) -> Option<Turn> {
        let drain = self.drain.as_mut()?;
        let nodes = group
            .members
            .iter()
            .filter(|member| resize.names(member))
            .filter_map(|member| member.node.as_ref());
        let nodes: Vec<_> = nodes.map(|node| node.name.as_str()).collect();
        for failure in drain.undo(&nodes).await {
            warn(&failure.message);
        }
        let blocked = |cause| {
            Failure::new(
                Reason::DrainBlocked,
                format!("draining {}: {cause}", nodes.join(", ")),
            )
        };
        match drain.round(&nodes).await {
            Ok(obstacles) if obstacles.is_empty() => None,
            Ok(obstacles) => Some(Turn::Again(blocked(obstacles.join(", ")))),
            Err(failure) if matches!(failure.reason, Reason::Forbidden | Reason::Unauthorized) => {
                Some(Turn::End(Outcome::Refused, failure))
            }
            Err(failure) => Some(Turn::Again(blocked(failure.message))),
        }
    }

    /// `stored` holds the intent already.
    async fn send(&mut self, mut stored: Stored, resize: &Resize) -> Result<Turn, Failure> {
        let is_first = self.sent.is_none();
        self.sent = stored
            .record
            .intent
            .clone()
            .map(|intent| (stored.record.serial, intent));
        self.is_committed = true;
        let error = match self.cloud.resize(&self.group, resize).await {
            Err(error) if is_first && !error.may_have_acted() => error,
            answer => {
                self.grant(resize);
                let sent = Failure::new(
                    Reason::from("Progressing"),
                    format!("{}: sent \"{}\"", self.group, resize.describe()),
                );
                return Ok(Turn::Again(answer.map_or_else(
                    |error| error.cannot("confirm the resize of", &self.group),
                    |()| sent,
                )));
            }
        };
        (self.sent, self.is_committed) = (None, false);
        let mut record = stored.record.clone();
        record.unsent();
        self.remember(&mut stored, record).await;
        let failure = error.cannot("resize", &self.group);
        self.deferrals += 1;
        match error.status() {
            Some(429) if self.deferrals <= MAX_DEFERRALS => Ok(Turn::Again(failure)),
            Some(_) => Ok(Turn::End(Outcome::Refused, failure)),
            None => Err(failure),
        }
    }

    async fn follow(
        &mut self,
        mut stored: Stored,
        mut record: Record,
        cluster: &Cluster,
    ) -> Result<Turn, Failure> {
        let now = self.clock.now();
        let Some((serial, own)) = &mut self.sent else {
            return Err(vanished(&self.group));
        };
        // A later request may have taken the record's place; ours is then only watched.
        let mut recorded = record.intent.as_mut().filter(|_| record.serial == *serial);
        let intent = recorded.as_deref_mut().unwrap_or(own);
        let (progress, resize) = (intent.advance(cluster, now), intent.resize.clone());
        if let Some(intent) = recorded {
            if progress == Progress::Repeat {
                intent.repeated(now);
                self.store.save(&mut stored, record).await?;
                return self.send(stored, &resize).await;
            }
            *own = intent.clone();
            record.close(cluster, now);
        }
        self.remember(&mut stored, record).await;
        self.release_dead(cluster).await;
        let name = &self.group;
        let all_stay = |group: &Group| {
            group
                .staying()
                .filter(|member| resize.names(member))
                .count()
                == resize.remove.len()
        };
        self.is_committed =
            !(matches!(progress, Progress::Failed(_)) && cluster.group(name).is_some_and(all_stay));
        Ok(match progress {
            Progress::Done => Turn::End(
                Outcome::Resized,
                Failure::new(
                    Reason::Resized,
                    format!("{name}: \"{}\" is done", resize.describe()),
                ),
            ),
            Progress::Failed(failure) => Turn::End(Outcome::Failed, failure),
            Progress::Waiting(what) => Turn::Again(Failure::new(
                Reason::from("Progressing"),
                format!("{name} to {}: {what}", resize.count),
            )),
            Progress::Repeat => Turn::End(
                Outcome::Failed,
                Failure::cannot(
                    Reason::ChangedByOther,
                    "resize",
                    name,
                    "another request replaced it",
                ),
            ),
        })
    }

    async fn release_dead(&self, cluster: &Cluster) {
        let Some(group) = cluster.group(&self.group) else {
            return;
        };
        for result in self
            .cloud
            .release_dead(group, Duration::from_secs(self.policy.leave_seconds()))
            .await
        {
            warn(&result.unwrap_or_else(|failure| failure.message));
        }
    }

    /// For a change that nothing is sent on the strength of.
    async fn remember(&self, stored: &mut Stored, record: Record) {
        if !self.arguments.dry_run
            && let Err(failure) = self.store.save(stored, record).await
        {
            warn(&failure.message);
        }
    }

    fn grant(&mut self, resize: &Resize) {
        self.document.granted = resize.count;
        self.document.removed = resize
            .remove
            .iter()
            .map(|victim| victim.id.clone())
            .collect();
    }
}

fn warn(message: &str) {
    tracing::warn!("{}", printable(message));
}
