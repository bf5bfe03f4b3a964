//! `sysctl.present` and the `kmod` states, which persist in the files that Salt uses.

use std::path::{Path, PathBuf};

use plimsoll_core::machine::{Action, Command};
use plimsoll_core::resource::{Context, Module, ModuleName, Resource, Sysctl, SysctlName};

use super::file::edit::{OriginalFile, SaveOptions, with_final_newline};
use super::{BuildResult, DeclaredState, PlanBuilder, PlanResult, closure_resource};
use crate::error::{Result, bail};
use crate::python::string_list;

const SYSCTL_FILE: &str = "/etc/sysctl.d/99-salt.conf";
const MODULES_FILE: &str = "/etc/modules-load.d/salt_managed.conf";

/// Rewrites a file that is made if need be, and left absent if it would be empty.
pub(super) fn persist(
    context: &Context<'_>,
    path: &Path,
    edit: impl FnOnce(&str) -> String,
) -> PlanResult {
    let file = OriginalFile::open(context, path)?;
    match edit(&file.text) {
        new if new == file.text => Ok(file.unchanged()),
        new => file.rewrite(context, new, &SaveOptions::making_parents()),
    }
}

/// Puts `line` in place of each one that `is_ours` picks, unless `is_right` passes it, or else at the end.
pub(super) fn with_line(
    text: &str,
    line: &str,
    is_ours: impl Fn(&str) -> bool,
    is_right: impl Fn(&str) -> bool,
) -> String {
    if !text.lines().any(&is_ours) {
        return format!("{}{line}\n", with_final_newline(text, "\n"));
    }
    text.split_inclusive('\n')
        .map(|old| {
            if is_ours(old) && !is_right(old) {
                format!("{line}\n")
            } else {
                old.to_owned()
            }
        })
        .collect()
}

pub(super) fn sysctl(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let sysctl = Sysctl {
        name: SysctlName::try_from(state.name.as_str())?,
        value: state.params.required("value")?.trim().to_owned(),
    };
    if sysctl.value.contains(|c: char| c.is_control() && c != '\t') {
        bail!("the value must be one line");
    }
    let file = PathBuf::from(
        state
            .params
            .nonempty("config")
            .unwrap_or(SYSCTL_FILE.into()),
    );
    closure_resource(move |context| {
        let Sysctl { name, value } = &sysctl;
        let is_ours = |line: &str| {
            line.split_once('=')
                .is_some_and(|(key, _)| key.trim() == name.as_str())
        };
        let is_right = |line: &str| {
            line.split_once('=')
                .is_some_and(|(_, old)| old.split_whitespace().eq(value.split_whitespace()))
        };
        let mut work = PlanBuilder::default();
        // The kernel first, so that a value that it refuses is not kept for the next boot.
        work.include("now", sysctl.plan(context)?);
        work.include(
            "at boot",
            persist(context, &file, |text| {
                with_line(text, &format!("{name} = {value}"), is_ours, is_right)
            })?,
        );
        Ok(work.into_plan("set", name))
    })
}

pub(super) fn modules(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let present = *state.chunk.function == *"present";
    let names = Some(string_list(&params.take("mods")))
        .filter(|names| !names.is_empty())
        .unwrap_or_else(|| vec![state.name.clone()]);
    let modules = names
        .iter()
        .map(|name| {
            Ok(Module {
                name: ModuleName::try_from(name.as_str())?,
            })
        })
        .collect::<Result<Vec<_>>>()?;
    let (persists, comments) = (
        params.flag("persist", false),
        !present && params.flag("comment", true),
    );
    closure_resource(move |context| {
        let mut work = PlanBuilder::default();
        let loaded = if present || !context.machine.is_live() {
            None
        } else {
            context.machine.read_text(Path::new("/proc/modules"))?
        };
        for module in &modules {
            let name = module.name.as_str().replace('-', "_");
            if present {
                work.include(&module.name, module.plan(context)?);
            } else if loaded.as_ref().is_some_and(|table| {
                table
                    .lines()
                    .any(|row| row.split(' ').next() == Some(&name))
            }) {
                work.add(
                    &module.name,
                    "removed",
                    [Action::Tool(Command::new("modprobe", ["-r", &name]))],
                );
            }
        }
        let edit = |text: String, name: &String| match present {
            true => with_line(
                &text,
                name,
                |line| line.trim().trim_start_matches('#').trim() == name,
                |line| line.trim() == name,
            ),
            false => text
                .split_inclusive('\n')
                .filter_map(|line| {
                    if line.trim() == name {
                        comments.then(|| format!("#{line}"))
                    } else {
                        Some(line.to_owned())
                    }
                })
                .collect(),
        };
        if persists {
            work.include(
                "at boot",
                persist(context, Path::new(MODULES_FILE), |text| {
                    names.iter().fold(text.to_owned(), edit)
                })?,
            );
        }
        Ok(work.into_plan(if present { "load" } else { "unload" }, names.join(", ")))
    })
}
