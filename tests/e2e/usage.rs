//! Mistakes on the command line and in the files that people type.

use std::fs::File;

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

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let root = tempfile::tempdir().unwrap();

    for words in [
        "capacity --root . --output prometheus",
        "capacity --root . --output json",
        "apply --root .",
        "run --once --root .",
        "history --root .",
        "explain Paused --root .",
        "resume --root .",
        "--help",
        "--version",
    ] {
        let full = File::create("/dev/full").unwrap();
        let read_only = File::open("/dev/null").unwrap();

        for stdout in [full, read_only] {
            let mut command = plimsoll();
            command.current_dir(&root).args(words.split(' '));
            let output = command.stdout(stdout).output().unwrap();

            assert_eq!(output.status.code(), Some(2), "{words}");
            assert_contains(
                String::from_utf8_lossy(&output.stderr),
                "cannot write the output",
            );
        }
    }
}

#[test]
fn a_reader_that_has_gone_away_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);

    let status = plimsoll().arg("--help").stdout(writer).status().unwrap();

    assert_eq!(status.code(), Some(0));
}
