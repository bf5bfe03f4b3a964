//! The states that prepare a worker, where they go wrong or part from Salt. The guest tier compares
//! their ordinary work with Salt's, against the real programs.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::fakes::http::{Response, Server};
use crate::support::{assert_contains, assert_lacks, json, shell};
use crate::tree::{NONE, Tree, changed_ids, states_by_id};

const OFFLINE: [&str; 2] = ["--root", "node"];

/// An OpenPGP key that gpg made, and its fingerprint.
const KEY: &str = "mDMEazXPzhYJKwYBBAHaRw8BAQdA4BgfrTyQ9kqnUY0nmOwNMCSFziQad1CDwzB0FWDWa7e0AWGIkAQT\
    FggAOBYhBIoRE860xbkZWXxSxRLIgCK6f2o3BQJrNc/OAhsDBQsJCAcCBhUKCQgLAgQWAgMBAh4BAheA\
    AAoJEBLIgCK6f2o3eBUBAK3yYy9TcqMc4WlCxwgzUJRucuMcXB4lb4Nrm73i2aLvAP9vaK1vhWbMgHSH\
    VM0fYKUKsLTrT1E2cs+QL50VfbykDQ==";
const FINGERPRINT: &str = "8A1113CEB4C5B919597C52C512C88022BA7F6A37";
const OTHER_KEY: &str = "mDMEazXPzhYJKwYBBAHaRw8BAQdAvJlJYHB3gw9q9MVWoVOla3pj9nBMp0j/Fz29baBOvXG0AWKIkAQT\
    FggAOBYhBGjyJEbxB0qQ7S8xatPSXZVT32F9BQJrNc/OAhsDBQsJCAcCBhUKCQgLAgQWAgMBAh4BAheA\
    AAoJENPSXZVT32F9foYBANBAmWuGSQBQOEuwhNVC46LNout7EmLX2VQRVS02+tmWAQCWKRj+PLzlH1+9\
    K2ai+9hPqgneQx+dsVhUVKx6txhdAA==";

/// Two SSH keys that ssh-keygen made, and the SHA-256 of the first.
const HOST_KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIFdT1gLK44XG4ocTanKXSGcUC1VPezZ7Dc6pIaqT2vk3";
const OTHER_HOST_KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAICw1IA4QPaKaPJ4LJs6CzaLjxU+ZFu7JvffymU5HGUlO";
const HOST_KEY_SUM: &str = "da9ed102fd390c7ca3e8e4518d44f8be11a61c13956455f3ff1bfbd1dcdd05df";

/// Makes the script the only kind of program on the path, under each of the names.
fn install(tree: &Tree, names: &str, script: &str) {
    tree.write("tool", format!("#!/bin/sh\n{script}"));
    let copy = format!("for name in {names}; do install -D tool bin/$name; done");
    shell(tree.path(""), &copy);
}

/// As on a running node.
fn apply(tree: &Tree, flags: &[&str]) -> Value {
    let mut command = tree.command(&["apply", "main"]);
    command.args(flags).env("PATH", tree.path("bin"));
    states_by_id(&json(&mut command).1)
}

#[test]
fn the_states_that_only_edit_files_work_in_an_offline_root() {
    let tree = Tree::of(
        "Asia/Tokyo: timezone.system\n\
         C.UTF-8: locale.system\n\
         mirror: {host.present: [ip: 10.0.0.1]}\n\
         job: cron.present\n",
    );
    tree.write("node/usr/share/zoneinfo/Asia/Tokyo", "");
    tree.write("node/etc/os-release", "ID=rocky\nNAME=\"Rocky Linux\"");
    tree.write("node/etc/hosts", "10.0.0.1 old");

    assert_eq!(tree.changed(&OFFLINE), ["Asia/Tokyo", "C.UTF-8", "mirror"]);
    assert_eq!(tree.changed(&OFFLINE), NONE);
    assert_eq!(tree.read("node/etc/hosts"), "10.0.0.1\t\told mirror\n");
    assert_eq!(tree.read("node/etc/locale.conf"), "LANG=C.UTF-8\n");
    let link = fs::read_link(tree.path("node/etc/localtime")).unwrap();
    assert_eq!(link.to_str(), Some("/usr/share/zoneinfo/Asia/Tokyo"));
}

