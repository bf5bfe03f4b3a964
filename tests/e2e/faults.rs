//! A pass that meets a fault loses nothing, and the next one finishes the work.

use std::fs::{self, File};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::support::{json, plimsoll, write};
use crate::tree::Tree;

fn large_file() -> Tree {
    let tree = Tree::of("big: {file.managed: [name: OUT/big, source: 'salt://big']}");
    write(tree.path("states/big"), vec![b'a'; 1 << 20]);
    write(tree.path("out/big"), "old");
    tree
}

#[test]
fn a_write_that_runs_out_of_room_leaves_the_old_file_and_no_draft() {
    let tree = large_file();
    let (code, said) = tree.apply_after("trap '' XFSZ; ulimit -f 8");
    assert!(code == Some(2) && said.contains("cannot write"), "{said}");
    assert_eq!(
        (
            tree.read("out/big").as_str(),
            fs::read_dir(tree.path("out")).unwrap().count()
        ),
        ("old", 1)
    );
    assert_eq!(tree.changed(&[]), ["big"]);
}

#[test]
fn a_kill_in_the_middle_of_a_write_leaves_the_old_file_and_the_next_pass_clears_the_draft() {
    let tree = large_file();
    assert_eq!(
        (
            tree.apply_after("ulimit -c 0; ulimit -f 8").0,
            tree.read("out/big").as_str()
        ),
        (None, "old")
    );
    assert_eq!(
        (
            tree.changed(&[]).len(),
            fs::read_dir(tree.path("out")).unwrap().count()
        ),
        (1, 1)
    );
}

#[test]
fn a_state_directory_that_cannot_be_written_stops_the_pass_before_any_change() {
    let tree = large_file();
    let flags = [
        "apply",
        "main",
        "--file-root",
        "states",
        "--state-dir",
        "/proc/self/plimsoll",
    ];
    let (code, document) = json(plimsoll().current_dir(tree.path("")).args(flags));
    assert_eq!(
        (code, document["error"]["reason"].as_str()),
        (2, Some("StateUnwritable"))
    );
    assert_eq!(tree.read("out/big"), "old");
}

#[test]
fn a_damaged_or_newer_record_of_what_is_owed_stops_the_pass_and_is_kept() {
    for (stored, reason) in [
        ("{\"format\":1,\"rec", "StateCorrupt"),
        ("{\"format\":2}", "StateTooNew"),
    ] {
        let tree = large_file();
        write(tree.path("state/owed.json"), stored);
        let (code, document) = json(&mut tree.command(&["apply", "main"]));
        assert_eq!(
            (code, document["error"]["reason"].as_str()),
            (2, Some(reason))
        );
        assert_eq!(
            (
                tree.read("out/big").as_str(),
                tree.read("state/owed.json").as_str()
            ),
            ("old", stored)
        );
    }
}

#[test]
fn a_newer_record_that_only_saves_time_is_done_without_and_kept() {
    let tree = large_file();
    write(tree.path("state/stamps.json"), "{\"format\":2}");
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!((tree.changed(&[]).len(), tree.changed(&[]).len()), (1, 0));
    assert_eq!(tree.read("state/stamps.json"), "{\"format\":2}");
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
        write(tree.path("states/big"), vec![byte; 1 << 20]);
        for path in ["states/big", "out/big"] {
            File::open(tree.path(path))
                .unwrap()
                .set_modified(time)
                .unwrap();
        }
        std::thread::sleep(Duration::from_millis(30));
        assert_eq!((tree.changed(&[]).len(), tree.changed(&[]).len()), (1, 0));
        assert!(tree.read("out/big") == tree.read("states/big"));
    }
}
