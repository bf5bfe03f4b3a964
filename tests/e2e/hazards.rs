//! What must hold because plimsoll runs as root: paths stay inside, secrets stay private, and text
//! stays text.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use crate::support::{assert_contains, assert_lacks, shell, text};
use crate::tree::{Tree, ids_where};

fn mode(tree: &Tree, path: &str) -> u32 {
    fs::metadata(tree.path(path)).unwrap().mode() & 0o7777
}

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
        tree.write("elsewhere/secret.sls", "# secret");
        tree.write("states/holder/plain", "");
        symlink("../elsewhere", tree.path("states/folder")).unwrap();
        for link in ["states/file", "states/holder/file"] {
            symlink(tree.path("elsewhere/secret.sls"), tree.path(link)).unwrap();
        }

        let (exit, errors) = tree.apply(&[]);
        assert_eq!(exit, 1, "{main}: {errors}");
        assert_contains(errors, "leads out of the tree");

        let (exit, _) = tree.apply(&["--file-root", "elsewhere"]);
        assert_eq!(exit, 0, "{main}");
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
    tree.write("states/sub/file", "inside");
    tree.write("elsewhere/file", "outside");

    let (_, states) = tree.apply(&[]);

    assert_eq!(states["swap"]["result"], true, "{states:#}");
    assert_eq!(states["late"]["reason"], "ReadFailed", "{states:#}");
    assert_eq!(tree.count_entries("out"), 0);
}

#[test]
fn no_state_follows_a_link_out_of_an_offline_root() {
    let tree = Tree::of(
        "/away/new: {file.managed: [contents: x, makedirs: True]}\n\
         /away/file: file.absent\n\
         /up/file: {file.append: [text: x, makedirs: True]}\n\
         /copy: {file.copy: [source: /away/file]}\n\
         /away: {file.directory: [clean: True, follow_symlinks: True]}\n",
    );
    tree.write("out/file", "theirs");
    tree.write("root/etc/hostname", "");
    symlink(tree.path("out"), tree.path("root/away")).unwrap();
    symlink("../out", tree.path("root/up")).unwrap();

    tree.apply(&["--root", "root"]);

    assert_eq!(tree.read("out/file"), "theirs");
    assert_eq!(tree.count_entries("out"), 1);
    assert_eq!(tree.read("root/out/file"), "x\n");
    assert!(!tree.path("root/copy").exists());
}

#[test]
fn no_member_of_an_archive_lands_outside_its_destination() {
    let tree = Tree::of(
        "
{% for name in ['dots', 'link'] %}
{{ name }}:
  archive.extracted:
    - name: OUT/{{ name }}
    - source: 'salt://{{ name }}.tar'
    - enforce_toplevel: False
{% endfor %}",
    );
    tree.write("make/escaped", "x");
    shell(
        tree.path("make"),
        "ln -s .. up &&
         tar -cPf ../states/dots.tar --transform 's,^,../,' escaped &&
         tar -cPf ../states/link.tar --transform 's,^esc,up/esc,' up escaped",
    );

    let (_, states) = tree.apply(&[]);

    for id in ["dots", "link"] {
        assert_contains(text(&states[id]["comment"]), "out of the destination");
    }
    assert!(!tree.path("out/escaped").exists());
}

#[test]
fn a_link_that_an_archive_redirects_takes_no_change_of_mode_with_it() {
    let tree =
        Tree::of("OUT/x: {archive.extracted: [source: 'salt://a.tar', enforce_toplevel: False]}");
    tree.write("out/victim/sub/file", "");
    let before = mode(&tree, "out/victim/sub");

    // The link `a` leads to `real` while `a/sub` is extracted, and to the victim afterwards.
    shell(
        tree.path(""),
        "mkdir -p one/real/sub two &&
         ln -s real one/a &&
         ln -s ../victim two/a &&
         chmod 777 one/real/sub &&
         tar -C one --no-recursion -cf states/a.tar real a a/sub &&
         tar -C two -rf states/a.tar a",
    );
    tree.apply_exiting(0, &[]);

    assert_eq!(mode(&tree, "out/victim/sub"), before);
    assert_eq!(mode(&tree, "out/x/real/sub") & 0o777, 0o777);
}

#[test]
fn an_empty_variable_does_not_make_a_state_clean_the_whole_machine() {
    for state in [
        "file.directory: [name: '{{ top }}/', clean: true]",
        "file.directory: [name: '/etc/{{ top }}/..', recurse: [mode], mode: 700, file_mode: 600]",
        "file.recurse: [name: '{{ top }}/', source: 'salt://files', clean: true]",
    ] {
        let tree = Tree::of(&format!("{{% set top = '' %}}it: {{{state}}}"));
        tree.write("states/files/new", "");
        tree.write("root/etc/kept", "");
        let before = mode(&tree, "root/etc/kept");

        let states = tree.apply_exiting(2, &["--root", "root"]);

        assert_contains(states, "it is the whole machine");
        assert_eq!(mode(&tree, "root/etc/kept"), before);
    }
}

#[test]
fn every_copy_of_a_secret_is_private() {
    let tree = Tree::of(
        "
a:
  file.managed:
    - name: OUT/d/key
    - contents: two
    - backup: minion
    - check_cmd: 'stat -c %a >OUT/checked'
b: {file.replace: [name: OUT/d/key, pattern: two, repl: three]}
",
    );
    tree.write("out/d/key", "one");
    let key = tree.path("out/d/key").canonicalize().unwrap();
    fs::set_permissions(&key, Permissions::from_mode(0o600)).unwrap();

    let (exit, _) = tree.apply_under("umask 0");

    let backup = format!("state/backups{}", key.display());
    assert_eq!(exit, Some(0));
    assert_eq!(tree.read(&backup), "one");
    assert_eq!(tree.read("out/checked"), "700\n");
    for path in [
        "out/d/key",
        "out/d/key.bak",
        "state",
        "state/backups",
        &backup,
    ] {
        assert_eq!(mode(&tree, path) & 0o077, 0, "{path}");
    }
}

#[test]
fn the_contents_of_private_files_stay_out_of_reports() {
    let tree = Tree::of(
        "a: {file.managed: [name: OUT/a, contents_pillar: token]}\n\
         b: {file.managed: [name: OUT/b, contents: '{{ pillar.token }}', mode: 600]}\n\
         c: {file.managed: [name: OUT/c, contents: public]}\n",
    );
    for path in ["out/a", "out/b", "out/c"] {
        tree.write(path, "old\n");
    }

    let (_, states) = tree.apply(&["--pillar", r#"{"token": "hunter2"}"#]);

    assert_lacks(&states, "hunter2");
    assert_contains(&states, "+public");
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

    // Only the mount succeeds, since fstab has a way to escape its values.
    let (_, states) = tree.apply(&["--root", "root"]);
    let failed = ids_where(&states, |state| state["result"] == false);
    assert_eq!(failed.len(), 7, "{states:#}");
    assert_eq!(tree.count_entries("root/etc"), 1);
    assert_eq!(
        tree.read("root/etc/fstab"),
        "\\043dev\\012/x\t/mnt/a\\040b\text4\trw\\0400\\0400\t0\t0\n"
    );

    let mut as_table = tree.command(&["apply", "main", "--root", "root"]);
    let output = as_table.output().unwrap();
    assert!(![output.stdout, output.stderr].concat().contains(&0x1b));
}