#[test]
fn a_bad_value_fails_its_state_and_writes_nothing() {
    for (state, complaint) in [
        ("timezone.system: [name: Mars/Base]", "no such zone"),
        ("timezone.system: [name: ../../../etc]", "must be a zone"),
        ("locale.system: [name: 'C$(id)']", "must be a locale"),
        ("host.present: [ip: 10.0.0.256]", "not an IP address"),
        ("host.present: [ip: '::1', comment: \"a\\nb\"]", "one line"),
        ("cron.present: [name: \"a\\n* * * * * b\"]", "one line"),
        ("cron.present: [minute: '1 2']", "one word"),
        ("lvm.pv_present: [name: --force]", "one word"),
        ("lvm.lv_present: [vgname: b, size: 1.5G]", "whole number"),
        ("iptables.insert: [chain: A, jump: B]", "`position`"),
        ("ssh_known_hosts.present: [key: a b, enc: c]", "Base64"),
        ("ssh_known_hosts.present: [key: AAAA]", "`enc`"),
        ("ssh_known_hosts.present: [name: 'a,b']", "one host"),
        ("ssh_known_hosts.present: [port: 2222]", "hash_known_hosts"),
        (
            "ssh_auth.present: [name: AAAA, user: root, comment: \"a\\nssh-rsa BBBB\"]",
            "one line",
        ),
    ] {
        let tree = Tree::of(&format!("a: {{{state}}}"));
        fs::create_dir(tree.path("node")).unwrap();

        let states = tree.apply_exiting(2, &OFFLINE);

        assert_contains(&states["a"]["comment"], complaint);
        assert_eq!(tree.count_entries("node"), 0, "{state}");
    }
}

#[test]
fn what_is_not_supported_refuses_the_tree() {
    for (state, complaint) in [
        ("lvm.lv_present: [vgname: b, thinpool: True]", "`thinpool`"),
        ("iptables.append: [rules: [a]]", "`rules`"),
        ("iptables.delete: [chain: A, position: 1]", "`position`"),
        ("pkgrepo.absent: [keyid: A]", "`keyid`"),
        ("host.present: [ip: '::1', claen: True]", "`clean`"),
        ("cron.file: []", "/etc/cron.d"),
    ] {
        let errors = Tree::of(&format!("a: {{{state}}}")).apply_exiting(1, &OFFLINE);
        assert_contains(errors, complaint);
    }
}

#[test]
fn a_tool_that_cannot_look_is_not_taken_to_have_found_nothing() {
    let tree = Tree::of(
        "cron: cron.present\n\
         pv: {lvm.pv_present: [name: /dev/none]}\n\
         lv: {lvm.lv_absent: [vgname: data]}\n\
         rule: {iptables.delete: [chain: INPUT, jump: DROP]}\n\
         editor: {alternatives.remove: [path: /bin/ed]}\n\
         a.b: {git.config_unset: [repo: OUT/..]}\n",
    );
    let script = "echo \"${0##*/}\" >>calls; echo out of order >&2; exit 4";
    let names = "crontab pvs pvcreate lvs iptables update-alternatives git";
    install(&tree, names, script);

    for state in apply(&tree, &[]).as_object().unwrap().values() {
        assert_eq!(state["result"], false);
        assert_contains(&state["comment"], "out of order");
    }
    assert_eq!(
        tree.read("calls"),
        "crontab\npvs\nlvs\niptables\nupdate-alternatives\ngit\n"
    );
}

#[test]
fn a_dry_run_allows_for_a_tool_that_an_earlier_state_may_install() {
    let tree = Tree::of("early: cron.present\nOUT/a: file.managed\nlate: cron.present");

    let states = apply(&tree, &["--dry-run"]);

    assert_eq!(states["early"]["result"], false);
    assert_eq!(states["late"]["result"], Value::Null);
}

