//! Salt's JSON and YAML serializers.

use crate::error::{Error, Result};
use crate::python::{Dict, KeyOrder, Value, json, yaml};

#[derive(Clone, Copy)]
pub enum Serializer {
    Json,
    Yaml,
}

impl Serializer {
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
            let mut style = json::JsonStyle {
                sort_keys: false,
                ..json::JsonStyle::sorted()
            };
            options
                .entries()
                .iter()
                .try_for_each(|(option, value)| style.set(option.str()?, value))?;
            return style.dump(value);
        }
        let mut style = yaml::YamlStyle {
            order: Some(KeyOrder::Sorted),
            unicode: false,
            ..yaml::YamlStyle::FILTER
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
