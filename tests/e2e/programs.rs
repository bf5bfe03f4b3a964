//! `[programs]` on an offline root: what is fetched, what is refused, and what is kept.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use plimsoll_core::digest::Algorithm;
use tempfile::TempDir;

use crate::fakes::http::{Response, Server};
use crate::support::{assert_contains, assert_lacks, plimsoll, read, shell, write};

const X86_64: u8 = 62;
const AARCH64: u8 = 183;
const KUBELET: &str = "opt/plimsoll/kubelet/current/bin/kubelet";

/// The header of an executable, and then a word that tells it from others.
fn elf(machine: u8, word: &str) -> Vec<u8> {
    let mut bytes = b"\x7fELF\x02\x01\x01".to_vec();
    bytes.resize(64, 0);
    bytes[18] = machine;
    [bytes, word.into()].concat()
}

fn declare(name: &str, version: &str, url: &str, contents: &[u8]) -> String {
    let sum = Algorithm::Sha256.hex(contents);
    format!(
        "[programs.{name}]\nversion = '{version}'\nx86_64 = {{ url = '{url}', sha256 = '{sum}' }}\n"
    )
}

/// An x86_64 image in `root`, with the files to fetch beside it.
struct Image(TempDir);

impl Image {
    fn new() -> Self {
        let image = Self(tempfile::tempdir().unwrap());
        write(image.path("bin/sh"), elf(X86_64, ""));
        image
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("root").join(name)
    }

    /// Writes the file, and gives the table that declares it.
    fn offer(&self, name: &str, version: &str, contents: &[u8]) -> String {
        let file = self.0.path().join(format!("{name} {version}"));
        write(&file, contents);
        let url = format!("file://{}", file.display()).replace(' ', "%20");
        declare(name, version, &url, contents)
    }

    /// A gzipped tar of executables with these paths.
    fn archive(&self, members: &[&str]) -> Vec<u8> {
        let directory = tempfile::tempdir().unwrap();
        for member in members {
            write(
                directory.path().join("in").join(member),
                elf(X86_64, member),
            );
        }

        shell(
            &directory,
            "chmod -R 755 in; chmod -f 644 in/LICENSE; tar -C in -czf out .",
        );
        fs::read(directory.path().join("out")).unwrap()
    }

    /// All that it prints.
    #[track_caller]
    fn apply_with(&self, exit: i32, profile: &str, flags: &[&str]) -> String {
        write(self.0.path().join("plimsoll.toml"), profile);
        let words = "apply --root root --config plimsoll.toml --output json".split(' ');
        let done = plimsoll()
            .current_dir(&self.0)
            .args(words)
            .args(flags)
            .output()
            .unwrap();

        let printed = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
        assert_eq!(done.status.code(), Some(exit), "{printed}");
        printed
    }

    #[track_caller]
    fn apply(&self, exit: i32, profile: &str) -> String {
        self.apply_with(exit, profile, &[])
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn drop_in(&self, unit: &str) -> String {
        read(self.path(&format!(
            "etc/systemd/system/{unit}.service.d/90-plimsoll.conf"
        )))
    }

    /// The versions that the store has of a program.
    fn versions(&self, name: &str) -> Vec<String> {
        let mut versions = Vec::new();
        for entry in fs::read_dir(self.path("opt/plimsoll").join(name)).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            versions.extend(name.split_once('-').map(|(version, _)| version.to_owned()));
        }
        versions.sort();
        versions
    }
}

#[test]
fn a_release_takes_the_place_of_a_packages_file_without_touching_it() {
    let image = Image::new();
    write(image.path("usr/bin/kubelet"), "the package's");
    let profile = image.offer("kubelet", "1.34.3", &elf(X86_64, "new"));

    assert_contains(
        image.apply_with(0, &profile, &["--dry-run"]),
        "would download",
    );
    assert!(!image.path("opt").exists() && !image.path("var").exists());

    image.apply(0, &profile);
    assert_eq!(image.bytes(KUBELET), elf(X86_64, "new"));
    let mode = image.path(KUBELET).metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o7777, 0o755);
    assert_contains(
        image.drop_in("kubelet"),
        &format!("ExecStart=/{KUBELET} --"),
    );
    assert_eq!(read(image.path("usr/bin/kubelet")), "the package's");

    fs::remove_file(image.0.path().join("kubelet 1.34.3")).unwrap();
    assert_lacks(image.apply(0, &profile), "\"new\"");

    image.apply(0, "");
    assert_contains(image.drop_in("kubelet"), "ExecStart=/usr/bin/kubelet --");
    assert!(!image.path(KUBELET).exists());
}

