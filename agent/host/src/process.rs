//! Runs a program with a time limit and bounded output. What it leaves running in its process group
//! is killed; a daemon survives by starting a session of its own.

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use plimsoll_core::machine::{Attachment, Command, Finished};
use plimsoll_core::{Failure, Reason};

/// For each of stdout and stderr. The end is kept, since that is where a program says why it failed.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// For a background process to finish, or to leave the group.
const GRACE: Duration = Duration::from_secs(1);

pub(super) fn run(command: &Command) -> Result<Finished, Failure> {
    let failed = |reason, cause: &dyn std::fmt::Display| {
        Failure::cannot(reason, "run", &command.program, cause)
    };
    let mut child = spawn(command).map_err(|error| failed(Reason::CommandNotRun, &error))?;
    let outcome = collect(&mut child, command.time_limit);
    end_group(
        Pid::from_raw(child.id().cast_signed()),
        if matches!(outcome, Ok(Some(_))) {
            GRACE
        } else {
            Duration::ZERO
        },
    );
    let _ = child.wait();
    let overran = || {
        failed(
            Reason::CommandTimedOut,
            &format!("still running after {} s", command.time_limit.as_secs()),
        )
    };
    outcome
        .map_err(|error| failed(Reason::CommandNotRun, &error))?
        .ok_or_else(overran)
}

pub(super) fn run_with(
    command: &Command,
    attachment: &Attachment,
    contents: &mut dyn Read,
) -> Result<Finished, Failure> {
    let directory = attachment
        .directory
        .clone()
        .unwrap_or_else(std::env::temp_dir);
    let mut write = || {
        let mut file = tempfile::Builder::new()
            .prefix("plimsoll-")
            .suffix(&attachment.suffix)
            .tempfile_in(&directory)?;
        io::copy(contents, &mut file)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o700))?;
        fchown(file.as_file(), attachment.owner, None)?;
        io::Result::Ok(file.into_temp_path())
    };
    let path = write().map_err(|error| {
        Failure::cannot(
            Reason::WriteFailed,
            "write a file in",
            directory.display(),
            error,
        )
    })?;
    let mut command = command.clone();
    command
        .environment
        .push((Attachment::VARIABLE.into(), path.display().to_string()));
    run(&command)
}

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

/// A file, since a pipe would block on a program that does not read.
fn input_of(command: &Command) -> io::Result<Stdio> {
    let Some(input) = &command.input else {
        return Ok(Stdio::null());
    };
    let mut file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(input.as_bytes())
        .and_then(|()| file.rewind())?;
    Ok(file.into())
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

/// `None` if the time ran out. Ends with the child, even if something that it left behind holds the pipes.
fn collect(child: &mut Child, time_limit: Duration) -> io::Result<Option<Finished>> {
    let began = Instant::now();
    let pipes = [
        child.stdout.take().map(OwnedFd::from),
        child.stderr.take().map(OwnedFd::from),
    ];
    let mut streams = pipes.map(|pipe| Stream {
        pipe: pipe.map(File::from),
        kept: Vec::new(),
    });
    let mut nap = Duration::from_micros(50);
    while began.elapsed() < time_limit {
        if let Some(status) = child.try_wait()? {
            for _ in 0..MAX_OUTPUT_BYTES / CHUNK_BYTES {
                if !read_ready(&mut streams, 0)? {
                    break;
                }
            }
            let [stdout, stderr] = streams.map(Stream::into_text);
            return Ok(Some(Finished {
                code: status.code().unwrap_or(-status.signal().unwrap_or(1)),
                stdout,
                stderr,
            }));
        }
        if streams.iter().any(|stream| stream.pipe.is_some()) {
            read_ready(&mut streams, 50)?;
        } else {
            std::thread::sleep(nap);
            nap = (nap * 2).min(Duration::from_millis(50));
        }
    }
    Ok(None)
}

const CHUNK_BYTES: usize = 16 << 10;

struct Stream {
    pipe: Option<File>,
    kept: Vec<u8>,
}

impl Stream {
    fn read_chunk(&mut self) -> io::Result<()> {
        let mut chunk = [0; CHUNK_BYTES];
        match self
            .pipe
            .as_mut()
            .map_or(Ok(0), |pipe| pipe.read(&mut chunk))?
        {
            0 => self.pipe = None,
            length => self.kept.extend(&chunk[..length]),
        }
        if self.kept.len() > 2 * MAX_OUTPUT_BYTES {
            self.kept.drain(..MAX_OUTPUT_BYTES);
        }
        Ok(())
    }

    fn into_text(self) -> String {
        String::from_utf8_lossy(&self.kept[self.kept.len().saturating_sub(MAX_OUTPUT_BYTES)..])
            .into_owned()
    }
}

/// Says whether anything was ready.
fn read_ready(streams: &mut [Stream], wait_millis: u8) -> io::Result<bool> {
    let open = streams.iter().filter_map(|stream| stream.pipe.as_ref());
    let mut polled: Vec<PollFd<'_>> = open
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
    for (stream, ready) in streams
        .iter_mut()
        .filter(|stream| stream.pipe.is_some())
        .zip(&ready)
    {
        if *ready {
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
        let finished = run(&Command::shell(
            "head -c 5000000 /dev/zero; echo end; echo why >&2; exit 3",
        ))
        .unwrap();
        assert_eq!(
            (
                finished.code,
                finished.stdout.len(),
                finished.stderr.as_str()
            ),
            (3, MAX_OUTPUT_BYTES, "why\n")
        );
        assert!(finished.stdout.ends_with("end\n"));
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
