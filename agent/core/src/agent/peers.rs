//! How the agent's peers are doing. A peer that is down never stops the node from being converged.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Moment;
use crate::Failure;
use crate::status::Wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Peer {
    Heat,
    ApiServer,
    BundleServer,
}

/// How the last exchange with a peer went.
#[derive(Clone, Debug, PartialEq)]
pub enum Contact {
    Fine,
    /// It may mend by itself. There is no failure yet while the first answer is awaited.
    Waiting(Option<Failure>),
    /// Waiting will not cure it.
    Broken(Failure),
}

/// The peers that are not known to be fine.
#[derive(Default)]
pub(super) struct Peers(BTreeMap<Peer, Trouble>);

struct Trouble {
    contact: Contact,
    /// The uptime at which the peer stopped being fine.
    since: Duration,
}

impl Peer {
    fn name(self) -> &'static str {
        match self {
            Self::Heat => "Heat",
            Self::ApiServer => "the API server",
            Self::BundleServer => "the bundle server",
        }
    }
}

impl Peers {
    /// Keeps the agent from looking settled until it has heard from this peer.
    pub fn expect(&mut self, peer: Peer, now: Moment) {
        if !self.0.contains_key(&peer) {
            self.set(peer, Contact::Waiting(None), now);
        }
    }

    pub fn set(&mut self, peer: Peer, contact: Contact, now: Moment) {
        let since = self
            .0
            .remove(&peer)
            .map_or(now.uptime, |trouble| trouble.since);
        if contact != Contact::Fine {
            self.0.insert(peer, Trouble { contact, since });
        }
    }

    /// For a peer that has answered, while the agent deals with its answer. Its patience does not
    /// run meanwhile.
    pub fn restart_wait(&mut self, peer: Peer, now: Moment) {
        if self.0.remove(&peer).is_some() {
            self.expect(peer, now);
        }
    }

    pub fn contact(&self, peer: Peer) -> &Contact {
        self.0
            .get(&peer)
            .map_or(&Contact::Fine, |trouble| &trouble.contact)
    }

    /// The peers that may yet answer.
    pub fn waits(&self, now: Moment) -> Vec<Wait> {
        let mut waits = Vec::new();
        for (peer, trouble) in &self.0 {
            if let Contact::Waiting(cause) = &trouble.contact {
                waits.push(Wait {
                    on: peer.name().into(),
                    cause: cause.clone(),
                    lasted: now.uptime.saturating_sub(trouble.since),
                });
            }
        }
        waits
    }

    /// The faults that need a person.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.0
            .values()
            .filter_map(|trouble| match &trouble.contact {
                Contact::Broken(failure) => Some(failure),
                Contact::Fine | Contact::Waiting(_) => None,
            })
    }
}
