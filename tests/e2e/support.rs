//! What every test needs: the binary, a way to read what it prints, and files to give it.
//!
//! A helper that cannot do its job panics, and so fails the test that called it.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// The binary, with none of the caller's cloud, proxy or Kubernetes settings.
pub fn plimsoll() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
}

/// Runs the command with `--output json`, and gives its exit code and document.
pub fn json(command: &mut Command) -> (i32, Value) {
    let output = command.args(["--output", "json"]).output().unwrap();
    let document = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|error| panic!("{error}: {output:?}"));
    (output.status.code().unwrap(), document)
}

/// Like [`json`], for a command that must exit with this code.
#[track_caller]
pub fn json_exiting(expected: i32, command: &mut Command) -> Value {
    let (exit, document) = json(command);
    assert_eq!(exit, expected, "{document}");
    document
}

/// Runs the command, and gives its stdout whatever its exit code.
pub fn stdout(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

/// Runs a shell script that sets a test up.
#[track_caller]
pub fn shell(directory: impl AsRef<Path>, script: &str) {
    let mut command = Command::new("sh");
    command.current_dir(directory).args(["-c", script]);
    assert!(command.status().unwrap().success(), "{script}");
}

/// A JSON value that must be a string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("not a string: {value}"),
    }
}

/// Shows the whole text when it fails, as a bare `assert!` would not.
#[track_caller]
pub fn assert_contains(whole: impl Display, part: &str) {
    let whole = whole.to_string();
    assert!(whole.contains(part), "no `{part}` in: {whole}");
}

/// The opposite of [`assert_contains`].
#[track_caller]
pub fn assert_lacks(whole: impl Display, part: &str) {
    let whole = whole.to_string();
    assert!(!whole.contains(part), "`{part}` is in: {whole}");
}

/// Like [`assert_contains`], for the start of the text.
#[track_caller]
pub fn assert_starts_with(whole: &str, start: &str) {
    assert!(
        whole.starts_with(start),
        "`{start}` does not start: {whole}"
    );
}

/// Like [`assert_contains`], for the end of the text.
#[track_caller]
pub fn assert_ends_with(whole: &str, end: &str) {
    assert!(whole.ends_with(end), "`{end}` does not end: {whole}");
}

/// Writes a file and the directories above it.
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

/// Writes a file of 4 GiB that takes no room.
pub fn write_huge(path: impl AsRef<Path>) {
    write(&path, "");
    fs::File::create(path).unwrap().set_len(1 << 32).unwrap();
}

/// The text of a file that must exist.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// The document in a file that must exist.
#[track_caller]
pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_str(&read(path)).unwrap()
}

/// How many names a directory holds, not counting those in its subdirectories.
#[track_caller]
pub fn count_entries(directory: impl AsRef<Path>) -> usize {
    fs::read_dir(directory).unwrap().count()
}

/// Sets every time in a stored record, as if another clock had written it.
pub fn set_times(record: &mut Value, time: &str) {
    match record {
        Value::String(found) if found.parse::<jiff::Timestamp>().is_ok() => *found = time.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| set_times(item, time)),
        Value::Object(fields) => fields.values_mut().for_each(|field| set_times(field, time)),
        _ => {}
    }
}

/// A kubeconfig with one cluster and no credential.
pub fn kubeconfig_for(server: &str) -> String {
    let kubeconfig = serde_json::json!({
        "contexts": [{"context": {}}],
        "clusters": [{"cluster": {"server": server}}],
    });
    kubeconfig.to_string()
}
