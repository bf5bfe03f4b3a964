//! Follows one Node as it changes: see
//! <https://kubernetes.io/docs/reference/using-api/api-concepts/#efficient-detection-of-changes>.
//!
//! Each watch begins with a list of the Node, and none goes on from an earlier one. So no event can
//! be missed for long. A watch that sends the present state itself needs a recent etcd.

use std::io::{self, Write};
use std::time::Duration;

use plimsoll_core::kubernetes::{NodeMetadata, NodeObject};
use serde::Deserialize;

use super::Kube;
use crate::http::{HttpError, Method};

const NODES: &str = "/api/v1/nodes";
/// After this the API server ends a watch.
const LENGTH: Duration = Duration::from_secs(30 * 60);
/// It sends a bookmark about once a minute, so a longer silence is a connection that has died.
const MAX_SILENCE: Duration = Duration::from_secs(150);
/// Twice what etcd stores of one object.
const MAX_EVENT_BYTES: usize = 3 << 20;

#[derive(Deserialize)]
struct NodeList {
    metadata: NodeMetadata,
    items: Vec<NodeObject>,
}

#[derive(Deserialize)]
struct WatchEvent {
    #[serde(rename = "type")]
    kind: EventKind,
    object: NodeObject,
}

/// Any other, such as `DELETED` or an `ERROR` with the code 410, ends the watch.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    Added,
    Modified,
    Bookmark,
}

/// Takes the stream in whatever pieces it comes, each event being one line.
struct EventLines<'a> {
    unfinished: Vec<u8>,
    visit: &'a mut (dyn FnMut(NodeObject) + Send),
}

impl Write for EventLines<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if self.unfinished.len() > MAX_EVENT_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }

            if piece.ends_with(b"\n") {
                let event: WatchEvent =
                    serde_json::from_slice(&std::mem::take(&mut self.unfinished))?;
                if event.kind != EventKind::Bookmark {
                    (self.visit)(event.object);
                }
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Kube {
    /// Visits the Node as it is, and again after each change, until the API server ends the watch.
    pub async fn watch_node(
        &self,
        name: &str,
        visit: &mut (dyn FnMut(NodeObject) + Send),
    ) -> Result<(), HttpError> {
        let selector = format!("metadata.name={name}");
        let from_cache = [("fieldSelector", &*selector), ("resourceVersion", "0")];
        let list: NodeList = self.read(NODES, &from_cache).await?.success()?.json()?;
        let mut listed = list.items.into_iter();
        match listed.find(|node| node.metadata.name == name) {
            Some(node) => visit(node),
            None => return Ok(()),
        }

        let (connection, request) = self.prepare(Method::GET, NODES);
        let request = request
            .query("watch", "true")
            .query("fieldSelector", &selector)
            .query("resourceVersion", &list.metadata.resource_version)
            .query("allowWatchBookmarks", "true")
            .query("timeoutSeconds", &LENGTH.as_secs().to_string())
            .timeout(LENGTH + MAX_SILENCE)
            .max_silence(MAX_SILENCE)
            .max_bytes(usize::MAX);

        let mut lines = EventLines {
            unfinished: Vec::new(),
            visit,
        };
        connection.stream(&request, &mut lines).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The versions that were visited, and whether the stream was taken whole.
    fn read(stream: &str, piece_bytes: usize) -> (Vec<String>, bool) {
        let mut versions = Vec::new();
        let mut lines = EventLines {
            unfinished: Vec::new(),
            visit: &mut |node| versions.push(node.metadata.resource_version),
        };
        let mut pieces = stream.as_bytes().chunks(piece_bytes);
        let is_whole = pieces.all(|piece| lines.write_all(piece).is_ok());
        (versions, is_whole)
    }

    fn event(kind: &str, version: u32) -> String {
        format!(
            "{{\"type\":\"{kind}\",\"object\":{{\"metadata\":{{\"resourceVersion\":\"{version}\"}}}}}}\n"
        )
    }

    #[test]
    fn events_are_found_however_the_stream_is_cut() {
        let stream = event("ADDED", 1) + &event("BOOKMARK", 2) + &event("MODIFIED", 3);
        for piece_bytes in 1..=stream.len() {
            assert_eq!(
                read(&stream, piece_bytes),
                (vec!["1".into(), "3".into()], true)
            );
        }
    }

    #[test]
    fn whatever_is_no_state_of_the_node_ends_the_watch() {
        let gone = "{\"type\":\"ERROR\",\"object\":{\"status\":\"Failure\",\"code\":410}}\n";
        let endless = " ".repeat(MAX_EVENT_BYTES + 1);
        for end in [&event("DELETED", 2), gone, "{\"items\":[]}\n", &endless] {
            let stream = event("ADDED", 1) + end + &event("MODIFIED", 3);
            assert_eq!(read(&stream, 4096), (vec!["1".into()], false));
        }
    }
}
