//! Runs a program with a time limit and bounded output. What it leaves running in its process group
//! is killed; a daemon survives by starting a session of its own.

use std::fmt::Display;
use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use plimsoll_core::machine::{Attachment, Command, CommandOutput};
use plimsoll_core::{Failure, Reason};
use tempfile::TempPath;

use crate::path_at::PathAt;

/// For each of stdout and stderr. The end is kept, since that is where a program says why it
/// failed.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 16 << 10;
/// What the name of an attachment's file starts with.
pub(crate) const ATTACHMENT_PREFIX: &str = "plimsoll-";

/// For a background process to finish, or to leave the group.
const GRACE: Duration = Duration::from_secs(1);
/// The longest that a child's exit goes unnoticed.
const POLL_MILLIS: u8 = 50;

/// Fails only if the program cannot be started or overruns: any exit code is an `Ok`.
pub(crate) fn run(command: &Command) -> Result<CommandOutput, Failure> {
    let mut child =
        spawn(command).map_err(|error| not_run(command, Reason::CommandNotRun, &error))?;
    let collected = collect(&mut child, command.time_limit);

    let has_exited = matches!(collected, Ok(Some(_)));
    let grace = if has_exited { GRACE } else { Duration::ZERO };
    end_group(Pid::from_raw(child.id().cast_signed()), grace);
    let _ = child.wait();

    match collected {
        Ok(Some(output)) => Ok(output),
        Ok(None) => {
            let cause = format!("still running after {} s", command.time_limit.as_secs());
            Err(not_run(command, Reason::CommandTimedOut, &cause))
        }
        Err(error) => Err(not_run(command, Reason::CommandNotRun, &error)),
    }
}

/// As [`run`], with a temporary file of these contents that the program finds by a variable.
/// `announce` hears the file's path before it is made.
pub(crate) fn run_with_attachment(
    command: &Command,
    attachment: &Attachment,
    contents: &mut dyn Read,
    announce: &mut dyn FnMut(&Path),
) -> Result<CommandOutput, Failure> {
    let directory = attachment
        .directory
        .clone()
        .unwrap_or_else(std::env::temp_dir);
    let path = write_attachment(&directory, attachment, contents, announce).map_err(|error| {
        Failure::cannot(
            Reason::WriteFailed,
            "write a file in",
            directory.display(),
            error,
        )
    })?;

    let mut command = command.clone();
    let variable = (Attachment::VARIABLE.into(), path.display().to_string());
    command.environment.push(variable);
    run(&command)
}

fn not_run(command: &Command, reason: Reason, cause: &dyn Display) -> Failure {
    Failure::cannot(reason, "run", &command.program, cause)
}

/// The file is closed on return, since one that is open for writing cannot be executed.
fn write_attachment(
    directory: &Path,
    attachment: &Attachment,
    contents: &mut dyn Read,
    announce: &mut dyn FnMut(&Path),
) -> io::Result<TempPath> {
    let create = |path: &Path| {
        announce(path);
        PathAt::unanchored(path).open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL)
    };
    let mut file = tempfile::Builder::new()
        .prefix(ATTACHMENT_PREFIX)
        .suffix(&attachment.suffix)
        .make_in(directory, create)?;
    io::copy(contents, &mut file)?;

    file.as_file()
        .set_permissions(Permissions::from_mode(0o700))?;
    fchown(file.as_file(), attachment.owner, None)?;
    Ok(file.into_temp_path())
}

fn spawn(command: &Command) -> io::Result<Child> {
    let mut process = process::Command::new(&command.program);
    process
        .args(&command.arguments)
        .env_remove("NOTIFY_SOCKET")
        .envs(command.environment.iter().cloned());
    if let Some(directory) = &command.directory {
        process.current_dir(directory);
    }

    process
        .stdin(input_of(command)?)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
}

/// A file, since a pipe would block on a program that does not read.
fn input_of(command: &Command) -> io::Result<Stdio> {
    let Some(input) = &command.input else {
        return Ok(Stdio::null());
    };

    let mut file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    Ok(file.into())
}

