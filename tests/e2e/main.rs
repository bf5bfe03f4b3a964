//! Runs the built binary as a user would, against temporary directories and fakes on loopback.
#![allow(clippy::unwrap_used)]

mod adopt;
mod agent;
mod apply;
mod attributes;
mod bundle;
mod capacity;
#[path = "../fakes/mod.rs"]
mod fakes;
mod faults;
mod group;
mod hazards;
mod heat;
mod http;
mod interrupted;
mod limits;
mod manual;
mod minion;
mod node_limits;
mod prepare;
mod profile;
mod programs;
mod readers;
mod released;
mod running;
mod runtimes;
mod structure;
mod support;
mod system;
mod tls;
mod tree;
mod ulimit;
mod usage;
