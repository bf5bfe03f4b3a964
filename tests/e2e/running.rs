//! An agent that manages a temporary offline root.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{json, plimsoll, write};

pub struct Node {
    temp: TempDir,
    agent: Option<Child>,
}

impl Node {
    pub fn new(config: &str) -> Self {
        let node = Self {
            temp: tempfile::tempdir().unwrap(),
            agent: None,
        };
        node.configure(config);
        node
    }

    /// So long that the socket's path does not fit in a socket address.
    pub fn root(&self) -> PathBuf {
        self.temp.path().join("root".repeat(20))
    }

    /// For what lies outside the root.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.temp.path().join(name)
    }

    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.root().join(inside.as_ref().strip_prefix("/").unwrap())
    }

    pub fn configure(&self, config: &str) {
        write(self.path("/etc/plimsoll/plimsoll.toml"), config);
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = plimsoll();
        command.args(words).arg("--root").arg(self.root());
        command
    }

    pub fn start(&mut self) {
        self.start_as(&mut self.command(&["run"]));
    }

    pub fn start_as(&mut self, command: &mut Command) {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.beside("log"))
            .unwrap();
        self.agent = Some(command.stderr(log).spawn().unwrap());
    }

    pub fn signal(&self, signal: Signal) {
        kill(
            Pid::from_raw(self.agent.as_ref().unwrap().id().cast_signed()),
            signal,
        )
        .unwrap();
    }

    pub fn end(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.agent.take().unwrap().wait().unwrap().code()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.beside("log")).unwrap_or_default()
    }

    pub fn status(&self) -> (i32, Value) {
        json(&mut self.command(&["status"]))
    }

    pub fn settled(&self) -> Value {
        let (exit, status) = json(&mut self.command(&["status", "--wait", "60"]));
        assert_eq!(exit, 0, "{status}");
        status
    }

    /// Waits until the condition is true with this reason, and gives its message.
    pub fn reaches(&self, name: &str, reason: &str) -> String {
        self.eventually(|| {
            let (_, status) = self.status();
            let found = status["conditions"]
                .as_array()?
                .iter()
                .find(|condition| condition["type"] == name)?;
            (found["status"] == "True" && found["reason"] == reason)
                .then(|| found["message"].to_string())
        })
    }

    #[track_caller]
    pub fn eventually<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(60) {
            if let Some(found) = look() {
                return found;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        panic!(
            "it never happened; status: {}\n{}",
            self.status().1,
            self.log()
        );
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.agent.is_some() {
            self.end(Signal::SIGKILL);
        }
    }
}
