//! The `group` commands against a fake cloud.

mod caller;
mod credentials;
mod drain;
mod faults;
mod proxies;
mod resize;
mod serve;
mod show;
mod unregistered;

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::fakes::openstack::{Cloud, Member};
use crate::support::{json, plimsoll, write};

/// A cloud, and one operator's files.
struct Site {
    cloud: Cloud,
    home: TempDir,
}

impl Site {
    fn new(members: &[Member], room: i64) -> Self {
        let site = Self {
            cloud: Cloud::start(members, room),
            home: tempfile::tempdir().unwrap(),
        };
        site.configure("");
        site
    }

    fn configure(&self, toml: &str) {
        write(self.home.path().join("plimsoll.toml"), toml);
    }

    /// Sets every time in the stored record, as if another clock had written it.
    fn date_the_record(&self, time: &str) {
        fn visit(value: &mut Value, time: &str) {
            for (key, inner) in value.as_object_mut().into_iter().flatten() {
                if key.ends_with("_at") && inner.is_string() {
                    *inner = time.into()
                } else {
                    visit(inner, time)
                }
            }
        }
        let path = self.home.path().join("state/group-c1.json");
        let mut record = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        visit(&mut record, time);
        write(path, record.to_string());
    }

    /// With no credentials.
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

    fn show(&self) -> Value {
        let (exit, document) = json(&mut self.command("show demo"));
        assert_eq!(exit, 0, "{document}");
        document
    }

    /// The gist as `exit outcome reason granted/requested`, and the document.
    fn resize(&self, flags: &str) -> (String, Value) {
        let wait = if flags.contains("--wait") {
            ""
        } else {
            " --wait 60"
        };
        let (exit, it) = json(&mut self.command(&format!("resize demo {flags}{wait}")));
        (
            format!(
                "{exit} {} {} {}/{}",
                it["outcome"], it["reason"], it["granted"], it["requested"]
            )
            .replace('"', ""),
            it,
        )
    }
}
