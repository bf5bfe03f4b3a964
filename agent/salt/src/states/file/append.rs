//! `file.append` and `file.prepend`.
//!
//! Copies `append` and `prepend` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::Path;

use plimsoll_core::engine::PlanContext;

use super::edit::{OriginalFile, SaveOptions, text_sources, with_final_newline};
use crate::error::{Result, bail};
use crate::python::regex::{self, Regex, RegexFlags};
use crate::python::{Value, split_at_newlines, string_list};
use crate::states::file_source::FileSource;
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};

struct AppendState {
    /// False for `prepend`.
    appends: bool,
    /// If there are any, `text` is ignored.
    sources: Vec<FileSource>,
    text: Value,
    ignore_whitespace: bool,
    /// The text must open the file. It is not enough that it is somewhere in it.
    is_header: bool,
    save: SaveOptions,
}

/// Builds either state.
pub fn append_or_prepend(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let appends = state.function() == "append";

    let sources = text_sources(state)?;
    let text = params.take("text");
    if sources.is_empty() && text.given().is_none() {
        bail!("give `text` or `source`");
    }

    let append = AppendState {
        appends,
        sources,
        text,
        ignore_whitespace: !appends || params.flag("ignore_whitespace", true),
        is_header: !appends && params.flag("header", false),
        save: SaveOptions {
            make_parents: params.flag("makedirs", false),
            ..SaveOptions::read(params)
        },
    };
    path_resource(state.path()?, move |context, path| {
        append.plan(context, path)
    })
}

impl AppendState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let file = OriginalFile::open(context, path)?;

        let mut added = String::new();
        for passage in self.passages(context)? {
            if self.is_header || !self.contains(&file.text, &passage)? {
                for line in split_at_newlines(&passage, false) {
                    added += line;
                    added += "\n";
                }
            }
        }

        // Salt's dry run does not look for the header.
        let has_header = self.is_header
            && !context.dry_run
            && split_at_newlines(&file.text, false).starts_with(&split_at_newlines(&added, false));
        let new = if added.is_empty() || has_header {
            file.text.clone()
        } else if self.appends {
            with_final_newline(&file.text, "\n") + &added
        } else {
            added + &file.text
        };
        file.rewrite(context, new, &self.save)
    }

    /// Each is looked for, and added, as a whole.
    fn passages(&self, context: &PlanContext<'_>) -> RunResult<Vec<String>> {
        if self.sources.is_empty() {
            return Ok(string_list(&self.text));
        }
        self.sources
            .iter()
            .map(|source| source.text(context))
            .collect()
    }

    fn contains(&self, text: &str, passage: &str) -> Result<bool> {
        let regex = if self.ignore_whitespace {
            let words: Vec<_> = passage.split_whitespace().map(regex::escape).collect();
            Regex::new(
                &format!(r"^\s*{}\s*$", words.join(r"\s*")),
                RegexFlags::MULTILINE,
            )?
        } else {
            // Salt takes the passage itself for a pattern.
            Regex::new(passage, RegexFlags::MULTILINE)?
        };
        regex.is_match(text)
    }
}
