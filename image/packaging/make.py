#!/usr/bin/env python3
"""Packs one static binary as a .deb, an .rpm and an OCI archive, with user data, an SBOM and checksums.

The same binary and sources give the same bytes: every time is SOURCE_DATE_EPOCH, or else the last commit's.

usage: make.py x86_64|aarch64 BINARY CA_BUNDLE MANUAL_DIRECTORY
"""

import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import first_boot

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
SHORT_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
SUMMARY = "Node agent for bare-metal Kubernetes workers on OpenStack"
DESCRIPTION = (
    "Measures a worker, configures its kubelet and runtime, and resizes its group."
)
UNIT = PROJECT / "image/systemd/plimsoll.service"
NON_ROOT = "65532:65532"
OCI_TYPE = "application/vnd.oci.image"


@dataclass(frozen=True)
class Release:
    architecture: str
    binary: Path
    version: str
    # The time that every file is given.
    epoch: int

    @property
    def short_architecture(self) -> str:
        """As Debian and OCI name it."""
        return SHORT_ARCHITECTURES[self.architecture]

    @property
    def package_version(self) -> str:
        """With `~`, both dpkg and rpm sort a pre-release before its release."""
        return self.version.replace("-", "~")

    def artifact(self, name: str) -> Path:
        """Everything that is made goes beside the binary."""
        return self.binary.with_name(name)

    def run(self, *argv: object) -> str:
        env = os.environ | {"SOURCE_DATE_EPOCH": str(self.epoch)}
        words = [str(word) for word in argv]
        return subprocess.check_output(words, cwd=PROJECT, env=env, text=True)


def packaged_files(release: Release, manual: Path) -> dict[str, Path]:
    """The source of each file that both packages hold.

    There is no configuration file, so an upgrade never asks about one.
    """
    files = {
        "usr/bin/plimsoll": release.binary,
        "usr/lib/systemd/system/plimsoll.service": UNIT,
        "usr/share/doc/plimsoll/copyright": PROJECT / "LICENSE",
    }
    for page in PROJECT.glob("docs/*.md"):
        files[f"usr/share/doc/plimsoll/{page.name}"] = page
    for template in PROJECT.glob("image/heat/*"):
        files[f"usr/share/plimsoll/heat/{template.name}"] = template
    for path in manual.rglob("*"):
        if path.is_file():
            files[f"usr/share/{path.relative_to(manual)}"] = path
    return files


