//! Registries, the proxy, and the nodes whose runtime is not the usual one, on an offline root.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{assert_contains, assert_lacks, plimsoll, read, read_json, write};

const CONTAINERD: &str = "etc/containerd/config.toml";
const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
const LOGIN: &str = "username = 'worker'\npassword = 'hunter2'\n";

struct Node(TempDir);

impl Node {
    fn with(files: &[(&str, &str)]) -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        for (path, text) in files {
            write(node.path(path), text);
        }
        node
    }

    fn with_cri_dockerd() -> Self {
        Self::with(&[("usr/bin/dockerd", ""), ("usr/bin/cri-dockerd", "")])
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn text(&self, name: &str) -> String {
        read(self.path(name))
    }

    fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    /// All that the command prints, which is never the password.
    #[track_caller]
    fn run(&self, exit: i32, words: &str) -> String {
        let mut command = plimsoll();
        command.args(words.split(' ')).args(["--output", "json"]);
        let done = command.arg("--root").arg(self.0.path()).output().unwrap();

        let printed = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
        assert_eq!(done.status.code(), Some(exit), "{printed}");
        assert_lacks(&printed, "hunter2");
        printed
    }

    #[track_caller]
    fn apply(&self, exit: i32, profile: &str) -> String {
        write(self.path("etc/plimsoll/plimsoll.toml"), profile);
        self.run(exit, "apply")
    }
}

#[test]
fn a_registry_comes_and_goes_on_containerd() {
    let node = Node::with(&[(CONTAINERD, "version = 2\n"), ("etc/ca.crt", PEM)]);
    node.apply(0, "");
    let plain = node.text(CONTAINERD);

    let mirrors = "['https://one.example/v2/cache', 'http://two.example:5000']";
    let table = format!("[registries.'images.example']\nmirrors = {mirrors}\n");
    node.apply(0, &format!("{table}ca_file = '/etc/ca.crt'\n{LOGIN}"));

    let directory = "etc/containerd/certs.d/images.example";
    let hosts = node.text(&format!("{directory}/hosts.toml"));
    let ca = format!("ca = \"/{directory}/ca.crt\"\n");
    let pulls = "capabilities = [\"pull\", \"resolve\"]\n";
    assert_eq!(
        hosts.split_once('\n').unwrap().1,
        format!(
            "{ca}\n[host.\"https://one.example/v2/cache\"]\n{pulls}override_path = true\n{ca}\n\
             [host.\"http://two.example:5000\"]\n{pulls}"
        )
    );
    assert_eq!(node.text(&format!("{directory}/ca.crt")), PEM);

    let config = node.text(CONTAINERD);
    assert_contains(&config, "configs.\"one.example\".auth]");
    assert_lacks(&config, "two.example");
    assert_eq!(node.mode(CONTAINERD), 0o600);
    node.run(0, "explain password");

    node.apply(0, "");
    assert_eq!(node.text(CONTAINERD), plain);
    assert_eq!(node.path(directory).read_dir().unwrap().count(), 0);
}

#[test]
fn a_mirror_with_a_table_of_its_own_gets_no_other_login() {
    let node = Node::with(&[]);
    let hub = format!("[registries.'docker.io']\nmirrors = ['https://one.example']\n{LOGIN}");
    node.apply(0, &format!("{hub}[registries.'one.example']\n"));

    assert_contains(node.text(CONTAINERD), "registry-1.docker.io");
    assert_lacks(node.text(CONTAINERD), "one.example");
}

