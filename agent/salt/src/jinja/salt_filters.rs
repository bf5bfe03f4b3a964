//! The filters that Salt adds.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_core::digest::Algorithm;

use super::filters::to_float;
use super::{ip_filters, objects};
use crate::error::{Error, Result, bail};
use crate::python::regex::{self, Regex, RegexFlags};
use crate::python::{
    CallArgs, Dict, Value, json, list_contains, methods, nested, ops, os_path, title_case, yaml,
};

/// Salt or Jinja has these. They are random, read the clock, reach the network or need a library.
const UNSUPPORTED: &str = "check_whitelist_blacklist date_format dns_check gen_mac hmac hmac_compute http_query \
    json_query list_files mac_str_to_bytes mysql_to_dict rand_str random random_hash random_sample random_shuffle \
    random_str strftime striptags urlize xml";
/// These are called as functions are.
pub const MACHINE_FILTERS: [&str; 6] = [
    "is_text_file",
    "is_bin_file",
    "is_empty",
    "file_hashsum",
    "which",
    "get_uid",
];

pub fn is_unsupported(name: &str) -> bool {
    list_contains(UNSUPPORTED, name)
}

pub fn apply(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    Ok(match name {
        "json" | "tojson" => to_json(name, value, args)?.into(),
        "yaml" => dump(value, args.bind(["flow_style"])?[0].clone().or(true))?,
        "dict_to_sls_yaml_params" => {
            let single = |entry| Dict::from_iter([entry]);
            dump(
                &value.dict()?.entries().into_iter().map(single).collect(),
                args.bind(["flow_style"])?[0].clone().or(false),
            )?
        }
        "yaml_dquote" => yaml::double_quoted(&value.to_string()).into(),
        "yaml_squote" => yaml::single_quoted(&value.to_string()).into(),
        "yaml_encode" => value
            .as_str()
            .map_or_else(
                || yaml::scalar_text(value),
                |text| Ok(yaml::double_quoted(text)),
            )?
            .into(),
        "load_yaml" => yaml::load(value.str()?)?,
        "load_json" => json::load(value.str()?)?,
        "load_text" | "to_bytes" | "json_encode_dict" | "json_encode_list" | "json_decode_dict"
        | "json_decode_list" => value.clone(),
        "skip" => "".into(),
        "quote" => shell_quote(value.str()?).into(),
        "to_bool" => match value {
            Value::Str(text) => matches!(text.to_lowercase().as_str(), "yes" | "1" | "true"),
            Value::Int(number) => *number > 0,
            Value::Float(_) | Value::Tuple(_) => false,
            _ => value.is_true(),
        }
        .into(),
        "to_num" | "str_to_num" => match (value.to_string().trim().parse::<i64>(), to_float(value))
        {
            (Ok(whole), _) => whole.into(),
            (_, Some(real))
                if value
                    .as_str()
                    .is_none_or(|text| text.trim().bytes().all(|c| c.is_ascii_digit())) =>
            {
                ops::truncated(real)?.into()
            }
            (_, real) => real.map_or_else(|| value.clone(), Value::Float),
        },
        "is_hex" => {
            let number = Regex::new(
                r"\s*[-+]?(0x_?)?[0-9a-f]+(_[0-9a-f]+)*\s*$",
                RegexFlags::new(true, false),
            )?;
            number
                .match_start(value.as_str().unwrap_or_default())?
                .is_some()
                .into()
        }
        "contains_whitespace" => value.str()?.contains(char::is_whitespace).into(),
        "human_to_bytes" => human_to_bytes(value.to_string().trim(), args)?.into(),
        "to_snake_case" => {
            let words = Regex::new("(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", RegexFlags::NONE)?;
            words.replace(value.str()?, "_", 0)?.0.to_lowercase().into()
        }
        "to_camelcase" => {
            let upper = args.bind(["uppercamel"])?[0].is_true();
            let word = |(at, word): (usize, &str)| {
                if at > 0 || upper {
                    title_case(word, |_| false)
                } else {
                    word.to_owned()
                }
            };
            value
                .str()?
                .split('_')
                .enumerate()
                .map(word)
                .collect::<String>()
                .into()
        }
        "regex_escape" => regex::escape(value.str()?).into(),
        "regex_replace" => {
            let [pattern, template, ignore_case, multiline] =
                args.bind(["rgx", "val", "ignorecase", "multiline"])?;
            let regex = Regex::new(
                pattern.str()?,
                RegexFlags::new(ignore_case.is_true(), multiline.is_true()),
            )?;
            regex.replace(value.str()?, template.str()?, 0)?.0.into()
        }
        "regex_search" | "regex_match" => {
            let [pattern, ignore_case, multiline] =
                args.bind(["rgx", "ignorecase", "multiline"])?;
            let regex = Regex::new(
                pattern.str()?,
                RegexFlags::new(ignore_case.is_true(), multiline.is_true()),
            )?;
            let found = if name == "regex_match" {
                regex.match_start(value.str()?)
            } else {
                regex.search(value.str()?)
            };
            let groups = |all: &[Option<&str>]| {
                Value::tuple(
                    all[usize::from(all.len() > 1)..]
                        .iter()
                        .map(|group| (*group).into()),
                )
            };
            found?.map(|found| groups(&found.groups)).into()
        }
        "base64_encode" => BASE64_STANDARD.encode(value.str()?).into(),
        "base64_decode" => {
            let bytes = BASE64_STANDARD
                .decode(value.str()?.split_whitespace().collect::<String>())
                .map_err(|_| "not base64")?;
            String::from_utf8(bytes)
                .map_err(|_| {
                    Error::unsupported("decoded data that is not UTF-8 text is not supported")
                })?
                .into()
        }
        "md5" | "sha1" | "sha256" | "sha512" => {
            Algorithm::named(name)?.hex(value.str()?.as_bytes()).into()
        }
        "uuid" => uuid(&value.to_string()).into(),
        "path_join" => {
            // Each part is tidied first, so an empty one is `.` and never makes the path absolute.
            let parts = std::iter::once(value)
                .chain(&args.positional)
                .map(|part| Ok(os_path::normalize(part.str()?)));
            os_path::normalize(&parts.collect::<Result<Vec<_>>>()?.join("/")).into()
        }
        "traverse" => {
            let [key, default, delimiter] = args.bind(["key", "default", "delimiter"])?;
            nested::traverse(value, &key, delimiter.or(":").str()?)
                .unwrap_or_else(|| default.or(Value::None))
        }
        "set_dict_key_value"
        | "update_dict_key_value"
        | "append_dict_key_value"
        | "extend_dict_key_value" => {
            change_nested(name.trim_end_matches("_dict_key_value"), value, args)?
        }
        "to_entries" => {
            let entry = |(key, value)| Dict::from_iter([("key", key), ("value", value)]);
            match value.as_sequence() {
                Some(items) => (0_i64..).map(Value::Int).zip(items).map(entry).collect(),
                None => value.dict()?.entries().into_iter().map(entry).collect(),
            }
        }
        "from_entries" => from_entries(&value.items()?)?.into(),
        "method_call" => {
            let (method, rest) = args.positional.split_first().ok_or("name the method")?;
            match methods::exists(value, method.str()?) {
                true => objects::call_method(
                    value,
                    method.str()?,
                    CallArgs {
                        positional: rest.to_vec(),
                        named: args.named.clone(),
                    },
                )?,
                false => Value::None,
            }
        }
        _ if ip_filters::FILTERS.contains(&name) => ip_filters::filter(name, value, args)?,
        _ if is_unsupported(name) || MACHINE_FILTERS.contains(&name) => {
            return Err(Error::unsupported("not supported"));
        }
        _ => bail!("there is no such filter"),
    })
}

