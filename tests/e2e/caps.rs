use std::process::Command;

/// The same command, killed if it takes 256 MiB of data or 30 s of processor time.
pub fn capped(command: &Command) -> Command {
    after("ulimit -d 262144 && ulimit -t 30", command)
}

/// The same command under the shell's limits, such as `ulimit -f 1`.
pub fn after(limits: &str, command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!(r#"{limits} && exec "$0" "$@""#)]);
    shell
        .arg(command.get_program())
        .args(command.get_args())
        .env_clear();
    shell.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    if let Some(directory) = command.get_current_dir() {
        shell.current_dir(directory);
    }
    shell
}
