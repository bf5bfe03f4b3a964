//! `file.managed`: which contents a file is to have. [`Placement`] puts them there.
//!
//! Copies `managed` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::engine::{PlanContext, Resource, ResourcePlan};
use plimsoll_core::machine::{ContentSource, Contents, FileKind, Machine};

use super::placement::{Placement, not_created};
use crate::error::{Result, bail};
use crate::functions::inspect_target;
use crate::lowstate::StateParams;
use crate::python::{Dict, Value, nested, split_at_line_boundaries};
use crate::states::file_source::{FileSource, SourceContents};
use crate::states::template::{StateTemplate, extra_arguments};
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::tree::Tree;

/// One file of a `file.managed` or a `file.recurse`.
#[derive(Clone)]
pub struct ManagedFile {
    pub tree: Rc<Tree>,
    pub path: PathBuf,
    pub placement: Placement,
    pub contents: DesiredContents,
    /// If false, a file that exists keeps its contents.
    pub replace: bool,
    /// If false, a file that is absent stays so.
    pub create: bool,
    /// `mode: keep`.
    pub copies_mode: bool,
    pub keeps_download: bool,
}

#[derive(Clone)]
pub enum DesiredContents {
    /// The state gives none: a file keeps its own, and a new one is empty.
    Unmanaged,
    Inline(String, Option<Rc<StateTemplate>>),
    Source(Rc<FileSource>),
}

/// Builds `file.managed`.
pub fn managed(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("new_file_diff sig_backend");
    params.accept("win_owner win_perms win_deny_perms win_inheritance win_perms_reset");

    let copies_mode = is_keep(params, "mode");
    let mode = if copies_mode {
        None
    } else {
        params.mode("mode")?
    };
    let mut placement = Placement::read(state, mode)?;
    placement.show_changes &= !params.has("contents_pillar");

    let replace = params.flag("replace", true);
    let create = params.flag("create", true);
    // With a checksum to compare, the destination is all the record that is needed.
    let keeps_download = params.flag("keep_source", true) && params.flag("skip_verify", false);
    let contents = DesiredContents::read(state, copies_mode)?;

    Ok(Rc::new(ManagedFile {
        tree: state.tree.clone(),
        path: state.path()?,
        placement,
        contents,
        replace,
        create,
        copies_mode,
        keeps_download,
    }))
}

/// Whether a mode is `keep`, which means that of the source.
pub fn is_keep(params: &StateParams, key: &'static str) -> bool {
    params
        .text(key)
        .is_some_and(|mode| mode.eq_ignore_ascii_case("keep"))
}

/// What a file's template sees. Ask once all the state's own arguments are taken.
pub fn template_variables(params: &StateParams, name: &str) -> Dict {
    let variables = extra_arguments(params);
    for key in ["user", "group", "attrs"] {
        variables.set(key, params.take(key));
    }

    // The only mode that can fail to parse by now is `keep`.
    let mode = params.mode("mode").ok().flatten();
    variables.set("mode", mode.map(|mode| format!("{mode:04o}")));
    variables.set("name", name);
    variables
}

impl DesiredContents {
    fn read(state: &mut DeclaredState<'_, '_>, copies_mode: bool) -> Result<Self> {
        let inline = inline_text(state)?;
        let source = state.params.take("source");

        match inline {
            Some(_) if source.is_true() => bail!("give `source` or `contents`, not both"),
            Some(_) if copies_mode => bail!("`mode: keep` needs a `source`"),
            Some(text) => Self::inline(state, text),
            None if source.is_true() => Self::source(state, &source),
            None if matches!(source, Value::List(_)) => bail!("the list of sources is empty"),
            None => {
                state.params.accept("template context defaults");
                Ok(Self::Unmanaged)
            }
        }
    }

    fn inline(state: &mut DeclaredState<'_, '_>, text: String) -> Result<Self> {
        state.add_to_generation(&text);

        let mut template = StateTemplate::read(state, None, Dict::default())?;
        if let Some(template) = &mut template {
            let name = format!("{} (in `contents`)", state.chunk.origin);
            template.prerender(state, &name, &text);
        }
        Ok(Self::Inline(text, template.map(Rc::new)))
    }

    fn source(state: &mut DeclaredState<'_, '_>, written: &Value) -> Result<Self> {
        let source = FileSource::read(state, written)?;

        let is_in_tree = written
            .as_str()
            .is_some_and(|address| address.starts_with("salt://"));
        if state.params.take("source_hash").is_true() && is_in_tree {
            state.warn("source_hash", "is ignored for a salt:// source, as in Salt");
        }

        let variables = template_variables(state.params, &state.name);
        Ok(Self::Source(Rc::new(
            source.templated(state, None, variables)?,
        )))
    }
}

