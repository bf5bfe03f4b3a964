//! Sends logs to stderr or, from the agent's unit, to the journal with their fields. `PLIMSOLL_LOG` sets the level.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

pub fn start() {
    let level = std::env::var("PLIMSOLL_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    let journal = is_the_service()
        .then(tracing_journald::layer)
        .and_then(Result::ok);
    let plain = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .without_time();
    tracing_subscriber::registry()
        .with(level.unwrap_or(LevelFilter::INFO))
        .with(journal.is_none().then_some(plain))
        .with(journal.map(|journal| journal.with_field_prefix(None)))
        .init();
}

/// Not a pass: the journal cannot tell the unit of a sender that has already exited.
fn is_the_service() -> bool {
    let stderr =
        nix::sys::stat::fstat(std::io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    std::env::var_os("NOTIFY_SOCKET").is_some()
        && stderr.is_ok_and(|it| std::env::var("JOURNAL_STREAM") == Ok(it))
}
