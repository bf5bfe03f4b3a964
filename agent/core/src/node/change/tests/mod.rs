//! Whole passes against a simulated node.

mod adoption;
mod boot;
mod ownership;
mod pods;
mod proof;
mod reboots;
mod refusals;
mod released;
mod releases;
mod rollback;
mod running;
mod runtimes;
mod sim;
mod unknown;
