//! Progress on stderr: one line that is redrawn on a terminal, and a line for each change
//! elsewhere.

use std::io::{IsTerminal, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use plimsoll_core::status::Progress;
use plimsoll_core::text;

/// So that the line does not wrap on a terminal of the usual width, which would spoil the
/// redrawing.
const WIDTH: usize = 79;
const CLEAR_LINE: &str = "\r\x1b[K";
/// A pass that is quicker than this shows nothing.
const TICK: Duration = Duration::from_secs(1);

/// On a terminal, the line is cleared when this is dropped.
#[derive(Default)]
pub struct ProgressLine {
    shown: String,
}

impl ProgressLine {
    /// Shows nothing if the message is the same as the last.
    pub fn show(&mut self, message: &str) {
        if self.shown == message {
            return;
        }
        message.clone_into(&mut self.shown);

        let mut stderr = std::io::stderr();
        let line = text::printable(message);
        let _ = if stderr.is_terminal() {
            write!(stderr, "{CLEAR_LINE}{line:.WIDTH$}\r")
        } else {
            writeln!(stderr, "{line}")
        };
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if !self.shown.is_empty() && std::io::stderr().is_terminal() {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }
}

/// Shows where a pass that a person started has got to. The pass is blocked in its step, so a
/// thread does it.
pub struct Ticker {
    latest: Arc<Mutex<Option<Progress>>>,
    /// Dropping the sender ends the thread.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Ticker {
    /// If no thread can be started, the pass goes on without showing progress.
    pub fn start() -> Self {
        let latest = Arc::new(Mutex::new(None));
        let (alive, ended) = mpsc::channel();

        let shared = latest.clone();
        let thread = thread::Builder::new().spawn(move || show_each_tick(&shared, &ended));
        Self {
            latest,
            thread: thread.ok().map(|thread| (alive, thread)),
        }
    }

    /// The next tick shows it.
    pub fn set(&self, progress: Progress) {
        if let Ok(mut latest) = self.latest.lock() {
            *latest = Some(progress);
        }
    }
}

fn show_each_tick(latest: &Mutex<Option<Progress>>, ended: &Receiver<()>) {
    let mut line = ProgressLine::default();
    while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        if let Some(progress) = latest.lock().ok().and_then(|mut latest| latest.take()) {
            line.show(&progress.describe(&[]));
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.thread.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}
