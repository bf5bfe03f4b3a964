"""Trees that change the system, each with what real Salt did with it in the guest.

Run as a program, by the `python` of an environment that has Salt, it records them again:

    VENV/bin/python recorded_trees.py --states DIRECTORY [NAME...]

DIRECTORY holds `alternatives.py` from Salt 3007's states, which Salt 3008 lacks.
"""

import argparse
import json
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from node_lab import SCRIPTS, Guest, execute, running_guest
from salt_lab import TREES, put_tree

# Each folder of tests/trees, and the Debian packages that it needs beyond the guest's own.
PACKAGES = {"prepare": [], "dnf": ["dnf", "dnf-plugins-core", "rpm", "createrepo-c"]}
# The SLS of each pass.
PASSES = ["first", "first", "second", "second"]

# One process makes every pass, since Salt takes minutes to start under emulation.
SALT_PASSES = """
import json, subprocess, sys
import salt.client, salt.config

root, *passes = sys.argv[1:]
options = salt.config.minion_config(None)
options.update(
    id="guest", file_client="local", file_roots={"base": [root]}, states_dirs=["/srv/states"],
    enable_fqdns_grains=False, state_events=False,
)
caller = salt.client.Caller(mopts=options)
for sls in passes:
    states = caller.cmd("state.sls", sls)
    facts = subprocess.run(["sh", f"{root}/facts.sh"], capture_output=True, text=True).stdout
    print(json.dumps([states, facts], default=str), flush=True)
"""

# Downloads what the guest's dpkg status lacks, and unpacks it here, where that is quick.
UNPACK_PACKAGES = r"""
set -euo pipefail
source "$0/common.sh"
cd "$1" && shift
mkdir -p lists/partial cache/archives/partial root
apt_sources | sed -n "s|^deb \(.*\) $suite main\$|deb [signed-by=$KEYRING] \1 trixie main|p" >sources
private_apt=(
    apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::State::Status=$PWD/status" -o "Dir::Cache=$PWD/cache"
    -o APT::Sandbox::User=root -o Acquire::Languages=none
)
"${private_apt[@]}" update
"${private_apt[@]}" install --download-only --no-install-recommends "$@"
for file in cache/archives/*.deb; do dpkg-deb --extract "$file" root; done
tar -C root -cf packages.tar --exclude=./usr/share/{doc,man,locale} .
""".replace("$KEYRING", "/usr/share/keyrings/debian-archive-keyring.gpg")


def unpack(guest: Guest, archive: Path) -> None:
    guest.put(archive, "/srv/added.tar")
    guest.run(
        "tar -C / --keep-directory-symlink -xf /srv/added.tar && rm /srv/added.tar"
    )


def add_packages(guest: Guest, names: list[str]) -> None:
    """Gives the guest the packages' files. None of their scripts is run."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "status").write_text(guest.output("cat /var/lib/dpkg/status"))
        execute("bash", "-c", UNPACK_PACKAGES, SCRIPTS, scratch, *names)
        unpack(guest, Path(scratch, "packages.tar"))
    guest.run("ldconfig")


class RecordedTree:
    """A folder of `tests/trees`, set up in the guest."""

    def __init__(self, guest: Guest, name: str) -> None:
        self.guest = guest
        self.root = f"/srv/{name}"
        self.recording = TREES / name / "expected.json"

        # What each of Salt's and plimsoll's commands is run through.
        self.enter = []
        if (TREES / name / "enter.sh").exists():
            self.enter = ["sh", f"{self.root}/enter.sh"]

        if PACKAGES[name]:
            add_packages(guest, PACKAGES[name])
        put_tree(guest, name, self.root)
        guest.run("sh", f"{self.root}/setup.sh")

    def apply(self, sls: str, *flags: str) -> dict[str, Any]:
        """plimsoll's results, in Salt's form."""
        command = ["plimsoll", "apply", sls, "--file-root", self.root, "--output=json"]
        done = self.guest.run(*self.enter, *command, *flags, check=False)
        assert done.returncode in (0, 2), done
        return dict(json.loads(done.stdout)["local"])

    def facts(self) -> list[str]:
        done = self.guest.run("sh", f"{self.root}/facts.sh", check=False)
        return done.stdout.splitlines()

    def record(self, python: Path) -> None:
        command = [python, "-W", "ignore", "-c", SALT_PASSES, self.root, *PASSES]
        printed = self.guest.run(*self.enter, *command, seconds=3600).stdout

        passes = []
        for line in printed.splitlines():
            states, facts = json.loads(line)
            print(json.dumps(states, indent=1))
            passes.append({"states": outcomes(states), "facts": facts.splitlines()})
        self.recording.write_text(json.dumps(passes, indent=1) + "\n")


def outcomes(states: dict[str, Any]) -> dict[str, str]:
    """`failed`, `changed` or `unchanged` for each state, by its module and its ID or name."""
    found = {}
    for key, state in states.items():
        module, state_id, name, _ = key.split("_|-")
        has_siblings = sum(it["__id__"] == state_id for it in states.values()) > 1
        label = f"{module} {name if has_siblings else state_id}"

        if state["result"] is False:
            found[label] = "failed"
        else:
            found[label] = "changed" if state["changes"] else "unchanged"
    return found


def put_salt(guest: Guest, more_states: Path) -> Path:
    """Copies this Python and its Salt to the same paths in the guest. Gives the program."""
    python = Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    packages = sysconfig.get_path("purelib")
    shared = library.parent.glob("libpython3.*.so.*")

    unused = [f"{library}/{name}" for name in ("test", "site-packages", "config-*")]
    unused += ["*.opt-?.pyc", "libcloud", "pip", "pygments", "virtualenv", "setuptools"]
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "salt.tar")
        excluded = [f"--exclude={pattern}" for pattern in unused]
        execute("tar", "-cf", archive, *excluded, python, library, packages, *shared)
        unpack(guest, archive)

    for module in more_states.glob("*.py"):
        guest.put(module, f"/srv/states/{module.name}")

    # Not through PYTHONPATH, which dnf's own Python would inherit.
    guest.write(f"{library}/site-packages/salt.pth", packages)
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=Path, required=True, metavar="DIRECTORY")
    parser.add_argument("names", nargs="*", default=list(PACKAGES), metavar="NAME")
    args = parser.parse_args()

    with running_guest() as guest:
        python = put_salt(guest, args.states)
        for name in args.names:
            RecordedTree(guest, name).record(python)


if __name__ == "__main__":
    main()
