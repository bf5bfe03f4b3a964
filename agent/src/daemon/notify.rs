//! What the agent tells systemd about itself.
//! <https://www.freedesktop.org/software/systemd/man/latest/sd_notify.html>

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use tokio::time::Instant;

/// systemd drops a notification that is longer than a page.
const MAX_STATUS_BYTES: usize = 2000;

/// Never blocks, unlike libsystemd and the crates that copy it: a status line is not worth stalling
/// the agent for.
pub fn send(message: &str) {
    let Ok(socket) = std::env::var("NOTIFY_SOCKET") else {
        return;
    };
    if let Err(error) = send_to(&socket, message) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// Sets the line that `systemctl status` shows.
pub fn send_status(line: &str) {
    let end = line.floor_char_boundary(MAX_STATUS_BYTES);
    send(&format!("STATUS={}", &line[..end]));
}

fn send_to(name: &str, message: &str) -> io::Result<usize> {
    let address = match name.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };

    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(message.as_bytes(), &address)
}

/// Tells systemd that the main loop is alive, three times within the unit's `WatchdogSec`.
pub struct Watchdog {
    interval: Option<Duration>,
    fed_at: Instant,
}

impl Watchdog {
    pub fn from_environment() -> Self {
        let limit = std::env::var("WATCHDOG_USEC")
            .ok()
            .and_then(|limit| limit.parse::<u64>().ok());
        let interval = limit
            .filter(|limit| *limit > 0)
            .map(|limit| Duration::from_micros(limit / 3));
        Self {
            interval,
            fed_at: Instant::now(),
        }
    }

    /// Gives the time until it is due again.
    pub fn feed_if_due(&mut self) -> Duration {
        let Some(interval) = self.interval else {
            return Duration::MAX;
        };

        if self.fed_at.elapsed() >= interval {
            send("WATCHDOG=1");
            self.fed_at = Instant::now();
        }
        interval.saturating_sub(self.fed_at.elapsed())
    }
}
