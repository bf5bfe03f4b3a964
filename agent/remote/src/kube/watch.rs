//! Keeps a copy of one Node, or of all, so that an idle round asks the API server nothing: see
//! <https://kubernetes.io/docs/reference/using-api/api-concepts/#efficient-detection-of-changes>.
//!
//! Each watch begins with a list, and none goes on from an earlier one. So no event can be missed
//! for long. Still, a watch can be dead for minutes before that shows: the copy may tell that there
//! is nothing to do, but whatever takes a node out of service needs a fresh read.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_core::Failure;
use plimsoll_core::backoff::{Backoff, with_jitter};
use plimsoll_core::kubernetes::NodeObject;
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::nodes::NODES;
use super::{Kube, NamedNode};
use crate::http::{HttpError, Method};
use crate::jitter::chance;

/// After about this long the API server ends a watch. As in client-go, each watch has its own
/// length, so that those that began together drift apart.
const LENGTH: Duration = Duration::from_secs(30 * 60);
/// After a watch that has ended early.
const RETRY: Backoff = Backoff {
    first: Duration::from_secs(15),
    longest: Duration::from_secs(5 * 60),
};
/// No bookmark need come while no Node changes, but an agent renews its heartbeat within this time:
/// see `process` in <https://github.com/kubernetes/apiserver/blob/master/pkg/storage/cacher/cache_watcher.go>.
const MAX_SILENCE: Duration = Duration::from_secs(11 * 60);
/// After the first bookmark, one comes about once a minute.
const MAX_BOOKMARK_GAP: Duration = Duration::from_secs(150);
/// Twice what etcd stores of one object.
const MAX_EVENT_BYTES: usize = 3 << 20;

/// In the order of a list.
type NodesByName = BTreeMap<String, Box<NodeObject>>;
/// `None` whenever no watch runs.
type SharedNodes = watch::Sender<Option<NodesByName>>;

/// One watch after another, until this is dropped.
pub struct NodeWatch {
    copy: SharedNodes,
    task: JoinHandle<()>,
}

/// Where a controller takes all the Nodes from.
#[derive(Clone, Copy)]
pub enum NodeSource<'a> {
    ApiServer(&'a Kube),
    /// The watch's copy, or the API server while there is none.
    Watch(&'a NodeWatch, &'a Kube),
}

#[derive(Deserialize)]
struct WatchEvent {
    #[serde(rename = "type")]
    kind: EventKind,
    object: NodeObject,
}

/// Any other, such as an `ERROR` with the code 410, ends the watch.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
}

/// Takes the stream in whatever pieces it comes, each event being one line.
struct EventLines<'a> {
    unfinished: Vec<u8>,
    copy: &'a SharedNodes,
    bookmarks: &'a Notify,
}

impl NodeWatch {
    /// Follows the Node with this name, or without one every Node.
    pub fn start(kube: Arc<Kube>, name: Option<&str>) -> Self {
        let selector = name.map(|name| format!("metadata.name={name}"));
        let copy = SharedNodes::new(None);
        let task = tokio::spawn(follow(kube, selector, copy.clone()));
        Self { copy, task }
    }

    /// False until the first list has come, and for a while after a watch has failed.
    pub fn has_copy(&self) -> bool {
        self.copy.borrow().is_some()
    }

    /// `None` if there is no such Node, or no copy.
    pub fn node(&self, name: &str) -> Option<NodeObject> {
        let copy = self.copy.borrow();
        Some(*copy.as_ref()?.get(name)?.clone())
    }

    /// Takes in what a write has made of a Node, ahead of its event. If an event has come since the
    /// Node was read, that may be the newer, and so it stays.
    pub fn note(&self, before: &NodeObject, after: &NodeObject) {
        self.copy.send_modify(|nodes| {
            let name = &after.metadata.name;
            if let Some(known) = nodes.as_mut().and_then(|nodes| nodes.get_mut(name))
                && known.metadata.resource_version == before.metadata.resource_version
            {
                **known = after.clone();
            }
        });
    }
}

