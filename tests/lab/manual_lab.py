"""Follows a page of the manual as its reader would, and fails where the page is untrue.

A step is a `$ ` command of a `console` block, which must print the lines below it, or a
block of another language whose first line is `# PATH`, which is written to that path.

With $PLIMSOLL_WRITE_MANUAL set, each output is written into the page, and not compared.
"""

import difflib
import os
import re
import signal
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from node_lab import REPOSITORY, Machine

REWRITE = "PLIMSOLL_WRITE_MANUAL"
# The last line of the output of a command that runs until its user interrupts it.
INTERRUPT = "^C"
COMMAND_SECONDS = 600

# What differs from one run to the next. Each test names those that its page has.
TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?"
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
LEADER = r"(?<=leading, as )\S+"
MACHINE = r"kube-\w{5}-default-worker(-\w{5}){3}"

# A pass prints as many of these as its waits happen to allow, so the pages omit them.
PROGRESS = re.compile(r"^Working towards .+: \d+% complete.*\n", re.MULTILINE)

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The command goes on past each backslash, and its output up to the next prompt.
PROMPT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
FILE_NAME = re.compile(r"# (\S+)\n")


@dataclass(frozen=True)
class File:
    path: str
    text: str


@dataclass(frozen=True)
class Command:
    line: str
    shown: str
    # Where `shown` begins in the page.
    offset: int


class Shell(ABC):
    """Where a reader types. What it gives back has stdout and stderr in one stream."""

    @abstractmethod
    def write(self, path: str, text: str) -> None:
        """Replaces the file, and makes its directories."""

    @abstractmethod
    def run(self, line: str) -> tuple[int, str]:
        """The exit code, and what was printed."""

    def run_and_interrupt(self, line: str, lines: int) -> str:
        """The first lines that it prints, after which it gets Ctrl-C."""
        raise NotImplementedError(f"{type(self).__name__} cannot interrupt {line}")


class MachineShell(Shell):
    """Root's shell on a virtual machine."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def write(self, path: str, text: str) -> None:
        self._machine.write(path, text)

    def run(self, line: str) -> tuple[int, str]:
        script = f"exec 2>&1; {line}"
        done = self._machine.run(script, check=False, seconds=COMMAND_SECONDS)
        return done.returncode, done.stdout


class LocalShell(Shell):
    """A shell in a directory that is also its home, with no variables but `env`."""

    def __init__(
        self,
        directory: Path,
        env: Mapping[str, str],
        argv: Sequence[str] = ("/bin/sh", "-c"),
    ) -> None:
        self.directory = directory
        self._env = env
        self._argv = argv

    def write(self, path: str, text: str) -> None:
        file = self.directory / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def _start(self, line: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*self._argv, line],
            cwd=self.directory,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )

    def run(self, line: str) -> tuple[int, str]:
        with self._start(line) as process:
            try:
                printed, _ = process.communicate(timeout=COMMAND_SECONDS)
            finally:
                _signal(process, signal.SIGKILL)
        return process.returncode, printed

    def run_and_interrupt(self, line: str, lines: int) -> str:
        with self._start(line) as process:
            assert process.stdout
            deadline = threading.Timer(
                COMMAND_SECONDS, _signal, (process, signal.SIGKILL)
            )
            deadline.start()
            try:
                printed = [process.stdout.readline() for _ in range(lines)]
                _signal(process, signal.SIGINT)
                process.stdout.read()
            finally:
                deadline.cancel()
                _signal(process, signal.SIGKILL)
        return "".join(printed)


def _signal(process: subprocess.Popen[str], number: signal.Signals) -> None:
    """Signals the shell and all that it has started, unless it has been reaped."""
    if process.returncode is None:
        os.killpg(process.pid, number)


def workstation(
    directory: Path, programs: Mapping[str, Path], env: Mapping[str, str]
) -> LocalShell:
    """A shell that has these programs, and `image/` as a clone of the project has it."""
    (directory / "bin").mkdir(parents=True)
    for name, program in programs.items():
        (directory / "bin" / name).symlink_to(program)
    (directory / "image").symlink_to(REPOSITORY / "image")

    own = {"HOME": str(directory), "PATH": f"{directory}/bin:/usr/bin:/bin"}
    return LocalShell(directory, own | dict(env))


def chroot_shell(root: Path) -> LocalShell:
    """Root's shell on a `ChrootNode`."""
    argv = ["/usr/sbin/chroot", str(root), "/bin/sh", "-c"]
    return LocalShell(root, {"PATH": "/usr/bin"}, argv)


