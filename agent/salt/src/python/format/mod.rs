//! How Python turns values into text: `repr`, the `%` operator and `str.format`.

mod printf;
mod repr;
mod spec;
mod str_format;

pub use printf::percent;
pub use repr::{float, quote, repr, repr_with};
pub use str_format::braces;
