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

pub use attributes::{FileOwner, set_attributes};
pub use edit::{OriginalFile, SaveOptions, with_final_newline};
pub use paths::{make_directories, walk};

pub use append::append_or_prepend;
pub use blockreplace::blockreplace;
pub use comment::comment;
pub use copy::copy;
pub use directory::directory;
pub use keyvalue::keyvalue;
pub use line::line;
pub use managed::managed;
pub use presence::{absent, exists_or_missing};
pub use recurse::recurse;
pub use rename::rename;
pub use replace::replace;
pub use serialize::serialize;
pub use symlink::symlink;
pub use touch::touch;
