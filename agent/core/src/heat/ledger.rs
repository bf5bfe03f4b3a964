//! Remembers which deployments are finished and which answers Heat still has to accept, and from
//! that decides what to do about a listing. A finished deployment is never run again.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Answer, Deployment, Signal};

/// Beyond those still listed. A stale listing can bring back a deployment that had gone.
const REMEMBERED: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Oldest first.
    finished: Vec<Finished>,
    /// Resources that have asked for anything but DELETE, oldest first. Heat does not say which
    /// actions a deployment has; one that has only ever asked for DELETE is the leave deployment.
    join_resources: Vec<String>,
    joined: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Finished {
    id: String,
    /// The signal's body, until Heat accepts it.
    owed: Option<Value>,
}

pub struct Plan {
    pub work: Option<Work>,
    /// In order. They are safe to send only against the listing that was just read.
    pub signals: Vec<(Deployment, Value)>,
}

pub enum Work {
    /// One pass answers them all. Its inputs are those of every listed deployment, the newest winning.
    Join {
        deployments: Vec<Deployment>,
        inputs: Map<String, Value>,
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

    pub fn plan(&mut self, listed: &[Deployment]) -> Plan {
        self.note(listed);
        let signals = listed.iter().enumerate().filter_map(|(index, deployment)| {
            let body = self.entry(deployment)?.owed.clone()?;
            (!self.would_answer_for_another(index, listed)).then(|| (deployment.clone(), body))
        });
        Plan {
            signals: signals.collect(),
            work: self.work(listed),
        }
    }

    pub fn finish(&mut self, deployment: &Deployment, answer: &Answer) {
        if self.entry(deployment).is_none() {
            let wanted = !matches!(deployment.signal, Ok(Signal::Unwanted));
            self.finished.push(Finished {
                id: deployment.id.clone(),
                owed: wanted.then(|| answer.body(deployment)),
            });
            self.joined |= converges(deployment) && answer.failure.is_none();
        }
    }

    pub fn accepted(&mut self, deployment: &Deployment) {
        self.finished
            .iter_mut()
            .filter(|entry| entry.id == deployment.id)
            .for_each(|entry| entry.owed = None);
    }

    fn work(&self, listed: &[Deployment]) -> Option<Work> {
        let new = || {
            listed
                .iter()
                .filter(|deployment| self.entry(deployment).is_none())
        };
        let joins: Vec<Deployment> = new()
            .filter(|deployment| converges(deployment))
            .cloned()
            .collect();
        if let Some(leave) =
            new().find(|it| it.is_delete() && !self.join_resources.contains(&it.resource))
        {
            return Some(Work::Leave {
                deployment: leave.clone(),
                abandoned: joins,
            });
        }
        if let Some(idle) = new().find(|deployment| !converges(deployment)) {
            return Some(Work::Acknowledge(idle.clone()));
        }
        let inputs = listed
            .iter()
            .filter(|it| !it.is_delete())
            .flat_map(|it| it.inputs.clone());
        (!joins.is_empty()).then(|| Work::Join {
            deployments: joins,
            inputs: inputs.collect(),
        })
    }

    /// A replacement has its predecessor's name, and Heat would take the old answer as the new one's.
    fn would_answer_for_another(&self, index: usize, listed: &[Deployment]) -> bool {
        let rank = |index: usize| (!listed[index].is_delete(), index);
        listed.iter().enumerate().any(|(other_index, other)| {
            other.resource == listed[index].resource
                && rank(other_index) > rank(index)
                && self.entry(other).is_none_or(|entry| entry.owed.is_some())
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

    fn entry(&self, deployment: &Deployment) -> Option<&Finished> {
        self.finished.iter().find(|entry| entry.id == deployment.id)
    }
}

fn converges(deployment: &Deployment) -> bool {
    !deployment.is_delete() && deployment.action != "SUSPEND"
}

fn forget_oldest<T>(entries: &mut Vec<T>, is_listed: impl Fn(&T) -> bool) {
    let mut excess = entries
        .iter()
        .filter(|entry| !is_listed(entry))
        .count()
        .saturating_sub(REMEMBERED);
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
    use crate::Failure;
    use crate::Reason;

    /// Each entry is `id action resource`, and has the input `from` = its id.
    fn listing(entries: &[&str]) -> Vec<Deployment> {
        let entry = |line: &&str| {
            let [id, action, resource] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!()
            };
            let inputs = [
                ("deploy_action", action),
                ("deploy_resource_name", resource),
                ("deploy_signal_id", "u"),
                ("from", id),
            ];
            let inputs = inputs.map(|(name, value)| json!({"name": name, "value": value}));
            json!({"id": id, "group": "plimsoll", "inputs": inputs, "outputs": [{"name": "why", "error_output": true}]})
        };
        crate::heat::listed(&json!({"deployments": entries.iter().map(entry).collect::<Vec<_>>()}))
    }

    /// Does all that the ledger asks, with a Heat that accepts every signal.
    fn settle(ledger: &mut Ledger, entries: &[&str]) -> Vec<String> {
        let (listed, mut transcript) = (listing(entries), Vec::new());
        loop {
            let Plan { work, signals } = ledger.plan(&listed);
            for (deployment, _) in &signals {
                transcript.push(format!("signal {}", deployment.id));
                ledger.accepted(deployment);
            }
            let (verb, done) = match work {
                Some(Work::Join {
                    deployments,
                    inputs,
                }) => (format!("join with {}:", inputs["from"]), deployments),
                Some(Work::Leave {
                    deployment,
                    abandoned,
                }) => ("leave".into(), [vec![deployment], abandoned].concat()),
                Some(Work::Acknowledge(deployment)) => ("acknowledge".into(), vec![deployment]),
                None if signals.is_empty() => return transcript,
                None => continue,
            };
            transcript.push(
                done.iter()
                    .fold(verb, |line, deployment| format!("{line} {}", deployment.id)),
            );
            done.iter()
                .for_each(|deployment| ledger.finish(deployment, &Answer::success("")));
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
        let (mut ledger, listed) = (Ledger::default(), listing(&["a CREATE join"]));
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
        let Plan {
            work: None,
            signals,
        } = ledger.plan(&listed)
        else {
            panic!("it ran again")
        };
        assert_eq!(
            (&signals[0].1["deploy_status_code"], &signals[0].1["why"]),
            (&json!(2), &json!("Broken: it broke"))
        );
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
        assert_eq!(
            (ledger.finished.len(), ledger.join_resources.len()),
            (REMEMBERED + 2, REMEMBERED + 2)
        );
    }
}
