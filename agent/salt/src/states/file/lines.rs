//! `file.line` and `file.keyvalue`.

use super::FileOwner;
use super::edit::{OriginalFile, SaveOptions, with_final_newline};
use crate::error::{Result, bail};
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{Dict, split_lines};
use crate::states::{
    BuildResult, DeclaredState, PlanBuilder, path_resource, without_dry_run_changes,
};
use plimsoll_core::Reason;

struct Line {
    mode: String,
    content: String,
    pattern: Option<String>,
    before: Option<String>,
    after: Option<String>,
    location: Option<String>,
    indents: bool,
}

pub(in crate::states) fn line(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let mode = params.required("mode")?.to_lowercase();
    let content = if mode == "delete" {
        params.text("content").unwrap_or_default()
    } else {
        params.required("content")?
    };
    let (before, after) = (params.nonempty("before"), params.nonempty("after"));
    let pattern = params.nonempty("match").or_else(|| {
        Some(content.clone())
            .filter(|content| !content.is_empty() && before.is_none() && after.is_none())
    });
    let line = Line {
        mode,
        content,
        pattern,
        before,
        after,
        location: params.nonempty("location"),
        indents: params.flag("indent", true),
    };
    params.accept("quiet");
    let (owner, file_mode, creates, saving) = (
        FileOwner::read(state),
        params.mode("file_mode")?,
        params.flag("create", false),
        SaveOptions::read(params),
    );
    path_resource(state.path()?, move |context, path| {
        let file = OriginalFile::open(context, path)?;
        let file = if creates && !context.dry_run {
            file
        } else {
            file.existing()?
        };
        let saving = SaveOptions {
            attributes: owner.resolve(context, file_mode)?,
            ..saving.clone()
        };
        let new = line
            .apply(&file.text)
            .map_err(|error| file.failure(Reason::LineNotPlaced, error))?;
        let Some(found) = file.found.as_ref().filter(|_| new == file.text) else {
            return file.rewrite(context, new, &saving);
        };
        // Salt mends the mode and owner without reporting it.
        let mut work = PlanBuilder::default();
        work.include(
            "",
            super::set_attributes(&file.path, saving.attributes, found),
        );
        Ok(if context.dry_run {
            file.unchanged()
        } else {
            PlanBuilder {
                actions: work.actions,
                ..PlanBuilder::default()
            }
            .into_plan("update", file.path.display())
        })
    })
}

fn ending(line: &str) -> &str {
    &line[line.trim_end_matches(['\r', '\n']).len()..]
}

/// The line with the model's line ending.
fn ended_like(model: &str, line: &str) -> String {
    [
        line.trim_end(),
        Some(ending(model))
            .filter(|ending| !ending.is_empty())
            .unwrap_or("\n"),
    ]
    .concat()
}

impl Line {
    fn apply(&self, text: &str) -> Result<String> {
        let mut lines: Vec<String> = split_lines(text, true)
            .into_iter()
            .map(str::to_owned)
            .collect();
        // An empty last line stands for the final newline.
        lines.extend(text.ends_with(['\n', '\r']).then(String::new));
        self.edit(&mut lines)?;
        for at in 0..lines.len().saturating_sub(1) {
            if ending(&lines[at]).is_empty() {
                lines[at] = ended_like(&lines[if at > 1 { at - 1 } else { 1 }], &lines[at]);
            }
        }
        Ok(lines.concat())
    }

    fn indented_like(&self, model: &str) -> String {
        let margin = &model[..model.len() - model.trim_start_matches([' ', '\t']).len()];
        if self.indents {
            [margin, self.content.trim_start()].concat()
        } else {
            self.content.clone()
        }
    }

    fn edit(&self, lines: &mut Vec<String>) -> Result<()> {
        let (before, after) = (
            matching(lines, &self.before)?,
            matching(lines, &self.after)?,
        );
        match (
            self.mode.as_str(),
            matching(lines, &self.pattern)?.first(),
            self.location.as_deref(),
        ) {
            ("delete", Some(&at), _) => {
                let doomed = lines[at].clone();
                lines.retain(|line| *line != doomed);
            }
            ("replace", Some(&at), _) => lines[at] = self.indented_like(&lines[at]),
            ("delete" | "replace", None, _) => {}
            ("insert", _, Some("end")) => lines.push(
                lines
                    .last()
                    .map_or(self.content.clone(), |last| self.indented_like(last)),
            ),
            ("insert", _, Some("start")) => lines.insert(
                0,
                ended_like(lines.first().map_or("", String::as_str), &self.content),
            ),
            ("insert", _, Some(_)) => {}
            ("insert" | "ensure", ..) => {
                self.place(lines, only(&before, "before")?, only(&after, "after")?)?
            }
            (other, ..) => {
                bail!("the mode must be ensure, replace, delete or insert, not `{other}`")
            }
        }
        Ok(())
    }

    fn place(
        &self,
        lines: &mut Vec<String>,
        before: Option<usize>,
        after: Option<usize>,
    ) -> Result<()> {
        let ensures = self.mode == "ensure";
        // Salt overlooks the line's indentation here, and so adds an indented line again on every run.
        let is_ours = |line: Option<&String>| {
            line.is_some_and(|line| {
                line.trim_end_matches(['\r', '\n']) == self.content.trim_end_matches(['\r', '\n'])
            })
        };
        match (before, after) {
            (Some(before), Some(_)) if !ensures => {
                lines.insert(before, self.indented_like(&lines[before]))
            }
            (Some(_), Some(_)) if lines.iter().any(|line| line.trim_start() == self.content) => {}
            (Some(before), Some(after)) if after + 1 == before => {
                lines.insert(before, self.indented_like(&lines[after]))
            }
            (Some(before), Some(after)) if after + 2 == before => {
                lines[after + 1] = self.indented_like(&lines[after])
            }
            (Some(_), Some(_)) => bail!("more than one line lies between `after` and `before`"),
            (None, Some(after)) if !is_ours(lines.get(after + 1)) => {
                lines.insert(after + 1, self.indented_like(&lines[after]))
            }
            (Some(before), None) => {
                let above = before.checked_sub(1).unwrap_or(lines.len() - 1);
                if (ensures && before == 0) || !is_ours(lines.get(above)) {
                    lines.insert(
                        before,
                        self.indented_like(&lines[if ensures { above } else { before }]),
                    );
                }
            }
            (None, Some(_)) => {}
            (None, None) => bail!("no line matches `before` or `after`"),
        }
        Ok(())
    }
}

