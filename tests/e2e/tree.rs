//! A Salt tree in a temporary directory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::caps;
use crate::support::{json, plimsoll, write};

pub struct Tree(TempDir);

impl Tree {
    /// `OUT` in the text stands for a directory that the states may write in.
    pub fn of(main: &str) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        fs::create_dir(tree.path("out")).unwrap();
        write(
            tree.path("states/main.sls"),
            main.replace("OUT", tree.path("out").to_str().unwrap()),
        );
        tree
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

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

    /// The exit code, and the states by ID or else the errors.
    pub fn apply(&self, flags: &[&str]) -> (i32, Value) {
        let (code, mut document) = json(self.command(&["apply", "main"]).args(flags));
        let by_id = |state: &Value| (state["__id__"].as_str().unwrap().to_owned(), state.clone());
        (
            code,
            document["local"]
                .as_object()
                .map(|states| states.values().map(by_id).collect())
                .unwrap_or(document["local"].take()),
        )
    }

    pub fn changed(&self, flags: &[&str]) -> Vec<String> {
        let (code, states) = self.apply(flags);
        assert_eq!(code, 0, "{states:#}");
        states
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, state)| state["changes"] != json!({}))
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn said(&self) -> String {
        let output = self.command(&["apply", "main"]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Applies it under the shell's limits, and gives the exit code and all that was said.
    pub fn apply_after(&self, limits: &str) -> (Option<i32>, String) {
        let output = caps::after(limits, &self.command(&["apply", "main"]))
            .output()
            .unwrap();
        (
            output.status.code(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    }
}
