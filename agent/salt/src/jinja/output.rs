//! What a template has printed, and which of its lines made each part.

use crate::error::Result;
use crate::python::within_text_limit;

#[derive(Default)]
pub struct RenderedText {
    pub text: String,
    /// For each line of the text, the template line that made its first visible character.
    lines: Vec<usize>,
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

    pub fn verbatim(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }

    pub(super) fn write(&mut self, text: &str, mut line: usize, is_source: bool) -> Result<()> {
        within_text_limit(self.text.len() + text.len())?;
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
