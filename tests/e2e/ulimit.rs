//! Runs a command under the shell's resource limits, so that a missing bound fails its test and
//! does not take the machine down.

use std::process::Command;

/// The same command, killed if it takes 256 MiB of data or 30 s of processor time.
pub fn capped(command: &Command) -> Command {
    under("ulimit -d 262144 && ulimit -t 30", command)
}

/// The same command under the shell's limits, such as `ulimit -f 1`.
pub fn under(limits: &str, command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", &format!(r#"{limits} && exec "$0" "$@""#)])
        .arg(command.get_program())
        .args(command.get_args());

    shell.env_clear();
    for (name, value) in command.get_envs() {
        if let Some(value) = value {
            shell.env(name, value);
        }
    }

    if let Some(directory) = command.get_current_dir() {
        shell.current_dir(directory);
    }
    shell
}