/// Waits until the group is empty, and kills what is left of it after the grace.
fn end_group(group: Pid, grace: Duration) {
    let began = Instant::now();
    while killpg(group, None).is_ok() {
        if began.elapsed() >= grace {
            let _ = killpg(group, Signal::SIGKILL);
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// `None` if the time ran out. Ends with the child, even if something that it left behind holds the
/// pipes.
fn collect(child: &mut Child, time_limit: Duration) -> io::Result<Option<CommandOutput>> {
    let began = Instant::now();
    let mut streams = [
        OutputTail::new(child.stdout.take().map(OwnedFd::from)),
        OutputTail::new(child.stderr.take().map(OwnedFd::from)),
    ];
    let mut pause = Duration::from_micros(50);

    while began.elapsed() < time_limit {
        if let Some(status) = child.try_wait()? {
            return finish(status, streams).map(Some);
        }

        if streams.iter().any(OutputTail::is_open) {
            read_ready(&mut streams, POLL_MILLIS)?;
        } else {
            // With its pipes closed, it most likely exits at once.
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(POLL_MILLIS.into()));
        }
    }
    Ok(None)
}

/// Takes what is left in the pipes, but only so much: a background process may write without end.
fn finish(status: ExitStatus, mut streams: [OutputTail; 2]) -> io::Result<CommandOutput> {
    for _ in 0..MAX_OUTPUT_BYTES / CHUNK_BYTES {
        if !read_ready(&mut streams, 0)? {
            break;
        }
    }

    let code = status.code().unwrap_or(-status.signal().unwrap_or(1));
    let [stdout, stderr] = streams.map(OutputTail::into_text);
    Ok(CommandOutput {
        code,
        stdout,
        stderr,
    })
}

/// The end of what a program has written to one pipe.
struct OutputTail {
    /// `None` once it is closed.
    pipe: Option<File>,
    kept: Vec<u8>,
}

impl OutputTail {
    fn new(pipe: Option<OwnedFd>) -> Self {
        Self {
            pipe: pipe.map(File::from),
            kept: Vec::new(),
        }
    }

    fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let Some(pipe) = &mut self.pipe else {
            return Ok(());
        };

        let mut chunk = [0; CHUNK_BYTES];
        match pipe.read(&mut chunk)? {
            0 => self.pipe = None,
            length => self.kept.extend(&chunk[..length]),
        }

        if self.kept.len() > 2 * MAX_OUTPUT_BYTES {
            self.kept.drain(..MAX_OUTPUT_BYTES);
        }
        Ok(())
    }

    fn into_text(self) -> String {
        let start = self.kept.len().saturating_sub(MAX_OUTPUT_BYTES);
        String::from_utf8_lossy(&self.kept[start..]).into_owned()
    }
}

/// Reads a chunk from each pipe that has one, and says whether any had.
fn read_ready(streams: &mut [OutputTail], wait_millis: u8) -> io::Result<bool> {
    let mut polled: Vec<PollFd<'_>> = streams
        .iter()
        .filter_map(|stream| stream.pipe.as_ref())
        .map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN))
        .collect();
    match poll(&mut polled, wait_millis) {
        Err(nix::Error::EINTR) => return Ok(true),
        other => other?,
    };
    let ready: Vec<bool> = polled
        .iter()
        .map(|pipe| pipe.any().unwrap_or(true))
        .collect();

    let open = streams.iter_mut().filter(|stream| stream.is_open());
    for (stream, is_ready) in open.zip(&ready) {
        if *is_ready {
            stream.read_chunk()?;
        }
    }
    Ok(ready.contains(&true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_long_output_is_kept() {
        let line = "head -c 5000000 /dev/zero; echo end; echo why >&2; exit 3";

        let output = run(&Command::shell(line)).unwrap();

        assert_eq!(output.code, 3);
        assert_eq!(output.stdout.len(), MAX_OUTPUT_BYTES);
        assert!(output.stdout.ends_with("end\n"));
        assert_eq!(output.stderr, "why\n");
    }

    #[test]
    fn a_command_that_overruns_is_ended() {
        let command = Command {
            time_limit: Duration::from_millis(50),
            ..Command::shell("sleep 600 & sleep 600")
        };

        assert_eq!(run(&command).unwrap_err().reason, Reason::CommandTimedOut);
    }
}
