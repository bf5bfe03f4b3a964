//! The units and drop-ins that the profile writes. Flags go into a drop-in that repeats the unit's
//! own command line with them added, since the last of two flags wins.
//!
//! Any change to the text here restarts the programs of every node that has it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::desired::DesiredProgram;
use super::wrapped::flag_variable;
use crate::machine::Files;
use crate::node::effective::{Program, exec_start_origin, split_flag};
use crate::node::{Component, Finding};
use crate::systemd::{Invocation, words};
use crate::{Failure, Reason};

/// The first line of every file that is wholly plimsoll's.
pub(super) const HEADER: &str =
    "# Written by plimsoll, which undoes any edit. Change /etc/plimsoll/plimsoll.toml instead.\n";
/// As much of the header as marks a file as plimsoll's.
const MARK: &str = "# Written by plimsoll";

/// With these, systemd leaves a runtime's containers and their cgroups alone, as it does under
/// <https://github.com/containerd/containerd/blob/v1.7.27/containerd.service>.
const RUNTIME_SERVICE: &str =
    "Type=notify\nDelegate=yes\nKillMode=process\nLimitNOFILE=1048576\nTasksMax=infinity\n";

/// Where a unit of plimsoll's goes.
pub(super) fn unit_path(component: Component) -> PathBuf {
    Path::new("/etc/systemd/system").join(component.unit().as_str())
}

/// Where plimsoll's drop-in goes, whoever wrote the unit.
pub(super) fn drop_in_path(component: Component) -> PathBuf {
    let unit = component.unit();
    format!("/etc/systemd/system/{unit}.d/90-plimsoll.conf").into()
}

/// Whether plimsoll wrote this file. A link, such as one that masks a unit, is never its own.
pub(super) fn is_ours(files: &dyn Files, path: &Path) -> Result<bool, Failure> {
    if files.resolve(path)?.file_name() != path.file_name() {
        return Ok(false);
    }
    let bytes = files.read(path)?;
    Ok(bytes.is_some_and(|bytes| bytes.starts_with(MARK.as_bytes())))
}

