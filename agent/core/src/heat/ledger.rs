//! Remembers which deployments are finished and which answers Heat still has to accept, and from
//! that decides what to do about a listing. A finished deployment is never run again.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, Deployment, HeatInputs, Signal};

/// Beyond those still listed. A stale listing can bring back a deployment that had gone.
const REMEMBERED: usize = 64;

/// The node's own record of Heat's deployments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Oldest first.
    finished: Vec<FinishedDeployment>,
    /// Resources that have asked for anything but DELETE, oldest first. Heat does not say which
    /// actions a deployment has; one that has only ever asked for DELETE is the leave deployment.
    join_resources: Vec<String>,
    joined: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FinishedDeployment {
    id: String,
    /// The signal's body, until Heat accepts it.
    owed: Option<Value>,
}

/// What to do about one listing.
pub struct ListingPlan {
    pub work: Option<DeploymentWork>,
    /// In order. They are safe to send only against the listing that was just read.
    pub signals: Vec<OwedSignal>,
}

/// An answer that Heat has not accepted yet.
pub struct OwedSignal {
    pub deployment: Deployment,
    pub body: Value,
}

/// What the deployments that are not finished ask of the node.
pub enum DeploymentWork {
    /// One pass answers them all. Its inputs are those of every listed deployment, the newest
    /// winning.
    Join {
        deployments: Vec<Deployment>,
        inputs: HeatInputs,
    },
    /// `abandoned` are joins that it overtook.
    Leave {
        deployment: Deployment,
        abandoned: Vec<Deployment>,
    },
    /// Asks nothing of the node: a suspension, or the deletion of a join deployment.
    Acknowledge(Deployment),
}

impl Ledger {
    /// Whether a join has ever succeeded.
    pub fn has_joined(&self) -> bool {
        self.joined
    }

    /// Whether Heat has never listed a deployment, so that there is nothing to store.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Takes note of a listing, and says what to send and what to do.
    pub fn plan(&mut self, listed: &[Deployment]) -> ListingPlan {
        self.note(listed);

        let mut signals = Vec::new();
        for (index, deployment) in listed.iter().enumerate() {
            if let Some(body) = self.entry(deployment).and_then(|entry| entry.owed.as_ref())
                && !self.would_answer_for_another(index, listed)
            {
                signals.push(OwedSignal {
                    deployment: deployment.clone(),
                    body: body.clone(),
                });
            }
        }
        ListingPlan {
            work: self.work(listed),
            signals,
        }
    }

    /// Records a deployment's answer. Only its first one counts.
    pub fn finish(&mut self, deployment: &Deployment, answer: &Answer) {
        if self.entry(deployment).is_some() {
            return;
        }

        let is_wanted = !matches!(deployment.signal, Ok(Signal::Unwanted));
        self.finished.push(FinishedDeployment {
            id: deployment.id.clone(),
            owed: is_wanted.then(|| answer.body(deployment)),
        });
        self.joined |= deployment.is_join() && answer.failure.is_none();
    }

    /// Records that Heat has taken the answer.
    pub fn accepted(&mut self, deployment: &Deployment) {
        for entry in &mut self.finished {
            if entry.id == deployment.id {
                entry.owed = None;
            }
        }
    }

    fn work(&self, listed: &[Deployment]) -> Option<DeploymentWork> {
        let unfinished = listed.iter().filter(|it| self.entry(it).is_none());
        let (joins, others): (Vec<Deployment>, Vec<Deployment>) =
            unfinished.cloned().partition(Deployment::is_join);

        if let Some(leave) = others.iter().find(|it| self.is_leave(it)) {
            return Some(DeploymentWork::Leave {
                deployment: leave.clone(),
                abandoned: joins,
            });
        }
        if let Some(other) = others.into_iter().next() {
            return Some(DeploymentWork::Acknowledge(other));
        }
        if joins.is_empty() {
            return None;
        }

        let current = listed.iter().filter(|it| !it.is_delete());
        let inputs = current.flat_map(|it| it.inputs.clone()).collect();
        Some(DeploymentWork::Join {
            deployments: joins,
            inputs,
        })
    }

    fn is_leave(&self, deployment: &Deployment) -> bool {
        deployment.is_delete() && !self.join_resources.contains(&deployment.resource)
    }

    /// A replacement has its predecessor's name, and Heat would take the old answer as the new
    /// one's.
    fn would_answer_for_another(&self, index: usize, listed: &[Deployment]) -> bool {
        listed.iter().enumerate().any(|(other_index, other)| {
            let is_unanswered = self.entry(other).is_none_or(|entry| entry.owed.is_some());
            let is_newer = precedence(listed, other_index) > precedence(listed, index);
            other.resource == listed[index].resource && is_newer && is_unanswered
        })
    }

    fn note(&mut self, listed: &[Deployment]) {
        for deployment in listed.iter().filter(|deployment| !deployment.is_delete()) {
            if !self.join_resources.contains(&deployment.resource) {
                self.join_resources.push(deployment.resource.clone());
            }
        }

        forget_oldest(&mut self.finished, |entry| {
            listed.iter().any(|it| it.id == entry.id)
        });
        forget_oldest(&mut self.join_resources, |name| {
            listed.iter().any(|it| it.resource == *name)
        });
    }

