//! The kubelet's logging and tracing, which it validates before anything else.
//!
//! See `Validate` in <https://github.com/kubernetes/component-base/blob/v0.34.3/logs/api/v1/options.go>.

use serde_json::Value;

use super::kubelet_release::{Kubelet, duration_of};
use crate::capacity::Quantity;
use crate::node::{Finding, Key, Origin};

const TRACING_SCHEMES: [&str; 3] = ["dns", "unix", "unix-abstract"];

pub(super) fn findings(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let rules = [
        bad_format,
        bad_verbosity,
        bad_flush_frequency,
        bad_stream_option,
        bad_tracing_endpoint,
    ];
    rules.iter().filter_map(|rule| rule(kubelet)).collect()
}

/// The value and the place of a key under `logging`, or of the flag that overrides it.
fn setting(kubelet: Kubelet<'_>, key: &str, flag: &str) -> Option<(Value, Origin)> {
    if let Some(flag) = kubelet.program.flag(flag) {
        let text = flag.value.as_deref()?;
        return Some((text.into(), flag.origin()));
    }

    let key = format!("logging.{key}");
    let value = kubelet.given(&key).filter(|value| **value != "")?;
    Some((value.clone(), kubelet.program.place(&Key::dotted(&key))))
}

fn bad_format(kubelet: Kubelet<'_>) -> Option<Finding> {
    let (format, at) = setting(kubelet, "format", "logging-format")?;
    let has_modules = kubelet.program.flag_value("vmodule").is_some()
        || !kubelet.items("logging.vmodule").is_empty();

    let why = match format.as_str()? {
        "text" => return None,
        "json" if has_modules => "vmodule works only with text",
        "json" if kubelet.gate("LoggingBetaOptions") == Some(false) => {
            "json needs the feature gate LoggingBetaOptions, which is off"
        }
        "json" => return None,
        _ => "the formats are text and json",
    };
    Some(kubelet.refuses_at(&at, "logging.format", why, "use text"))
}

fn bad_verbosity(kubelet: Kubelet<'_>) -> Option<Finding> {
    const MODULES: &str = "logging.vmodule";
    let is_level = |level: &Value| level.as_f64().is_none_or(|level| level >= 0.0);

    let level = kubelet.given("logging.verbosity");
    if !level.is_none_or(is_level) {
        return Some(kubelet.refuses("logging.verbosity", "it is negative", "use 0 or more"));
    }

    let is_module = |module: &Value| {
        let pattern = module["filePattern"].as_str().unwrap_or_default();
        !pattern.is_empty() && !pattern.contains(['=', ',']) && is_level(&module["verbosity"])
    };
    let mut modules = kubelet.items(MODULES).iter();
    let wrong = modules.find(|module| !is_module(module))?;

    let why = format!("{wrong} is not a pattern with a level");
    let fix = "give it a filePattern without `=` or `,`, and a verbosity of 0 or more";
    Some(kubelet.refuses(MODULES, &why, fix))
}

/// A file may also give a number of nanoseconds.
fn bad_flush_frequency(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "logging.flushFrequency";

    let given = kubelet.given(KEY)?;
    if given.is_number() || duration_of(given).is_some() {
        return None;
    }
    let why = format!("{given} is not a duration");
    Some(kubelet.refuses(KEY, &why, "write one such as 5s"))
}

/// Each format has the same two options. That of text is from 1.30.
fn bad_stream_option(kubelet: Kubelet<'_>) -> Option<Finding> {
    let formats: &[&str] = match kubelet.minor {
        30.. => &["json", "text"],
        _ => &["json"],
    };

    for format in formats {
        // The kubelet overwrites a file's `splitStream` with that flag's default.
        let split_flag = format!("log-{format}-split-stream");
        if kubelet.program.switch_flag(&split_flag) {
            let at = kubelet.program.flag(&split_flag)?.origin();
            return needs_alpha_options(kubelet, &at, &format!("options.{format}.splitStream"));
        }

        let size_key = format!("options.{format}.infoBufferSize");
        let size_flag = format!("log-{format}-info-buffer-size");
        let Some((value, at)) = setting(kubelet, &size_key, &size_flag) else {
            continue;
        };
        let refusal = match quantity_of(&value) {
            Some(size) if size.is_zero() => None,
            Some(_) => needs_alpha_options(kubelet, &at, &size_key),
            None => {
                let why = format!("{value} is not a size");
                Some(kubelet.refuses_at(&at, &size_key, &why, "write one such as 64Ki"))
            }
        };
        if refusal.is_some() {
            return refusal;
        }
    }
    None
}

/// A typed quantity may be written as text or as a number.
pub(super) fn quantity_of(value: &Value) -> Option<Quantity> {
    match value {
        Value::String(text) => text.trim().parse().ok(),
        _ => value.as_number()?.to_string().parse().ok(),
    }
}

fn needs_alpha_options(kubelet: Kubelet<'_>, at: &Origin, key: &str) -> Option<Finding> {
    if kubelet.gate("LoggingAlphaOptions")? {
        return None;
    }

    let why = "it needs the feature gate LoggingAlphaOptions, which is off";
    let fix = "remove it, or set `LoggingAlphaOptions: true` in featureGates";
    Some(kubelet.refuses_at(at, &format!("logging.{key}"), why, fix))
}

/// As `validateEndpoint` in
/// <https://github.com/kubernetes/component-base/blob/v0.34.3/tracing/api/v1/config.go>.
fn bad_tracing_endpoint(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "tracing.endpoint";

    let (scheme, _) = kubelet.text(KEY)?.split_once("://")?;
    if TRACING_SCHEMES.contains(&scheme.to_ascii_lowercase().as_str()) {
        return None;
    }

    let why = format!("gRPC has no scheme `{scheme}`");
    Some(kubelet.refuses(KEY, &why, "write HOST:PORT"))
}
