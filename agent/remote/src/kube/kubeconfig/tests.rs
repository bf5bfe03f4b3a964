use std::fs;

use tempfile::TempDir;

use super::*;
use crate::http::Method;
use crate::kube::Kube;

/// A directory that holds these files.
fn directory_with(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    directory
}

/// Writes a kubeconfig, as Windows would, whose current context has this user on line 8.
fn write_kubeconfig(directory: &TempDir, user: &str) -> PathBuf {
    let text = format!(
        "\u{feff}current-context: b\r\ncontexts:\r\n- {{name: a}}\r\n\
         - {{name: b, context: {{cluster: c, user: u, namespace: ops}}}}\r\n\
         clusters: [{{name: c, cluster: {{server: '127.0.0.1:1/', insecure-skip-tls-verify: true}}}}]\r\n\
         users:\r\n- name: u\r\n  user: {user}\r\n"
    );

    let path = directory.path().join("config");
    fs::write(&path, text).unwrap();
    path
}

fn load(paths: &[PathBuf]) -> Result<ApiAccess, Failure> {
    let selection = Selection {
        paths: paths.to_vec(),
        context: None,
        allows_plugin: false,
    };
    selection.load()
}

/// Loads a `KUBECONFIG` in which `~` stands for the directory.
fn load_list(directory: &TempDir, list: &str) -> Result<ApiAccess, Failure> {
    let list = list.replace('~', directory.path().to_str().unwrap());
    load(&files_in_list(list.as_ref())?)
}

fn certificate_and_key(common_name: &str) -> String {
    let mut parameters = rcgen::CertificateParams::default();
    parameters
        .distinguished_name
        .push(rcgen::DnType::CommonName, common_name);

    let key = rcgen::KeyPair::generate().unwrap();
    parameters.self_signed(&key).unwrap().pem() + &key.serialize_pem()
}

#[test]
fn the_current_context_is_used_and_files_are_found_beside_the_kubeconfig() {
    let directory = directory_with(&[("token", "new\n")]);
    let path = write_kubeconfig(&directory, "{token: old, tokenFile: token}");

    let access = load(&[path]).unwrap();

    assert_eq!(access.server, "https://127.0.0.1:1");
    assert_eq!(access.token.as_deref(), Some("new"));
    assert_eq!(access.namespace.as_deref(), Some("ops"));
    assert!(access.insecure);
}

#[test]
fn merged_keys_count_empty_ones_do_not_and_impersonation_is_kept() {
    let directory = directory_with(&[]);
    let user = "{exec: null, username: '', <<: {as: me, as-groups: [a]}}";

    let access = load(&[write_kubeconfig(&directory, user)]).unwrap();

    assert_eq!(
        access.impersonation,
        [
            ("impersonate-user", "me".into()),
            ("impersonate-group", "a".into())
        ]
    );
}

#[test]
fn a_rotated_certificate_is_taken_up_and_a_broken_one_is_not() {
    let directory = directory_with(&[("now.pem", &certificate_and_key("system:node:one"))]);
    let user = "{client-certificate: now.pem, client-key: now.pem}";
    let kube = Kube::from_kubeconfig(&write_kubeconfig(&directory, user)).unwrap();

    let long = "n".repeat(130);
    for (pem, name) in [
        (String::new(), "one"),
        (certificate_and_key(&format!("system:node:{long}")), &long),
    ] {
        fs::write(directory.path().join("now.pem"), pem).unwrap();
        kube.prepare(Method::GET, "/");

        assert_eq!(kube.node_name().as_deref(), Some(name));
    }
}

#[test]
fn what_cannot_be_used_is_refused_without_being_quoted() {
    let directory = directory_with(&[]);

    for (user, expected) in [
        (
            "{exec: {command: login}}",
            "config:8: `exec` is not supported",
        ),
        (
            "{client-key-data: SECRET!}",
            "config:8: `client-key-data` is not a PEM file in base64",
        ),
        (
            "{client-key-data: U0VDUkVU}",
            "config:8: the user needs both",
        ),
    ] {
        let failure = load(&[write_kubeconfig(&directory, user)]).err().unwrap();

        assert!(failure.message.contains(expected), "{failure}");
        assert!(!failure.message.contains("SECRET"), "{failure}");
    }
}

const FIRST: &str = "
current-context: one
contexts: [{name: one, context: {cluster: c, user: u, namespace: one}}]
clusters: [{name: c, cluster: {server: first.test}}]
users: [{name: u, user: {token: first}}]
";

const SECOND: &str = "
current-context: two
contexts: [{name: two, context: {cluster: c, user: u, namespace: two}}]
clusters: [{name: c, cluster: {server: second.test, insecure-skip-tls-verify: true}}]
users: [{name: u, user: {token: second, as: admin}}]
";

