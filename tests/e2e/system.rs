//! The states that drive the system's tools, against stand-ins. No other program is on the path.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use crate::fakes::http::{Response, Server};
use crate::support::{assert_contains, json, shell};
use crate::tree::{NONE, Tree, changed_ids, ids_where, states_by_id};

/// Stands in for apt, dnf, their databases, the shadow tools and systemctl, and logs each call.
/// Every unit is running, and only the package `bad` cannot be installed. Every package is
/// held at version 1, and the repository offers version 2.
const TOOL: &str = r#"#!/bin/sh
tool=${0##*/}
names=
for word; do
    case $word in
        -* | install | show) ;;
        *) names="$names $word" ;;
    esac
done

case "$tool $*" in
    dpkg-query* | rpm*)
        echo list >>"$LOG"
        while read -r name; do echo "installed $name all 1"; done <"$LOG.db"
        ;;
    "apt-cache madison"* | *repoquery*) echo '|2|' ;;
    "apt-mark showhold" | *"versionlock list") while read -r name; do echo "$name"; done <"$LOG.db" ;;
    "apt-mark unhold"* | *"versionlock delete"*) echo release >>"$LOG" ;;
    "apt-mark hold"* | *"versionlock add"*) echo hold >>"$LOG" ;;
    *" update" | *expire-cache) echo refresh >>"$LOG" ;;
    *" remove "*) echo "${names# }" >>"$LOG" ;;
    *" install "*)
        echo "install$names" >>"$LOG"
        case $names in *bad*) exit 100 ;; esac
        printf '%s\n' $names >>"$LOG.db"
        ;;
    "systemctl is-active"*) ;;
    "systemctl daemon-reload" | "systemctl restart"* | "systemctl force-reload"* | user* | group* | gpasswd* | chage*)
        echo "$tool $*" >>"$LOG"
        ;;
    chpasswd*)
        read -r line
        echo "chpasswd $* <$line" >>"$LOG"
        ;;
    systemctl*)
        echo "show$names" >>"$LOG"
        for _ in $names; do printf 'LoadState=loaded\nActiveState=active\n\n'; done
        ;;
esac
"#;

const TOOLS: &str = "apt-cache apt-get apt-mark dnf dpkg-query rpm systemctl useradd groupadd gpasswd chage chpasswd";

/// What one pass did.
pub struct Applied {
    /// The IDs of the states that changed.
    pub changed: Vec<String>,
    /// The stand-ins' log, a line for each call.
    pub calls: String,
}

/// Applies the tree as on a running node. Installed packages last from one call to the next.
pub fn apply_with_stand_ins(tree: &Tree) -> Applied {
    if !tree.path("log.db").exists() {
        install_stand_ins(tree);
    }
    tree.write("log", "");

    let mut command = tree.command(&["apply", "main"]);
    command
        .env("PATH", tree.path("bin"))
        .env("LOG", tree.path("log"));
    let (_, document) = json(&mut command);

    Applied {
        changed: changed_ids(&states_by_id(&document)),
        calls: tree.read("log"),
    }
}

fn install_stand_ins(tree: &Tree) {
    tree.write("log.db", "");
    tree.write("tool", TOOL);

    // Copied by another process, since a file that this one has open for writing cannot be run.
    let script = format!("for tool in {TOOLS}; do install -D tool bin/$tool; done");
    shell(tree.path(""), &script);
}

#[test]
fn adjacent_packages_share_a_transaction_and_a_quiet_run_asks_each_tool_once() {
    let tree = Tree::of(
        "a: pkg.installed\n\
         b: {pkg.installed: [pkgs: [b, c]]}\n\
         x: service.running\n\
         z: service.running\n",
    );

    let first = apply_with_stand_ins(&tree);
    assert_eq!(first.changed, ["a", "b"]);
    assert_eq!(first.calls.matches("install").count(), 1);

    let second = apply_with_stand_ins(&tree);
    assert_eq!(second.changed, NONE);
    assert_eq!(second.calls, "list\nshow x.service z.service\n");
}

