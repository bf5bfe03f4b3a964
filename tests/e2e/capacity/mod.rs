mod allocatable;
mod expected;
mod inventory;
mod publishing;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{self, plimsoll};

/// One directory that serves as both the sysroot and the root.
struct Machine(TempDir);

impl Machine {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn new(online: &str, memory_kib: u64) -> Self {
        let machine = Self::empty();
        machine
            .write("sys/devices/system/cpu/online", online)
            .set_memory(memory_kib);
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
        files.iter().fold(self, |_, (name, contents)| {
            self.write(&format!("{directory}/{name}"), contents)
        })
    }

    fn set_memory(&self, kib: u64) -> &Self {
        self.write("proc/meminfo", format!("MemTotal:       {kib} kB"))
    }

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
        let kubeconfig =
            json!({"contexts": [{"context": {}}], "clusters": [{"cluster": {"server": server}}]});
        self.write("kubeconfig", kubeconfig).file("kubeconfig")
    }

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

    fn report(&self) -> Value {
        let (exit, report) = support::json(&mut self.command());
        assert_eq!(exit, 0, "{report}");
        report
    }

    fn with_kubelet(&self, config: &str) -> Command {
        support::write(self.file("kubelet.yaml"), config);
        let mut command = self.command();
        command
            .arg("--kubelet-config")
            .arg(self.file("kubelet.yaml"));
        command
    }
}

fn stdout(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}