def stage(release: Release, manual: Path, tree: Path) -> None:
    """Lays the packages' files out under `tree`, as they are to be installed."""
    (tree / "etc/plimsoll").mkdir(parents=True)
    for name, source in packaged_files(release, manual).items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, tree / name)
    (tree / "usr/bin/plimsoll").chmod(0o755)

    for page in list(tree.glob("usr/share/man/*/*")):
        Path(f"{page}.gz").write_bytes(gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()

    for path in [tree, *tree.rglob("*")]:
        os.utime(path, (release.epoch, release.epoch))


def make_rpm(release: Release, tree: Path, work: Path) -> Path:
    macros = {
        "plimsoll_version": release.package_version,
        "plimsoll_summary": SUMMARY,
        "plimsoll_description": DESCRIPTION,
        "plimsoll_tree": tree,
        "_topdir": work,
        "_dbpath": work / "database",
        "_buildhost": "localhost",
        "_binary_payload": "w9.gzdio",
        "_build_id_links": "none",
        "__os_install_post": "%{nil}",
        "debug_package": "%{nil}",
        "use_source_date_epoch_as_buildtime": 1,
        "clamp_mtime_to_source_date_epoch": 1,
    }
    defines = [f"--define={name} {value}" for name, value in macros.items()]

    options = ["--quiet", "-bb", "--target", release.architecture, *defines]
    release.run("rpmbuild", *options, HERE / "plimsoll.spec")

    (built,) = work.glob("RPMS/*/*.rpm")
    return Path(shutil.copyfile(built, release.artifact(built.name)))


def write_control_files(release: Release, tree: Path) -> None:
    """Adds `DEBIAN/`, which describes the files that the tree has now."""
    files = sorted(path for path in tree.rglob("*") if path.is_file())
    control = tree / "DEBIAN"
    control.mkdir()

    fields = {
        "Package": "plimsoll",
        "Version": release.package_version,
        "Architecture": release.short_architecture,
        "Maintainer": "plimsoll <root@localhost>",
        "Installed-Size": sum(path.stat().st_size // 1024 + 1 for path in files),
        "Section": "admin",
        "Priority": "optional",
        "Description": f"{SUMMARY}\n {DESCRIPTION}",
    }
    lines = [f"{name}: {value}\n" for name, value in fields.items()]
    (control / "control").write_text("".join(lines))

    with (control / "md5sums").open("w") as sums:
        for path in files:
            digest = hashlib.md5(path.read_bytes()).hexdigest()
            sums.write(f"{digest}  {path.relative_to(tree)}\n")

    for script in (HERE / "debian").iterdir():
        shutil.copyfile(script, control / script.name)
        (control / script.name).chmod(0o755)


def make_deb(release: Release, tree: Path) -> Path:
    """Changes the tree, so it must come after the .rpm."""
    # Debian's zsh looks here, and not where Fedora's does.
    zsh = tree / "usr/share/zsh"
    (zsh / "site-functions").rename(zsh / "vendor-completions")
    write_control_files(release, tree)

    name = f"plimsoll_{release.package_version}_{release.short_architecture}.deb"
    package = release.artifact(name)
    release.run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, package)
    return package


def tar(release: Release, files: dict[str, bytes]) -> bytes:
    """An archive of the files and their directories, whose bytes depend on nothing else."""
    directories = {str(parent) for name in files for parent in Path(name).parents[:-1]}

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name in sorted({*files, *directories}):
            contents = files.get(name, b"")
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.REGTYPE if name in files else tarfile.DIRTYPE
            entry.mode = 0o755 if entry.isdir() or name == "plimsoll" else 0o644
            entry.size = len(contents)
            entry.mtime = release.epoch
            archive.addfile(entry, io.BytesIO(contents))
    return packed.getvalue()


def encode(document: object) -> bytes:
    return json.dumps(document).encode()


def blob_path(descriptor: dict[str, object]) -> str:
    return f"blobs/{descriptor['digest']}".replace(":", "/")


def add_blob(layout: dict[str, bytes], kind: str, contents: bytes) -> dict[str, object]:
    """Stores the contents in an OCI layout, and returns their descriptor."""
    descriptor: dict[str, object] = {
        "mediaType": f"{OCI_TYPE}.{kind}",
        "digest": f"sha256:{hashlib.sha256(contents).hexdigest()}",
        "size": len(contents),
    }
    layout[blob_path(descriptor)] = contents
    return descriptor


def make_oci(release: Release, ca_bundle: Path) -> Path:
    """The controller's image: the binary and the public root certificates, run as nobody in particular."""
    name = f"localhost/plimsoll:{release.version}"
    platform = {"architecture": release.short_architecture, "os": "linux"}
    layout = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}'}

    root = {
        "plimsoll": release.binary.read_bytes(),
        "etc/ssl/certs/ca-certificates.crt": ca_bundle.read_bytes(),
    }
    layer = add_blob(layout, "layer.v1.tar", tar(release, root))

    created = datetime.fromtimestamp(release.epoch, UTC)
    settings = {
        **platform,
        "created": created.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "config": {"User": NON_ROOT, "Entrypoint": ["/plimsoll"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    config = add_blob(layout, "config.v1+json", encode(settings))

    contents = {
        "schemaVersion": 2,
        "mediaType": f"{OCI_TYPE}.manifest.v1+json",
        "config": config,
        "layers": [layer],
    }
    manifest = add_blob(layout, "manifest.v1+json", encode(contents))
    manifest["platform"] = platform
    manifest["annotations"] = {
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": release.version,
    }
    layout["index.json"] = encode({"schemaVersion": 2, "manifests": [manifest]})

    # Before version 25, `docker load` reads only this.
    for_docker = {
        "Config": blob_path(config),
        "RepoTags": [name],
        "Layers": [blob_path(layer)],
    }
    layout["manifest.json"] = encode([for_docker])

    archive = release.artifact(
        f"plimsoll-{release.version}-{release.architecture}.oci.tar"
    )
    archive.write_bytes(tar(release, layout))
    return archive


def make_user_data(release: Release, deb: Path, rpm: Path) -> list[Path]:
    release_url = os.environ.get("RELEASE_URL", "https://files.example/plimsoll")
    base_url = f"{release_url}/{release.architecture}"

    cloud_init = release.artifact("cloud-init.yaml")
    cloud_init.write_text(first_boot.cloud_init(base_url, deb, rpm))

    made = [cloud_init]
    for name, target in [
        ("ignition.json", first_boot.COREOS),
        ("ignition-flatcar.json", first_boot.FLATCAR),
    ]:
        text = first_boot.ignition(base_url, release.binary, UNIT.read_text(), target)
        made.append(release.artifact(name))
        made[-1].write_text(text)
    return made


def linked_crates(release: Release) -> dict[tuple[str, str], str]:
    """The licence of each crate in this architecture's binary, by name and version."""
    listing = release.run(
        "cargo",
        "tree",
        "--locked",
        "--package=plimsoll",
        f"--target={release.architecture}-unknown-linux-musl",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--no-dedupe",
        "--format={p}|{l}",
    )

    licences = {}
    for line in listing.splitlines():
        crate, licence = line.split("|")
        name, version = crate.split()[:2]
        licences[name, version.removeprefix("v")] = licence
    return licences


def sbom_component(crate: dict[str, str], licence: str) -> dict[str, object]:
    """`crate` is an entry of Cargo.lock."""
    return {
        "type": "library",
        "name": crate["name"],
        "version": crate["version"],
        "purl": f"pkg:cargo/{crate['name']}@{crate['version'].replace('+', '%2B')}",
        "hashes": [{"alg": "SHA-256", "content": crate["checksum"]}],
        "licenses": [{"expression": licence.replace("/", " OR ")}],
    }


def make_sbom(release: Release) -> Path:
    """CycloneDX, of the crates that are linked into this architecture's binary."""
    licences = linked_crates(release)
    components = []
    for crate in tomllib.loads((PROJECT / "Cargo.lock").read_text())["package"]:
        key = (crate["name"], crate["version"])
        # The project's own crates have no checksum.
        if "checksum" in crate and key in licences:
            components.append(sbom_component(crate, licences[key]))

    product = {
        "type": "application",
        "name": "plimsoll",
        "version": release.version,
        "hashes": [{"alg": "SHA-256", "content": sha256(release.binary)}],
    }
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": product},
        "components": components,
    }

    sbom = release.artifact("plimsoll.cdx.json")
    sbom.write_text(json.dumps(document, indent=1) + "\n")
    return sbom


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def source_date() -> int:
    if given := os.environ.get("SOURCE_DATE_EPOCH"):
        return int(given)
    if not (PROJECT / ".git").exists():
        sys.exit(
            "make.py: outside a git checkout, set SOURCE_DATE_EPOCH to the time of the release"
        )

    last_commit = ["git", "log", "-1", "--format=%ct"]
    return int(subprocess.check_output(last_commit, cwd=PROJECT))


def main(architecture: str, binary: Path, ca_bundle: Path, manual: Path) -> None:
    os.umask(0o022)
    workspace = tomllib.loads((PROJECT / "Cargo.toml").read_text())["workspace"]
    version = workspace["package"]["version"]
    release = Release(architecture, binary.resolve(), version, source_date())

    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory) / "tree"
        stage(release, manual, tree)
        rpm = make_rpm(release, tree, Path(directory) / "rpm")
        deb = make_deb(release, tree)

    made = [
        rpm,
        deb,
        make_oci(release, ca_bundle),
        *make_user_data(release, deb, rpm),
        make_sbom(release),
    ]
    sums = (f"{sha256(path)}  {path.name}\n" for path in [binary, *made])
    binary.with_name("SHA256SUMS").write_text("".join(sums))
    print(*made, sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[1] not in SHORT_ARCHITECTURES:
        sys.exit(__doc__)
    main(sys.argv[1], *map(Path, sys.argv[2:]))
