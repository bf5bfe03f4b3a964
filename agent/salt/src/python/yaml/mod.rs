//! YAML as Salt reads and writes it: version 1.1, except that `0644` is the number 644, a date is
//! text, and a repeated key is an error.
//!
//! Those are the changes that [Salt's
//! loader](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/yamlloader.py>) makes to
//! PyYAML's.

mod dump;
mod load;
mod scalar;

pub use self::dump::{YamlStyle, double_quoted, scalar_text, single_quoted};
pub use self::load::{
    MappingEntry, document, entries, load, load_foreign, to_plain_value, to_value, watched_document,
};
pub use self::scalar::resolve_plain_scalar;
