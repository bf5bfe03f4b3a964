//! Progress on stderr: one line that is redrawn on a terminal, and a line for each change elsewhere.

use std::io::{IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use plimsoll_core::status::Progress;
use plimsoll_core::text;

/// So that the line does not wrap on a terminal of the usual width, which would spoil the redrawing.
const WIDTH: usize = 79;
const CLEAR_LINE: &str = "\r\x1b[K";
/// A pass that is quicker than this shows nothing.
const TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Line {
    shown: String,
}

impl Line {
    pub fn show(&mut self, message: &str) {
        if self.shown == message {
            return;
        }
        message.clone_into(&mut self.shown);
        let (mut stderr, line) = (std::io::stderr(), text::printable(message));
        let _ = match stderr.is_terminal() {
            true => write!(stderr, "{CLEAR_LINE}{line:.WIDTH$}\r"),
            false => writeln!(stderr, "{line}"),
        };
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if !self.shown.is_empty() && std::io::stderr().is_terminal() {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }
}

/// Shows where a pass that a person started has got to. The pass is blocked in its step, so a thread does it.
pub struct Ticker {
    latest: Arc<Mutex<Option<Progress>>>,
    /// Dropping the sender ends the thread.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Ticker {
    pub fn start() -> Self {
        let (latest, (alive, ended)) = (Arc::<Mutex<Option<Progress>>>::default(), mpsc::channel());
        let shared = latest.clone();
        let show = move || {
            let mut line = Line::default();
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let progress = shared.lock().ok().and_then(|mut latest| latest.take());
                progress
                    .iter()
                    .for_each(|progress| line.show(&progress.words(&[])));
            }
        };
        Self {
            latest,
            thread: thread::Builder::new()
                .spawn(show)
                .ok()
                .map(|thread| (alive, thread)),
        }
    }

    pub fn set(&self, progress: Progress) {
        if let Ok(mut latest) = self.latest.lock() {
            *latest = Some(progress);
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
