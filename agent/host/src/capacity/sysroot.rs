//! Reads `proc/` and `sys/` under one directory. A file that is missing, unreadable or empty is `None`:
//! the kernel answers some reads with an error, such as the speed of a link that is down.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use plimsoll_core::capacity::CpuSet;
use plimsoll_core::{Failure, Reason};

use crate::text::MAX_TEXT_BYTES;

/// What was found at a path.
pub enum Seen {
    File(String),
    Directory,
}

pub struct Sysroot {
    base: PathBuf,
    seen: Option<RefCell<BTreeMap<String, Seen>>>,
}

impl Sysroot {
    pub fn new(base: Option<&Path>) -> Self {
        Self {
            base: base.unwrap_or(Path::new("/")).to_owned(),
            seen: None,
        }
    }

    /// One that remembers all that it finds, for a capture.
    pub fn recording(base: Option<&Path>) -> Self {
        Self {
            seen: Some(RefCell::default()),
            ..Self::new(base)
        }
    }

    pub fn into_seen(self) -> BTreeMap<String, Seen> {
        self.seen.unwrap_or_default().into_inner()
    }

    pub fn text(&self, path: &str) -> Option<String> {
        self.head(path, MAX_TEXT_BYTES)
    }

    /// Up to `limit` bytes, trimmed.
    pub fn head(&self, path: &str, limit: u64) -> Option<String> {
        let file = File::options()
            .read(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(self.base.join(path))
            .ok()?;
        let mut bytes = Vec::with_capacity(4096);
        file.take(limit).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}'));
        self.note(path, || Seen::File(text.to_owned()));
        (!text.is_empty()).then(|| text.to_owned())
    }

    pub fn number(&self, path: &str) -> Option<u64> {
        self.text(path)?.parse().ok()
    }

    pub fn cpu_list(&self, path: &str) -> Option<CpuSet> {
        self.text(path)?.parse().ok()
    }

    pub fn cpu_mask(&self, path: &str) -> Option<CpuSet> {
        CpuSet::from_mask(&self.text(path)?)
    }

    /// A link counts even if a capture left out what it points to.
    pub fn has(&self, path: &str) -> bool {
        let Ok(found) = fs::symlink_metadata(self.base.join(path)) else {
            return false;
        };
        self.note(path, || {
            if found.is_file() {
                Seen::File(String::new())
            } else {
                Seen::Directory
            }
        });
        true
    }

    /// Where a link points.
    pub fn target(&self, path: &str) -> Option<String> {
        fs::read_link(self.base.join(path))
            .ok()?
            .into_os_string()
            .into_string()
            .ok()
    }

    /// The names in a directory, sorted.
    pub fn names(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.base.join(path))
            .into_iter()
            .flatten()
            .flatten();
        let mut names: Vec<String> = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names.sort_unstable();
        names
    }

    /// The numbers of entries such as `cpu0` and `cpu1`.
    pub fn numbered(&self, path: &str, prefix: &str) -> CpuSet {
        let number = |name: &String| {
            let number = name.strip_prefix(prefix)?.parse::<u16>().ok()?;
            self.note(&format!("{path}/{name}"), || Seen::Directory);
            Some(u32::from(number))
        };
        self.names(path).iter().filter_map(number).collect()
    }

    pub fn lacks(&self, what: &str, path: &str) -> Failure {
        let message = format!(
            "found no {what} in {}; a sysroot needs that file",
            self.base.join(path).display()
        );
        Failure::new(Reason::NoInventory, message)
    }

    fn note(&self, path: &str, found: impl FnOnce() -> Seen) {
        if let Some(seen) = &self.seen {
            seen.borrow_mut().insert(path.to_owned(), found());
        }
    }
}

/// The value in the first `name: value` line with this name.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}
