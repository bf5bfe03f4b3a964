//! `file.serialize`, and the formats that it writes.

use plimsoll_core::Reason;
use plimsoll_core::machine::Contents;
use plimsoll_core::resource::{Changes, Plan, Verdict};

use super::Placement;
use crate::error::{Error, Result, bail};
use crate::python::{Dict, KeyOrder, Value, json};
use crate::states::{Built, Declared, keeper};
use crate::{data, yaml};

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "json" => Ok(Self::Json),
            "yaml" => Ok(Self::Yaml),
            _ => Err(Error::unsupported(format!(
                "the serializer `{name}` is not supported; use json or yaml"
            ))),
        }
    }

    pub fn read(self, text: &str) -> Result<Value> {
        if matches!(self, Self::Json) {
            json::load(text)
        } else {
            yaml::load_foreign(text)
        }
    }

    /// Without a final newline.
    pub fn write(self, value: &Value, options: &Dict) -> Result<String> {
        if matches!(self, Self::Json) {
            let mut style = json::Style {
                sort_keys: false,
                ..json::Style::sorted()
            };
            options
                .entries()
                .iter()
                .try_for_each(|(option, value)| style.set(option.str()?, value))?;
            return style.dump(value);
        }
        let mut style = yaml::Style {
            order: Some(KeyOrder::Sorted),
            unicode: false,
            ..yaml::Style::FILTER
        };
        for (option, value) in options.entries() {
            match option.str()? {
                "default_flow_style" => style.flow = value.given().map(Value::is_true),
                "sort_keys" => {
                    style.order = Some(if value.is_true() {
                        KeyOrder::Sorted
                    } else {
                        KeyOrder::AsWritten
                    })
                }
                "allow_unicode" => style.unicode = value.is_true(),
                "explicit_start" => style.explicit_start = value.is_true(),
                "indent" => style.indent = value.int()?.clamp(2, 9) as i32,
                "width" => style.width = value.int()?.try_into().unwrap_or(-1),
                _ => {
                    return Err(Error::unsupported(format!(
                        "the YAML option `{option}` is not supported"
                    )));
                }
            }
        }
        let text = style.dump(value)?;
        Ok(text
            .strip_suffix("\n...\n")
            .or(text.strip_suffix('\n'))
            .unwrap_or(&text)
            .to_owned())
    }
}

pub(in crate::states) fn serialize(state: &mut Declared<'_, '_>) -> Built {
    let params = state.params;
    let format = match (params.nonempty("serializer"), params.nonempty("formatter")) {
        (Some(_), Some(_)) => bail!("give `serializer` or `formatter`, not both"),
        (serializer, formatter) => {
            Format::named(serializer.or(formatter).as_deref().unwrap_or("yaml"))?
        }
    };
    let options = match format {
        Format::Json => Dict::from_iter([("indent", Value::Int(2)), ("sort_keys", true.into())]),
        Format::Yaml => Dict::from_iter([
            ("default_flow_style", false),
            ("allow_unicode", params.has("encoding")),
        ]),
    };
    options.update(&params.mapping("serializer_opts")?);
    let dataset = match (params.take("dataset"), params.nonempty("dataset_pillar")) {
        (dataset, Some(_)) if dataset.is_true() => {
            bail!("give `dataset` or `dataset_pillar`, not both")
        }
        (_, Some(key)) => data::get(&state.tree.pillar, &key).unwrap_or("".into()),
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
    keeper(state.path()?, move |context, path| {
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
            .map_err(|error| error.about(path.display()))?;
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
                data::merge(merged.dict()?, dataset.dict()?, false)?;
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
