//! How a pass went and how the agent is doing, in words that every outlet shares.
//! A [`PassReport`] is all that a pass found; [`Situation`] turns what the agent knows into three
//! conditions.

mod causes;
mod conditions;
mod pass;

pub use self::conditions::{Condition, Conditions, Hold, Situation, Wait};
pub use self::pass::{Managed, MeasuredCapacity, PassReport, PassSummary, Progress};
