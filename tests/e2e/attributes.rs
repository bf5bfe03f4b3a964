//! A file that is replaced keeps its ACL, its SELinux label and its other extended attributes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

use crate::support::{assert_contains, json_exiting, plimsoll, read, write};
use crate::tree::Tree;

const ACL: &str = "system.posix_acl_access";

/// `u::rw,u:1234:r,g::-,m::MASK,o::-`, as the kernel stores it.
fn acl_for_one_reader(mask: u32) -> Vec<u8> {
    let nobody = u32::MAX;
    let mut words = vec![2];
    for (tag, rights, id) in [
        (1, 6, nobody),
        (2, 4, 1234),
        (4, 0, nobody),
        (16, mask, nobody),
        (32, 0, nobody),
    ] {
        words.extend([tag | rights << 16, id]);
    }
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn set(path: &Path, name: &str, value: &[u8]) {
    setxattr(path, name, value, XattrFlags::empty()).unwrap();
}

fn get(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    match getxattr(path, name, &mut value) {
        Err(Errno::NODATA) => None,
        length => Some(value[..length.unwrap()].to_vec()),
    }
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

#[test]
fn the_profile_s_edit_keeps_them_all() {
    let root = tempfile::tempdir().unwrap();
    let config = root.path().join("etc/containerd/config.toml");
    write(&config, "version = 2\n");

    let mut kept = vec![
        (ACL, acl_for_one_reader(4)),
        ("user.note", b"kept".to_vec()),
    ];
    // Where SELinux is off, only root may write a label.
    if nix::unistd::geteuid().is_root() {
        kept.push((
            "security.selinux",
            b"system_u:object_r:container_config_t:s0\0".to_vec(),
        ));
    }
    for (name, value) in &kept {
        set(&config, name, value);
    }

    json_exiting(0, plimsoll().args(["apply", "--root"]).arg(root.path()));

    assert_contains(read(&config), "SystemdCgroup");
    assert_eq!(mode(&config), 0o640);
    for (name, value) in kept {
        assert_eq!(get(&config, name), Some(value), "{name}");
    }
}

#[test]
fn an_edit_s_backup_is_open_to_the_same_people() {
    let tree = Tree::of("OUT/a: {file.replace: [pattern: old, repl: new]}");
    tree.write("out/a", "old");
    set(&tree.path("out/a"), ACL, &acl_for_one_reader(4));

    tree.apply_exiting(0, &[]);

    for (name, text) in [("out/a", "new"), ("out/a.bak", "old")] {
        assert_eq!(tree.read(name), text);
        assert_eq!(get(&tree.path(name), ACL), Some(acl_for_one_reader(4)));
    }
}

#[test]
fn a_mode_that_is_given_narrows_the_acl_as_chmod_does() {
    let tree = Tree::of("OUT/a: {file.managed: [contents: new, mode: 600]}");
    tree.write("out/a", "old");
    set(&tree.path("out/a"), ACL, &acl_for_one_reader(4));

    tree.apply_exiting(0, &[]);

    assert_eq!(get(&tree.path("out/a"), ACL), Some(acl_for_one_reader(0)));
}

#[test]
fn only_a_new_file_takes_its_directory_s_default_acl() {
    let tree = Tree::of("a: {file.managed: [contents: new, names: [OUT/old, OUT/new]]}");
    tree.write("out/old", "old");
    set(
        &tree.path("out"),
        "system.posix_acl_default",
        &acl_for_one_reader(4),
    );

    tree.apply_exiting(0, &[]);

    assert_eq!(get(&tree.path("out/old"), ACL), None);
    assert!(get(&tree.path("out/new"), ACL).is_some());
}
