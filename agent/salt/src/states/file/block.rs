//! `file.blockreplace`.

use super::Outcome;
use super::edit::{OriginalFile, SaveOptions, text_sources, with_final_newline};
use crate::error::bail;
use crate::python::regex::{Regex, RegexFlags};
use crate::python::split_lines;
use crate::states::{BuildResult, DeclaredState, path_resource};
use plimsoll_core::Reason;

enum IfMissing {
    Fail,
    Append,
    Prepend,
    /// Beside the first line that matches: 0 before it, 1 after.
    Beside(Regex, usize),
}

struct Block {
    start: String,
    end: String,
    /// With `None`, only if the content lacks one.
    adds_newline: Option<bool>,
    if_missing: IfMissing,
}

pub(in crate::states) fn blockreplace(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let beside = |key, side| {
        params
            .nonempty(key)
            .map(|pattern| {
                Regex::new(&pattern, RegexFlags::NONE).map(|regex| IfMissing::Beside(regex, side))
            })
            .transpose()
    };
    let choices = [
        params
            .flag("append_if_not_found", false)
            .then_some(IfMissing::Append),
        params
            .flag("prepend_if_not_found", false)
            .then_some(IfMissing::Prepend),
        beside("insert_before_match", 0)?,
        beside("insert_after_match", 1)?,
    ];
    let mut choices = choices.into_iter().flatten();
    let block = Block {
        start: params
            .text("marker_start")
            .unwrap_or("#-- start managed zone --".into()),
        end: params
            .text("marker_end")
            .unwrap_or("#-- end managed zone --".into()),
        adds_newline: params.switch("append_newline"),
        if_missing: choices.next().unwrap_or(IfMissing::Fail),
    };
    if choices.next().is_some() {
        bail!("give only one place for a block that is not found");
    }
    let (written, sources, saving) = (
        params.text("content").unwrap_or_default(),
        text_sources(state)?,
        SaveOptions::with_backup(params),
    );
    path_resource(state.path()?, move |context, path| {
        let file = OriginalFile::open(context, path)?.existing()?;
        let content = sources
            .iter()
            .try_fold(written.clone(), |content, source| {
                source.text(context).map(|more| content + &more)
            })?;
        file.rewrite(context, block.apply(&file, &content)?, &saving)
    })
}

impl Block {
    fn apply(&self, file: &OriginalFile, content: &str) -> Outcome<String> {
        let lines = split_lines(&file.text, true);
        let newline = if lines.first().is_some_and(|line| line.ends_with("\r\n")) {
            "\r\n"
        } else {
            "\n"
        };
        let gap = if self.adds_newline.unwrap_or(!content.ends_with('\n')) {
            newline
        } else {
            ""
        };
        let body = |end: &str| {
            format!(
                "{}{gap}{}{newline}",
                content.replace("\r\n", "\n").replace('\n', newline),
                end.trim_end_matches(['\r', '\n'])
            )
        };
        let (mut new, mut inside, mut found) = (String::new(), false, false);
        for line in &lines {
            match line.find(&self.end) {
                _ if line.contains(&self.start) || !inside => {
                    (inside, new) = (line.contains(&self.start), new + line)
                }
                Some(at) => (inside, found, new) = (false, true, new + &body(&line[at..])),
                None => {}
            }
        }
        let whole = format!("{}{newline}{}", self.start, body(&self.end));
        let missing = || {
            file.failure(
                Reason::MarkerNotFound,
                format!(
                    "no line has `{}`; set `append_if_not_found: True`",
                    self.start
                ),
            )
        };
        Ok(match &self.if_missing {
            _ if inside => {
                return Err(file.failure(
                    Reason::MarkerNotFound,
                    format!("no line with `{}` ends the block", self.end),
                ));
            }
            _ if found => new,
            IfMissing::Fail => return Err(missing()),
            IfMissing::Append => with_final_newline(&new, newline) + &whole,
            IfMissing::Prepend => whole + &new,
            IfMissing::Beside(pattern, side) => {
                let at = lines
                    .iter()
                    .position(|line| pattern.is_match(line) == Ok(true))
                    .ok_or_else(missing)?
                    + side;
                with_final_newline(&lines[..at].concat(), newline) + &whole + &lines[at..].concat()
            }
        })
    }
}