fn dump(value: &Value, flow: Value) -> Result<Value> {
    let text = yaml::YamlStyle {
        flow: flow.given().map(Value::is_true),
        ..yaml::YamlStyle::FILTER
    }
    .dump(value)?;
    Ok(text.trim().trim_end_matches("\n...").into())
}

fn to_json(name: &str, value: &Value, args: &CallArgs) -> Result<String> {
    let for_html = name == "tojson";
    let mut style = json::JsonStyle {
        sort_keys: !for_html,
        ascii: for_html,
        ..json::JsonStyle::sorted()
    };
    let order: &[&str] = if for_html {
        &["indent"]
    } else {
        &["sort_keys", "indent"]
    };
    order
        .iter()
        .zip(&args.positional)
        .try_for_each(|(option, value)| style.set(option, value))?;
    args.named
        .entries()
        .iter()
        .try_for_each(|(option, value)| style.set(option.str()?, value))?;
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    Ok(if for_html { "<>&'" } else { "" }
        .chars()
        .fold(style.dump(value)?, escape))
}

/// Python's `shlex.quote`.
fn shell_quote(text: &str) -> String {
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c))
    {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', "'\"'\"'"))
}

fn from_entries(entries: &[Value]) -> Result<Dict> {
    let made = Dict::default();
    for entry in entries {
        let fields = entry
            .dict()?
            .entries()
            .into_iter()
            .map(|(name, value)| (name.to_string().to_lowercase(), value));
        let fields: Dict = fields.collect();
        if let Some(key) = ["key", "name"]
            .into_iter()
            .filter_map(|name| fields.get(name))
            .find(Value::is_true)
        {
            methods::store(&made, key, fields.get("value").into())?;
        }
    }
    Ok(made)
}