#[test]
fn docker_gets_what_it_can_use_and_the_rest_is_refused() {
    let node = Node::with_cri_dockerd();
    let rest = format!("mirrors = ['https://one.example']\nca_cert = '''{PEM}'''\n{LOGIN}");

    let refused = node.apply(2, &format!("[registries.'images.example']\n{rest}"));
    assert_contains(refused, "dockerd has mirrors only for docker.io");

    node.apply(0, &format!("[registries.'docker.io']\n{rest}"));
    let daemon = read_json(node.path("etc/docker/daemon.json"));
    assert_eq!(daemon["registry-mirrors"][0], "https://one.example");
    assert_eq!(node.text("etc/docker/certs.d/one.example/ca.crt"), PEM);

    let logins = "var/lib/kubelet/config.json";
    let auths = &read_json(node.path(logins))["auths"];
    assert_eq!(
        auths["https://index.docker.io/v1/"]["auth"],
        "d29ya2VyOmh1bnRlcjI="
    );
    assert_eq!(node.mode(logins), 0o600);

    node.apply(0, "");
    assert!(!node.path(logins).exists());
    assert_eq!(
        read_json(node.path("etc/docker/daemon.json"))["registry-mirrors"],
        Value::Null
    );
}

#[test]
fn a_mirror_that_only_dockerd_has_is_warned_of() {
    let node = Node::with(&[("usr/bin/dockerd", "")]);

    node.apply(
        0,
        "[runtime.docker.config]\nregistry-mirrors = ['https://one.example']",
    );
    assert_contains(node.run(0, "check"), "MirrorUnused");

    node.apply(
        0,
        "[registries.'docker.io']\nmirrors = ['https://one.example']",
    );
    assert_lacks(node.run(0, "check"), "MirrorUnused");
}

#[test]
fn bad_registries_and_proxies_are_refused_without_being_quoted() {
    for (profile, problem) in [
        ("[registries.'../etc']", "is not a registry's host"),
        (
            "[registries.a]\nmirrors = ['a.example']",
            "must look like https://HOST",
        ),
        (
            "[registries.a]\nmirrors = ['https://../x']",
            "must look like https://HOST",
        ),
        (
            "[registries.a]\nmirrors = ['https://a:hunter2@b']",
            "may not hold a login",
        ),
        ("[registries.a]\npassword = 'hunter2'", "needs both"),
        ("[registries.a]\npassword = ['hunter2']", "must be text"),
        ("[registries.a]\nca_cert = 'hunter2'", "no certificate"),
        (
            "[proxy]\nhttps = \"http://a\\nExecStart=hunter2\"",
            "must look like http://HOST",
        ),
        (
            "[proxy]\nhttps = 'http://a:hunter2/@b'",
            "must look like http://HOST",
        ),
        ("[proxy]\nno_proxy = ['a\" B=\"c']", "one host"),
    ] {
        let node = Node::with(&[]);
        assert_contains(node.apply(1, profile), problem);
        assert!(!node.path(CONTAINERD).exists());
    }
}

#[test]
fn a_proxy_stays_text_and_its_login_private() {
    let node = Node::with(&[]);
    let units = ["containerd", "kubelet"];
    let files = units.map(|it| format!("etc/systemd/system/{it}.service.d/zz-plimsoll-proxy"));

    node.apply(
        0,
        "[proxy]\nhttp = 'http://[fe80::1%25h]:3128'\nno_proxy = ['$A', '.local']",
    );
    for file in &files {
        let expected = "Environment=\"HTTP_PROXY=http://[fe80::1%%25h]:3128\"\n\
                        Environment=\"NO_PROXY=$A,.local\"\n";
        assert_contains(node.text(&format!("{file}.conf")), expected);
    }

    node.apply(0, "[proxy]\nhttps = 'http://a:hunter2%2F@proxy.example'");
    for file in &files {
        assert_lacks(node.text(&format!("{file}.conf")), "hunter2");
        let variables = format!("{file}.env");
        assert_contains(
            node.text(&variables),
            "HTTPS_PROXY=\"http://a:hunter2%2F@proxy.example\"",
        );
        assert_eq!(node.mode(&variables), 0o600);
    }

    node.apply(0, "");
    for file in &files {
        assert!(!node.path(&format!("{file}.conf")).exists());
        assert!(!node.path(&format!("{file}.env")).exists());
    }
}

