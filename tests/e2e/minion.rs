//! A tree on a node that Salt has managed: the minion's files, the grains, and what only Salt has.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::running::Node;
use crate::support::{assert_contains, assert_lacks, read, write};
use crate::tree::{NONE, Tree};

const OFFLINE: [&str; 6] = [
    "--root",
    "root",
    "--sysroot",
    "sysroot",
    "--pillar-root",
    "pillar",
];

/// A tree that writes `/out` from a template, in an offline root.
fn tree_that_writes(template: &str) -> Tree {
    let tree = Tree::of("/out: {file.managed: [source: 'salt://out.j2', template: jinja]}");
    tree.write("states/out.j2", template);
    tree.write("root/etc/os-release", "ID=debian\n");
    tree.write("sysroot/proc/uptime", "");
    tree.write("pillar/top.sls", "");
    tree
}

#[track_caller]
fn written(tree: &Tree) -> String {
    tree.apply_exiting(0, &OFFLINE);
    tree.read("root/out")
}

/// The log of a command that must succeed.
#[track_caller]
fn log_of(tree: &Tree, words: &[&str]) -> String {
    let output = tree.command(words).args(OFFLINE).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_minions_configuration_gives_the_id_the_roles_and_the_options() {
    let tree = tree_that_writes(
        "{{ grains.id }} {{ pillar.mirrors | join(',') }} {{ salt['config.get']('registry') }}",
    );
    tree.write(
        "states/top.sls",
        "base: {'node?': [main], 'roles:worker': [match: grain, worker]}",
    );
    tree.write("states/worker.sls", "/worker: file.directory");
    tree.write("pillar/top.sls", "base: {'*': [a, b]}");
    tree.write("pillar/a.sls", "mirrors: [a]");
    tree.write("pillar/b.sls", "mirrors: [b]");
    tree.write(
        "root/etc/salt/minion.d/site.conf",
        "id: node1\ngrains: {roles: [worker]}\npillar_merge_lists: True\nregistry: r.example\n",
    );

    assert_eq!(log_of(&tree, &["apply"]), "");

    assert_eq!(tree.read("root/out"), "node1 a,b r.example");
    assert!(tree.path("root/worker").is_dir());
}

#[test]
fn the_minions_files_are_layered_as_salt_layers_them() {
    let tree = tree_that_writes(
        "{{ grains.roles }} {{ grains.rack }} {{ grains.get('lost') }} {{ grains.row }} \
         {{ opts.a }} {{ opts.b }} {{ opts.c }} {{ opts.id }}",
    );
    for (file, text) in [
        (
            "minion",
            "{include: more/*, a: 0, b: 0, c: 0, grains: {lost: 1}}",
        ),
        (
            "minion.d/1.conf",
            "{a: 1, b: 1, grains: {roles: [x], rack: 1}}",
        ),
        (
            "minion.d/2.conf",
            "{grains: {roles: [z]}, append_domain: d}",
        ),
        ("minion.d/3.conf.old", "a: 3"),
        ("minion.d/.4.conf", "a: 4"),
        ("more/5", "b: 5"),
        ("grains", "{rack: 6, row: 6, id: other}"),
        ("minion_id", "node1\nignored\n"),
    ] {
        tree.write(&format!("root/etc/salt/{file}"), text);
    }

    assert_eq!(written(&tree), "['x', 'z'] 1 None 6 1 5 0 node1.d");
}

#[test]
fn the_options_for_merging_pillar_and_failing_hard_are_followed() {
    let tree = tree_that_writes("{{ pillar.k | json }}");
    tree.write("pillar/top.sls", "base: {'*': [a]}");
    tree.write("pillar/a.sls", "{include: [b], k: {x: a, own: 1}}");
    tree.write("pillar/b.sls", "k: {x: b, included: 1}");

    for (option, expected) in [
        (
            "pillar_source_merging_strategy: overwrite",
            json!({"own": 1, "x": "a"}),
        ),
        (
            "pillar_includes_override_sls: True",
            json!({"included": 1, "own": 1, "x": "b"}),
        ),
    ] {
        tree.write("root/etc/salt/minion", option);
        let found: serde_json::Value = serde_json::from_str(&written(&tree)).unwrap();
        assert_eq!(found, expected);
    }

    tree.write("root/etc/salt/minion", "failhard: True");
    tree.write(
        "states/main.sls",
        "a: test.fail_without_changes\n/b: file.directory",
    );
    tree.apply_exiting(2, &OFFLINE);
    assert!(!tree.path("root/b").exists());
}

#[test]
fn what_only_salt_has_draws_a_warning_with_its_line() {
    let tree = tree_that_writes("\n{{ grains.get('pythonversion') }}{{ grains.get('mine') }}");
    tree.write(
        "states/main.sls",
        "include: [out]\n\
         # {{ salt['grains.get']('lvm:vg0') }}\n\
         # {{ salt['config.get']('keysize') }}\n\
         # {{ 'lvm.vgdisplay' in salt }}\n\
         # {{ salt['file.find'] is defined }}\n\
         # {{ salt['match.grain']('selinux:enabled:True') }}\n\
         # {{ grains | length }}\n",
    );
    tree.write(
        "states/out.sls",
        "/out: {file.managed: [source: 'salt://out.j2', template: jinja]}",
    );
    tree.write(
        "root/etc/salt/minion",
        "saltenv: base\nrenderer: jinja|yaml\next_pillar: [vault: {}]\npillar_roots: {base: [/p], dev: [/q]}",
    );

    let log = log_of(&tree, &["apply", "main", "--dry-run"]);

    for expected in [
        "out.j2:2: Salt measures the grain `pythonversion`",
        "main.sls:2: Salt measures the grain `lvm`",
        "main.sls:3: Salt has the option `keysize`",
        "main.sls:4: Salt may have `lvm.vgdisplay`",
        "main.sls:5: Salt has the function `file.find`",
        "main.sls:6: Salt measures the grain `selinux`",
        "main.sls:7: this reads all the grains",
        "/etc/salt/minion:3: Salt acts on the option `ext_pillar`",
        "/etc/salt/minion:4: `pillar_roots` names /p and /q",
    ] {
        assert_contains(&log, expected);
    }
    for quiet in ["`mine`", "`saltenv`", "`renderer`"] {
        assert_lacks(&log, quiet);
    }
    assert_contains(log_of(&tree, &["apply", "main", "--low-state"]), "`lvm`");
}

#[test]
fn the_mine_is_empty_only_where_salt_had_no_master_and_kept_none() {
    let tree = tree_that_writes("{{ salt['mine.get']('*', 'x', tgt_type='glob') }}");
    assert_contains(tree.apply_exiting(1, &OFFLINE), "needs a Salt master");

    tree.write("root/etc/salt/minion", "file_client: local");
    let log = log_of(&tree, &["apply", "main"]);
    assert_contains(log, "out.j2:1: `mine.get` finds nothing");
    assert_eq!(tree.read("root/out"), "{}");

    tree.write("root/var/cache/salt/minion/datastore", "");
    assert_contains(tree.apply_exiting(1, &OFFLINE), "needs a Salt master");
}

#[test]
fn a_pillar_that_salt_would_read_unasked_is_pointed_out() {
    let tree = Tree::of("a: test.nop");
    tree.write("root/srv/pillar/top.sls", "");

    let mut apply = tree.command(&["apply", "main", "--root", "root"]);
    let log = String::from_utf8(apply.output().unwrap().stderr).unwrap();

    assert_contains(log, "/srv/pillar/top.sls:1: Salt reads this pillar");
}

#[test]
fn the_grains_that_describe_a_worker_are_measured() {
    let tree = tree_that_writes(
        "{{ grains.ip4_gw }} {{ grains.ip6_gw }} {{ grains.disks }} {{ grains.ssds }}\n\
         {{ grains.dns.nameservers }} {{ grains.dns.search }} {{ grains.dns.options }}\n\
         {{ grains.num_gpus }} {{ grains.gpus | map(attribute='model') | join('; ') }} \
         {{ grains.gpus[0].vendor }}\n\
         {{ grains.kernelparams }} {{ grains.efi }} {{ grains.mdadm }} {{ grains.server_id }}",
    );
    let none = "0".repeat(32);
    let ip6_routes = format!(
        "{none} 00 {none} 00 {none} ffffffff 1 0 00200200 lo\n\
         {none} 00 {none} 00 fe800000000000000000000000000001 00000400 1 0 00000003 eth0\n"
    );
    for (file, text) in [
        (
            "proc/net/route",
            "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
             eth1 00000000 0101000A 0003 0 0 200 00000000\n\
             eth0 00000000 010200C0 0003 0 0 100 00000000\n\
             eth0 000200C0 00000000 0001 0 0 0 00FFFFFF\n",
        ),
        ("proc/net/ipv6_route", &ip6_routes),
        ("proc/cmdline", "ro root=UUID=1 hugepages=64\n"),
        ("proc/mdstat", "Personalities : [raid1]\nmd0 : active\n"),
        ("sys/block/sda/queue/rotational", "1\n"),
        ("sys/block/nvme0n1/queue/rotational", "0\n"),
        ("sys/devices/virtual/block/loop0/queue/rotational", "1\n"),
    ] {
        tree.write(&format!("sysroot/{file}"), text);
    }
    let loop0 = tree.path("sysroot/sys/block/loop0");
    symlink("../devices/virtual/block/loop0", loop0).unwrap();
    for (slot, class, vendor, device) in [
        (1, "0x030200", "0x10de", "0x20b5"),
        (2, "0x020000", "0x8086", "0x1572"),
        (3, "0x030000", "0x1a03", "0x2000"),
    ] {
        for (file, text) in [("class", class), ("vendor", vendor), ("device", device)] {
            tree.write(&format!("sysroot/sys/bus/pci/devices/{slot}/{file}"), text);
        }
    }
    tree.write(
        "root/usr/share/misc/pci.ids",
        "10de  NVIDIA\n\t20b5  GA100\n1a03  ASPEED\n1a04  Other\n\t2000  Not this\n",
    );
    tree.write(
        "root/etc/resolv.conf",
        "nameserver 10.0.0.2 # ours\n; nameserver 10.0.0.3\nsearch a b\noptions ndots:2 edns0\n",
    );
    tree.write("root/etc/salt/minion_id", "vm");

    let expected = "192.0.2.1 fe80::1 ['sda'] ['nvme0n1']\n\
        ['10.0.0.2'] ['a', 'b'] ['ndots:2']\n\
        2 GA100; Device 2000 nvidia\n\
        [('ro', None), ('root', None), ('hugepages', '64')] False ['md0'] 2067164805";
    assert_eq!(written(&tree), expected);
}

#[test]
fn a_file_that_cannot_be_read_stops_only_a_tree_that_needs_its_grain() {
    for (file, grain) in [
        ("root/etc/resolv.conf", "dns"),
        ("root/etc/salt/minion_id", "id"),
        ("root/etc/hosts", "fqdn"),
        ("sysroot/proc/meminfo", "mem_total"),
    ] {
        let tree = tree_that_writes("{{ grains.kernel }}");
        fs::create_dir_all(tree.path(file)).unwrap();
        assert_eq!(written(&tree), "Linux");

        tree.write(
            "states/out.j2",
            format!("{{{{ grains.get('{grain}', 'x') }}}}"),
        );
        let errors = tree.apply_exiting(1, &OFFLINE);
        assert_contains(errors, &format!("out.j2:1: the grain `{grain}` is unknown"));
    }
}

#[test]
fn a_broken_file_of_the_minions_is_named_with_its_line() {
    for (file, text, expected) in [
        ("grains", "a: 1\nb: c: d", "/etc/salt/grains:2: "),
        (
            "minion.d/a.conf",
            "- a",
            "a.conf:1: this file must be a mapping",
        ),
        (
            "minion",
            "\ngrains: [a]",
            "minion:2: `grains` must be a mapping",
        ),
        ("minion", "include: minion", "one that includes itself"),
    ] {
        let tree = tree_that_writes("");
        tree.write(&format!("root/etc/salt/{file}"), text);

        assert_contains(tree.apply_exiting(1, &OFFLINE), expected);
    }
}

#[test]
fn a_random_choice_is_the_same_on_every_pass_and_differs_between_nodes() {
    let draws = "{% for _ in range(2) %}{{ range(99999) | random }} {% endfor %}";
    let tree = tree_that_writes(draws);
    tree.write("root/etc/salt/minion_id", "a");
    let first = written(&tree);

    let numbers: Vec<&str> = first.split(' ').collect();
    assert_ne!(numbers[0], numbers[1]);

    tree.write("states/out.j2", format!("{{# {{{{ 1 }}}}\n#}}{draws}"));
    assert_eq!(tree.changed(&OFFLINE), NONE);

    tree.write("root/etc/salt/minion_id", "b");
    assert_ne!(written(&tree), first);
}

#[test]
fn a_trees_own_python_is_refused_only_where_it_would_be_used() {
    let tree = tree_that_writes("{{ grains.get('other') }}");
    tree.write("states/_modules/own.py", "def answer(): pass");
    tree.write("states/_states/mine.py", "__virtualname__ = 'sysctl'");
    tree.write("states/_grains/site.py", "def g(): return {'rack': 1}");
    assert_contains(log_of(&tree, &["apply", "main"]), "_grains/site.py:1: ");

    for (main, file) in [
        ("# {{ salt['own.answer']() }}", "_modules/own.py"),
        ("a.b: {sysctl.present: [value: 1]}", "_states/mine.py"),
        ("# {{ grains.get('rack', 0) }}", "_grains/site.py"),
    ] {
        tree.write("states/main.sls", main);
        let errors = tree.apply_exiting(1, &OFFLINE);
        assert_contains(&errors, "main.sls:1: ");
        assert_contains(&errors, &format!("needs {file}"));
    }

    tree.write("root/etc/salt/grains", "rack: 2");
    tree.apply_exiting(0, &OFFLINE);
}

#[test]
fn only_a_name_that_salt_lacks_is_taken_for_a_typing_error() {
    let refusal = |main: &str| Tree::of(main).apply_exiting(1, &[]);

    for state in [
        "pip.installed",
        "npm.installed",
        "file.patch",
        "pkg.uptodate",
    ] {
        let errors = refusal(&format!("a: {state}"));
        assert_lacks(&errors, "did you mean");
        assert_contains(&errors, "use `cmd.run`");
    }
    for function in ["file.find", "grains.set", "disk.usage"] {
        let errors = refusal(&format!("{{{{ salt['{function}']() }}}}"));
        assert_lacks(errors, "did you mean");
    }

    assert_contains(refusal("a: file.manged"), "did you mean `file.managed`");
    assert_contains(refusal("a: servce.dead"), "did you mean `service.dead`");
    assert_contains(
        refusal("{{ salt.pilar.get() }}"),
        "did you mean `pillar.get`",
    );
}

#[test]
fn a_provider_is_accepted_if_it_is_what_plimsoll_uses() {
    for (provider, exit) in [("[service: systemd]", 0), ("systemd", 0), ("upstart", 1)] {
        let tree = Tree::of(&format!("a: {{service.running: [provider: {provider}]}}"));
        tree.apply_exiting(exit, &["--root", "root"]);
    }
}

/// A node whose tree an earlier plimsoll has run, and that has never read `minion.d`.
fn upgraded_node(contents: &str) -> Node {
    let node = Node::new("");
    let root = node.beside("salt");
    node.configure(&format!(
        "manage = true\nheat.enabled = false\ncapacity.publish = false\nsalt.file_roots = [{root:?}]"
    ));
    write(root.join("top.sls"), "base: {'*': [it]}");
    write(
        root.join("it.sls"),
        format!("/role: {{file.managed: [contents: \"{contents}\"]}}"),
    );

    write(
        node.path("/etc/salt/minion.d/a.conf"),
        "grains: {role: worker}",
    );
    write(
        node.path("/var/lib/plimsoll/held-generation.json"),
        r#"{"format": 1, "record": "0123456789ab"}"#,
    );
    node
}

#[test]
fn an_upgraded_agent_keeps_its_reading_of_a_tree_until_an_apply() {
    let mut node = upgraded_node("{{ grains.get('role', 'none') }}");
    let role = node.path("/role");
    node.start();

    assert_contains(node.settled(), "waits for `plimsoll apply` or a grant");
    assert_contains(node.log(), "keeps the earlier reading");
    assert_eq!(read(&role), "none\n");

    // It still repairs drift, and neither a dry run nor a part of the tree moves the node on.
    node.succeeds(&["apply", "--dry-run"]);
    node.succeeds(&["apply", "it"]);
    node.wait_until(|| read(&role) == "none\n");
    node.end(Signal::SIGTERM);
    node.succeeds(&["run", "--once"]);
    assert_eq!(read(&role), "none\n");

    node.succeeds(&["apply"]);
    node.start();
    assert_lacks(node.settled(), "waits for");
    assert_eq!(read(&role), "worker\n");
}

#[test]
fn a_state_that_was_refused_before_the_upgrade_waits_for_an_apply() {
    let node = upgraded_node("");
    let state = "mirror: {host.present: [ip: 10.0.0.1]}";
    write(node.beside("salt").join("it.sls"), state);

    let output = node.command(&["run", "--once"]).output().unwrap();
    assert!(!output.status.success());
    assert!(!node.path("/etc/hosts").exists());

    node.succeeds(&["apply"]);
    assert_eq!(read(node.path("/etc/hosts")), "10.0.0.1\t\tmirror\n");
}

#[test]
fn a_new_grain_or_option_waits_too_and_a_drained_pass_takes_it_on() {
    for (expression, new) in [
        ("grains.get('ps', 'none')", "ps -efHww\n"),
        ("salt['config.get']('hash_type', 'none')", "sha256\n"),
    ] {
        let node = upgraded_node(&format!("{{{{ {expression} }}}}"));
        fs::remove_dir_all(node.path("/etc/salt")).unwrap();

        node.succeeds(&["run", "--once"]);
        assert_eq!(read(node.path("/role")), "none\n");

        node.succeeds(&["run", "--once", "--drained"]);
        node.succeeds(&["run", "--once"]);
        assert_eq!(read(node.path("/role")), new);
    }
}

#[test]
fn an_upgraded_agent_moves_on_by_itself_if_its_tree_means_the_same() {
    let node = upgraded_node("{{ opts.get('site', 'none') }}");
    node.succeeds(&["run", "--once"]);

    write(node.path("/etc/salt/minion"), "site: north");
    node.succeeds(&["run", "--once"]);

    assert_eq!(read(node.path("/role")), "north\n");
}
