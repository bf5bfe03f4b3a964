//! Where dockerd keeps its images: by directory, by store and by driver. It starts happily with
//! none of them in sight.
//!
//! The store is chosen as in `determineImageStoreChoice` of
//! <https://github.com/moby/moby/blob/master/daemon/image_store_choice.go>.

use std::path::Path;

use crate::machine::Files;
use crate::node::effective::Program;
use crate::node::effective::docker::{self, IMAGE_STORE_FEATURE};
use crate::node::{Finding, Version};
use crate::{Failure, Reason};

const STORAGE_DRIVERS: &str = "overlay2 overlay btrfs zfs devicemapper aufs fuse-overlayfs vfs";
/// From this release, a dockerd with no images of its own keeps them in containerd's store.
const PREFERS_CONTAINERD: Version = Version(29, 0);
/// dockerd mounts containers here, under its data root, only when it uses containerd's store.
const CONTAINERD_STORE_MOUNTS: &str = "rootfs";
/// Where the system's containerd keeps every image's layers, dockerd's among them.
const CONTAINERD_BLOBS: &str = "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256";

/// A warning if there are images on disk that dockerd would not see with these settings.
pub(in crate::node) fn hidden_images(
    files: &dyn Files,
    program: &Program,
    version: Option<Version>,
) -> Result<Option<Finding>, Failure> {
    let root = docker::data_root(program);
    let in_root = drivers_with_images(files, &root)?;
    let feature = program.settings.switch(IMAGE_STORE_FEATURE);
    let chosen = program.settings.text(&["storage-driver"]);

    if let Some(driver) = in_root.first() {
        let key = match (feature, chosen) {
            (Some(true), _) => IMAGE_STORE_FEATURE,
            (_, Some(chosen)) if !in_root.contains(&chosen) => &["storage-driver"],
            _ => return Ok(None),
        };
        return Ok(Some(hidden_by(program, key, driver, &root)));
    }

    let usual = Path::new(docker::DEFAULT_DATA_ROOT);
    if let Some(driver) = drivers_with_images(files, usual)?.first() {
        return Ok(Some(hidden_by(program, &["data-root"], driver, usual)));
    }

    let names_own_driver = chosen.is_some_and(|it| STORAGE_DRIVERS.split(' ').any(|own| own == it));
    let prefers_containerd = version >= Some(PREFERS_CONTAINERD);
    let key = match feature {
        Some(true) => return Ok(None),
        None if names_own_driver => &["storage-driver"],
        None if prefers_containerd || version.is_none() => return Ok(None),
        _ => IMAGE_STORE_FEATURE,
    };
    let has_used_containerd = files.exists(&root.join(CONTAINERD_STORE_MOUNTS))?
        || (prefers_containerd && !files.list(Path::new(CONTAINERD_BLOBS))?.is_empty());
    Ok(has_used_containerd.then(|| {
        let message = format!(
            "with this {}, dockerd does not see the images that it has in containerd's store",
            key.join(".")
        );
        images_hidden(program, key, message)
    }))
}

fn drivers_with_images(files: &dyn Files, root: &Path) -> Result<Vec<&'static str>, Failure> {
    let mut drivers = Vec::new();
    for driver in STORAGE_DRIVERS.split(' ') {
        let images = root.join(format!("image/{driver}/imagedb/content/sha256"));
        if !files.list(&images)?.is_empty() {
            drivers.push(driver);
        }
    }
    Ok(drivers)
}

fn hidden_by(program: &Program, key: &[&str], driver: &str, root: &Path) -> Finding {
    let message = format!(
        "with this {}, dockerd does not see the {driver} images in {}",
        key.join("."),
        root.display()
    );
    images_hidden(program, key, message)
}

fn images_hidden(program: &Program, key: &[&str], message: String) -> Finding {
    let fix = "move or delete them, or keep the old setting";
    Finding::warning(Reason::ImagesHidden, &program.place_of(key), message, fix)
}

/// `dockerd --validate` passes these, and the daemon then exits: see
/// <https://docs.docker.com/engine/deprecated/>.
pub(super) fn removed_storage(program: &Program, version: Option<Version>) -> Option<Finding> {
    let settings = &program.settings;
    let option = "overlay2.override_kernel_check";
    let has_option = settings
        .list(&["storage-opts"])
        .iter()
        .any(|it| it.starts_with(option));

    let (key, name, since, fix) = match settings.text(&["storage-driver"]) {
        Some(name @ ("aufs" | "overlay")) => ("storage-driver", name, 24, "use overlay2"),
        Some(name @ "devicemapper") => ("storage-driver", name, 25, "use overlay2"),
        None | Some("overlay2") if has_option => ("storage-opts", option, 24, "remove it"),
        _ => return None,
    };

    // containerd's store takes the name for that of a snapshotter, and reads no options.
    let is_own_store = settings.switch(IMAGE_STORE_FEATURE) != Some(true);
    let certain = is_own_store && version >= Some(Version(since, 0));
    let message = format!("Docker {since}.0 removed `{name}`, and exits on it");
    let finding = Finding::error(
        Reason::InvalidValue,
        &program.place_of(&[key]),
        message,
        fix,
    );
    Some(finding.error_if(certain))
}
