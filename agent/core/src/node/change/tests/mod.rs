//! Whole passes against a simulated node.

mod ownership;
mod refusals;
mod released;
mod rollback;
mod sim;
mod unknown;
