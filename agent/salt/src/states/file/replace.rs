//! `file.replace`.
//!
//! Copies `replace` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>, and the `replace` that it calls in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>

use std::path::Path;

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Action, FileKind};

use super::edit::{OriginalFile, SaveOptions, with_final_newline, with_suffix};
use crate::error::{Result, bail};
use crate::python::regex::{self, Regex, RegexFlags};
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult};

struct ReplaceState {
    pattern: Regex,
    /// With Python's backslash escapes.
    replacement: String,
    /// 0 for every match.
    count: usize,
    if_not_found: Option<NotFoundContent>,
    ignore_if_missing: bool,
    save: SaveOptions,
}

/// The line to add if the pattern matches nowhere.
struct NotFoundContent {
    line: String,
    /// Finds the line, once it has been added.
    added: Regex,
    prepends: bool,
}

/// Builds `file.replace`.
pub fn replace(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.require_utf8()?;
    params.accept("bufsize");

    let flags = match params.take("flags").given() {
        Some(flags) => RegexFlags::parse(flags)?,
        None => RegexFlags::MULTILINE,
    };
    let pattern = Regex::new(&params.required("pattern")?, flags)?;
    let mut replacement = params.required("repl")?;

    let appends = params.flag("append_if_not_found", false);
    let prepends = params.flag("prepend_if_not_found", false);
    if appends && prepends {
        bail!("give `append_if_not_found` or `prepend_if_not_found`, not both");
    }
    let content = params.text("not_found_content");
    let if_not_found = if appends || prepends {
        let line = content.unwrap_or_else(|| replacement.clone());
        let added = Regex::new(&format!("^{}($|(?=\r\n))", regex::escape(&line)), flags)?;
        Some(NotFoundContent {
            line,
            added,
            prepends,
        })
    } else {
        None
    };

    if params.flag("backslash_literal", false) {
        replacement = replacement.replace('\\', "\\\\");
    }

    let replace = ReplaceState {
        pattern,
        replacement,
        count: params.int("count")?.unwrap_or(0).max(0) as usize,
        if_not_found,
        ignore_if_missing: params.flag("ignore_if_missing", false),
        save: SaveOptions::with_backup(params),
    };
    path_resource(state.path()?, move |context, path| {
        replace.plan(context, path)
    })
}

impl ReplaceState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let file = OriginalFile::open(context, path)?;
        if self.ignore_if_missing && !file.exists() {
            return Ok(file.unchanged());
        }

        let file = file.existing()?;
        let mut plan = file.rewrite(context, self.apply(&file.text)?, &self.save)?;

        // The backup of a link's target gets a link too. That comes before the edit, after which
        // no pass would make it.
        if let (ResourcePlan::Change(change), Some(suffix)) = (&mut plan, &self.save.backup_suffix)
            && let Some(FileKind::Link(target)) =
                context.machine.inspect(path)?.map(|found| found.kind)
        {
            let link = Action::Link {
                path: with_suffix(path, suffix),
                target: with_suffix(&target, suffix),
            };
            change.actions.insert(change.actions.len() - 1, link);
        }
        Ok(plan)
    }

    fn apply(&self, old: &str) -> Result<String> {
        let (text, matches) = self.pattern.replace(old, &self.replacement, self.count)?;
        let Some(NotFoundContent {
            line,
            added,
            prepends,
        }) = &self.if_not_found
        else {
            return Ok(text);
        };

        if matches > 0 || added.is_match(&text)? {
            Ok(text)
        } else if *prepends {
            Ok(format!("{line}\n{text}"))
        } else {
            Ok(format!("{}{line}\n", with_final_newline(&text, "\n")))
        }
    }
}
