//! Runs the built binary as a user would, against temporary directories and fakes on loopback.
#![allow(clippy::unwrap_used)]

mod capacity;
#[path = "../fakes/mod.rs"]
mod fakes;
mod group;
mod http;
mod profile;
mod support;
mod usage;