impl Drop for NodeWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl NodeSource<'_> {
    /// Visits every Node.
    pub async fn for_each(
        self,
        visit: &mut (dyn FnMut(&NodeObject) + Send),
    ) -> Result<(), Failure> {
        if let Self::Watch(watch, _) = self
            && let Some(nodes) = &*watch.copy.borrow()
        {
            nodes.values().for_each(|node| visit(node));
            return Ok(());
        }

        let (Self::ApiServer(kube) | Self::Watch(_, kube)) = self;
        kube.for_each(NODES, &[], &mut |NamedNode(node)| visit(&node))
            .await
            .map_err(|error| error.cannot("list", "the Nodes"))
    }
}

async fn follow(kube: Arc<Kube>, selector: Option<String>, copy: SharedNodes) {
    let mut failures = 0;
    loop {
        let length = Duration::from_secs(with_jitter(LENGTH, chance()).as_secs());
        let began = Instant::now();
        let ended = list_and_watch(&kube, selector.as_deref(), length, &copy).await;
        copy.send_replace(None);

        // The caller's own read says what is wrong, if it is more than the watch.
        match ended {
            Err(error) if error.status() == Some(403) => tracing::info!("polling, as {error}"),
            Err(error) => tracing::debug!("{error}"),
            Ok(()) => {}
        }

        failures = failures_in_a_row(failures, began.elapsed(), length);
        tokio::time::sleep(with_jitter(RETRY.after(failures), chance())).await;
    }
}

/// Counts a watch that ended before its `length`. One that lasted a good while begins a new row.
fn failures_in_a_row(earlier: u32, lasted: Duration, length: Duration) -> u32 {
    if lasted >= length {
        0
    } else if lasted >= RETRY.longest {
        1
    } else {
        earlier.saturating_add(1)
    }
}

/// A watch that sends the present state itself would spare the list, but needs a recent etcd.
async fn list_and_watch(
    kube: &Kube,
    selector: Option<&str>,
    length: Duration,
    copy: &SharedNodes,
) -> Result<(), HttpError> {
    // The API server's cache spares etcd a read for each agent, but gives no pages.
    let query = match selector {
        Some(selector) => vec![("fieldSelector", selector), ("resourceVersion", "0")],
        None => Vec::new(),
    };
    let mut nodes = BTreeMap::new();
    let version = kube
        .for_each_at_version(NODES, &query, &mut |NamedNode(node)| {
            nodes.insert(node.metadata.name.clone(), Box::new(node));
        })
        .await?;
    copy.send_replace(Some(nodes));

    let (connection, request) = kube.prepare(Method::GET, NODES);
    let request = request
        .query("watch", "true")
        .query("fieldSelector", selector.unwrap_or_default())
        .query("resourceVersion", &version)
        .query("allowWatchBookmarks", "true")
        .query("timeoutSeconds", &length.as_secs().to_string())
        .timeout(length + MAX_BOOKMARK_GAP)
        .max_silence(MAX_SILENCE)
        .max_bytes(usize::MAX);

    let bookmarks = Notify::new();
    let mut lines = EventLines {
        unfinished: Vec::new(),
        copy,
        bookmarks: &bookmarks,
    };
    tokio::select! {
        ended = connection.stream(request, &mut lines) => ended,
        () = until_they_stop(&bookmarks) => Ok(()),
    }
}

/// Never returns if no bookmark comes at all.
async fn until_they_stop(bookmarks: &Notify) {
    bookmarks.notified().await;
    while timeout(MAX_BOOKMARK_GAP, bookmarks.notified())
        .await
        .is_ok()
    {}
    tracing::debug!("the watch of Nodes is taken for dead, as its bookmarks have stopped");
}

impl WatchEvent {
    fn apply_to(self, copy: &mut Option<NodesByName>) {
        let Some(nodes) = copy else {
            return;
        };

        let name = self.object.metadata.name.clone();
        match self.kind {
            EventKind::Added | EventKind::Modified => nodes.insert(name, Box::new(self.object)),
            EventKind::Deleted => nodes.remove(&name),
            EventKind::Bookmark => None,
        };
    }
}

