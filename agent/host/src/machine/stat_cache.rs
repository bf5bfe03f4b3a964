//! Remembers what is known about large files, so that an unchanged one is never read again.
//!
//! A fact holds while the file's device, inode, size, mtime and ctime are as recorded. A file that
//! changed within the clock's last tick could change again and keep all five, so nothing is recorded
//! about it. Losing the record costs only time.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::state::StateDir;

const RECORD: &str = "stamps";
/// Smaller files are quicker to read than to remember.
pub(super) const LARGE_BYTES: u64 = 256 << 10;
const MAX_FILES: usize = 4096;
/// Twice the longest tick of the kernel's clock.
pub(super) const TICK: Duration = Duration::from_millis(20);
/// For file systems that keep whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// By path: the stamp, and the facts by their topic.
type Known = BTreeMap<String, (String, BTreeMap<String, String>)>;

pub(super) struct Stamps {
    state: StateDir,
    known: OnceCell<RefCell<Known>>,
    changed: Cell<bool>,
}

pub(super) fn stamp(file: &Metadata) -> String {
    let (modified, changed) = (
        (file.mtime(), file.mtime_nsec()),
        (file.ctime(), file.ctime_nsec()),
    );
    format!(
        "{} {} {} {}.{} {}.{}",
        file.dev(),
        file.ino(),
        file.len(),
        modified.0,
        modified.1,
        changed.0,
        changed.1
    )
}

/// Whether any change from now on must give the file another stamp. Ask before reading it.
pub(super) fn is_settled(file: &Metadata, now: SystemTime) -> bool {
    let changed = UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    let tick = if file.ctime_nsec() == 0 {
        COARSE_TICK
    } else {
        TICK
    };
    now.duration_since(changed).is_ok_and(|age| age > tick)
}

impl Stamps {
    pub fn new(state: StateDir) -> Self {
        Self {
            state,
            known: OnceCell::new(),
            changed: Cell::new(false),
        }
    }

    fn known(&self) -> &RefCell<Known> {
        self.known.get_or_init(|| {
            RefCell::new(self.state.load(RECORD).ok().flatten().unwrap_or_default())
        })
    }

    pub fn recall(&self, path: &Path, file: &Metadata, topic: &str) -> Option<String> {
        let known = (file.len() >= LARGE_BYTES).then(|| self.known().borrow())?;
        known
            .get(path.to_str()?)
            .filter(|(recorded, _)| *recorded == stamp(file))?
            .1
            .get(topic)
            .cloned()
    }

    pub fn learn(&self, path: &Path, file: &Metadata, topic: &str, fact: &str) {
        let Some(path) = path.to_str().filter(|_| file.len() >= LARGE_BYTES) else {
            return;
        };
        let mut known = self.known().borrow_mut();
        let mut facts = known
            .remove(path)
            .filter(|(recorded, _)| *recorded == stamp(file))
            .unwrap_or_default()
            .1;
        facts.insert(topic.to_owned(), fact.to_owned());
        if known.len() < MAX_FILES {
            known.insert(path.to_owned(), (stamp(file), facts));
            self.changed.set(true);
        }
    }

    pub fn save(&self) {
        if !self.changed.take() {
            return;
        }
        let mut known = self.known().borrow_mut();
        known.retain(|path, _| Path::new(path).exists());
        if let Err(failure) = self.state.save(RECORD, &*known) {
            tracing::warn!("{failure}; large files will be read again");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_behind_a_file_trusts_nothing_about_it() {
        let (file, hour) = (
            tempfile::tempfile().unwrap().metadata().unwrap(),
            Duration::from_secs(3600),
        );
        assert!(!is_settled(&file, UNIX_EPOCH) && !is_settled(&file, SystemTime::now() - hour));
        assert!(is_settled(&file, SystemTime::now() + hour));
    }
}
