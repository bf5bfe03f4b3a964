//! Each limit in `docs/limits.md` that a tree can reach gives a refusal that names it, within 1 GiB
//! and a minute of CPU.

use std::fs;
use std::os::unix::fs::symlink;

use crate::fakes::http::{Response, Server};
use crate::support::{assert_contains, json_exiting, write_huge};
use crate::tree::Tree;
use crate::ulimit;

const CAPS: &str = "ulimit -d 1048576; ulimit -t 60";

#[track_caller]
fn assert_refused(tree: &Tree, limit: &str) {
    let (exit, printed) = tree.apply_under(CAPS);
    let is_refused = matches!(exit, Some(1 | 2)) && printed.contains(limit);
    assert!(is_refused, "{limit}: {exit:?} {printed:.400}");
}

/// For a tree that is only this `main.sls`.
#[track_caller]
fn assert_sls_refused(main: &str, limit: &str) {
    assert_refused(&Tree::of(main), limit);
}

/// Jinja that sets `n.v` to `start`, and then runs `body` 100,000 times.
fn repeated(start: &str, body: &str) -> String {
    format!(
        "{{% set n = namespace(v={start}) %}}{{% for i in range(100000) %}}{body}{{% endfor %}}"
    )
}

#[test]
fn a_file_that_is_too_large() {
    assert_sls_refused(&"#".repeat(17 << 20), "limit of 16 MiB");

    let tree = Tree::of("OUT/a: {file.append: [text: x]}");
    write_huge(tree.path("out/a"));
    assert_refused(&tree, "limit of 16 MiB");
}

#[test]
fn yaml_that_nests_or_expands() {
    assert_sls_refused(&"- ".repeat(100_000), "limit of 100 levels");

    let mut doubling = "a0: &a0 x\n".to_owned();
    for n in 1..40 {
        doubling += &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
    }
    assert_sls_refused(&doubling, "aliases expand past the limit");
}

#[test]
fn includes_without_end() {
    let tree = Tree::of("include: [s0]");
    for n in 0..210 {
        tree.write(
            &format!("states/s{n}.sls"),
            format!("include: [s{}]", n + 1),
        );
    }
    assert_refused(&tree, "limit of 200");

    tree.write("states/top.sls", "base: {'*': [s0]}");
    let errors = tree.apply_exiting(1, &["--pillar-root", "states"]);
    assert_contains(errors, "limit of 200");
}

#[test]
fn folders_without_end() {
    let tree = Tree::of("OUT/a: {file.recurse: [source: 'salt://']}");
    symlink(".", tree.path("states/loop")).unwrap();

    assert_refused(&tree, "64 levels");
}

#[test]
fn templates_that_nest_or_recurse() {
    for recursive in [
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% include 'main.sls' %}",
        "{% extends 'main.sls' %}",
    ] {
        assert_sls_refused(recursive, "limit of 600 levels");
    }

    let renders_itself = "{{ salt['slsutil.renderer']('salt://main.sls') }}";
    assert_sls_refused(renders_itself, "limit of 8 levels");

    let lists = "[".repeat(9999) + &"]".repeat(9999);
    assert_sls_refused(&format!("{{{{ {lists} }}}}"), "limit of 200 levels");

    let negations = "not ".repeat(999);
    let matcher = format!("{{{{ salt['match.compound']('{negations}a') }}}}");
    assert_sls_refused(&matcher, "limit of 500 words");
}

#[test]
fn a_chain_that_is_built_link_by_link() {
    let add_list = "{% set new = [] %}{% do n.v.append(new) %}{% set n.v = new %}";
    let lists = [
        "{% set top = [] %}",
        &repeated("top", add_list),
        "{{ top }}",
    ]
    .concat();
    assert_sls_refused(&lists, "100 levels");

    // Nothing walks this chain, but freeing it must not overflow the stack either.
    let namespaces = repeated("0", "{% set n.v = namespace(v=n.v) %}");
    assert_sls_refused(&(namespaces + "{{ raise('freed') }}"), "freed");
}

#[test]
fn values_and_output_that_grow() {
    for (template, limit) in [
        (
            "{{ range(999) | map('center', 9000000) }}",
            "limit of 10000000 steps",
        ),
        ("{{ range(99) | permutations }}", "limit of 1000000 items"),
        ("{{ 2 ** 64 }}", "64 bits"),
        ("{{ '10.0.0.0/8' | network_hosts }}", "65536"),
        ("{{ range(100001) }}", "limit of 100000"),
    ] {
        assert_sls_refused(template, limit);
    }
}

#[test]
fn a_large_string_that_is_multiplied() {
    let hoarding = repeated("[]", "{% do n.v.append(s ~ i) %}");
    let copying = repeated("0", "{% set n.v = s %}");

    for (template, limit) in [
        ("{{ s }}{{ s }}", "limit of 16 MiB"),
        ("{{ [s] * 1000 }}", "32 MiB of text"),
        ("{{ s | list }}", "limit of 1000000 items"),
        ("{{ s.split('a') }}", "limit of 1000000 items"),
        (&hoarding, "limit of 512 MiB of memory"),
        (&copying, "limit of 10000000 steps"),
    ] {
        assert_sls_refused(&["{% set s = 'a' * 9000000 %}", template].concat(), limit);
    }
}

#[test]
fn a_regular_expression_that_backtracks() {
    let search = r"{{ ('a' * 60) | regex_search('^(a|a?)+\\1(?=b)') }}";

    assert_sls_refused(search, "retries");
}

