//! Registries, the proxy, and the nodes whose runtime is not the usual one, on an offline root.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{assert_contains, assert_lacks, plimsoll, read, read_json, write};

const CONTAINERD: &str = "etc/containerd/config.toml";
const LOGIN: &str = "username = 'worker'\npassword = 'hunter2'\n";

static PEM: LazyLock<String> = LazyLock::new(|| {
    let authority = rcgen::generate_simple_self_signed(["registry".to_owned()]).unwrap();
    authority.cert.pem()
});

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
    let node = Node::with(&[(CONTAINERD, "version = 2\n"), ("etc/ca.crt", &PEM)]);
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
    assert_eq!(node.text(&format!("{directory}/ca.crt")), *PEM);

    let config = node.text(CONTAINERD);
    assert_contains(&config, "configs.\"one.example\".auth]");
    assert_lacks(&config, "two.example");
    assert_eq!(node.mode(CONTAINERD), 0o600);
    node.run(0, "explain password");

    node.apply(0, "");
    assert_eq!(node.text(CONTAINERD), plain);
    assert!(!node.path(directory).exists());
}

#[test]
fn the_certificates_that_a_directory_had_stay_in_force() {
    let directory = "etc/containerd/certs.d/a";
    let node = Node::with(&[]);
    for name in ["site.crt", "client.cert", "client.key", "both.cert"] {
        write(node.path(&format!("{directory}/{name}")), "");
    }
    std::fs::create_dir(node.path("etc/containerd/certs.d/b")).unwrap();

    let profile = format!(
        "registries.a.ca_cert = '''{}'''\nregistries.b.mirrors = ['https://c']",
        *PEM
    );
    node.apply(0, &profile);
    let expected = "ca = [\"D/site.crt\", \"D/ca.crt\"]\n\
                    client = [[\"D/both.cert\", \"\"], [\"D/client.cert\", \"D/client.key\"]]\n";
    assert_contains(
        node.text(&format!("{directory}/hosts.toml")),
        &expected.replace('D', &format!("/{directory}")),
    );
    assert_lacks(node.apply(0, &profile), "\"diff\"");

    node.apply(0, "");
    assert_eq!(node.path(directory).read_dir().unwrap().count(), 4);
    assert!(node.path("etc/containerd/certs.d/b").exists());
}

#[test]
fn a_list_in_config_path_is_cut_down_only_if_no_file_is_lost() {
    let config = "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry]\n\
                  config_path = '/etc/containerd/certs.d:/etc/docker/certs.d'\n";
    let theirs = "etc/docker/certs.d/b/ca.crt";
    let node = Node::with(&[(CONTAINERD, config), (theirs, "")]);
    let profile = "registries.a.mirrors = ['https://c']";

    assert_contains(node.apply(2, profile), "cuts `config_path` down");
    assert_eq!(node.text(CONTAINERD), config);

    std::fs::remove_file(node.path(theirs)).unwrap();
    assert_contains(node.apply(0, profile), "cuts `config_path` down");
    assert_lacks(node.text(CONTAINERD), "docker");
}

#[test]
fn the_kubelet_keeps_the_logins_that_it_had_and_gains_no_others() {
    let logins = r#"{"auths": {"own.example": {"auth": "YTpi"}}}"#;

    for (path, unit, is_kept) in [
        ("root/.docker/config.json", "User=root", true),
        ("root/.docker/config.json", "Environment=HOME=/root", true),
        ("root/.docker/config.json", "", false),
        (".docker/config.json", "", true),
    ] {
        let node = Node::with_cri_dockerd();
        write(node.path(path), logins);
        write(
            node.path("etc/systemd/system/kubelet.service"),
            format!("[Service]\nExecStart=/usr/bin/kubelet\n{unit}\n"),
        );

        node.apply(0, &format!("[registries.a]\n{LOGIN}"));
        let auths = &read_json(node.path("var/lib/kubelet/config.json"))["auths"];
        assert!(auths["a"].is_object());
        assert_eq!(auths["own.example"].is_object(), is_kept, "{path} {unit}");
    }
}

