//! Whole passes against a simulated node.

mod ownership;
mod refusals;
mod released;
mod rollback;
mod runtimes;
mod sim;
mod unknown;
