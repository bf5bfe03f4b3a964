//! The states that drive the system's tools, against stand-ins. No other program is on the path.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{json, write};
use crate::tree::Tree;

/// Stands in for apt, dnf, their databases, the shadow tools and systemctl, and logs each call. Only `bad` cannot be installed.
const TOOL: &str = r#"#!/bin/sh
names=; for word; do case $word in -* | install | show) ;; *) names="$names $word" ;; esac; done
case "${0##*/} $*" in
    dpkg-query* | rpm*) echo list >>"$LOG"; while read -r name; do echo "installed $name all 1"; done <"$LOG.db" ;;
    *" install "*) echo "install$names" >>"$LOG"; case $names in *bad*) exit 100 ;; esac; printf '%s\n' $names >>"$LOG.db" ;;
    "systemctl is-active"*) ;;
    "systemctl daemon-reload" | "systemctl restart"* | user* | group* | gpasswd* | chage*) echo "${0##*/} $*" >>"$LOG" ;;
    chpasswd*) read -r line; echo "chpasswd $* <$line" >>"$LOG" ;;
    systemctl*) echo "show$names" >>"$LOG"; for _ in $names; do printf 'LoadState=loaded\nActiveState=active\n\n'; done ;;
esac
"#;

const TOOLS: &str = "apt-get dnf dpkg-query rpm systemctl useradd groupadd gpasswd chage chpasswd";

/// The IDs that changed, and the calls that were made.
fn with_stand_ins(tree: &Tree) -> (Vec<String>, String) {
    if !tree.path("log.db").exists() {
        write(tree.path("log.db"), "");
        write(tree.path("tool"), TOOL);
        // Copied by another process, since a file that this one has open for writing cannot be run.
        let script = format!("for tool in {TOOLS}; do install -D tool bin/$tool; done");
        assert!(
            std::process::Command::new("sh")
                .current_dir(tree.path(""))
                .args(["-c", &script])
                .status()
                .unwrap()
                .success()
        );
    }
    write(tree.path("log"), "");
    let (_, document) = json(
        tree.command(&["apply", "main"])
            .env("PATH", tree.path("bin"))
            .env("LOG", tree.path("log")),
    );
    let changed = document["local"]
        .as_object()
        .unwrap()
        .values()
        .filter(|state| state["changes"] != json!({}));
    (
        changed
            .map(|state| state["__id__"].as_str().unwrap().to_owned())
            .collect(),
        tree.read("log"),
    )
}

#[test]
fn adjacent_packages_share_a_transaction_and_a_quiet_run_asks_each_tool_once() {
    let tree = Tree::of(
        "a: pkg.installed\nb: {pkg.installed: [pkgs: [b, c]]}\nx: service.running\nz: service.running\n",
    );
    let (changed, calls) = with_stand_ins(&tree);
    assert_eq!(
        (changed, calls.matches("install").count()),
        (vec!["a".to_owned(), "b".to_owned()], 1)
    );
    assert_eq!(
        with_stand_ins(&tree),
        (Vec::new(), "list\nshow x.service z.service\n".to_owned())
    );
}

#[test]
fn a_bad_or_blocked_package_neither_stops_nor_rides_with_its_neighbours() {
    let tree = Tree::of(
        "a: pkg.installed\nbad: pkg.installed\nb: pkg.installed\n\
         stop: test.fail_without_changes\nblocked: {pkg.installed: [require: [stop]]}\nfree: pkg.installed\n",
    );
    assert_eq!(with_stand_ins(&tree).0, ["a", "b", "free"]);
    assert_eq!(tree.read("log.db"), "a\nb\nfree\n");
}

