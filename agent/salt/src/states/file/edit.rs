//! States that change part of a file: `replace`, `comment`, `uncomment`, `append` and `prepend`.

use std::path::{Path, PathBuf};

use plimsoll_core::machine::{Action, Attributes, Entry, Kind};
use plimsoll_core::resource::{Changes, Context, Plan, Verdict};
use plimsoll_core::{Failure, Reason};

use super::{Outcome, parents, shown_diff};
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::regex::{self, Regex, RegexFlags};
use crate::python::{Dict, split_lines, string_list};
use crate::states::file_source::FileSource;
use crate::states::{BuildResult, DeclaredState, PlanResult, path_resource};
use crate::tree::decode_utf8;

/// A text file as it is now.
pub struct OriginalFile {
    pub(super) path: PathBuf,
    /// `None` if it has yet to be made.
    pub(super) found: Option<Entry>,
    pub text: String,
}

/// What is done with an edit, besides making it.
#[derive(Clone, Default)]
pub struct SaveOptions {
    pub backup_suffix: Option<String>,
    pub hides_changes: bool,
    pub make_parents: bool,
    /// For a file that is new.
    pub attributes: Attributes,
}

impl SaveOptions {
    pub fn read(params: &StateParams) -> Self {
        Self {
            hides_changes: !params.flag("show_changes", true),
            ..Self::default()
        }
    }

    pub fn making_parents() -> Self {
        Self {
            make_parents: true,
            ..Self::default()
        }
    }

    pub fn with_backup(params: &StateParams) -> Self {
        Self {
            backup_suffix: if params.has("backup") {
                params.nonempty("backup")
            } else {
                Some(".bak".into())
            },
            ..Self::read(params)
        }
    }
}

impl OriginalFile {
    pub fn open(context: &Context<'_>, path: &Path) -> Outcome<Self> {
        let path = context.machine.resolve(path)?;
        let text = decode_utf8(&path, context.machine.read(&path)?.unwrap_or_default())?;
        Ok(Self {
            found: context.machine.inspect(&path)?,
            path,
            text,
        })
    }

    pub fn exists(&self) -> bool {
        self.found.is_some()
    }

    pub fn existing(self) -> Outcome<Self> {
        match self.exists() {
            true if self.text.bytes().take(512).any(|byte| byte == 0) => {
                Err(self.failure(Reason::WrongFileType, "it is not text"))
            }
            true => Ok(self),
            false => Err(self.failure(Reason::FileNotFound, "there is no such file")),
        }
    }

    pub fn failure(&self, reason: Reason, cause: impl std::fmt::Display) -> Failure {
        Failure::cannot(reason, "edit", self.path.display(), cause)
    }

    pub fn unchanged(&self) -> Plan {
        Plan::Holds(format!("{} is as declared", self.path.display()))
    }

    pub fn rewrite(&self, context: &Context<'_>, new: String, saving: &SaveOptions) -> PlanResult {
        if self.exists() && new == self.text {
            return Ok(self.unchanged());
        }
        let mut actions = parents(
            context,
            &self.path,
            saving.make_parents.then(Attributes::default),
        )?;
        if let (Some(found), Some(suffix)) = (&self.found, &saving.backup_suffix) {
            let path = format!("{}{suffix}", self.path.display()).into();
            actions.push(Action::Write {
                path,
                contents: self.text.clone().into_bytes(),
                attributes: Attributes::of(found),
            });
        }
        let mode = self
            .found
            .as_ref()
            .map(|found| found.mode)
            .or(saving.attributes.mode)
            .unwrap_or(0o644);
        let diff = shown_diff(
            !saving.hides_changes,
            mode,
            self.text.as_bytes(),
            new.as_bytes(),
        );
        actions.push(Action::Write {
            path: self.path.clone(),
            contents: new.into_bytes(),
            attributes: saving.attributes,
        });
        Ok(Plan::change(
            format!("edit {}", self.path.display()),
            [("diff", diff.into())],
            actions,
        ))
    }
}

pub fn with_final_newline(text: &str, newline: &str) -> String {
    [
        text,
        if text.is_empty() || text.ends_with(newline) {
            ""
        } else {
            newline
        },
    ]
    .concat()
}

