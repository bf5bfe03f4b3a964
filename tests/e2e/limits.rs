//! Each limit in `docs/limits.md` that a tree can reach gives a refusal that names it, within 1 GiB and a minute of CPU.

use std::os::unix::fs::symlink;

use crate::fakes::http::{Response, Server};
use crate::support::write;
use crate::tree::Tree;

const CAPS: &str = "ulimit -d 1048576; ulimit -t 60";

#[track_caller]
fn refused(tree: &Tree, limit: &str) {
    let (code, said) = tree.apply_after(CAPS);
    assert!(
        matches!(code, Some(1 | 2)) && said.contains(limit),
        "{limit}: {code:?} {said:.400}"
    );
}

fn repeated(start: &str, body: &str) -> String {
    format!(
        "{{% set n = namespace(v={start}) %}}{{% for i in range(100000) %}}{body}{{% endfor %}}"
    )
}

#[test]
fn a_file_that_is_too_large() {
    refused(&Tree::of(&"#".repeat(17 << 20)), "limit of 16 MiB");
    let tree = Tree::of("OUT/a: {file.append: [text: x]}");
    std::fs::File::create(tree.path("out/a"))
        .unwrap()
        .set_len(1 << 32)
        .unwrap();
    refused(&tree, "limit of 16 MiB");
}

#[test]
fn yaml_that_nests_or_expands() {
    refused(&Tree::of(&"- ".repeat(100_000)), "limit of 100 levels");
    let levels: String = (1..40)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
        .collect();
    refused(
        &Tree::of(&format!("a0: &a0 x\n{levels}")),
        "aliases expand past the limit",
    );
}

#[test]
fn includes_and_folders_without_end() {
    let tree = Tree::of("include: [s0]");
    for n in 0..210 {
        write(
            tree.path(&format!("states/s{n}.sls")),
            format!("include: [s{}]", n + 1),
        );
    }
    refused(&tree, "limit of 200");
    write(tree.path("states/top.sls"), "base: {'*': [s0]}");
    let (code, errors) = tree.apply(&["--pillar-root", "states"]);
    assert!(
        code == 1 && errors.to_string().contains("limit of 200"),
        "{errors}"
    );
    let tree = Tree::of("OUT/a: {file.recurse: [source: 'salt://']}");
    symlink(".", tree.path("states/loop")).unwrap();
    refused(&tree, "64 levels");
}

#[test]
fn templates_that_nest_or_recurse() {
    for (template, limit) in [
        (
            "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".to_owned(),
            "limit of 600 levels",
        ),
        ("{% include 'main.sls' %}".to_owned(), "limit of 600 levels"),
        ("{% extends 'main.sls' %}".to_owned(), "limit of 600 levels"),
        (
            "{{ salt['slsutil.renderer']('salt://main.sls') }}".to_owned(),
            "limit of 8 levels",
        ),
        (
            format!("{{{{ {} }}}}", "[".repeat(9999) + &"]".repeat(9999)),
            "limit of 200 levels",
        ),
        (
            format!(
                "{{{{ salt['match.compound']('{}a') }}}}",
                "not ".repeat(999)
            ),
            "limit of 500 words",
        ),
    ] {
        refused(&Tree::of(&template), limit);
    }
}

#[test]
fn a_chain_that_is_built_link_by_link() {
    let lists = repeated(
        "top",
        "{% set new = [] %}{% do n.v.append(new) %}{% set n.v = new %}",
    );
    refused(
        &Tree::of(&format!("{{% set top = [] %}}{lists}{{{{ top }}}}")),
        "100 levels",
    );
    refused(
        &Tree::of(&(repeated("0", "{% set n.v = namespace(v=n.v) %}") + "{{ raise('freed') }}")),
        "freed",
    );
}

