//! Sends logs to stderr or, from the agent's unit, to the journal with their fields.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

/// The environment variable that sets the level.
pub const LEVEL_VARIABLE: &str = "PLIMSOLL_LOG";

/// `level` is such as `debug`. Without a known one, it is `info`.
pub fn start(level: Option<&str>) {
    let level = level
        .and_then(|level| level.parse().ok())
        .unwrap_or(LevelFilter::INFO);
    let journal = is_the_service()
        .then(tracing_journald::layer)
        .and_then(Result::ok);
    let plain = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .without_time();

    tracing_subscriber::registry()
        .with(level)
        .with(journal.is_none().then_some(plain))
        .with(journal.map(|journal| journal.with_field_prefix(None)))
        .init();
}

/// Not a pass: the journal cannot tell the unit of a sender that has already exited.
/// <https://systemd.io/JOURNAL_NATIVE_PROTOCOL/#automatic-protocol-upgrading>
fn is_the_service() -> bool {
    let Ok(stderr) = nix::sys::stat::fstat(std::io::stderr()) else {
        return false;
    };

    let stream = format!("{}:{}", stderr.st_dev, stderr.st_ino);
    std::env::var_os("NOTIFY_SOCKET").is_some() && std::env::var("JOURNAL_STREAM") == Ok(stream)
}
