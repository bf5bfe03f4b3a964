//! Hints that a file or a unit needs another look. It watches directories, because editors and
//! package managers replace a file rather than write to it. It costs nothing while nothing happens.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::{Path, PathBuf};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use tokio::io::unix::AsyncFd;

const EVENTS: AddWatchFlags = AddWatchFlags::IN_ATTRIB
    .union(AddWatchFlags::IN_CLOSE_WRITE)
    .union(AddWatchFlags::IN_CREATE)
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_MOVE)
    .union(AddWatchFlags::IN_MOVE_SELF)
    .union(AddWatchFlags::IN_ONLYDIR);
/// So that a busy directory cannot keep the agent from its other work.
const MAX_READS_AT_ONCE: usize = 64;

/// What a change to a watched path is a hint about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A file's path or a unit's name.
    Managed(String),
    PauseRecord,
}

pub struct Watcher {
    /// `None` if the kernel gave none.
    inotify: Option<AsyncFd<Descriptor>>,
    /// For each directory, the names in it that matter.
    watched: BTreeMap<WatchDescriptor, BTreeSet<(OsString, Subject)>>,
}

struct Descriptor(Inotify);

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Descriptor {
    #[expect(
        unsafe_code,
        reason = "tokio has no safe way to wait on a descriptor of this kind"
    )]
    fn open() -> std::io::Result<AsyncFd<Self>> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        // SAFETY: `Inotify` owns its descriptor, and is neither closed nor replaced until the
        // `AsyncFd` is dropped.
        Ok(unsafe { AsyncFd::register(Self(inotify)) }?)
    }
}

/// systemd keeps this link for as long as a unit runs.
pub fn link_of_unit(unit: &str) -> PathBuf {
    format!("/run/systemd/units/invocation:{unit}").into()
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = Descriptor::open();
        if let Err(error) = &inotify {
            tracing::warn!("cannot watch files, so only the routine pass finds drift: {error}");
        }
        Self {
            inotify: inotify.ok(),
            watched: BTreeMap::new(),
        }
    }

    /// Replaces what is watched, and says whether any of it is new.
    pub fn watch(&mut self, wanted: Vec<(PathBuf, Subject)>) -> bool {
        let Some(Descriptor(inotify)) = self.inotify.as_ref().map(AsyncFd::get_ref) else {
            return false;
        };
        let before = std::mem::take(&mut self.watched);
        let mut has_new = false;
        let mut missed = 0;

        for (path, subject) in wanted {
            let Some((directory, name)) = watch_nearest(inotify, &path) else {
                missed += 1;
                continue;
            };
            let entry = (name, subject);
            has_new |= !before
                .get(&directory)
                .is_some_and(|entries| entries.contains(&entry));
            self.watched.entry(directory).or_default().insert(entry);
        }

        for directory in before.into_keys() {
            if !self.watched.contains_key(&directory) {
                let _ = inotify.rm_watch(directory);
            }
        }
        if missed > 0 {
            tracing::warn!("cannot watch {missed} paths; raise fs.inotify.max_user_watches");
        }
        has_new
    }

    /// Waits for events. It may give nothing: most events in a directory are about other files.
    pub async fn next(&self) -> BTreeSet<Subject> {
        let Some(inotify) = &self.inotify else {
            return std::future::pending().await;
        };
        let Ok(mut ready) = inotify.readable().await else {
            return std::future::pending().await;
        };

        let mut subjects = BTreeSet::new();
        if self.read_into(&mut subjects) {
            ready.clear_ready();
        }
        subjects
    }

    /// The events that have already arrived.
    pub fn queued(&self) -> BTreeSet<Subject> {
        let mut subjects = BTreeSet::new();
        self.read_into(&mut subjects);
        subjects
    }

    /// Says whether it emptied the queue.
    fn read_into(&self, subjects: &mut BTreeSet<Subject>) -> bool {
        let Some(Descriptor(inotify)) = self.inotify.as_ref().map(AsyncFd::get_ref) else {
            return true;
        };

        for _ in 0..MAX_READS_AT_ONCE {
            let Ok(events) = inotify.read_events() else {
                return true;
            };
            for event in &events {
                self.add_subjects_of(event, subjects);
            }
        }
        false
    }

    fn add_subjects_of(&self, event: &InotifyEvent, subjects: &mut BTreeSet<Subject>) {
        // Events were lost, so anything may have changed.
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            subjects.extend(
                self.watched
                    .values()
                    .flatten()
                    .map(|(_, subject)| subject.clone()),
            );
        }

        let is_directory_gone = event
            .mask
            .intersects(AddWatchFlags::IN_MOVE_SELF | AddWatchFlags::IN_IGNORED);
        for (name, subject) in self.watched.get(&event.wd).into_iter().flatten() {
            if is_directory_gone || Some(name) == event.name.as_ref() {
                subjects.insert(subject.clone());
            }
        }
    }
}

/// The deepest directory above the path that exists, and the name in it that leads to the path.
fn watch_nearest(inotify: &Inotify, path: &Path) -> Option<(WatchDescriptor, OsString)> {
    for entry in std::path::absolute(path).ok()?.ancestors() {
        match inotify.add_watch(entry.parent()?, EVENTS) {
            Ok(directory) => return Some((directory, entry.file_name()?.to_owned())),
            Err(nix::Error::ENOENT | nix::Error::ENOTDIR) => {}
            Err(_) => return None,
        }
    }
    None
}
