//! `plimsoll adopt`: prints a profile that spells out the node's present settings. It only reads.

use std::path::PathBuf;

use clap::Args;
use plimsoll_core::node::Adoption;
use plimsoll_core::{Failure, Reason};
use serde_json::json;

use crate::config::{DesiredState, GlobalArgs, TargetArgs};
use crate::exit::{CommandError, Exit};
use crate::pass;

#[derive(Args, Debug)]
pub struct Arguments {
    /// Read the node's files under this directory, and run none of its programs
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Measure a captured proc/ and sys/ instead of this machine's
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Also print the values that may hold a password or a token
    #[arg(long)]
    with_secrets: bool,
}

/// Without `--output json`, stdout is the configuration and nothing else.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    if let Some(root) = arguments.root.as_deref().filter(|root| !root.is_dir()) {
        let missing = Failure::cannot(Reason::BadRoot, "read", root.display(), "no such directory");
        return Err(CommandError::bad_input(missing));
    }
    let target = TargetArgs {
        root: arguments.root.clone(),
        sysroot: arguments.sysroot.clone(),
        dry_run: true,
    };

    // The result may be meant to replace a configuration that is broken, or not there yet.
    let desired = DesiredState::resolve(global, &target, None, None).ok();
    let host = global.host(target.root());
    let Adoption { profile, left_out } =
        pass::profile::adopt(&host, &target, desired.as_ref(), arguments.with_secrets)?;

    let document = json!({"profile": profile, "left_out": left_out});
    global.output.print(&document, |_| profile);
    Ok(Exit::Holds)
}
