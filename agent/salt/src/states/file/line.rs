//! `file.line`.
//!
//! Copies `line` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>, and `line` and `_set_line` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>

use std::path::Path;

use plimsoll_core::Reason;
use plimsoll_core::engine::{Changes, PlanContext, PlannedChange, ResourcePlan};

use super::attributes::{FileOwner, set_attributes};
use super::edit::{OriginalFile, SaveOptions};
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::regex::{Regex, RegexFlags};
use crate::python::split_at_newlines;
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult};

const LINE_ENDINGS: [char; 2] = ['\r', '\n'];

struct LineState {
    edit: LineEdit,
    owner: FileOwner,
    file_mode: Option<u32>,
    create: bool,
    save: SaveOptions,
}

struct LineEdit {
    /// `ensure`, `replace`, `delete` or `insert`. Salt checks it only once it has read the file.
    mode: String,
    content: String,
    /// Salt's `match`.
    pattern: Option<String>,
    before: Option<String>,
    after: Option<String>,
    location: Option<String>,
    /// The content takes the indentation of its neighbour.
    indent: bool,
}

/// Builds `file.line`.
pub fn line(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("quiet");

    let line = LineState {
        edit: LineEdit::read(params)?,
        owner: FileOwner::read(state),
        file_mode: params.mode("file_mode")?,
        create: params.flag("create", false),
        save: SaveOptions::read(params),
    };
    path_resource(state.path()?, move |context, path| line.plan(context, path))
}

impl LineState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let mut file = OriginalFile::open(context, path)?;
        if !self.create || context.dry_run {
            file = file.existing()?;
        }

        let attributes = self.owner.resolve(context, self.file_mode)?;
        let new = self
            .edit
            .apply(&file.text)
            .map_err(|error| file.failure(Reason::LineNotPlaced, error))?;
        let found = match &file.found {
            Some(found) if new == file.text => found,
            _ => {
                let save = SaveOptions {
                    attributes,
                    ..self.save.clone()
                };
                return file.rewrite(context, new, &save);
            }
        };

        // Salt mends the mode and owner without reporting it.
        match set_attributes(&file.path, attributes, found) {
            ResourcePlan::Change(change) if !context.dry_run => {
                Ok(ResourcePlan::Change(PlannedChange {
                    summary: format!("update {}", file.path.display()),
                    changes: Changes::new(),
                    actions: change.actions,
                }))
            }
            _ => Ok(file.unchanged()),
        }
    }
}

impl LineEdit {
    fn read(params: &StateParams) -> Result<Self> {
        let mode = params.required("mode")?.to_lowercase();
        let content = if mode == "delete" {
            params.text("content").unwrap_or_default()
        } else {
            params.required("content")?
        };

        // With nothing else to go by, the content is its own pattern.
        let before = params.nonempty("before");
        let after = params.nonempty("after");
        let mut pattern = params.nonempty("match");
        if pattern.is_none() && before.is_none() && after.is_none() && !content.is_empty() {
            pattern = Some(content.clone());
        }

        Ok(Self {
            mode,
            content,
            pattern,
            before,
            after,
            location: params.nonempty("location"),
            indent: params.flag("indent", true),
        })
    }

    fn apply(&self, text: &str) -> Result<String> {
        let mut lines: Vec<String> = split_at_newlines(text, true)
            .into_iter()
            .map(str::to_owned)
            .collect();
        // An empty last line stands for the final newline.
        if text.ends_with(LINE_ENDINGS) {
            lines.push(String::new());
        }

        self.edit(&mut lines)?;

        // Each line but the last must end, and takes its ending from a neighbour.
        for at in 0..lines.len().saturating_sub(1) {
            if line_ending(&lines[at]).is_empty() {
                let neighbour = if at > 1 { at - 1 } else { 1 };
                lines[at] = ended_like(&lines[neighbour], &lines[at]);
            }
        }
        Ok(lines.concat())
    }

