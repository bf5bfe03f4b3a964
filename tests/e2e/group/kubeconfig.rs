//! Which Kubernetes cluster a command reaches, and how it logs in there.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::drain::api_server;
use super::{Site, message};
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::RUNNING;
use crate::support::{assert_contains, assert_lacks, json, plimsoll, read, read_json, write};

const V1: &str = "client.authentication.k8s.io/v1";

/// Counts its runs in `runs`, and gives the token `t1`, then `t2`, with the status fields of `$1`.
const COUNTING: &str = r#"
echo "$KUBERNETES_EXEC_INFO" >"$DIRECTORY/input"
echo run >>"$DIRECTORY/runs"
printf '{"kind": "ExecCredential", "apiVersion": "%s", "status": {"token": "t%s"%s}}' \
    "$VERSION" "$(wc -l <"$DIRECTORY/runs")" "$1"
"#;

/// A kubeconfig whose user runs the plugin beside it, and an API server with two pages of Nodes.
struct PluginSite {
    directory: tempfile::TempDir,
    server: Server,
}

impl PluginSite {
    /// `changes` are laid over the `exec` entry.
    fn new(script: &str, changes: Value, refused_token: &'static str) -> Self {
        let server = Server::start(move |request| {
            let header = request.header("authorization").unwrap_or_default();
            match request.parameter("continue") {
                _ if header.ends_with(refused_token) => Response::new(401, ""),
                None => Response::json(200, json!({"items": [], "metadata": {"continue": "2"}})),
                Some(_) => Response::json(200, json!({"items": []})),
            }
        });

        let directory = tempfile::tempdir().unwrap();
        let plugin = directory.path().join("bin/login");
        write(&plugin, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();

        let version = changes["apiVersion"].as_str().unwrap_or(V1);
        let mut exec = json!({
            "apiVersion": V1,
            "command": "bin/login",
            "interactiveMode": "IfAvailable",
            "env": [
                {"name": "DIRECTORY", "value": directory.path()},
                {"name": "VERSION", "value": version},
                {"name": "PATH", "value": "/usr/bin:/bin"},
            ],
        });
        for (key, value) in changes.as_object().unwrap() {
            exec[key] = value.clone();
        }

        let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"a": 1}});
        let config = json!({
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "users": [{"name": "c", "user": {"exec": exec}}],
            "clusters": [{"name": "c", "cluster": {"server": server.url(), "extensions": [extension]}}],
        });
        write(directory.path().join("config"), config.to_string());

        Self { directory, server }
    }

    fn fleet_status(&self) -> Command {
        let mut command = plimsoll();
        command
            .args(["fleet", "status"])
            .env("KUBECONFIG", self.directory.path().join("config"))
            .env("PATH", self.directory.path().join("bin"))
            .stdin(Stdio::null());
        command
    }

    /// The token of each request.
    fn tokens(&self) -> String {
        let requests = self.server.requests();
        let headers = requests.iter().filter_map(|it| it.header("authorization"));
        headers.collect::<Vec<_>>().join(" ").replace("Bearer ", "")
    }
}

#[test]
fn a_plugin_runs_again_only_after_expiry_or_a_refusal() {
    let expired = r#", "expirationTimestamp": "2001-01-01T00:00:00Z""#;
    let lasting = r#", "expirationTimestamp": "2999-01-01T00:00:00Z""#;
    let beta = json!({"apiVersion": format!("{V1}beta1"), "interactiveMode": null});

    for (changes, refused, expected) in [
        (json!({}), "none", "t1 t1"),
        (beta, "none", "t1 t1"),
        (json!({"command": "login"}), "none", "t1 t1"),
        (json!({"args": [lasting]}), "none", "t1 t1"),
        (json!({"args": [expired]}), "none", "t1 t2"),
        (json!({"args": [lasting]}), "t1", "t1 t2 t2"),
    ] {
        let site = PluginSite::new(COUNTING, changes, refused);

        let (exit, document) = json(&mut site.fleet_status());

        assert_eq!(exit, 0, "{document}");
        assert_eq!(site.tokens(), expected);
    }
}

#[test]
fn a_plugin_whose_every_token_is_refused_runs_twice() {
    let site = PluginSite::new(COUNTING, json!({}), "");

    let (exit, document) = json(&mut site.fleet_status());

    assert_eq!(exit, 2);
    assert_eq!(document["error"]["reason"], "Unauthorized");
    assert_eq!(read(site.directory.path().join("runs")), "run\nrun\n");
}