#[test]
fn an_api_server_behind_the_proxy_is_warned_of() {
    for (server, no_proxy, warns) in [
        ("10.0.0.5:6443", "'10.1.0.0/16'", true),
        ("10.0.0.5:6443", "'10.0.0.0/24'", false),
        ("[fd00::5]:6443", "'fd00::/64'", false),
        ("api.cluster.example", "'.cluster.example'", false),
        ("api.cluster.example", "'ster.example'", true),
    ] {
        let kubeconfig = format!("clusters:\n- cluster:\n    server: https://{server}\n");
        let node = Node::with(&[("etc/kubernetes/kubelet.conf", &kubeconfig)]);

        let printed = node.apply(
            0,
            &format!("[proxy]\nhttps = 'http://p'\nno_proxy = [{no_proxy}]"),
        );
        assert_eq!(
            printed.contains("through the proxy"),
            warns,
            "{server} with {no_proxy}"
        );
    }
}

#[test]
fn a_secret_in_a_key_or_a_flag_makes_its_file_private() {
    let node = Node::with_cri_dockerd();
    let drop_in = "etc/systemd/system/docker.service.d/90-plimsoll.conf";

    node.apply(
        0,
        "[runtime.docker]\nconfig.proxies.http-proxy = 'http://a:hunter2@p'",
    );
    assert_eq!(node.mode("etc/docker/daemon.json"), 0o600);

    node.apply(
        0,
        "[runtime.docker]\nflags.https-proxy = 'http://a:hunter2@p'",
    );
    assert_eq!(node.mode(drop_in), 0o600);
    node.apply(0, "[runtime.docker]\nflags.https-proxy = 'http://p'");
}

#[test]
fn a_file_under_usr_is_copied_and_not_edited() {
    let shipped = "version = 2\nimports = ['more/*.toml']\n";
    let unit = "[Service]\n\
                Environment=CONTAINERD_CONFIG=/usr/share/containerd/config.toml\n\
                ExecStart=/usr/bin/containerd --config ${CONTAINERD_CONFIG}\n";
    let node = Node::with(&[
        ("usr/share/containerd/config.toml", shipped),
        ("usr/lib/systemd/system/containerd.service", unit),
    ]);
    let profile = "[runtime]\nsandbox_image = 'images.example/pause:3'";

    node.apply(0, profile);

    assert_eq!(node.text("usr/share/containerd/config.toml"), shipped);
    assert_contains(node.text(CONTAINERD), "images.example/pause:3");
    assert_contains(node.text(CONTAINERD), "/usr/share/containerd/more/*.toml");
    let drop_in = node.text("etc/systemd/system/containerd.service.d/90-plimsoll.conf");
    assert_contains(drop_in, "CONTAINERD_CONFIG=/etc/containerd/config.toml");
    assert_lacks(node.apply(0, profile), "\"diff\"");

    node.apply(0, &profile.replace("pause:3", "pause:4"));
    assert_contains(node.text(CONTAINERD), "images.example/pause:4");
    assert_eq!(node.text("usr/share/containerd/config.toml"), shipped);
}

#[test]
fn a_node_with_only_crio_is_not_set_up_for_containerd() {
    let unit = "[Service]\nExecStart=/usr/bin/crio\n";
    let node = Node::with(&[("usr/lib/systemd/system/crio.service", unit)]);

    let printed = node.apply(0, "");
    assert_contains(&printed, "does not configure CRI-O");
    assert_lacks(&printed, "pkg_");
    assert_contains(
        node.text("var/lib/kubelet/config.yaml"),
        "unix:///run/crio/crio.sock",
    );
    assert!(!node.path(CONTAINERD).exists());

    let refused = node.apply(2, "[registries.a]\nmirrors = ['https://b']");
    assert_contains(refused, "[registries] would have no effect");
}
