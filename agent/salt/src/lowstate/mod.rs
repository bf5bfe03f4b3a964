//! Salt's low state: what `compile` makes of a tree, and what `states` builds its steps from.
//! Neither of the two imports the other, so what both need is here.

mod chunk;
mod diagnostics;
mod params;

pub use chunk::{LowChunk, ScheduledChunk, StateArg, split_single_key};
pub use diagnostics::Diagnostics;
pub use params::{GUARD_KEYWORDS, ORDERING_KEYWORDS, StateParams};