impl Write for EventLines<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if self.unfinished.len() > MAX_EVENT_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }

            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished);
                let event: WatchEvent = serde_json::from_slice(&line)?;
                if matches!(event.kind, EventKind::Bookmark) {
                    self.bookmarks.notify_one();
                }
                self.copy.send_modify(|copy| event.apply_to(copy));
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each Node of the copy with its version, and whether the stream was taken whole.
    fn read(stream: &str, piece_bytes: usize) -> (String, bool) {
        let copy = SharedNodes::new(Some(BTreeMap::new()));
        let mut lines = EventLines {
            unfinished: Vec::new(),
            copy: &copy,
            bookmarks: &Notify::new(),
        };
        let mut pieces = stream.as_bytes().chunks(piece_bytes);
        let is_whole = pieces.all(|piece| lines.write_all(piece).is_ok());

        let nodes = copy.send_replace(None).unwrap().into_values();
        let shown = nodes.map(|it| it.metadata.name + &it.metadata.resource_version);
        (Vec::from_iter(shown).join(" "), is_whole)
    }

    fn event(kind: &str, name: &str, version: u32) -> String {
        let metadata = json!({"name": name, "resourceVersion": version.to_string()});
        json!({"type": kind, "object": {"metadata": metadata}}).to_string() + "\n"
    }

    #[test]
    fn events_are_found_however_the_stream_is_cut() {
        let events = [
            event("ADDED", "c", 1),
            event("ADDED", "b", 2),
            event("ADDED", "a", 3),
            event("BOOKMARK", "", 4),
            event("MODIFIED", "c", 5),
            event("DELETED", "b", 6),
        ];
        let stream = events.concat();
        for piece_bytes in 1..=stream.len() {
            assert_eq!(read(&stream, piece_bytes), ("a3 c5".into(), true));
        }
    }

    #[test]
    fn whatever_is_no_change_of_a_node_ends_the_watch() {
        let gone = "{\"type\":\"ERROR\",\"object\":{\"status\":\"Failure\",\"code\":410}}\n";
        let endless = " ".repeat(MAX_EVENT_BYTES + 1);
        for end in [gone, "{\"items\":[]}\n", &endless] {
            let stream = event("ADDED", "a", 1) + end + &event("MODIFIED", "a", 3);
            assert_eq!(read(&stream, 4096), ("a1".into(), false));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_is_dead_once_bookmarks_have_come_and_stopped() {
        let (copy, bookmarks) = (SharedNodes::new(None), Notify::new());
        let mut lines = EventLines {
            unfinished: Vec::new(),
            copy: &copy,
            bookmarks: &bookmarks,
        };
        let mut death = std::pin::pin!(until_they_stop(&bookmarks));

        for (kind, silent_seconds, is_dead) in [
            ("MODIFIED", 600, false),
            ("BOOKMARK", 140, false),
            ("BOOKMARK", 140, false),
            ("BOOKMARK", 160, true),
        ] {
            lines.write_all(event(kind, "a", 1).as_bytes()).unwrap();
            let waited = timeout(Duration::from_secs(silent_seconds), &mut death).await;
            assert_eq!(waited.is_ok(), is_dead, "{kind}, {silent_seconds} s");
        }
    }

    #[test]
    fn only_watches_that_end_early_delay_the_next() {
        let after = |seconds| failures_in_a_row(3, Duration::from_secs(seconds), LENGTH);
        assert_eq!([0, 299, 300, 1799, 1800].map(after), [4, 4, 1, 1, 0]);
    }

    #[tokio::test]
    async fn the_reply_to_a_write_does_not_replace_a_later_event() {
        let node = |version| {
            let event: WatchEvent = serde_json::from_str(&event("ADDED", "a", version)).unwrap();
            event.object
        };

        for (in_copy, expected) in [(1, "2"), (3, "3")] {
            let nodes = BTreeMap::from([("a".into(), Box::new(node(in_copy)))]);
            let watch = NodeWatch {
                copy: SharedNodes::new(Some(nodes)),
                task: tokio::spawn(async {}),
            };

            watch.note(&node(1), &node(2));
            assert_eq!(watch.node("a").unwrap().metadata.resource_version, expected);
        }
    }
}