#[test]
fn a_new_account_is_made_with_one_call_and_its_password_stays_off_the_command_line() {
    let tree = Tree::of(
        "plimsoll-test:\n  group.present: [gid: 64990, system: True, members: [root]]\n  \
         user.present: [uid: 64990, home: OUT/h, groups: [plimsoll-test, root], optional_groups: [no-such], \
           fullname: '$(id); -r', password: '$6$a$b', maxdays: 9, createhome: False]\n\
         '-r': user.present\n",
    );
    let calls = with_stand_ins(&tree)
        .1
        .replace(tree.path("out").to_str().unwrap(), "");
    let expected = [
        "groupadd --gid=64990 --system plimsoll-test",
        "gpasswd --members root plimsoll-test",
        "useradd --uid=64990 --gid=plimsoll-test --home-dir=/h --comment=$(id); -r --groups=plimsoll-test,root \
         --no-create-home plimsoll-test",
        "chpasswd -e <plimsoll-test:$6$a$b",
        "chage -M 9 plimsoll-test",
    ];
    assert_eq!(calls.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn an_account_that_is_as_declared_needs_no_tool() {
    let tree = Tree::of(
        "a: {user.present: [name: ada, uid: 7, gid: ada, groups: [ada, ops], home: /home/ada, shell: /bin/sh, password: x$1]}\n\
         b: {user.present: [name: ada, groups: []]}\n\
         c: {user.present: [name: ada, uid: 8]}\n\
         ops: {group.present: [gid: 9, addusers: [ada]]}\ngone: user.absent\n",
    );
    write(
        tree.path("root/etc/passwd"),
        "ada:x:7:7::/home/ada:/bin/sh\n",
    );
    write(tree.path("root/etc/group"), "ada:x:7:\nops:x:9:ada\n");
    write(tree.path("root/etc/shadow"), "ada:x$1:1::::::\n");
    write(tree.path("root/home/ada/.profile"), "");
    let (_, states) = tree.apply(&["--root", "root"]);
    let deferred: Vec<_> = states
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, state)| state["deferred"] == true)
        .collect();
    assert_eq!(
        (
            deferred.len(),
            deferred[0].0.as_str(),
            &states["c"]["reason"]
        ),
        (1, "b", &json!("AccountConflict"))
    );
    assert!(
        ["a", "ops", "gone"]
            .iter()
            .all(|id| states[id]["result"] == true),
        "{states:#}"
    );
}

#[test]
fn an_unguarded_command_is_named_and_one_that_follows_a_right_file_never_runs() {
    let tree = Tree::of(
        "unit: {file.managed: [name: OUT/unit, contents: right, mode: 644]}\n\
         always: {cmd.run: [name: systemctl daemon-reload]}\n\
         guarded: {cmd.run: [name: systemctl restart x, onchanges: [unit]]}\n",
    );
    write(tree.path("out/unit"), "right\n");
    fs::set_permissions(tree.path("out/unit"), fs::Permissions::from_mode(0o644)).unwrap();
    for _ in 0..2 {
        assert_eq!(
            with_stand_ins(&tree),
            (
                vec!["always".to_owned()],
                "systemctl daemon-reload\n".to_owned()
            )
        );
    }
    let (_, states) = tree.apply(&["--dry-run"]);
    assert_eq!(
        (
            &states["always"]["changes_every_run"],
            &states["guarded"]["result"]
        ),
        (&json!(true), &json!(true))
    );
}

#[test]
fn a_dnf_repository_keeps_one_way_to_its_packages_and_reads_words_as_salt_does() {
    let tree = Tree::of(
        r#"extra: {pkgrepo.managed: [baseurl: "https://a.test", enabled: "0", exclude: null, gpgkey: "k1\n k2\n"]}"#,
    );
    write(
        tree.path("node/etc/yum.repos.d/old.repo"),
        "[extra]\nmirrorlist=https://b.test\nexclude=x\n",
    );
    assert_eq!(tree.changed(&["--root", "node"]), ["extra"]);
    let expected = "[extra]\nname=extra\nenabled=0\nbaseurl=https://a.test\ngpgkey=k1 k2\n";
    assert_eq!(tree.read("node/etc/yum.repos.d/old.repo"), expected);
    assert!(tree.changed(&["--root", "node"]).is_empty());
}

#[test]
fn a_one_line_source_is_not_written_into_a_file_of_stanzas() {
    let tree = Tree::of(
        "deb https://a.test stable main: {pkgrepo.managed: [file: /etc/apt/sources.list.d/a.sources]}",
    );
    assert_eq!(tree.apply(&["--root", "node"]).0, 1);
}

#[test]
fn a_template_in_another_encoding_is_not_copied_unrendered() {
    let tree = Tree::of("OUT/a: {file.managed: [source: 'salt://a', template: jinja]}");
    fs::write(tree.path("states/a"), b"# J\xf6rg\n{{ 1 }}\n").unwrap();
    let (exit, document) = tree.apply(&[]);
    assert!(
        exit == 2 && document.to_string().contains("UTF-8") && !tree.path("out/a").exists(),
        "{document}"
    );
}
