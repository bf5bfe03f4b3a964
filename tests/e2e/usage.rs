use crate::support::{json, plimsoll, write};

#[test]
fn bad_usage_exits_1_with_an_error_document() {
    let (exit, document) = json(plimsoll().arg("no-such-command"));
    assert_eq!(
        (exit, &document["error"]["reason"]),
        (1, &"BadUsage".into())
    );
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    for (file, text, words) in [
        (
            "etc/plimsoll/plimsoll.toml",
            "manage =\u{a0}true",
            "check --root .",
        ),
        (
            "etc/containerd/config.toml",
            "version =\u{a0}2",
            "check --root .",
        ),
        (
            "etc/docker/daemon.json",
            "{\"debug\":\u{a0}true}",
            "check --root .",
        ),
        ("a.sls", "a:\u{a0}b\nc: d", "apply a --root . --file-root ."),
        (
            "a.sls",
            "a:\n  test.nop:\n    - name:\u{a0}b",
            "apply a --root . --file-root .",
        ),
    ] {
        let root = tempfile::tempdir().unwrap();
        write(root.path().join(file), text);
        let (exit, said) = json(plimsoll().current_dir(&root).args(words.split(' ')));
        assert!(
            exit != 0 && said.to_string().contains("has a no-break space"),
            "{file}: {said}"
        );
    }
}
