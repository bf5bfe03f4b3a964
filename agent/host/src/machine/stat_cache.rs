//! Remembers what is known about large files, so that an unchanged one is never read again.
//!
//! A fact holds while the file's stamp is as recorded: its device, inode, size, mtime and ctime. A
//! file that changed within the clock's last tick could change again and keep all five, so nothing
//! is recorded about it. Losing the record costs only time.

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

/// What is known of one file, by topic.
type Facts = BTreeMap<String, String>;
/// By path: the file's stamp, and the facts that hold while it has that stamp.
type CachedFiles = BTreeMap<String, (String, Facts)>;

pub(super) struct StatCache {
    state: StateDir,
    /// Loaded when the first large file is met.
    files: OnceCell<RefCell<CachedFiles>>,
    is_dirty: Cell<bool>,
}

/// What changes whenever the file does, as text.
pub(super) fn stamp(file: &Metadata) -> String {
    format!(
        "{} {} {} {}.{} {}.{}",
        file.dev(),
        file.ino(),
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec()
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

impl StatCache {
    pub fn new(state: StateDir) -> Self {
        Self {
            state,
            files: OnceCell::new(),
            is_dirty: Cell::new(false),
        }
    }

    /// The fact on this topic, if the file has not changed since it was learnt.
    pub fn get(&self, path: &Path, file: &Metadata, topic: &str) -> Option<String> {
        let key = key_of(path, file)?;
        let files = self.files().borrow();

        let (recorded, facts) = files.get(key)?;
        if *recorded != stamp(file) {
            return None;
        }
        facts.get(topic).cloned()
    }

    /// Does nothing for a small file, or once the cache is full.
    pub fn insert(&self, path: &Path, file: &Metadata, topic: &str, fact: &str) {
        let Some(key) = key_of(path, file) else {
            return;
        };
        let mut files = self.files().borrow_mut();

        let current = stamp(file);
        let mut facts = match files.remove(key) {
            Some((recorded, facts)) if recorded == current => facts,
            _ => Facts::new(),
        };
        facts.insert(topic.to_owned(), fact.to_owned());

        if files.len() < MAX_FILES {
            files.insert(key.to_owned(), (current, facts));
            self.is_dirty.set(true);
        }
    }

    /// Writes the record if anything was learnt, without the files that are gone.
    pub fn save(&self) {
        if !self.is_dirty.take() {
            return;
        }

        let mut files = self.files().borrow_mut();
        files.retain(|path, _| Path::new(path).exists());
        if let Err(failure) = self.state.save(RECORD, &*files) {
            tracing::warn!("{failure}; large files will be read again");
        }
    }

    fn files(&self) -> &RefCell<CachedFiles> {
        self.files.get_or_init(|| match self.state.load(RECORD) {
            Ok(Some(files)) => RefCell::new(files),
            // An empty cache claims nothing: every file is read.
            Ok(None) | Err(_) => RefCell::default(),
        })
    }
}

/// `None` for a file that is not worth remembering.
fn key_of<'a>(path: &'a Path, file: &Metadata) -> Option<&'a str> {
    path.to_str().filter(|_| file.len() >= LARGE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_behind_a_file_trusts_nothing_about_it() {
        let file = tempfile::tempfile().unwrap().metadata().unwrap();
        let hour = Duration::from_secs(3600);

        assert!(!is_settled(&file, UNIX_EPOCH));
        assert!(!is_settled(&file, SystemTime::now() - hour));
        assert!(is_settled(&file, SystemTime::now() + hour));
    }
}
