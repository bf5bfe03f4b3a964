//! The `group` commands against a fake cloud.

pub mod autoscaler;
mod credentials;
mod drain;
mod faults;
mod provider;
mod proxies;
mod resize;
mod serve;
mod show;
mod unregistered;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::fakes::http::{Request, Response};
use crate::fakes::openstack::{BUILDING, Cloud, FAILED, Member, RUNNING};
use crate::support::{json, json_exiting, plimsoll, read_json, set_times, write};

/// Heat lists it as complete, and Nova no longer has its server.
const SERVER_DELETED: Member = Member {
    server: None,
    ..RUNNING
};
/// Heat is making it, and has not yet asked Nova for a server.
const ORDERED: Member = Member {
    server: None,
    ..BUILDING
};
/// Heat gave up on the update before it came to this member.
const NEVER_STARTED: Member = Member {
    status: "INIT_COMPLETE",
    ..FAILED
};

/// Has the cloud itself answer a request.
type Upstream<'a> = &'a mut dyn FnMut(&Request) -> Response;

/// A cloud, and one operator's files.
pub struct Site {
    pub cloud: Cloud,
    home: TempDir,
}

impl Site {
    /// The cluster `demo` has these default workers, and the quota has `room` for more.
    pub fn new(members: &[Member], room: i64) -> Self {
        let site = Self {
            cloud: Cloud::start(members, room),
            home: tempfile::tempdir().unwrap(),
        };
        site.configure("");
        site
    }

    /// Four members and room for two more. Every request goes to `front` first.
    fn behind(front: impl FnMut(&Request, Upstream<'_>) -> Response + Send + 'static) -> Self {
        let site = Self::new(&[RUNNING; 4], 2);
        site.cloud.world().front = Some(Box::new(front));
        site
    }

    /// In the operator's home, which is where commands run.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    pub fn record_path(&self) -> PathBuf {
        self.path("state/group-c1.json")
    }

    fn configure(&self, toml: &str) {
        write(self.path("plimsoll.toml"), toml);
    }

    /// Sets every time in the stored record, as if another clock had written it.
    fn date_the_record(&self, time: &str) {
        let mut record = read_json(self.record_path());
        set_times(&mut record, time);
        write(self.record_path(), record.to_string());
    }

    /// From now on, every request whose path holds `part` gets this status.
    fn fail_requests(&self, part: &'static str, status: u16) {
        self.cloud.world().canned = vec![(part, status, serde_json::json!({}))];
    }

    fn count_requests(&self, matches: impl Fn(&Request) -> bool) -> usize {
        let requests = self.cloud.server.requests();
        requests.into_iter().filter(matches).count()
    }

    fn command_without_credentials(&self, words: &str) -> Command {
        let mut command = plimsoll();
        command
            .current_dir(self.home.path())
            .env("HOME", self.home.path())
            .env("SSL_CERT_FILE", "/dev/null")
            .arg("group")
            .args(words.split(' '))
            .args(["--state-dir", "state", "--config", "plimsoll.toml"]);
        command
    }

    /// `plimsoll group WORDS`.
    fn command(&self, words: &str) -> Command {
        let mut command = self.command_without_credentials(words);
        self.cloud.log_in(&mut command);
        command
    }

    /// The document of `group show`, which must succeed.
    #[track_caller]
    pub fn show(&self) -> Value {
        json_exiting(0, &mut self.command("show demo"))
    }

    /// Runs `group resize`, and sums it up as `exit outcome reason granted/requested`.
    fn resize(&self, flags: &str) -> String {
        self.resize_in_full(flags).0
    }

    /// Like [`Self::resize`], with the document too.
    fn resize_in_full(&self, flags: &str) -> (String, Value) {
        let mut command = self.command(&format!("resize demo {flags}"));
        if !flags.contains("--wait") {
            command.args(["--wait", "60"]);
        }

        let (exit, document) = json(&mut command);
        let summary = format!(
            "{exit} {} {} {}/{}",
            document["outcome"], document["reason"], document["granted"], document["requested"]
        );
        (summary.replace('"', ""), document)
    }
}
