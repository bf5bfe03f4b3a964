//! A cloud that is away when the controller starts, and a credential that dies under a resize.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::faults::site;
use super::{Site, message};
use crate::fakes::autoscaler::{Authority, FLAGS};
use crate::fakes::http::Response;
use crate::fakes::openstack::RUNNING;
use crate::support::{assert_contains, assert_starts_with, json, shell};

/// A `group serve` with its probes. Killed when dropped.
struct Starting {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
    probes: String,
}

impl Starting {
    /// Returns once it has said that it waits for a Magnum that fails.
    fn while_magnum_fails(site: &Site) -> Self {
        site.cloud.world().canned = vec![("/clusters", 503, json!({}))];
        Authority::new().install(site.home.path());

        let mut command = site.command(&format!("serve demo {FLAGS} --health-listen 127.0.0.1:0"));
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut starting = Self {
            child,
            log,
            probes: String::new(),
        };

        starting.probes = starting.said_after("listening on ");
        assert_contains(starting.said_after("waiting for the cloud: "), "HTTP 503");
        starting
    }

    fn said_after(&mut self, words: &str) -> String {
        let mut lines = self.log.by_ref().map(Result::unwrap);
        let rest = lines.find_map(|line| Some(line.split_once(words)?.1.to_owned()));
        rest.unwrap()
    }

    fn probe(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.probes).unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: probe\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();

        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }
}

impl Drop for Starting {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_controller_waits_for_magnum_alive_and_not_ready() {
    let site = Site::new(&[RUNNING], 0);
    let controller = Starting::while_magnum_fails(&site);

    assert_starts_with(&controller.probe("/healthz"), "HTTP/1.1 200");
    let not_ready = controller.probe("/readyz");
    assert_starts_with(&not_ready, "HTTP/1.1 503");
    assert_contains(
        &not_ready,
        "waiting for the cloud: cannot read cluster demo",
    );

    site.cloud.world().canned.clear();
    let becomes_ready = (0..1200).any(|_| {
        sleep(Duration::from_millis(100));
        controller.probe("/readyz").starts_with("HTTP/1.1 200")
    });
    assert!(becomes_ready);
}

#[test]
fn a_controller_that_waits_stops_cleanly() {
    let site = Site::new(&[RUNNING], 0);
    let mut controller = Starting::while_magnum_fails(&site);

    shell(site.home.path(), &format!("kill {}", controller.child.id()));

    assert_eq!(controller.child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_controller_does_not_wait_for_an_unknown_cluster_or_a_refused_login() {
    for (path, status, expected) in [
        ("/clusters", 404, (1, "UnknownCluster")),
        ("/auth/tokens", 401, (2, "Unauthorized")),
    ] {
        let site = Site::new(&[RUNNING], 0);
        site.cloud.world().canned = vec![(path, status, json!({}))];
        Authority::new().install(site.home.path());

        let (exit, document) = json(&mut site.command(&format!("serve demo {FLAGS}")));

        assert_eq!(exit, expected.0, "{document}");
        assert_eq!(document["error"]["reason"], expected.1);
    }
}

/// Once the resize is sent, the token dies, and so many logins get this status.
fn site_that_refuses_logins(status: u16, mut refusals: u32) -> Site {
    let mut is_sent = false;

    site(move |request, cloud| {
        if !is_sent || refusals == 0 {
            is_sent |= request.path.ends_with("/resize");
            cloud(request)
        } else if request.path.ends_with("/auth/tokens") {
            refusals -= 1;
            Response::new(status, "")
        } else {
            Response::new(401, "")
        }
    })
}

#[test]
fn a_resize_stops_waiting_when_its_credential_has_died() {
    // Expired, disabled and deleted.
    for status in [401, 403, 404] {
        let site = site_that_refuses_logins(status, u32::MAX);

        let (gist, document) = site.resize("--to 5 --wait 120");

        assert_starts_with(&gist, "3 progressing");
        assert_contains(
            message(&document),
            "renew it, and run the same command again",
        );

        site.cloud.world().front = None;
        assert_starts_with(&site.resize("--to 5").0, "0 ");
        assert_eq!(site.cloud.resizes().len(), 1);
    }
}

#[test]
fn a_resize_outlasts_one_refused_login() {
    let site = site_that_refuses_logins(401, 1);

    assert_eq!(site.resize("--to 5").0, "0 resized Resized 5/5");
}
