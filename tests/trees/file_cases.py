"""Seeded random file states, and the files that they start from. `@` stands for the case's root."""

from __future__ import annotations

import os
import random
from dataclasses import dataclass
from typing import Any

Choices = dict[str, list[Any]]

# A mode, and a file's text, a link's target or None for a directory.
Entry = tuple[int, str | None]
LINK = 0o120000

SOURCES = {
    "plain": "a = 1\n",
    "bare": "no newline",
    "crlf": "a\r\nb\r\n",
    "page": "{{ word | default('none') }}\n{% if true %}\nyes\n{% endif %}\n",
    "tree/one": "1\n",
    "tree/two.conf": "{{ 1 + 1 }}\n",
    "tree/sub/three": "3\n",
}
LINES = [
    "a = 1", "a=2", "b = two words", "# a = 1", "#b=3", "  c: 3", "\tindented", "", "A = 1", "[main]", "[other]",
    "# BEGIN", "# END", "last", "a = 1  # why", "path = /x/y", "; note",
]  # fmt: skip
PLACES = [
    "@/file",
    "@/new",
    "@/dir",
    "@/dir/inner",
    "@/dir/new",
    "@/link",
    "@/dirlink",
    "@/deep/er/new",
    "@/file/new",
]
TEXTS = [
    "a = 1",
    "a=9",
    "new",
    "  c: 3",
    "x\ny",
    "x\ny\n",
    "last",
    "path = /x/y",
    "b  =  two words",
]
PATTERNS = [
    "^a",
    "a = 1",
    r"^#?\s*a\s*=.*$",
    "b",
    "^last$",
    "absent",
    "c: ",
    r"^\[main\]",
    r"(\w+) = (\d)",
    "^[aA]",
]
YES = [True]
EITHER = [True, False]
MODES = ["0600", "755", 640, "0444"]
EDITED = ["@/file"] * 12 + ["@/link", "@/new"]
# Only root can give a file away.
OWNERS: Choices = (
    {"user": ["daemon", "root"], "group": ["daemon"]} if os.geteuid() == 0 else {}
)
# The functions that take an owner.
OWNED = (
    "managed",
    "directory",
    "symlink",
    "copy",
    "recurse",
    "serialize",
    "line",
    "extracted",
)

