//! Keeps a copy of this machine's Node through a watch, so that an idle tick asks the API server
//! nothing. Whenever there is no copy, the tick reads the Node itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_core::fleet::GRANT;
use plimsoll_core::kubernetes::NodeObject;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::OwnNodeClient;

/// A watch that ends sooner has failed, and the next waits for the rest of this time.
const SHORTEST_WATCH: Duration = Duration::from_secs(5 * 60);

/// One watch after another, until one fails or this is dropped.
pub(super) struct NodeWatch {
    client: Arc<OwnNodeClient>,
    copy: watch::Sender<Option<NodeObject>>,
    task: JoinHandle<()>,
    began: Instant,
}

impl NodeWatch {
    pub fn start(client: Arc<OwnNodeClient>) -> Self {
        let copy = watch::Sender::new(None);
        Self {
            task: tokio::spawn(follow(client.clone(), copy.clone())),
            client,
            copy,
            began: Instant::now(),
        }
    }

    /// Whether to go on with it, now that the kubelet's files give this client.
    pub fn is_worth_keeping(&self, client: &OwnNodeClient) -> bool {
        let is_spent = self.task.is_finished() && self.began.elapsed() >= SHORTEST_WATCH;
        !is_spent && self.client.is_same_as(client)
    }

    /// A watch can be dead for minutes before that shows, so a grant is never taken from it.
    pub fn idle_node(&self) -> Option<NodeObject> {
        let copy = self.copy.borrow().clone();
        copy.filter(|node| node.annotation(GRANT).is_none())
    }

    /// Takes in what a write has made of the Node, ahead of its event.
    pub fn note(&self, node: &NodeObject) {
        self.copy.send_modify(|copy| {
            if let Some(copy) = copy {
                copy.clone_from(node);
            }
        });
    }
}

impl Drop for NodeWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn follow(client: Arc<OwnNodeClient>, copy: watch::Sender<Option<NodeObject>>) {
    loop {
        let began = Instant::now();
        let ended = client
            .watch(&mut |node| drop(copy.send_replace(Some(node))))
            .await;
        copy.send_replace(None);

        // The tick's own read says what is wrong, if it is more than the watch.
        if let Err(failure) = ended {
            return tracing::debug!("{failure}");
        }
        if began.elapsed() < SHORTEST_WATCH {
            return;
        }
    }
}