#[test]
fn the_last_release_is_kept_and_a_damaged_one_is_fetched_again() {
    let image = Image::new();
    let profiles =
        ["1.34.1", "1.34.2", "1.34.3"].map(|it| image.offer("kubelet", it, &elf(X86_64, it)));
    for profile in &profiles {
        image.apply(0, profile);
    }
    assert_eq!(image.versions("kubelet"), ["1.34.2", "1.34.3"]);

    write(image.path(KUBELET), "damaged");
    image.apply(0, &profiles[2]);
    assert_eq!(image.bytes(KUBELET), elf(X86_64, "1.34.3"));

    assert_lacks(image.apply(0, &profiles[1]), "download");
    assert_eq!(image.bytes(KUBELET), elf(X86_64, "1.34.2"));
}

#[test]
fn each_makers_archive_is_understood() {
    let image = Image::new();
    write(image.path("opt/cni/bin/portmap"), "the network's own");
    let node = image.archive(&["kubernetes/LICENSES/a", "kubernetes/node/bin/kubelet"]);
    let containerd = image.archive(&["bin/containerd", "bin/containerd-shim-runc-v2"]);
    let plugins = image.archive(&["LICENSE", "bridge", "portmap"]);
    let daemons =
        image.offer("kubelet", "1.34.3", &node) + &image.offer("containerd", "2.3.4", &containerd);

    let printed = image.apply(
        0,
        &(image.offer("cni-plugins", "1.8.0", &plugins) + &daemons),
    );

    assert_eq!(
        image.bytes(KUBELET),
        elf(X86_64, "kubernetes/node/bin/kubelet")
    );
    let bin = "opt/plimsoll/containerd/current/bin";
    assert!(image.path(bin).join("containerd-shim-runc-v2").exists());
    assert_contains(image.drop_in("containerd"), &format!("PATH=/{bin}:"));
    assert_contains(
        image.drop_in("containerd"),
        &format!("ExecStart=/{bin}/containerd"),
    );

    let bridge = image.path("opt/cni/bin/bridge");
    assert!(bridge.read_link().unwrap().ends_with("current/bin/bridge"));
    assert!(!image.path("opt/cni/bin/LICENSE").is_symlink());
    assert_eq!(read(image.path("opt/cni/bin/portmap")), "the network's own");
    assert_contains(printed, "not plimsoll's");

    image.apply(0, &daemons);
    assert!(!bridge.is_symlink() && image.path("opt/cni/bin/portmap").exists());
}

#[test]
fn a_bad_file_changes_nothing_and_does_not_hold_up_a_good_one() {
    let image = Image::new();
    let good = elf(X86_64, "good");
    let archive = image.archive(&["bin/kubelet"]);
    let mut cut_short = good.clone();
    (cut_short[41], cut_short[58], cut_short[60]) = (1, 64, 1);

    let other_sum = image.offer("kubelet", "1.34.1", &elf(X86_64, "expected"));
    image.offer("kubelet", "1.34.1", &good);
    for (profile, reason) in [
        (other_sum, "HashMismatch"),
        (
            image.offer("kubelet", "1.34.2", &elf(AARCH64, "")),
            "WrongArchitecture",
        ),
        (
            image
                .offer("kubelet", "1.34.3", &good)
                .replace("x86_64 =", "aarch64 ="),
            "WrongArchitecture",
        ),
        (image.offer("kubelet", "1.34.4", &cut_short), "NotAProgram"),
        (
            image.offer("kubelet", "1.34.5", &archive[..archive.len() / 2]),
            "NotAProgram",
        ),
        (
            image.offer("kubelet", "1.34.6", b"<html>Sign in</html>"),
            "NotAProgram",
        ),
        (image.offer("runc", "1.4.1", &archive), "NotAProgram"),
        (
            declare("kubelet", "1.34.3", "file:///no/such/file", &good),
            "ReadFailed",
        ),
    ] {
        assert_contains(image.apply(2, &profile), reason);
        assert!(
            !image.path("opt").exists() && !image.path("etc").exists(),
            "{profile}"
        );
    }

    // The same URL as a file that was refused, and kept.
    image.apply(0, &image.offer("kubelet", "1.34.2", &good));
    assert_eq!(image.bytes(KUBELET), good);
}

