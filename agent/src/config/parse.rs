//! Reads TOML into a type. An error names the file and the line, and repeats nothing that may be a
//! password: the parser's own rendering quotes the line, and serde's messages quote the value.

use std::path::Path;

use plimsoll_core::text::{line_at, with_hidden_cause};
use plimsoll_core::{Failure, Reason};
use serde::de::DeserializeOwned;

/// Parses a TOML file's text.
pub fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Failure> {
    toml_edit::de::from_str(text).map_err(|error| invalid_toml(path, text, &error))
}

fn invalid_toml(path: &Path, text: &str, error: &toml_edit::de::Error) -> Failure {
    let offset = error.span().map_or(0, |span| span.start);
    let line = line_at(text, offset);

    let mut problem = without_value(error.message().trim_end());
    if is_in_unquoted_host(text.get(..offset).unwrap_or_default(), &problem) {
        problem += "; put the registry's host in quotes, as in [registries.\"docker.io\"]";
    }

    let problem = with_hidden_cause(&problem, text, line);
    Failure::new(
        Reason::InvalidConfig,
        format!("{}:{line}: {problem}", path.display()),
    )
}

/// serde's messages have the form `invalid type: string "VALUE", expected a table`.
fn without_value(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.to_owned();
    };
    let (kind, value) = found.split_once(['"', '`']).unwrap_or((found, ""));

    let is_secret = if kind.starts_with("unknown ") {
        value.contains([':', '@', '='])
    } else {
        kind.starts_with("invalid type") || kind.starts_with("invalid value: string")
    };
    let found = if is_secret { kind.trim_end() } else { found };

    if expected.starts_with("struct ") || expected == "a map" {
        format!("{found}, expected a table")
    } else {
        format!("{found}, expected {expected}")
    }
}

/// TOML takes each dot of a bare name for a table. `before` is the text up to the fault.
fn is_in_unquoted_host(before: &str, problem: &str) -> bool {
    let line = before.rsplit('\n').next().unwrap_or_default().trim_start();
    let is_registrys = line.starts_with("[registries.") || problem.contains("`mirrors`");
    is_registrys && line.contains('.') && !line.contains(['"', '\'', '='])
}
