//! `apply` where it goes beyond Salt. What it shares with Salt is checked by the cases in
//! `tests/trees`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::time::UNIX_EPOCH;

use crate::fakes::http::{Response, Server};
use crate::running::Node;
use crate::support::{assert_contains, assert_ends_with, text, write};
use crate::tree::{NONE, Tree, let_files_settle};

/// Of the text `binary`.
const TOOL_SHA256: &str = "9a3a45d01531a20e89ac6ae10b0b0beb0492acd7216a368aa062d1a5fecaf9cd";

#[test]
fn all_that_is_unsupported_is_refused_at_once_with_its_line() {
    let tree = Tree::of(
        "\
include: [python, mine]
{% for n in range(3) %}
OUT/{{ n }}: file.directory
{% endfor %}
a: docker_container.running
b:
  file.managed:
    - name: OUT/b
    - source: salt://late.j2
    - template: jinja
    - attrs: i
c:
  file.touch:
    - name: OUT/c
    - makedir: True
",
    );
    tree.write("states/python.sls", "#!py\n");
    tree.write(
        "states/mine.sls",
        "{% set a = salt['mine.get']('*', 'x') %}\n{{ salt.x509.read('a') }}",
    );
    tree.write(
        "states/late.j2",
        "{{ salt['cmd.run']('true') }}\n{{ 1 | strftime }}",
    );
    tree.write("states/_renderers/yaml.py", "");

    let errors = tree.apply_exiting(1, &[]);

    for expected in [
        "_renderers/yaml.py:1: a tree's own Python",
        "python.sls:1: the renderer `py`",
        "mine.sls:1: the function `mine.get` needs a Salt master",
        "mine.sls:2: the function `x509.read`",
        "main.sls:5: the state `docker_container.running`",
        "main.sls:11: `attrs` of `file.managed`",
        "late.j2:2: filter `strftime`",
        "main.sls:15: `file.touch` has no argument `makedir`; did you mean `makedirs`?",
    ] {
        assert_contains(&errors, expected);
    }
    assert_eq!(tree.count_entries("out"), 0);
    assert!(!tree.path("state").exists());
}

#[test]
fn a_requisite_that_matches_nothing_suggests_the_near_miss() {
    let tree = Tree::of(
        "
kubelet-config: test.nop
b:
  test.nop:
    - watch: [test: kubelet-conf, file: kubelet-config]
",
    );

    let printed = tree.printed();

    assert_contains(&printed, "did you mean `kubelet-config`?");
    assert_contains(&printed, "did you mean `test: kubelet-config`?");
}

#[test]
fn the_summary_counts_what_a_failure_blocked_and_names_what_always_changes() {
    let tree = Tree::of(
        "broken: test.fail_without_changes\n\
         b: {test.nop: [require: [broken]]}\n\
         c: {test.nop: [require: [b]]}\n\
         stamp: {file.touch: [name: OUT/stamp]}\n\
         follower: {cmd.wait: [name: 'true', watch: [stamp]]}\n\
         once: {cmd.run: [name: 'true', creates: OUT/never]}\n\
         own: {file.directory: [name: OUT/d, dirmode: 700]}\n",
    );

    let printed = tree.printed();

    assert_eq!(printed.matches("FAILED").count(), 1, "{printed}");
    assert_contains(&printed, "reason: TestFailed\n");
    assert_contains(&printed, "this blocked 2 more");
    assert_contains(&printed, "`onchanges`: stamp, follower\n");
    assert_contains(
        &printed,
        "main.sls:7: Salt ignores this: \
         `file.directory` has no argument `dirmode`; did you mean `dir_mode`?",
    );
}

#[test]
fn a_large_file_is_repaired_even_if_its_size_and_mtime_are_kept() {
    let tree = Tree::of("big: {file.managed: [name: OUT/big, source: 'salt://big']}");
    tree.write("states/big", vec![b'a'; 1 << 20]);
    let_files_settle();
    assert_eq!(tree.changed(&[]), ["big"]);

    // A quiet pass does not write its stamps again.
    let stamps = tree.path("state/stamps.json");
    let inode = fs::metadata(&stamps).unwrap().ino();
    assert_eq!(tree.changed(&[]), NONE);
    assert_eq!(fs::metadata(&stamps).unwrap().ino(), inode);

    for (edited, byte) in [("out/big", b"b"), ("states/big", b"c")] {
        let file = File::options().write(true).open(tree.path(edited)).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(byte, 500_000).unwrap();
        file.set_modified(modified).unwrap();

        assert_eq!(tree.changed(&[]), ["big"]);
        assert!(tree.read("out/big") == tree.read("states/big"));
    }
}