def _steps(page: str, heading: str | None) -> Iterator[File | Command]:
    """Those of the whole page, or those between this heading and the next."""
    # A comment in a block looks like a heading.
    prose = BLOCK.sub(lambda block: " " * len(block[0]), page)
    start, end = 0, len(page)
    if heading:
        title = rf"^#+ {re.escape(heading)}\n.*?(?=^#+ |\Z)"
        section = re.search(title, prose, re.MULTILINE | re.DOTALL)
        assert section, f"there is no heading {heading!r}"
        start, end = section.span()

    for block in BLOCK.finditer(page, start, end):
        if block[1] == "console":
            for typed in PROMPT.finditer(page, *block.span(2)):
                yield Command(typed[1], typed[2], typed.start(2))
        elif name := FILE_NAME.match(block[2]):
            yield File(name[1], block[2])


class Reader:
    """Takes the steps of a page in `docs/`, or of one section, in their order.

    `varying` holds patterns for what may differ between the page and the output.
    `stand_ins` maps a pattern in the page's files to what the lab has in its place, such
    as a server's address. A command is always run as it is written.
    """

    def __init__(
        self,
        name: str,
        shell: Shell,
        heading: str | None = None,
        varying: Sequence[str] = (),
    ) -> None:
        self.shell = shell
        self.stand_ins: dict[str, str] = {}
        self._page = REPOSITORY / "docs" / name
        self._heading = heading
        self._varying = varying
        self._taken = 0
        self._exit_code = 0

    def through(self, start: str) -> None:
        """Goes on to the next command or path that starts so, and takes that step too."""
        while remaining := self._remaining():
            step = remaining[0]
            self._take(step)
            if (step.path if isinstance(step, File) else step.line).startswith(start):
                return
        raise AssertionError(f"{self._page.name} has no further step {start!r}")

    def finish(self) -> None:
        """Takes every step that is left."""
        while remaining := self._remaining():
            self._take(remaining[0])
        assert self._taken, f"{self._page.name} has no step under {self._heading!r}"

    def _remaining(self) -> list[File | Command]:
        return list(_steps(self._page.read_text(), self._heading))[self._taken :]

    def _take(self, step: File | Command) -> None:
        self._taken += 1
        if isinstance(step, File):
            self._write(step)
        elif os.environ.get(REWRITE):
            self._rewrite(step, self._run(step))
        else:
            self._compare(step, self._run(step))

    def _write(self, file: File) -> None:
        text = file.text
        for pattern, real in self.stand_ins.items():
            text = re.sub(pattern, real, text)
        self.shell.write(file.path, text)

    def _run(self, command: Command) -> str:
        shown = command.shown.splitlines()
        if shown[-1:] == [INTERRUPT]:
            printed = self.shell.run_and_interrupt(command.line, len(shown) - 1)
            return f"{printed}{INTERRUPT}\n"

        # Each command has a shell of its own, in which `$?` is set to the last one's.
        line = f"(exit {self._exit_code}); {command.line}"
        self._exit_code, printed = self.shell.run(line)
        return PROGRESS.sub("", printed)

    def _masked(self, output: str) -> list[str]:
        for pattern in self._varying:
            output = re.sub(pattern, "<varies>", output)
        return [line.rstrip() for line in output.splitlines()]

    def _compare(self, command: Command, printed: str) -> None:
        shown = self._masked(command.shown)
        real = self._masked(printed)

        diff = difflib.unified_diff(shown, real, "shown", "printed", lineterm="")
        if lines := list(diff):
            heading = f"{self._page.name}: $ {command.line}"
            raise AssertionError("\n".join([heading, *lines]))

    def _rewrite(self, command: Command, printed: str) -> None:
        page = self._page.read_text()
        before = page[: command.offset]
        after = page[command.offset + len(command.shown) :]

        lines = [line.rstrip() + "\n" for line in printed.splitlines()]
        self._page.write_text(before + "".join(lines) + after)
