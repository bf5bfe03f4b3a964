//! Salt's JSON and YAML serializers.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/serializers/json.py>
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/serializers/yaml.py>

use crate::error::{Error, Result};
use crate::python::{Dict, KeyOrder, Value, json, yaml};

/// A format that `file.serialize` and `slsutil.serialize` can write.
#[derive(Clone, Copy)]
pub enum Serializer {
    Json,
    Yaml,
}

impl Serializer {
    /// By its name in a tree, in any case.
    pub fn named(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "json" => Ok(Self::Json),
            "yaml" => Ok(Self::Yaml),
            _ => Err(Error::unsupported(format!(
                "the serializer `{name}` is not supported; use json or yaml"
            ))),
        }
    }

    /// Reads text in this format.
    pub fn read(self, text: &str) -> Result<Value> {
        match self {
            Self::Json => json::load(text),
            Self::Yaml => yaml::load_foreign(text),
        }
    }

    /// Without a final newline.
    pub fn write(self, value: &Value, options: &Dict) -> Result<String> {
        match self {
            Self::Json => write_json(value, options),
            Self::Yaml => write_yaml(value, options),
        }
    }
}

fn write_json(value: &Value, options: &Dict) -> Result<String> {
    let mut style = json::JsonStyle {
        sort_keys: false,
        ..json::JsonStyle::sorted()
    };
    for (option, setting) in options.entries() {
        style.set(option.str()?, &setting)?;
    }
    style.dump(value)
}

fn write_yaml(value: &Value, options: &Dict) -> Result<String> {
    let mut style = yaml::YamlStyle {
        order: Some(KeyOrder::Sorted),
        unicode: false,
        ..yaml::YamlStyle::FILTER
    };
    for (option, value) in options.entries() {
        match option.str()? {
            "default_flow_style" => style.flow = value.given().map(Value::is_true),
            "sort_keys" if value.is_true() => style.order = Some(KeyOrder::Sorted),
            "sort_keys" => style.order = Some(KeyOrder::AsWritten),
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

    // A lone scalar is followed by the mark that ends a document.
    let text = style.dump(value)?;
    let trimmed = text.strip_suffix("\n...\n").or(text.strip_suffix('\n'));
    Ok(trimmed.unwrap_or(&text).to_owned())
}
