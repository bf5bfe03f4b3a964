//! Keeps what hardly changes, such as a flavor, so that a refresh need not ask for it again.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const LIFETIME: Duration = Duration::from_secs(600);

/// Answers by what was asked for, each with the time of reading.
pub(super) struct Cache<T>(Mutex<HashMap<String, (Instant, T)>>);

impl<T: Clone> Cache<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// The answer, unless it is more than ten minutes old.
    pub fn get(&self, key: &str) -> Option<T> {
        let entries = self.entries();
        let (read_at, value) = entries.get(key)?;
        (read_at.elapsed() < LIFETIME).then(|| value.clone())
    }

    /// Also forgets the answers that have grown old.
    pub fn put(&self, key: &str, value: T) {
        let mut entries = self.entries();
        entries.retain(|_, (read_at, _)| read_at.elapsed() < LIFETIME);
        entries.insert(key.to_owned(), (Instant::now(), value));
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<String, (Instant, T)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
