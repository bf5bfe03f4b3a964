//! Brings new desired state to the node: fetches bundles, and waits its turn in a rollout.

mod gate;
mod source;

use std::sync::Arc;
use std::time::Duration;

use plimsoll_host::bundle::Store;
use tokio::time::{Instant, sleep_until};

use self::gate::Gate;
use self::source::Source;
use super::{Agent, Contact, Event, chance};

pub(super) const SERVER: &str = "the bundle server";
const ROLLOUT: &str = "the rollout";
const FIRST_RETRY: Duration = Duration::from_secs(2);

pub(super) async fn attend(agent: Arc<Agent>) {
    let store = Store::new(agent.state.clone());
    let (mut source, mut gate) = (Source::default(), Gate::new(agent.clone(), store.clone()));
    let (mut snapshots, mut grants) = (agent.snapshot.clone(), agent.grant.subscribe());
    let (mut poll_at, mut failures, mut passes) = (Instant::now(), 0, 0);
    loop {
        let mut polled = None;
        if poll_at <= Instant::now() {
            let config = agent.config();
            let contact = source.poll(&config.bundle, &store).await;
            failures = if contact == Contact::Fine {
                0
            } else {
                (failures + 1).min(16)
            };
            let usual = config.bundle.poll_interval();
            let wait = if failures == 0 {
                usual
            } else {
                usual.min(FIRST_RETRY * (1 << (failures - 1)))
            };
            (poll_at, polled) = (
                Instant::now() + wait.mul_f64(0.8 + 0.4 * chance()),
                Some(contact),
            );
        }
        // Each pass of the agent's own, routine ones included, is followed by a fresh trial.
        let finished = snapshots.borrow_and_update().totals.passes;
        if std::mem::replace(&mut passes, finished) != finished {
            gate.forget_trial();
        }
        agent
            .tell(Event::Peer(
                ROLLOUT,
                gate.step().await.unwrap_or_else(Contact::Broken),
            ))
            .await;
        // Last, so that the agent never looks settled between fetching a bundle and using it.
        if let Some(contact) = polled {
            agent.tell(Event::Peer(SERVER, contact)).await;
        }
        tokio::select! {
            () = sleep_until(poll_at) => {}
            () = agent.reloaded.notified() => poll_at = Instant::now(),
            _ = grants.changed() => {}
            _ = snapshots.changed() => {}
        }
    }
}
