//! The part of Python that shows through Salt: its values, how they print, and their methods.
//! Lists and dicts are shared and changed in place, as templates expect.

mod args;
mod dict;
pub mod format;
pub mod json;
mod limits;
pub mod methods;
mod name_list;
pub mod nested;
pub mod ops;
pub mod os_path;
mod pattern;
pub mod random;
pub mod regex;
pub mod shell_words;
mod strings;
pub mod textwrap;
mod value;
pub mod work;
pub mod yaml;

pub use plimsoll_core::glob;

pub use self::args::CallArgs;
pub use self::dict::{Dict, KeyOrder};
pub use self::limits::{MAX_ITEMS, ValueSize, checked_width, within_item_limit, within_text_limit};
pub use self::name_list::has_word;
pub use self::strings::{split_at_line_boundaries, split_at_newlines, title_case};
pub use self::value::{UndefinedKind, Value, string_list};
