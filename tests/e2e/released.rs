//! What an earlier release stored opens whole. `tests/fixtures/format-1/README.md` says what the
//! records hold and how they were made.
//!
//! Each test works on a copy. Where a record counts only for a while, the copy's times are moved.

mod controller;
mod node;
mod rollout;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::running::Node;
use crate::support::{read_json, write};

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const BUNDLE_KEY: &str = "RWQBAQEBAQEBAYqI4910CfGV/VLbLTy6XXLKZwm/HZQSG/N0iAG0D29c";

fn fixture(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/fixtures/format-1")
        .join(relative)
}

fn copy_tree(from: &Path, to: &Path) {
    if from.is_file() {
        return write(to, fs::read(from).unwrap());
    }
    for entry in fs::read_dir(from).unwrap() {
        let name = entry.unwrap().file_name();
        copy_tree(&from.join(&name), &to.join(&name));
    }
}

/// An offline root that is as the release left its node at one moment.
struct Upgraded {
    node: Node,
    moment: &'static str,
}

impl Upgraded {
    /// The pause and the leave are left out: whether they still hold depends on today's date.
    fn at(moment: &'static str) -> Self {
        let upgraded = Self {
            node: Node::new(""),
            moment,
        };
        upgraded.configure("");

        copy_tree(&upgraded.original("/"), &upgraded.node.root());
        copy_tree(&fixture("sysroot"), &upgraded.node.beside("sysroot"));
        for name in ["pause", "leaving"] {
            let _ = fs::remove_file(upgraded.node.path(record_path(name)));
        }
        upgraded
    }

    /// The release's own settings without its peers, and then `more`.
    fn configure(&self, more: &str) {
        self.node.configure(&format!(
            "manage = true\nrollout = 'controller'\nbundle.public_keys = ['{BUNDLE_KEY}']\n{more}"
        ));
    }

    /// A command that measures the release's machine, and can find no program of this one.
    fn command(&self, words: &[&str]) -> Command {
        let mut command = self.node.command(words);
        command
            .arg("--sysroot")
            .arg(self.node.beside("sysroot"))
            .env("PATH", self.node.beside("no-programs"));
        command
    }

    fn start_agent(&mut self) {
        let mut command = self.command(&["run"]);
        self.node.start_as(&mut command);
    }

    /// Where the fixture has this path of the node.
    fn original(&self, inside: &str) -> PathBuf {
        fixture(&format!("node/{}{inside}", self.moment))
    }

    fn original_record(&self, name: &str) -> Value {
        read_json(self.original(&record_path(name)))["record"].take()
    }

    fn record(&self, name: &str) -> Value {
        read_json(self.node.path(record_path(name)))["record"].take()
    }

    fn save_record(&self, name: &str, record: &Value) {
        let stored = serde_json::json!({"format": 1, "record": record});
        write(self.node.path(record_path(name)), stored.to_string());
    }
}

fn record_path(name: &str) -> String {
    format!("/var/lib/plimsoll/{name}.json")
}