#[test]
fn a_bad_or_blocked_package_neither_stops_nor_rides_with_its_neighbours() {
    let tree = Tree::of(
        "a: pkg.installed\n\
         bad: pkg.installed\n\
         b: pkg.installed\n\
         stop: test.fail_without_changes\n\
         blocked: {pkg.installed: [require: [stop]]}\n\
         free: pkg.installed\n",
    );

    assert_eq!(apply_with_stand_ins(&tree).changed, ["a", "b", "free"]);
    assert_eq!(tree.read("log.db"), "a\nb\nfree\n");
}

#[test]
fn a_new_account_is_made_with_one_call_and_its_password_stays_off_the_command_line() {
    let tree = Tree::of(
        "
plimsoll-test:
  group.present: [gid: 64990, system: True, members: [root]]
  user.present:
    - uid: 64990
    - home: OUT/h
    - groups: [plimsoll-test, root]
    - optional_groups: [no-such]
    - fullname: '$(id); -r'
    - password: '$6$a$b'
    - maxdays: 9
    - createhome: False
'-r': user.present
",
    );

    let calls = apply_with_stand_ins(&tree).calls;

    let calls = calls.replace(tree.path("out").to_str().unwrap(), "");
    let expected = [
        "groupadd --gid=64990 --system plimsoll-test",
        "gpasswd --members root plimsoll-test",
        "useradd --uid=64990 --gid=plimsoll-test --home-dir=/h --comment=$(id); -r \
         --groups=plimsoll-test,root --no-create-home plimsoll-test",
        "chpasswd -e <plimsoll-test:$6$a$b",
        "chage -M 9 plimsoll-test",
    ];
    assert_eq!(calls.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn an_account_that_is_as_declared_needs_no_tool() {
    let tree = Tree::of(
        "
a:
  user.present:
    - name: ada
    - uid: 7
    - gid: ada
    - groups: [ada, ops]
    - home: /home/ada
    - shell: /bin/sh
    - password: x$1
b: {user.present: [name: ada, groups: []]}
c: {user.present: [name: ada, uid: 8]}
ops: {group.present: [gid: 9, addusers: [ada]]}
gone: user.absent
",
    );
    tree.write("root/etc/passwd", "ada:x:7:7::/home/ada:/bin/sh\n");
    tree.write("root/etc/group", "ada:x:7:\nops:x:9:ada\n");
    tree.write("root/etc/shadow", "ada:x$1:1::::::\n");
    tree.write("root/home/ada/.profile", "");

    let (_, states) = tree.apply(&["--root", "root"]);

    assert_eq!(ids_where(&states, |state| state["deferred"] == true), ["b"]);
    assert_eq!(states["c"]["reason"], "AccountConflict");
    for id in ["a", "ops", "gone"] {
        assert_eq!(states[id]["result"], true, "{states:#}");
    }
}

#[test]
fn an_unguarded_command_is_named_and_one_that_follows_a_right_file_never_runs() {
    let tree = Tree::of(
        "unit: {file.managed: [name: OUT/unit, contents: right, mode: 644]}\n\
         always: {cmd.run: [name: systemctl daemon-reload]}\n\
         guarded: {cmd.run: [name: systemctl restart x, onchanges: [unit]]}\n",
    );
    tree.write("out/unit", "right\n");
    fs::set_permissions(tree.path("out/unit"), Permissions::from_mode(0o644)).unwrap();

    for _ in 0..2 {
        let applied = apply_with_stand_ins(&tree);
        assert_eq!(applied.changed, ["always"]);
        assert_eq!(applied.calls, "systemctl daemon-reload\n");
    }

    let (_, states) = tree.apply(&["--dry-run"]);
    assert_eq!(states["always"]["changes_every_run"], true);
    assert_eq!(states["guarded"]["result"], true);
}

#[test]
fn a_dnf_repository_keeps_one_way_to_its_packages_and_reads_words_as_salt_does() {
    let tree = Tree::of(
        r#"
extra:
  pkgrepo.managed: [baseurl: "https://a.test", enabled: "0", exclude: null, gpgkey: "k1\n k2\n"]
"#,
    );
    let file = "node/etc/yum.repos.d/old.repo";
    tree.write(file, "[extra]\nmirrorlist=https://b.test\nexclude=x\n");

    assert_eq!(tree.changed(&["--root", "node"]), ["extra"]);

    let expected = "[extra]\nname=extra\nenabled=0\nbaseurl=https://a.test\ngpgkey=k1 k2\n";
    assert_eq!(tree.read(file), expected);
    assert_eq!(tree.changed(&["--root", "node"]), NONE);
}

#[test]
fn a_one_line_source_is_not_written_into_a_file_of_stanzas() {
    let tree = Tree::of(
        "
deb https://a.test stable main:
  pkgrepo.managed: [file: /etc/apt/sources.list.d/a.sources]
",
    );

    tree.apply_exiting(1, &["--root", "node"]);
}

#[test]
fn a_held_package_is_released_for_its_new_version_and_held_again_whatever_happens() {
    for name in ["good", "bad"] {
        let tree = Tree::of(&format!("{name}: {{pkg.installed: [version: '2']}}"));
        install_stand_ins(&tree);
        tree.write("log.db", format!("{name}\n"));

        // dnf's holds are released only on request.
        let main = format!("{name}: {{pkg.installed: [version: '2', update_holds: True]}}");
        if !Path::new("/var/lib/dpkg/status").exists() {
            tree.write("states/main.sls", main);
        }
        let calls = apply_with_stand_ins(&tree).calls;

        let steps: Vec<&str> = calls
            .lines()
            .filter_map(|call| call.split(' ').next())
            .filter(|step| ["release", "install", "hold"].contains(step))
            .collect();
        assert_eq!(steps, ["release", "install", "hold"], "{calls}");
    }
}

#[test]
fn a_wildcard_removes_nothing_unless_a_package_named_in_full_is_there() {
    let tree = Tree::of("old: {pkg.removed: [name: 'nodeag*']}");
    install_stand_ins(&tree);
    tree.write("log.db", "nodeagent\nother\n");
    assert_eq!(apply_with_stand_ins(&tree).changed, NONE);

    tree.write(
        "states/main.sls",
        "old: {pkg.removed: [pkgs: ['nodeag*', other]]}",
    );
    assert_contains(apply_with_stand_ins(&tree).calls, "remove nodeagent ");
}

#[test]
fn a_new_repository_key_replaces_the_old() {
    let tree = Tree::of(
        "
repo:
  pkgrepo.managed:
    - name: deb [signed-by=/etc/apt/keyrings/node.gpg] file:/srv/repo{{ pillar.repo }} ./
    - file: /etc/apt/sources.list.d/node.list
    - key_url: {{ pillar.key }}
    - clean_file: True
",
    );
    tree.write("states/1.gpg", "first");
    tree.write("states/2.gpg", "second");
    let server = Server::start(|request| Response::new(200, request.path.clone()));
    let [a, b] = ["a", "b"].map(|name| format!("{}/{name}", server.url()));

    for (repo, key, expected) in [
        (1, "salt://1.gpg", "first"),
        (2, "salt://2.gpg", "second"),
        (2, "salt://1.gpg", "first"),
        (2, &a, "/a"),
        (2, &b, "/b"),
    ] {
        let pillar = json!({"repo": repo, "key": key}).to_string();
        let flags = ["--root", "node", "--pillar", &pillar];

        assert_eq!(tree.changed(&flags), ["repo"]);
        assert_eq!(tree.read("node/etc/apt/keyrings/node.gpg"), expected);
        assert_eq!(tree.changed(&flags), NONE);
    }
}

#[test]
fn an_absent_source_takes_only_its_own_components() {
    let tree = Tree::of("deb https://a.test stable non-free: pkgrepo.absent");
    let kept =
        "deb https://a.test stable contrib\ndeb [arch=i386] https://a.test stable non-free\n";
    let file = "node/etc/apt/sources.list";
    tree.write(
        file,
        format!(
            "{kept}deb https://a.test stable main non-free\ndeb https://a.test/ stable non-free\n"
        ),
    );

    tree.apply_exiting(0, &["--root", "node"]);

    assert_eq!(
        tree.read(file),
        format!("{kept}deb https://a.test stable main\n")
    );
}

#[test]
fn a_file_goes_with_its_last_repository() {
    let tree = Tree::of(
        "deb https://a.test stable main: pkgrepo.absent\n\
         alone: pkgrepo.absent\n\
         first: pkgrepo.absent\n",
    );
    let list = "node/etc/apt/sources.list.d/a.list";
    tree.write(list, "deb https://a.test stable main\n");
    tree.write("node/etc/yum.repos.d/a.repo", "[alone]\nbaseurl=a\n");
    tree.write("node/etc/yum.repos.d/b.repo", "[first]\n[second]\n");

    assert_eq!(tree.changed(&["--root", "node"]).len(), 3);

    assert!(!tree.path(list).exists());
    assert!(!tree.path("node/etc/yum.repos.d/a.repo").exists());
    assert_eq!(tree.read("node/etc/yum.repos.d/b.repo"), "[second]\n");
    assert_eq!(tree.changed(&["--root", "node"]), NONE);
}

#[test]
fn a_repository_in_a_stanza_is_neither_called_gone_nor_added_twice() {
    let tree = Tree::of(
        "
there: {pkgrepo.managed: [name: deb https://a.test stable main]}
other-part: {pkgrepo.absent: [name: deb https://a.test stable non-free]}
switched-off: {pkgrepo.absent: [name: deb https://b.test stable main]}
remove: {pkgrepo.absent: [name: deb https://a.test updates main]}
disable: {pkgrepo.managed: [name: deb https://a.test stable main, disabled: True]}
widen: {pkgrepo.managed: [name: deb https://a.test stable main non-free]}
sign: {pkgrepo.managed: [name: 'deb [signed-by=/k.gpg] https://a.test stable main']}
",
    );
    tree.write(
        "node/etc/apt/sources.list.d/a.sources",
        "Types: deb deb-src\nURIs: https://a.test/\nsuites: stable\n# Why.\n updates\n\
         Components: main contrib\n\n\
         Enabled: no\nTypes: deb\nURIs: https://b.test\nSuites: stable\nComponents: main\n",
    );

    let states = tree.apply_exiting(2, &["--root", "node"]);

    let failed = ids_where(&states, |state| state["result"] == false);
    assert_eq!(failed, ["remove", "disable", "widen", "sign"]);
    assert_eq!(changed_ids(&states), NONE);
}

#[test]
fn a_called_function_does_what_salts_does() {
    let tree = Tree::of(
        "
refresh: {module.run: [pkg.refresh_db: []]}
reload: {module.run: [service.force_reload: [docker]]}
through-link: {module.run: [file.write: [OUT/link, new]]}
same-link: {module.run: [file.symlink: [file, OUT/link]]}
over-file: {module.run: [file.symlink: [elsewhere, OUT/file]]}
",
    );
    tree.write("out/file", "old\n");
    shell(tree.path("out"), "ln -s file link");

    let applied = apply_with_stand_ins(&tree);

    let expected = "refresh\nshow docker.service\nsystemctl force-reload docker.service\n";
    assert_eq!(applied.calls, expected);
    assert_eq!(
        applied.changed,
        ["refresh", "reload", "through-link", "same-link"]
    );
    assert_eq!(tree.read("out/file"), "new\n");
}

#[test]
fn arguments_that_salt_fails_a_state_for_fail_it_here() {
    for state in [
        "service.running: [enabled: True]",
        "pkgrepo.managed: [enabled: True]",
        "pkgrepo.managed: [baseurl: u, repo: b]",
        "pkgrepo.managed: [baseurl: u, enabled: True, disabled: False]",
        "pkgrepo.managed: [baseurl: u, key_url: 'http://a.test/k', allow_insecure_key: False]",
    ] {
        Tree::of(&format!("a: {{{state}}}")).apply_exiting(2, &["--root", "node"]);
    }
}

#[test]
fn one_part_of_a_users_comment_changes_alone_and_a_false_value_counts() {
    let tree = Tree::of(
        "
same: {user.present: [name: ada, fullname: Ada, workphone: 12, password_lock: True, date: 5]}
room: {user.present: [name: ada, roomnumber: 8]}
unlock: {user.present: [name: ada, password_lock: False]}
expire: {user.present: [name: ada, date: 0]}
stays-open: {user.present: [name: ada, expire: 0]}
no-modules: {kmod.present: [mods: [], persist: True]}
",
    );
    tree.write("root/etc/passwd", "ada:x:7:7:Ada,7,12:/:/bin/sh\n");
    tree.write("root/etc/shadow", "ada:!x$1:5::::::\n");

    let states = tree.apply_exiting(0, &["--root", "root"]);

    let needs_a_tool = ids_where(&states, |state| state["deferred"] == true);
    assert_eq!(needs_a_tool, ["room", "unlock", "expire"]);
    assert_eq!(changed_ids(&states), NONE);
}