#[test]
fn a_random_time_settles_and_no_line_of_a_crontab_is_lost() {
    let tree = Tree::of("job: {cron.present: [minute: random, hour: '2:4', identifier: null]}");
    let by_tabs = "1\t2\t*\t*\t*\tmine\n";
    let marker = "# Lines below here are managed by Salt, do not edit\n";
    tree.write("table", format!("{marker}{by_tabs}"));
    let script = "if [ $3 = -l ]; then /bin/cat table; else /bin/cat >table; fi";
    install(&tree, "crontab", script);

    assert_eq!(changed_ids(&apply(&tree, &[])), ["job"]);
    assert_eq!(changed_ids(&apply(&tree, &[])), NONE);

    let table = tree.read("table");
    let job = table.strip_prefix(&format!("{by_tabs}{marker}")).unwrap();
    let fields: Vec<&str> = job.split(' ').collect();
    assert!(fields[0].parse::<u8>().unwrap() < 60);
    assert!(["2", "3", "4"].contains(&fields[1]));
    assert_eq!(fields[2..], ["*", "*", "*", "job\n"]);
}

#[test]
fn a_volume_is_rounded_to_its_extents_and_never_shrunk() {
    let tree = Tree::of(
        "{% for size in ['10M', '8M', '13M'] %}\n\
         {{ size }}: {lvm.lv_present: [name: a, vgname: b, size: {{ size }}, force: True]}\n\
         {% endfor %}",
    );
    let script = "case $0 in *lvs) echo '  b/a|12582912|4194304' ;; *) echo \"$*\" >>calls ;; esac";
    install(&tree, "lvs lvextend lvresize lvreduce", script);

    let states = apply(&tree, &[]);

    assert_eq!(states["10M"]["result"], true);
    assert_contains(&states["8M"]["comment"], "never shrunk");
    assert_eq!(tree.read("calls"), "-qq --size=13M b/a\n");
}

