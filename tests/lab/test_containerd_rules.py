"""Holds how plimsoll reads and writes containerd's files against `config dump`."""

import functools
import os
import random
import tomllib

import pytest
from containerd_cases import (
    CRI,
    CRI_SETTINGS,
    RUNTIME,
    SHIM,
    cri_key,
    find,
    random_files,
    to_toml,
)
from node_lab import execute
from runtime_lab import (
    MAIN_FILE,
    ask,
    check_errors,
    containerd_from,
    containerd_sources,
    node_root,
    on_every_core,
)

pytestmark = pytest.mark.validators

CASES = int(os.environ.get("PLIMSOLL_CASES", 40))
SEED = int(os.environ.get("PLIMSOLL_SEED", 1))
IMPORT = "/etc/containerd/conf.d/extra.toml"
PROFILE = "/etc/plimsoll/plimsoll.toml"
# The errors that say that containerd cannot load its files at all.
FATAL = {"LayoutTooNew", "InvalidPluginName", "MalformedFile", "WrongType"}


@pytest.fixture(scope="module", params=containerd_sources())
def containerd(request):
    return containerd_from(request.param)


def test_debian_has_both_lines_of_releases():
    old, new = (containerd_from(suite).release for suite in containerd_sources()[:2])
    assert old == (1, 7)
    assert new >= (2, 0)


def parse_key(text):
    key, table = (), tomllib.loads(f"{text} = 0")
    while isinstance(table, dict):
        [(name, table)] = table.items()
        key += (name,)
    return key


def view(plimsoll, root, containerd):
    """What `explain` says is in force, as one file that needs no merging."""
    version = f"--containerd-version={containerd.version}"
    sources = ask(plimsoll, root, "explain", "containerd", version)["sources"]
    in_force = [it for it in sources if it["overridden_by"] is None]
    settings = {parse_key(it["key"]): it["value"] for it in in_force}
    del settings["imports",]
    if containerd.release < (2, 0):
        return settings

    layout = settings.get(("version",), 1)
    migrated = {}
    for key, value in settings.items():
        if layout < 3 and key[:2] in [("plugins", "cri"), ("plugins", CRI)]:
            key = cri_key(3, key[2:])
        if key[-1] == "bin_dir" and containerd.release >= (2, 1):
            key, value = (*key[:-1], "bin_dirs"), [value]
        migrated[key] = value
    return migrated | {("version",): min(max(layout, 3), containerd.newest_layout)}


@functools.cache
def default_bin_dirs(containerd):
    """Debian's build has a list of its own."""
    defaults = tomllib.loads(containerd.run("config", "default").stdout)
    return find(defaults, ("plugins", RUNTIME, "cni", "bin_dirs"))


def comparable(dump, containerd):
    """Without what only tells how the settings were spread over files."""
    dump = dump | {"imports": None, "disabled_plugins": set(dump["disabled_plugins"])}

    # containerd 2 prints tables that it has no plugin for, and derives one socket's
    # address from another's only as it migrates.
    dump["plugins"].pop("cri", None)
    dump["plugins"].pop("io.containerd.server.v1.ttrpc", None)
    if containerd.release >= (2, 3):
        dump.pop("grpc", None)

        # No case sets the socket's owner. It is root once migrated, and else the caller.
        server = dump["plugins"]["io.containerd.server.v1.grpc"]
        del server["uid"], server["gid"]

    cni = find(dump, ("plugins", RUNTIME, "cni"))
    if cni and "bin_dirs" in cni and (single := cni.pop("bin_dir", None)):
        is_alone = cni["bin_dirs"] == default_bin_dirs(containerd)
        cni["bin_dirs"] = [single] if is_alone else "both"
    return dump


def differences(one, other, key=()):
    if isinstance(one, dict) and isinstance(other, dict):
        return [
            difference
            for name in sorted(one.keys() | other.keys())
            for difference in differences(one.get(name), other.get(name), (*key, name))
        ]
    return [] if one == other else [f"{'.'.join(key)}: {one} is not {other}"]


