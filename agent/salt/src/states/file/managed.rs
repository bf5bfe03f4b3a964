//! `file.managed`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::{Contents, Kind, Source};
use plimsoll_core::resource::{Context, Plan, Resource};

use super::Placement;
use crate::error::{Result, bail};
use crate::functions::inspect_target;
use crate::python::{Dict, Value, nested, python_lines};
use crate::states::file_source::{FileSource, SourceContents};
use crate::states::template::StateTemplate;
use crate::states::{BuildResult, DeclaredState, PlanResult};
use crate::tree::Tree;

#[derive(Clone)]
pub(super) enum Wanted {
    Whatever,
    Text(String, Option<Rc<StateTemplate>>),
    Supplied(Rc<FileSource>),
}

#[derive(Clone)]
pub(super) struct Managed {
    pub tree: Rc<Tree>,
    pub path: PathBuf,
    pub placement: Placement,
    pub wanted: Wanted,
    pub replaces: bool,
    pub creates: bool,
    /// `mode: keep`.
    pub copies_mode: bool,
    pub keeps_download: bool,
}

pub(in crate::states) fn managed(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let copies_mode = params
        .text("mode")
        .is_some_and(|mode| mode.eq_ignore_ascii_case("keep"));
    let mut placement = Placement {
        mode: if copies_mode {
            None
        } else {
            params.mode("mode")?
        },
        ..Placement::read(state)?
    };
    placement.shows_changes &= !params.has("contents_pillar");
    params.accept("new_file_diff win_owner win_perms win_deny_perms win_inheritance win_perms_reset sig_backend");
    let (replaces, creates) = (params.flag("replace", true), params.flag("create", true));
    // With a sum to compare, the destination is all the record that is needed.
    let keeps_download = params.flag("keep_source", true) && params.flag("skip_verify", false);
    let wanted = match (
        inline_text(state)?,
        Some(params.take("source")).filter(Value::is_true),
    ) {
        (Some(_), Some(_)) => bail!("give `source` or `contents`, not both"),
        (Some(_), None) if copies_mode => bail!("`mode: keep` needs a `source`"),
        (Some(text), None) => {
            state.builder.generation.update(text.as_bytes());
            let mut rendering = StateTemplate::read(state, None, Dict::default())?;
            rendering.iter_mut().for_each(|rendering| {
                rendering.prerender(
                    state,
                    &format!("{} (in `contents`)", state.chunk.origin),
                    &text,
                )
            });
            Wanted::Text(text, rendering.map(Rc::new))
        }
        (None, Some(source)) => {
            let file_source = FileSource::read(state, &source)?;
            if params.take("source_hash").is_true()
                && source
                    .as_str()
                    .is_some_and(|address| address.starts_with("salt://"))
            {
                state.warn("source_hash", "is ignored for a salt:// source, as in Salt");
            }
            Wanted::Supplied(
                file_source
                    .templated(state, None, template_variables(state, &state.name))?
                    .into(),
            )
        }
        (None, None) if matches!(params.take("source"), Value::List(_)) => {
            bail!("the list of sources is empty")
        }
        (None, None) => {
            params.accept("template context defaults");
            Wanted::Whatever
        }
    };
    Ok(Rc::new(Managed {
        tree: state.tree.clone(),
        path: state.path()?,
        placement,
        wanted,
        replaces,
        creates,
        copies_mode,
        keeps_download,
    }))
}

/// A template also sees each argument that the state does not know. Ask once all others are taken.
pub(super) fn template_variables(state: &DeclaredState<'_, '_>, name: &str) -> Dict {
    let params = state.params;
    params.accept("context defaults");
    let variables = if params.take("template").is_true() {
        params.rest()
    } else {
        Dict::default()
    };
    variables.update(
        &["user", "group", "attrs"]
            .into_iter()
            .map(|key| (key, params.take(key)))
            .collect(),
    );
    variables.set(
        "mode",
        params
            .mode("mode")
            .ok()
            .flatten()
            .map(|mode| format!("{mode:04o}")),
    );
    variables.set("name", name);
    variables
}

