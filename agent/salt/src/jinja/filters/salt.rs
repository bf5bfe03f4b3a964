//! [The filters that Salt
//! adds](https://docs.saltproject.io/en/latest/topics/jinja/index.html#filters). Most are in
//! [`salt.utils.jinja`](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/jinja.py>).

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_core::digest::Algorithm;

use super::mappings;
use super::numbers::to_float;
use crate::error::{Error, Result, bail};
use crate::jinja::ip_filters;
use crate::python::regex::{self, Regex, RegexFlags};
use crate::python::{
    CallArgs, Dict, Value, has_word, json, methods, nested, ops, os_path, shell_words, title_case,
    work, yaml,
};

/// Salt or Jinja has these. They make secrets, read the clock, reach the network or need a library.
const UNSUPPORTED: &str = "check_whitelist_blacklist date_format dns_check gen_mac hmac hmac_compute http_query \
    json_query list_files mac_str_to_bytes mysql_to_dict rand_str random_hash \
    random_str strftime striptags urlize xml";

/// These look at the machine, so they are called as execution functions are.
pub const MACHINE_FILTERS: [&str; 6] = [
    "is_text_file",
    "is_bin_file",
    "is_empty",
    "file_hashsum",
    "which",
    "get_uid",
];

/// These depend on the node, so they too are called as execution functions are.
pub const RANDOM_FILTERS: [&str; 3] = ["random", "random_sample", "random_shuffle"];

/// Whether a filter is real, but refused here.
pub fn is_unsupported(name: &str) -> bool {
    has_word(UNSUPPORTED, name)
}

/// `value | name(args)`. Tried last, so an unknown name is an error here.
pub fn apply(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    Ok(match name {
        "json" | "tojson" => to_json(name, value, args)?.into(),
        "yaml" => {
            let [flow] = args.bind(["flow_style"])?;
            to_yaml(value, flow.or(true))?
        }
        "dict_to_sls_yaml_params" => {
            let entries = value.dict()?.entries().into_iter();
            let params = entries.map(|entry| Dict::from_iter([entry])).collect();
            let [flow] = args.bind(["flow_style"])?;
            to_yaml(&params, flow.or(false))?
        }
        "yaml_dquote" => yaml::double_quoted(&value.to_string()).into(),
        "yaml_squote" => yaml::single_quoted(&value.to_string()).into(),
        "yaml_encode" => match value.as_str() {
            Some(text) => yaml::double_quoted(text).into(),
            None => yaml::scalar_text(value)?.into(),
        },
        "load_yaml" => yaml::load(value.str()?)?,
        "load_json" => json::load(value.str()?)?,
        "load_text" | "to_bytes" | "json_encode_dict" | "json_encode_list" | "json_decode_dict"
        | "json_decode_list" => value.clone(),

        "skip" => "".into(),
        "quote" => shell_words::quote(value.str()?).into(),
        "to_bool" => to_bool(value).into(),
        "to_num" | "str_to_num" => to_number(value)?,
        "is_hex" => is_hex(value.as_str().unwrap_or_default())?.into(),
        "contains_whitespace" => value.str()?.contains(char::is_whitespace).into(),
        "human_to_bytes" => human_to_bytes(value.to_string().trim(), args)?.into(),
        "to_snake_case" => {
            let words = Regex::new("(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", RegexFlags::NONE)?;
            words.replace(value.str()?, "_", 0)?.0.to_lowercase().into()
        }
        "to_camelcase" => {
            let [upper] = args.bind(["uppercamel"])?;
            to_camel_case(value.str()?, upper.is_true()).into()
        }

        "regex_escape" => regex::escape(value.str()?).into(),
        "regex_replace" => {
            let [pattern, template, ignore_case, multiline] =
                args.bind(["rgx", "val", "ignorecase", "multiline"])?;
            let regex = compile(&pattern, &ignore_case, &multiline)?;
            regex.replace(value.str()?, template.str()?, 0)?.0.into()
        }
        "regex_search" | "regex_match" => regex_groups(name, value, args)?,

        "base64_encode" => BASE64_STANDARD.encode(value.str()?).into(),
        "base64_decode" => base64_decode(value.str()?)?.into(),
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
            mappings::change_nested(name.trim_end_matches("_dict_key_value"), value, args)?
        }
        "to_entries" => mappings::to_entries(value)?,
        "from_entries" => mappings::from_entries(&value.items()?)?.into(),
        "method_call" => method_call(value, args)?,

        _ if ip_filters::FILTERS.contains(&name) => ip_filters::filter(name, value, args)?,
        _ if is_unsupported(name)
            || MACHINE_FILTERS.contains(&name)
            || RANDOM_FILTERS.contains(&name) =>
        {
            return Err(Error::unsupported("not supported"));
        }
        _ => bail!("there is no such filter"),
    })
}

