//! `file.serialize`.

use plimsoll_core::Reason;
use plimsoll_core::machine::Contents;
use plimsoll_core::resource::{Changes, Plan, Verdict};

use super::Placement;
use crate::error::bail;
use crate::functions::Serializer;
use crate::python::{Dict, Value, nested};
use crate::states::{BuildResult, DeclaredState, path_resource};

pub(in crate::states) fn serialize(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let format = match (params.nonempty("serializer"), params.nonempty("formatter")) {
        (Some(_), Some(_)) => bail!("give `serializer` or `formatter`, not both"),
        (serializer, formatter) => {
            Serializer::named(serializer.or(formatter).as_deref().unwrap_or("yaml"))?
        }
    };
    let options = match format {
        Serializer::Json => {
            Dict::from_iter([("indent", Value::Int(2)), ("sort_keys", true.into())])
        }
        Serializer::Yaml => Dict::from_iter([
            ("default_flow_style", false),
            ("allow_unicode", params.has("encoding")),
        ]),
    };
    options.update(&params.mapping("serializer_opts")?);
    let dataset = match (params.take("dataset"), params.nonempty("dataset_pillar")) {
        (dataset, Some(_)) if dataset.is_true() => {
            bail!("give `dataset` or `dataset_pillar`, not both")
        }
        (_, Some(key)) => nested::get(&state.tree.pillar, &key).unwrap_or("".into()),
        (Value::None, None) => bail!("the argument `dataset` is missing"),
        (dataset, None) => dataset,
    };
    let text = format.write(&dataset, &options)?;
    state.builder.generation.update(text.as_bytes());
    let mut placement = Placement {
        mode: params.mode("mode")?,
        ..Placement::read(state)?
    };
    placement.shows_changes &= !params.has("dataset_pillar");
    let (creates, merges) = (
        params.flag("create", true),
        params.flag("merge_if_exists", false),
    );
    path_resource(state.path()?, move |context, path| {
        let old = if merges || !creates {
            context.machine.read_text(path)?
        } else {
            None
        };
        let existing = old
            .as_deref()
            .filter(|_| merges)
            .map(|old| format.read(old))
            .transpose()
            .map_err(|error| error.context(path.display()))?;
        let text = match existing.as_ref().and_then(Value::given) {
            None if old.is_none() && !creates => {
                return Ok(Plan::Holds(format!(
                    "{} is absent, and is not to be created",
                    path.display()
                )));
            }
            None => text.clone(),
            Some(existing) => {
                let merged = existing.deep_copy();
                nested::merge(merged.dict()?, dataset.dict()?, false)?;
                if merged == *existing {
                    return Ok(Plan::Holds(format!("{} is as declared", path.display())));
                }
                format.write(&merged, &options)?
            }
        };
        match placement.plan(
            context,
            path,
            Some(Contents::Bytes((text + "\n").into_bytes())),
        ) {
            // Salt lists the change that it did not make.
            Err(failure) if failure.reason == Reason::CheckFailed => Ok(Plan::Says(Verdict {
                result: Err(failure),
                changes: Changes::from_iter([("diff".into(), "<rejected>".into())]),
            })),
            planned => planned,
        }
    })
}