#[test]
fn the_first_file_to_set_a_value_or_to_name_an_entry_wins_with_all_of_it() {
    let directory = directory_with(&[("a", FIRST), ("b", SECOND)]);

    let access = load_list(&directory, "~/a:~/b").unwrap();

    assert_eq!(access.namespace.as_deref(), Some("one"));
    assert_eq!(access.server, "https://first.test");
    assert_eq!(access.token.as_deref(), Some("first"));
    assert!(!access.insecure);
    assert!(access.impersonation.is_empty());
}

#[test]
fn a_context_may_be_chosen_in_one_file_and_defined_in_another() {
    let directory = directory_with(&[
        ("unset", "current-context: ''"),
        ("choice", "current-context: two"),
        ("a", FIRST),
        ("b", SECOND),
    ]);

    let access = load_list(&directory, "~/unset:~/choice:~/a:~/b").unwrap();

    assert_eq!(access.namespace.as_deref(), Some("two"));
    assert_eq!(access.server, "https://first.test");
}

#[test]
fn a_relative_path_starts_from_the_file_that_holds_it() {
    let cluster = "clusters: [{name: c, cluster: {server: s.test, certificate-authority: it}}]";
    let directory = directory_with(&[
        ("cluster/config", cluster),
        ("cluster/it", "the CA"),
        ("user/config", "users: [{name: u, user: {tokenFile: it}}]"),
        ("user/it", "the token"),
        ("a", FIRST),
    ]);

    let access = load_list(&directory, "~/cluster/config:~/user/config:~/a").unwrap();

    assert_eq!(access.ca_pem.as_deref(), Some("the CA"));
    assert_eq!(access.token.as_deref(), Some("the token"));
}

#[test]
fn empty_names_and_missing_or_empty_files_are_skipped() {
    let directory = directory_with(&[("empty", ""), ("b", SECOND)]);

    let access = load_list(&directory, ":~/missing::~/empty:~/b:~/b:").unwrap();

    assert_eq!(access.server, "https://second.test");
}

#[test]
fn a_list_with_a_broken_file_or_with_no_file_is_refused() {
    let directory = directory_with(&[
        ("a", FIRST),
        ("broken", "{"),
        ("empty", ""),
        ("lost-token", "users: [{name: u, user: {tokenFile: gone}}]"),
    ]);

    for (list, reason) in [
        ("~/a:~/broken", Reason::InvalidYaml),
        ("~/lost-token:~/a", Reason::FileNotFound),
        ("~/missing:~/gone", Reason::FileNotFound),
        ("~/empty", Reason::InvalidKubeconfig),
        (":", Reason::InvalidKubeconfig),
    ] {
        let failure = load_list(&directory, list).err().unwrap();

        assert_eq!(failure.reason, reason, "{list}: {failure}");
    }
}

#[test]
fn a_named_file_is_not_merged_and_wins_over_the_list() {
    let directory = directory_with(&[("a", FIRST), ("b", SECOND)]);
    let list = directory.path().join("a").into_os_string();

    let kube = Kube::from_choices(Some(&directory.path().join("b")), Some(&list), None).unwrap();
    assert_eq!(kube.namespace().as_deref(), Some("two"));

    let missing = Kube::from_choices(Some(&directory.path().join("missing")), Some(&list), None);
    assert_eq!(missing.err().unwrap().reason, Reason::FileNotFound);
}

#[test]
fn a_running_client_stays_with_its_cluster_when_the_first_file_goes() {
    let directory = directory_with(&[("a", FIRST), ("b", SECOND)]);
    let paths = ["a", "b"].map(|name| directory.path().join(name));
    let list = std::env::join_paths(&paths).unwrap();
    let kube = Kube::from_choices(None, Some(&list), None).unwrap();

    fs::remove_file(&paths[0]).unwrap();
    let (_, request) = kube.prepare(Method::GET, "/");

    assert_eq!(request.url, "https://first.test/");
}

#[test]
fn a_running_client_stays_with_its_context_when_another_becomes_current() {
    let directory = directory_with(&[
        ("choice", "current-context: one"),
        ("a", FIRST),
        ("b", SECOND),
    ]);
    let paths = ["choice", "a", "b"].map(|name| directory.path().join(name));
    let list = std::env::join_paths(&paths).unwrap();
    let kube = Kube::from_choices(None, Some(&list), None).unwrap();

    fs::write(&paths[0], "current-context: two").unwrap();
    kube.prepare(Method::GET, "/");

    assert_eq!(kube.namespace().as_deref(), Some("one"));
}
