"""Makes sets of containerd's files at random, in every layout and spelling."""

import json
import random
from typing import Any

from runtime_lab import MAIN_FILE, Table

CRI = "io.containerd.grpc.v1.cri"
RUNTIME = "io.containerd.cri.v1.runtime"
IMAGES = "io.containerd.cri.v1.images"

Key = tuple[str, ...]
Settings = dict[Key, Any]

SHIM = "io.containerd.runc.v2"
# By their paths in layout 2.
CRI_SETTINGS: dict[str, list[Any]] = {
    "sandbox_image": ["images.example/pause:1", "images.example/pause:2"],
    "max_concurrent_downloads": [1, 7],
    "image_pull_progress_timeout": ["1m0s", "9m0s"],
    "enable_selinux": [True, False],
    "max_container_log_line_size": [0, 4096],
    "cdi_spec_dirs": [["/cdi/a"], ["/cdi/b", "/cdi/c"]],
    "stream_server_port": ["1001", "1002"],
    "registry.config_path": ["", "/certs/a", "/certs/b"],
    "registry.mirrors.a.endpoint": [["https://a.example"], ["https://b.example"]],
    "cni.bin_dir": ["/cni/a", "/cni/b"],
    "cni.bin_dirs": [["/cni/c"], ["/cni/d", "/cni/e"]],
    "cni.conf_dir": ["/net/a", "/net/b"],
    "cni.max_conf_num": [2, 3],
    "containerd.snapshotter": ["native", "erofs"],
    "containerd.discard_unpacked_layers": [True, False],
    "containerd.default_runtime_name": ["runc", "gpu"],
    "containerd.runtimes.runc.runtime_type": [SHIM],
    "containerd.runtimes.runc.options.SystemdCgroup": [True, False],
    "containerd.runtimes.gpu.runtime_type": [SHIM, "io.containerd.kata.v2"],
    "containerd.runtimes.gpu.options.BinaryName": ["/bin/a", "/bin/b"],
}
OTHER_SETTINGS: dict[Key, list[Any]] = {
    ("root",): ["", "/data/a", "/data/b"],
    ("oom_score",): [0, -999],
    ("debug", "level"): ["debug", "warn"],
    ("grpc", "address"): ["/run/a.sock", "/run/b.sock"],
    ("disabled_plugins",): [["io.containerd.a.v1.a"], ["io.containerd.b.v1.b"]],
    ("plugins", "io.containerd.gc.v1.scheduler", "deletion_threshold"): [4, 5],
    ("plugins", "io.containerd.gc.v1.scheduler", "mutation_threshold"): [40, 50],
}


def cri_key(layout: int, path: Key) -> Key:
    """Where a layout keeps the setting that layout 2 has at this path."""
    if layout < 3:
        return ("plugins", "cri" if layout < 2 else CRI, *path)
    if path == ("sandbox_image",):
        return ("plugins", IMAGES, "pinned_images", "sandbox")
    if path[-1] in ("snapshotter", "discard_unpacked_layers"):
        return ("plugins", IMAGES, path[-1])
    if path[0].startswith(("registry", "max_concurrent", "image_pull")):
        return ("plugins", IMAGES, *path)
    return ("plugins", CRI if path[0].startswith("stream") else RUNTIME, *path)


def to_toml(settings: Settings) -> str:
    """Each key under its table's header, as people write them."""
    text = ""
    for table in sorted({key[:-1] for key in settings}):
        if table:
            text += "[" + ".".join(json.dumps(name) for name in table) + "]\n"
        for key, value in settings.items():
            if key[:-1] == table:
                text += f"{key[-1]} = {json.dumps(value)}\n"
    return text


def find(config: Table, key: Key) -> Any:
    """None if it is not there."""
    found: Any = config
    for name in key:
        found = found.get(name) if isinstance(found, dict) else None
    return found


def random_file(dice: random.Random, layout: int | None, usual: int) -> Settings:
    """Mostly in the spelling of its own layout, or else of the usual one."""
    settings: Settings = {("version",): layout} if layout else {}

    # containerd 2.3 picks at random between a table's two old names in one file.
    old = dice.choice([1, 2]) if (layout or 1) == 1 and usual == 1 else 2
    own = old if (layout or usual) < 3 else 3
    spellings = [own] * 3 + [3 if own < 3 else old] if dice.random() < 0.4 else [own]

    for path in dice.sample(sorted(CRI_SETTINGS), dice.randint(0, 7)):
        key = cri_key(dice.choice(spellings), tuple(path.split(".")))
        if old == 2 or key[1] != CRI:
            settings[key] = dice.choice(CRI_SETTINGS[path])
    for key in dice.sample(sorted(OTHER_SETTINGS), dice.randint(0, 2)):
        settings[key] = dice.choice(OTHER_SETTINGS[key])
    return settings


def random_files(dice: random.Random, newest_layout: int) -> dict[str, str]:
    """A main file and up to three imports. A few are in a layout that is too new."""
    layouts = [None, None, 1, *[*range(2, newest_layout + 1)] * 3]
    if dice.random() < 0.05:
        layouts.append(newest_layout + 1)

    main_layout = dice.choice(layouts)
    main = random_file(dice, main_layout, 1)
    main["imports",] = ["conf.d/*.toml"]
    files = {MAIN_FILE: to_toml(main)}

    for number in range(dice.randint(0, 3)):
        settings = random_file(dice, dice.choice(layouts), main_layout or 1)
        files[f"/etc/containerd/conf.d/{number}.toml"] = to_toml(settings)
    return files