fn inline_text(state: &DeclaredState<'_, '_>) -> Result<Option<String>> {
    let params = state.params;
    let delimiter = params.text("contents_delimiter").unwrap_or(":".into());
    let looked_up = |key, all: &dyn Fn() -> Dict, noun: &str| -> Result<Option<Value>> {
        let Some(paths) = params.take(key).given().cloned() else {
            return Ok(None);
        };
        let find = |path: &Value| {
            nested::traverse(&all().into(), path, &delimiter)
                .ok_or_else(|| format!("the {noun} `{path}` does not exist").into())
        };
        let Some(paths) = paths.as_sequence() else {
            return find(&paths).map(Some);
        };
        Ok(Some(
            paths
                .iter()
                .map(|path| find(path)?.text())
                .collect::<Result<Vec<_>>>()?
                .join("\n")
                .into(),
        ))
    };
    let given = [
        params.take("contents").given().cloned(),
        looked_up(
            "contents_pillar",
            &|| state.tree.pillar.clone(),
            "pillar key",
        )?,
        looked_up("contents_grains", &|| state.tree.grains().clone(), "grain")?,
    ];
    let (allow_empty, final_newline) = (
        params.flag("allow_empty", true),
        params.flag("contents_newline", true),
    );
    let parts = match given.into_iter().flatten().collect::<Vec<_>>().as_slice() {
        [] | [Value::None] => return Ok(None),
        [contents] if contents.one_or_many().is_empty() || !(allow_empty || contents.is_true()) => {
            bail!("the contents are empty")
        }
        [contents] => contents.one_or_many(),
        _ => bail!("give only one of `contents`, `contents_pillar` and `contents_grains`"),
    };
    let text: String = parts
        .iter()
        .map(|part| {
            python_lines(&part.to_string(), false)
                .iter()
                .flat_map(|line| [line, "\n"])
                .collect::<String>()
        })
        .collect();
    Ok(Some(if final_newline {
        text
    } else {
        text.trim_end_matches('\n').to_owned()
    }))
}

impl Managed {
    fn supplied(&self, context: &Context<'_>, file_source: &FileSource) -> PlanResult {
        let machine = context.machine;
        let contents = match file_source.obtain(context, Some(&self.path))? {
            SourceContents::Ready(contents) => Some(contents),
            SourceContents::InPlace => None,
            SourceContents::NotYet(plan) => return Ok(plan),
        };
        let mut plan = match (self.copies_mode, file_source.source(machine)?) {
            (true, Source::Outside(place)) => self
                .with_mode(self.tree.inspect(place)?.map(|found| found.mode))
                .plan(context, &self.path, contents),
            (true, Source::Inside(path)) => self
                .with_mode(inspect_target(machine, path)?.map(|found| found.mode))
                .plan(context, &self.path, contents),
            _ => self.placement.plan(context, &self.path, contents),
        }?;
        if let (Plan::Change(change), false) = (&mut plan, self.keeps_download) {
            change.actions.extend(file_source.discard(machine)?);
        }
        Ok(plan)
    }

    fn with_mode(&self, mode: Option<u32>) -> Placement {
        Placement {
            mode,
            ..self.placement.clone()
        }
    }
}

impl Resource for Managed {
    fn plan(&self, context: &Context<'_>) -> PlanResult {
        if !self.creates || !self.replaces {
            match inspect_target(context.machine, &self.path)? {
                found
                    if !self.creates
                        && found.as_ref().is_none_or(|found| found.kind != Kind::File) =>
                {
                    return Ok(Plan::Holds(format!(
                        "{} is absent, and is not to be created",
                        self.path.display()
                    )));
                }
                Some(_) if !self.replaces => return self.placement.plan(context, &self.path, None),
                _ => {}
            }
        }
        let contents = match &self.wanted {
            Wanted::Supplied(file_source) => return self.supplied(context, file_source),
            Wanted::Whatever => None,
            Wanted::Text(text, None) => Some(text.clone().into_bytes()),
            Wanted::Text(text, Some(rendering)) => Some(
                rendering
                    .output(context.machine, "contents", || Ok(text.clone()))?
                    .into_bytes(),
            ),
        };
        self.placement
            .plan(context, &self.path, contents.map(Contents::Bytes))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}
