//! Keeps the kubelet of a machine that lacks hardware from starting before its first join.
//!
//! kubeadm starts the kubelet itself, so the check has to be in the kubelet's unit. The drop-in
//! goes once the node has joined, and even before that it lets a joined kubelet through.

use std::path::Path;

use super::edit::FileEdit;
use super::graph::write_file;
use super::units::HEADER;
use crate::Failure;
use crate::engine::{self, Graph, GraphReport, Mode};
use crate::machine::{Files, Machine};
use crate::node::Component;
use crate::node::effective::{Program, credentials};

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/80-plimsoll-hardware.conf";
/// Only the verdict stops the kubelet, and not a plimsoll that is missing or cannot read its
/// configuration. Flatcar has the program in /opt/bin. systemd reads `$$` as `$`.
const SERVICE: &str = "[Service]\nExecStartPre=/bin/sh -c \
    'PATH=$$PATH:/opt/bin plimsoll capacity --before-join >/dev/null; test $$? != 2'\n";

/// Whether the node's kubelet has a credential of its own.
pub fn has_joined(files: &dyn Files) -> Result<bool, Failure> {
    credentials::has_joined(files, &Program::read(files, Component::Kubelet)?)
}

/// Writes or removes the drop-in. Neither restarts anything.
pub fn gate_join(
    machine: &mut dyn Machine,
    is_wanted: bool,
    mode: Mode,
) -> Result<GraphReport, Failure> {
    let is_needed = is_wanted && !has_joined(machine)?;
    if !is_needed && !machine.exists(Path::new(DROP_IN))? {
        return Ok(GraphReport::default());
    }

    let text = is_needed.then(|| format!("{HEADER}{SERVICE}"));
    let mut graph = Graph::default();
    graph.add(write_file("kubelet", &FileEdit::new(DROP_IN, text, None)));
    engine::converge(&graph, machine, mode)
}