/// Without the last newline, or the `...` that ends a lone scalar.
fn to_yaml(value: &Value, flow: Value) -> Result<Value> {
    let style = yaml::YamlStyle {
        flow: flow.given().map(Value::is_true),
        ..yaml::YamlStyle::FILTER
    };
    let text = style.dump(value)?;
    work::spend(text.len())?;
    Ok(text.trim().trim_end_matches("\n...").into())
}

/// `json` sorts the keys. `tojson` does not, and escapes what HTML would read.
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
    for (option, value) in order.iter().zip(&args.positional) {
        style.set(option, value)?;
    }
    for (option, value) in args.named.entries() {
        style.set(option.str()?, &value)?;
    }

    let mut text = style.dump(value)?;
    if for_html {
        for c in "<>&'".chars() {
            text = text.replace(c, &format!("\\u{:04x}", u32::from(c)));
        }
    }
    Ok(text)
}

fn to_bool(value: &Value) -> bool {
    match value {
        Value::Str(text) => matches!(text.to_lowercase().as_str(), "yes" | "1" | "true"),
        Value::Int(number) => *number > 0,
        Value::Float(_) | Value::Tuple(_) => false,
        _ => value.is_true(),
    }
}

/// An integer if it can be one, or else a float, or else the value as it is.
fn to_number(value: &Value) -> Result<Value> {
    if let Ok(whole) = value.to_string().trim().parse::<i64>() {
        return Ok(whole.into());
    }
    let Some(real) = to_float(value) else {
        return Ok(value.clone());
    };

    // Python's `int` takes any number, but a text only if it has no fraction.
    let is_integer = value
        .as_str()
        .is_none_or(|text| text.trim().bytes().all(|c| c.is_ascii_digit()));
    Ok(if is_integer {
        ops::truncated(real)?.into()
    } else {
        real.into()
    })
}

/// Whether Python's `int(text, 16)` would take it.
fn is_hex(text: &str) -> Result<bool> {
    let number = Regex::new(
        r"\s*[-+]?(0x_?)?[0-9a-f]+(_[0-9a-f]+)*\s*$",
        RegexFlags::new(true, false),
    )?;
    Ok(number.match_start(text)?.is_some())
}

fn to_camel_case(text: &str, upper: bool) -> String {
    let mut out = String::new();
    for (at, word) in text.split('_').enumerate() {
        if at > 0 || upper {
            out += &title_case(word, |_| false);
        } else {
            out += word;
        }
    }
    out
}

fn compile(pattern: &Value, ignore_case: &Value, multiline: &Value) -> Result<Regex> {
    let flags = RegexFlags::new(ignore_case.is_true(), multiline.is_true());
    Regex::new(pattern.str()?, flags)
}

/// A tuple of the groups, or of the whole match if the pattern has none. `None` for no match.
fn regex_groups(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    let [pattern, ignore_case, multiline] = args.bind(["rgx", "ignorecase", "multiline"])?;
    let regex = compile(&pattern, &ignore_case, &multiline)?;

    let found = if name == "regex_match" {
        regex.match_start(value.str()?)
    } else {
        regex.search(value.str()?)
    };
    let Some(found) = found? else {
        return Ok(Value::None);
    };

    let first = usize::from(found.groups.len() > 1);
    Ok(Value::tuple(
        found.groups[first..].iter().map(|group| (*group).into()),
    ))
}

fn base64_decode(text: &str) -> Result<String> {
    let compact: String = text.split_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(compact).map_err(|_| "not base64")?;
    String::from_utf8(bytes)
        .map_err(|_| Error::unsupported("decoded data that is not UTF-8 text is not supported"))
}

/// `None` for a method that the value lacks.
fn method_call(value: &Value, args: &CallArgs) -> Result<Value> {
    let (method, rest) = args.positional.split_first().ok_or("name the method")?;
    if !methods::exists(value, method.str()?) {
        return Ok(Value::None);
    }

    let args = CallArgs {
        positional: rest.to_vec(),
        named: args.named.clone(),
    };
    methods::call(value, method.str()?, &args)
}

/// [Salt](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/stringutils.py>) gives 0 for a
/// unit that it does not know, such as Kubernetes' `Mi`.
fn human_to_bytes(size: &str, args: &CallArgs) -> Result<i64> {
    let [default_unit, metric] = args.bind(["default_unit", "handle_metric"])?;
    let unit = size.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = size[..size.len() - unit.len()].parse().unwrap_or(0.0);
    let unit = if unit.is_empty() {
        default_unit.or("B").str()?.to_lowercase()
    } else {
        unit.trim().to_lowercase()
    };

    let prefix = (0..)
        .zip("bkmgtpezy".chars())
        .find_map(|(at, c)| Some((at, unit.strip_prefix(c)?)));
    let (power, base) = match prefix {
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