/// Salt gives 0 for a unit that it does not know, such as Kubernetes' `Mi`.
fn human_to_bytes(size: &str, args: &CallArgs) -> Result<i64> {
    let [default_unit, metric] = args.bind(["default_unit", "handle_metric"])?;
    let unit = size.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = size[..size.len() - unit.len()].parse().unwrap_or(0.0);
    let unit = if unit.is_empty() {
        default_unit.or("B").str()?.to_lowercase()
    } else {
        unit.trim().to_lowercase()
    };
    let (power, base) = match (0..)
        .zip("bkmgtpezy".chars())
        .find_map(|(at, c)| Some((at, unit.strip_prefix(c)?)))
    {
        Some((power @ 1.., "b")) if metric.is_true() => (power, 1000_f64),
        Some((power, "") | (power @ 1.., "b" | "ib")) => (power, 1024.0),
        _ => return Ok(0),
    };
    ops::truncated(number * base.powi(power))
}

/// Version 5, in Salt's own namespace.
fn uuid(name: &str) -> String {
    const NAMESPACE: u128 = 0x91633EBF_1C86_5E33_935A_28061F4B480E;
    let hex = Algorithm::Sha1.hex(&[&NAMESPACE.to_be_bytes(), name.as_bytes()].concat());
    let variant = 8 | (u8::from_str_radix(&hex[16..17], 16).unwrap_or(0) & 3);
    format!(
        "{}-{}-5{}-{variant:x}{}-{}",
        &hex[..8],
        &hex[8..12],
        &hex[13..16],
        &hex[17..20],
        &hex[20..32]
    )
}

fn change_nested(action: &str, root: &Value, args: &CallArgs) -> Result<Value> {
    let [path, value, delimiter, _] = args.bind(["keys", "value", "delimiter", "ordered_dict"])?;
    let delimiter = delimiter.or(":");
    let mut keys: Vec<&str> = path.str()?.split(delimiter.str()?).collect();
    let last = keys.pop().unwrap_or_default();
    let ensure = |dict: &Value, key: &str, empty: Value| {
        methods::call(dict, "setdefault", &CallArgs::of(vec![key.into(), empty]))
    };
    let parent = keys.iter().try_fold(root.clone(), |parent, key| {
        if !matches!(parent.dict()?.get(key), Some(Value::Dict(_))) {
            methods::store(parent.dict()?, (*key).into(), Dict::default().into())?;
        }
        ensure(&parent, key, Value::None)
    })?;
    match action {
        "set" => methods::store(parent.dict()?, last.into(), value)?,
        _ => {
            let empty = if action == "update" {
                Dict::default().into()
            } else {
                Vec::new().into()
            };
            let target = ensure(&parent, last, empty)?;
            if !methods::exists(&target, action) {
                bail!("cannot {action} {}", target.kind());
            }
            methods::call(&target, action, &CallArgs::of(vec![value]))?;
        }
    }
    root.size().map(|_| root.clone())
}
