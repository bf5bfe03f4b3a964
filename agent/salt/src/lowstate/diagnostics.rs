//! The errors and warnings of a tree, gathered so that one run reports them all.

use crate::error::Error;

/// What stops a tree, and what is only worth saying.
#[derive(Default)]
pub struct Diagnostics {
    errors: Vec<Error>,
    warnings: Vec<Error>,
    /// A file did not load, so a state that seems to be missing may well be in it.
    incomplete: bool,
}

impl Diagnostics {
    /// Stops the tree from being applied.
    pub fn error(&mut self, error: Error) {
        self.errors.push(error);
    }

    /// For a reference to a state that was not found.
    pub fn unresolved_reference(&mut self, error: Error) {
        if !self.incomplete {
            self.error(error);
        }
    }

    /// Is reported, and stops nothing.
    pub fn warn(&mut self, warning: Error) {
        self.warnings.push(warning);
    }

    /// The value, or `None` once the error is recorded, so that the caller can go on to find more.
    pub fn ok_or_report<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.error(error)).ok()
    }

    /// Says that the errors so far may have kept states from loading.
    pub fn note_load_errors(&mut self) {
        self.incomplete = !self.errors.is_empty();
    }

    /// Each warning once, as text.
    pub fn warnings(&self) -> Vec<String> {
        messages(&self.warnings)
    }

    /// Fails with each error once, as text, if there is any.
    pub fn check(&self) -> Result<(), Vec<String>> {
        if self.errors.is_empty() {
            Ok(())
        } else {
            Err(messages(&self.errors))
        }
    }
}

fn messages(errors: &[Error]) -> Vec<String> {
    errors
        .iter()
        .map(Error::to_string)
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect()
}
