//! What must hold because plimsoll runs as root: paths stay inside, secrets stay private, and text stays text.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::support::write;
use crate::tree::Tree;

#[test]
fn a_link_is_followed_only_to_one_of_the_file_roots() {
    for main in [
        "OUT/a: {file.managed: [source: 'salt://file']}",
        "OUT/a: {file.managed: [source: 'salt://folder/secret.sls']}",
        "OUT/a: {file.recurse: [source: 'salt://folder']}",
        "OUT/a: {file.recurse: [source: 'salt://holder']}",
        "{% import_text 'file' as text %}",
        "include: [folder.secret]",
    ] {
        let tree = Tree::of(main);
        write(tree.path("elsewhere/secret.sls"), "# secret");
        write(tree.path("states/holder/plain"), "");
        symlink("../elsewhere", tree.path("states/folder")).unwrap();
        for link in ["states/file", "states/holder/file"] {
            symlink(tree.path("elsewhere/secret.sls"), tree.path(link)).unwrap();
        }
        let (code, errors) = tree.apply(&[]);
        assert!(
            code == 1 && errors.to_string().contains("leads out of the tree"),
            "{main}: {errors}"
        );
        assert_eq!(tree.apply(&["--file-root", "elsewhere"]).0, 0, "{main}");
    }
}

#[test]
fn neither_dots_nor_a_link_made_during_the_run_lead_out_of_a_file_root() {
    let tree = Tree::of(
        "swap: {cmd.run: [name: 'mv sub old && ln -s ../elsewhere sub', cwd: OUT/../states]}\n\
         late: {file.managed: [name: OUT/late, source: 'salt://sub/file']}\n\
         dots: {file.managed: [name: OUT/dots, source: 'salt://../elsewhere/file']}\n\
         all: {file.recurse: [name: OUT/all, source: 'salt://../elsewhere']}\n",
    );
    ["states/sub/file", "elsewhere/file"]
        .iter()
        .for_each(|path| write(tree.path(path), path));
    let (_, states) = tree.apply(&[]);
    assert!(
        states["swap"]["result"] == true && states["late"]["reason"] == "ReadFailed",
        "{states:#}"
    );
    assert_eq!(fs::read_dir(tree.path("out")).unwrap().count(), 0);
}

#[test]
fn no_state_follows_a_link_out_of_an_offline_root() {
    let tree = Tree::of(
        "/away/new: {file.managed: [contents: x, makedirs: True]}\n/away/file: file.absent\n\
         /up/file: {file.append: [text: x, makedirs: True]}\n/copy: {file.copy: [source: /away/file]}\n\
         /away: {file.directory: [clean: True, follow_symlinks: True]}\n",
    );
    write(tree.path("out/file"), "theirs");
    write(tree.path("root/etc/hostname"), "");
    symlink(tree.path("out"), tree.path("root/away"))
        .and_then(|()| symlink("../out", tree.path("root/up")))
        .unwrap();
    tree.apply(&["--root", "root"]);
    assert_eq!(
        (
            tree.read("out/file").as_str(),
            fs::read_dir(tree.path("out")).unwrap().count()
        ),
        ("theirs", 1)
    );
    assert_eq!(
        (
            tree.read("root/out/file").as_str(),
            tree.path("root/copy").exists()
        ),
        ("x\n", false)
    );
}

#[test]
fn a_link_that_an_archive_redirects_takes_no_change_of_mode_with_it() {
    let tree =
        Tree::of("OUT/x: {archive.extracted: [source: 'salt://a.tar', enforce_toplevel: False]}");
    write(tree.path("out/victim/sub/file"), "");
    let script = "mkdir -p one/real/sub two && ln -s real one/a && ln -s ../victim two/a && chmod 777 one/real/sub && \
        tar -C one --no-recursion -cf states/a.tar real a a/sub && tar -C two -rf states/a.tar a";
    assert!(
        std::process::Command::new("sh")
            .args(["-c", script])
            .current_dir(tree.path(""))
            .status()
            .unwrap()
            .success()
    );
    let mode = |path| fs::metadata(tree.path(path)).unwrap().mode() & 0o777;
    let before = mode("out/victim/sub");
    assert_eq!(
        (
            tree.apply(&[]).0,
            mode("out/victim/sub"),
            mode("out/x/real/sub")
        ),
        (0, before, 0o777)
    );
}

#[test]
fn every_copy_of_a_secret_is_private() {
    let tree = Tree::of(
        "a: {file.managed: [name: OUT/d/key, contents: two, backup: minion, check_cmd: 'stat -c %a >OUT/checked']}\n\
         b: {file.replace: [name: OUT/d/key, pattern: two, repl: three]}\n",
    );
    write(tree.path("out/d/key"), "one");
    fs::set_permissions(
        tree.path("out/d/key"),
        std::os::unix::fs::PermissionsExt::from_mode(0o600),
    )
    .unwrap();
    assert_eq!(tree.apply_after("umask 0").0, Some(0));
    let backup = format!(
        "state/backups{}",
        tree.path("out/d/key").canonicalize().unwrap().display()
    );
    assert_eq!(
        (
            tree.read(&backup).as_str(),
            tree.read("out/checked").as_str()
        ),
        ("one", "700\n")
    );
    for path in [
        "out/d/key",
        "out/d/key.bak",
        "state",
        "state/backups",
        &backup,
    ] {
        assert_eq!(
            fs::metadata(tree.path(path)).unwrap().mode() & 0o077,
            0,
            "{path}"
        );
    }
}

#[test]
fn no_name_or_value_adds_a_line_to_a_system_file_or_drives_the_terminal() {
    let tree = Tree::of(
        r##"
a.b: {sysctl.present: [value: "1\nkernel.core_pattern = |/x"]}
"a.b = 1\nc.d": {sysctl.present: [value: 1]}
"overlay\nevil": {kmod.present: [persist: True]}
"a;b": service.masked
apt: {pkgrepo.managed: [name: deb http://example.org a b, dist: "a\ndeb http://example.net c"]}
dnf: {pkgrepo.managed: ["x\n[other]\nbaseurl": y]}
"/mnt/a b": {mount.mounted: [device: "#dev\n/x", fstype: ext4, opts: "rw 0 0"]}
"\e[2J": test.fail_without_changes
"##,
    );
    let (_, states) = tree.apply(&["--root", "root"]);
    assert_eq!(
        states
            .as_object()
            .unwrap()
            .values()
            .filter(|state| state["result"] == false)
            .count(),
        7,
        "{states:#}"
    );
    assert_eq!(fs::read_dir(tree.path("root/etc")).unwrap().count(), 1);
    assert_eq!(
        tree.read("root/etc/fstab"),
        "\\043dev\\012/x\t/mnt/a\\040b\text4\trw\\0400\\0400\t0\t0\n"
    );
    let table = tree
        .command(&["apply", "main", "--root", "root"])
        .output()
        .unwrap();
    assert!(![table.stdout, table.stderr].concat().contains(&0x1b));
}
