//! The filesystems behind the kubelet and the runtime. A directory that does not exist yet is
//! measured where it will be made.

use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use plimsoll_core::capacity::{Filesystem, Filesystems};

use super::InventoryPaths;
use super::sysroot::Sysroot;

const KUBELET_DIR: &str = "/var/lib/kubelet";
const RUNTIME_DIRS: [&str; 2] = ["/var/lib/containerd", "/var/lib/docker"];

/// Asks the running kernel. A filesystem that cannot be measured is `None`.
pub fn read(paths: InventoryPaths) -> Filesystems {
    // Without the list of mounts, only the type and the device are unknown.
    let mounts = Sysroot::new(None)
        .detail("proc/self/mountinfo")
        .unwrap_or_default();

    let kubelet_dir = paths.kubelet_dir.unwrap_or(Path::new(KUBELET_DIR));
    let runtime_dir = paths
        .runtime_dir
        .unwrap_or_else(|| usual_runtime_dir(paths.root));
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
    let (kind, device) = mount_of(&existing, mounts).unzip();

    Some(Filesystem {
        directory: directory.display().to_string(),
        size_bytes: sizes.blocks().saturating_mul(sizes.fragment_size()),
        device,
        kind,
    })
}

/// The type and source of the innermost mount that holds the path; of two at one place, the later.
/// `mounts` is in the form of `/proc/self/mountinfo`.
fn mount_of(path: &Path, mounts: &str) -> Option<(String, String)> {
    let (_, innermost) = mounts
        .lines()
        .filter_map(|line| Some((mount_point(line)?, line)))
        .filter(|(point, _)| path.starts_with(point))
        .max_by_key(|(point, _)| point.len())?;

    // A dash ends the optional fields.
    let (_, after_dash) = innermost.split_once(" - ")?;
    let mut fields = after_dash.split(' ').map(str::to_owned);
    fields.next().zip(fields.next())
}

fn mount_point(line: &str) -> Option<String> {
    Some(line.split(' ').nth(4)?.replace("\\040", " "))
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

        assert_eq!(
            mount_of(Path::new("/var/lib/kubelet"), mounts),
            Some(("xfs".into(), "/dev/md0".into()))
        );
    }
}
