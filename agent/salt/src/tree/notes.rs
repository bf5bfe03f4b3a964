//! What comes up while a tree reads its grains and options. Those are plain look-ups, which can
//! neither fail nor warn, so they leave word here, with the line that was running.

use std::cell::{Cell, RefCell};

use indexmap::IndexSet;

use crate::error::{Error, Result, SourceLocation};

const MAX_WARNINGS: usize = 1000;

/// Which of plimsoll's readings of a tree to follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TreeRules {
    Current,
    /// As before plimsoll read the minion's configuration, for a node that has yet to be moved on.
    Earlier,
}

/// Shared by all that compiles and runs one tree.
pub struct TreeNotes {
    rules: TreeRules,
    has_passed_over_a_rule: Cell<bool>,
    place: RefCell<Option<SourceLocation>>,
    warnings: RefCell<IndexSet<String>>,
    failure: RefCell<Option<Error>>,
}

impl TreeNotes {
    pub(super) fn new(rules: TreeRules) -> Self {
        Self {
            rules,
            has_passed_over_a_rule: Cell::new(false),
            place: RefCell::default(),
            warnings: RefCell::default(),
            failure: RefCell::default(),
        }
    }

    /// The warnings since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take().into_iter().collect()
    }

    /// Whether the current rules would have given something else, since the last call.
    pub fn take_passed_over(&self) -> bool {
        self.has_passed_over_a_rule.take()
    }

    /// Ask only where the two sets of rules part ways, since a "no" is remembered.
    pub(crate) fn allows_newer_rule(&self) -> bool {
        let is_current = self.rules == TreeRules::Current;
        if !is_current {
            self.has_passed_over_a_rule.set(true);
        }
        is_current
    }

    /// Says which line is running.
    pub(crate) fn move_to(&self, place: &SourceLocation) {
        self.place.replace(Some(place.clone()));
    }

    /// Warns at the line that is running.
    pub(crate) fn warn(&self, message: String) {
        self.report(&self.located(message.into()));
    }

    /// For a warning that has its own line.
    pub(crate) fn report(&self, warning: &Error) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.len() < MAX_WARNINGS {
            warnings.insert(warning.to_string());
        }
    }

    /// Makes the next [`Self::check`] fail, at the line that is running.
    pub(crate) fn refuse(&self, message: String) {
        let refusal = self.located(Error::unsupported(message));
        self.failure.borrow_mut().get_or_insert(refusal);
    }

    /// Fails if a look-up since the last call gave an answer that must not be used.
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn located(&self, error: Error) -> Error {
        match &*self.place.borrow() {
            Some(place) => error.at(place),
            None => error,
        }
    }
}
