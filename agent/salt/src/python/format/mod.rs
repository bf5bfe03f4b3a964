//! How Python turns values into text: `repr`, the `%` operator and `str.format`.

mod printf;
mod repr;
mod spec;
mod str_format;

pub use self::printf::percent;
pub use self::repr::{float, quote, repr, repr_with};
pub use self::str_format::braces;
