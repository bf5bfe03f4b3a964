//! What `apply`, `run --once` and `rollback` share: the machine to converge, held by one pass at a time.

pub mod profile;
pub mod tree;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use plimsoll_core::engine::{Mode, Report};
use plimsoll_core::status::Progress;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::machine::Host;
use plimsoll_host::state::{Lock, StateDir};

use crate::config::GlobalArgs;
use crate::daemon::child;
use crate::exit::{CommandError, Exit};
use crate::output::progress::Ticker;

#[derive(Args, Clone, Debug)]
pub struct Target {
    /// Manage this directory as an offline root: write files and enable units, but run nothing
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Measure a captured proc/ and sys/ instead of this machine's
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
    /// Show what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
}

pub struct Pass {
    pub host: Host,
    pub mode: Mode,
    _lock: Option<Lock>,
}

impl Pass {
    /// Tells whoever started this pass of its steps, and stops if that is the agent and it asks.
    pub fn report_progress(&mut self, generation: &str) {
        let (generation, ticker) = (
            Some(generation.to_owned()),
            (!child::is_supervised()).then(Ticker::start),
        );
        self.host.before_step = Some(Box::new(move |done, total, label| {
            let progress = Progress {
                generation: generation.clone(),
                done,
                total,
                step: Some(label.id.clone()),
            };
            let goes_on = child::before_step(&progress);
            if let Some(ticker) = &ticker {
                ticker.set(progress);
            }
            goes_on
        }));
    }
}

impl Target {
    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    /// Makes the root and waits for any other pass to end. Call it once the input is known to be good.
    pub fn begin(&self, global: &GlobalArgs) -> Result<Pass, CommandError> {
        let state = global.state(self.root());
        let host = Host::new(self.root(), state.clone());
        if self.dry_run {
            return Ok(Pass {
                host,
                mode: Mode::DryRun,
                _lock: None,
            });
        }
        if let Some(root) = &self.root {
            let unusable = |error| {
                CommandError::bad_input(Failure::cannot(
                    Reason::BadRoot,
                    "create",
                    root.display(),
                    error,
                ))
            };
            std::fs::create_dir_all(root).map_err(unusable)?;
        }
        Ok(Pass {
            host,
            mode: Mode::Apply,
            _lock: Some(wait_for_lock(&state).map_err(CommandError::failed)?),
        })
    }
}

fn wait_for_lock(state: &StateDir) -> Result<Lock, Failure> {
    let mut announced = false;
    loop {
        if let Some(lock) = state.try_lock("apply")? {
            return Ok(lock);
        }
        if !std::mem::replace(&mut announced, true) {
            tracing::info!("waiting for another pass over this machine to end");
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn exit_for(report: &Report) -> Exit {
    if report.failed() == 0 {
        Exit::Holds
    } else {
        Exit::Failed
    }
}
