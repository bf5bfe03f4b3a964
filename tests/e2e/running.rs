//! A node made of a temporary directory, and the agent that manages it as an offline root.
//!
//! The agent is a real process, so tests wait for what they expect rather than for a time. It is
//! killed when its [`Node`] is dropped.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{json, json_exiting, plimsoll, write};

/// The file that tests edit, remove and read to see whether the agent acts.
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

// Where each condition stands in a status's `conditions`.
pub const AVAILABLE: usize = 0;
pub const PROGRESSING: usize = 1;
pub const FAILING: usize = 2;

/// How long a wait lasts before its test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A root directory, and the agent that runs on it once it is started.
pub struct Node {
    temp: TempDir,
    agent: Option<Child>,
}

/// The node's files.
impl Node {
    /// A root that holds only this `plimsoll.toml`. No agent runs yet.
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

    /// Where an absolute path of the node lies under the root.
    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.root().join(inside.as_ref().strip_prefix("/").unwrap())
    }

    /// Replaces `plimsoll.toml`, without telling the agent.
    pub fn configure(&self, config: &str) {
        write(self.path("/etc/plimsoll/plimsoll.toml"), config);
    }

    pub fn has_kubelet_config(&self) -> bool {
        self.path(KUBELET_CONFIG).exists()
    }

    pub fn remove_kubelet_config(&self) {
        fs::remove_file(self.path(KUBELET_CONFIG)).unwrap();
    }
}

/// The agent's process, and the commands that an operator runs beside it.
impl Node {
    /// `plimsoll` and these words, for this root.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = plimsoll();
        command.args(words).arg("--root").arg(self.root());
        command
    }

    /// Runs a command that must exit 0, and gives its document.
    #[track_caller]
    pub fn succeeds(&self, words: &[&str]) -> Value {
        json_exiting(0, &mut self.command(words))
    }

    /// Starts the agent, and does not wait for it to be ready.
    pub fn start(&mut self) {
        self.start_as(&mut self.command(&["run"]));
    }

    /// Like [`Self::start`], for an agent with other arguments or variables.
    pub fn start_as(&mut self, command: &mut Command) {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.beside("log"))
            .unwrap();
        self.agent = Some(command.stderr(log).spawn().unwrap());
    }

    /// Signals the agent, which must have been started.
    pub fn signal(&self, signal: Signal) {
        let agent = self.agent.as_ref().unwrap();
        kill(Pid::from_raw(agent.id().cast_signed()), signal).unwrap();
    }

    /// Signals the agent and waits for it. Gives its exit code, or none if the signal killed it.
    pub fn end(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.agent.take().unwrap().wait().unwrap().code()
    }

    /// What all the agents started on this node have logged so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.beside("log")).unwrap_or_default()
    }

    /// The exit code and document of `plimsoll status`.
    pub fn status(&self) -> (i32, Value) {
        json(&mut self.command(&["status"]))
    }
}

/// Waiting on the agent.
impl Node {
    /// Waits until `plimsoll status` exits 0, and gives its document.
    #[track_caller]
    pub fn settled(&self) -> Value {
        self.succeeds(&["status", "--wait", &PATIENCE.as_secs().to_string()])
    }

    /// Waits until the condition is true with this reason, and gives its message as JSON text.
    #[track_caller]
    pub fn reaches(&self, name: &str, reason: &str) -> String {
        self.eventually(|| self.message_if_true(name, reason))
    }

    fn message_if_true(&self, name: &str, reason: &str) -> Option<String> {
        let (_, status) = self.status();
        let conditions = status["conditions"].as_array()?;
        let condition = conditions.iter().find(|it| it["type"] == name)?;

        let holds = condition["status"] == "True" && condition["reason"] == reason;
        holds.then(|| condition["message"].to_string())
    }

    /// Waits until these words are anywhere in the status.
    #[track_caller]
    pub fn wait_for_status_to_say(&self, words: &str) {
        self.wait_until(|| {
            let (_, status) = self.status();
            status.to_string().contains(words)
        });
    }

    /// Waits until the kubelet's config can be read, and its text passes the check.
    #[track_caller]
    pub fn wait_for_kubelet_config(&self, is_right: impl Fn(&str) -> bool) {
        let path = self.path(KUBELET_CONFIG);
        self.wait_until(|| fs::read_to_string(&path).is_ok_and(|found| is_right(&found)));
    }

    /// Like [`Self::eventually`], where there is nothing to give back.
    #[track_caller]
    pub fn wait_until(&self, mut has_happened: impl FnMut() -> bool) {
        self.eventually(|| has_happened().then_some(()));
    }

    /// Looks until there is something to find. Fails, with the status and the log, if there never
    /// is.
    #[track_caller]
    pub fn eventually<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            if let Some(found) = look() {
                return found;
            }
            std::thread::sleep(Duration::from_millis(20));
        }

        let (_, status) = self.status();
        panic!("it never happened; status: {status}\n{}", self.log());
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.agent.is_some() {
            self.end(Signal::SIGKILL);
        }
    }
}
