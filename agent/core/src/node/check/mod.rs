//! Says whether a node's kubelet and runtime will start, and agree. A finding is an error only where
//! the failure is certain: a node that works gets warnings at most.

mod agreement;
pub(super) mod checkpoints;
mod containerd;
mod docker;
mod kubelet_flags;
mod kubelet_keys;
mod machine;
mod programs;
mod spelling;
#[cfg(test)]
mod tests;

pub use programs::{ask_versions, validate};

use super::document::Document;
use super::effective::{Node, Origin, Program};
use super::{Component, Finding};
use crate::capacity::Hardware;
use crate::machine::Files;
use crate::systemd::Flaw;
use crate::{Failure, Reason};

/// What is known of the machine besides its files.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub hardware: &'a Hardware,
    /// False when an offline root is checked on some other machine, whose swap and cgroups say nothing of the node.
    pub hardware_is_the_nodes: bool,
    /// False for an offline root, where what is missing may yet be installed.
    pub live: bool,
}

/// Errors first.
pub fn check(files: &dyn Files, node: &Node, facts: Facts<'_>) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    for component in Component::ALL {
        findings.extend(check_one(files, node, facts, component)?);
    }
    if !Component::ALL
        .iter()
        .any(|component| node.program(*component).is_present())
    {
        let (message, fix) = (
            "found no kubelet and no runtime, so nothing was checked",
            "run it on a node, or pass --root",
        );
        findings.push(Finding::warning(
            Reason::NothingFound,
            &Origin::file("/"),
            message,
            fix,
        ));
    }
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

/// What the kubelet needs of its runtime counts as the kubelet's.
pub fn check_one(
    files: &dyn Files,
    node: &Node,
    facts: Facts<'_>,
    component: Component,
) -> Result<Vec<Finding>, Failure> {
    let program = node.program(component);
    if !program.is_present() {
        return Ok(Vec::new());
    }
    let mut findings = [
        program.unreadable.clone(),
        unit_findings(program, facts.live),
    ]
    .concat();
    findings.extend(match component {
        Component::Containerd => containerd::findings(files, program, node.versions.containerd)?,
        Component::Docker => docker::findings(files, program, node.versions.docker, facts.live)?,
        Component::CriDockerd => Vec::new(),
        Component::Kubelet => kubelet_findings(files, node, facts)?,
    });
    findings.extend(skipped_rules(node, program));
    Ok(findings)
}

fn kubelet_findings(
    files: &dyn Files,
    node: &Node,
    facts: Facts<'_>,
) -> Result<Vec<Finding>, Failure> {
    let kubelet = node.program(Component::Kubelet);
    let mut findings = kubelet_flags::findings(kubelet, node.versions.kubelet);
    if kubelet.unreadable.is_empty() {
        findings.extend(kubelet_keys::findings(kubelet, node.versions.kubelet));
        // Where a type is wrong, the arithmetic would only say so again.
        if findings
            .iter()
            .all(|finding| finding.code != Reason::WrongType)
        {
            findings.extend(machine::findings(node, facts));
        }
        findings.extend(agreement::findings(files, node, facts)?);
        findings.extend(
            checkpoints::invalid(files, kubelet, facts)?
                .into_iter()
                .map(|invalid| invalid.finding),
        );
    }
    Ok(findings)
}

fn unit_findings(program: &Program, live: bool) -> Vec<Finding> {
    let Some(invocation) = &program.invocation else {
        return Vec::new();
    };
    let at = Origin {
        line: Some(invocation.start.line),
        ..Origin::file(&invocation.start.file)
    };
    let unit = program.component.unit();
    let mut findings = Vec::new();
    findings.extend(invocation.flaws.iter().map(|flaw| match flaw {
        Flaw::Missing(path) => {
            let message = format!(
                "{unit} does not start without the environment file {}",
                path.display()
            );
            Finding::error(
                Reason::MissingFile,
                &at,
                message,
                "create it, or write `EnvironmentFile=-` to make it optional",
            )
        }
        Flaw::Marked(path) => {
            let message =
                "the file starts with a byte order mark, so systemd ignores its first variable";
            Finding::warning(
                Reason::MalformedFile,
                &Origin::file(path),
                message,
                "save it as UTF-8 without one",
            )
        }
    }));
    if program
        .unit
        .as_ref()
        .is_some_and(|found| !found.masked && found.has_rival_starts())
    {
        let message = format!("systemd refuses {unit}, which has more than one `ExecStart=`");
        findings.push(Finding::error(
            Reason::MalformedFile,
            &at,
            message,
            "put an empty `ExecStart=` before this one",
        ));
    }
    if let Some(path) = invocation
        .program
        .as_ref()
        .filter(|_| live && program.binary.is_none())
    {
        let fix = "install it, for example by naming its package in `packages` of [runtime]";
        findings.push(Finding::error(
            Reason::ProgramMissing,
            &at,
            format!("{unit} starts {path}, which does not exist"),
            fix,
        ));
    }
    if !invocation.complete {
        let message = format!(
            "{unit} starts {} through a script, so its flags were not checked",
            program.component
        );
        findings.push(Finding::warning(
            Reason::RulesSkipped,
            &at,
            message,
            "start the program straight from `ExecStart=`",
        ));
    }
    findings
}

fn has_byte_order_mark(files: &dyn Files, document: &Document) -> Result<bool, Failure> {
    Ok(files
        .read(&document.path)?
        .is_some_and(|bytes| bytes.starts_with("\u{feff}".as_bytes())))
}

fn skipped_rules(node: &Node, program: &Program) -> Option<Finding> {
    let (version, rules) = match program.component {
        Component::Kubelet => (
            node.versions.kubelet,
            "removed flags and feature gates, newer keys, cgroup v1",
        ),
        Component::Containerd => (
            node.versions.containerd,
            "the file's layout, how imports merge",
        ),
        Component::Docker => (node.versions.docker, "newer and removed keys"),
        Component::CriDockerd => return None,
    };
    let name = program.component;
    let message = format!("{name}'s version is unknown, so these rules were skipped: {rules}");
    let at = program.place(&super::Key::of(&[""]));
    version.is_none().then(|| {
        Finding::warning(
            Reason::RulesSkipped,
            &at,
            message,
            format!("pass --{name}-version"),
        )
    })
}
