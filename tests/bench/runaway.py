#!/usr/bin/env python3
"""Time how soon templates that would never end are refused.

    runaway.py --bin PATH [--only KIND...]

Each kind spends its time on another sort of work. One that takes far longer than the others is charged
too few steps in `agent/salt/src/python/work.rs`.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

LIMIT_SECONDS = 2

TEXT = "'ab c' * 25000"
NUMBERS = "range(2000) | list"
HOSTS = "([{'name': 'a', 'port': 1}] * 500)"

# The value of `v`, and what is done again and again.
KINDS = {
    "empty loop": ("0", ""),
    "break": ("0", "{% for k in range(1000) %}{% break %}{% endfor %}"),
    "loop condition": (NUMBERS, "{% for k in v if k < 0 %}{% endfor %}"),
    "arithmetic": ("0", "{% set x = i * j + 1 %}"),
    "undefined": ("0", "{% if absent is defined %}{% endif %}"),
    "macro": ("0", "{% do nothing(i, j) %}"),
    "literal": ("0", "{% set x = {'a': [i], 'b': j} %}"),
    "include": ("0", "{% include 'empty' %}"),
    "missing include": ("0", "{% include 'absent' ignore missing %}"),
    "renderer": ("0", "{% do salt['slsutil.renderer'](string='a: 1') %}"),
    "copy": ("'a' * 9000000", "{% set x = v ~ i %}"),
    "short filter": ("'a'", "{% set x = v | quote %}"),
    "upper": (TEXT, "{% set x = v | upper %}"),
    "title": (TEXT, "{% set x = v | title %}"),
    "replace": (TEXT, "{% set x = v.replace('a', 'b') %}"),
    "split": (TEXT, "{% set x = v.split() %}"),
    "wordwrap": (TEXT, "{% set x = v | wordwrap %}"),
    "hash": (TEXT, "{% set x = v | md5 %}"),
    "substring": (TEXT, "{% set x = 'ab cc' in v %}"),
    "membership": (NUMBERS, "{% set x = -1 in v %}"),
    "sort": (NUMBERS, "{% set x = v | sort %}"),
    "unique": (NUMBERS, "{% set x = v | unique %}"),
    "compare lists": (NUMBERS, "{% set x = v | compare_lists(v) %}"),
    "join": (NUMBERS, "{% set x = v | join %}"),
    "map": (HOSTS, "{% set x = v | map(attribute='name') %}"),
    "select": (HOSTS, "{% set x = v | selectattr('port', 'eq', 2) %}"),
    "print": (HOSTS, "{% set x %}{{ v }}{% endset %}"),
    "yaml": (HOSTS, "{% set x = v | yaml %}"),
    "json": (HOSTS, "{% set x = v | json %}"),
    "load yaml": (f"{HOSTS} | yaml", "{% set x = v | load_yaml %}"),
    "load json": (f"{HOSTS} | json", "{% set x = v | load_json %}"),
    "address": ("'10.0.0.1'", "{% set x = v | ipaddr %}"),
    "regex": ("'abc'", r"{% set x = v | regex_replace('\\w+' ~ j, 'c') %}"),
    "regex matches": (TEXT, "{% set x = v | regex_replace('[ab]', 'c') %}"),
    "backtracking": ("'a' * 14", r"{% set x = v | regex_search('^(a|a?)+\\1(?=b)') %}"),
    "pillar": ("0", "{% do salt['pillar.get']('a:b', 1) %}"),
    "merge": (f"{{'a': {HOSTS}}}", "{% do salt['slsutil.merge'](v, v) %}"),
    "file": ("0", "{% do salt['file.file_exists']('/etc/a') %}"),
}


def template(kind: str, outer: int = 100_000, inner: int = 1000) -> str:
    value, body = KINDS[kind]
    return (
        "{% macro nothing(a, b) %}{% endmacro %}"
        f"{{% set v = {value} %}}"
        f"{{% for i in range({outer}) %}}{{% for j in range({inner}) %}}"
        f"{body}{{% endfor %}}{{% endfor %}}"
    )


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def apply(program: Path, text: str) -> tuple[float, str]:
    """The processor time of a dry run of this SLS, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.sls").write_text(text)
        Path(folder, "empty").touch()
        command = [
            str(program),
            "apply",
            "main",
            "--dry-run",
            "--root",
            ".",
            "--file-root",
            ".",
        ]

        before = processor_seconds()
        ended = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=False
        )
        return processor_seconds() - before, ended.stdout + ended.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True, type=Path, metavar="PATH")
    parser.add_argument("--only", nargs="+", choices=KINDS, metavar="KIND")
    args = parser.parse_args()

    slowest = 0.0
    for kind in args.only or KINDS:
        seconds, printed = apply(args.bin.resolve(), template(kind))
        if "steps" not in printed:
            print(f"{kind} was not refused for its steps: {printed}")
            return 1

        print(f"{seconds:5.2f} s  {kind}", flush=True)
        slowest = max(slowest, seconds)

    print(f"{slowest:5.2f} s  at most")
    return 0 if slowest <= LIMIT_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