pub(in crate::states) fn replace(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.require_utf8()?;
    params.accept("bufsize");
    let flags = params
        .take("flags")
        .given()
        .map_or(Ok(RegexFlags::MULTILINE), RegexFlags::parse)?;
    let (pattern, replacement) = (
        Regex::new(&params.required("pattern")?, flags)?,
        params.required("repl")?,
    );
    let (append, prepend) = (
        params.flag("append_if_not_found", false),
        params.flag("prepend_if_not_found", false),
    );
    if append && prepend {
        bail!("give `append_if_not_found` or `prepend_if_not_found`, not both");
    }
    let addition = params
        .text("not_found_content")
        .unwrap_or_else(|| replacement.clone());
    let already_added = (append || prepend)
        .then(|| Regex::new(&format!("^{}($|(?=\r\n))", regex::escape(&addition)), flags))
        .transpose()?;
    let template = if params.flag("backslash_literal", false) {
        replacement.replace('\\', "\\\\")
    } else {
        replacement
    };
    let (limit, optional, saving) = (
        params.int("count")?.unwrap_or(0).max(0) as usize,
        params.flag("ignore_if_missing", false),
        SaveOptions::with_backup(params),
    );
    path_resource(state.path()?, move |context, path| {
        let file = OriginalFile::open(context, path)?;
        if optional && !file.exists() {
            return Ok(file.unchanged());
        }
        let file = file.existing()?;
        let new = match (
            pattern.replace(&file.text, &template, limit)?,
            &already_added,
        ) {
            ((text, 0), Some(added)) if !added.is_match(&text)? && prepend => {
                format!("{addition}\n{text}")
            }
            ((text, 0), Some(added)) if !added.is_match(&text)? => {
                format!("{}{addition}\n", with_final_newline(&text, "\n"))
            }
            ((text, _), _) => text,
        };
        let mut plan = file.rewrite(context, new, &saving)?;
        // The backup of a link's target gets a link too.
        if let (Plan::Change(change), Some(suffix)) = (&mut plan, &saving.backup_suffix)
            && let Some(Entry {
                kind: Kind::Link(target),
                ..
            }) = context.machine.inspect(path)?
        {
            let [path, target] =
                [path, &target].map(|path| format!("{}{suffix}", path.display()).into());
            change.actions.push(Action::Link { path, target });
        }
        Ok(plan)
    })
}

pub(in crate::states) fn comment(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let (written, mark) = (
        params.required("regex")?,
        params.text("char").unwrap_or("#".into()),
    );
    let comments = *state.chunk.function == *"comment";
    let optional = comments && params.flag("ignore_missing", false);
    let unanchored = Regex::new(r"^(\(\?[iLmsux]\))?\^?(.*?)\$?$", RegexFlags::NONE)?
        .replace(&written, r"\2", 1)?
        .0;
    let (tail, anchor) = (
        written.trim_start_matches('^'),
        if written.ends_with('$') { "$" } else { "" },
    );
    let core = tail.trim_end_matches('$');
    let [due, done, line] = match comments {
        true => [
            format!(r"^(?!\s*{mark})\s*{unanchored}"),
            format!("{mark}{unanchored}"),
            format!("({core}){anchor}"),
        ],
        false => [
            format!("{mark}[ \t]*{tail}"),
            format!("^[ \t]*{tail}"),
            format!(r"^{mark}\s*({core}){anchor}"),
        ],
    };
    let (due, done, line) = (
        Regex::new(&due, RegexFlags::MULTILINE)?,
        Regex::new(&done, RegexFlags::MULTILINE)?,
        Regex::new(&line, RegexFlags::NONE)?,
    );
    let saving = SaveOptions::with_backup(params);
    path_resource(state.path()?, move |context, path| {
        let file = OriginalFile::open(context, path)?.existing()?;
        let not_found = || {
            file.failure(
                Reason::PatternNotFound,
                format!("no line matches `{written}`"),
            )
        };
        let touched = [("diff", "lines are commented or uncommented".into())];
        if let Some(prepared) = context.prepared.first() {
            return prepared.clone().map(|()| {
                Plan::Says(Verdict {
                    result: Err(not_found()),
                    changes: Changes::from_iter(
                        touched.map(|(key, value)| (String::from(key), value)),
                    ),
                })
            });
        }
        if !due.is_match(&file.text)? {
            return if optional || done.is_match(&file.text)? {
                Ok(file.unchanged())
            } else {
                Err(not_found())
            };
        }
        let change = |text: &str| {
            let changed = if comments {
                format!("{mark}{text}")
            } else {
                text.trim_start_matches(|c| mark.contains(c)).to_owned()
            };
            Ok(line
                .match_start(text)?
                .map_or_else(|| text.to_owned(), |_| changed))
        };
        let new = file
            .text
            .split_inclusive('\n')
            .map(change)
            .collect::<Result<String>>()?;
        match (done.is_match(&new)?, file.rewrite(context, new, &saving)?) {
            (_, Plan::Holds(_)) if context.dry_run => Ok(Plan::change(
                format!("edit {}", path.display()),
                touched,
                Vec::new(),
            )),
            // Salt makes the edit, and only then finds that it was not enough.
            (false, Plan::Change(change)) if !context.dry_run => Ok(Plan::Prepare(change.actions)),
            (false, Plan::Holds(_)) => Err(not_found()),
            (_, plan) => Ok(plan),
        }
    })
}

