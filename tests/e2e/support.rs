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

/// Writes a file and the directories above it.
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}
