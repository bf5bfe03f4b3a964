//! The part of Python that shows through Salt: its values, how they print, and their methods.
//! Lists and dicts are shared and changed in place, as templates expect.

mod args;
mod dict;
pub mod format;
pub mod json;
mod limits;
pub mod methods;
pub mod ops;
mod pattern;
pub mod regex;
mod strings;
mod value;
pub mod words;
pub mod wrap;

pub use args::Args;
pub use dict::{Dict, KeyOrder};
pub use limits::{MAX_ITEMS, Size, width, within_item_limit, within_text_limit};
pub use plimsoll_core::glob;
pub use strings::{python_lines, split_lines, title_case};
pub use value::{Gap, Value};