/// A unit for a program that was installed without one. The kubelet gets one before it is
/// installed, and so does a program whose release `is_declared`.
pub(super) fn unit_for(program: &Program, is_declared: bool) -> Option<String> {
    if program.unit.is_some() {
        return None;
    }
    let component = program.component;
    let binary = match &program.binary {
        Some(binary) => words::quote(&binary.to_string_lossy()),
        None if component == Component::Kubelet || is_declared => {
            words::quote(&format!("/usr/bin/{}", component.program()))
        }
        None => return None,
    };

    let after = match component {
        Component::Docker => " containerd.service",
        Component::CriDockerd => " docker.service",
        Component::Containerd | Component::Kubelet => "",
    };
    let service = match component {
        Component::Containerd => {
            format!("{RUNTIME_SERVICE}OOMScoreAdjust=-999\nExecStart={binary}")
        }
        Component::Docker => {
            format!("{RUNTIME_SERVICE}ExecReload=kill -s HUP $MAINPID\nExecStart={binary}")
        }
        Component::CriDockerd => format!(
            "{RUNTIME_SERVICE}ExecStart={binary} \
             --container-runtime-endpoint=unix:///run/cri-dockerd.sock"
        ),
        Component::Kubelet => format!("ExecStart={binary}"),
    };

    Some(format!(
        "{HEADER}[Unit]\n\
         Description={component}\n\
         Wants=network-online.target\n\
         After=network-online.target{after}\n\
         \n\
         [Service]\n\
         {service}\n\
         Restart=always\n\
         RestartSec=5\n\
         \n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    ))
}

/// `runtime` is the program that a kubelet is to start after, and `current` the drop-in as it is.
/// `None` if there is nothing to add.
pub(super) fn drop_in(
    desired: &DesiredProgram<'_>,
    runtime: Option<Component>,
    current: &str,
) -> Result<Option<String>, Box<Finding>> {
    // An empty `ExecStart=` clears the unit's own: see
    // https://www.freedesktop.org/software/systemd/man/systemd.service.html
    let mut start = environment_lines(&desired.environment);
    if let Some(invocation) = &desired.baseline.invocation
        && let Some(line) = command_line(desired, invocation, current)?
    {
        start += &format!("ExecStart=\nExecStart={line}\n");
    }

    let Some(runtime) = runtime.map(Component::unit) else {
        return Ok((!start.is_empty()).then(|| format!("{HEADER}[Service]\n{start}")));
    };
    Ok(Some(format!(
        "{HEADER}[Unit]\n\
         Wants={runtime}\n\
         After={runtime}\n\
         StartLimitIntervalSec=0\n\
         \n\
         [Service]\n\
         Restart=always\n\
         {start}\n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    )))
}

/// No value may hold a line break, a double quote or a backslash. `$` means nothing here.
pub(super) fn environment_lines(variables: &[(&str, String)]) -> String {
    let mut lines = String::new();
    for (name, value) in variables {
        lines += &format!("Environment=\"{name}={}\"\n", value.replace('%', "%%"));
    }
    lines
}

/// `None` if the unit's own will do.
fn command_line(
    desired: &DesiredProgram<'_>,
    invocation: &Invocation,
    current: &str,
) -> Result<Option<String>, Box<Finding>> {
    let mut added = Vec::new();
    if flag_variable(desired.baseline).is_none() {
        for (name, value) in desired.lacking_flags() {
            added.push(words::quote(&format!("--{name}={value}")));
        }
    }

    keep_order(&mut added, current);

    let mut written: Vec<&str> = invocation.start.value.split(' ').collect();
    written.retain(|word| !word.is_empty());
    let mut line = without_removed_flags(&written, desired);
    if added.is_empty() && line.len() == written.len() && desired.executable.is_none() {
        return Ok(None);
    }
    if desired.baseline.is_wrapped() {
        return Err(cannot_pass_flags(desired.component(), invocation, &added).into());
    }

    let program = line.first().zip(desired.executable.as_ref());
    let program = program.map(|(first, executable)| starting(first, executable));
    if let Some(program) = &program {
        line[0] = program;
    }

    line.extend(added.iter().map(String::as_str));
    Ok(Some(line.join(" ")))
}

/// The first word of an `ExecStart=` with another program in it. The signs that tell systemd how to
/// run it stay.
pub(super) fn starting(first_word: &str, executable: &Path) -> String {
    let program = first_word.trim_start_matches(['-', '+', '!', ':', '@']);
    let signs = first_word.strip_suffix(program).unwrap_or_default();
    format!("{signs}{}", executable.display())
}

/// Flags of different names mean the same in any order, so another order is no reason to restart.
fn keep_order(added: &mut Vec<String>, current: &str) {
    let mut by_place = BTreeMap::new();
    for word in added.iter() {
        let [within, at_end] = [' ', '\n'].map(|next| current.rfind(&format!(" {word}{next}")));
        match within.max(at_end) {
            Some(place) => by_place.insert(place, word.clone()),
            None => return,
        };
    }
    *added = by_place.into_values().collect();
}

/// The first word is the program. Flags that variables supply are not seen here.
fn without_removed_flags<'a>(written: &[&'a str], desired: &DesiredProgram<'_>) -> Vec<&'a str> {
    let mut words = written.iter().copied().peekable();
    let mut kept = Vec::from_iter(words.next());

    while let Some(word) = words.next() {
        match split_flag(desired.component(), word) {
            Some((name, value)) if desired.removes_flag(&name) => {
                // Its value may be the next word.
                words.next_if(|next| value.is_none() && !next.starts_with(['-', '$']));
            }
            _ => kept.push(word),
        }
    }
    kept
}

fn cannot_pass_flags(component: Component, invocation: &Invocation, flags: &[String]) -> Finding {
    let at = exec_start_origin(invocation);
    let message = format!(
        "{component} is started through a shell or a container, \
         so plimsoll cannot change its flags or give it a file ({})",
        flags.join(" ")
    );
    let fix = "make the change where that unit gets its flags";
    Finding::error(Reason::CannotPassFlag, &at, message, fix)
}
