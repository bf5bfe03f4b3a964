//! The `group` commands against a fake cloud.

pub mod caller;
mod cluster_api;
mod credentials;
mod drain;
mod faults;
mod fence;
mod hardware;
mod kubeconfig;
mod labels;
mod leave;
mod management;
mod proxies;
mod replace;
mod resize;
mod serve;
mod show;
mod startup;
mod unregistered;

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fakes::http::{Request, Response};
use crate::fakes::openstack::{Cloud, Member};
use crate::support::{json, json_exiting, plimsoll, read_json, set_times, text, write};

/// A cloud, and one operator's files.
pub struct Site {
    pub cloud: Cloud,
    home: TempDir,
}

impl Site {
    /// The cluster `demo`, with these workers and quota for `room` more.
    pub fn new(members: &[Member], room: i64) -> Self {
        let site = Self {
            cloud: Cloud::start(members, room),
            home: tempfile::tempdir().unwrap(),
        };
        site.configure("");
        site
    }

    /// One of the operator's files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Where the controller keeps its record when it has no kubeconfig.
    pub fn record_path(&self) -> PathBuf {
        self.path("state/group-c1.json")
    }

    /// While Magnum has a resize in hand, somebody else writes to the record.
    fn refuse_resizes_after_another_s_write(&self) {
        let path = self.record_path();
        self.cloud.world().front = Some(Box::new(move |request, cloud| {
            if !request.path.ends_with("/resize") {
                return cloud(request);
            }

            let mut stored = read_json(&path);
            stored["record"]["removed"] = json!(["another's"]);
            write(&path, stored.to_string());
            Response::json(400, json!({}))
        }));
    }

    fn configure(&self, toml: &str) {
        write(self.home.path().join("plimsoll.toml"), toml);
    }

    /// Sets every time in the stored record, as if another clock had written it.
    fn date_the_record(&self, time: &str) {
        let path = self.record_path();
        let mut record = read_json(&path);
        set_times(&mut record, time);
        write(path, record.to_string());
    }

    /// `plimsoll group` and these words, with no credentials.
    fn bare(&self, words: &str) -> Command {
        let mut command = plimsoll();
        command
            .current_dir(self.home.path())
            .env("HOME", self.home.path())
            .env("SSL_CERT_FILE", "/dev/null");
        command.arg("group").args(words.split(' ')).args([
            "--state-dir",
            "state",
            "--config",
            "plimsoll.toml",
        ]);
        command
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.bare(words);
        self.cloud.log_in(&mut command);
        command
    }

    pub fn show(&self) -> Value {
        json_exiting(0, &mut self.command("show demo"))
    }

    /// The gist as `exit outcome reason granted/requested`, and the document.
    fn resize(&self, flags: &str) -> (String, Value) {
        let wait = if flags.contains("--wait") {
            ""
        } else {
            " --wait 60"
        };
        let (exit, it) = json(&mut self.command(&format!("resize demo {flags}{wait}")));

        let gist = format!(
            "{exit} {} {} {}/{}",
            it["outcome"], it["reason"], it["granted"], it["requested"]
        );
        (gist.replace('"', ""), it)
    }

    /// How many such requests the cloud has had.
    fn count_requests(&self, which: impl Fn(&Request) -> bool) -> usize {
        let requests = self.cloud.server.requests();
        requests.iter().filter(|request| which(request)).count()
    }
}

/// The message of a command's document, or of its error.
fn message(document: &Value) -> &str {
    let said = document.get("error").unwrap_or(document);
    text(&said["message"])
}