def disagreement(plimsoll, containerd, files):
    """None if plimsoll reads the files as containerd does."""
    with node_root(files) as root:
        real = containerd.dump(root)
        errors = check_errors(
            plimsoll, root, f"--containerd-version={containerd.version}"
        )
        fatal = [it["message"] for it in errors if it["code"] in FATAL]

        # A layout that plimsoll does not know may be a later release's.
        is_unknown = any("version = 5" in text for text in files.values())
        if real is None:
            return None if fatal or is_unknown else "containerd refuses them"
        if fatal:
            return f"containerd takes them, but {fatal}"
        settings = view(plimsoll, root, containerd)

    with node_root({MAIN_FILE: to_toml(settings)}) as root:
        modelled = containerd.dump(root)
    if modelled is None:
        return f"containerd takes them, but not plimsoll's view:\n{to_toml(settings)}"
    modelled = comparable(modelled, containerd)
    real = comparable(real, containerd)

    # With both keys CRI does not load, so neither is in force.
    cni = ("plugins", RUNTIME, "cni")
    if find(real, (*cni, "bin_dirs")) == "both":
        if not any("`bin_dirs`" in it["message"] for it in errors):
            return "check passes both bin_dir and bin_dirs"
        find(modelled, cni)["bin_dirs"] = "both"
    return differences(modelled, real) or None


def describe(case, problem, files):
    texts = "".join(f"--- {path}\n{text}" for path, text in files.items())
    return f"case {case}: {problem}\n{texts}"


def test_random_files_are_merged_as_containerd_merges_them(plimsoll, containerd):
    def try_case(case):
        files = random_files(random.Random(f"{SEED}/{case}"), containerd.newest_layout)
        problem = disagreement(plimsoll, containerd, files)
        return problem and describe(case, problem, files)

    failures = [it for it in on_every_core(try_case, range(CASES)) if it]
    assert not failures, f"{len(failures)} of {CASES}\n" + "\n".join(failures[:4])


@pytest.mark.parametrize(
    "line", ["metrics = {grpc_histogram = true,}", r'root = "/\x41"', r'root = "/\e"']
)
def test_toml_1_1_is_an_error_where_it_is_certain(plimsoll, containerd, line):
    with node_root({MAIN_FILE: f"version = 2\n{line}\n"}) as root:
        version = f"--containerd-version={containerd.version}"
        [finding] = ask(plimsoll, root, "check", version)["findings"]
        is_refused = containerd.dump(root) is None

    assert (finding["code"], finding["line"]) == ("MalformedFile", 2)
    assert (finding["severity"] == "error") == (containerd.release < (2, 0))
    assert is_refused or containerd.release >= (2, 0)


def cri_setting(dump, dotted):
    key = cri_key(dump["version"], tuple(dotted.split(".")))
    found = find(dump, key)
    if dotted == "cni.bin_dir" and not found:
        [found] = find(dump, (*key[:-1], "bin_dirs"))
    return found


def apply(plimsoll, root, declared):
    table = ("runtime", "containerd", "config", "plugins", CRI)
    profile = {(*table, *key.split(".")): value for key, value in declared.items()}
    (root / "profile.toml").write_text(to_toml(profile))

    flags = [f"--root={root}", f"--config={root}/profile.toml"]
    done = execute(plimsoll, "apply", *flags, check=False)
    execute("chmod", "-R", "a+rX", root)
    return done


