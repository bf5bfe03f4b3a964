//! Whole passes against a simulated node.

mod ownership;
mod refusals;
mod rollback;
mod sim;
mod unknown;