    fn edit(&self, lines: &mut Vec<String>) -> Result<()> {
        let before = matching_lines(lines, self.before.as_deref())?;
        let after = matching_lines(lines, self.after.as_deref())?;
        let first_match = matching_lines(lines, self.pattern.as_deref())?
            .first()
            .copied();

        match (self.mode.as_str(), first_match, self.location.as_deref()) {
            ("delete", Some(at), _) => {
                let unwanted = lines[at].clone();
                lines.retain(|line| *line != unwanted);
            }
            ("replace", Some(at), _) => lines[at] = self.indented_like(&lines[at]),
            ("delete" | "replace", None, _) => {}
            ("insert", _, Some("start")) => {
                let first = lines.first().map_or("", String::as_str);
                lines.insert(0, ended_like(first, &self.content));
            }
            ("insert", _, Some("end")) => {
                let line = match lines.last() {
                    Some(last) => self.indented_like(last),
                    None => self.content.clone(),
                };
                lines.push(line);
            }
            ("insert", _, Some(_)) => {}
            ("insert" | "ensure", ..) => {
                match (
                    at_most_one(&before, "before")?,
                    at_most_one(&after, "after")?,
                ) {
                    (Some(before), Some(after)) => self.put_between(lines, after, before)?,
                    (Some(before), None) => self.put_before(lines, before),
                    (None, Some(after)) => self.put_after(lines, after),
                    (None, None) => bail!("no line matches `before` or `after`"),
                }
            }
            (other, ..) => {
                bail!("the mode must be ensure, replace, delete or insert, not `{other}`")
            }
        }
        Ok(())
    }

    fn put_between(&self, lines: &mut Vec<String>, after: usize, before: usize) -> Result<()> {
        if self.mode != "ensure" {
            lines.insert(before, self.indented_like(&lines[before]));
            return Ok(());
        }
        if lines.iter().any(|line| line.trim_start() == self.content) {
            return Ok(());
        }

        let line = self.indented_like(&lines[after]);
        match before.checked_sub(after) {
            Some(1) => lines.insert(before, line),
            Some(2) => lines[after + 1] = line,
            _ => bail!("more than one line lies between `after` and `before`"),
        }
        Ok(())
    }

    fn put_before(&self, lines: &mut Vec<String>, before: usize) {
        let ensures = self.mode == "ensure";
        // In Python, the line above the first is the last.
        let above = before.checked_sub(1).unwrap_or(lines.len() - 1);

        if (ensures && before == 0) || !self.is_content(&lines[above]) {
            let neighbour = if ensures { above } else { before };
            lines.insert(before, self.indented_like(&lines[neighbour]));
        }
    }

    fn put_after(&self, lines: &mut Vec<String>, after: usize) {
        if !lines
            .get(after + 1)
            .is_some_and(|next| self.is_content(next))
        {
            lines.insert(after + 1, self.indented_like(&lines[after]));
        }
    }

    /// Salt overlooks indentation here, and so adds an indented line again on every run.
    fn is_content(&self, line: &str) -> bool {
        line.trim_end_matches(LINE_ENDINGS) == self.content.trim_end_matches(LINE_ENDINGS)
    }

    fn indented_like(&self, neighbour: &str) -> String {
        if !self.indent {
            return self.content.clone();
        }

        let width = neighbour.len() - neighbour.trim_start_matches([' ', '\t']).len();
        [&neighbour[..width], self.content.trim_start()].concat()
    }
}

fn line_ending(line: &str) -> &str {
    &line[line.trim_end_matches(LINE_ENDINGS).len()..]
}

/// The line with its neighbour's line ending.
fn ended_like(neighbour: &str, line: &str) -> String {
    let ending = match line_ending(neighbour) {
        "" => "\n",
        ending => ending,
    };
    [line.trim_end(), ending].concat()
}

/// The lines that match it as a pattern, or contain it as text.
fn matching_lines(lines: &[String], pattern: Option<&str>) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    if let Some(pattern) = pattern
        && !lines.is_empty()
    {
        let regex = Regex::new(pattern, RegexFlags::parse(&"DOTALL".into())?)?;
        for (at, line) in lines.iter().enumerate() {
            if line.contains(pattern) || regex.is_match(line)? {
                found.push(at);
            }
        }
    }
    Ok(found)
}

fn at_most_one(found: &[usize], key: &str) -> Result<Option<usize>> {
    if found.len() > 1 {
        bail!("{} lines match `{key}`; make it match one", found.len());
    }
    Ok(found.first().copied())
}
