//! `apply` where it goes beyond Salt. What it shares with Salt is checked by the cases in `tests/trees`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;
use std::time::Duration;

use plimsoll_core::digest::Algorithm;
use serde_json::{Value, json};

use crate::fakes::http::{Response, Server};
use crate::support::write;
use crate::tree::Tree;

#[test]
fn all_that_is_unsupported_is_refused_at_once_with_its_line() {
    let tree = Tree::of(
        "include: [python, mine]\n\
         {% for n in range(3) %}\nOUT/{{ n }}: file.directory\n{% endfor %}\n\
         a: docker_container.running\n\
         b:\n  file.managed:\n    - name: OUT/b\n    - source: salt://late.j2\n    - template: jinja\n    - attrs: i\n\
         c:\n  file.touch:\n    - name: OUT/c\n    - makedir: True\n",
    );
    write(tree.path("states/python.sls"), "#!py\n");
    write(
        tree.path("states/mine.sls"),
        "{% set a = salt['mine.get']('*', 'x') %}\n{{ salt.x509.read('a') }}",
    );
    write(
        tree.path("states/late.j2"),
        "{{ salt['cmd.run']('true') }}\n{{ 1 | strftime }}",
    );
    write(tree.path("states/_modules/own.py"), "");
    let (code, errors) = tree.apply(&[]);
    let errors = errors.to_string();
    for expected in [
        "_modules/own.py:1: a tree's own Python",
        "python.sls:1: the renderer `py`",
        "mine.sls:1: the function `mine.get` needs a Salt master",
        "mine.sls:2: the function `x509.read`",
        "main.sls:5: the state `docker_container.running`",
        "main.sls:11: `attrs` of `file.managed`",
        "late.j2:2: filter `strftime`",
        "main.sls:15: `file.touch` has no argument `makedir`; did you mean `makedirs`?",
    ] {
        assert!(errors.contains(expected), "{expected} in {errors}");
    }
    assert_eq!(
        (
            code,
            fs::read_dir(tree.path("out")).unwrap().count(),
            tree.path("state").exists()
        ),
        (1, 0, false)
    );
}

#[test]
fn a_requisite_that_matches_nothing_suggests_the_near_miss() {
    let tree = Tree::of(
        "kubelet-config: test.nop\nb:\n  test.nop:\n    - watch: [test: kubelet-conf, file: kubelet-config]\n",
    );
    let said = tree.said();
    assert!(
        said.contains("did you mean `kubelet-config`?")
            && said.contains("did you mean `test: kubelet-config`?"),
        "{said}"
    );
}

#[test]
fn the_summary_counts_what_a_failure_blocked_and_names_what_always_changes() {
    let said = Tree::of(
        "broken: test.fail_without_changes\n\
         b: {test.nop: [require: [broken]]}\nc: {test.nop: [require: [b]]}\n\
         stamp: {file.touch: [name: OUT/stamp]}\nfollower: {cmd.wait: [name: 'true', watch: [stamp]]}\n\
         once: {cmd.run: [name: 'true', creates: OUT/never]}\n\
         own: {file.directory: [name: OUT/d, dirmode: 700]}\n",
    )
    .said();
    assert_eq!(said.matches("FAILED").count(), 1, "{said}");
    assert!(
        said.contains("this blocked 2 more") && said.contains("`onchanges`: stamp, follower\n"),
        "{said}"
    );
    assert!(
        said.contains(
            "main.sls:7: Salt ignores this: `file.directory` has no argument `dirmode`; did you mean `dir_mode`?"
        ),
        "{said}"
    );
}

#[test]
fn a_large_file_is_repaired_even_if_its_size_and_mtime_are_kept() {
    let tree = Tree::of("big: {file.managed: [name: OUT/big, source: 'salt://big']}");
    write(tree.path("states/big"), vec![b'a'; 1 << 20]);
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(tree.changed(&[]), ["big"]);
    let record = || fs::metadata(tree.path("state/stamps.json")).unwrap().ino();
    let first = record();
    assert_eq!((tree.changed(&[]).len(), record()), (0, first));
    for (edited, byte) in [("out/big", b"b"), ("states/big", b"c")] {
        let file = File::options().write(true).open(tree.path(edited)).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(byte, 500_000)
            .and_then(|()| file.set_modified(modified))
            .unwrap();
        assert_eq!(tree.changed(&[]), ["big"]);
        assert!(tree.read("out/big") == tree.read("states/big"));
    }
}