# For each function: its weight, the arguments that it always has, and those that it may have.
FUNCTIONS: dict[str, tuple[int, Choices, Choices]] = {
    "file.managed": (
        4,
        {"name": PLACES, "contents": [*TEXTS, "", ["a", "b"], 5, True]},
        {
            "mode": MODES,
            "makedirs": YES,
            "dir_mode": MODES,
            "replace": [False],
            "create": [False],
            "follow_symlinks": [False],
            "contents_newline": [False],
            "allow_empty": [False],
            "show_changes": [False],
        },
    ),
    "file.managed from a source": (
        4,
        {
            "name": PLACES,
            "source": [
                "salt://plain",
                "salt://bare",
                "salt://crlf",
                "salt://page",
                "salt://absent",
                "@/data",
                "@/absent",
                ["salt://absent", "salt://plain"],
                None,
            ],
        },
        {
            "mode": MODES,
            "makedirs": YES,
            "replace": [False],
            "create": [False],
            "template": ["jinja"],
            "context": [{"word": "given"}],
            "defaults": [{"word": "usual"}],
            "follow_symlinks": [False],
        },
    ),
    "file.directory": (
        4,
        {"name": [*PLACES, "@/dir/", "@/dir", "@/dir"]},
        {
            "mode": MODES,
            "makedirs": YES,
            "file_mode": MODES,
            "clean": YES,
            "force": YES,
            "exclude_pat": ["inn*", "E@b"],
            "recurse": [
                ["mode"],
                ["user", "mode", "ignore_files"],
                ["group", "ignore_dirs"],
            ],
            "allow_symlink": [False],
            "children_only": YES,
            "backupname": ["@/saved"],
            "max_depth": [0, 1],
            "follow_symlinks": YES,
        },
    ),
    "file.symlink": (
        3,
        {"name": PLACES, "target": ["@/file", "file", "@/dir", "@/absent", "dir"]},
        {
            "force": YES,
            "makedirs": YES,
            "backupname": ["@/saved", "saved"],
            "atomic": YES,
            "inherit_user_and_group": YES,
        },
    ),
    "file.absent": (1, {"name": PLACES}, {}),
    "file.exists": (1, {"name": PLACES}, {}),
    "file.missing": (1, {"name": PLACES}, {}),
    "file.touch": (1, {"name": PLACES}, {"makedirs": YES}),
    "file.copy": (
        3,
        {"name": PLACES, "source": ["@/data", "@/dir/sub", "@/datalink", "@/absent"]},
        {
            "force": YES,
            "makedirs": YES,
            "preserve": YES,
            "mode": MODES,
            "subdir": YES,
            "dir_mode": MODES,
        },
    ),
    "file.rename": (
        2,
        {"name": PLACES, "source": ["@/data", "@/dir/sub", "@/datalink", "@/absent"]},
        {
            "force": YES,
            "makedirs": YES,
        },
    ),
    "file.recurse": (
        3,
        {
            "name": [*PLACES, "@/dir", "@/dir/"],
            "source": ["salt://tree", "salt://tree/"],
        },
        {
            "clean": YES,
            "file_mode": MODES,
            "dir_mode": MODES,
            "template": ["jinja"],
            "include_pat": ["*.conf", "E@e$"],
            "exclude_pat": ["sub*", "inner"],
            "maxdepth": [0, 1],
            "replace": [False],
            "include_empty": YES,
        },
    ),
    "file.append": (
        2,
        {"name": [*EDITED, "@/deep/new"], "text": [*TEXTS, ["a = 1", "new"]]},
        {
            "makedirs": YES,
            "ignore_whitespace": [False],
        },
    ),
    "file.prepend": (
        2,
        {"name": [*EDITED, "@/deep/new"], "text": [*TEXTS, ["a = 1", "new"]]},
        {
            "makedirs": YES,
            "header": YES,
        },
    ),
    "file.replace": (
        4,
        {"name": EDITED, "pattern": PATTERNS, "repl": [*TEXTS, "", r"<\g<0>>", 7]},
        {
            "count": [1, 2],
            "append_if_not_found": YES,
            "prepend_if_not_found": YES,
            "not_found_content": ["added"],
            "backup": [False, ".old"],
            "ignore_if_missing": YES,
            "flags": [["IGNORECASE"], ["MULTILINE", "DOTALL"], 0],
            "backslash_literal": YES,
            "show_changes": [False],
        },
    ),
    "file.line": (
        6,
        {
            "name": EDITED,
            "content": TEXTS,
            "mode": ["ensure", "replace", "delete", "insert"],
        },
        {
            "match": PATTERNS,
            "before": PATTERNS,
            "after": PATTERNS,
            "location": ["start", "end"],
            "indent": [False],
            "create": YES,
            "file_mode": MODES,
        },
    ),
    "file.blockreplace": (
        3,
        {"name": ["@/file"], "marker_start": ["# BEGIN"], "marker_end": ["# END"]},
        {
            "content": [*TEXTS, ""],
            "append_if_not_found": YES,
            "prepend_if_not_found": YES,
            "append_newline": EITHER,
            "insert_before_match": PATTERNS,
            "insert_after_match": PATTERNS,
            "backup": [False],
        },
    ),
    "file.comment": (
        2,
        {"name": EDITED, "regex": PATTERNS},
        {"char": [";"], "backup": [False], "ignore_missing": YES},
    ),
    "file.uncomment": (
        2,
        {"name": EDITED, "regex": PATTERNS},
        {"char": [";"], "backup": [False]},
    ),
    "file.keyvalue": (
        3,
        {
            "name": EDITED,
            "key": ["a", "b", "A", "c", "z"],
            "value": [1, "two words", "X"],
        },
        {
            "separator": [" = ", ": ", " "],
            "append_if_not_found": YES,
            "prepend_if_not_found": YES,
            "count": [-1, 2],
            "uncomment": ["#", "# "],
            "key_ignore_case": YES,
            "value_ignore_case": YES,
            "ignore_if_missing": YES,
            "create_if_missing": YES,
        },
    ),
    "file.serialize": (
        2,
        {
            "name": ["@/new", "@/data", "@/data", "@/deep/new"],
            "dataset": [
                {"b": 1, "a": {"y": [1, "2"], "x": None}},
                {"a": {"z": "yes"}, "é": "0644"},
                {"a": {"y": [1]}},
                {},
            ],
            "serializer": ["json", "yaml"],
        },
        {"merge_if_exists": YES, "makedirs": YES, "mode": MODES, "create": [False]},
    ),
    "archive.extracted": (
        5,
        {
            "name": [
                "@/new",
                "@/new/",
                "@/dir",
                "@/deep/er/new",
                "@/dirlink",
                "@/file",
            ],
            "source": [
                "salt://tree.tar.gz",
                "salt://tree.tar.gz",
                "salt://tree.tar",
                "salt://tree.zip",
                "salt://flat.zip",
            ],
        },
        {
            "if_missing": ["@/file", "@/new/tree"],
            "enforce_toplevel": [False],
            "overwrite": YES,
            "clean": YES,
            "options": ["--strip-components=1"],
            "force": YES,
            "clean_parent": YES,
            "keep_source": [False],
            "enforce_ownership_on": ["@/new/tree"],
            "extract_perms": [False],
            "trim_output": [1],
        },
    ),
    "cmd.run": (
        3,
        {
            "name": [
                "true",
                "exit 3",
                "echo $WORD > @/new",
                "cat > @/new",
                "touch @/new; false",
                "pwd -P | grep dir",
                "echo changed=no",
                "echo changed=yes comment=done",
                "echo '{\"changed\": false}'",
                "echo oops >&2; exit 1",
            ]
        },
        {
            "cwd": ["@/dir", "@/absent"],
            "env": [{"WORD": "a b"}, [{"WORD": 1}]],
            "stdin": ["in"],
            "umask": ["077", 27],
            "creates": ["@/new", "@/file", ["@/file", "@/new"]],
            "success_retcodes": [[3], 1],
            "stateful": YES,
            "unless": ["true", ["true", "false"], "test -e @/new"],
            "onlyif": ["false", ["true", "false"], True],
            "success_stderr": [["oops"]],
            "hide_output": YES,
            "check_cmd": [["test -e @/new"]],
        },
    ),
    "ini.options_present": (
        3,
        {
            "name": EDITED,
            "sections": [
                {"main": {"a": 1}},
                {"main": {"a": "9", "z": True}, "fresh": {"k": "v"}},
                {"a": 1},
                {"other": {"b": 3}},
            ],
        },
        {"strict": YES, "no_spaces": YES, "separator": [":"]},
    ),
    "ini.options_absent": (
        1,
        {
            "name": ["@/ini", "@/new"],
            "sections": [{"main": ["a", "z"]}, {"absent": ["a"]}],
        },
        {},
    ),
    "ini.sections_absent": (
        1,
        {"name": ["@/ini", "@/new"], "sections": [["main"], ["other", "absent"]]},
        {},
    ),
}

