//! Reads what a `stateful` command says of itself.
//!
//! Copies `_reinterpreted_state` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/cmd.py>

use serde_json::Value as Json;

use crate::python::{Dict, json};

/// A command's own account of what it did.
pub struct StatefulOutput {
    pub changed: bool,
    pub comment: Option<String>,
}

/// Salt keeps the command's output as `changes` for the first of these, and not for the second.
pub enum StatefulError {
    /// It is neither JSON nor a line of pairs.
    Syntax,
    /// It does not say yes or no.
    Value,
}

impl StatefulOutput {
    /// From a JSON object, or from `changed=yes comment='...'` on the last line.
    pub fn parse(output: &str) -> Result<Self, StatefulError> {
        let fields = match serde_json::from_str(output) {
            Ok(Json::Object(entries)) => json::from_object(&entries),
            Ok(_) => return Err(StatefulError::Value),
            Err(_) => pairs_on_last_line(output).ok_or(StatefulError::Syntax)?,
        };

        let changed = fields
            .get("changed")
            .map(|value| value.to_string().to_lowercase());
        let changed = match changed.as_deref() {
            Some("true" | "yes" | "1") => true,
            Some("false" | "no" | "0") | None => false,
            Some(_) => return Err(StatefulError::Value),
        };

        Ok(Self {
            changed,
            comment: fields.get("comment").map(|comment| comment.to_string()),
        })
    }
}

fn pairs_on_last_line(output: &str) -> Option<Dict> {
    let words = shlex::split(output.lines().last().unwrap_or_default())?;
    words
        .iter()
        .map(|word| {
            word.split_once('=')
                .filter(|(_, value)| !value.contains('='))
        })
        .collect()
}
