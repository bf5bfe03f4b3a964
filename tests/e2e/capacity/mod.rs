//! `plimsoll capacity` on made-up machines.

mod allocatable;
mod expected;
mod inventory;
mod publishing;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{self, json_exiting, kubeconfig_for, plimsoll};

/// One directory that serves as both the sysroot and the root.
struct Machine(TempDir);

impl Machine {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn new(online_cpus: &str, memory_kib: u64) -> Self {
        let machine = Self::empty();
        machine.set_online_cpus(online_cpus);
        machine.set_memory(memory_kib);
        machine
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn file(&self, relative: &str) -> PathBuf {
        self.path().join(relative)
    }

    /// Ends the file with a newline, as the kernel does.
    fn write(&self, relative: &str, contents: impl Display) {
        support::write(self.file(relative), format!("{contents}\n"));
    }

    fn write_all(&self, directory: &str, files: &[(&str, &str)]) {
        for (name, contents) in files {
            self.write(&format!("{directory}/{name}"), contents);
        }
    }

    fn set_online_cpus(&self, list: &str) {
        self.write("sys/devices/system/cpu/online", list);
    }

    fn set_memory(&self, kib: u64) {
        self.write("proc/meminfo", format!("MemTotal:       {kib} kB"));
    }

    fn set_huge_pages(&self, size_kib: u64, count: u64) {
        let pool = format!("sys/kernel/mm/hugepages/hugepages-{size_kib}kB");
        self.write(&format!("{pool}/nr_hugepages"), count);
    }

    /// The size of the kubelet's filesystem, as `--capture` records it.
    fn set_filesystem(&self, bytes: u64) {
        let kubelet = json!({"directory": "/var/lib/kubelet", "size_bytes": bytes});
        let stored = json!({"format": 1, "record": {"filesystems": {"kubelet": kubelet}}});
        self.write("plimsoll-capture.json", stored);
    }

    fn configure(&self, toml: &str) {
        self.write("etc/plimsoll/plimsoll.toml", toml);
    }

    /// The settings that make this the Node of that name on that API server.
    fn config_as_node(&self, name: &str, server: &str) -> String {
        self.write("kubeconfig", kubeconfig_for(server));
        let kubeconfig = self.file("kubeconfig");
        format!("[capacity]\nkubeconfig = {kubeconfig:?}\nnode_name = '{name}'")
    }

    fn command(&self) -> Command {
        let mut command = capacity_of_host(self.path());
        command.arg("--sysroot").arg(self.path());
        command
    }

    /// The command, with this text as its `--kubelet-config`.
    fn command_with_kubelet(&self, config: &str) -> Command {
        let file = self.file("kubelet.yaml");
        support::write(&file, config);

        let mut command = self.command();
        command.arg("--kubelet-config").arg(file);
        command
    }

    /// The document of a run that must succeed.
    #[track_caller]
    fn report(&self) -> Value {
        json_exiting(0, &mut self.command())
    }
}

/// Measures the machine that runs the tests, and reads none of its configuration.
fn capacity_of_host(root: &Path) -> Command {
    let mut command = plimsoll();
    command.args(["capacity", "--root"]).arg(root);
    command
}
