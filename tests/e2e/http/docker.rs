//! What is read from dockerd's replies.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use plimsoll_core::Reason;
use plimsoll_core::node::Prober;
use plimsoll_remote::runtime::LocalProber;
use tempfile::TempDir;

use crate::fakes::http::{self, Response};

/// A socket that answers one request.
struct FakeDockerd(TempDir);

impl FakeDockerd {
    fn answering(body: &'static str) -> Self {
        let dockerd = Self(tempfile::tempdir().unwrap());
        let listener = UnixListener::bind(dockerd.socket()).unwrap();

        std::thread::spawn(move || {
            let (stream, _) = listener.accept().unwrap();
            http::read(&stream).unwrap();
            http::write(&stream, &Response::new(200, body));
        });
        dockerd
    }

    fn socket(&self) -> PathBuf {
        self.0.path().join("sock")
    }
}

#[test]
fn info_gives_the_running_containers_and_live_restore() {
    let info = r#"{"Containers": 9, "ContainersRunning": 3, "LiveRestoreEnabled": true}"#;
    let dockerd = FakeDockerd::answering(info);

    let status = LocalProber.docker(&dockerd.socket()).unwrap();

    assert_eq!(status.running_containers, 3);
    assert!(status.live_restore);
}

#[test]
fn info_without_a_container_count_is_an_error() {
    for info in ["", "{}", r#"{"ContainersRunning": null}"#, "<html>"] {
        let dockerd = FakeDockerd::answering(info);

        let failure = LocalProber.docker(&dockerd.socket()).unwrap_err();

        assert_eq!(failure.reason, Reason::BadReply, "{info}");
    }
}

#[test]
fn the_newest_reload_is_found_and_one_without_a_time_is_an_error() {
    for (events, expected) in [
        ("", Ok(0)),
        ("{\"timeNano\": 7}\n{\"timeNano\": 5}\n", Ok(7)),
        ("{\"Action\": \"reload\"}\n", Err(Reason::BadReply)),
    ] {
        let dockerd = FakeDockerd::answering(events);

        let reloaded_at = LocalProber.docker_reloaded_at(&dockerd.socket());

        assert_eq!(reloaded_at.map_err(|failure| failure.reason), expected);
    }
}
