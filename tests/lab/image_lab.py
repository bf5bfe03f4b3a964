"""Boots a worker image, as a user does: with `image/try`."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from agent_lab import IMAGE
from node_lab import (
    REPOSITORY,
    SCRIPTS,
    Completed,
    Kube,
    Machine,
    container_image,
    execute,
    wait_for,
)
from profile_lab import CONFIG, join_profile

DIST = REPOSITORY / "target/dist"
NETWORK = "etc/cni/net.d/10-lab.conflist"


class Worker(Machine):
    """A machine that `image/try` has booted, reached through its SSH connection."""

    def __init__(self, directory: str) -> None:
        self._ssh = ["ssh", "-F", f"{directory}/ssh_config"]
        self._console = Path(directory, "console.log")
        self._monitor = Path(directory, "monitor")
        self._ports: list[int] = []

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
        self._ports += ports
        self._open_forwards(ports)

    def _open_forwards(self, ports: Iterable[int]) -> None:
        for port in ports:
            tunnel = f"127.0.0.1:{port}:127.0.0.1:{port}"
            execute(*self._ssh, "-O", "forward", "-R", tunnel, "worker")

    def console(self) -> str:
        """All that it has printed, in every boot."""
        return self._console.read_text(errors="replace")

    def logins(self) -> int:
        """How many of its boots have got as far as the login prompt."""
        return self.console().count("login:")

    def reconnect(self, logins: int) -> None:
        """Waits until it has shown so many prompts, and opens its connection again."""
        wait_for("the login prompt", lambda: self.logins() >= logins, 1500)
        execute(*self._ssh, "-O", "exit", "worker", check=False)

        master = [*self._ssh, "-M", "-N", "-f", "worker"]
        quiet = subprocess.DEVNULL
        wait_for(
            "SSH",
            lambda: (
                not subprocess.call(master, stdin=quiet, stdout=quiet, stderr=quiet)
            ),
        )
        self._open_forwards(self._ports)

    def put(self, source: Path, path: str) -> None:
        """Copies one file in."""
        argv = [*self._ssh, "worker", f"cat >{shlex.quote(path)}"]
        subprocess.run(argv, input=source.read_bytes(), check=True)

    def add_pod_network(self) -> None:
        """As a network add-on would."""
        self.write(
            f"/{NETWORK}", (SCRIPTS / "guest-files/always" / NETWORK).read_text()
        )

    def declare(self, kube: Kube, profile: str) -> None:
        """Writes this profile, with the lines that join it to the cluster."""
        join = join_profile(kube).replace(kube.guest_url, kube.url)
        self.write(CONFIG, profile + join, "600")
        self.run("sync")

    def join(self, kube: Kube, profile: str, directory: Path) -> None:
        """Makes it a Ready Node that can run the lab's pods."""
        self.forward(kube.port)
        self.run("plimsoll status --wait 550")
        self.put(container_image(directory), "/root/images.tar")
        self.run("ctr -n k8s.io images import /root/images.tar")
        self.add_pod_network()

        self.declare(kube, profile)
        self.run("plimsoll apply --drained; systemctl reload plimsoll")
        wait_for("a Ready Node", kube.is_ready)


@contextmanager
def running_try(argv: list[str | Path]) -> Iterator[subprocess.Popen[bytes]]:
    """It finds QEMU by a file in its directory, so it must end before that is removed."""
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as script:
        try:
            yield script
        finally:
            # While the machine boots, the script does not notice the end of its input.
            script.terminate()
            script.wait()


@contextmanager
def running_worker(*flags: str | Path) -> Iterator[Worker]:
    """Takes the options of `image/try`."""
    with tempfile.TemporaryDirectory(prefix="try-") as directory:
        argv: list[str | Path] = [IMAGE / "try", "--dir", directory, "--stay", *flags]

        with running_try(argv) as machine:
            assert machine.stdout
            assert machine.stdout.readline() == b"up\n", "the machine did not come up"

            worker = Worker(directory)
            try:
                yield worker
            finally:
                # pytest shows it only if the test failed.
                print(worker.console()[-3000:], worker.journal())