#[test]
fn values_and_output_that_grow() {
    let large = "{% set s = 'a' * 9000000 %}";
    for (template, limit) in [
        (format!("{large}{{{{ s }}}}{{{{ s }}}}"), "limit of 16 MiB"),
        (format!("{large}{{{{ [s] * 1000 }}}}"), "32 MiB of text"),
        (
            format!("{large}{{{{ s | list }}}}"),
            "limit of 1000000 items",
        ),
        (
            format!("{large}{{{{ s.split('a') }}}}"),
            "limit of 1000000 items",
        ),
        (
            "{{ range(999) | map('center', 9000000) }}".to_owned(),
            "32 MiB of text",
        ),
        (
            "{{ range(99) | permutations }}".to_owned(),
            "limit of 1000000 items",
        ),
        ("{{ 2 ** 64 }}".to_owned(), "64 bits"),
        ("{{ '10.0.0.0/8' | network_hosts }}".to_owned(), "65536"),
        ("{{ range(100001) }}".to_owned(), "limit of 100000"),
        (
            large.to_owned() + &repeated("[]", "{% do n.v.append(s ~ i) %}"),
            "limit of 512 MiB of memory",
        ),
        (
            large.to_owned() + &repeated("0", "{% set n.v = s %}"),
            "limit of 20000000 steps",
        ),
    ] {
        refused(&Tree::of(&template), limit);
    }
}

#[test]
fn a_regular_expression_that_backtracks() {
    refused(
        &Tree::of(r"{{ ('a' * 60) | regex_search('^(a|a?)+\\1(?=b)') }}"),
        "retries",
    );
}

#[test]
fn too_many_states_or_requisites() {
    refused(
        &Tree::of("a: {test.nop: [names: {{ range(100000) | list + [-1] }}]}"),
        "limit of 100000 states",
    );
    let many = "{test.nop: [names: {{ range(1100) | list }}";
    refused(
        &Tree::of(&format!("a: {many}]}}\nb: {many}, require: [a]]}}")),
        "limit of 1000000 pairs",
    );
    refused(
        &Tree::of(&format!("a: {many}]}}\nb: {many}, require_in: [a]]}}")),
        "limit of 100000",
    );
}

#[test]
fn a_folder_with_too_many_files() {
    let tree = Tree::of("OUT/a: {file.recurse: [source: 'salt://many']}");
    // Links to one folder stand for its files again and again.
    (0..400).for_each(|n| write(tree.path(&format!("states/few/{n}")), ""));
    std::fs::create_dir(tree.path("states/many")).unwrap();
    (0..251).for_each(|n| symlink("../few", tree.path(&format!("states/many/{n}"))).unwrap());
    refused(&tree, "100000 files");
}

#[test]
fn a_chain_of_links_and_a_record_that_is_too_large() {
    let tree = Tree::of("OUT/0/a: {file.managed: [contents: x]}");
    (0..41).for_each(|n| symlink((n + 1).to_string(), tree.path(&format!("out/{n}"))).unwrap());
    refused(&tree, "many levels of symbolic links");
    let tree = Tree::of("a: test.nop");
    write(tree.path("state/owed.json"), " ".repeat(17 << 20));
    refused(&tree, "limit of 16 MiB");
}

#[test]
fn a_download_that_is_too_large() {
    let server = Server::start(|_| Response::new(200, "").announcing(1 << 40));
    let tree = Tree::of(&format!(
        "OUT/a: {{file.managed: [source: '{}/a', skip_verify: True]}}",
        server.url()
    ));
    refused(&tree, "limit of 17179869184 bytes");
}

#[test]
fn only_the_last_downloads_are_kept() {
    let server = Server::start(|request| Response::new(200, request.path.clone()));
    let state = |n| {
        format!(
            "OUT/{n}: {{file.managed: [source: '{}/{n}', skip_verify: True]}}\n",
            server.url()
        )
    };
    let tree = Tree::of(&(0..40).map(state).collect::<String>());
    assert_eq!(
        (tree.apply_after(CAPS).0, tree.read("out/39").as_str()),
        (Some(0), "/39")
    );
    assert_eq!(
        std::fs::read_dir(tree.path("state/downloads"))
            .unwrap()
            .count(),
        32
    );
}

#[test]
fn an_xz_archive_that_needs_too_much_memory() {
    let tree = Tree::of("OUT/a: {archive.extracted: [source: 'salt://a.tar.xz']}");
    // The stream's header, and that of a block with a dictionary of 1 GiB.
    write(
        tree.path("states/a.tar.xz"),
        b"\xfd7zXZ\0\0\x01i\"\xde6\x02\0!\x01$\0\0\0^\x1f\xc7\xf9",
    );
    refused(&tree, "limit of 256 MiB");
}
