//! Salt's low state: what `compile` makes of a tree, and what `states` builds its steps from.
//! Neither of the two imports the other, so what both need is here.

mod chunk;
mod diagnostics;
mod params;

pub use self::chunk::{LowChunk, ScheduledChunk, StateArg, split_single_key};
pub use self::diagnostics::Diagnostics;
pub use self::params::{GUARD_KEYWORDS, ORDERING_KEYWORDS, StateParams};