#[test]
fn a_download_is_verified_and_made_only_when_needed() {
    let sum = Algorithm::Sha256.hex(b"binary");
    let sums = format!("{} other\n{sum} *tool\n", "0".repeat(64));
    let server = Server::start(move |request| match request.path.as_str() {
        "/moved" => Response::new(302, "elsewhere").header("Location", "/tool"),
        "/tool" => Response::new(200, "binary"),
        "/sums" => Response::new(200, sums.clone()),
        _ => Response::new(404, "absent"),
    });
    let state = |id: &str, path: &str, hash: &str| {
        format!(
            "{id}: {{file.managed: [name: OUT/{id}, source: '{}{path}', source_hash: '{hash}']}}\n",
            server.url()
        )
    };
    let good = Tree::of(&state("a", "/moved", &format!("sha256={sum}")));
    assert_eq!(
        (
            good.changed(&["--dry-run"]).len(),
            server.requests().len(),
            good.path("state").exists()
        ),
        (1, 0, false)
    );
    assert_eq!(
        (
            good.changed(&[]).len(),
            good.changed(&[]).len(),
            server.requests().len()
        ),
        (1, 0, 2)
    );
    assert_eq!(good.read("out/a"), "binary");

    let mixed = Tree::of(
        &[
            state("listed", "/tool", &format!("{}/sums", server.url())),
            state("wrong", "/tool", &"1".repeat(64)),
            state("gone", "/gone", &sum),
        ]
        .concat(),
    );
    let (code, states) = mixed.apply(&[]);
    assert_eq!(
        (code, &states["wrong"]["reason"], &states["gone"]["result"]),
        (2, &json!("HashMismatch"), &json!(false))
    );
    assert_eq!(
        (
            mixed.read("out/listed").as_str(),
            fs::read_dir(mixed.path("out")).unwrap().count()
        ),
        ("binary", 1)
    );
}

#[test]
fn a_command_is_bounded_in_time_and_output_and_leaves_nothing_running() {
    let tree = Tree::of(
        "slow: {cmd.run: [name: 'sleep 99 & echo $! > OUT/slow; wait', timeout: 0.5]}\n\
         stray: {cmd.run: [name: 'sleep 99 & echo $! > OUT/stray']}\n\
         loud: {cmd.run: [name: 'yes | head -c 5000000; echo end']}\n",
    );
    let (_, states) = tree.apply(&[]);
    assert_eq!(
        (&states["slow"]["reason"], &states["stray"]["result"]),
        (&json!("CommandTimedOut"), &json!(true))
    );
    let output = states["loud"]["changes"]["stdout"].as_str().unwrap();
    assert!(output.len() <= 1 << 20 && output.ends_with("y\nend"));
    for name in ["out/slow", "out/stray"] {
        let status = fs::read_to_string(format!("/proc/{}/status", tree.read(name).trim()))
            .unwrap_or_default();
        assert!(status.is_empty() || status.contains("zombie"), "{status}");
    }
}

