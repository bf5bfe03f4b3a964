//! `plimsoll check` and `plimsoll explain`: what the kubelet and the runtime would start with. Both only read.

use std::path::PathBuf;

use clap::Args;
use plimsoll_core::node::{self, Component, Finding, Node, Source, Version, Versions};
use plimsoll_core::{Failure, Reason, text};
use plimsoll_host::machine::Host;
use serde_json::{Value, json};

use crate::config::GlobalArgs;
use crate::exit::{CommandError, Exit};
use crate::pass::profile::{Consent, Setup};

#[derive(Args, Debug)]
pub struct Subject {
    /// Read the node's files under this directory, and run none of its programs
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Measure a captured proc/ and sys/ instead of this machine's
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Assume this version instead of asking the installed kubelet
    #[arg(long, value_name = "VERSION")]
    kubelet_version: Option<Version>,
    /// Likewise for containerd
    #[arg(long, value_name = "VERSION")]
    containerd_version: Option<Version>,
    /// Likewise for dockerd
    #[arg(long, value_name = "VERSION")]
    docker_version: Option<Version>,
}

#[derive(Args, Debug)]
pub struct ExplainArguments {
    /// A key or a flag, whole or in part: maxPods, kubeReserved.cpu, SystemdCgroup, docker.live-restore, node-ip
    key: String,
    #[command(flatten)]
    subject: Subject,
}

impl Subject {
    fn read(&self, global: &GlobalArgs) -> Result<(Host, Node), CommandError> {
        if let Some(root) = self.root.as_ref().filter(|root| !root.is_dir()) {
            return Err(CommandError::bad_input(Failure::cannot(
                Reason::BadRoot,
                "read",
                root.display(),
                "no such directory",
            )));
        }
        let host = Host::new(self.root.as_deref(), global.state(self.root.as_deref()));
        let given = Versions {
            kubelet: self.kubelet_version,
            containerd: self.containerd_version,
            docker: self.docker_version,
        };
        let node =
            node::ask_versions(&host, given).and_then(|versions| Node::read(&host, versions));
        Ok((host, node.map_err(CommandError::bad_input)?))
    }
}

pub fn check(subject: &Subject, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let root = subject.root.as_deref();
    let (host, node) = subject.read(global)?;
    let setup = Setup::new(
        root,
        subject.sysroot.as_deref(),
        &global.config(root)?,
        Consent::default(),
    )?;
    let mut findings = node::check(&host, &node, setup.facts()).map_err(CommandError::bad_input)?;
    if !findings.iter().any(Finding::is_error) {
        findings.splice(
            0..0,
            Component::ALL
                .into_iter()
                .filter_map(|component| node::validate(&host, &node, component)),
        );
    }
    global
        .output
        .print(&json!({"findings": findings}), |_| table(&findings));
    Ok(if findings.iter().any(Finding::is_error) {
        Exit::Failed
    } else {
        Exit::Holds
    })
}

fn table(findings: &[Finding]) -> String {
    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    let describe = |finding: &Finding| {
        let severity = if finding.is_error() {
            "error"
        } else {
            "warning"
        };
        format!(
            "{severity}[{}] {}\n  {}\n  fix: {}\n\n",
            finding.code,
            finding.place(),
            finding.message,
            finding.fix
        )
    };
    format!(
        "{}errors: {errors}, warnings: {}",
        findings.iter().map(describe).collect::<String>(),
        findings.len() - errors
    )
}

pub fn explain(arguments: &ExplainArguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let key = &arguments.key;
    let (_, node) = arguments.subject.read(global)?;
    let (sources, (unread_by, unread)): (_, (Vec<_>, Vec<_>)) =
        (node.explain(key), node.unread().unzip());
    for file in &unread {
        tracing::warn!(
            "{}",
            text::printable(&format!(
                "{}: left out, as it is {}",
                file.place(),
                file.message
            ))
        );
    }
    let is_default = sources.is_empty() && !unread_by.contains(&Component::Kubelet);
    let default = Node::kubelet_default(key.trim_start_matches("kubelet.")).filter(|_| is_default);
    let shown: Vec<_> = sources.iter().map(source_json).collect();
    let document = json!({"key": key, "sources": shown, "default": default, "unread": unread});
    let line = |(component, source): &(Component, Source)| {
        let lost = source
            .overridden_by
            .as_ref()
            .map(|by| format!(", overridden by {by}"))
            .unwrap_or_default();
        format!(
            "{component}: {} = {}\n  from {}{lost}\n",
            source.key, source.value, source.origin
        )
    };
    global.output.print(&document, |_| match &default {
        Some(value) => {
            format!("kubelet: {key} = {value}\n  the default; nothing on this node sets it")
        }
        None if sources.is_empty() && unread.is_empty() => {
            format!("nothing on this node sets {key}")
        }
        None if sources.is_empty() => format!("none of the files that could be read sets {key}"),
        None => sources.iter().map(line).collect(),
    });
    Ok(Exit::Holds)
}

fn source_json((component, source): &(Component, Source)) -> Value {
    let Source {
        key,
        value,
        origin,
        overridden_by,
    } = source;
    json!({"program": component, "key": key.to_string(), "value": value, "origin": origin, "overridden_by": overridden_by})
}