#[test]
fn rules_that_were_not_saved_are_saved_by_the_next_pass_less_those_filtered() {
    let tree = Tree::of("rule: {iptables.append: [chain: INPUT, jump: DROP, save: OUT/rules]}");
    let script = "case $0 in *-save) printf '# %s\\n-A INPUT -j DROP\\n-A KUBE-X\\n' $$ ;; esac";
    install(&tree, "iptables iptables-save", script);
    let flags = ["--pillar", r#"{"iptables.save_filters": ["KUBE-"]}"#];

    assert_eq!(changed_ids(&apply(&tree, &flags)), NONE);
    let saved = tree.read("out/rules");
    assert!(saved.ends_with("\n-A INPUT -j DROP\n"), "{saved}");

    apply(&tree, &flags);
    assert_eq!(tree.read("out/rules"), saved);
}

#[test]
fn a_link_in_a_users_home_does_not_lead_a_key_into_another_file() {
    let tree = Tree::of("AAAA: {ssh_auth.present: [user: app]}");
    tree.write("node/etc/passwd", "app:x:64990:64990::/home/app:/bin/sh\n");
    tree.write("node/root/.ssh/authorized_keys", "");
    tree.write("node/home/app/.profile", "");
    symlink("/root/.ssh", tree.path("node/home/app/.ssh")).unwrap();

    let states = tree.apply_exiting(2, &OFFLINE);

    assert_contains(&states["AAAA"]["comment"], "not theirs");
    assert_eq!(tree.read("node/root/.ssh/authorized_keys"), "");
}

#[test]
fn only_the_key_that_was_asked_for_is_taken_from_a_keyserver() {
    let tree = Tree::of(
        "
repo:
  pkgrepo.managed:
    - name: deb [signed-by=/key.gpg] file:/srv/repo ./
    - keyid: {{ pillar.id }}
    - keyserver: {{ pillar.server }}
",
    );
    let server = Server::start(|_| {
        let armor = |key| format!("-----BEGIN PGP-----\n\n{key}\n-----END PGP-----\n");
        Response::new(200, armor(OTHER_KEY) + &armor(KEY))
    });
    let apply = |id: &str, server: &str| {
        let pillar = json!({"id": id, "server": server}).to_string();
        tree.apply(&["--root", "node", "--pillar", &pillar])
    };

    let (exit, states) = apply("0123456789ABCDEF", &server.url());
    assert_eq!(exit, 2);
    assert_contains(&states["repo"]["comment"], "no such key");
    assert!(!tree.path("node/etc/apt/sources.list").exists());

    assert_eq!(apply(FINGERPRINT, &server.url()).0, 0);
    shell(
        tree.path(""),
        &format!("test \"$(base64 -w0 node/key.gpg)\" = {KEY}"),
    );

    // Now that it is there, no server is asked.
    let broken = Server::start(|_| Response::new(500, String::new()));
    let (exit, states) = apply(&FINGERPRINT[24..], &broken.url());
    assert_eq!((exit, changed_ids(&states)), (0, vec![]));
}

#[test]
fn only_the_key_with_the_fingerprint_is_taken_from_a_host() {
    let tree = Tree::of(
        "{% for host, sum in [('good', pillar.sum), ('changed', '00')] %}\n\
         {{ host }}:\n  ssh_known_hosts.present:\n    \
         [fingerprint: '{{ sum }}', config: OUT/known, hash_known_hosts: False, port: 2222]\n\
         {% endfor %}",
    );
    let script = format!(
        "echo \"$*\" >>calls\n\
         echo \"[$5]:$2 ssh-rsa {OTHER_HOST_KEY}\"\n\
         echo \"[$5]:$2 ssh-ed25519 {HOST_KEY}\""
    );
    install(&tree, "ssh-keyscan", &script);
    let pillar = json!({"sum": HOST_KEY_SUM}).to_string();

    let states = apply(&tree, &["--pillar", &pillar, "--dry-run"]);
    assert_eq!(states["good"]["result"], Value::Null);
    assert!(!tree.path("calls").exists());

    tree.write("out/known", "[good]:2222 ssh-dss AAAA\n");
    let states = apply(&tree, &["--pillar", &pillar]);
    assert_contains(&states["changed"]["comment"], "no key that fits");
    let line = format!("[good]:2222 ssh-ed25519 {HOST_KEY}\n");
    assert_eq!(tree.read("out/known"), line);

    tree.write("calls", "");
    assert_eq!(changed_ids(&apply(&tree, &["--pillar", &pillar])), NONE);
    assert_eq!(tree.read("calls"), "-p 2222 -T 5 changed\n");
}

#[test]
fn a_users_known_host_is_hashed_in_an_offline_root_and_a_scan_waits() {
    let tree = Tree::of(&format!(
        "mirror: {{ssh_known_hosts.present: [user: app, key: {HOST_KEY}, enc: ssh-ed25519]}}\n\
         scanned: {{ssh_known_hosts.present: [user: app]}}"
    ));
    tree.write("node/etc/passwd", "app:x:64990:64990::/home/app:/bin/sh\n");
    tree.write("node/home/app/.profile", "");

    assert_eq!(tree.changed(&OFFLINE), ["mirror"]);
    assert_eq!(tree.changed(&OFFLINE), NONE);

    let known = tree.read("node/home/app/.ssh/known_hosts");
    assert!(known.starts_with("|1|") && !known.contains("mirror"));
    assert_eq!(known.lines().count(), 1);
}

#[test]
fn gits_keys_are_unset_by_pattern_and_no_report_shows_a_value() {
    let tree = Tree::of(
        "http.token: {git.config_set: [value: hunter2, global: True]}\n\
         'color\\..+': {git.config_unset: [global: True]}",
    );
    tree.write(
        "out/.gitconfig",
        "[color]\nui = 1\ndiff\n[user]\nname = a\n",
    );
    let mut command = tree.command(&["apply", "main"]);
    command.env("HOME", tree.path("out"));

    let (exit, document) = json(&mut command);

    assert_eq!(exit, 0, "{document}");
    assert_lacks(&document, "hunter2");
    let config = "[user]\nname = a\n[http]\n\ttoken = hunter2\n";
    assert_eq!(tree.read("out/.gitconfig"), config);
}

#[test]
fn a_name_that_cannot_be_looked_up_is_not_taken_to_have_no_address() {
    let tree = Tree::of(
        "{% for host in ['up', 'down'] %}\n\
         {{ host }}: {file.managed: [name: OUT/{{ host }}, source: 'salt://t', template: jinja]}\n\
         {% endfor %}",
    );
    let template = "{{ salt['dig.A'](salt['file.basename'](name), '10.0.0.53') }}";
    tree.write("states/t", template);
    let script = "[ \"$*\" = '+short up A @10.0.0.53' ] || exit 9\necho alias.; echo 10.0.0.1";
    install(&tree, "dig", script);

    let states = apply(&tree, &[]);

    assert_eq!(tree.read("out/up"), "['10.0.0.1']");
    assert_contains(&states["down"]["comment"], "exit code 9");
    assert_eq!(tree.count_entries("out"), 1);
}
