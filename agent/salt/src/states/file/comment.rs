//! `file.comment` and `file.uncomment`.
//!
//! Copies `comment` and `uncomment` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>, and `comment_line` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>
//!
//! Salt makes three patterns of the one that it is given, and they do not always agree.

use std::path::Path;

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::{Failure, Reason};

use super::edit::{OriginalFile, SaveOptions};
use crate::error::Result;
use crate::python::regex::{Regex, RegexFlags};
use crate::states::plan::{failed_with_changes, one_change};
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult};

const IN_PLACE_OF_DIFF: &str = "lines are commented or uncommented";

struct CommentState {
    /// False for `uncomment`.
    comments: bool,
    /// As written.
    regex: String,
    /// Salt's `char`.
    mark: String,
    /// Matches a file that has a line to change.
    needs_edit: Regex,
    /// Matches a file that has such a line already changed.
    is_edited: Regex,
    /// Matches each line to change.
    line: Regex,
    ignore_missing: bool,
    save: SaveOptions,
}

/// Builds either state.
pub fn comment(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let regex = params.required("regex")?;
    let mark = params.text("char").unwrap_or("#".into());
    let comments = state.function() == "comment";
    let ignore_missing = comments && params.flag("ignore_missing", false);

    let [needs_edit, is_edited, line] = patterns(&regex, &mark, comments)?;
    let comment = CommentState {
        comments,
        regex,
        mark,
        needs_edit: Regex::new(&needs_edit, RegexFlags::MULTILINE)?,
        is_edited: Regex::new(&is_edited, RegexFlags::MULTILINE)?,
        line: Regex::new(&line, RegexFlags::NONE)?,
        ignore_missing,
        save: SaveOptions::with_backup(params),
    };
    path_resource(state.path()?, move |context, path| {
        comment.plan(context, path)
    })
}

/// Those of `needs_edit`, `is_edited` and `line`.
fn patterns(regex: &str, mark: &str, comments: bool) -> Result<[String; 3]> {
    let anchors = Regex::new(r"^(\(\?[iLmsux]\))?\^?(.*?)\$?$", RegexFlags::NONE)?;
    let (unanchored, _) = anchors.replace(regex, r"\2", 1)?;

    let without_start = regex.trim_start_matches('^');
    let body = without_start.trim_end_matches('$');
    let end = if regex.ends_with('$') { "$" } else { "" };

    Ok(if comments {
        [
            format!(r"^(?!\s*{mark})\s*{unanchored}"),
            format!("{mark}{unanchored}"),
            format!("({body}){end}"),
        ]
    } else {
        [
            format!("{mark}[ \t]*{without_start}"),
            format!("^[ \t]*{without_start}"),
            format!(r"^{mark}\s*({body}){end}"),
        ]
    })
}

impl CommentState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let file = OriginalFile::open(context, path)?.existing()?;

        // It is asked twice only after an edit that was not enough.
        if let Some(prepared) = context.prepared.first() {
            prepared.clone()?;
            let changes = one_change("diff", IN_PLACE_OF_DIFF.into());
            return Ok(failed_with_changes(self.not_found(&file), changes));
        }

        if !self.needs_edit.is_match(&file.text)? {
            if self.ignore_missing || self.is_edited.is_match(&file.text)? {
                return Ok(file.unchanged());
            }
            return Err(self.not_found(&file));
        }

        let new = self.apply(&file.text)?;
        let is_enough = self.is_edited.is_match(&new)?;
        match file.rewrite(context, new, &self.save)? {
            // Salt's dry run goes by the first pattern alone.
            ResourcePlan::Holds(_) if context.dry_run => {
                let summary = format!("edit {}", path.display());
                Ok(ResourcePlan::change(
                    summary,
                    [("diff", IN_PLACE_OF_DIFF.into())],
                    Vec::new(),
                ))
            }
            ResourcePlan::Holds(_) if !is_enough => Err(self.not_found(&file)),
            // Salt makes the edit, and only then finds that it was not enough.
            ResourcePlan::Change(change) if !is_enough && !context.dry_run => {
                Ok(ResourcePlan::Prepare(change.actions))
            }
            plan => Ok(plan),
        }
    }

    fn apply(&self, old: &str) -> Result<String> {
        let mut new = String::new();
        for line in old.split_inclusive('\n') {
            if self.line.match_start(line)?.is_none() {
                new += line;
            } else if self.comments {
                new += &self.mark;
                new += line;
            } else {
                new += line.trim_start_matches(|c| self.mark.contains(c));
            }
        }
        Ok(new)
    }

    fn not_found(&self, file: &OriginalFile) -> Failure {
        let cause = format!("no line matches `{}`", self.regex);
        file.failure(Reason::PatternNotFound, cause)
    }
}
