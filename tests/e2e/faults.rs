//! A pass that meets a fault loses nothing, and the next one finishes the work.

use std::fs::File;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::support::{assert_contains, json_exiting, plimsoll};
use crate::tree::{NONE, Tree, let_files_settle};

/// Replaces `out/big`, which holds `old`, with a file of 1 MiB.
fn large_file() -> Tree {
    let tree = Tree::of("big: {file.managed: [name: OUT/big, source: 'salt://big']}");
    tree.write("states/big", vec![b'a'; 1 << 20]);
    tree.write("out/big", "old");
    tree
}

#[test]
fn a_write_that_runs_out_of_room_leaves_the_old_file_and_no_draft() {
    let tree = large_file();

    let (exit, printed) = tree.apply_under("trap '' XFSZ; ulimit -f 8");
    assert_eq!(exit, Some(2), "{printed}");
    assert_contains(printed, "cannot write");
    assert_eq!(tree.read("out/big"), "old");
    assert_eq!(tree.count_entries("out"), 1);

    assert_eq!(tree.changed(&[]), ["big"]);
}

#[test]
fn a_kill_in_the_middle_of_a_write_leaves_the_old_file_and_the_next_pass_clears_the_draft() {
    let tree = large_file();

    // SIGXFSZ kills it as the draft passes the limit.
    let (exit, _) = tree.apply_under("ulimit -c 0; ulimit -f 8");
    assert_eq!(exit, None);
    assert_eq!(tree.read("out/big"), "old");

    assert_eq!(tree.changed(&[]), ["big"]);
    assert_eq!(tree.count_entries("out"), 1);
}

#[test]
fn a_state_directory_that_cannot_be_written_stops_the_pass_before_any_change() {
    let tree = large_file();
    let mut command = plimsoll();
    command
        .current_dir(tree.path(""))
        .args(["apply", "main", "--file-root", "states"])
        .args(["--state-dir", "/proc/self/plimsoll"]);

    let document = json_exiting(2, &mut command);

    assert_eq!(document["error"]["reason"], "StateUnwritable");
    assert_eq!(tree.read("out/big"), "old");
}

#[test]
fn a_damaged_or_newer_record_of_what_is_owed_stops_the_pass_and_is_kept() {
    for (stored, reason) in [
        (r#"{"format":1,"rec"#, "StateCorrupt"),
        (r#"{"format":2}"#, "StateTooNew"),
    ] {
        let tree = large_file();
        tree.write("state/owed.json", stored);

        let document = json_exiting(2, &mut tree.command(&["apply", "main"]));

        assert_eq!(document["error"]["reason"], reason);
        assert_eq!(tree.read("out/big"), "old");
        assert_eq!(tree.read("state/owed.json"), stored);
    }
}

#[test]
fn a_newer_record_that_only_saves_time_is_done_without_and_kept() {
    let tree = large_file();
    let newer = r#"{"format":2}"#;
    tree.write("state/stamps.json", newer);
    let_files_settle();

    assert_eq!(tree.changed(&[]), ["big"]);
    assert_eq!(tree.changed(&[]), NONE);
    assert_eq!(tree.read("state/stamps.json"), newer);
}

#[test]
fn files_written_under_a_wrong_clock_are_still_compared_rightly() {
    let tree = large_file();
    let future = SystemTime::now() + Duration::from_secs(1 << 30);

    for (byte, time) in [
        (b'b', UNIX_EPOCH),
        (b'c', UNIX_EPOCH),
        (b'd', future),
        (b'e', future),
    ] {
        tree.write("states/big", vec![byte; 1 << 20]);
        for path in ["states/big", "out/big"] {
            let file = File::open(tree.path(path)).unwrap();
            file.set_modified(time).unwrap();
        }
        let_files_settle();

        assert_eq!(tree.changed(&[]), ["big"]);
        assert_eq!(tree.changed(&[]), NONE);
        assert!(tree.read("out/big") == tree.read("states/big"));
    }
}
