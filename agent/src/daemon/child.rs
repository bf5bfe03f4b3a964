//! A pass's side of its link to the agent that started it. It writes a line of progress on stdout
//! before each step, and takes the end of its stdin as a request to stop there.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use plimsoll_core::status::Progress;

use crate::output::print_line;

/// Set for a pass that the agent started, to the generation that last held or to nothing.
pub(super) const SUPERVISED: &str = "PLIMSOLL_SUPERVISED";
pub(super) const TRIAL: &str = "PLIMSOLL_BUNDLE_ON_TRIAL";
pub(super) const PROGRESS_PREFIX: &str = "progress ";

pub fn is_supervised() -> bool {
    std::env::var_os(SUPERVISED).is_some()
}

/// Whether the states that always change have already run for this generation.
pub fn has_held(generation: &str) -> bool {
    std::env::var(SUPERVISED).is_ok_and(|held| held.split('+').any(|part| part == generation))
}

pub fn bundle_on_trial() -> Option<u64> {
    std::env::var(TRIAL).ok()?.parse().ok()
}

/// Says whether to go on.
pub fn before_step(progress: &Progress) -> bool {
    if !is_supervised() {
        return true;
    }
    print_line(&format!(
        "{PROGRESS_PREFIX}{}",
        serde_json::to_string(progress).unwrap_or_default()
    ));
    let stdin = std::io::stdin();
    poll(
        &mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)],
        PollTimeout::ZERO,
    ) != Ok(1)
}

pub fn held_generations() -> Vec<String> {
    let held = std::env::var(SUPERVISED).unwrap_or_default();
    held.split('+').map(String::from).collect()
}