GPU_IMPORT = f"""\
version = 2
[plugins."{CRI}".containerd]
default_runtime_name = "gpu"
runtimes.gpu.runtime_type = "{SHIM}"
"""
SYSTEMD_RUNC = {"containerd.runtimes.runc.options.SystemdCgroup": True}
# The node's files, what the profile declares, and what else must then be in force.
LAYOUTS = {
    "an import in layout 2 defines the default runtime": (
        {MAIN_FILE: 'version = 3\nimports = ["conf.d/*.toml"]\n', IMPORT: GPU_IMPORT},
        {},
        {
            "containerd.runtimes.gpu.runtime_type": SHIM,
            "containerd.runtimes.gpu.options.SystemdCgroup": True,
        },
    ),
    "no version, and the short name": (
        {MAIN_FILE: "[plugins.cri]\nmax_concurrent_downloads = 3\n"},
        {"sandbox_image": "images.example/pause:3"},
        SYSTEMD_RUNC,
    ),
    "no version, and the long name": (
        {MAIN_FILE: f'[plugins."{CRI}"]\nmax_concurrent_downloads = 9\n'},
        {"sandbox_image": "images.example/pause:3"},
        SYSTEMD_RUNC | {"max_concurrent_downloads": 9},
    ),
    "no runtimes, on a node that gets no defaults": (
        {
            MAIN_FILE: "version = 2\n",
            "/etc/systemd/system/kubelet.service": (
                "[Service]\nExecStart=/bin/sh -c 'podman run image kubelet'\n"
            ),
        },
        {"containerd.snapshotter": "native"},
        {"containerd.runtimes.runc.runtime_type": SHIM},
    ),
    "one directory of plugins in layout 3": (
        {MAIN_FILE: "version = 3\n"},
        {"cni.bin_dir": "/cni/a"},
        SYSTEMD_RUNC,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_key_is_written_where_every_release_honours_it(plimsoll, name):
    files, declared, others = LAYOUTS[name]
    layout = tomllib.loads(files[MAIN_FILE]).get("version", 1)
    releases = [containerd_from(source) for source in containerd_sources()]

    with node_root(files) as root:
        done = apply(plimsoll, root, declared)
        assert done.returncode == 0, done.stdout + done.stderr
        assert " 0 changed" in apply(plimsoll, root, declared).stdout

        for containerd in releases:
            if containerd.newest_layout >= layout:
                dump = containerd.dump(root)
                wanted = declared | others
                found = {key: cri_setting(dump, key) for key in wanted}
                assert found == wanted, containerd.version


def test_a_random_key_is_in_force_afterwards_or_plimsoll_says_why_not(
    plimsoll, containerd
):
    keys = sorted(CRI_SETTINGS.keys() - {"cni.bin_dirs"})

    def try_case(case):
        """The problem, or else whether the keys were applied without a doubt."""
        dice = random.Random(f"{SEED}/{case}/apply")
        files = random_files(dice, containerd.newest_layout)
        declared = {it: dice.choice(CRI_SETTINGS[it]) for it in dice.sample(keys, 2)}

        with node_root(files) as root:
            if containerd.dump(root) is None:
                return False
            done = apply(plimsoll, root, declared)
            if done.returncode != 0 or "version is unknown" in done.stderr:
                return False
            dump = containerd.dump(root)

        found = dump and {key: cri_setting(dump, key) for key in declared}
        return found == declared or describe(case, f"{found}, not {declared}", files)

    outcomes = on_every_core(try_case, range(CASES))
    failures = [it for it in outcomes if isinstance(it, str)]
    assert not failures, f"{len(failures)} of {CASES}\n" + "\n".join(failures[:4])
    print(f"{outcomes.count(True)} of {CASES} were applied")
    assert outcomes.count(True) >= CASES / 8


def test_registries_are_written_as_containerd_reads_them(plimsoll, containerd):
    profile = (
        '[registries."docker.io"]\nmirrors = ["https://mirror.example"]\n'
        'username = "worker"\npassword = "a\\"b\\u001b"\n'
    )
    with node_root({PROFILE: profile}) as root:
        execute(plimsoll, "apply", f"--root={root}")
        execute("chmod", "-R", "a+rX", root)
        registry = cri_setting(containerd.dump(root), "registry")

    assert registry["config_path"] == "/etc/containerd/certs.d"
    logins = {host: it["auth"]["password"] for host, it in registry["configs"].items()}
    assert logins == dict.fromkeys(
        ["registry-1.docker.io", "mirror.example"], 'a"b\x1b'
    )
