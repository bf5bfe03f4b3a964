//! The part of Python that shows through Salt: its values, how they print, and their methods.
//! Lists and dicts are shared and changed in place, as templates expect.

mod args;
pub mod format;
pub mod json;
pub mod methods;
pub mod ops;
pub mod regex;
mod strings;
mod value;

pub use args::Args;
pub use plimsoll_core::glob;
pub use strings::{split_lines, title_case};
pub use value::{Dict, Gap, KeyOrder, Value};

use crate::error::{Result, bail};

/// Of any one text that a template builds.
pub const MAX_TEXT_BYTES: usize = 16 << 20;
/// Of any one list or dict, counting what is nested in it.
pub const MAX_ITEMS: usize = 1_000_000;

pub fn within_text_limit(bytes: usize) -> Result<usize> {
    if bytes > MAX_TEXT_BYTES {
        bail!("the text grows past the limit of {} MiB", MAX_TEXT_BYTES >> 20);
    }
    Ok(bytes)
}

/// A width or a count, as a number of bytes to fill. Python reads a negative one as none.
pub fn width(value: i64) -> Result<usize> {
    within_text_limit(usize::try_from(value).unwrap_or(0))
}
