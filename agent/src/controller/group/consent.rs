//! A member whose Node is not known cannot be drained, and without a kubeconfig none is known.
//! `group resize` says so before a running one goes, and asks first if somebody is there to answer.

use std::io::{IsTerminal, Write};

use plimsoll_core::group::{Group, NodeReading, Resize};
use tokio::sync::oneshot;

use super::warn;

/// Which members the operator knows to go undrained.
#[derive(Default)]
pub(super) struct UndrainedConsent {
    is_assumed: bool,
    agreed: Vec<String>,
    /// Those that the next question is about.
    in_question: Vec<String>,
}

impl UndrainedConsent {
    /// Warns as before, but never asks.
    pub fn assume(&mut self) {
        self.is_assumed = true;
    }

    /// Warns of the running members that the resize takes undrained. `false` if it must wait for
    /// [`Self::ask`].
    pub fn covers(&mut self, group: &Group, resize: &Resize) -> bool {
        let mut names = Vec::new();
        for member in &group.members {
            let is_undrained = member.is_alive() && member.node.is_none();
            if is_undrained && resize.may_take(member) && !self.agreed.contains(&member.name) {
                names.push(member.name.clone());
            }
        }
        if names.is_empty() {
            return true;
        }

        let why = match group.nodes {
            NodeReading::Unasked => "nothing is drained without --kubeconfig",
            NodeReading::Read | NodeReading::Failed => "no Node was found to drain",
        };
        warn(&format!("about to remove {}; {why}", names.join(", ")));

        let must_ask = !self.is_assumed && std::io::stdin().is_terminal();
        if must_ask {
            self.in_question = names;
        } else {
            self.agreed.append(&mut names);
        }
        !must_ask
    }

    /// The operator's answer, or `None` if there is nothing to ask.
    pub async fn ask(&mut self) -> Option<bool> {
        if self.in_question.is_empty() {
            return None;
        }
        self.agreed.append(&mut self.in_question);

        // On a thread of its own, so that Ctrl-C still ends the command.
        let _ = write!(std::io::stderr(), "Remove without draining? [y/N] ");
        let (sender, answer) = oneshot::channel();
        std::thread::spawn(move || {
            let mut line = String::new();
            let _ = std::io::stdin().read_line(&mut line);
            let _ = sender.send(line.trim().to_ascii_lowercase());
        });

        Some(matches!(answer.await.as_deref(), Ok("y" | "yes")))
    }
}
