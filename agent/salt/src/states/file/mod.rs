//! The `file` states, one to a file, and what they share.

// What the states share.
mod attributes;
mod clean;
mod edit;
mod paths;
mod patterns;
mod placement;

// The states.
mod append;
mod blockreplace;
mod comment;
mod copy;
mod directory;
mod keyvalue;
mod line;
mod managed;
mod presence;
mod recurse;
mod rename;
mod replace;
mod serialize;
mod source_listing;
mod symlink;
mod touch;

pub use self::append::append_or_prepend;
pub use self::attributes::{FileOwner, set_attributes};
pub use self::blockreplace::blockreplace;
pub use self::comment::comment;
pub use self::copy::copy;
pub use self::directory::directory;
pub use self::edit::{OriginalFile, SaveOptions, with_final_newline};
pub use self::keyvalue::keyvalue;
pub use self::line::line;
pub use self::managed::managed;
pub use self::paths::{make_directories, walk};
pub use self::presence::{absent, exists_or_missing};
pub use self::recurse::recurse;
pub use self::rename::rename;
pub use self::replace::replace;
pub use self::serialize::serialize;
pub use self::symlink::symlink;
pub use self::touch::touch;
