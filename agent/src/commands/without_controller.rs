//! Takes the place of `group` and `fleet` in a build without the feature `controller`.

use std::ffi::OsString;

use clap::Args;
use plimsoll_core::{Failure, Reason};

use crate::exit::CommandError;

// Any words at all, so that the answer is about the build and not about them.
#[derive(Args, Debug)]
pub struct Arguments {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    words: Vec<OsString>,
}

/// Why the command cannot run.
pub fn refusal() -> CommandError {
    let message = "this plimsoll was built without the controller, and so has neither `group` nor \
                   `fleet`; install the full binary";
    CommandError::bad_input(Failure::new(Reason::NotInThisBuild, message))
}
