//! The filesystems behind the kubelet and the runtime. A directory that does not exist yet is measured
//! where it will be made.

use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use plimsoll_core::capacity::{Filesystem, Filesystems};

use super::Places;
use super::sysroot::Sysroot;

const KUBELET_DIR: &str = "/var/lib/kubelet";
const RUNTIME_DIRS: [&str; 2] = ["/var/lib/containerd", "/var/lib/docker"];

pub fn read(places: Places) -> Filesystems {
    let mounts = Sysroot::new(None)
        .text("proc/self/mountinfo")
        .unwrap_or_default();
    let usual = || {
        RUNTIME_DIRS
            .map(Path::new)
            .into_iter()
            .find(|directory| under_root(places.root, directory).exists())
    };
    let runtime_dir = places
        .runtime_dir
        .or_else(usual)
        .unwrap_or(Path::new(RUNTIME_DIRS[0]));
    Filesystems {
        kubelet: behind(
            places,
            places.kubelet_dir.unwrap_or(Path::new(KUBELET_DIR)),
            &mounts,
        ),
        runtime: behind(places, runtime_dir, &mounts),
    }
}

pub fn used_bytes(root: Option<&Path>, filesystem: &Filesystem) -> Option<u64> {
    let sizes = statvfs(&nearest_existing(root, Path::new(&filesystem.directory))?).ok()?;
    Some(
        sizes
            .blocks()
            .saturating_sub(sizes.blocks_free())
            .saturating_mul(sizes.fragment_size()),
    )
}

fn nearest_existing(root: Option<&Path>, directory: &Path) -> Option<PathBuf> {
    std::path::absolute(under_root(root, directory))
        .ok()?
        .ancestors()
        .find_map(|path| path.canonicalize().ok())
}

fn under_root(root: Option<&Path>, directory: &Path) -> PathBuf {
    root.unwrap_or(Path::new("/"))
        .join(directory.strip_prefix("/").unwrap_or(directory))
}

fn behind(places: Places, directory: &Path, mounts: &str) -> Option<Filesystem> {
    let existing = nearest_existing(places.root, directory)?;
    let sizes = statvfs(&existing).ok()?;
    let (kind, device) = mount_of(&existing, mounts).unzip();
    let size_bytes = sizes.blocks().saturating_mul(sizes.fragment_size());
    Some(Filesystem {
        directory: directory.display().to_string(),
        size_bytes,
        device,
        kind,
    })
}

/// The type and source of the innermost mount that holds the path; of two at one place, the later.
fn mount_of(path: &Path, mounts: &str) -> Option<(String, String)> {
    let holding = mounts.lines().filter_map(|mount| {
        let point = mount.split(' ').nth(4)?.replace("\\040", " ");
        path.starts_with(&point).then_some((point.len(), mount))
    });
    let (_, mount) = holding.max_by_key(|(length, _)| *length)?;
    let mut fields = mount.split_once(" - ")?.1.split(' ').map(str::to_owned);
    fields.next().zip(fields.next())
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
