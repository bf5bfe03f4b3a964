//! A Salt tree in a temporary directory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{self, json, plimsoll, text};
use crate::ulimit;

/// No state changed.
pub const NONE: [&str; 0] = [];

/// Holds the file root `states/`, the state directory `state/`, and `out/` for the states to write
/// in.
pub struct Tree(TempDir);

impl Tree {
    /// With this as `main.sls`. `OUT` in the text stands for the path of `out/`.
    pub fn of(main: &str) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        let out = tree.path("out");
        fs::create_dir(&out).unwrap();

        tree.write(
            "states/main.sls",
            main.replace("OUT", out.to_str().unwrap()),
        );
        tree
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        support::read(self.path(relative))
    }

    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        support::write(self.path(relative), contents);
    }

    pub fn count_entries(&self, relative: &str) -> usize {
        support::count_entries(self.path(relative))
    }

    /// Runs in the tree's directory, so flags may name its paths.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = plimsoll();
        command.current_dir(self.0.path()).args(words).args([
            "--file-root",
            "states",
            "--state-dir",
            "state",
        ]);
        command
    }

    /// The exit code, and the states by ID or else the list of errors.
    pub fn apply(&self, flags: &[&str]) -> (i32, Value) {
        let (exit, document) = json(self.command(&["apply", "main"]).args(flags));
        (exit, states_by_id(&document))
    }

    /// Like [`Self::apply`], for a pass that must exit with this code.
    #[track_caller]
    pub fn apply_exiting(&self, expected: i32, flags: &[&str]) -> Value {
        let (exit, states) = self.apply(flags);
        assert_eq!(exit, expected, "{states:#}");
        states
    }

    /// The IDs of the states that changed, in a pass that must succeed.
    #[track_caller]
    pub fn changed(&self, flags: &[&str]) -> Vec<String> {
        changed_ids(&self.apply_exiting(0, flags))
    }

    /// Applies it, and gives the table and the log.
    pub fn printed(&self) -> String {
        let (_, printed) = run(&mut self.command(&["apply", "main"]));
        printed
    }

    /// Applies it under the shell's limits. Gives the exit code, unless a signal ended it, and all
    /// that was printed.
    pub fn apply_under(&self, limits: &str) -> (Option<i32>, String) {
        let apply = self.command(&["apply", "main"]);
        run(&mut ulimit::under(limits, &apply))
    }
}

fn run(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), printed)
}

/// From the document of `apply`. A tree that does not compile has a list of errors instead.
pub fn states_by_id(document: &Value) -> Value {
    let Some(states) = document["local"].as_object() else {
        return document["local"].clone();
    };
    states
        .values()
        .map(|state| (text(&state["__id__"]), state.clone()))
        .collect()
}

/// The IDs of the states that match, in the order that they ran.
pub fn ids_where(states: &Value, matches: impl Fn(&Value) -> bool) -> Vec<String> {
    let states = states.as_object().unwrap().iter();
    states
        .filter(|(_, state)| matches(state))
        .map(|(id, _)| id.clone())
        .collect()
}

pub fn changed_ids(states: &Value) -> Vec<String> {
    ids_where(states, |state| state["changes"] != json!({}))
}

/// Nothing is remembered of a large file that changed within the clock's last tick.
pub fn let_files_settle() {
    std::thread::sleep(Duration::from_millis(50));
}