fn download_server() -> Server {
    let sums = format!("{} other\n{TOOL_SHA256} *tool\n", "0".repeat(64));
    Server::start(move |request| match request.path.as_str() {
        "/moved" => Response::new(302, "elsewhere").header("Location", "/tool"),
        "/tool" => Response::new(200, "binary"),
        "/sums" => Response::new(200, sums.clone()),
        _ => Response::new(404, "absent"),
    })
}

/// A state that downloads to `OUT/id`.
fn download(id: &str, source: &str, hash: &str) -> String {
    format!("{id}: {{file.managed: [name: OUT/{id}, source: '{source}', source_hash: '{hash}']}}\n")
}

#[test]
fn a_download_is_made_only_when_needed() {
    let server = download_server();
    let source = format!("{}/moved", server.url());
    let tree = Tree::of(&download("a", &source, &format!("sha256={TOOL_SHA256}")));

    assert_eq!(tree.changed(&["--dry-run"]), ["a"]);
    assert_eq!(server.requests().len(), 0);
    assert!(!tree.path("state").exists());

    assert_eq!(tree.changed(&[]), ["a"]);
    assert_eq!(tree.changed(&[]), NONE);
    assert_eq!(server.requests().len(), 2, "the redirect and the file");
    assert_eq!(tree.read("out/a"), "binary");
}

#[test]
fn a_download_is_verified() {
    let server = download_server();
    let url = server.url();
    let main = [
        download("listed", &format!("{url}/tool"), &format!("{url}/sums")),
        download("wrong", &format!("{url}/tool"), &"1".repeat(64)),
        download("gone", &format!("{url}/gone"), TOOL_SHA256),
    ];
    let tree = Tree::of(&main.concat());

    let states = tree.apply_exiting(2, &[]);

    assert_eq!(states["wrong"]["reason"], "HashMismatch");
    assert_eq!(states["gone"]["result"], false);
    assert_eq!(tree.read("out/listed"), "binary");
    assert_eq!(tree.count_entries("out"), 1);
}

#[test]
fn a_command_is_bounded_in_time_and_output_and_leaves_nothing_running() {
    let tree = Tree::of(
        "slow: {cmd.run: [name: 'sleep 99 & echo $! > OUT/slow; wait', timeout: 0.5]}\n\
         stray: {cmd.run: [name: 'sleep 99 & echo $! > OUT/stray']}\n\
         loud: {cmd.run: [name: 'yes | head -c 5000000; echo end']}\n",
    );

    let (_, states) = tree.apply(&[]);

    assert_eq!(states["slow"]["reason"], "CommandTimedOut");
    assert_eq!(states["stray"]["result"], true);

    let output = text(&states["loud"]["changes"]["stdout"]);
    assert!(output.len() <= 1 << 20);
    assert_ends_with(output, "y\nend");

    for pid_file in ["out/slow", "out/stray"] {
        let pid = tree.read(pid_file);
        if let Ok(status) = fs::read_to_string(format!("/proc/{}/status", pid.trim())) {
            assert_contains(status, "zombie");
        }
    }
}

const ONE_OF_EACH_KIND: &str = "
unit:
  file.managed:
    - name: /lib/systemd/system/a.service
    - makedirs: True
    - user: root
    - contents:
      - '[Install]'
      - 'WantedBy=multi-user.target'
      - '# {{ grains.os_family }} {{ grains.host }} {{ grains.site }} {{ grains.rack }}'
a: {service.running: [enable: True]}
vm.swappiness: {sysctl.present: [value: 0]}
overlay: {kmod.present: [persist: True]}
/data: {mount.mounted: [device: LABEL=data, fstype: xfs, mkmnt: True]}
repo:
  pkgrepo.managed:
    - name: 'deb [arch=amd64] https://example.org/apt stable main'
    - file: /etc/apt/sources.list.d/a.list
extra: {pkgrepo.managed: [baseurl: 'https://example.org/rpm', gpgcheck: True]}
runtime: {docker.configured: [config: {max-concurrent-downloads: 7}]}
socat: pkg.installed
touch OUT/ran: cmd.run
";

