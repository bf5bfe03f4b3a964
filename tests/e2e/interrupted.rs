//! A state that is cut short is finished by the next pass, and leaves nothing behind.
//! `tests/trees/interruptions.py` does the same at every system call.

use std::fs;

use crate::support::{assert_contains, shell};
use crate::tree::{NONE, Tree};

/// Each of these stops a pass when a file grows past 4 KiB.
const NO_ROOM: &str = "trap '' XFSZ; ulimit -f 8";
const KILLED: &str = "ulimit -c 0; ulimit -f 8";

const EXTRACT: &str = "archive.extracted: [name: OUT/to, source: 'salt://a.tar'";

/// With the files `a`, `b` and `c` in `out/from` and in `salt://a.tar`. Only `b` is large.
fn with_three_files(main: &str) -> Tree {
    let tree = Tree::of(main);
    tree.write("out/from/a", "a");
    tree.write("out/from/b", "b".repeat(40_000));
    tree.write("out/from/c", "c");
    shell(
        tree.path("out"),
        "tar cf ../states/a.tar from/a from/b from/c",
    );
    tree
}

#[test]
fn a_copy_of_a_directory_is_whole_or_absent() {
    for fault in [NO_ROOM, KILLED] {
        let tree = with_three_files("it: {file.copy: [name: OUT/to, source: OUT/from]}");

        assert_ne!(tree.apply_under(fault).0, Some(0));
        assert!(!tree.path("out/to").exists());

        assert_eq!(tree.changed(&[]), ["it"]);
        assert_eq!(tree.count_entries("out/to"), 3);
        assert_eq!(tree.count_entries("out"), 2);
    }
}

#[test]
fn an_extraction_is_finished_whatever_says_that_it_is_done() {
    for guard in [
        "if_missing: OUT/to/from",
        "creates: OUT/to/from",
        "unless: test -d OUT/to",
        "onchanges: [first]",
    ] {
        for fault in [NO_ROOM, KILLED] {
            let first = "first: {file.managed: [name: OUT/first]}";
            let tree = with_three_files(&format!("{first}\nit: {{{EXTRACT}, {guard}]}}"));

            assert_ne!(tree.apply_under(fault).0, Some(0));
            assert!(!tree.path("out/to/from/c").exists());
            assert!(tree.apply_exiting(0, &["--dry-run"])["it"]["result"].is_null());

            assert_eq!(tree.changed(&[]), ["it"], "{guard}");
            assert_eq!(tree.count_entries("out/to/from"), 3);
            assert_eq!(tree.changed(&[]), NONE);
        }
    }
}

#[test]
fn an_extraction_that_onlyif_keeps_from_finishing_fails() {
    let tree = with_three_files(&format!("it: {{{EXTRACT}, onlyif: test ! -d OUT/to]}}"));
    tree.apply_under(NO_ROOM);

    assert_eq!(tree.apply_exiting(2, &[])["it"]["reason"], "Unfinished");

    fs::remove_dir_all(tree.path("out/to")).unwrap();
    assert_eq!(tree.changed(&[]), ["it"]);
    assert_eq!(tree.changed(&[]), NONE);
}

/// The paths of plimsoll's temporary files, anywhere in the tree's directory.
fn temporary_files(tree: &Tree) -> String {
    shell(tree.path(""), "find out state -name '*plimsoll-*' > found");
    tree.read("found")
}

#[test]
fn what_a_killed_pass_left_is_collected_even_if_its_state_is_gone() {
    for state in [
        "file.managed: [name: OUT/to, source: OUT/from/b",
        "file.managed: [name: OUT/from/b, contents: x, backup: minion",
        "file.managed: [name: OUT/to, source: OUT/from/b, check_cmd: test -f, tmp_dir: OUT",
        "file.copy: [name: OUT/to, source: OUT/from",
        EXTRACT,
    ] {
        let tree = with_three_files(&format!("it: {{{state}]}}"));
        assert_eq!(tree.apply_under(KILLED).0, None, "{state}");
        tree.write("states/main.sls", "other: test.nop");

        tree.apply_exiting(0, &["--dry-run"]);
        assert_contains(temporary_files(&tree), "plimsoll-");

        tree.apply_exiting(0, &[]);
        assert_eq!(temporary_files(&tree), "", "{state}");
        assert_eq!(tree.count_entries("out/from"), 3);
    }
}
