//! `plimsoll capacity` and what the agent publishes of it, on machines made of files.

mod allocatable;
mod expected;
mod faults;
mod inventory;
mod publishing;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{self, json_exiting, kubeconfig_for, plimsoll, text};

/// One directory that serves as both the sysroot and the root.
struct Machine(TempDir);

impl Machine {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The least that can be measured. `online` is a list of CPUs.
    fn new(online: &str, memory_kib: u64) -> Self {
        let machine = Self::empty();
        machine.set_online(online).set_memory(memory_kib);
        machine
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn file(&self, relative: &str) -> PathBuf {
        self.path().join(relative)
    }

    fn write(&self, relative: &str, contents: impl std::fmt::Display) -> &Self {
        support::write(self.file(relative), format!("{contents}\n"));
        self
    }

    fn write_all(&self, directory: &str, files: &[(&str, &str)]) -> &Self {
        for (name, contents) in files {
            self.write(&format!("{directory}/{name}"), contents);
        }
        self
    }

    /// Puts a link to itself at the path, which not even root can read.
    fn make_unreadable(&self, relative: &str) {
        let path = self.write(relative, "").file(relative);
        std::fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink(&path, &path).unwrap();
    }

    fn set_online(&self, cpus: &str) -> &Self {
        self.write("sys/devices/system/cpu/online", cpus)
    }

    fn set_memory(&self, kib: u64) -> &Self {
        self.write("proc/meminfo", format!("MemTotal:       {kib} kB"))
    }

    /// Records the size of the kubelet's filesystem, as `--capture` would.
    fn set_filesystem(&self, bytes: u64) -> &Self {
        let filesystems =
            json!({"kubelet": {"directory": "/var/lib/kubelet", "size_bytes": bytes}});
        self.write(
            "plimsoll-capture.json",
            json!({"format": 1, "record": {"filesystems": filesystems}}),
        )
    }

    fn configure(&self, text: &str) -> &Self {
        self.write("etc/plimsoll/plimsoll.toml", text)
    }

    fn write_kubeconfig(&self, server: &str) -> PathBuf {
        let kubeconfig = kubeconfig_for(server);
        self.write("kubeconfig", kubeconfig).file("kubeconfig")
    }

    /// `plimsoll capacity` for this machine.
    fn command(&self) -> Command {
        let mut command = plimsoll();
        command
            .arg("capacity")
            .arg("--sysroot")
            .arg(self.path())
            .arg("--root")
            .arg(self.path());
        command
    }

    /// The document of a run that must exit 0.
    fn report(&self) -> Value {
        json_exiting(0, &mut self.command())
    }

    /// The command, with this text as its `--kubelet-config`.
    fn with_kubelet(&self, config: &str) -> Command {
        support::write(self.file("kubelet.yaml"), config);

        let mut command = self.command();
        command
            .arg("--kubelet-config")
            .arg(self.file("kubelet.yaml"));
        command
    }
}

/// The message of an error's document.
fn error_message(document: &Value) -> &str {
    text(&document["error"]["message"])
}
