//! Small things that the real programs read otherwise than a strict or a lax parser would.

use std::path::Path;

use serde_json::Value;

use crate::support::{
    assert_contains, assert_lacks, json, json_exiting, plimsoll, read, shell, write,
};
use crate::tree::Tree;

fn findings(root: &Path) -> Value {
    let mut check = plimsoll();
    check.args(["check", "--root"]).arg(root);
    check.args([
        "--kubelet-version",
        "1.33.4",
        "--containerd-version",
        "1.6.20",
    ]);

    let (_, document) = json(&mut check);
    document["findings"].clone()
}

/// What `check` finds on a node whose kubelet has these lines in its unit.
fn findings_for_unit(service: &str, environment: &str) -> Value {
    let root = tempfile::tempdir().unwrap();
    let config = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
    write(root.path().join("var/lib/kubelet/config.yaml"), config);
    write(
        root.path().join("etc/systemd/system/kubelet.service"),
        format!("[Service]\n{service}\n"),
    );
    write(root.path().join("env"), environment);
    shell(&root, "install -D /dev/null usr/bin/kubelet");

    findings(root.path())
}

#[test]
fn a_comment_may_touch_a_quote_or_a_bracket() {
    let tree = Tree::of("OUT/a:\n  file.managed:\n    - mode: \"600\"#c\n    - contents: [x]#c\n");

    tree.apply_exiting(0, &[]);

    assert_eq!(tree.read("out/a"), "x\n");
}

#[test]
fn a_specifier_in_a_path_is_expanded() {
    let start = "ExecStart=/usr/bin/kubelet --config=%S/kubelet";

    assert_lacks(
        findings_for_unit(&format!("{start}/config.yaml"), ""),
        "MissingFile",
    );
    assert_contains(
        findings_for_unit(&format!("{start}/other.yaml"), ""),
        "/var/lib/kubelet/other.yaml",
    );
}

#[test]
fn an_export_in_an_environment_file_draws_a_warning() {
    let service = "EnvironmentFile=/env\nExecStart=/usr/bin/kubelet $X";

    assert_contains(
        findings_for_unit(service, "export X=--max-pods=20"),
        "export",
    );
    assert_lacks(findings_for_unit(service, "X=--max-pods=20"), "export");
}

#[test]
fn what_only_toml_1_1_allows_is_malformed_for_containerd() {
    for line in [
        "metrics = {grpc_histogram = true,}",
        r#"root = "/\x41""#,
        r#"root = "/\e""#,
    ] {
        let root = tempfile::tempdir().unwrap();
        write(
            root.path().join("etc/containerd/config.toml"),
            format!("version = 2\n{line}\n"),
        );

        assert_contains(findings(root.path()), "MalformedFile");
    }
}

#[test]
fn what_yaml_1_1_takes_for_a_line_break_is_written_as_an_escape() {
    let root = tempfile::tempdir().unwrap();
    let profile = r#"kubelet.config.providerID = "a\u0085b\u2028c""#;
    write(root.path().join("etc/plimsoll/plimsoll.toml"), profile);

    json_exiting(0, plimsoll().args(["apply", "--root"]).arg(root.path()));

    let written = read(root.path().join("var/lib/kubelet/config.yaml"));
    assert_contains(written, r#"providerID: "a\u0085b\u2028c""#);
}
