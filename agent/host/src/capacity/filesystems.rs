//! The filesystems behind the kubelet and the runtime. A directory that does not exist yet is
//! measured where it will be made.

use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use plimsoll_core::capacity::{Filesystem, Filesystems, UnwritableFilesystem};

use super::InventoryPaths;
use super::sysroot::Sysroot;

const KUBELET_DIR: &str = "/var/lib/kubelet";
const RUNTIME_DIRS: [&str; 2] = ["/var/lib/containerd", "/var/lib/docker"];
/// From Linux 6.15, ext4 shows the last two after an error.
const NO_WRITES: [&str; 3] = ["ro", "emergency_ro", "shutdown"];

/// A filesystem that the kubelet or the runtime writes to.
pub struct Place {
    pub directory: String,
    pub device: String,
    pub is_read_only: bool,
}

struct Mount<'a> {
    point: String,
    kind: &'a str,
    source: &'a str,
    is_read_only: bool,
}

/// Asks the running kernel. A filesystem that cannot be measured is `None`.
pub fn read(paths: InventoryPaths) -> Filesystems {
    let mounts = mount_table(None);
    let [kubelet_dir, runtime_dir] = directories(paths, paths.root);

    Filesystems {
        kubelet: filesystem_behind(paths.root, kubelet_dir, &mounts),
        runtime: filesystem_behind(paths.root, runtime_dir, &mounts),
    }
}

/// How much of the filesystem is in use now.
pub fn used_bytes(root: Option<&Path>, filesystem: &Filesystem) -> Option<u64> {
    let existing = nearest_existing(root, Path::new(&filesystem.directory))?;
    let sizes = statvfs(&existing).ok()?;

    let used_blocks = sizes.blocks().saturating_sub(sizes.blocks_free());
    Some(used_blocks.saturating_mul(sizes.fragment_size()))
}

/// The first that exists, else containerd's.
fn usual_runtime_dir(root: Option<&Path>) -> &'static Path {
    let existing = RUNTIME_DIRS
        .into_iter()
        .find(|directory| under_root(root, Path::new(directory)).exists());
    Path::new(existing.unwrap_or(RUNTIME_DIRS[0]))
}

fn nearest_existing(root: Option<&Path>, directory: &Path) -> Option<PathBuf> {
    let absolute = std::path::absolute(under_root(root, directory)).ok()?;
    absolute
        .ancestors()
        .find_map(|path| path.canonicalize().ok())
}

fn under_root(root: Option<&Path>, directory: &Path) -> PathBuf {
    let relative = directory.strip_prefix("/").unwrap_or(directory);
    root.unwrap_or(Path::new("/")).join(relative)
}

/// Its size counts every block, those kept for root too, as cAdvisor's does:
/// <https://github.com/google/cadvisor/blob/v0.52.1/fs/fs.go#L742>
fn filesystem_behind(root: Option<&Path>, directory: &Path, mounts: &str) -> Option<Filesystem> {
    let existing = nearest_existing(root, directory)?;
    let sizes = statvfs(&existing).ok()?;
    let mount = mount_of(&existing, mounts);

    Some(Filesystem {
        directory: directory.display().to_string(),
        size_bytes: sizes.blocks().saturating_mul(sizes.fragment_size()),
        device: mount.as_ref().map(|it| it.source.into()),
        kind: mount.map(|it| it.kind.into()),
    })
}

/// Those of the kubelet and the runtime, each once. None is known of an offline root.
pub fn places(paths: InventoryPaths) -> Vec<Place> {
    if paths.root.is_some() && paths.sysroot.is_none() {
        return Vec::new();
    }
    let mounts = mount_table(paths.sysroot);

    let mut places: Vec<Place> = Vec::new();
    for directory in directories(paths, paths.sysroot) {
        let resolved = match paths.sysroot {
            None => directory.canonicalize().ok(),
            Some(_) => None,
        };
        let Some(mount) = mount_of(resolved.as_deref().unwrap_or(directory), &mounts) else {
            continue;
        };

        let device = mount.source.rsplit('/').next().unwrap_or_default();
        if !places
            .iter()
            .any(|it| it.device == device && it.is_read_only == mount.is_read_only)
        {
            places.push(Place {
                directory: directory.display().to_string(),
                device: device.into(),
                is_read_only: mount.is_read_only,
            });
        }
    }
    places
}

/// Those of [`places`] that the kernel lists as taking no write.
pub fn read_only(paths: InventoryPaths) -> Vec<UnwritableFilesystem> {
    let places = places(paths).into_iter().filter(|it| it.is_read_only);
    let unwritable = places.map(|place| UnwritableFilesystem {
        device: place.device,
        directory: place.directory,
        why: "is mounted read-only".into(),
    });
    unwritable.collect()
}

/// Whether the running kernel lists the filesystem of this path as taking no write.
pub fn is_on_read_only_mount(path: &Path) -> bool {
    let existing = nearest_existing(None, path).unwrap_or_else(|| path.into());
    mount_of(&existing, &mount_table(None)).is_some_and(|mount| mount.is_read_only)
}

/// The kubelet's, and the runtime's as it is found under `root`.
fn directories<'a>(paths: InventoryPaths<'a>, root: Option<&Path>) -> [&'a Path; 2] {
    [
        paths.kubelet_dir.unwrap_or(Path::new(KUBELET_DIR)),
        paths.runtime_dir.unwrap_or_else(|| usual_runtime_dir(root)),
    ]
}

/// Without it, only what a filesystem's mount says is unknown.
fn mount_table(sysroot: Option<&Path>) -> String {
    let sysroot = Sysroot::new(sysroot);
    let table = sysroot.detail("proc/self/mountinfo");
    table
        .or_else(|| sysroot.detail("proc/mounts"))
        .unwrap_or_default()
}

/// The innermost mount that holds the path; of two at one place, the later.
fn mount_of<'a>(path: &Path, mounts: &'a str) -> Option<Mount<'a>> {
    let all = mounts.lines().filter_map(Mount::parse);
    all.filter(|mount| path.starts_with(&mount.point))
        .max_by_key(|mount| mount.point.len())
}

impl<'a> Mount<'a> {
    /// From a line of `/proc/self/mountinfo`, in which a dash ends the optional fields, or else of
    /// `/proc/mounts`.
    fn parse(line: &'a str) -> Option<Self> {
        let fields: Vec<&str> = line.split(' ').collect();
        let (point, kind, source, options) = match fields[..] {
            [_, _, _, _, point, own, .., "-", kind, source, shared] => {
                (point, kind, source, [own, shared])
            }
            [source, point, kind, options, _, _] => (point, kind, source, [options, ""]),
            _ => return None,
        };

        let mut options = options.iter().flat_map(|list| list.split(','));
        Some(Self {
            point: point.replace("\\040", " "),
            kind,
            source,
            is_read_only: options.any(|it| NO_WRITES.contains(&it)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_and_latest_mount_holds_a_path() {
        let mounts = "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
            2 1 8:2 / /var/lib rw - ext4 /dev/sda2 rw\n\
            3 2 9:0 / /var/lib rw shared:2 master:1 - xfs /dev/md0 rw\n\
            4 3 0:9 / /var/lib/kube rw - tmpfs tmpfs rw";

        let mount = mount_of(Path::new("/var/lib/kubelet"), mounts).unwrap();
        assert_eq!((mount.kind, mount.source), ("xfs", "/dev/md0"));
    }
}