/// The lines that match it as a pattern, or contain it as text.
fn matching(lines: &[String], pattern: &Option<String>) -> Result<Vec<usize>> {
    let Some(pattern) = pattern.as_ref().filter(|_| !lines.is_empty()) else {
        return Ok(Vec::new());
    };
    let regex = Regex::new(pattern, RegexFlags::parse(&"DOTALL".into())?)?;
    let found = lines
        .iter()
        .enumerate()
        .map(|(at, line)| Ok((line.contains(pattern) || regex.is_match(line)?).then_some(at)));
    found.filter_map(Result::transpose).collect()
}

fn only(found: &[usize], key: &str) -> Result<Option<usize>> {
    if found.len() > 1 {
        bail!("{} lines match `{key}`; make it match one", found.len());
    }
    Ok(found.first().copied())
}

struct Pairs {
    /// Each key, its value, and how many lines are to have it; negative for any number.
    wanted: Vec<(String, String, i64)>,
    separator: String,
    comment_marks: Option<String>,
    folds_keys: bool,
    folds_values: bool,
    prunes: bool,
}

pub(in crate::states) fn keyvalue(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let entries = match (
        params.text("key"),
        params.text("value"),
        params.mapping("key_values")?,
    ) {
        (Some(key), Some(value), _) => Dict::from_iter([(key, value)]),
        (.., entries) if !entries.is_empty() => entries,
        _ => bail!("give `key` and `value`, or `key_values`"),
    };
    let count = params.int("count")?.unwrap_or(1);
    let pairs = Pairs {
        wanted: entries
            .entries()
            .into_iter()
            .map(|(key, value)| (key.to_string(), value.to_string(), count))
            .collect(),
        separator: params.nonempty("separator").unwrap_or("=".into()),
        comment_marks: params.text("uncomment"),
        folds_keys: params.flag("key_ignore_case", false),
        folds_values: params.flag("value_ignore_case", false),
        prunes: params.flag("prune", false),
    };
    let [append, prepend, optional, creates] = [
        "append_if_not_found",
        "prepend_if_not_found",
        "ignore_if_missing",
        "create_if_missing",
    ]
    .map(|key| params.flag(key, false));
    if params.flag("search_only", false) {
        state.warn(
            "search_only",
            "is ignored, as in Salt: the file is changed all the same",
        );
    }
    let (saving, shows_changes) = (SaveOptions::read(params), params.flag("show_changes", true));
    path_resource(state.path()?, move |context, path| {
        let file = OriginalFile::open(context, path)?;
        if !file.exists() && !creates && optional {
            return Ok(file.unchanged());
        }
        let file = if creates { file } else { file.existing()? };
        let (text, lacking) = pairs.apply(&file.text);
        let new = match () {
            () if lacking.is_empty() => text,
            () if append || !file.exists() => with_final_newline(&text, "\n") + &lacking.concat(),
            () if prepend => lacking.into_iter().rev().collect::<String>() + &text,
            () => text,
        };
        file.rewrite(context, new, &saving).map(|plan| {
            if shows_changes {
                plan
            } else {
                without_dry_run_changes(context, plan)
            }
        })
    })
}

impl Pairs {
    /// The new text, and the lines for the keys that it still lacks.
    fn apply(&self, text: &str) -> (String, Vec<String>) {
        let fold = |text: &str, folds: bool| {
            if folds {
                text.to_lowercase()
            } else {
                text.to_owned()
            }
        };
        let (mut wanted, mut new) = (self.wanted.clone(), String::new());
        for line in split_lines(text, true) {
            let bare = line.trim_start_matches(|c: char| {
                self.comment_marks
                    .as_ref()
                    .map_or(c.is_whitespace(), |marks| marks.contains(c))
            });
            let (name, found) = bare.split_once(&self.separator).unwrap_or_default();
            let is_named = |entry: &&mut (String, String, i64)| {
                !name.is_empty() && fold(&entry.0, self.folds_keys) == fold(name, self.folds_keys)
            };
            let Some((_, value, left)) = wanted.iter_mut().find(is_named) else {
                let is_related = self.wanted.iter().any(|(key, ..)| {
                    fold(bare, self.folds_keys).starts_with(&fold(key, self.folds_keys))
                });
                new += if self.prunes && !is_related { "" } else { line };
                continue;
            };
            let differs =
                fold(found.trim(), self.folds_values) != fold(value.trim(), self.folds_values);
            match if bare.len() < line.len() {
                *left > 0
            } else {
                differs || *left == 0
            } {
                true if *left == 0 => {}
                true => new += &format!("{name}{}{value}\n", self.separator),
                false => new += line,
            }
            *left -= i64::from(*left > 0);
        }
        (
            new,
            wanted
                .iter()
                .filter(|(.., left)| *left > 0)
                .map(|(key, value, _)| format!("{key}{}{value}\n", self.separator))
                .collect(),
        )
    }
}