#[test]
fn a_mistyped_table_names_its_line() {
    let image = Image::new();
    let good = declare(
        "kubelet",
        "1.34.3",
        "https://me:hunter2@files.example/a",
        b"",
    );

    for (from, to, line) in [
        ("kubelet]", "kubeadm]", 1),
        ("1.34.3", "1.34", 2),
        ("https", "http", 3),
        ("e3b0", "", 3),
        ("x86_64", "amd64", 3),
    ] {
        let printed = image.apply(1, &good.replace(from, to));
        assert_contains(&printed, &format!("plimsoll.toml:{line}:"));
        assert_lacks(&printed, "hunter2");
    }
}

#[test]
fn a_release_that_the_node_would_not_use_is_refused() {
    let image = Image::new();
    let runc = image.offer("runc", "1.4.1", &elf(X86_64, ""));
    let options = "[runtime.containerd.config.plugins.'io.containerd.grpc.v1.cri'\
                   .containerd.runtimes.runc.options]\nBinaryName = '/usr/bin/runc'\n";
    assert_contains(image.apply(2, &(runc + options)), "Overridden");

    image.apply(0, "");
    let later = "etc/systemd/system/kubelet.service.d/99-own.conf";
    write(
        image.path(later),
        "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml\n",
    );
    let kubelet = image.offer("kubelet", "1.34.3", &elf(X86_64, ""));
    assert_contains(image.apply(2, &kubelet), "99-own.conf");
    assert!(!image.path(KUBELET).exists());
}

#[test]
fn the_agents_unit_keeps_its_arguments() {
    let image = Image::new();
    let unit = "[Service]\nExecStart=/usr/bin/plimsoll run --config /etc/own.toml\n";
    write(image.path("lib/systemd/system/plimsoll.service"), unit);

    image.apply(0, &image.offer("plimsoll", "0.2.0", &elf(X86_64, "")));
    let start = "ExecStart=/opt/plimsoll/plimsoll/current/bin/plimsoll run --config /etc/own.toml";
    assert_contains(image.drop_in("plimsoll"), start);

    image.apply(0, "");
    assert!(
        !image
            .path("etc/systemd/system/plimsoll.service.d/90-plimsoll.conf")
            .exists()
    );
}

#[test]
fn a_broken_download_goes_on_where_it_stopped_even_in_a_later_pass() {
    for knows_ranges in [true, false] {
        let image = Image::new();
        let file = elf(X86_64, &"0123456789".repeat(1000));
        let body = file.clone();
        let has_been_down = AtomicBool::new(false);

        let server = Server::start(move |request| {
            let Some(range) = request.header("range") else {
                return Response::new(200, body.clone()).cut_short();
            };
            if !has_been_down.swap(true, Ordering::SeqCst) {
                return Response::new(503, "");
            }

            let first: usize = range["bytes=".len()..range.len() - 1].parse().unwrap();
            match knows_ranges {
                true => Response::new(206, &body[first..]),
                false => Response::new(200, body.clone()),
            }
        });
        let url = format!("{}/kubelet?signature=hunter2", server.url());
        let profile = declare("kubelet", "1.34.3", &url, &file);

        assert_lacks(image.apply(2, &profile), "hunter2");
        image.apply(0, &profile);

        assert_eq!(image.bytes(KUBELET), file);
        let requests = server.requests();
        let half = format!("bytes={}-", file.len() / 2);
        let ranges: Vec<_> = requests.iter().map(|it| it.header("range")).collect();
        assert_eq!(ranges, [None, Some(&*half), Some(&*half)]);
    }
}
