//! What the caller tells an operator's order between steps: how a read, a drain or a send went,
//! and that the wait is over. Once a request may have reached Magnum, no error hides it.

use super::{OrderStage, OrderStatus, ResizeOrder, ResizeOutcome, SentRequest, progressing};
use crate::group::{ClusterRecord, Resize, SendFailure};
use crate::{Failure, Reason};

/// How often a request that Magnum turned away with 429 is planned and sent again.
const MAX_DEFERRALS: u32 = 3;

impl ResizeOrder {
    /// The cloud has been read again, with the Nodes or with the reason why not.
    pub fn read_anew(&mut self, nodes_unread: Option<Failure>) {
        self.nodes_unread = nodes_unread;
        self.drained = None;
    }

    /// The cloud could not be read, or the record could not be loaded or stored.
    pub fn failed(&mut self, failure: Failure) {
        if self.has_acted() && failure.reason == Reason::UnknownCluster {
            let cause = "the cluster has been deleted";
            let failure = Failure::cannot(Reason::ClusterDeleted, "resize", &self.group, cause);
            self.end(ResizeOutcome::Failed, failure);
        } else if self.has_acted() || failure.reason == Reason::Conflict {
            self.wait(failure);
        } else {
            self.status = OrderStatus::Aborted(failure);
        }
    }

    /// A round of evictions from `nodes` has left these obstacles. Says whether the Nodes are
    /// empty, in which case another step on the same read will send the request.
    pub fn drained(&mut self, nodes: Vec<String>, obstacles: Result<Vec<String>, Failure>) -> bool {
        let cause = match obstacles {
            Ok(obstacles) if obstacles.is_empty() => {
                self.drained = Some(nodes);
                return true;
            }
            Ok(obstacles) => obstacles.join(", "),
            Err(failure) if matches!(failure.reason, Reason::Forbidden | Reason::Unauthorized) => {
                self.refuse(failure);
                return false;
            }
            Err(failure) => failure.message,
        };

        let message = format!("draining {}: {cause}", nodes.join(", "));
        self.wait(Failure::new(Reason::DrainBlocked, message));
        false
    }

    /// The operator was asked whether to go on without a drain, and said no.
    pub fn declined(&mut self) {
        let message = format!("{}: not confirmed, so no running member goes", self.group);
        self.refuse(Failure::new(Reason::Declined, message));
    }

    /// `record` is stored, and its request is about to go out.
    pub fn sending(&mut self, record: &ClusterRecord) {
        if let Some(intent) = &record.intent {
            self.stage = OrderStage::Sent(SentRequest {
                serial: record.serial,
                intent: intent.clone(),
                has_spared_all: false,
            });
        }
    }

    /// Magnum has answered `resize`, or failed to. This holds only once `record` is stored again:
    /// a controller would repeat a request that stayed in it.
    pub fn answered(
        &mut self,
        record: &mut ClusterRecord,
        resize: &Resize,
        answer: Result<(), &SendFailure>,
    ) {
        let is_repeat = record
            .intent
            .as_ref()
            .is_some_and(|intent| intent.was_repeated());
        let can_retract = self.owns_intent_of(record) && !is_repeat;

        let awaited = match answer {
            Ok(()) => progressing(format!("{}: sent \"{}\"", self.group, resize.describe())),
            Err(error) if error.may_have_acted || !can_retract => {
                error.cannot("confirm the resize of", &self.group)
            }
            Err(error) => {
                record.retract_intent();
                record.intent = self.displaced.take();
                return self.turned_away(error);
            }
        };

        self.grant(resize);
        self.wait(awaited);
    }

    /// The only copy of the request certainly had no effect.
    fn turned_away(&mut self, error: &SendFailure) {
        self.stage = OrderStage::Unplanned;
        self.deferrals += 1;

        let failure = error.cannot("resize", &self.group);
        match error.status {
            Some(429) if self.deferrals <= MAX_DEFERRALS => self.wait(failure),
            Some(_) => self.refuse(failure),
            None => self.failed(failure),
        }
    }

    /// Magnum has not taken the fence's write. `record` must be stored again afterwards.
    pub fn fence_failed(&mut self, record: &mut ClusterRecord, error: &SendFailure) {
        let failure = error.cannot("fence", &self.group);
        if error.may_have_acted {
            return self.wait(failure);
        }

        // With 409 the count has risen past the new maximum since it was read.
        record.fence_refused(&self.group);
        self.deferrals += 1;
        match error.status {
            Some(409 | 429) if self.deferrals <= MAX_DEFERRALS => self.wait(failure),
            Some(_) => self.refuse(failure),
            None => self.failed(failure),
        }
    }

    /// The caller waits no longer, for the reason `why`.
    pub fn give_up(&mut self, why: &str) {
        let OrderStatus::Waiting(awaited) = &self.status else {
            return;
        };
        let reason = awaited.reason.clone();
        let message = format!("{}; {why}", awaited.message);

        let was_blocked = matches!(reason, Reason::DrainBlocked | Reason::RateLimited);
        if was_blocked && !self.is_sent() {
            self.refuse(Failure::new(reason, message + ", and removed nothing"));
        } else {
            self.end(ResizeOutcome::Progressing, Failure::new(reason, message));
        }
    }

    /// The wait ran out long ago, and the last step has still not been taken.
    pub fn timed_out(&mut self) {
        if self.has_acted() {
            return self.give_up("the cloud stopped answering");
        }

        let cause = "the cloud did not answer in time";
        self.failed(Failure::cannot(
            Reason::NoAnswer,
            "read node group",
            &self.group,
            cause,
        ));
    }
}