/// The `source` or `sources` of a state that adds text.
pub(super) fn text_sources(state: &mut DeclaredState<'_, '_>) -> Result<Vec<FileSource>> {
    state.params.accept("template context defaults source_hash");
    let sources = match (state.params.take("source"), state.params.take("sources")) {
        (one, many) if one.is_true() && many.is_true() => {
            bail!("give `source` or `sources`, not both")
        }
        (one, _) if one.is_true() => vec![one],
        (_, many) => many.as_sequence().unwrap_or_default(),
    };
    let read = if state.params.has("source_hash") {
        FileSource::read
    } else {
        FileSource::unverified
    };
    sources
        .iter()
        .map(|source| read(state, source)?.templated(state, Some("jinja"), Dict::default()))
        .collect()
}

pub(in crate::states) fn add_text(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let appends = *state.chunk.function == *"append";
    let (sources, written) = (text_sources(state)?, params.take("text"));
    if sources.is_empty() && written.given().is_none() {
        bail!("give `text` or `source`");
    }
    let (ignores_spacing, is_header) = if appends {
        (params.flag("ignore_whitespace", true), false)
    } else {
        (true, params.flag("header", false))
    };
    let saving = SaveOptions {
        make_parents: params.flag("makedirs", false),
        ..SaveOptions::read(params)
    };
    path_resource(state.path()?, move |context, path| {
        let file = OriginalFile::open(context, path)?;
        let chunks = if sources.is_empty() {
            string_list(&written)
        } else {
            sources
                .iter()
                .map(|source| source.text(context))
                .collect::<Outcome<_>>()?
        };
        let mut added = String::new();
        for chunk in &chunks {
            let pattern = if ignores_spacing {
                loosely(chunk)
            } else {
                chunk.clone()
            };
            if is_header || !Regex::new(&pattern, RegexFlags::MULTILINE)?.is_match(&file.text)? {
                added.extend(
                    split_lines(chunk, false)
                        .into_iter()
                        .flat_map(|line| [line, "\n"]),
                );
            }
        }
        let new = match appends {
            // Salt's dry run does not look for the header.
            false if context.dry_run => added + &file.text,
            _ if added.is_empty()
                || (is_header
                    && split_lines(&file.text, false).starts_with(&split_lines(&added, false))) =>
            {
                file.text.clone()
            }
            true => with_final_newline(&file.text, "\n") + &added,
            false => added + &file.text,
        };
        file.rewrite(context, new, &saving)
    })
}

/// Matches whole lines that have these words, however they are spaced.
fn loosely(text: &str) -> String {
    format!(
        r"^\s*{}\s*$",
        text.split_whitespace()
            .map(regex::escape)
            .collect::<Vec<_>>()
            .join(r"\s*")
    )
}
