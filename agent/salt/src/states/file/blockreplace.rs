//! `file.blockreplace`.
//!
//! Copies `blockreplace` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>, and the `blockreplace` that it calls in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>

use plimsoll_core::{Failure, Reason};

use super::edit::{OriginalFile, SaveOptions, text_sources, with_final_newline};
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::regex::{Regex, RegexFlags};
use crate::python::split_at_newlines;
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, RunResult};

struct ManagedBlock {
    marker_start: String,
    marker_end: String,
    /// Before the end marker. With `None`, only if the content lacks one.
    append_newline: Option<bool>,
    if_not_found: IfNotFound,
}

/// Where the block goes in a file that has none.
enum IfNotFound {
    Fail,
    Append,
    Prepend,
    /// Above the first line that matches.
    Before(Regex),
    After(Regex),
}

/// Builds `file.blockreplace`.
pub fn blockreplace(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let block = ManagedBlock {
        if_not_found: IfNotFound::read(params)?,
        marker_start: params
            .text("marker_start")
            .unwrap_or("#-- start managed zone --".into()),
        marker_end: params
            .text("marker_end")
            .unwrap_or("#-- end managed zone --".into()),
        append_newline: params.switch("append_newline"),
    };
    let inline_content = params.text("content").unwrap_or_default();
    let sources = text_sources(state)?;
    let save = SaveOptions::with_backup(params);

    path_resource(state.path()?, move |context, path| {
        let file = OriginalFile::open(context, path)?.existing()?;

        let mut content = inline_content.clone();
        for source in &sources {
            content += &source.text(context)?;
        }
        file.rewrite(context, block.apply(&file, &content)?, &save)
    })
}

impl IfNotFound {
    fn read(params: &StateParams) -> Result<Self> {
        let mut places = Vec::new();
        if params.flag("append_if_not_found", false) {
            places.push(Self::Append);
        }
        if params.flag("prepend_if_not_found", false) {
            places.push(Self::Prepend);
        }
        if let Some(pattern) = params.nonempty("insert_before_match") {
            places.push(Self::Before(Regex::new(&pattern, RegexFlags::NONE)?));
        }
        if let Some(pattern) = params.nonempty("insert_after_match") {
            places.push(Self::After(Regex::new(&pattern, RegexFlags::NONE)?));
        }

        if places.len() > 1 {
            bail!("give only one place for a block that is not found");
        }
        Ok(places.pop().unwrap_or(Self::Fail))
    }
}

impl ManagedBlock {
    /// The file's text with `content` in every block, in the line endings of its first line.
    fn apply(&self, file: &OriginalFile, content: &str) -> RunResult<String> {
        let lines = split_at_newlines(&file.text, true);
        let is_dos = lines.first().is_some_and(|line| line.ends_with("\r\n"));
        let newline = if is_dos { "\r\n" } else { "\n" };

        let mut new = String::new();
        let mut is_inside = false;
        let mut is_found = false;
        for line in &lines {
            let opens = line.contains(&self.marker_start);
            if opens || !is_inside {
                new += line;
                is_inside = opens;
            } else if let Some(at) = line.find(&self.marker_end) {
                new += &self.body(content, &line[at..], newline);
                is_inside = false;
                is_found = true;
            }
        }

        if is_inside {
            let cause = format!("no line with `{}` ends the block", self.marker_end);
            return Err(file.failure(Reason::MarkerNotFound, cause));
        }
        if is_found {
            return Ok(new);
        }

        let (above, below) = lines.split_at(self.new_position(file, &lines)?);
        Ok([
            &with_final_newline(&above.concat(), newline),
            &self.marker_start,
            newline,
            &self.body(content, &self.marker_end, newline),
            &below.concat(),
        ]
        .concat())
    }

    /// What follows the start marker's line. `last_line` begins with the end marker.
    fn body(&self, content: &str, last_line: &str, newline: &str) -> String {
        let needs_newline = self.append_newline.unwrap_or(!content.ends_with('\n'));
        let gap = if needs_newline { newline } else { "" };
        let content = content.replace("\r\n", "\n").replace('\n', newline);
        let last_line = last_line.trim_end_matches(['\r', '\n']);
        format!("{content}{gap}{last_line}{newline}")
    }

    /// How many lines stay above a block that is new.
    fn new_position(&self, file: &OriginalFile, lines: &[&str]) -> RunResult<usize> {
        let (pattern, offset) = match &self.if_not_found {
            IfNotFound::Fail => return Err(self.not_found(file)),
            IfNotFound::Append => return Ok(lines.len()),
            IfNotFound::Prepend => return Ok(0),
            IfNotFound::Before(pattern) => (pattern, 0),
            IfNotFound::After(pattern) => (pattern, 1),
        };

        for (at, line) in lines.iter().enumerate() {
            if pattern.is_match(line)? {
                return Ok(at + offset);
            }
        }
        Err(self.not_found(file))
    }

    fn not_found(&self, file: &OriginalFile) -> Failure {
        let cause = format!(
            "no line has `{}`; set `append_if_not_found: True`",
            self.marker_start
        );
        file.failure(Reason::MarkerNotFound, cause)
    }
}
