//! Mistakes on the command line and in the files that people type.

use crate::support::{assert_contains, json, json_exiting, plimsoll, write};

#[test]
fn bad_usage_exits_1_with_an_error_document() {
    let document = json_exiting(1, plimsoll().arg("no-such-command"));

    assert_eq!(document["error"]["reason"], "BadUsage");
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    let check = "check --root .";
    let apply = "apply a --root . --file-root .";

    for (file, contents, words) in [
        ("etc/plimsoll/plimsoll.toml", "manage =\u{a0}true", check),
        ("etc/containerd/config.toml", "version =\u{a0}2", check),
        ("etc/docker/daemon.json", "{\"debug\":\u{a0}true}", check),
        ("a.sls", "a:\u{a0}b\nc: d", apply),
        ("a.sls", "a:\n  test.nop:\n    - name:\u{a0}b", apply),
    ] {
        let root = tempfile::tempdir().unwrap();
        write(root.path().join(file), contents);

        let (exit, document) = json(plimsoll().current_dir(&root).args(words.split(' ')));

        assert_ne!(exit, 0, "{file}: {document}");
        assert_contains(document, "has a no-break space");
    }
}
