//! Reads `proc/` and `sys/` under one directory. A file that is missing or empty is `None`, and one
//! that cannot be read is an error, except through [`Sysroot::detail`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::libc;
use plimsoll_core::capacity::CpuSet;
use plimsoll_core::{Failure, Reason};

use crate::text::MAX_TEXT_BYTES;

/// What was found at a path.
pub enum Seen {
    File(String),
    Directory,
}

/// The running kernel, or a capture of one. Paths are relative to it.
pub struct Sysroot {
    base: PathBuf,
    /// `None` unless it is recording.
    seen: Option<RefCell<BTreeMap<String, Seen>>>,
}

impl Sysroot {
    /// `None` is the running kernel.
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

    /// All that it has recorded, by path.
    pub fn into_seen(self) -> BTreeMap<String, Seen> {
        self.seen.unwrap_or_default().into_inner()
    }

    /// The whole file, trimmed.
    pub fn text(&self, path: &str) -> Result<Option<String>, Failure> {
        self.head(path, MAX_TEXT_BYTES)
    }

    /// A fact that the inventory can report as unknown. The kernel answers some reads with an
    /// error as a matter of course, such as the speed of a link that is down.
    pub fn detail(&self, path: &str) -> Option<String> {
        self.text(path).ok().flatten()
    }

    /// [`Self::detail`], for a number.
    pub fn detail_number(&self, path: &str) -> Option<u64> {
        self.detail(path)?.parse().ok()
    }

    /// Up to `limit` bytes, trimmed.
    pub fn head(&self, path: &str, limit: u64) -> Result<Option<String>, Failure> {
        let bytes = match read_head(&self.base.join(path), limit) {
            Ok(bytes) => bytes,
            Err(error) if means_absent(&error) => return Ok(None),
            Err(error) => return Err(self.unreadable(path, &error)),
        };

        // The device tree ends its strings with NUL.
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}'));
        self.note(path, || Seen::File(text.to_owned()));

        Ok((!text.is_empty()).then(|| text.to_owned()))
    }

    /// `None` also for anything but a decimal number from 0 up.
    pub fn number(&self, path: &str) -> Result<Option<u64>, Failure> {
        Ok(self.text(path)?.and_then(|text| text.parse().ok()))
    }

    /// From a file in the form `0-3,8`.
    pub fn cpu_list(&self, path: &str) -> Result<Option<CpuSet>, Failure> {
        Ok(self.text(path)?.and_then(|text| text.parse().ok()))
    }

    /// From a list or, where an old kernel has none, from the same CPUs as a hexadecimal mask.
    pub fn cpu_list_or_mask(&self, list: &str, mask: &str) -> Result<Option<CpuSet>, Failure> {
        match self.cpu_list(list)? {
            Some(cpus) => Ok(Some(cpus)),
            None => Ok(self.text(mask)?.and_then(|text| CpuSet::from_mask(&text))),
        }
    }

    /// A link counts even if a capture left out what it points to.
    pub fn has(&self, path: &str) -> bool {
        let Ok(found) = fs::symlink_metadata(self.base.join(path)) else {
            return false;
        };

        if found.is_file() {
            self.note(path, || Seen::File(String::new()));
        } else {
            self.note(path, || Seen::Directory);
        }
        true
    }

    /// Where a link points; `None` if it is no link.
    pub fn link_target(&self, path: &str) -> Option<String> {
        let target = fs::read_link(self.base.join(path)).ok()?;
        target.into_os_string().into_string().ok()
    }

    /// The names in a directory, sorted. A directory that is not there has none.
    pub fn names(&self, path: &str) -> Result<Vec<String>, Failure> {
        match sorted_names(&self.base.join(path)) {
            Ok(names) => Ok(names),
            Err(error) if means_absent(&error) => Ok(Vec::new()),
            Err(error) => Err(self.unreadable(path, &error)),
        }
    }

    /// The numbers of entries such as `cpu0` and `cpu1`.
    pub fn numbered(&self, path: &str, prefix: &str) -> Result<CpuSet, Failure> {
        let mut numbers = Vec::new();
        for name in self.names(path)? {
            if let Some(Ok(number)) = name.strip_prefix(prefix).map(str::parse::<u16>) {
                self.note(&format!("{path}/{name}"), || Seen::Directory);
                numbers.push(u32::from(number));
            }
        }
        Ok(numbers.into_iter().collect())
    }

    /// The error for something that every inventory needs.
    pub fn lacks(&self, what: &str, path: &str) -> Failure {
        let message = format!(
            "found no {what} in {}; a sysroot needs that file",
            self.base.join(path).display()
        );
        Failure::new(Reason::NoInventory, message)
    }

    fn unreadable(&self, path: &str, error: &io::Error) -> Failure {
        Failure::cannot(
            Reason::ReadFailed,
            "read",
            self.base.join(path).display(),
            error,
        )
    }

    fn note(&self, path: &str, found: impl FnOnce() -> Seen) {
        if let Some(seen) = &self.seen {
            seen.borrow_mut().insert(path.to_owned(), found());
        }
    }
}

fn read_head(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // A FIFO in a captured tree must not hang the read.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;

    let mut bytes = Vec::with_capacity(4096);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn sorted_names(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        names.extend(entry?.file_name().into_string().ok());
    }

    names.sort_unstable();
    Ok(names)
}

/// sysfs gives `ENODEV` for a device that is removed while its file is open.
fn means_absent(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENOTDIR | libc::ENODEV)
    )
}

/// The value in the first `name: value` line with this name.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}
