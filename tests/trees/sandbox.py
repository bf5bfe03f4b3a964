"""The directory that a recorded case runs in: its files as the case gives them, and as a run leaves them."""

from __future__ import annotations

import base64
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Stands for the path of the root, which differs from run to run.
ROOT_MARK = "@ROOT@"


@dataclass(frozen=True)
class Sandbox:
    """The temporary directory of one case."""

    base: Path

    @property
    def root(self) -> Path:
        return self.base / "root"

    def hide_root(self, text: str) -> str:
        return text.replace(str(self.root), ROOT_MARK)

    def fill(self, files: Json) -> None:
        """Make the directories, and a case's `files` in them."""
        for name in ("states", "pillar", "root", "state", "home", "tmp"):
            (self.base / name).mkdir()

        for name, entry in files.items():
            top, _, rest = name.partition("/")
            if top not in ("states", "pillar", "before") or ".." in Path(rest).parts:
                raise ValueError(f"{name}: not under states/, pillar/ or before/")
            folder = self.root if top == "before" else self.base / top
            self._create(folder / rest.lstrip("/"), entry)

    def _create(self, path: Path, entry: Any) -> None:
        spec = entry if isinstance(entry, dict) else {"text": entry}
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in spec:
            path.symlink_to(spec["link"].replace(ROOT_MARK, str(self.root)))
            return

        if spec.get("dir"):
            path.mkdir(exist_ok=True)
        elif "base64" in spec:
            path.write_bytes(base64.b64decode(spec["base64"]))
        else:
            text = join_lines(spec["text"]).replace(ROOT_MARK, str(self.root))
            path.write_bytes(text.encode())
        if "mode" in spec:
            path.chmod(int(spec["mode"], 8))

    def snapshot(self) -> Json:
        """Describe everything under the root, without following links."""
        found: Json = {}
        for folder, dirs, files in os.walk(self.root):
            for path in (Path(folder, name) for name in dirs + files):
                found[str(path.relative_to(self.root))] = self._describe(path)
        return dict(sorted(found.items()))

    def _describe(self, path: Path) -> Json:
        bits = path.lstat().st_mode
        mode = f"{stat.S_IMODE(bits):04o}"
        if stat.S_ISLNK(bits):
            return {"link": self.hide_root(os.readlink(path))}
        if stat.S_ISDIR(bits):
            return {"mode": mode, "dir": True}
        if not stat.S_ISREG(bits):
            return {"mode": mode, "special": True}

        data = path.read_bytes()
        try:
            return {"mode": mode, "text": split_lines(self.hide_root(data.decode()))}
        except UnicodeDecodeError:
            return {"mode": mode, "base64": base64.b64encode(data).decode()}


def join_lines(text: str | list[str]) -> str:
    """A case gives a file as one string, or as a list of lines that each end in a newline."""
    return text if isinstance(text, str) else "".join(line + "\n" for line in text)


def split_lines(text: str) -> str | list[str]:
    return text[:-1].split("\n") if text.endswith("\n") else text
