//! Jinja as Salt sets it up: strict about undefined values, with `do`, loop controls and Salt's
//! tags.
//!
//! Formulas treat values as Python's: they change literals in place, format with `%`, and print
//! lists into YAML. minijinja's literals are immutable and its operators are closed, and no engine
//! says which template line made an output line, so this one is written over [`crate::python`].
//!
//! A template goes through `lexer` and `parser` to the tree in `syntax`, which `render` walks.

mod filters;
mod globals;
pub mod ip_filters;
mod lexer;
mod objects;
mod output;
mod parser;
mod predicates;
mod render;
mod scope;
mod syntax;
#[cfg(test)]
mod tests;

use std::rc::Rc;

pub use self::filters::{MACHINE_FILTERS, RANDOM_FILTERS, is_unsupported_filter, salt_filter};
pub use self::output::RenderedText;
pub use self::parser::parse;
pub use self::render::render;
pub use self::syntax::Template;
use crate::error::{Error, Result, SourceLocation};
use crate::python::{CallArgs, Value};

/// What a template can reach beyond its variables.
pub trait TemplateHost {
    /// Another template, by its path under the root.
    fn template(&mut self, path: &str) -> Result<Option<Rc<Template>>>;
    /// A variable that is costly to make, such as `grains`.
    fn variable(&mut self, name: &str) -> Option<Value>;
    /// Whether `salt[name]` exists. A name without a dot is a module's.
    fn has_function(&self, name: &str) -> bool;
    /// `salt[name](...)`.
    fn call(&mut self, name: &str, args: CallArgs) -> Result<Value>;
    /// Hears of work as it is done, and may put an end to it.
    fn spend(&mut self, _steps: usize) -> Result<()> {
        Ok(())
    }
    /// Hears which line is about to run.
    fn move_to(&mut self, _place: &SourceLocation) {}
    /// Notes something unsupported. Rendering goes on, so that one run lists all of it.
    fn refuse(&mut self, refusal: Error);
}
