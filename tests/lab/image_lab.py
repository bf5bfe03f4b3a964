"""Boots a worker image, as a user does: with `image/try`."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent_lab import IMAGE
from node_lab import REPOSITORY, Completed, Machine, execute

DIST = REPOSITORY / "target/dist"


class Worker(Machine):
    """A machine that `image/try` has booted, reached through its SSH connection."""

    def __init__(self, directory: str) -> None:
        self._ssh = ["ssh", "-F", f"{directory}/ssh_config"]

    def run(
        self,
        *command: object,
        check: bool = True,
        stdin: str = "",
        seconds: float = 600,
    ) -> Completed:
        line = command[0] if len(command) == 1 else shlex.join(map(str, command))
        return execute(
            *self._ssh, "worker", line, check=check, stdin=stdin, seconds=seconds
        )

    def forward(self, *ports: int) -> None:
        for port in ports:
            tunnel = f"127.0.0.1:{port}:127.0.0.1:{port}"
            execute(*self._ssh, "-O", "forward", "-R", tunnel, "worker")

    def put(self, source: Path, path: str) -> None:
        """Copies one file in."""
        argv = [*self._ssh, "worker", f"cat >{shlex.quote(path)}"]
        subprocess.run(argv, input=source.read_bytes(), check=True)


@contextmanager
def running_worker(*flags: str | Path) -> Iterator[Worker]:
    """Takes the options of `image/try`."""
    with tempfile.TemporaryDirectory(prefix="try-") as directory:
        # The machine lasts until its command's input is closed.
        command = ["--", "echo up; cat"]
        argv: list[str | Path] = [IMAGE / "try", "--dir", directory, *flags, *command]

        with subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as machine:
            assert machine.stdout
            assert machine.stdout.readline() == b"up\n", "the machine did not come up"

            worker = Worker(directory)
            try:
                yield worker
            finally:
                # pytest shows it only if the test failed.
                print(worker.journal())
