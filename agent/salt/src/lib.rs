//! Compiles a Salt tree to the engine's graph, following Salt 3008. Start with [`compile`].
//!
//! What Salt could do and plimsoll cannot is refused here, all at once. A state that Salt would
//! fail, such as one with a relative path, compiles to a step that fails.

mod accounts;
mod compile;
mod data;
mod error;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod grains;
mod jinja;
mod names;
mod network;
mod paths;
mod python;
mod roots;
mod session;
mod states;
mod tree;
mod version;
mod yaml;

pub use compile::{Compiled, compile, low_state};
pub use grains::{Address, Facts};
pub use states::Node;
pub use tree::Input;
