"""The states that `interruptions.py` interrupts, and the files that they start from.

Every state that changes a file is here, each with the arguments that give it the most steps.
"""

from __future__ import annotations

import os
import shutil
import struct
import tarfile
from pathlib import Path
from typing import Any

State = dict[str, list[dict[str, Any]]]

# Under --root, owners are left alone unless the test runs as root.
OWNER = {"user": 2, "group": 3}
TEXT = "[main]\na = 1\n# b = 2\n# BEGIN\n# END\n[other]\nc = 3\n"


def state(function: str, name: str, **arguments: Any) -> State:
    given = {"name": name} | arguments
    return {function: [{key: value} for key, value in given.items()]}


def edit(function: str, **arguments: Any) -> State:
    return state(function, "/file", **arguments)


def extract(name: str, source: str, **arguments: Any) -> State:
    return state("archive.extracted", name, source=f"salt://{source}", **arguments)


CASES = {
    "managed-new": state("file.managed", "/a/b/new", contents="x", makedirs=True, mode="640", **OWNER),
    "managed-over": edit("file.managed", source="salt://tree/one", backup="minion", **OWNER),
    "managed-owner": edit("file.managed", mode="4750", **OWNER),
    "serialize": state("file.serialize", "/a/new", dataset={"a": 1}, makedirs=True, mode="600"),
    "directory-new": state("file.directory", "/a/b", makedirs=True, mode="2750", **OWNER),
    "directory-over": edit("file.directory", backupname="/saved", **OWNER),
    "directory-recurse": state(
        "file.directory", "/dir", recurse=["user", "group"], mode="711", clean=True, exclude_pat="tree*", **OWNER
    ),
    "recurse-new": state(
        "file.recurse", "/a/b", source="salt://tree", keep_symlinks=True, creates="/a/b", dir_mode="750", **OWNER
    ),
    "recurse-clean": state("file.recurse", "/dir", source="salt://tree", clean=True),
    "absent": state("file.absent", "/dir"),
    "symlink-new": state("file.symlink", "/a/link", target="/file", makedirs=True, **OWNER),
    "symlink-over": edit("file.symlink", target="dir", backupname="saved"),
    "symlink-inherit": state("file.symlink", "/link", target="dir", inherit_user_and_group=True),
    "touch": state("file.touch", "/a/new", makedirs=True),
    "copy-file": state("file.copy", "/a/new", source="/file", makedirs=True, preserve=True),
    "copy-directory": state("file.copy", "/a/new", source="/dir", makedirs=True, **OWNER),
    "copy-force": edit("file.copy", source="/dir", force=True),
    "rename": state("file.rename", "/dir", source="/file", force=True),
    "append": state("file.append", "/a/new", text="x", makedirs=True),
    "prepend": edit("file.prepend", text="x"),
    "replace": state("file.replace", "/link", pattern="a = 1", repl="a = 2"),
    "line": edit("file.line", content="x", mode="ensure", after="a = 1", file_mode="600", **OWNER),
    "blockreplace": edit("file.blockreplace", marker_start="# BEGIN", marker_end="# END", content="x"),
    "comment": edit("file.comment", regex="^a = 1"),
    "uncomment": edit("file.uncomment", regex="b = 2"),
    "keyvalue": edit("file.keyvalue", key="a", value="2", separator=" = "),
    "options-present": edit("ini.options_present", sections={"main": {"d": 4}}),
    "options-absent": edit("ini.options_absent", sections={"main": ["a"]}),
    "sections-present": edit("ini.sections_present", sections=["third"]),
    "sections-absent": edit("ini.sections_absent", sections=["other"]),
    "tar-if-missing": extract("/a/b", "tree.tar.gz", if_missing="/a/b/tree", **OWNER),
    "tar-over-older": extract("/dir", "tree.tar.gz", source_hash_update=True),
    "zip-clean": extract("/dir", "tree.zip", clean=True),
}  # fmt: skip


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def write_sources(states: Path) -> None:
    tree = states / "tree"
    write(tree / "one", "1\n", 0o755)
    write(tree / "sub/two", "2\n")
    (tree / "link").symlink_to("one")
    (tree / "sub").chmod(0o750)
    shutil.make_archive(str(tree), "zip", states, "tree")

    with tarfile.open(states / "tree.tar.gz", "w:gz") as archive:
        archive.add(tree, "tree")
        for name, kind in [("again", tarfile.LNKTYPE), ("closed", tarfile.DIRTYPE)]:
            member = tarfile.TarInfo(f"tree/{name}")
            member.type = kind
            member.mode = 0o555
            member.linkname = "tree/one" if kind == tarfile.LNKTYPE else ""
            archive.addfile(member)

        # It comes last, so an older file of its name makes the archive look complete too soon.
        archive.add(tree / "one", "tree/closed/last")


def acl_for_one_reader() -> bytes:
    """`u::rw,u:1234:r,g::-,m::r,o::-`, as the kernel stores it."""
    nobody = 2**32 - 1
    entries = [
        (1, 6, nobody),
        (2, 4, 1234),
        (4, 0, nobody),
        (16, 4, nobody),
        (32, 0, nobody),
    ]
    return struct.pack("<I", 2) + b"".join(
        struct.pack("<HHI", *entry) for entry in entries
    )


def lay_out_root(root: Path) -> None:
    write(root / "file", TEXT)
    os.setxattr(root / "file", "system.posix_acl_access", acl_for_one_reader())

    write(root / "dir/stray", "stray\n", 0o600)
    write(root / "dir/tree/closed/last", "older\n")
    (root / "dir/alias").symlink_to("stray")
    (root / "var/lib").mkdir(parents=True)

    (root / "link").symlink_to("file")
    if os.geteuid() == 0:
        os.lchown(root / "link", 4, 5)
