//! When to poll the bundle server.

use std::time::Duration;

use super::{AgentPolicy, Contact, Effect, Moment};
use crate::backoff::{Backoff, with_jitter};

const FIRST_RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct BundlePoller {
    /// The uptime at which the next poll is due. The poll in flight has not chosen one yet.
    due: Option<Duration>,
    is_polling: bool,
    failures_in_a_row: u32,
    /// How the last poll went, until the status has been told.
    unreported: Option<Contact>,
}

impl BundlePoller {
    pub fn poll_now(&mut self) {
        self.due = Some(Duration::ZERO);
        self.unreported = None;
    }

    pub fn next_poll(&self) -> Option<Duration> {
        self.due
    }

    pub fn begin_due_poll(&mut self, policy: &AgentPolicy, now: Moment) -> Option<Effect> {
        let is_due = self.due.is_none_or(|due| due <= now.uptime);
        if self.is_polling || !is_due || policy.bundle_poll.is_none() {
            return None;
        }

        self.due = None;
        self.is_polling = true;
        Some(Effect::PollBundleServer)
    }

    pub fn end_poll(&mut self, contact: Contact, policy: &AgentPolicy, now: Moment) {
        self.is_polling = false;

        // A reload came meanwhile, and wants a poll that starts after it.
        if self.due.is_some() {
            return;
        }
        let Some(interval) = policy.bundle_poll else {
            return;
        };

        let delay = if contact == Contact::Fine {
            self.failures_in_a_row = 0;
            interval
        } else {
            self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
            let retries = Backoff {
                first: FIRST_RETRY,
                longest: interval,
            };
            retries.after(self.failures_in_a_row)
        };
        self.due = Some(now.uptime + with_jitter(delay, now.chance));
        self.unreported = Some(contact);
    }

    /// Whether a poll has succeeded, and so may have staged a bundle, that the status has not been
    /// told of.
    pub fn has_good_news(&self) -> bool {
        self.unreported == Some(Contact::Fine)
    }

    /// How the last poll went, given once.
    pub fn take_contact(&mut self) -> Option<Contact> {
        self.unreported.take()
    }
}
