//! `file.serialize`.
//!
//! Copies `serialize` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::Path;

use plimsoll_core::Reason;
use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::Contents;

use super::placement::{Placement, not_created};
use crate::error::{Result, bail};
use crate::functions::Serializer;
use crate::lowstate::StateParams;
use crate::python::{Dict, Value, nested};
use crate::states::plan::{failed_with_changes, one_change, unchanged};
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult};

struct SerializeState {
    serializer: Serializer,
    options: Dict,
    dataset: Value,
    /// The dataset as written, for a file that it is not merged with.
    text: String,
    placement: Placement,
    create: bool,
    merge_if_exists: bool,
}

/// Builds `file.serialize`.
pub fn serialize(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let serializer = read_serializer(params)?;
    let options = read_options(params, &serializer)?;
    let dataset = read_dataset(state)?;

    let text = serializer.write(&dataset, &options)?;
    state.add_to_generation(&text);

    let mut placement = Placement::read(state, params.mode("mode")?)?;
    placement.show_changes &= !params.has("dataset_pillar");

    let serialize = SerializeState {
        serializer,
        options,
        dataset,
        text,
        placement,
        create: params.flag("create", true),
        merge_if_exists: params.flag("merge_if_exists", false),
    };
    path_resource(state.path()?, move |context, path| {
        serialize.plan(context, path)
    })
}

/// `formatter` is the older name of `serializer`.
fn read_serializer(params: &StateParams) -> Result<Serializer> {
    match (params.nonempty("serializer"), params.nonempty("formatter")) {
        (Some(_), Some(_)) => bail!("give `serializer` or `formatter`, not both"),
        (Some(name), None) | (None, Some(name)) => Serializer::named(&name),
        (None, None) => Serializer::named("yaml"),
    }
}

fn read_options(params: &StateParams, serializer: &Serializer) -> Result<Dict> {
    let options = match serializer {
        Serializer::Json => {
            Dict::from_iter([("indent", Value::Int(2)), ("sort_keys", true.into())])
        }
        Serializer::Yaml => Dict::from_iter([
            ("default_flow_style", false),
            ("allow_unicode", params.has("encoding")),
        ]),
    };

    options.update(&params.mapping("serializer_opts")?);
    Ok(options)
}

fn read_dataset(state: &DeclaredState<'_, '_>) -> Result<Value> {
    let dataset = state.params.take("dataset");
    match state.params.nonempty("dataset_pillar") {
        Some(_) if dataset.is_true() => bail!("give `dataset` or `dataset_pillar`, not both"),
        // Salt's `pillar.get` gives empty text for a key that is missing, and Salt writes that.
        Some(key) => Ok(nested::get(&state.tree.pillar, &key).unwrap_or("".into())),
        None if matches!(dataset, Value::None) => bail!("the argument `dataset` is missing"),
        None => Ok(dataset),
    }
}

impl SerializeState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let mut existing = Value::None;
        if self.merge_if_exists || !self.create {
            match context.machine.read_text(path)? {
                None if !self.create => return Ok(not_created(path)),
                Some(old) if self.merge_if_exists => {
                    existing = self
                        .serializer
                        .read(&old)
                        .map_err(|error| error.context(path.display()))?;
                }
                _ => {}
            }
        }

        let text = if existing.given().is_some() {
            let merged = existing.deep_copy();
            nested::merge(merged.dict()?, self.dataset.dict()?, false)?;
            if merged == existing {
                return Ok(unchanged(&path.display()));
            }
            self.serializer.write(&merged, &self.options)?
        } else {
            self.text.clone()
        };

        let contents = Contents::Bytes((text + "\n").into_bytes());
        match self.placement.plan(context, path, Some(contents)) {
            // Salt lists the change that it did not make.
            Err(failure) if failure.reason == Reason::CheckFailed => Ok(failed_with_changes(
                failure,
                one_change("diff", "<rejected>".into()),
            )),
            planned => planned,
        }
    }
}
