//! Counts the work of a rendering, so that a template which would never end is refused soon, and
//! alike on every machine.
//!
//! Filters, regular expressions and templates that render one another all draw on one budget. It
//! belongs to the thread, since it would otherwise be an argument of nearly every function. Outside
//! a rendering nothing is counted.
//!
//! A step is about 100 ns of the static binary. `tests/bench/runaway.py` shows whether the costs
//! here are right.

use std::cell::Cell;

use super::Value;
use crate::error::{Result, bail};

/// Of one rendering.
pub const MAX_STEPS: usize = if cfg!(fuzzing) { 20_000 } else { 10_000_000 };

/// A new scope, for a turn of a loop or a macro.
pub const SCOPE: usize = 5;
/// Finding a filter, a test or a method, and binding its arguments.
pub const CALL: usize = 3;
pub const IMPORT: usize = 20;
pub const YAML_NODE: usize = 6;
/// One of Salt's functions.
pub const FUNCTION: usize = 40;
/// One that looks at the machine's files.
pub const MACHINE_FUNCTION: usize = 200;
/// One that may start a program. Waiting for it is not counted.
pub const PROGRAM: usize = 2000;
/// Compiling a regular expression.
pub const REGEX: usize = 600;
/// And each `\w` in it, which stands for the letters of every script.
pub const WORD_CLASS: usize = 7000;

thread_local! {
    /// The steps that were taken and those that are allowed, while a template renders.
    static STEPS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// Steps are counted while this lives. One that is opened inside another shares its steps.
pub struct Budget {
    is_outermost: bool,
}

impl Budget {
    pub fn open(limit: usize) -> Self {
        let is_outermost = !is_counted();
        if is_outermost {
            STEPS.set(Some((0, limit)));
        }
        Self { is_outermost }
    }

    pub fn is_overdrawn(&self) -> bool {
        spend(0).is_err()
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        if self.is_outermost {
            STEPS.set(None);
        }
    }
}

/// Whether a template is being rendered.
pub fn is_counted() -> bool {
    STEPS.get().is_some()
}

/// Fails once the rendering is past its limit, and from then on.
pub fn spend(steps: usize) -> Result<()> {
    let Some((taken, limit)) = STEPS.get() else {
        return Ok(());
    };
    let taken = taken.saturating_add(steps);
    STEPS.set(Some((taken, limit)));

    if taken <= limit {
        Ok(())
    } else if limit < MAX_STEPS {
        bail!(
            "the template takes more than the {limit} steps that it gets after another has run away"
        );
    } else {
        bail!("the template takes more than the limit of {limit} steps");
    }
}

/// For work that goes through `subject` item by item or character by character, to make `result`.
pub fn spend_on_making(result: &Value, subject: &Value) -> Result<()> {
    spend(match (subject, result) {
        (Value::Str(from), Value::Str(to)) => (from.len() + to.len()) / 8,
        (Value::Str(from), _) => from.len() / 8 + 2 * length(result),
        // Each item, however deep, was printed.
        (_, Value::Str(to)) => length(subject) + to.len() / 2,
        _ => length(subject) + length(result),
    })
}

/// The items of a list or a mapping, without what is nested in them.
pub fn length(value: &Value) -> usize {
    match value {
        Value::List(items) => items.borrow().len(),
        Value::Tuple(items) => items.len(),
        Value::Dict(dict) => dict.len(),
        _ => 0,
    }
}
