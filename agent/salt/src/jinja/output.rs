//! What a template has printed, and which of its lines made each part.

use super::objects::{Object, object};
use crate::error::Result;
use crate::python::{Value, format, within_text_limit, work, yaml};

/// Lets a fault in the YAML that a template printed be reported at the template's own line.
#[derive(Default)]
pub struct RenderedText {
    pub text: String,
    /// For each line of the text, the template line that made its first visible character.
    lines: Vec<usize>,
    /// Whether the line being written already has its entry in `lines`.
    line_is_placed: bool,
}

impl RenderedText {
    /// The template line behind a line of the text; both count from 1.
    pub fn source_line(&self, line: usize) -> usize {
        self.lines
            .get(line.saturating_sub(1))
            .or(self.lines.last())
            .copied()
            .unwrap_or(line)
    }

    /// A text that no template made, so that each line is its own source.
    pub fn verbatim(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }

    /// Appends text made at `line`. The template's own text moves on a line with each newline;
    /// a printed value does not.
    pub(super) fn write(&mut self, text: &str, mut line: usize, is_source: bool) -> Result<()> {
        within_text_limit(self.text.len() + text.len())?;
        work::spend(1 + text.len() / 16)?;
        self.text.push_str(text);

        for part in text.split_inclusive('\n') {
            let ends_line = part.ends_with('\n');
            if !self.line_is_placed && (ends_line || !part.trim_start().is_empty()) {
                self.lines.push(line);
                self.line_is_placed = true;
            }
            self.line_is_placed &= !ends_line;
            line += usize::from(is_source);
        }
        Ok(())
    }
}

/// As `{{ value }}` prints it. Salt quotes a mapping's multi-line texts so that YAML reads them
/// back; see `PrintableDict` in
/// [`salt.utils.jinja`](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/jinja.py>).
pub(super) fn printed(value: &Value) -> Result<String> {
    Ok(match (object(value), value.defined()?) {
        (Some(Object::Module { text, .. }), _) => text.clone(),
        (_, Value::List(_) | Value::Tuple(_) | Value::Dict(_)) => {
            let text = format::repr_with(value, &quote_for_yaml);
            work::spend(text.len() / 2)?;
            text
        }
        _ => value.to_string(),
    })
}

fn quote_for_yaml(text: &str) -> String {
    if text.contains(['\n', '\r', '\t']) {
        yaml::double_quoted(text)
    } else {
        format::quote(text)
    }
}
