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
DESCRIPTION = "Measures a worker, configures its kubelet and runtime, and resizes its group."
UNIT = PROJECT / "image/systemd/plimsoll.service"
NON_ROOT = "65532:65532"
OCI_TYPE = "application/vnd.oci.image"


@dataclass(frozen=True)
class Release:
    architecture: str
    binary: Path
    version: str
    epoch: int

    @property
    def short_architecture(self) -> str:
        return SHORT_ARCHITECTURES[self.architecture]

    def run(self, *argv: object) -> str:
        env = os.environ | {"SOURCE_DATE_EPOCH": str(self.epoch)}
        return subprocess.check_output([str(word) for word in argv], cwd=PROJECT, env=env, text=True)


def stage(release: Release, manual: Path, tree: Path) -> None:
    """The files that both packages hold. There is no configuration file, so an upgrade never asks about one."""
    files = {
        "usr/bin/plimsoll": release.binary,
        "usr/lib/systemd/system/plimsoll.service": UNIT,
        "usr/share/doc/plimsoll/copyright": PROJECT / "LICENSE",
    }
    files |= {f"usr/share/doc/plimsoll/{page.name}": page for page in PROJECT.glob("docs/*.md")}
    files |= {f"usr/share/plimsoll/heat/{template.name}": template for template in PROJECT.glob("image/heat/*")}
    files |= {f"usr/share/{path.relative_to(manual)}": path for path in manual.rglob("*") if path.is_file()}
    (tree / "etc/plimsoll").mkdir(parents=True)
    for name, source in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, tree / name)
    for page in list(tree.glob("usr/share/man/*/*")):
        Path(f"{page}.gz").write_bytes(gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()
    (tree / "usr/bin/plimsoll").chmod(0o755)
    for path in [tree, *tree.rglob("*")]:
        os.utime(path, (release.epoch, release.epoch))


def make_rpm(release: Release, tree: Path, work: Path) -> Path:
    macros = {
        "plimsoll_version": release.version.replace("-", "~"),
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
    release.run("rpmbuild", "--quiet", "-bb", "--target", release.architecture, *defines, HERE / "plimsoll.spec")
    (built,) = work.glob("RPMS/*/*.rpm")
    return Path(shutil.copyfile(built, release.binary.with_name(built.name)))


def make_deb(release: Release, tree: Path) -> Path:
    # Debian's zsh looks here, and not where Fedora's does.
    (tree / "usr/share/zsh/site-functions").rename(tree / "usr/share/zsh/vendor-completions")
    files = sorted(path for path in tree.rglob("*") if path.is_file())
    fields = {
        "Package": "plimsoll",
        "Version": release.version.replace("-", "~"),
        "Architecture": release.short_architecture,
        "Maintainer": "plimsoll <root@localhost>",
        "Installed-Size": sum(path.stat().st_size // 1024 + 1 for path in files),
        "Section": "admin",
        "Priority": "optional",
        "Description": f"{SUMMARY}\n {DESCRIPTION}",
    }
    control = tree / "DEBIAN"
    control.mkdir()
    (control / "control").write_text("".join(f"{name}: {value}\n" for name, value in fields.items()))
    sums = (f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(tree)}\n" for path in files)
    (control / "md5sums").write_text("".join(sums))
    for script in (HERE / "debian").iterdir():
        Path(shutil.copyfile(script, control / script.name)).chmod(0o755)
    package = release.binary.with_name(f"plimsoll_{fields['Version']}_{release.short_architecture}.deb")
    release.run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, package)
    return package


def tar(release: Release, files: dict[str, bytes]) -> bytes:
    directories = {str(parent) for name in files for parent in Path(name).parents[:-1]}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name in sorted({*files, *directories}):
            entry, contents = tarfile.TarInfo(name), files.get(name, b"")
            entry.type = tarfile.REGTYPE if name in files else tarfile.DIRTYPE
            entry.mode = 0o755 if entry.isdir() or name == "plimsoll" else 0o644
            entry.size, entry.mtime = len(contents), release.epoch
            archive.addfile(entry, io.BytesIO(contents))
    return packed.getvalue()


def make_oci(release: Release, ca_bundle: Path) -> Path:
    """The controller's image: the binary and the public root certificates, run as nobody in particular."""
    files = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}'}

    def blob(kind: str, contents: bytes) -> dict[str, object]:
        digest = hashlib.sha256(contents).hexdigest()
        files[f"blobs/sha256/{digest}"] = contents
        return {"mediaType": f"{OCI_TYPE}.{kind}", "digest": f"sha256:{digest}", "size": len(contents)}

    def path(descriptor: dict[str, object]) -> str:
        return f"blobs/{descriptor['digest']}".replace(":", "/")

    root = {"plimsoll": release.binary.read_bytes(), "etc/ssl/certs/ca-certificates.crt": ca_bundle.read_bytes()}
    layer = blob("layer.v1.tar", tar(release, root))
    platform = {"architecture": release.short_architecture, "os": "linux"}
    settings = {
        **platform,
        "created": datetime.fromtimestamp(release.epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "config": {"User": NON_ROOT, "Entrypoint": ["/plimsoll"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    config = blob("config.v1+json", json.dumps(settings).encode())
    contents = {"schemaVersion": 2, "mediaType": f"{OCI_TYPE}.manifest.v1+json", "config": config, "layers": [layer]}
    name = f"localhost/plimsoll:{release.version}"
    names = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": release.version}
    manifest = blob("manifest.v1+json", json.dumps(contents).encode()) | {"platform": platform, "annotations": names}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
    # Before version 25, `docker load` reads only this.
    for_docker = [{"Config": path(config), "RepoTags": [name], "Layers": [path(layer)]}]
    files["manifest.json"] = json.dumps(for_docker).encode()
    archive = release.binary.with_name(f"plimsoll-{release.version}-{release.architecture}.oci.tar")
    archive.write_bytes(tar(release, files))
    return archive


def make_user_data(release: Release, deb: Path, rpm: Path) -> list[Path]:
    base_url = f"{os.environ.get('RELEASE_URL', 'https://files.example/plimsoll')}/{release.architecture}"
    cloud_init, ignition = release.binary.with_name("cloud-init.yaml"), release.binary.with_name("ignition.json")
    cloud_init.write_text(first_boot.cloud_init(base_url, deb, rpm))
    ignition.write_text(first_boot.ignition(base_url, release.binary, UNIT.read_text()))
    return [cloud_init, ignition]


def make_sbom(release: Release) -> Path:
    """CycloneDX, of the crates that are linked into this architecture's binary."""
    selection = ["--package=plimsoll", f"--target={release.architecture}-unknown-linux-musl"]
    listing = ["--edges=normal,no-proc-macro", "--prefix=none", "--no-dedupe", "--format={p}|{l}"]
    lines = release.run("cargo", "tree", "--locked", *selection, *listing).splitlines()
    licences = {tuple(crate.split()[:2]): licence for crate, licence in (line.split("|") for line in lines)}
    locked = tomllib.loads((PROJECT / "Cargo.lock").read_text())["package"]
    components = [
        {
            "type": "library",
            "name": crate["name"],
            "version": crate["version"],
            "purl": f"pkg:cargo/{crate['name']}@{crate['version'].replace('+', '%2B')}",
            "hashes": [{"alg": "SHA-256", "content": crate["checksum"]}],
            "licenses": [{"expression": licences[key].replace("/", " OR ")}],
        }
        for crate in locked
        if "checksum" in crate and (key := (crate["name"], f"v{crate['version']}")) in licences
    ]
    hashes = [{"alg": "SHA-256", "content": sha256(release.binary)}]
    product = {"type": "application", "name": "plimsoll", "version": release.version, "hashes": hashes}
    document = {"bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1, "metadata": {"component": product}}
    sbom = release.binary.with_name("plimsoll.cdx.json")
    sbom.write_text(json.dumps(document | {"components": components}, indent=1) + "\n")
    return sbom


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def source_date() -> int:
    if given := os.environ.get("SOURCE_DATE_EPOCH"):
        return int(given)
    if not (PROJECT / ".git").exists():
        sys.exit("make.py: outside a git checkout, set SOURCE_DATE_EPOCH to the time of the release")
    return int(subprocess.check_output(["git", "log", "-1", "--format=%ct"], cwd=PROJECT))


def main(architecture: str, binary: Path, ca_bundle: Path, manual: Path) -> None:
    os.umask(0o022)
    version = tomllib.loads((PROJECT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    release = Release(architecture, binary.resolve(), version, source_date())
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory) / "tree"
        stage(release, manual, tree)
        # The .rpm comes first, since the .deb adds its control files to the tree.
        rpm, deb = make_rpm(release, tree, Path(directory) / "rpm"), make_deb(release, tree)
    made = [rpm, deb, make_oci(release, ca_bundle), *make_user_data(release, deb, rpm), make_sbom(release)]
    sums = (f"{sha256(path)}  {path.name}\n" for path in [binary, *made])
    binary.with_name("SHA256SUMS").write_text("".join(sums))
    print(*made, sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[1] not in SHORT_ARCHITECTURES:
        sys.exit(__doc__)
    main(sys.argv[1], *map(Path, sys.argv[2:]))
