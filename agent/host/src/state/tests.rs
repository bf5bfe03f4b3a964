use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use tempfile::TempDir;

use super::*;

const NEWER: &[u8] = br#"{"format":2,"record":7}"#;

/// Each way in which a record of a number can fail to load, short of being too new.
const DAMAGED: [&[u8]; 7] = [
    b"",
    b"{\"form",
    b"[]",
    b"\xff\xfe",
    br#"{"format":0,"record":7}"#,
    br#"{"format":1}"#,
    br#"{"format":1,"record":"seven"}"#,
];

/// A state directory whose record `count` has these bytes.
fn holding(stored: &[u8]) -> (TempDir, StateDir) {
    let temp = tempfile::tempdir().unwrap();
    let state = StateDir::new(temp.path());
    fs::write(state.file("count"), stored).unwrap();
    (temp, state)
}

/// The contents of every file but the record `count`, in the order of their names.
fn kept_copies(state: &StateDir) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(state.path()).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.is_file() && *path != state.file("count"));
    paths.sort();

    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

#[test]
fn an_unchanged_record_is_not_written_again() {
    let temp = tempfile::tempdir().unwrap();
    let state = StateDir::new(temp.path().join("state"));
    assert_eq!(state.load::<u32>("count"), Ok(None));
    assert!(!state.path().exists());

    state.save("count", &7).unwrap();
    let first = fs::metadata(state.file("count")).unwrap();
    state.save("count", &7).unwrap();
    let second = fs::metadata(state.file("count")).unwrap();

    assert_eq!(second.ino(), first.ino());
    assert_eq!(first.mode() & 0o777, 0o600);
    assert_eq!(state.load("count"), Ok(Some(7)));
}

#[test]
fn a_newer_or_damaged_record_is_refused() {
    for (stored, reason) in [
        (NEWER, Reason::StateTooNew),
        (b"{\"form", Reason::StateCorrupt),
        (b"[]", Reason::StateCorrupt),
        (br#"{"format":1}"#, Reason::StateCorrupt),
    ] {
        let (_temp, state) = holding(stored);
        assert_eq!(state.load::<u32>("count").unwrap_err().reason, reason);
        assert_eq!(state.load::<Value>("count").unwrap_err().reason, reason);
    }
}

#[test]
fn a_newer_record_is_never_overwritten() {
    let (_temp, state) = holding(NEWER);

    let refusal = state.save("count", &8).unwrap_err();

    assert_eq!(refusal.reason, Reason::StateTooNew);
    assert_eq!(fs::read(state.file("count")).unwrap(), NEWER);
}

#[test]
fn a_forced_save_keeps_a_newer_record_aside() {
    let (_temp, state) = holding(NEWER);

    state.force_save("count", &8).unwrap();

    assert_eq!(state.load("count"), Ok(Some(8)));
    assert_eq!(kept_copies(&state), [NEWER]);
}

#[test]
fn a_damaged_record_is_kept_aside_before_it_is_replaced() {
    for stored in DAMAGED {
        let (_temp, state) = holding(stored);

        state.save("count", &8).unwrap();

        assert_eq!(state.load("count"), Ok(Some(8)));
        assert_eq!(kept_copies(&state), [stored]);
    }
}

#[test]
fn a_damaged_or_newer_record_is_kept_aside_before_it_is_removed() {
    for stored in DAMAGED.into_iter().chain([NEWER]) {
        let (_temp, state) = holding(stored);

        state.delete::<u32>("count").unwrap();

        assert_eq!(state.load::<u32>("count"), Ok(None));
        assert_eq!(kept_copies(&state), [stored]);
    }
}

#[test]
fn a_sound_record_leaves_no_copy() {
    let (_temp, state) = holding(br#"{"format":1,"record":7}"#);

    state.save("count", &8).unwrap();
    state.delete::<u32>("count").unwrap();
    state.delete::<u32>("count").unwrap();

    assert_eq!(fs::read_dir(state.path()).unwrap().count(), 0);
}

#[test]
fn repeated_damage_keeps_the_earliest_copies_and_the_newest() {
    let (_temp, state) = holding(b"");

    for damage in [b"a", b"b", b"c", b"d", b"e", b"f"] {
        fs::write(state.file("count"), damage).unwrap();
        state.save("count", &8).unwrap();
    }

    assert_eq!(kept_copies(&state), [b"a", b"b", b"c", b"f"]);
}

#[test]
fn a_write_that_keeps_failing_keeps_the_record_and_one_copy() {
    let (_temp, state) = holding(b"damaged");
    fs::create_dir(state.path().join(".count.json.plimsoll-new")).unwrap();

    for _ in 0..3 {
        let refusal = state.save("count", &8).unwrap_err();
        assert_eq!(refusal.reason, Reason::StateUnwritable);
    }

    assert_eq!(fs::read(state.file("count")).unwrap(), b"damaged");
    assert_eq!(kept_copies(&state), [b"damaged"]);
}

#[test]
fn a_record_that_cannot_be_kept_aside_is_left_alone() {
    let (_temp, state) = holding(b"damaged");
    fs::create_dir(state.path().join(".count.json.kept-1.plimsoll-new")).unwrap();

    let not_saved = state.save("count", &8).unwrap_err();
    let not_removed = state.delete::<u32>("count").unwrap_err();

    assert_eq!(not_saved.reason, Reason::StateUnwritable);
    assert_eq!(not_removed.reason, Reason::StateUnwritable);
    assert_eq!(fs::read(state.file("count")).unwrap(), b"damaged");
}

#[test]
fn no_link_leads_an_offline_roots_records_out_of_it() {
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path().join("root");
    let outside = temp.path().join("outside");
    fs::create_dir(&root).unwrap();
    fs::create_dir(&outside).unwrap();
    symlink(&outside, root.join("var")).unwrap();

    let state = StateDir::under(&root, Path::new("var/lib"));
    state.save("count", &7).unwrap();

    assert!(state.try_lock("apply").unwrap().is_some());
    assert!(state.path().starts_with(&root));
    assert_eq!(state.load("count"), Ok(Some(7)));
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}
