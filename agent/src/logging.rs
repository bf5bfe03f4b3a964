//! Sends logs to stderr. `PLIMSOLL_LOG` sets the level.

use tracing::level_filters::LevelFilter;

pub fn start() {
    let level = std::env::var("PLIMSOLL_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(LevelFilter::INFO))
        .with_writer(std::io::stderr)
        .with_target(false)
        .without_time()
        .init();
}