/// The text of `contents`, `contents_pillar` or `contents_grains`.
fn inline_text(state: &DeclaredState<'_, '_>) -> Result<Option<String>> {
    let params = state.params;
    let delimiter = params.text("contents_delimiter").unwrap_or(":".into());

    let mut given = Vec::new();
    given.extend(params.take("contents").given().cloned());
    if let Some(keys) = params.take("contents_pillar").given() {
        given.push(look_up(&state.tree.pillar, keys, &delimiter, "pillar key")?);
    }
    if let Some(keys) = params.take("contents_grains").given() {
        given.push(look_up(state.tree.grains(), keys, &delimiter, "grain")?);
    }

    let allow_empty = params.flag("allow_empty", true);
    let final_newline = params.flag("contents_newline", true);
    let contents = match given.as_slice() {
        [] | [Value::None] => return Ok(None),
        [contents] => contents,
        _ => bail!("give only one of `contents`, `contents_pillar` and `contents_grains`"),
    };
    let parts = contents.one_or_many();
    if parts.is_empty() || !(allow_empty || contents.is_true()) {
        bail!("the contents are empty");
    }

    let mut text = String::new();
    for part in parts {
        for line in split_at_line_boundaries(&part.to_string(), false) {
            text += line;
            text += "\n";
        }
    }
    if !final_newline {
        text.truncate(text.trim_end_matches('\n').len());
    }
    Ok(Some(text))
}

/// The value of one key, or the texts of a list of keys, a line each.
fn look_up(data: &Dict, keys: &Value, delimiter: &str, noun: &str) -> Result<Value> {
    let data = Value::from(data.clone());
    let Some(keys) = keys.as_sequence() else {
        return value_at(&data, keys, delimiter, noun);
    };

    let mut texts = Vec::new();
    for key in &keys {
        texts.push(value_at(&data, key, delimiter, noun)?.text()?);
    }
    Ok(texts.join("\n").into())
}

fn value_at(data: &Value, key: &Value, delimiter: &str, noun: &str) -> Result<Value> {
    match nested::traverse(data, key, delimiter) {
        Some(value) => Ok(value),
        None => bail!("the {noun} `{key}` does not exist"),
    }
}

impl Resource for ManagedFile {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        if !self.create || !self.replace {
            let found = inspect_target(context.machine, &self.path)?.map(|found| found.kind);
            if !self.create && found != Some(FileKind::File) {
                return Ok(not_created(&self.path));
            }
            if !self.replace && found.is_some() {
                return self.placement.plan(context, &self.path, None);
            }
        }

        let text = match &self.contents {
            DesiredContents::Source(source) => return self.plan_from_source(context, source),
            DesiredContents::Unmanaged => None,
            DesiredContents::Inline(text, None) => Some(text.clone()),
            DesiredContents::Inline(text, Some(template)) => {
                Some(template.output(context.machine, "contents", || Ok(text.clone()))?)
            }
        };
        let contents = text.map(|text| Contents::Bytes(text.into_bytes()));
        self.placement.plan(context, &self.path, contents)
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

impl ManagedFile {
    fn plan_from_source(&self, context: &PlanContext<'_>, source: &FileSource) -> PlanResult {
        let machine = context.machine;
        let contents = match source.obtain(context, Some(&self.path))? {
            SourceContents::Ready(contents) => Some(contents),
            SourceContents::InPlace => None,
            SourceContents::NotYet(plan) => return Ok(plan),
        };

        let mut plan = if self.copies_mode {
            let placement = Placement {
                mode: self.mode_of(machine, source)?,
                ..self.placement.clone()
            };
            placement.plan(context, &self.path, contents)?
        } else {
            self.placement.plan(context, &self.path, contents)?
        };

        if let ResourcePlan::Change(change) = &mut plan
            && !self.keeps_download
        {
            change.actions.extend(source.discard(machine)?);
        }
        Ok(plan)
    }

    /// A download has none.
    fn mode_of(&self, machine: &dyn Machine, source: &FileSource) -> RunResult<Option<u32>> {
        let found = match source.source(machine)? {
            ContentSource::Outside(place) => self.tree.inspect(place)?,
            ContentSource::Inside(path) => inspect_target(machine, path)?,
            ContentSource::Download(_) => None,
        };
        Ok(found.map(|found| found.mode))
    }
}