#[test]
fn a_certificate_that_has_lost_a_line_is_refused() {
    let mut lines: Vec<_> = PEM.lines().collect();
    lines.remove(3);

    for damaged in [lines.join("\n"), PEM.replace('\n', " ")] {
        let node = Node::with(&[("ca.crt", &format!("{}{damaged}", *PEM))]);
        let refusal = node.apply(1, "registries.a.ca_file = '/ca.crt'");
        assert_contains(refusal, "no certificate");
    }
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
    let indented = PEM.replace('\n', "\n    ");
    let rest = format!("mirrors = ['https://one.example']\nca_cert = '''{indented}'''\n{LOGIN}");

    let refused = node.apply(2, &format!("[registries.'images.example']\n{rest}"));
    assert_contains(refused, "dockerd has mirrors only for docker.io");

    node.apply(0, &format!("[registries.'docker.io']\n{rest}"));
    let daemon = read_json(node.path("etc/docker/daemon.json"));
    assert_eq!(daemon["registry-mirrors"][0], "https://one.example");
    assert_eq!(node.text("etc/docker/certs.d/one.example/ca.crt"), *PEM);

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
        (
            "registries.a.ca_cert = '-----BEGIN CERTIFICATE-----...'",
            "no certificate",
        ),
        ("proxy = 'http://a:hunter2@b:1'", "string, expected a table"),
        (
            "proxy.no_proxy = 'hunter2\", expected '",
            "expected a sequence",
        ),
        (
            "[registries]\n'a.example' = 'a:hunter2'",
            "expected a table",
        ),
        (
            "[registries.'https://a:hunter2@b']",
            "is not a registry's host",
        ),
        ("[registries.'a:hunter2']", "a number for the port"),
        ("['a:hunter2@b']", "unknown field"),
        ("runtime.name = 'http://a:hunter2@b'", "unknown variant"),
        (
            "kubelet.remove_flags = ['--proxy=a:hunter2@b']",
            "is not a flag",
        ),
        ("[registries.docker.io]", "host in quotes"),
        ("[registries.images:5000]", "host in quotes"),
        ("[registries]\ndocker.io.mirrors = []", "host in quotes"),
        ("[registries.'index.docker.io']", "name it"),
        (
            "registries._default = { username = 'a', password = 'hunter2' }",
            "named for the registry",
        ),
        (
            "registries.a.mirrors = ['https://b:abc']",
            "a port's number",
        ),
        (
            "registries.a.mirrors = ['https://b:65536']",
            "a port's number",
        ),
        ("proxy.https = 'http://a:hunter2@b:abc'", "HOST:3128"),
        ("proxy.https = 'http://a:hunter2%zz@b:1'", "as %25"),
        ("proxy.https = 'http://a:hunter2^@b:1'", "as %XX"),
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
        ("api.cluster.example", "'Cluster.Example:443'", false),
        ("10.0.0.5:6443", "'10.0.0.5:443'", true),
        ("10.0.0.5:6443", "", true),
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
        assert_eq!(node.run(0, "check").contains("ApiServerProxied"), warns);
    }
}

#[test]
fn the_api_server_is_that_of_the_kubeconfigs_current_context() {
    let kubeconfig = serde_json::json!({
        "current-context": "in-use",
        "contexts": [
            {"name": "old", "context": {"cluster": "a"}},
            {"name": "in-use", "context": {"cluster": "b"}},
        ],
        "clusters": [
            {"name": "a", "cluster": {"server": "https://a.example"}},
            {"name": "b", "cluster": {"server": "https://b.example"}},
        ],
    });
    let node = Node::with(&[("etc/kubernetes/kubelet.conf", &kubeconfig.to_string())]);

    let profile = "proxy = { https = 'http://a:hunter2@p', no_proxy = ['a.example'] }";
    assert_contains(node.apply(0, profile), "b.example, through the proxy");
}

#[test]
fn a_name_that_only_speaks_of_secrets_is_none() {
    let node = Node::with(&[]);
    let profile = "kubelet.config.configMapAndSecretChangeDetectionStrategy = 'Cache'";

    assert_lacks(node.apply(0, profile), "<hidden>");
    assert_ne!(node.mode("var/lib/kubelet/config.yaml"), 0o600);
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