#[test]
fn an_offline_root_gets_files_and_units_and_nothing_is_run() {
    let tree = Tree::of(
        "unit: {file.managed: [name: /lib/systemd/system/a.service, makedirs: True, user: root, \
           contents: ['[Install]', 'WantedBy=multi-user.target', '# {{ grains.os_family }} {{ grains.host }} {{ grains.site }} {{ grains.rack }}']]}\n\
         a: {service.running: [enable: True]}\n\
         vm.swappiness: {sysctl.present: [value: 0]}\n\
         overlay: {kmod.present: [persist: True]}\n\
         /data: {mount.mounted: [device: LABEL=data, fstype: xfs, mkmnt: True]}\n\
         repo: {pkgrepo.managed: [name: 'deb [arch=amd64] https://example.org/apt stable main', file: /etc/apt/sources.list.d/a.list]}\n\
         extra: {pkgrepo.managed: [baseurl: 'https://example.org/rpm', gpgcheck: True]}\n\
         runtime: {docker.configured: [config: {max-concurrent-downloads: 7}]}\n\
         socat: pkg.installed\n\
         touch OUT/ran: cmd.run\n",
    );
    write(
        tree.path("root/etc/os-release"),
        "ID=rocky\nVERSION_ID=\"9.4\"\n",
    );
    write(tree.path("root/etc/hostname"), "w1.example.org\n");
    write(
        tree.path("root/etc/salt/grains"),
        "\u{feff}site: north\r\nrack: 1\r\n",
    );
    let flags = ["--root", "root", "--grains", r#"{"rack": 2}"#];
    assert_eq!(
        tree.changed(&flags),
        [
            "unit",
            "a",
            "vm.swappiness",
            "overlay",
            "/data",
            "repo",
            "extra",
            "runtime"
        ]
    );
    for (file, text) in [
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
        assert!(tree.read(&format!("root/{file}")).contains(text), "{file}");
    }
    assert!(
        tree.path("root/etc/systemd/system/multi-user.target.wants/a.service")
            .is_symlink()
    );
    assert_eq!(
        (
            tree.changed(&flags).len(),
            &tree.apply(&flags).1["socat"]["deferred"],
            tree.path("out/ran").exists()
        ),
        (0, &json!(true), false)
    );
}

#[test]
fn no_member_of_an_archive_lands_outside_its_destination() {
    let tree = Tree::of(
        "{% for name in ['dots', 'link'] %}\n{{ name }}: \
         {archive.extracted: [name: OUT/{{ name }}, source: 'salt://{{ name }}.tar', enforce_toplevel: False]}\n{% endfor %}",
    );
    write(tree.path("make/escaped"), "x");
    std::os::unix::fs::symlink("..", tree.path("make/up")).unwrap();
    for (name, rename, members) in [
        ("dots", "s,^,../,", &["escaped"][..]),
        ("link", "s,^esc,up/esc,", &["up", "escaped"]),
    ] {
        let mut tar = Command::new("tar");
        tar.current_dir(tree.path("make")).args([
            "-cPf",
            &format!("../states/{name}.tar"),
            "--transform",
            rename,
        ]);
        assert!(tar.args(members).status().unwrap().success());
    }
    let (_, states) = tree.apply(&[]);
    assert!(
        ["dots", "link"].iter().all(|id| states[id]["comment"]
            .as_str()
            .unwrap()
            .contains("out of the destination")),
        "{states:#}"
    );
    assert!(!tree.path("out/escaped").exists());
}

#[test]
fn an_empty_variable_does_not_make_a_state_clean_the_whole_machine() {
    for state in [
        "file.directory: [name: '{{ top }}/', clean: true]",
        "file.directory: [name: '/etc/{{ top }}/..', recurse: [mode], mode: 700, file_mode: 600]",
        "file.recurse: [name: '{{ top }}/', source: 'salt://files', clean: true]",
    ] {
        let tree = Tree::of(&format!("{{% set top = '' %}}it: {{{state}}}"));
        write(tree.path("states/files/new"), "");
        write(tree.path("root/etc/kept"), "");
        let before = fs::metadata(tree.path("root/etc/kept")).unwrap().mode();
        let (code, states) = tree.apply(&["--root", "root"]);
        assert!(
            code == 2 && states.to_string().contains("it is the whole machine"),
            "{states}"
        );
        assert_eq!(
            fs::metadata(tree.path("root/etc/kept")).unwrap().mode(),
            before
        );
    }
}

#[test]
fn a_directory_is_not_copied_into_itself() {
    let tree = Tree::of("OUT/inner: {file.copy: [source: OUT, force: true]}");
    assert!(tree.said().contains("the copy would be inside it"));
    assert!(!tree.path("out/inner").exists());
}

#[test]
fn a_copy_without_force_does_not_follow_what_is_in_its_place() {
    let tree = Tree::of("OUT/circle: {file.copy: [source: OUT/data]}");
    write(tree.path("out/data"), "");
    std::os::unix::fs::symlink("circle", tree.path("out/circle")).unwrap();
    let (code, states) = tree.apply(&[]);
    assert!(
        code == 0 && states.to_string().contains("`force` is not set"),
        "{states}"
    );
}

#[test]
fn the_contents_of_private_files_stay_out_of_reports() {
    let tree = Tree::of(
        "a: {file.managed: [name: OUT/a, contents_pillar: token]}\n\
         b: {file.managed: [name: OUT/b, contents: '{{ pillar.token }}', mode: 600]}\n\
         c: {file.managed: [name: OUT/c, contents: public]}\n",
    );
    ["a", "b", "c"]
        .iter()
        .for_each(|name| write(tree.path("out").join(name), "old\n"));
    let states = tree
        .apply(&["--pillar", r#"{"token": "hunter2"}"#])
        .1
        .to_string();
    assert!(
        !states.contains("hunter2") && states.contains("+public"),
        "{states}"
    );
}

#[test]
fn the_agent_runs_what_always_changes_once_for_each_generation() {
    let tree =
        Tree::of("echo ran >> OUT/log: cmd.run\nOUT/conf: {file.managed: [source: 'salt://conf']}");
    write(tree.path("states/top.sls"), "base: {'*': [main]}");
    let pass = |held: &str| {
        let (reader, _kept_open) = std::io::pipe().unwrap();
        let mut command = tree.command(&["run", "--once", "--output", "json"]);
        let said = String::from_utf8(
            command
                .env("PLIMSOLL_SUPERVISED", held)
                .stdin(reader)
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap();
        let document: Value = serde_json::from_str(&said[said.find("\n{").unwrap()..]).unwrap();
        (
            document["generation"].as_str().unwrap().to_owned(),
            tree.read("out/log").lines().count(),
        )
    };
    write(tree.path("states/conf"), "one");
    let (generation, runs) = pass("");
    assert_eq!((runs, pass(&generation)), (1, (generation.clone(), 1)));
    write(tree.path("states/conf"), "two");
    assert_eq!(pass(&generation).1, 2);
}
