//! What the agent does next, and how it says so. [`Schedule`] decides when a pass is due;
//! [`Situation`] turns what the agent knows into three conditions, whose words every outlet shares.

mod causes;
mod conditions;
mod report;
mod schedule;

pub use causes::summarise;
pub use conditions::{Condition, Conditions, Hold, Progress, Situation, Wait};
pub use report::Report;
pub use schedule::{Cause, Schedule};

/// "1 change", "2 changes".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
