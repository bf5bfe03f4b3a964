//! The units and drop-ins that the profile writes. Flags go into a drop-in that repeats the unit's
//! own command line with them added, since the last of two flags wins.

use std::path::{Path, PathBuf};

use super::wishes::Wishes;
use crate::Reason;
use crate::node::effective::Origin;
use crate::node::{Component, Finding};
use crate::systemd::{Invocation, words};

pub(super) const HEADER: &str =
    "# Written by plimsoll, which undoes any edit. Change /etc/plimsoll/plimsoll.toml instead.\n";

pub(super) fn unit_path(component: Component) -> PathBuf {
    Path::new("/etc/systemd/system").join(component.unit().as_str())
}

pub(super) fn drop_in_path(component: Component) -> PathBuf {
    format!(
        "/etc/systemd/system/{}.d/90-plimsoll.conf",
        component.unit()
    )
    .into()
}

/// For a program that was installed without one.
pub(super) fn unit(component: Component, binary: &Path) -> String {
    let program = words::quote(&binary.to_string_lossy());
    let runtime =
        "Type=notify\nDelegate=yes\nKillMode=process\nLimitNOFILE=1048576\nTasksMax=infinity\n";
    let (after, service) = match component {
        Component::Containerd => (
            "",
            format!("{runtime}OOMScoreAdjust=-999\nExecStart={program}"),
        ),
        Component::Docker => (
            " containerd.service",
            format!("{runtime}ExecReload=kill -s HUP $MAINPID\nExecStart={program}"),
        ),
        Component::CriDockerd => (
            " docker.service",
            format!(
                "{runtime}ExecStart={program} --container-runtime-endpoint=unix:///run/cri-dockerd.sock"
            ),
        ),
        Component::Kubelet => ("", format!("ExecStart={program}")),
    };
    format!(
        "{HEADER}[Unit]\nDescription={component}\nWants=network-online.target\nAfter=network-online.target{after}\n\n\
         [Service]\n{service}\nRestart=always\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n"
    )
}

/// `runtime` is the unit that a kubelet is to start after. Gives `None` if there is nothing to add.
pub(super) fn drop_in(
    wishes: &Wishes<'_>,
    runtime: Option<Component>,
) -> Result<Option<String>, Box<Finding>> {
    let start = wishes
        .base
        .invocation
        .as_ref()
        .map(|invocation| command_line(wishes, invocation))
        .transpose()?
        .flatten();
    let start = start
        .map(|line| format!("ExecStart=\nExecStart={line}\n"))
        .unwrap_or_default();
    Ok(match runtime.map(Component::unit) {
        Some(unit) => Some(format!(
            "{HEADER}[Unit]\nWants={unit}\nAfter={unit}\nStartLimitIntervalSec=0\n\n\
             [Service]\nRestart=always\n{start}\n[Install]\nWantedBy=multi-user.target\n"
        )),
        None => (!start.is_empty()).then(|| format!("{HEADER}[Service]\n{start}")),
    })
}

/// `None` if the unit's own will do.
fn command_line(
    wishes: &Wishes<'_>,
    invocation: &Invocation,
) -> Result<Option<String>, Box<Finding>> {
    let base = wishes.base;
    let is_removed = |name: &str| wishes.remove_flags.iter().any(|removed| removed == name);
    let added = wishes
        .flags
        .iter()
        .filter(|(name, value)| is_removed(name) || !base.passes(name, value));
    let added: Vec<String> = added
        .map(|(name, value)| words::quote(&format!("--{name}={value}")))
        .collect();
    let mut kept = Vec::new();
    let mut written = invocation
        .start
        .value
        .split(' ')
        .filter(|word| !word.is_empty())
        .peekable();
    let mut changed = !added.is_empty();
    kept.extend(written.next());
    while let Some(word) = written.next() {
        match base
            .component
            .split_flag(word)
            .filter(|(name, _)| is_removed(name))
        {
            Some((_, value)) => {
                written.next_if(|next| value.is_none() && !next.starts_with(['-', '$']));
                changed = true;
            }
            None => kept.push(word),
        }
    }
    if changed && invocation.program.is_none() {
        let at = Origin {
            line: Some(invocation.start.line),
            ..Origin::file(&invocation.start.file)
        };
        let message = format!(
            "{} is started through a shell or a container, so plimsoll cannot change its flags or give it a file ({})",
            base.component,
            added.join(" ")
        );
        return Err(Finding::error(
            Reason::CannotPassFlag,
            &at,
            message,
            "make the change where that unit gets its flags",
        )
        .into());
    }
    Ok(changed.then(|| {
        kept.into_iter()
            .map(str::to_owned)
            .chain(added)
            .collect::<Vec<_>>()
            .join(" ")
    }))
}