#[test]
fn a_plugin_is_told_of_the_cluster_only_if_it_asks() {
    for asks in [true, false] {
        let site = PluginSite::new(COUNTING, json!({"provideClusterInfo": asks}), "none");

        json(&mut site.fleet_status());

        let mut spec = json!({"interactive": false});
        if asks {
            spec["cluster"] = json!({"server": site.server.url(), "config": {"a": 1}});
        }
        let expected = json!({"apiVersion": V1, "kind": "ExecCredential", "spec": spec});
        assert_eq!(read_json(site.directory.path().join("input")), expected);
    }
}

/// Asserts that the command fails with these words, and neither sends nor shows anything.
fn assert_refused(site: &PluginSite, exit: i32, expected: &str) {
    let output = site.fleet_status().output().unwrap();

    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_contains(&said, expected);
    assert_lacks(&said, "SECRET");
    assert_eq!(output.status.code(), Some(exit), "{said}");
    assert!(site.server.requests().is_empty());
}

#[test]
fn a_plugin_s_bad_answer_is_explained_and_never_quoted() {
    let printing = |version: &str, status: Value| {
        let answer = json!({"kind": "ExecCredential", "apiVersion": version, "status": status});
        format!("echo '{answer}'")
    };

    for (script, expected) in [
        ("echo SECRET; exit 3".into(), "exit status: 3"),
        ("echo SECRET".into(), "did not print an ExecCredential"),
        ("exec yes SECRET 2>/dev/null".into(), "more than the limit"),
        (
            printing("SECRET", json!({"token": "SECRET"})),
            "correct `apiVersion`",
        ),
        (printing(V1, json!({"token": ""})), "neither a token nor"),
        (
            printing(V1, json!({"clientKeyData": "SECRET"})),
            "only one of",
        ),
        (
            printing(
                V1,
                json!({"clientKeyData": "SECRET", "clientCertificateData": "SECRET"}),
            ),
            "not a PEM certificate",
        ),
        (
            printing(
                V1,
                json!({"token": "SECRET", "expirationTimestamp": "SECRET"}),
            ),
            "not an RFC 3339 time",
        ),
    ] {
        let site = PluginSite::new(&script, json!({"args": ["SECRET"]}), "none");

        assert_refused(&site, 2, expected);
    }
}

#[test]
fn a_plugin_that_cannot_be_run_is_explained() {
    let missing = json!({"command": "gone", "installHint": "Get it\nfrom us."});

    for (changes, exit, expected) in [
        (missing, 2, "gone: it is not installed: Get it from us."),
        (json!({"interactiveMode": "Always"}), 2, "not a terminal"),
        (
            json!({"interactiveMode": null}),
            1,
            "config:1: `interactiveMode` must be",
        ),
        (
            json!({"apiVersion": format!("{V1}alpha1")}),
            1,
            "`apiVersion` must be",
        ),
        (json!({"command": ""}), 1, "has no `command`"),
        (json!({"args": "SECRET"}), 1, "`args` must be a list"),
        (json!({"env": ["A=SECRET"]}), 1, "must have a `name`"),
    ] {
        assert_refused(&PluginSite::new(COUNTING, changes, "none"), exit, expected);
    }
}

#[test]
fn a_resize_uses_the_kubeconfig_variable_only_with_a_context() {
    let site = Site::new(&[RUNNING; 3], 0);
    let server = api_server(&site, 201, false);
    write(site.path("other"), "current-context: elsewhere");
    let resize = |flags: &str| {
        let mut command = site.command(&format!("resize demo --to 2 {flags}"));
        command.env("KUBECONFIG", "other:kubeconfig");
        command
    };

    let unused = resize("--dry-run").output().unwrap();
    let warning = String::from_utf8(unused.stderr).unwrap();
    assert_contains(&warning, "KUBECONFIG is set but not used");
    assert_contains(&warning, "--context");

    let (exit, misspelt) = json(&mut resize("--context d"));
    assert_eq!(exit, 1);
    assert_contains(message(&misspelt), "no context named `d`, only c");
    assert!(server.requests().is_empty());

    let (exit, document) = json(&mut resize("--context c"));
    assert_eq!(exit, 0, "{document}");
    assert_eq!(site.cloud.running(), [1, 2]);
    assert!(
        server
            .requests()
            .iter()
            .any(|it| it.path.ends_with("/eviction"))
    );
}