#[test]
fn an_offline_root_gets_files_and_units_and_nothing_is_run() {
    let tree = Tree::of(ONE_OF_EACH_KIND);
    tree.write("root/etc/os-release", "ID=rocky\nVERSION_ID=\"9.4\"\n");
    tree.write("root/etc/hostname", "w1.example.org\n");
    tree.write("root/etc/salt/grains", "\u{feff}site: north\r\nrack: 1\r\n");
    let flags = ["--root", "root", "--grains", r#"{"rack": 2}"#];

    let changed = tree.changed(&flags).join(" ");
    assert_eq!(
        changed,
        "unit a vm.swappiness overlay /data repo extra runtime"
    );

    for (file, expected) in [
        ("lib/systemd/system/a.service", "# RedHat w1 north 2\n"),
        ("etc/sysctl.d/99-salt.conf", "vm.swappiness = 0\n"),
        ("etc/modules-load.d/salt_managed.conf", "overlay\n"),
        ("etc/fstab", "LABEL=data\t/data\txfs\tdefaults\t0\t0\n"),
        (
            "etc/apt/sources.list.d/a.list",
            "deb [arch=amd64] https://example.org/apt stable main\n",
        ),
        (
            "etc/yum.repos.d/extra.repo",
            "[extra]\nname=extra\nenabled=1\nbaseurl=https://example.org/rpm\ngpgcheck=1\n",
        ),
        ("etc/docker/daemon.json", "\"max-concurrent-downloads\": 7"),
    ] {
        assert_contains(tree.read(&format!("root/{file}")), expected);
    }
    let enabled = tree.path("root/etc/systemd/system/multi-user.target.wants/a.service");
    assert!(enabled.is_symlink());

    assert_eq!(tree.changed(&flags), NONE);
    assert_eq!(tree.apply_exiting(0, &flags)["socat"]["deferred"], true);
    assert!(!tree.path("out/ran").exists());
}

#[test]
fn a_directory_is_not_copied_into_itself() {
    let tree = Tree::of("OUT/inner: {file.copy: [source: OUT, force: true]}");

    assert_contains(tree.printed(), "the copy would be inside it");
    assert!(!tree.path("out/inner").exists());
}

#[test]
fn a_copy_without_force_does_not_follow_what_is_in_its_place() {
    let tree = Tree::of("OUT/circle: {file.copy: [source: OUT/data]}");
    tree.write("out/data", "");
    symlink("circle", tree.path("out/circle")).unwrap();

    assert_contains(tree.apply_exiting(0, &[]), "`force` is not set");
}

#[test]
fn a_template_in_another_encoding_is_not_copied_unrendered() {
    let tree = Tree::of("OUT/a: {file.managed: [source: 'salt://a', template: jinja]}");
    tree.write("states/a", b"# J\xf6rg\n{{ 1 }}\n");

    assert_contains(tree.apply_exiting(2, &[]), "UTF-8");
    assert!(!tree.path("out/a").exists());
}

/// Removes `/conf`, and waits for the pass that puts it back.
fn cause_a_pass(node: &Node) {
    fs::remove_file(node.path("/conf")).unwrap();
    node.eventually(|| node.path("/conf").exists().then_some(()));
    node.settled();
}

#[test]
fn the_agent_runs_what_always_changes_once_for_each_generation() {
    let mut node = Node::new("manage = true");
    let main = "/stamp: file.touch\n/conf: {file.managed: [source: 'salt://conf']}";
    write(node.beside("states/top.sls"), "base: {'*': [main]}");
    write(node.beside("states/main.sls"), main);
    write(node.beside("states/conf"), "one");
    let mut agent = node.command(&["run"]);
    agent.arg("--file-root").arg(node.beside("states"));
    node.start_as(&mut agent);
    node.settled();

    let stamp = File::open(node.path("/stamp")).unwrap();
    stamp.set_modified(UNIX_EPOCH).unwrap();
    cause_a_pass(&node);
    assert_eq!(stamp.metadata().unwrap().mtime(), 0);

    write(node.beside("states/conf"), "two");
    cause_a_pass(&node);
    assert_ne!(stamp.metadata().unwrap().mtime(), 0);
}

#[test]
fn a_dry_run_of_touch_lists_its_changes_as_salt_does() {
    let tree = Tree::of(
        "absent: {file.touch: [name: OUT/absent]}\n\
         there: {file.touch: [name: OUT/there]}\n\
         timed: {file.touch: [name: OUT/there, mtime: 1000]}\n",
    );
    tree.write("out/there", "");

    let states = tree.apply_exiting(0, &["--dry-run"]);

    for (id, key) in [("absent", "new"), ("there", "new"), ("timed", "touched")] {
        let changes = states[id]["changes"].as_object().unwrap();
        assert_eq!(changes.keys().collect::<Vec<_>>(), [key], "{id}");
    }
}
