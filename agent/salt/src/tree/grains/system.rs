//! The grains that describe the kernel, systemd and this process.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

use plimsoll_core::Reason;
use plimsoll_core::machine::Command;

use super::GrainSource;
use crate::error::Result;
use crate::python::{Dict, Value, shell_words};

pub(super) fn add_kernel(grains: &Dict, source: &GrainSource) -> Result<()> {
    let facts = source.facts();
    grains.update(&Dict::from_iter([
        ("kernel", "Linux"),
        ("kernelrelease", &facts.kernel_release),
        ("kernelversion", &facts.kernel_version),
        ("cpuarch", &facts.architecture),
        ("saltversion", "3008.4"),
        ("init", "systemd"),
    ]));
    grains.set("saltversioninfo", Value::from_iter([3008_i64, 4]));
    Ok(())
}

/// Most trees only ask whether the grain is there, so systemd is asked only for what is in it.
pub(super) fn add_systemd(grains: &Dict, source: &GrainSource) -> Result<()> {
    let machine = source.input.inside.clone();
    let notes = source.notes.clone();
    if !notes.allows_newer_rule() {
        grains.set("systemd", Dict::default());
        return Ok(());
    }

    let systemd = Dict::default().on_demand(move |systemd, _| {
        if !systemd.is_empty() {
            return;
        }
        if !machine.is_live() {
            return notes.warn("what the grain `systemd` holds needs the running machine".into());
        }

        let asked = machine.query(&Command::new("systemctl", ["--version"]));
        match asked.and_then(|output| output.or_failure(Reason::SystemdFailed, "ask", "systemctl"))
        {
            Ok(answer) => {
                systemd.set("version", answer.split_whitespace().nth(1));
                systemd.set("features", answer.lines().nth(1));
            }
            Err(failure) => notes.refuse(format!("the grain `systemd` is unknown: {failure}")),
        }
    });
    grains.set("systemd", systemd);
    Ok(())
}

pub(super) fn add_machine_id(grains: &Dict, source: &GrainSource) -> Result<()> {
    if let Some(id) = source.system("/etc/machine-id")? {
        grains.set("machine_id", id);
    }
    Ok(())
}

pub(super) fn add_user(grains: &Dict, source: &GrainSource) -> Result<()> {
    grains.set("uid", source.input.uid);
    grains.set("shell", source.input.shell());
    Ok(())
}

pub(super) fn add_environment(grains: &Dict, source: &GrainSource) -> Result<()> {
    let path = source.input.environment.get("PATH");
    let path = path.map_or("", |path| path.trim());

    grains.set("ps", "ps -efHww");
    grains.set("path", path);
    grains.set("systempath", path.split(':').collect::<Value>());
    Ok(())
}

/// Pairs of a name and a value. As in Salt, one with a second `=`, such as `root=UUID=...`, has no
/// value.
pub(super) fn add_kernel_parameters(grains: &Dict, source: &GrainSource) -> Result<()> {
    let Some(line) = source.kernel("proc/cmdline")? else {
        return Ok(());
    };

    let mut parameters = Vec::new();
    for word in shell_words::split(&line)? {
        let (name, value) = match word.split_once('=') {
            Some((name, value)) if !value.contains('=') => (name, Some(value.trim_matches('"'))),
            Some((name, _)) => (name, None),
            None => (word.as_str(), None),
        };
        parameters.push(Value::tuple([name.into(), value.into()]));
    }
    grains.set("kernelparams", parameters);
    Ok(())
}