    fn entry(&self, deployment: &Deployment) -> Option<&FinishedDeployment> {
        self.finished.iter().find(|entry| entry.id == deployment.id)
    }
}

/// Of two deployments with one name, the one being deleted is the predecessor, whenever it was
/// listed.
fn precedence(listed: &[Deployment], index: usize) -> (bool, usize) {
    (!listed[index].is_delete(), index)
}

fn forget_oldest<T>(entries: &mut Vec<T>, is_listed: impl Fn(&T) -> bool) {
    let unlisted = entries.iter().filter(|entry| !is_listed(entry)).count();
    let mut excess = unlisted.saturating_sub(REMEMBERED);

    entries.retain(|entry| {
        let forget = excess > 0 && !is_listed(entry);
        excess -= usize::from(forget);
        !forget
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::heat::test_deployment;
    use crate::{Failure, Reason};

    /// Each entry is `id action resource`.
    fn listing(entries: &[&str]) -> Vec<Deployment> {
        let mut listed = Vec::new();
        for entry in entries {
            let words: Vec<&str> = entry.split(' ').collect();
            listed.push(test_deployment(words[0], words[1], words[2]));
        }
        listed
    }

    /// Does all that the ledger asks, with a Heat that accepts every signal.
    fn settle(ledger: &mut Ledger, entries: &[&str]) -> Vec<String> {
        let listed = listing(entries);
        let mut transcript = Vec::new();

        loop {
            let ListingPlan { work, signals } = ledger.plan(&listed);
            for signal in &signals {
                transcript.push(format!("signal {}", signal.deployment.id));
                ledger.accepted(&signal.deployment);
            }

            let (mut line, done) = match work {
                Some(DeploymentWork::Join {
                    deployments,
                    inputs,
                }) => (format!("join with {}:", inputs["from"]), deployments),
                Some(DeploymentWork::Leave {
                    deployment,
                    abandoned,
                }) => ("leave".into(), [vec![deployment], abandoned].concat()),
                Some(DeploymentWork::Acknowledge(deployment)) => {
                    ("acknowledge".into(), vec![deployment])
                }
                None if signals.is_empty() => return transcript,
                None => continue,
            };
            for deployment in &done {
                line += &format!(" {}", deployment.id);
                ledger.finish(deployment, &Answer::acknowledgement());
            }
            transcript.push(line);
        }
    }

    #[test]
    fn a_node_joins_updates_and_leaves() {
        let mut ledger = Ledger::default();

        assert_eq!(
            settle(&mut ledger, &["a CREATE join"]),
            ["join with \"a\": a", "signal a"]
        );
        assert!(settle(&mut ledger, &["a CREATE join"]).is_empty());
        assert_eq!(
            settle(&mut ledger, &["b UPDATE join"]),
            ["join with \"b\": b", "signal b"]
        );
        assert_eq!(
            settle(&mut ledger, &["b UPDATE join", "c DELETE leave"]),
            ["leave c", "signal c"]
        );
    }

    #[test]
    fn a_replaced_join_stops_nothing_and_never_answers_for_its_replacement() {
        let transcript = settle(
            &mut Ledger::default(),
            &["new CREATE join", "old DELETE join"],
        );

        assert_eq!(
            transcript,
            [
                "acknowledge old",
                "join with \"new\": new",
                "signal new",
                "signal old"
            ]
        );
    }

    #[test]
    fn the_deletion_of_a_join_seen_earlier_stops_nothing() {
        let mut ledger = Ledger::default();
        settle(&mut ledger, &["a CREATE join"]);

        assert_eq!(
            settle(&mut ledger, &["b DELETE join"]),
            ["acknowledge b", "signal b"]
        );
    }

    #[test]
    fn an_answer_is_owed_only_while_it_is_listed_and_not_superseded() {
        let mut ledger = Ledger::default();
        let listed = listing(&["a CREATE join"]);
        ledger.finish(
            &listed[0],
            &Answer::failure(Failure::new(Reason::from("Broken"), "it broke")),
        );

        assert!(ledger.plan(&listing(&["b UPDATE join"])).signals.is_empty());
        assert!(
            ledger
                .plan(&listing(&["a CREATE join", "b CREATE join"]))
                .signals
                .is_empty()
        );

        let plan = ledger.plan(&listed);
        assert!(plan.work.is_none(), "it ran again");
        assert_eq!(plan.signals[0].body["deploy_status_code"], json!(2));
        assert_eq!(plan.signals[0].body["why"], json!("Broken: it broke"));
        assert!(!ledger.has_joined());
    }

    #[test]
    fn the_ledger_stays_small_and_keeps_what_is_listed() {
        let mut ledger = Ledger::default();

        for round in 0..1000 {
            let transcript = settle(
                &mut ledger,
                &["first CREATE join", &format!("{round} CREATE r{round}")],
            );
            assert_eq!(transcript.concat().contains("first"), round == 0);
        }

        assert_eq!(ledger.finished.len(), REMEMBERED + 2);
        assert_eq!(ledger.join_resources.len(), REMEMBERED + 2);
    }
}