#[test]
fn after_one_template_has_run_away_the_others_get_few_steps() {
    let tree = Tree::of("include: [a, b]");
    let runaway = repeated("'a' * 9000000", "{% set s = n.v %}");
    tree.write("states/a.sls", &runaway);
    tree.write("states/b.sls", &runaway);

    let errors = tree.apply_exiting(1, &[]);

    assert_contains(&errors[0], "limit of 10000000 steps");
    assert_contains(&errors[1], "the 100000 steps that it gets after");
}

#[track_caller]
fn assert_pillar_refused(tree: &Tree) {
    tree.write("pillar/top.sls", "base: {'*': [main]}");
    let apply = tree.command(&["apply", "main", "--pillar-root", "pillar"]);

    let errors = json_exiting(1, &mut ulimit::under(CAPS, &apply));

    assert_contains(errors, "limit of 512 MiB of memory");
}

#[test]
fn a_pillar_of_many_short_lists() {
    let tree = Tree::of("a: test.nop");
    let host = |n| format!("h{n}: [1,2,3,4,5,6,7,8,9,0,1,2,3,4,5,6,7,8,9,0]\n");
    tree.write(
        "pillar/main.sls",
        (0..300_000).map(host).collect::<String>(),
    );

    assert_pillar_refused(&tree);
}

#[test]
fn a_small_pillar_that_is_included_under_many_keys() {
    let tree = Tree::of("a: test.nop");
    let include = |n| format!("- part: {{key: k{n}}}\n");
    let includes: String = (0..2000).map(include).collect();
    tree.write("pillar/main.sls", format!("include:\n{includes}"));
    tree.write(
        "pillar/part.sls",
        format!("a: [{}]", "{b: 1},".repeat(5000)),
    );

    assert_pillar_refused(&tree);
}

#[test]
fn data_that_a_template_loads() {
    let tree = Tree::of("{% import_json 'data' as data %}");
    tree.write(
        "states/data",
        format!("[{}1]", r#"{"a":1},"#.repeat(2_000_000)),
    );

    assert_refused(&tree, "limit of 1000000 items");
}

/// Comparing each path with every other would take minutes.
#[test]
fn cleaning_many_files() {
    let tree = Tree::of("OUT: {file.recurse: [source: 'salt://many', clean: True]}");
    for n in 0..12_000 {
        tree.write(&format!("states/many/{n}"), "");
        tree.write(&format!("out/{n}"), "");
        tree.write(&format!("out/stray-{n}"), "");
    }
    let dry_run = tree.command(&["apply", "main", "--dry-run"]);

    let document = json_exiting(0, &mut ulimit::under(CAPS, &dry_run));

    assert_contains(document, "would update");
}

#[test]
fn too_many_states_or_requisites() {
    let too_many = "a: {test.nop: [names: {{ range(100000) | list + [-1] }}]}";
    assert_sls_refused(too_many, "limit of 100000 states");

    let each_to_each = "a: {test.nop: [names: {{ range(1100) | list }}]}\n\
                        b: {test.nop: [names: {{ range(1100) | list }}, require: [a]]}";
    assert_sls_refused(each_to_each, "limit of 1000000 pairs");

    let reversed = each_to_each.replace("require", "require_in");
    assert_sls_refused(&reversed, "limit of 100000");
}

#[test]
fn a_folder_with_too_many_files() {
    let tree = Tree::of("OUT/a: {file.recurse: [source: 'salt://many']}");
    for n in 0..400 {
        tree.write(&format!("states/few/{n}"), "");
    }

    // Links to one folder stand for its files again and again.
    fs::create_dir(tree.path("states/many")).unwrap();
    for n in 0..251 {
        symlink("../few", tree.path(&format!("states/many/{n}"))).unwrap();
    }

    assert_refused(&tree, "100000 files");
}

#[test]
fn a_long_chain_of_links() {
    let tree = Tree::of("OUT/0/a: {file.managed: [contents: x]}");
    for n in 0..41 {
        symlink((n + 1).to_string(), tree.path(&format!("out/{n}"))).unwrap();
    }

    assert_refused(&tree, "many levels of symbolic links");
}

#[test]
fn a_record_that_is_too_large() {
    let tree = Tree::of("a: test.nop");
    tree.write("state/owed.json", " ".repeat(17 << 20));

    assert_refused(&tree, "limit of 16 MiB");
}

/// A state that downloads `/name` to `OUT/name`.
fn download(server: &Server, name: usize) -> String {
    let url = server.url();
    format!("OUT/{name}: {{file.managed: [source: '{url}/{name}', skip_verify: True]}}\n")
}

#[test]
fn a_download_that_is_too_large() {
    let server = Server::start(|_| Response::new(200, "").announcing(1 << 40));

    assert_sls_refused(&download(&server, 0), "limit of 17179869184 bytes");
}

#[test]
fn only_the_last_downloads_are_kept() {
    let server = Server::start(|request| Response::new(200, request.path.clone()));
    let main: String = (0..40).map(|name| download(&server, name)).collect();
    let tree = Tree::of(&main);

    let (exit, _) = tree.apply_under(CAPS);

    assert_eq!(exit, Some(0));
    assert_eq!(tree.read("out/39"), "/39");
    assert_eq!(tree.count_entries("state/downloads"), 32);
}

#[test]
fn an_xz_archive_that_needs_too_much_memory() {
    let tree = Tree::of("OUT/a: {archive.extracted: [source: 'salt://a.tar.xz']}");
    // The stream's header, and that of a block with a dictionary of 1 GiB.
    let headers = b"\xfd7zXZ\0\0\x01i\"\xde6\x02\0!\x01$\0\0\0^\x1f\xc7\xf9";
    tree.write("states/a.tar.xz", headers);

    assert_refused(&tree, "limit of 256 MiB");
}