# Where Salt fails late, writes in a dry run, or does not report what it did. plimsoll does not follow it there.
SALTS_FAULTS: list[tuple[str, dict[str, Any]]] = [
    ("archive.extracted", {"clean": True, "clean_parent": True}),
    (
        "archive.extracted",
        {"source": "salt://tree.zip", "options": "--strip-components=1"},
    ),
    (
        "archive.extracted",
        {"source": "salt://flat.zip", "options": "--strip-components=1"},
    ),
    ("file.copy", {"source": "@/dir/sub", "force": True}),
    ("file.directory", {"name": "@/dirlink", "force": True}),
    ("file.keyvalue", {"create_if_missing": True, "ignore_if_missing": True}),
    ("file.line", {"name": "@/new", "create": True, "mode": "replace"}),
    ("file.line", {"name": "@/new", "create": True, "mode": "delete"}),
    ("file.recurse", {"name": "@/dirlink", "include_empty": True}),
    ("ini.options_present", {"strict": True, "no_spaces": True}),
]


@dataclass
class Case:
    function: str
    arguments: dict[str, Any]
    before: dict[str, Entry]
    # Whether those files start as another user's.
    foreign: bool


def starting_files(rng: random.Random) -> dict[str, Entry]:
    newline = rng.choice(["\n"] * 7 + ["\r\n"])
    mode = rng.choice([0o644, 0o600])
    lines = rng.sample(LINES, rng.randint(0, 9))

    return {
        "file": (mode, "".join(line + newline for line in lines)),
        "data": (0o644, '{"a": {"y": [1]}, "keep": true}\n'),
        "ini": (0o644, "a=0\n[main]\n# why\na=1\n\n[other]\nb = 2\n"),
        "dir": (0o750, None),
        "dir/inner": (0o640, "a = 1\n"),
        "dir/one": (0o644, rng.choice(["1\n", "old\n"])),
        "dir/sub": (0o700, None),
        "dir/sub/leaf": (0o600, ""),
        "link": (LINK, rng.choice(["file", "@/file"])),
        "dirlink": (LINK, "dir"),
        "datalink": (LINK, "data"),
    }


def draw(rng: random.Random) -> Case:
    weights = [weight for weight, _, _ in FUNCTIONS.values()]
    (label,) = rng.choices(list(FUNCTIONS), weights)
    function = label.split()[0]

    _, always, maybe = FUNCTIONS[label]
    if function.endswith(OWNED):
        maybe = maybe | OWNERS
    optional = rng.sample(list(maybe), rng.randint(0, min(4, len(maybe))))
    given = always | {name: maybe[name] for name in optional}

    before = starting_files(rng)
    arguments = {name: rng.choice(choices) for name, choices in given.items()}

    # A backup, a preserved copy and a moved link keep their owner here, and become root's in Salt.
    backs_up = function == "file.replace" and arguments.get("backup") is not False
    keeps_owner = backs_up or "preserve" in arguments or function == "file.rename"
    foreign = rng.random() < 0.3 and bool(OWNERS) and not keeps_owner
    return Case(function, arguments, before, foreign)


def meets_a_fault_of_salt(case: Case) -> bool:
    return any(
        function == case.function and arguments.items() <= case.arguments.items()
        for function, arguments in SALTS_FAULTS
    )


def make(seed: int) -> Case:
    """The same case for the same seed, as long as the tables above stay as they are."""
    rng = random.Random(seed)
    while True:
        case = draw(rng)
        if not meets_a_fault_of_salt(case):
            return case
